//! Threads that do not start.

use std::error::Error;
use std::time::Duration;
use std::{io, thread};

use coremax::{Builder, JoinHandle, Pool, RejectReason, RejectionPolicy};

use crate::support::{Counter, Gate, Outage, SOON, bounded, finish, join, occupy};

fn reason(handle: JoinHandle<()>) -> RejectReason {
    join(handle).unwrap_err().rejected().unwrap().reason()
}

fn with_outage(builder: Builder) -> (Pool, Outage) {
    let outage = Outage::default();
    (outage.affect(builder).build().unwrap(), outage)
}

#[test]
fn with_no_worker_the_task_is_refused_and_the_pool_recovers() {
    let (pool, outage) = with_outage(bounded(2, 4).rejection(RejectionPolicy::CallerRuns));
    outage.set(true);
    let rejected = pool.execute(|| ()).unwrap_err();
    assert_eq!(rejected.reason(), RejectReason::SpawnFailed);
    assert_eq!(rejected.source().unwrap().to_string(), "no threads today");
    assert_eq!(pool.try_submit(|| 7).unwrap_err().into_task()(), 7);
    assert_eq!(
        reason(pool.schedule(SOON, || ())),
        RejectReason::SpawnFailed
    );
    assert!(pool.prestart_all().is_err());

    outage.set(false);
    assert_eq!(join(pool.submit(|| 1)).unwrap(), 1);
    let metrics = finish(&pool);
    assert_eq!(
        (metrics.spawn_failures(), metrics.largest_threads()),
        (4, 1)
    );
}

#[test]
fn one_thread_gets_all_the_work_done() {
    let ((pool, outage), runs) = (
        with_outage(Pool::builder().core_threads(4)),
        Counter::default(),
    );
    pool.execute(runs.calls()).unwrap();
    outage.set(true);
    (1..100).for_each(|_| pool.execute(runs.calls()).unwrap());
    finish(&pool);
    assert_eq!(runs.get(), 100);
}

#[test]
fn a_failed_thread_does_not_stretch_the_queue() {
    let (pool, outage) = with_outage(bounded(1, 0).max_threads(2));
    let _gate = occupy(&pool, 1);
    outage.set(true);
    assert_eq!(reason(pool.submit(|| ())), RejectReason::SpawnFailed);

    let (pool, outage) = with_outage(bounded(1, 0).rejection(RejectionPolicy::NewThread));
    let _gate = occupy(&pool, 1);
    outage.set(true);
    assert_eq!(reason(pool.submit(|| ())), RejectReason::SpawnFailed);
    assert_eq!(pool.metrics().overflow_threads(), 0);
}

#[test]
fn p1_a_task_queued_behind_a_thread_that_then_fails_is_refused() {
    let gate = Gate::default();
    let wait = gate.wait();
    let slow_failure = move |_, _| (wait(), Err(io::Error::other("no"))).1;
    let pool = Pool::builder()
        .core_threads(1)
        .thread_factory(slow_failure)
        .build()
        .unwrap();
    thread::scope(|scope| {
        let first = scope.spawn(|| pool.submit(|| ()));
        gate.await_arrivals(1);
        let second = pool.submit(|| ());
        gate.open();
        assert_eq!(
            [first.join().unwrap(), second].map(reason),
            [RejectReason::SpawnFailed; 2]
        );
    });
    finish(&pool);
}

#[test]
fn p3_a_factory_that_panics_or_drops_the_worker_strands_no_task() {
    let panics = Pool::builder().thread_factory(|_, _| panic!("factory"));
    let drops = Pool::builder().thread_factory(|thread, _main| thread.spawn(|| ()));
    let drops_later = Pool::builder().thread_factory(|thread, main| thread.spawn(|| drop(main)));
    for pool in [panics, drops, drops_later].map(|builder| builder.build().unwrap()) {
        assert_eq!(reason(pool.submit(|| ())), RejectReason::SpawnFailed);
        finish(&pool);
    }
}

#[test]
fn a_stack_that_the_system_cannot_give_is_a_refusal() {
    let pool = Pool::builder().stack_size(usize::MAX / 4).build().unwrap();
    assert_eq!(reason(pool.submit(|| ())), RejectReason::SpawnFailed);
    finish(&pool);
}

#[test]
fn a_permit_is_honoured_although_its_thread_fails() {
    let (pool, outage) = with_outage(bounded(2, 1));
    let gate = occupy(&pool, 1);
    let permit = futures::executor::block_on(pool.reserve()).unwrap();
    outage.set(true);
    let handles = [pool.submit(|| ()), permit.submit(|| ())];
    gate.open();
    assert_eq!(handles.map(|handle| join(handle).is_ok()), [true; 2]);
}

#[test]
fn a_long_run_of_failures_does_not_overflow_the_stack() {
    let gate = Gate::default();
    let wait = gate.wait();
    let pool = bounded(1, 0).rejection(RejectionPolicy::Wait(Duration::MAX));
    let pool = pool.thread_factory(move |thread, _main| (wait(), thread.spawn(|| ())).1);
    let pool = pool.build().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| pool.submit(|| ()));
        gate.await_arrivals(1);
        (0..3_000).for_each(|_| pool.execute(|| ()).unwrap());
        gate.open();
    });
    assert_eq!(finish(&pool).spawn_failures(), 3_001);
}

#[test]
fn an_enqueued_task_outlives_its_refused_thread() {
    let (pool, outage) = with_outage(bounded(1, 0).max_threads(2));
    let gate = occupy(&pool, 1);
    outage.set(true);
    let handle = pool.enqueue(|| 1);
    gate.open();
    assert_eq!(join(handle).unwrap(), 1);
}
