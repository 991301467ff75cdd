//! Work-stealing pools.

use std::cell::RefCell;
use std::sync::Barrier;

use coremax::{CancelOutcome, JoinErrorKind, Pool, Queue, cancellable};
use rayon::prelude::*;

use crate::support::{
    Counter, Gate, HOUR, OnDrop, Outage, SOON, error_now, finish, join, occupy, thread_name,
};

fn stealing(threads: usize) -> Pool {
    Pool::builder()
        .name("fj")
        .max_threads(threads)
        .build_work_stealing()
        .unwrap()
}

#[test]
fn forks_borrow_and_run_on_the_pools_own_threads() {
    let pool = stealing(2);
    let names = pool.submit(|| {
        let both = Barrier::new(2);
        let half = || (both.wait(), thread_name()).1;
        let mut names = <[_; 2]>::from(rayon::join(half, half));
        names.sort();
        names
    });
    assert_eq!(join(names).unwrap(), ["fj-1", "fj-2"]);
    let sum = pool.submit(|| (1..=10_000_u64).into_par_iter().sum::<u64>());
    assert_eq!(join(sum).unwrap(), 50_005_000);
}

#[test]
fn a_panic_in_a_leaf_reaches_the_handle_and_one_in_a_spawn_aborts_nothing() {
    let pool = stealing(2);
    let leaf = pool.submit(|| rayon::join(|| (), || std::panic::panic_any(7_u8)));
    assert_eq!(
        join(leaf).unwrap_err().into_panic().downcast_ref(),
        Some(&7_u8)
    );
    join(pool.submit(|| rayon::spawn(|| panic!("detached")))).unwrap();
    assert_eq!(finish(&pool).completed(), 2);
}

#[test]
fn admission_cancellation_and_timers_are_the_pools_own() {
    let pool = Pool::builder().max_threads(2).queue(Queue::Bounded(1));
    let pool = pool.build_work_stealing().unwrap();
    let gate = occupy(&pool, 2);
    let queued = pool.submit(|| ());
    assert_eq!(
        error_now(pool.submit(|| ())).kind(),
        JoinErrorKind::Rejected
    );
    assert_eq!((pool.metrics().active(), pool.metrics().queued()), (2, 1));
    assert_eq!(queued.cancel(), CancelOutcome::BeforeStart);
    gate.open();
    assert!(
        join(pool.schedule(SOON, rayon::current_thread_index))
            .unwrap()
            .is_some()
    );
    let slow = pool
        .task(cancellable(|token| token.sleep(HOUR)))
        .timeout(SOON)
        .submit();
    assert_eq!(join(slow).unwrap_err().kind(), JoinErrorKind::TimedOut);
    assert!(pool.resize(1, 1).is_err());
    finish(&pool);
}

#[test]
fn p5_a_sequential_caller_is_never_refused() {
    let pool = Pool::builder().max_threads(1).queue(Queue::Rendezvous);
    let pool = pool.build_work_stealing().unwrap();
    (0..2_000).for_each(|n| assert_eq!(pool.submit(move || n).blocking_join().unwrap(), n));
}

#[test]
fn many_forking_tasks_share_few_threads() {
    let pool = stealing(3);
    let sum = |n| pool.submit(move || (0..1_000_u64).into_par_iter().map(|x| x * n).sum::<u64>());
    for (n, handle) in (0..).zip(Vec::from_iter((0..200).map(sum))) {
        assert_eq!(join(handle).unwrap(), 499_500 * n);
    }
    assert_eq!(finish(&pool).succeeded(), 200);
}

#[test]
fn termination_joins_the_rayon_threads() {
    thread_local!(static LOCAL: RefCell<Option<OnDrop>> = const { RefCell::new(None) });
    let (stops, drops, gate) = (Counter::default(), Counter::default(), Gate::default());
    let counter = drops.clone();
    let pool = Pool::builder().max_threads(3).on_thread_stop(stops.calls());
    let pool = pool.on_thread_start(move || LOCAL.set(Some(counter.drops())));
    let pool = pool.build_work_stealing().unwrap();
    let running = pool.submit(gate.wait());
    gate.await_arrivals(1);
    assert!(pool.shutdown_now().is_empty());
    assert_eq!(error_now(running).kind(), JoinErrorKind::Shutdown);
    gate.open();
    finish(&pool);
    assert_eq!((stops.get(), drops.get()), (3, 3));
}

#[test]
fn threads_that_cannot_start_are_a_config_error() {
    let outage = Outage::default();
    outage.set(true);
    let error = outage
        .affect(Pool::builder())
        .build_work_stealing()
        .unwrap_err();
    assert!(error.to_string().contains("no threads today"), "{error}");
    let forgetful = Pool::builder().thread_factory(|thread, main| thread.spawn(|| drop(main)));
    assert!(forgetful.build_work_stealing().is_err());
}

#[test]
fn a_factorys_threads_may_wait_for_each_other() {
    let everyone = std::sync::Arc::new(Barrier::new(2));
    let pool = Pool::builder()
        .max_threads(2)
        .thread_factory(move |thread, main| {
            let everyone = everyone.clone();
            thread.spawn(move || (everyone.wait(), main()).1)
        });
    assert_eq!(
        join(pool.build_work_stealing().unwrap().submit(|| 1)).unwrap(),
        1
    );
}

#[test]
fn a_job_that_outlives_its_task_can_submit_while_the_workers_are_leaving() {
    let pool = Pool::builder().max_threads(2).drain_on_shutdown(true);
    let pool = pool.build_work_stealing().unwrap();
    let (submitter, other) = (Gate::default(), Gate::default());
    let (sender, handles) = std::sync::mpsc::channel();
    let (inner, waits) = (pool.clone(), [&submitter, &other].map(Gate::wait));
    let job = move |context: rayon::BroadcastContext<'_>| {
        waits[context.index()]();
        if context.index() == 0 {
            // This lets exactly one of the two workers exit.
            assert_eq!(rayon::yield_now(), Some(rayon::Yield::Executed));
            sender.send(inner.enqueue(|| 7)).unwrap();
        }
    };
    join(pool.submit(|| rayon::spawn_broadcast(job))).unwrap();
    submitter.await_arrivals(1);
    other.await_arrivals(1);
    drop(pool.shutdown());
    submitter.open();
    assert_eq!(join(handles.recv().unwrap()).unwrap(), 7);
    other.open();
    finish(&pool);
}
