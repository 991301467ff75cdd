//! Scheduling in real time. The exact timing rules are tested on a manual clock, in
//! `src/tests/timing.rs`.

use std::time::{Duration, Instant};

use coremax::{CancelOutcome, JoinErrorKind, Pool, RejectionPolicy};

use crate::support::{
    Counter, Gate, HOUR, Journal, Logs, SOON, bounded, error_now, finish, join, occupy,
    thread_name, until, until_eq,
};

#[test]
fn a_task_is_never_early_and_runs_on_a_worker() {
    let (pool, start) = (Pool::single(), Instant::now());
    let timer = |n| {
        (
            n * SOON / 10,
            pool.schedule(n * SOON / 10, move || (start.elapsed(), thread_name())),
        )
    };
    for (delay, handle) in Vec::from_iter((0..30).rev().map(timer)) {
        let (elapsed, thread) = join(handle).unwrap();
        assert!(elapsed >= delay);
        assert_eq!(thread, "coremax-1");
    }
}

#[test]
fn eight_runs_at_a_fixed_rate_take_at_least_seven_periods() {
    let (pool, runs, start) = (Pool::fixed(2), Counter::default(), Instant::now());
    let job = pool.schedule_at_fixed_rate(Duration::ZERO, SOON, move |tick| {
        if runs.add() == 8 {
            tick.stop();
        }
    });
    join(job.start()).unwrap();
    assert!(start.elapsed() >= 7 * SOON);
    assert_eq!(pool.metrics().succeeded(), 8);
}

#[test]
fn gaps_at_a_fixed_delay_are_at_least_the_delay() {
    let (pool, starts) = (Pool::fixed(2), Journal::default());
    let shared = starts.clone();
    let job = pool.schedule_with_fixed_delay(SOON, SOON, move |_| shared.push(Instant::now()));
    let job = job.start();
    until(|| starts.entries().len() >= 5);
    job.cancel();
    assert!(
        starts
            .entries()
            .windows(2)
            .all(|pair| pair[1] - pair[0] >= SOON)
    );
    assert!(error_now(job).is_cancelled());
}

#[test]
fn far_timers_take_no_worker_no_room_and_no_time_at_shutdown() {
    let pool = bounded(0, 0).build().unwrap();
    let handles = Vec::from_iter((0..100).map(|_| pool.schedule(HOUR, || ())));
    let metrics = pool.metrics();
    assert_eq!(
        (metrics.scheduled(), metrics.queued(), metrics.threads()),
        (100, 0, 0)
    );
    assert!(join(pool.submit(|| ())).is_ok());
    finish(&pool);
    assert!(
        handles
            .into_iter()
            .all(|handle| error_now(handle).kind() == JoinErrorKind::Shutdown)
    );
}

#[test]
fn a_due_task_is_queued_past_the_bound_and_never_evicted() {
    let pool = bounded(1, 1)
        .rejection(RejectionPolicy::DiscardOldest)
        .build()
        .unwrap();
    let gate = occupy(&pool, 1);
    let due = [pool.schedule(SOON, || ()), pool.schedule(SOON, || ())];
    until_eq(|| pool.metrics().queued(), 2);
    assert_eq!(
        error_now(pool.submit(|| ())).kind(),
        JoinErrorKind::Discarded
    );
    gate.open();
    due.into_iter().for_each(|handle| join(handle).unwrap());
}

#[test]
fn p4_cancelling_removes_the_timer_and_frees_the_captures() {
    let (pool, drops) = (Pool::fixed(1), Counter::default());
    let capture = drops.drops();
    let once = pool.schedule(Duration::MAX, drops.drops().in_task());
    let job = pool
        .schedule_at_fixed_rate(HOUR, HOUR, move |_| _ = &capture)
        .start();
    assert_eq!(
        [once.cancel(), job.cancel()],
        [CancelOutcome::BeforeStart; 2]
    );
    assert_eq!((drops.get(), pool.metrics().scheduled()), (2, 0));
}

#[test]
fn nothing_is_scheduled_before_start() {
    let pool = Pool::fixed(1);
    drop(pool.schedule_at_fixed_rate(Duration::ZERO, SOON, |_| ()));
    assert_eq!(finish(&pool).submitted(), 0);
}

#[test]
#[should_panic = "period or delay of zero"]
fn a_period_of_zero_panics() {
    Pool::fixed(1)
        .schedule_at_fixed_rate(SOON, Duration::ZERO, |_| ())
        .start();
}

#[test]
fn a_periodic_panic_is_logged_and_counted_whether_or_not_the_series_goes_on() {
    for (goes_on, panics) in [(false, 1), (true, 3)] {
        let (pool, logs, runs) = (Pool::fixed(1), Logs::default(), Counter::default());
        let _subscriber = logs.install();
        let job = pool.schedule_with_fixed_delay(SOON, SOON, move |tick| {
            assert!(runs.add() > 3, "boom");
            tick.stop();
        });
        let outcome = join(job.name("sweep").continue_after_panic(goes_on).start());
        assert_eq!(
            outcome.map_err(|error| error.is_panic()),
            goes_on.then_some(()).ok_or(true)
        );
        assert_eq!(finish(&pool).failed(JoinErrorKind::Panicked), panics);
        assert_eq!(logs.lines_with("sweep").len() as u64, panics);
    }
}

#[test]
fn cancel_and_shutdown_now_resolve_a_series_in_mid_run() {
    type End = fn(&Pool, &coremax::JoinHandle<()>);
    let ends: [(End, _); 2] = [
        (
            |_, job| assert_eq!(job.cancel(), CancelOutcome::WhileRunning),
            JoinErrorKind::Cancelled,
        ),
        (
            |pool, _| assert!(pool.shutdown_now().is_empty()),
            JoinErrorKind::Shutdown,
        ),
    ];
    for (end, kind) in ends {
        let (pool, gate, signalled) = (Pool::fixed(1), Gate::default(), Journal::default());
        let (wait, shared) = (gate.wait(), signalled.clone());
        let job = pool.schedule_at_fixed_rate(Duration::ZERO, SOON, move |tick| {
            wait();
            shared.push(tick.token().is_cancelled());
        });
        let job = job.start();
        gate.await_arrivals(1);
        end(&pool, &job);
        assert_eq!(error_now(job).kind(), kind);
        gate.open();
        finish(&pool);
        assert_eq!(signalled.entries(), [true]);
    }
}

#[test]
fn shutdown_now_resolves_a_series_whose_stuck_run_has_timed_out() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let wait = gate.wait();
    let job = pool.schedule_at_fixed_rate(Duration::ZERO, HOUR, move |_| wait());
    let job = job.timeout(SOON).start();
    until_eq(
        || (gate.arrived(), pool.metrics().running_cancelled()),
        (1, 1),
    );
    pool.shutdown_now();
    assert_eq!(error_now(job).kind(), JoinErrorKind::Shutdown);
}

#[test]
fn a_series_has_its_reason_before_its_token_is_signalled() {
    for kind in [JoinErrorKind::Cancelled, JoinErrorKind::Shutdown] {
        let (pool, callback, runs) = (Pool::fixed(1), Gate::default(), Counter::default());
        let (stuck, count) = (callback.wait(), runs.calls());
        let job = pool.schedule_at_fixed_rate(Duration::ZERO, HOUR, move |tick| {
            let _guard = tick.token().on_cancel(stuck.clone());
            count();
            let _ = tick.token().sleep(HOUR);
            tick.stop();
            count();
        });
        let job = job.start();
        until_eq(|| runs.get(), 1);
        let cancel = job.cancel_handle();
        std::thread::spawn(move || match kind {
            JoinErrorKind::Cancelled => _ = cancel.cancel(),
            _ => _ = pool.shutdown_now(),
        });
        // The sleep ends although the callback before it does not.
        until_eq(|| runs.get(), 2);
        assert_eq!(error_now(job).kind(), kind);
    }
}

#[test]
fn p5_a_series_that_stops_resolves_only_once_its_worker_is_free() {
    let hook = Gate::default();
    let wait = hook.wait();
    let pool = bounded(1, 0).after_task(move |_| wait()).build().unwrap();
    let job = pool
        .schedule_at_fixed_rate(SOON, HOUR, |tick| tick.stop())
        .start();
    hook.await_arrivals(1);
    assert!(!job.is_finished());
    hook.open();
    job.blocking_join().unwrap();
    assert!(pool.try_submit(|| ()).is_ok());
}

#[test]
fn a_series_that_has_stopped_is_not_overruled() {
    let hook = Gate::default();
    let wait = hook.wait();
    let pool = Pool::builder().after_task(move |_| wait()).build().unwrap();
    let job = pool
        .schedule_at_fixed_rate(SOON, HOUR, |tick| tick.stop())
        .start();
    hook.await_arrivals(1);
    assert_eq!(job.cancel(), CancelOutcome::AlreadyFinished);
    assert!(join(job).is_ok());
}

#[test]
fn shutdown_ends_a_periodic_run_that_is_due_but_not_a_task_that_is() {
    let (pool, runs) = (Pool::fixed(1), Counter::default());
    let (gate, count) = (occupy(&pool, 1), runs.calls());
    let job = pool
        .schedule_at_fixed_rate(SOON, HOUR, move |_| count())
        .start();
    let once = pool.schedule(SOON, || ());
    until_eq(|| pool.metrics().queued(), 2);
    pool.shutdown();
    assert_eq!(error_now(job).kind(), JoinErrorKind::Shutdown);
    gate.open();
    join(once).unwrap();
    finish(&pool);
    assert_eq!(runs.get(), 0);
}

#[test]
fn shutdown_ends_a_periodic_run_whose_worker_is_starting() {
    let (starting, runs) = (Gate::default(), Counter::default());
    let pool = Pool::builder()
        .on_thread_start(starting.wait())
        .build()
        .unwrap();
    let count = runs.calls();
    let job = pool
        .schedule_at_fixed_rate(SOON, HOUR, move |_| count())
        .start();
    starting.await_arrivals(1);
    pool.shutdown();
    assert_eq!(error_now(job).kind(), JoinErrorKind::Shutdown);
    starting.open();
    assert_eq!((finish(&pool).completed(), runs.get()), (0, 0));
}
