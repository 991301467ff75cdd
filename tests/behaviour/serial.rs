//! Serial keys, and `Key` itself.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use coremax::{
    JoinError, JoinErrorKind, Key, Order, Pool, RejectionPolicy, TaskOptions, TaskSet, WorkerLocal,
};
use futures::{FutureExt, StreamExt};

use crate::support::*;

fn keyed(pool: &Pool) -> Pool {
    pool.with(TaskOptions::new().serial("key"))
}

#[test]
fn keys_are_equal_by_value() {
    let sevens = [7_u8.into(), 7_i16.into(), 7_usize.into(), Key::from(7_i128)];
    let texts = [
        "7".into(),
        String::from("7").into(),
        Key::from(Arc::<str>::from("7")),
    ];
    let others = [(-7).into(), u128::MAX.into(), (-1).into(), Key::from("")];
    let all = sevens.into_iter().chain(texts).chain(others);
    assert_eq!(HashSet::<Key>::from_iter(all).len(), 6);
    assert_eq!(Key::from(i128::MIN).to_string(), i128::MIN.to_string());
    assert_eq!(
        format!("{:>4}{:>3}", Key::from(-7), Key::from("a")),
        "  -7  a"
    );
}

/// Checks that tasks of mixed priorities and tenants neither overlap nor change places.
fn assert_keeps_order(pool: &Pool) {
    const TASKS: i32 = 60;
    let journal = Journal::default();
    for n in 0..TASKS {
        let (begin, end) = (journal.note(2 * n), journal.note(2 * n + 1));
        let task = pool.task(move || {
            begin();
            std::thread::yield_now();
            end();
        });
        task.serial("key").priority(n % 5).tenant(n % 3).enqueue();
    }
    finish(pool);
    assert_eq!(journal.entries(), Vec::from_iter(0..2 * TASKS));
}

#[test]
fn tasks_run_one_at_a_time_and_in_order() {
    for order in [Order::Fifo, Order::Adaptive] {
        for slots in [0, 1, 4, 1000] {
            assert_keeps_order(&bounded(3, slots).order(order).build().unwrap());
        }
    }
}

#[cfg(feature = "rayon")]
#[test]
fn a_work_stealing_pool_keeps_the_order() {
    assert_keeps_order(&bounded(3, 4).build_work_stealing().unwrap());
}

#[test]
fn those_that_wait_hold_no_thread_even_after_a_resize() {
    let pool = bounded(2, 64).build().unwrap();
    let (gate, runs) = (occupy(&keyed(&pool), 1), Counter::default());
    (0..5).for_each(|_| keyed(&pool).execute(runs.calls()).unwrap());
    pool.resize(4, 4).unwrap();
    assert_eq!((pool.metrics().threads(), pool.metrics().queued()), (1, 5));
    join(pool.task(|| ()).serial("other").submit()).unwrap();
    assert_eq!(runs.get(), 0);
    pool.shutdown();
    gate.open();
    finish(&pool);
    assert_eq!(runs.get(), 5);
}

#[test]
fn a_cancelled_task_keeps_the_key_until_its_body_returns() {
    let (pool, gate) = (Pool::fixed(2), Gate::default());
    let first = keyed(&pool).submit(gate.wait());
    gate.await_arrivals(1);
    let second = keyed(&pool).submit(|| ());
    first.cancel();
    join(pool.submit(|| ())).unwrap();
    assert_eq!((second.is_finished(), pool.metrics().queued()), (false, 1));
    gate.open();
    join(second).unwrap();
}

#[test]
fn the_key_passes_over_cancels_timeouts_and_panics() {
    let view = keyed(&Pool::fixed(2));
    let gate = occupy(&view, 1);
    let cancelled = view.submit(|| ());
    let late = view.task(|| ()).timeout(SOON).submit();
    let panicked = view.submit(|| panic!("on purpose"));
    let last = view.submit(|| ());
    cancelled.cancel();
    assert_eq!(join(late).unwrap_err().kind(), JoinErrorKind::TimedOut);
    gate.open();
    join(last).unwrap();
    assert!(join(panicked).unwrap_err().is_panic());
}

#[test]
fn a_refused_thread_frees_the_key() {
    let outage = Outage::default();
    let view = keyed(&outage.affect(bounded(1, 4)).build().unwrap());
    outage.set(true);
    assert_eq!(
        error_now(view.submit(|| ())).kind(),
        JoinErrorKind::Rejected
    );
    outage.set(false);
    join(view.submit(|| ())).unwrap();
}

#[test]
fn a_key_cannot_fill_the_queue_or_hold_up_the_others() {
    let pool = bounded(1, 8).build().unwrap();
    let _gate = occupy(&keyed(&pool), 1);
    (0..6).for_each(|_| _ = keyed(&pool).enqueue(|| ()));
    assert_eq!(
        (pool.metrics().queued(), pool.metrics().waiting_for_room()),
        (4, 2)
    );
    assert!(keyed(&pool).try_submit(|| ()).is_err());
    assert!(pool.task(|| ()).serial("other").try_submit().is_ok());
    assert!(pool.try_submit(|| ()).is_ok());
}

#[test]
fn no_policy_breaks_the_order() {
    use RejectionPolicy::*;
    for policy in [Abort, CallerRuns, NewThread, Wait(SOON)] {
        let pool = bounded(1, 0).rejection(policy).build().unwrap();
        let _gate = occupy(&keyed(&pool), 1);
        let refused = join(keyed(&pool).submit(|| ())).unwrap_err();
        assert_eq!(refused.kind(), JoinErrorKind::Rejected);
        let other = join(pool.task(|| ()).serial("other").submit());
        assert_eq!(other.is_ok(), matches!(policy, CallerRuns | NewThread));
    }
}

#[test]
fn a_task_on_an_overflow_thread_holds_its_key() {
    let pool = bounded(1, 0)
        .rejection(RejectionPolicy::NewThread)
        .build()
        .unwrap();
    let (worker, overflow) = (occupy(&pool, 1), occupy(&keyed(&pool), 1));
    let next = keyed(&pool).enqueue(|| ());
    worker.open();
    join(pool.enqueue(|| ())).unwrap();
    assert!(!next.is_finished());
    overflow.open();
    join(next).unwrap();
}

#[test]
fn discard_oldest_evicts_only_its_own() {
    let pool = bounded(1, 2)
        .rejection(RejectionPolicy::DiscardOldest)
        .build()
        .unwrap();
    let gate = occupy(&pool, 1);
    let [other, old, new, outsider] = [1, 2, 2, 3].map(|key| pool.task(|| ()).serial(key).submit());
    for lost in [old, outsider] {
        assert_eq!(join(lost).unwrap_err().kind(), JoinErrorKind::Discarded);
    }
    gate.open();
    [other, new]
        .into_iter()
        .for_each(|kept| join(kept).unwrap());
}

#[test]
fn shutdown_now_hands_back_those_that_wait_in_order() {
    let view = keyed(&bounded(2, 4).build().unwrap());
    let _gate = occupy(&view, 1);
    let handles = [(); 5].map(|()| view.enqueue(|| ()));
    let unstarted = Vec::from_iter(view.shutdown_now().iter().map(|task| task.id()));
    assert_eq!(unstarted, handles.map(|handle| handle.id()));
}

#[test]
fn a_join_on_ones_own_key_fails_and_says_why() {
    let view = keyed(&Pool::fixed(2));
    let inner = view.clone();
    let error = join(view.submit(move || inner.submit(|| ()).blocking_join().unwrap_err()));
    assert!(error.unwrap().to_string().contains("same serial key"));
    join(view.submit(|| ())).unwrap();
}

#[test]
fn a_join_on_the_only_worker_runs_the_earlier_tasks_first() {
    for slots in [0, 2, 64] {
        let (pool, journal) = (bounded(1, slots).build().unwrap(), Journal::default());
        let (view, notes) = (keyed(&pool), journal.clone());
        let outer = pool.submit(move || {
            let [.., last] = [0, 1, 2, 3].map(|n| view.enqueue(notes.note(n)));
            last.blocking_join().unwrap();
        });
        join(outer).unwrap();
        assert_eq!(journal.entries(), [0, 1, 2, 3]);
    }
}

#[tokio::test]
async fn every_entry_waits_for_the_views_key() {
    let (view, journal) = (keyed(&Pool::fixed(4)), Journal::default());
    let local = WorkerLocal::new(|| Ok::<_, Infallible>(()), |_| true);
    let lease = view.lease(&local).await.unwrap().unwrap();

    let permit = view.reserve().await.unwrap();
    let mut set = TaskSet::new(&view);
    set.submit(journal.note(0));
    let _from_permit = permit.submit(journal.note(1));
    let mut batch = Box::pin(view.invoke_all([2, 3].map(|n| journal.note(n))));
    assert!((&mut batch).now_or_never().is_none());
    let note = journal.note(4);
    let mut stream = view.stream::<(), JoinError>(1, move |_| {
        note();
        Ok(())
    });
    assert!(stream.next().now_or_never().is_none());
    let note = journal.note(5);
    let job = view.schedule_at_fixed_rate(Duration::ZERO, HOUR, move |tick| {
        note();
        tick.stop();
    });
    let job = job.start();
    until_eq(|| view.metrics().queued(), 6);

    assert!(journal.entries().is_empty());
    lease.finish().await.unwrap();
    job.await.unwrap();
    assert_eq!(journal.entries(), [0, 1, 2, 3, 4, 5]);
}

#[cfg(feature = "tower")]
#[test]
fn a_tower_service_waits_for_the_views_key() {
    let view = keyed(&Pool::fixed(2));
    let gate = occupy(&view, 1);
    let service = coremax::tower::BlockingService::new(&view, Ok::<u8, Infallible>);
    let mut call = tower::ServiceExt::oneshot(service, 7).boxed();
    assert!((&mut call).now_or_never().is_none());
    assert_eq!(view.metrics().queued(), 1);
    gate.open();
    assert_eq!(futures::executor::block_on(call).unwrap(), 7);
}

#[test]
fn a_join_inside_a_worker_local_leaves_anothers_task_its_value() {
    let (pool, gate) = (Pool::single(), Gate::default());
    let local = coremax::WorkerLocal::new(|| Ok::<_, ()>(1), |_| true);
    let (inner, own, wait) = (pool.clone(), local.clone(), gate.wait());
    let outer = pool.submit(move || {
        wait();
        own.with(|_| Ok(inner.task(|| 2).serial("key").submit().blocking_join()))
    });
    let stranger = pool
        .task(move || local.with(|one| Ok(*one)))
        .serial("key")
        .submit();
    gate.open();
    assert_eq!(join(stranger).unwrap(), Ok(1));
    assert_eq!(join(outer).unwrap().unwrap().unwrap(), 2);
}
