//! Reading and changing a pool's settings.

use std::time::Duration;

use coremax::{Growth, JoinErrorKind, Order, Pool, Queue, RejectionPolicy, Settings};

use crate::support::*;

fn settings(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    change(&mut settings);
    settings
}

#[track_caller]
fn change(pool: &Pool, change: impl FnOnce(&mut Settings)) {
    pool.reconfigure(&settings(change)).unwrap();
}

fn everything() -> Settings {
    settings(|s| {
        (s.core_threads, s.max_threads) = (Some(3), Some(5));
        (s.keep_alive, s.max_queue_wait) = (Some(HOUR), Some(2 * HOUR));
        (s.queue, s.max_waiters) = (Some(Queue::Bounded(7)), Some(9));
        (s.order, s.growth) = (Some(Order::Adaptive), Some(Growth::ThreadsFirst));
        s.rejection = Some(RejectionPolicy::Discard);
        (s.thread_priority, s.spin) = (Some(coremax::ThreadPriority::Normal), Some(false));
    })
}

#[test]
fn a_pool_reports_the_settings_that_it_was_built_with_or_given() {
    let built = Pool::builder().settings(&everything()).build().unwrap();
    assert_eq!(built.settings(), everything());
    let changed = Pool::builder().order(Order::Adaptive).build().unwrap();
    changed.reconfigure(&everything()).unwrap();
    assert_eq!(changed.settings(), everything());
    changed.reconfigure(&Settings::default()).unwrap();
    assert_eq!(changed.settings(), everything());
}

#[test]
fn on_a_builder_the_last_word_counts_and_none_is_no_word() {
    let builder = Pool::builder().max_threads(9).settings(&everything());
    let builder = builder.max_waiters(1).settings(&Settings::default());
    let mut expected = everything();
    expected.max_waiters = Some(1);
    assert_eq!(builder.build().unwrap().settings(), expected);
}

#[test]
fn saved_settings_undo_a_change() {
    let pool = Pool::builder().order(Order::Adaptive).build().unwrap();
    let saved = pool.settings();
    pool.reconfigure(&everything()).unwrap();
    pool.reconfigure(&saved).unwrap();
    assert_eq!(pool.settings(), saved);
}

#[test]
fn an_invalid_change_changes_nothing() {
    type Mistake = fn(&mut Settings);
    let mistakes: [(Mistake, &str); 4] = [
        (|s| s.max_threads = Some(0), "max_threads is 0"),
        (|s| s.core_threads = Some(6), "above max_threads"),
        (|s| s.order = Some(Order::Fifo), "order cannot change"),
        (
            |s| (s.queue, s.growth) = (Some(Queue::Unbounded), Some(Growth::QueueFirst)),
            "can never be reached",
        ),
    ];
    let pool = bounded(1, 1).order(Order::Adaptive).build().unwrap();
    let before = pool.settings();
    for (mistake, message) in mistakes {
        let mut wanted = everything();
        mistake(&mut wanted);
        let error = pool.reconfigure(&wanted).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        assert_eq!(pool.settings(), before);
    }
}

#[test]
fn a_smaller_queue_drops_no_task() {
    let pool = bounded(1, 3).build().unwrap();
    let gate = occupy(&pool, 1);
    let queued = [(); 3].map(|()| pool.submit(|| ()));
    let waiting = pool.enqueue(|| ());
    change(&pool, |s| {
        (s.queue, s.max_waiters) = (Some(Queue::Rendezvous), Some(0));
    });
    assert_eq!(pool.metrics().queued(), 3);
    assert!(pool.try_submit(|| ()).is_err());
    gate.open();
    queued.into_iter().for_each(|task| join(task).unwrap());
    join(waiting).unwrap();
    finish(&pool);
}

#[test]
fn a_larger_queue_admits_waiters_at_once() {
    let pool = bounded(1, 1).build().unwrap();
    let gate = occupy(&pool, 1);
    let _tasks = [(); 4].map(|()| pool.enqueue(|| ()));
    change(&pool, |s| s.queue = Some(Queue::Bounded(3)));
    let metrics = pool.metrics();
    assert_eq!((metrics.queued(), metrics.waiting_for_room()), (3, 1));
    gate.open();
    assert_eq!(finish(&pool).submitted(), 5);
}

#[test]
fn more_threads_start_on_the_tasks_that_are_queued() {
    let pool = bounded(1, 8).max_threads(2).build().unwrap();
    let gate = Gate::default();
    (0..4).for_each(|_| pool.execute(gate.wait()).unwrap());
    gate.await_arrivals(1);
    change(&pool, |s| s.growth = Some(Growth::ThreadsFirst));
    gate.await_arrivals(2);
    change(&pool, |s| s.max_threads = Some(4));
    gate.await_arrivals(4);
}

#[test]
fn a_new_policy_replaces_the_old_one_or_the_hook() {
    let builder = bounded(1, 0).rejection_with(|_| RejectionPolicy::Abort);
    let pool = builder.build().unwrap();
    let _gate = occupy(&pool, 1);
    let outcome = || error_now(pool.submit(|| ())).kind();
    assert_eq!(pool.settings().rejection, None);
    assert_eq!(outcome(), JoinErrorKind::Rejected);
    change(&pool, |s| s.rejection = Some(RejectionPolicy::Discard));
    assert_eq!(outcome(), JoinErrorKind::Discarded);
    change(&pool, |s| s.rejection = Some(RejectionPolicy::Abort));
    assert_eq!(outcome(), JoinErrorKind::Rejected);
}

fn only_the_sizes_are_fixed(pool: &Pool) {
    pool.reconfigure(&pool.settings()).unwrap();
    let resize = settings(|s| (s.max_threads, s.keep_alive) = (Some(2), Some(HOUR)));
    let error = pool.reconfigure(&resize).unwrap_err().to_string();
    assert!(error.contains("cannot be resized"), "{error}");
    assert_ne!(pool.settings().keep_alive, Some(HOUR));

    let gate = occupy(pool, 1);
    change(pool, |s| {
        (s.queue, s.keep_alive) = (Some(Queue::Bounded(1)), Some(Duration::ZERO));
    });
    let queued = pool.submit(|| ());
    assert!(pool.try_submit(|| ()).is_err());
    gate.open();
    join(queued).unwrap();
    finish(pool);
}

#[test]
fn a_single_thread_pool_can_change_all_but_its_size() {
    only_the_sizes_are_fixed(&Pool::single());
}

#[cfg(feature = "rayon")]
#[test]
fn a_work_stealing_pool_can_change_all_but_its_size() {
    let builder = Pool::builder().settings(&settings(|s| s.max_threads = Some(1)));
    only_the_sizes_are_fixed(&builder.build_work_stealing().unwrap());
}

#[test]
fn a_new_max_queue_wait_ends_the_tasks_that_are_waiting() {
    let pool = bounded(1, 1).build().unwrap();
    let gate = Gate::default();
    let running = pool.submit(gate.wait());
    gate.await_arrivals(1);
    let not_due = pool.schedule(HOUR, || ());
    let queued_and_waiting = [(); 2].map(|()| pending(pool.run(|| ())));
    change(&pool, |s| s.max_queue_wait = Some(SOON));
    for task in queued_and_waiting {
        assert_eq!(woken(task).unwrap_err().kind(), JoinErrorKind::TimedOut);
    }
    assert!(!not_due.is_finished());
    gate.open();
    join(running).unwrap();
    finish(&pool);
}

#[test]
fn saved_settings_restore_a_rejection_hook() {
    let builder = bounded(1, 0).rejection_with(|_| RejectionPolicy::Discard);
    let pool = builder.build().unwrap();
    let (_gate, saved) = (occupy(&pool, 1), pool.settings());
    let outcome = || error_now(pool.submit(|| ())).kind();
    change(&pool, |s| s.rejection = Some(RejectionPolicy::Abort));
    change(&pool, |_| ());
    assert_eq!(outcome(), JoinErrorKind::Rejected);
    pool.reconfigure(&saved).unwrap();
    assert_eq!(outcome(), JoinErrorKind::Discarded);
}

#[test]
fn a_default_core_size_follows_a_lower_maximum() {
    let pool = Pool::builder().max_threads(64).build().unwrap();
    change(&pool, |s| s.max_threads = Some(1));
    assert_eq!(pool.settings().core_threads, Some(1));

    pool.resize(2, 2).unwrap();
    assert!(
        pool.reconfigure(&settings(|s| s.max_threads = Some(1)))
            .is_err()
    );
}
