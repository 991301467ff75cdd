//! `blocking_join` on a worker.

use coremax::{Pool, RejectionPolicy};

use crate::support::{Counter, Gate, Journal, SOON, bounded, finish, join, thread_name, until};

fn fib(pool: &Pool, n: u64) -> u64 {
    if n < 2 {
        return n;
    }
    let fork = |n| {
        let inner = pool.clone();
        pool.submit(move || fib(&inner, n))
    };
    [fork(n - 1), fork(n - 2)]
        .map(|half| half.blocking_join().unwrap())
        .iter()
        .sum()
}

#[test]
fn recursion_finishes_on_any_number_of_threads() {
    let waiting = bounded(1, 1).rejection(RejectionPolicy::Wait(crate::support::HOUR));
    for pool in [Pool::single(), Pool::fixed(3), waiting.build().unwrap()] {
        let inner = pool.clone();
        assert_eq!(join(pool.submit(move || fib(&inner, 15))).unwrap(), 610);
        assert_eq!(finish(&pool).completed(), 1_973);
    }
}

#[test]
fn a_join_runs_its_own_child_and_no_other_task() {
    let (pool, journal) = (Pool::single(), Journal::default());
    let (inner, shared) = (pool.clone(), journal.clone());
    let parent = pool.submit(move || {
        inner.execute(shared.note("unrelated")).unwrap();
        inner.submit(shared.note("child")).blocking_join().unwrap();
        shared.push("parent");
    });
    join(parent).unwrap();
    finish(&pool);
    assert_eq!(journal.entries(), ["child", "parent", "unrelated"]);
}

#[test]
fn a_scheduled_child_runs_inline_once_it_is_due() {
    let pool = Pool::single();
    let inner = pool.clone();
    let parent = pool.submit(move || inner.schedule(SOON, thread_name).blocking_join());
    assert_eq!(join(parent).unwrap().unwrap(), "coremax-1");
}

#[test]
fn a_child_that_panics_inline_leaves_its_parent_alone() {
    let pool = Pool::single();
    let inner = pool.clone();
    let parent = pool.submit(move || inner.submit(|| panic!("child")).blocking_join().is_err());
    assert!(join(parent).unwrap());
}

#[test]
fn a_task_of_another_pool_is_not_run_inline() {
    let (pool, other) = (
        Pool::single(),
        Pool::builder().name("other").build().unwrap(),
    );
    let parent = pool.submit(move || other.submit(thread_name).blocking_join());
    assert_eq!(join(parent).unwrap().unwrap(), "other-1");
}

#[test]
fn every_run_of_a_joined_series_happens_inline() {
    let (pool, runs) = (Pool::single(), Counter::default());
    let (inner, shared) = (pool.clone(), runs.clone());
    let job = move |tick: &coremax::Tick| {
        if shared.add() == 3 {
            tick.stop();
        }
    };
    let parent = move || {
        inner
            .schedule_at_fixed_rate(SOON, SOON, job)
            .start()
            .blocking_join()
    };
    join(pool.submit(parent)).unwrap().unwrap();
    assert_eq!(runs.get(), 3);
}

#[test]
fn a_start_hook_can_join() {
    static POOL: std::sync::OnceLock<Pool> = std::sync::OnceLock::new();
    let warm_up = || POOL.get().unwrap().submit(|| ()).blocking_join().unwrap();
    let pool = POOL.get_or_init(|| bounded(1, 1).on_thread_start(warm_up).build().unwrap());
    join(pool.submit(|| ())).unwrap();
    assert_eq!(finish(pool).succeeded(), 2);
}

#[test]
fn a_joiner_takes_over_a_series_whose_worker_leaves() {
    let (pool, gate, runs) = (Pool::fixed(2), Gate::default(), Counter::default());
    let wait = gate.wait();
    let job = pool.schedule_at_fixed_rate(SOON, SOON, move |tick| match runs.add() {
        1 => wait(),
        _ => tick.stop(),
    });
    let job = job.start();
    gate.await_arrivals(1);
    let parent = pool.submit(move || job.blocking_join());
    until(|| pool.metrics().active() == 2);
    pool.resize(1, 1).unwrap();
    gate.open();
    join(parent).unwrap().unwrap();
}
