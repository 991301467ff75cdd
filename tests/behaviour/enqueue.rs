//! Tasks that must not be lost.

use coremax::{JoinErrorKind, Order, Pool, RejectReason, RejectionPolicy};
use futures::FutureExt;

use crate::support::*;

#[test]
fn it_waits_for_room_in_order_whatever_the_policy() {
    use RejectionPolicy::*;
    for policy in [
        Abort,
        CallerRuns,
        Discard,
        DiscardOldest,
        NewThread,
        Wait(SOON),
    ] {
        let refusals = Counter::default();
        let count = refusals.calls();
        let pool = bounded(1, 1).rejection(policy).on_reject(move |_| count());
        let (pool, journal) = (pool.build().unwrap(), Journal::default());
        let gate = occupy(&pool, 1);
        let handles = [0, 1, 2, 3].map(|n| pool.enqueue(journal.note(n)));
        // This outlasts the limit of `Wait`.
        let timed = pool.task(|| ()).timeout(2 * SOON).enqueue();
        assert_eq!(kind(join(timed)), JoinErrorKind::TimedOut);
        assert_eq!(pool.metrics().waiting_for_room(), 3, "{policy:?}");
        gate.open();
        handles.into_iter().for_each(|handle| join(handle).unwrap());
        assert_eq!((journal.entries(), refusals.get()), (vec![0, 1, 2, 3], 0));
    }
}

#[test]
fn a_write_survives_a_handler_that_is_dropped_while_it_waits() {
    let (pool, writes) = (bounded(1, 0).build().unwrap(), Counter::default());
    let gate = occupy(&pool, 1);
    let handler = async { pool.enqueue(writes.calls()).await };
    assert!(handler.now_or_never().is_none());
    gate.open();
    until_eq(|| writes.get(), 1);
}

#[test]
fn shutdown_runs_the_waiting_tasks_and_refuses_new_ones() {
    for queue in [0, 2] {
        let (pool, writes) = (bounded(1, queue).build().unwrap(), Counter::default());
        let gate = occupy(&pool, 1);
        (0..20).for_each(|_| _ = pool.enqueue(writes.calls()));
        let (run, termination) = (pending(pool.run(|| ())), pending(pool.shutdown()));
        assert_eq!(kind(woken(run)), JoinErrorKind::Shutdown);
        assert_eq!(
            error_now(pool.enqueue(|| ())).kind(),
            JoinErrorKind::Shutdown
        );
        gate.open();
        woken(termination);
        assert_eq!((writes.get(), finish(&pool).succeeded()), (20, 21));
    }
}

#[test]
fn dropping_the_pool_runs_the_waiting_tasks() {
    let pool = bounded(1, 0).wait_at_exit(false).build().unwrap();
    let (gate, termination, writes) = (
        occupy(&pool, 1),
        pool.await_termination(),
        Counter::default(),
    );
    (0..5).for_each(|_| _ = pool.enqueue(writes.calls()));
    drop((pool, gate));
    resolve(termination);
    assert_eq!(writes.get(), 5);
}

#[test]
fn shutdown_now_hands_back_the_queued_then_the_waiting_then_the_delayed() {
    let (pool, journal) = (bounded(1, 1).build().unwrap(), Journal::default());
    let _gate = occupy(&pool, 1);
    pool.schedule(HOUR, journal.note(3));
    let handles = [0, 1, 2].map(|n| pool.enqueue(journal.note(n)));
    pool.shutdown();
    pool.shutdown_now().into_iter().for_each(|task| task.run());
    assert_eq!(journal.entries(), [0, 1, 2], "`shutdown` drops the delayed");
    handles.into_iter().for_each(|handle| join(handle).unwrap());

    let pool = bounded(1, 1).build().unwrap();
    let _gate = occupy(&pool, 1);
    let delayed = pool.schedule(HOUR, || ());
    let handles = [pool.enqueue(|| ()), pool.enqueue(|| ()), delayed];
    let ids = Vec::from_iter(pool.shutdown_now().iter().map(|task| task.id()));
    assert_eq!(ids, handles.each_ref().map(|handle| handle.id()));
    for handle in handles {
        assert_eq!(error_now(handle).kind(), JoinErrorKind::Shutdown);
    }
}

#[test]
fn max_waiters_bounds_it_and_a_cancel_frees_a_place() {
    let pool = bounded(1, 0).max_waiters(1).build().unwrap();
    let (gate, waiting) = (occupy(&pool, 1), pool.enqueue(|| ()));
    let error = error_now(pool.enqueue(|| ()));
    assert_eq!(error.rejected().unwrap().reason(), RejectReason::Full);
    waiting.cancel();
    let next = pool.enqueue(|| ());
    gate.open();
    join(next).unwrap();
}

#[test]
fn discard_oldest_evicts_other_tasks_only() {
    for order in [Order::Fifo, Order::Adaptive] {
        let pool = bounded(1, 2).order(order);
        let pool = pool
            .rejection(RejectionPolicy::DiscardOldest)
            .build()
            .unwrap();
        let gate = occupy(&pool, 1);
        let (first, evicted) = (pool.task(|| ()).priority(-1).enqueue(), pool.submit(|| ()));
        let newer = pool.submit(|| ());
        assert_eq!(error_now(evicted).kind(), JoinErrorKind::Discarded);
        newer.cancel();
        let second = pool.enqueue(|| ());
        let newcomer = pool.task(|| ()).priority(1).submit();
        assert_eq!(error_now(newcomer).kind(), JoinErrorKind::Discarded);
        gate.open();
        join(first).and(join(second)).unwrap();
    }
}

#[test]
fn a_worker_can_join_a_task_that_waits_for_room() {
    let pool = bounded(1, 0).build().unwrap();
    let inner = pool.clone();
    let outer = pool.enqueue(move || inner.enqueue(|| 7).blocking_join());
    assert_eq!(join(outer).unwrap().unwrap(), 7);
}

#[test]
fn it_is_refused_if_no_thread_can_start() {
    let outage = Outage::default();
    let pool = outage.affect(bounded(1, 0)).build().unwrap();
    outage.set(true);
    let error = error_now(pool.enqueue(|| ()));
    assert_eq!(
        error.rejected().unwrap().reason(),
        RejectReason::SpawnFailed
    );
}

#[cfg(feature = "rayon")]
#[test]
fn a_work_stealing_pool_runs_the_waiting_tasks_at_shutdown() {
    let pool = bounded(2, 0).build_work_stealing().unwrap();
    let gate = occupy(&pool, 2);
    (0..20).for_each(|_| _ = pool.enqueue(|| ()));
    pool.shutdown();
    gate.open();
    assert_eq!(finish(&pool).succeeded(), 22);
}

/// Pools of each kind, with one worker and `slots` in the queue.
fn pools(slots: usize) -> impl Iterator<Item = Pool> {
    let pools = [
        bounded(1, slots).build(),
        #[cfg(feature = "rayon")]
        bounded(1, slots).build_work_stealing(),
    ];
    pools.into_iter().map(Result::unwrap)
}

#[test]
fn p10_a_running_task_can_enqueue_its_next_step_after_a_shutdown() {
    for pool in pools(0).chain(pools(4)) {
        let (inner, writes) = (pool.clone(), Counter::default());
        let write = writes.calls();
        let first = pool.enqueue(move || {
            inner.shutdown();
            (0..3).for_each(|_| _ = inner.enqueue(write.clone()));
            (inner.execute(write.clone()), resolve(inner.run(write)))
        });
        let (executed, run) = join(first).unwrap();
        assert_eq!(executed.unwrap_err().reason(), RejectReason::Shutdown);
        assert_eq!(kind(run), JoinErrorKind::Shutdown);
        finish(&pool);
        assert_eq!(writes.get(), 3);
    }
}

#[test]
fn p10_a_next_step_gets_a_new_worker_if_the_idle_ones_have_left() {
    let pool = Pool::fixed(2);
    pool.prestart_all().unwrap();
    let inner = pool.clone();
    let first = pool.enqueue(move || {
        inner.shutdown();
        until_eq(|| inner.metrics().threads(), 1);
        join(inner.enqueue(|| 7))
    });
    assert_eq!(join(first).unwrap().unwrap(), 7);
    finish(&pool);
}

#[test]
fn a_next_step_is_refused_after_shutdown_now_and_by_another_pool() {
    let (pool, other) = (Pool::fixed(1), Pool::fixed(1));
    let (inner, kinds) = (pool.clone(), Journal::default());
    let (_busy, noted) = (occupy(&other, 1), kinds.clone());
    other.shutdown();
    pool.enqueue(move || {
        noted.push(error_now(other.enqueue(|| ())).kind());
        inner.shutdown_now();
        noted.push(error_now(inner.enqueue(|| ())).kind());
    });
    until_eq(|| kinds.entries(), vec![JoinErrorKind::Shutdown; 2]);
}
