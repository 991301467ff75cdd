//! Long chains of tasks, in which ending or joining one calls into the next.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::thread;

use coremax::{Builder, JoinHandle, Pool, RejectionPolicy, TaskSet, Unstarted, cancellable};

use crate::support::{
    Counter, Gate, HOUR, Journal, OnDrop, bounded, finish, join, occupy, resolve, thread_name,
};

/// Far more links than one stack can hold.
const LINKS: usize = 30_000;

/// The default of musl, and the smallest in common use.
const SMALL_STACK: usize = 128 * 1024;

/// Builds a chain of tasks behind a stuck worker, each owning the one before, and drops the last.
fn drop_chain(link: impl Fn(&Pool, Box<dyn Send>) -> Box<dyn Send>) {
    let (pool, drops) = (Pool::fixed(1), Counter::default());
    let gate = occupy(&pool, 1);
    let first: Box<dyn Send> = Box::new(drops.drops());
    drop((0..LINKS).fold(first, |previous, _| link(&pool, previous)));
    assert_eq!((drops.get(), pool.metrics().queued()), (1, 0));
    gate.open();
    assert_eq!(finish(&pool).completed(), 1);
}

#[test]
fn p3_a_chain_of_cancel_on_drop() {
    drop_chain(|pool, previous| Box::new(pool.submit(move || drop(previous)).cancel_on_drop()));
}

#[test]
fn p3_a_chain_of_unpolled_futures() {
    drop_chain(|pool, previous| Box::new(pool.run(move || drop(previous))));
}

#[test]
fn p3_a_chain_of_task_sets() {
    drop_chain(|pool, previous| {
        let mut set = TaskSet::new(pool);
        set.submit(move || drop(previous));
        Box::new(set)
    });
}

#[test]
fn p3_a_chain_of_periodic_jobs() {
    drop_chain(|pool, previous| {
        let job = pool.schedule_at_fixed_rate(HOUR, HOUR, move |_| _ = &previous);
        Box::new(job.start().cancel_on_drop())
    });
}

#[test]
fn p3_a_chain_of_results_that_hold_handles() {
    let (pool, drops) = (Pool::fixed(1), Counter::default());
    let first: Box<dyn Send> = Box::new(drops.drops());
    let last = (0..LINKS).fold(first, |previous, _| Box::new(pool.submit(move || previous)));
    finish(&pool);
    drop(last);
    assert_eq!(drops.get(), 1);
}

#[test]
fn p3_a_chain_of_cancel_callbacks() {
    const TASKS: usize = 200;
    let (pool, gate) = (Pool::fixed(TASKS), Gate::default());
    let link = |previous: Option<JoinHandle<()>>, _| {
        let wait = gate.wait();
        Some(pool.submit(cancellable(move |token| {
            let _guard = token.on_cancel(move || {
                // A large frame stands in for a longer chain, which would need more threads.
                let frame = std::hint::black_box([0_u8; 32 * 1024]);
                previous.map(|previous| previous.cancel());
                std::hint::black_box(&frame);
            });
            wait();
        })))
    };
    let last = (0..TASKS).fold(None, link).unwrap();
    gate.await_arrivals(TASKS);
    last.cancel();
    assert_eq!(pool.metrics().running_cancelled(), TASKS);
}

/// Runs a chain of tasks that each join the one before, and returns how many ran.
fn join_chain(pool: &Pool, first: fn() -> usize) -> usize {
    let inner = pool.clone();
    let root = pool.submit(move || {
        let link =
            |previous: JoinHandle<usize>, _| inner.submit(|| previous.blocking_join().unwrap() + 1);
        (0..LINKS).fold(inner.submit(first), link).blocking_join()
    });
    join(root).unwrap().unwrap()
}

#[test]
fn p3_a_chain_of_inline_joins() {
    assert_eq!(join_chain(&Pool::fixed(1), || 0), LINKS);
}

fn small_stack() -> Builder {
    Pool::builder().max_threads(1).stack_size(SMALL_STACK)
}

#[test]
fn p3_chains_fit_a_small_stack() {
    let pool = small_stack().build().unwrap();
    assert_eq!(join_chain(&pool, || 0), LINKS);
    join(pool.submit(p3_a_chain_of_cancel_on_drop)).unwrap();
    let thread = thread::Builder::new().stack_size(SMALL_STACK).spawn(|| {
        p3_a_chain_of_results_that_hold_handles();
        p3_a_chain_of_tasks_that_the_caller_runs();
    });
    thread.unwrap().join().unwrap();
}

#[test]
fn a_thread_that_goes_on_with_a_chain_has_the_workers_name_and_hooks() {
    thread_local!(static IS_SET_UP: Cell<bool> = const { Cell::new(false) });
    let (starts, stops) = (Counter::default(), Counter::default());
    let pool = small_stack().on_thread_start(|| IS_SET_UP.set(true));
    let pool = pool
        .on_thread_start(starts.calls())
        .on_thread_stop(stops.calls());
    let pool = pool.build().unwrap();
    let deepest = || usize::from(IS_SET_UP.get() && thread_name() == "coremax-1");
    assert_eq!(join_chain(&pool, deepest), LINKS + 1);
    assert_eq!(finish(&pool).largest_threads(), 1);
    assert!(starts.get() > 1 && starts.get() == stops.get());
}

/// Nothing here is deep enough to need another stack, or to make a destructor wait.
#[test]
fn short_chains_stay_on_a_small_stack_and_keep_their_order() {
    let (pool, journal) = (small_stack().build().unwrap(), Journal::default());
    let (inner, shared) = (pool.clone(), journal.clone());
    let task = move || {
        let here = thread::current().id();
        let joined = inner.submit(|| thread::current().id()).blocking_join();
        assert_eq!(joined.unwrap(), here);
        let first = inner.schedule(HOUR, OnDrop::new(shared.note("inner drop")).in_task());
        let note = shared.note("outer drop");
        let outer = OnDrop::new(move || _ = (first.cancel(), note()));
        inner.schedule(HOUR, outer.in_task()).cancel();
    };
    join(pool.submit(task)).unwrap();
    assert_eq!(journal.entries(), ["inner drop", "outer drop"]);
}

#[test]
fn a_destructor_at_the_end_of_a_chain_can_stop_a_task_and_wait_for_it() {
    let (other, gate) = (Pool::fixed(1), Gate::default());
    let arrive = gate.wait();
    let sleeper = other.submit(cancellable(move |token| (arrive(), token.sleep(HOUR))));
    gate.await_arrivals(1);
    gate.open();
    let first = OnDrop::new(move || _ = (sleeper.cancel(), resolve(sleeper.stopped())));
    let pool = Pool::fixed(1);
    let _gate = occupy(&pool, 1);
    let link = |previous: Box<dyn Send>, _| Box::new(pool.run(move || drop(previous))) as _;
    drop((0..LINKS).fold(Box::new(first) as _, link));
    assert_eq!(finish(&other).completed(), 1);
}

#[test]
fn a_tasks_own_frames_do_not_count_on_a_stack_of_unknown_size() {
    let pool = Pool::builder()
        .max_threads(1)
        .thread_factory(|thread, main| thread.spawn(main));
    let pool = pool.build().unwrap();
    let inner = pool.clone();
    let task = move || {
        let frame = std::hint::black_box([0_u8; 2 * SMALL_STACK]);
        let joined = inner.submit(|| thread::current().id()).blocking_join();
        std::hint::black_box(&frame);
        joined.unwrap() == thread::current().id()
    };
    assert!(join(pool.submit(task)).unwrap());
}

#[test]
fn p3_a_chain_of_tasks_that_were_handed_back() {
    let (pool, runs) = (Pool::fixed(1), Counter::default());
    let _gate = occupy(&pool, 1);
    let left = Arc::new(Mutex::new(Vec::<Unstarted>::new()));
    let run_next = |left: &Mutex<Vec<Unstarted>>| {
        let next = left.lock().unwrap().pop();
        next.into_iter().for_each(Unstarted::run);
    };
    for _ in 0..LINKS {
        let (left, runs) = (Arc::clone(&left), runs.clone());
        pool.execute(move || _ = (runs.add(), run_next(&left)))
            .unwrap();
    }
    *left.lock().unwrap() = pool.shutdown_now();
    run_next(&left);
    assert_eq!(runs.get(), LINKS);
}

#[test]
fn p3_a_chain_of_tasks_that_the_caller_runs() {
    fn count_down(pool: Pool, left: usize) {
        if left > 0 {
            pool.clone()
                .execute(move || count_down(pool, left - 1))
                .unwrap();
        }
    }
    let pool = bounded(1, 0)
        .rejection(RejectionPolicy::CallerRuns)
        .build()
        .unwrap();
    let _gate = occupy(&pool, 1);
    count_down(pool.clone(), LINKS);
    assert_eq!(pool.metrics().succeeded(), LINKS as u64);
}
