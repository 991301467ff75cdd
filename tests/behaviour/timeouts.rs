//! Timeouts and deadlines.

use std::time::{Duration, Instant};

use coremax::{JoinErrorKind, Pool, RejectionPolicy, cancellable};
use futures::executor::block_on;

use crate::support::{
    Counter, Gate, HOUR, OnDrop, SOON, bounded, error_now, finish, join, occupy, until_eq,
};

#[test]
fn a_queued_task_times_out_while_every_worker_is_stuck() {
    let (pool, drops) = (Pool::fixed(1), Counter::default());
    let (_gate, start) = (occupy(&pool, 1), Instant::now());
    let error = join(pool.task(drops.drops().in_task()).timeout(SOON).submit()).unwrap_err();
    assert!(start.elapsed() >= SOON);
    assert_eq!(
        (error.kind(), error.started()),
        (JoinErrorKind::TimedOut, false)
    );
    assert_eq!((drops.get(), pool.metrics().queued()), (1, 0));
}

#[test]
fn a_timeout_covers_the_wait_for_room() {
    let pool = bounded(1, 0).build().unwrap();
    let _gate = occupy(&pool, 1);
    let error = block_on(pool.task(|| ()).timeout(SOON).run()).unwrap_err();
    assert_eq!(error.kind(), JoinErrorKind::TimedOut);
    assert_eq!(pool.metrics().waiting_for_room(), 0);
}

#[test]
fn a_timeout_frees_the_worker_of_a_task_that_listens() {
    let pool = Pool::fixed(1);
    let sleeper = pool
        .task(cancellable(|token| token.sleep(HOUR)))
        .timeout(SOON)
        .submit();
    assert_eq!(join(sleeper).unwrap_err().kind(), JoinErrorKind::TimedOut);
    assert_eq!(finish(&pool).failed(JoinErrorKind::TimedOut), 1);
}

#[test]
fn an_expired_task_never_starts() {
    let (pool, runs) = (Pool::fixed(1), Counter::default());
    let past = pool
        .task(runs.calls())
        .timeout(HOUR)
        .deadline(Instant::now())
        .submit();
    let zero = pool
        .task(runs.calls())
        .timeout(Duration::ZERO)
        .deadline(Instant::now() + HOUR);
    for handle in [past, zero.submit()] {
        assert_eq!(error_now(handle).kind(), JoinErrorKind::TimedOut);
    }
    assert_eq!((finish(&pool).largest_threads(), runs.get()), (0, 0));
}

#[test]
fn timed_out_callers_do_not_lift_the_thread_limit() {
    let (pool, gate) = (Pool::fixed(2), Gate::default());
    let stuck = occupy(&pool, 2);
    let handles = Vec::from_iter((0..20).map(|_| pool.task(gate.wait()).timeout(SOON).submit()));
    handles
        .into_iter()
        .for_each(|handle| assert!(join(handle).is_err()));
    stuck.open();
    assert_eq!((finish(&pool).largest_threads(), gate.arrived()), (2, 0));
}

#[test]
fn a_stuck_destructor_delays_no_other_timer() {
    let (pool, destructor) = (Pool::fixed(1), Gate::default());
    let _worker = occupy(&pool, 1);
    let capture = OnDrop::new(destructor.wait());
    let deadline = Instant::now() + 40 * SOON;
    // On a thread of its own, where the destructor would run if the deadline had passed already.
    let submitter = pool.clone();
    std::thread::spawn(move || {
        submitter
            .task(capture.in_task())
            .deadline(deadline)
            .execute()
    });
    destructor.await_arrivals(1);
    let later = pool.task(|| ()).timeout(SOON).submit();
    assert_eq!(join(later).unwrap_err().kind(), JoinErrorKind::TimedOut);
}

#[test]
fn p9_a_duration_too_large_to_add_means_never() {
    const NEVER: Duration = Duration::MAX;
    let pool = bounded(1, 0).keep_alive(NEVER).report_rejections(NEVER);
    let pool = pool
        .rejection(RejectionPolicy::Wait(NEVER))
        .build()
        .unwrap();
    let gate = occupy(&pool, 1);
    let waiting = pool.task(|| 1).timeout(NEVER).submit();
    let scheduled = pool.task(|| 2).timeout(NEVER).schedule(NEVER);
    let periodic = pool
        .schedule_at_fixed_rate(SOON, NEVER, |_| ())
        .timeout(NEVER)
        .start();
    gate.open();
    assert_eq!(join(waiting).unwrap(), 1);
    until_eq(
        || (pool.metrics().completed(), pool.metrics().scheduled()),
        (3, 2),
    );
    assert!(block_on(pool.invoke_all_timeout([|| 3], NEVER))[0].is_ok());
    assert_eq!(
        block_on(pool.invoke_any_timeout([|| Ok::<_, ()>(4)], NEVER)).unwrap(),
        4
    );

    assert!(block_on(pool.shutdown_timeout(NEVER)).terminated);
    assert!(block_on(pool.await_termination_timeout(NEVER)));
    assert_eq!(error_now(scheduled).kind(), JoinErrorKind::Shutdown);
    assert_eq!(error_now(periodic).kind(), JoinErrorKind::Shutdown);
}

#[test]
fn a_cancel_or_a_timeout_does_not_show_a_value_before_after_task_has_ended() {
    let in_hook = crate::support::Gate::default();
    let wait = in_hook.wait();
    let pool = Pool::builder().after_task(move |_| wait()).build().unwrap();
    let handle = pool.submit(|| 7);
    in_hook.await_arrivals(1);
    // A timeout ends a task in the same way.
    assert_eq!(handle.cancel(), coremax::CancelOutcome::AlreadyFinished);
    assert!(!handle.is_finished());
    in_hook.open();
    assert_eq!(handle.blocking_join().unwrap(), 7);
}
