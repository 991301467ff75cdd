//! How an outcome comes back: wake-ups, the cooperative budget, and errors.

use std::collections::HashSet;
use std::{io, thread};

use coremax::{CancelOutcome, JoinErrorKind, Pool};
use tokio_test::{assert_pending, assert_ready_err, assert_ready_ok, task};

use crate::support::{Counter, Gate, HOUR, finish, join, occupy, until};

#[test]
fn a_handle_wakes_its_latest_waker_and_no_other() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let mut handle = pool.submit(gate.wait());
    let (mut stale, mut latest) = (task::spawn(()), task::spawn(()));
    for task in [&mut stale, &mut latest] {
        assert_pending!(task.enter(|cx, _| std::pin::pin!(&mut handle).poll(cx)));
    }
    assert!(!latest.is_woken());
    gate.open();
    until(|| latest.is_woken());
    assert!(!stale.is_woken());
    assert_eq!(stale.waker_ref_count(), 1);
    assert_ready_ok!(task::spawn(handle).poll());
}

#[test]
fn cancelling_wakes_the_handle_before_it_returns() {
    let pool = Pool::fixed(1);
    let _gate = occupy(&pool, 1);
    let mut handle = task::spawn(pool.submit(|| ()));
    assert_pending!(handle.poll());
    handle.cancel_handle().cancel();
    assert!(handle.is_woken());
    assert!(assert_ready_err!(handle.poll()).is_cancelled());
}

#[test]
fn a_dropped_handle_detaches_and_its_value_is_dropped() {
    let (pool, drops) = (Pool::fixed(1), Counter::default());
    let (gate, value) = (occupy(&pool, 1), drops.drops());
    let handle = pool.submit(move || value);
    let _still_held = handle.cancel_handle();
    drop(handle);
    gate.open();
    assert_eq!(finish(&pool).succeeded(), 2);
    assert_eq!(drops.get(), 1);
}

#[tokio::test]
async fn a_loop_over_ready_handles_yields_to_other_tasks() {
    let (pool, other) = (Pool::fixed(1), Counter::default());
    let handles: Vec<_> = (0..1_000).map(|_| pool.submit(|| ())).collect();
    finish(&pool);
    let count = other.calls();
    tokio::spawn(async move { count() });
    for handle in handles {
        handle.await.unwrap();
    }
    assert_eq!(other.get(), 1);
}

#[test]
fn p1_a_cancel_that_races_the_run_leaves_one_outcome() {
    let pool = Pool::fixed(2);
    for _ in 0..5_000 {
        let runs = Counter::default();
        let handle = pool.submit(runs.calls());
        (0..fastrand::u8(..3)).for_each(|_| thread::yield_now());
        match (handle.cancel(), join(handle)) {
            (CancelOutcome::AlreadyFinished, Ok(())) => assert_eq!(runs.get(), 1),
            (CancelOutcome::WhileRunning, Err(error)) => assert!(error.started()),
            (CancelOutcome::BeforeStart, Err(error)) => {
                assert_eq!((error.started(), runs.get()), (false, 0));
            }
            mismatch => panic!("{mismatch:?}"),
        }
    }
    assert_eq!(finish(&pool).submitted(), 5_000);
}

#[test]
fn a_panic_comes_back_with_its_payload() {
    let handle = Pool::fixed(1).submit(|| panic!("boom"));
    let id = handle.id();
    let error = join(handle).unwrap_err();
    assert_eq!(
        (error.id(), error.kind(), error.started()),
        (id, JoinErrorKind::Panicked, true)
    );
    assert!(error.is_panic() && !error.is_cancelled() && error.rejected().is_none());
    assert!(error.to_string().contains("boom"));
    assert_eq!(error.into_panic().downcast_ref(), Some(&"boom"));
}

#[test]
fn errors_convert_to_io_errors() {
    let pool = Pool::fixed(1);
    let late = pool.task(|| ()).timeout(std::time::Duration::ZERO).submit();
    let error = join(late).unwrap_err().try_into_panic().unwrap_err();
    assert_eq!(io::Error::from(error).kind(), io::ErrorKind::TimedOut);
}

#[test]
fn ids_are_unique_across_threads_and_pools() {
    let ids = || {
        let pool = Pool::fixed(1);
        Vec::from_iter((0..3_000).map(|_| pool.schedule(HOUR, || ()).id()))
    };
    let threads = [thread::spawn(ids), thread::spawn(ids)];
    let all: HashSet<_> = threads
        .into_iter()
        .flat_map(|thread| thread.join().unwrap())
        .collect();
    assert_eq!(all.len(), 6_000);
}
