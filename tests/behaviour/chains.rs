//! Long chains of tasks, in which ending or joining one calls into the next.

use coremax::{JoinHandle, Pool, RejectionPolicy, TaskSet, cancellable};

use crate::support::{Counter, Gate, HOUR, bounded, finish, join, occupy};

/// Far more links than one stack can hold.
const LINKS: usize = 30_000;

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

#[test]
fn p3_a_chain_of_inline_joins() {
    let pool = Pool::fixed(1);
    let inner = pool.clone();
    let root = pool.submit(move || {
        let link =
            |previous: JoinHandle<usize>, _| inner.submit(|| previous.blocking_join().unwrap() + 1);
        (0..LINKS).fold(inner.submit(|| 0), link).blocking_join()
    });
    assert_eq!(join(root).unwrap().unwrap(), LINKS);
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
