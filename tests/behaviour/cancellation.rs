//! Cancelling, tokens, and what is freed when.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use coremax::{CancelOutcome, Cancelled, JoinErrorKind, Order, Pool, cancellable};
use tokio_test::{assert_pending, task};

use crate::support::{
    Counter, Gate, HOUR, Journal, OnDrop, SOON, bounded, error_now, finish, join, occupy, until_eq,
};

#[test]
fn p4_a_cancelled_task_frees_its_slot_and_captures_at_once() {
    for order in [Order::Fifo, Order::Adaptive] {
        let (pool, drops) = (
            bounded(1, 1).order(order).build().unwrap(),
            Counter::default(),
        );
        let _gate = occupy(&pool, 1);
        for round in 1..=3 {
            let handle = pool.try_submit(drops.drops().in_task()).unwrap();
            assert_eq!(handle.cancel(), CancelOutcome::BeforeStart);
            assert_eq!((drops.get(), pool.metrics().queued()), (round, 0));
            assert_eq!(handle.cancel(), CancelOutcome::AlreadyFinished);
            assert!(!error_now(handle).started());
        }
    }
}

#[test]
fn p4_captures_are_gone_before_the_value_is_visible() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let capture = OnDrop::new(gate.wait());
    let handle = pool.submit(move || size_of_val(&capture));
    gate.await_arrivals(1);
    assert!(!handle.is_finished());
    gate.open();
    assert!(join(handle).is_ok());
}

#[test]
fn a_running_task_resolves_at_once_but_keeps_its_worker() {
    let (pool, gate, drops) = (
        bounded(1, 0).build().unwrap(),
        Gate::default(),
        Counter::default(),
    );
    let (wait, value) = (gate.wait(), drops.drops());
    let handle = pool.submit(move || (wait(), value));
    gate.await_arrivals(1);
    assert_eq!(handle.cancel(), CancelOutcome::WhileRunning);
    assert!(handle.is_finished());
    assert_eq!(pool.metrics().running_cancelled(), 1);
    assert!(pool.execute(|| ()).is_err(), "the limit still holds");

    gate.open();
    let metrics = finish(&pool);
    assert_eq!(
        (drops.get(), metrics.completed(), metrics.succeeded()),
        (1, 1, 0)
    );
    let error = error_now(handle);
    assert!(error.is_cancelled() && error.started());
}

#[test]
fn cancelling_a_finished_task_keeps_its_value() {
    let pool = Pool::fixed(1);
    let handle = pool.submit(|| 7);
    finish(&pool);
    assert_eq!(handle.cancel(), CancelOutcome::AlreadyFinished);
    assert_eq!(join(handle).unwrap(), 7);
}

#[test]
fn dropping_a_guard_or_a_lazy_future_cancels() {
    let (pool, runs) = (Pool::fixed(1), Counter::default());
    let gate = occupy(&pool, 1);
    drop(pool.submit(runs.calls()).cancel_on_drop());
    for run in [pool.run(runs.calls()), pool.try_run(runs.calls())] {
        assert_pending!(task::spawn(run).poll());
    }
    drop(pool.run(runs.calls()));
    gate.open();
    let metrics = finish(&pool);
    assert_eq!(
        (runs.get(), metrics.failed(JoinErrorKind::Cancelled)),
        (0, 3)
    );
    assert_eq!(
        metrics.submitted(),
        4,
        "a future that is never polled submits nothing"
    );
}

#[test]
fn a_sleep_ends_at_its_time_or_at_cancellation() {
    let (pool, (report, reports)) = (Pool::fixed(1), mpsc::channel());
    let handle = pool.submit(cancellable(move |token| {
        report.send(token.sleep(SOON)).unwrap();
        report.send(token.sleep(Duration::MAX)).unwrap();
        report.send(token.check()).unwrap();
    }));
    assert_eq!(reports.recv().unwrap(), Ok(()));
    handle.cancel();
    assert_eq!(Vec::from_iter(reports), [Err(Cancelled); 2]);
}

#[test]
fn callbacks_run_on_the_canceller_or_at_once_and_not_after_their_guard() {
    let (pool, gate, journal) = (Pool::fixed(1), Gate::default(), Journal::default());
    let (wait, shared) = (gate.wait(), journal.clone());
    let handle = pool.submit(cancellable(move |token| {
        let note = |what| {
            let journal = shared.clone();
            move || journal.push((what, crate::support::thread_name() == "coremax-1"))
        };
        drop(token.on_cancel(note("removed")));
        let _kept = token.on_cancel(note("kept"));
        wait();
        drop(token.on_cancel(note("late")));
    }));
    gate.await_arrivals(1);
    handle.cancel();
    gate.open();
    finish(&pool);
    assert_eq!(journal.entries(), [("kept", false), ("late", true)]);
}

#[test]
fn a_callback_under_way_cannot_reach_the_next_task() {
    let (pool, journal) = (Pool::fixed(1), Journal::default());
    let (in_task, in_callback) = (Gate::default(), Gate::default());
    let (task_waits, callback_waits) = (in_task.wait(), in_callback.wait());
    let (leaving, callback_ends) = (journal.note("leaving"), journal.note("callback ends"));
    let handle = pool.submit(cancellable(move |token| {
        let _guard = token.on_cancel(move || (callback_waits(), callback_ends()).1);
        task_waits();
        leaving();
    }));
    pool.execute(journal.note("next task")).unwrap();
    in_task.await_arrivals(1);
    let canceller = thread::spawn(move || handle.cancel());
    in_callback.await_arrivals(1);
    in_task.open();
    until_eq(|| journal.entries(), vec!["leaving"]);
    in_callback.open();
    canceller.join().unwrap();
    finish(&pool);
    assert_eq!(journal.entries(), ["leaving", "callback ends", "next task"]);
}

#[test]
fn many_callbacks_can_be_removed_in_any_order() {
    // With a scan for each removal, this would not end before the watchdog.
    let pool = Pool::fixed(1);
    let task = cancellable(|token| {
        let mut guards = Vec::from_iter((0..300_000).map(|_| token.on_cancel(|| ())));
        fastrand::shuffle(&mut guards);
        guards.len()
    });
    assert_eq!(join(pool.submit(task)).unwrap(), 300_000);
}

/// A task under `CallerRuns` runs inside its caller's tokio task.
#[tokio::test]
async fn a_cancel_ends_a_sleep_in_a_tokio_task_that_has_no_budget_left() {
    let pool = Pool::fixed(1);
    let (send, token) = mpsc::channel();
    let handle = pool.enqueue(cancellable(move |token| {
        send.send(token.clone()).unwrap();
        token.sleep(HOUR)
    }));
    let token = token.recv().unwrap();
    handle.cancel();
    while tokio::task::coop::has_budget_remaining() {
        tokio::task::coop::consume_budget().await;
    }
    assert_eq!(token.sleep(HOUR), Err(Cancelled));
}
