//! The exact rules of scheduling and keep-alive, on a clock that only the test moves.

use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use tokio::time::MissedTickBehavior;
use tokio_test::{assert_pending, task};

use super::support::{
    Counter, Gate, HOUR, Journal, error_now, finish, join, occupy, until, until_eq,
};
use crate::{Builder, JoinErrorKind, Periodic, Pool, Tick, cancellable};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn manual(builder: Builder) -> Pool {
    builder.manual_clock().build().unwrap()
}

fn with_threads(threads: usize) -> Pool {
    manual(Pool::builder().core_threads(threads))
}

/// Moves the clock on a second at a time, and lets the pool do what is due after each.
fn pass(pool: &Pool, seconds: u64) {
    for _ in 0..seconds {
        settle(pool);
        pool.executor().advance(secs(1));
    }
    settle(pool);
}

fn settle(pool: &Pool) {
    until(|| pool.executor().is_at_rest());
}

/// When the runs of a job start in its first 60 seconds, if they take `durations` and then no time.
fn starts(
    durations: &'static [u64],
    schedule: impl FnOnce(
        &Pool,
        Box<dyn FnMut(&Tick) + Send>,
    ) -> Periodic<'_, Box<dyn FnMut(&Tick) + Send>>,
) -> Vec<u64> {
    let (pool, starts) = (with_threads(2), Journal::default());
    let (executor, shared, mut durations) = (
        Arc::clone(pool.executor()),
        starts.clone(),
        durations.iter(),
    );
    let now = {
        let executor = Arc::clone(&executor);
        move || Duration::from_nanos(executor.clock.now().0).as_secs()
    };
    let start = now.clone();
    let job = move |_: &Tick| {
        shared.push(start());
        executor.advance(secs(durations.next().copied().unwrap_or(0)));
    };
    schedule(&pool, Box::new(job)).start();
    settle(&pool);
    while now() < 60 {
        pass(&pool, 1);
    }
    finish(&pool);
    starts.entries()
}

#[test]
fn a_fixed_rate_does_not_drift() {
    let starts = starts(&[3, 9, 1, 4], |pool, job| {
        pool.schedule_at_fixed_rate(secs(5), secs(10), job)
    });
    assert_eq!(starts, [5, 15, 25, 35, 45, 55]);
}

#[test]
fn a_fixed_delay_counts_from_the_end_of_each_run() {
    let starts = starts(&[3, 12], |pool, job| {
        pool.schedule_with_fixed_delay(secs(5), secs(10), job)
    });
    assert_eq!(starts, [5, 18, 40, 50, 60]);
}

#[test]
fn missed_ticks_behave_as_in_tokio() {
    for (behavior, expected) in [
        (MissedTickBehavior::Burst, &[0, 35, 35, 35, 40, 50, 60][..]),
        (MissedTickBehavior::Delay, &[0, 35, 45, 55]),
        (MissedTickBehavior::Skip, &[0, 35, 40, 50, 60]),
    ] {
        let starts = starts(&[35], |pool, job| {
            pool.schedule_at_fixed_rate(secs(0), secs(10), job)
                .missed_ticks(behavior)
        });
        assert_eq!(starts, expected, "{behavior:?}");
    }
}

#[test]
fn runs_never_overlap() {
    let (pool, gate) = (with_threads(4), Gate::default());
    let wait = gate.wait();
    pool.schedule_at_fixed_rate(secs(0), secs(1), move |_| wait())
        .start();
    gate.await_arrivals(1);
    pool.executor().advance(secs(10));
    join(pool.submit(|| ())).unwrap();
    assert_eq!((gate.arrived(), pool.metrics().submitted()), (1, 2));
    gate.open();
    gate.await_arrivals(11);
}

#[test]
fn a_task_is_not_early_by_a_nanosecond_and_ties_keep_their_order() {
    let (pool, journal) = (with_threads(1), Journal::default());
    // More than the timer promotes in one step.
    (1..1_000).for_each(|n| _ = pool.schedule(secs(2), journal.note(n)));
    pool.schedule(secs(1), journal.note(0));
    pool.executor().advance(secs(1) - Duration::from_nanos(1));
    settle(&pool);
    assert_eq!(pool.metrics().scheduled(), 1_000);
    pass(&pool, 2);
    assert_eq!(journal.entries(), Vec::from_iter(0..1_000));
}

#[test]
fn a_scheduled_tasks_timeout_counts_from_when_it_is_due() {
    let pool = with_threads(1);
    let _gate = occupy(&pool, 1);
    let handle = pool.task(|| ()).timeout(secs(2)).schedule(secs(10));
    pool.executor().advance(secs(11));
    until_eq(|| pool.metrics().queued(), 1);
    assert!(!handle.is_finished());
    pool.executor().advance(secs(1));
    assert_eq!(join(handle).unwrap_err().kind(), JoinErrorKind::TimedOut);
}

#[test]
fn a_running_task_that_times_out_is_signalled_off_the_timer_thread() {
    let (pool, gate, callback) = (with_threads(1), Gate::default(), Gate::default());
    let (wait, stuck) = (gate.wait(), callback.wait());
    let task = cancellable(move |token| drop((token.on_cancel(stuck), wait())));
    let first = pool.task(task).timeout(secs(1)).submit();
    let second = pool.task(|| ()).timeout(secs(2)).submit();
    gate.await_arrivals(1);
    pool.executor().advance(secs(1));
    callback.await_arrivals(1);
    assert!(error_now(first).started());
    until(|| {
        pool.executor().advance(secs(1));
        second.is_finished()
    });
}

#[test]
fn each_run_has_a_fresh_token_and_the_series_outlives_a_timeout() {
    let (pool, fresh) = (with_threads(1), Journal::default());
    let shared = fresh.clone();
    let job = pool.schedule_with_fixed_delay(secs(0), secs(5), move |tick| {
        shared.push(!tick.token().is_cancelled());
        let _ = tick.token().sleep(HOUR);
    });
    let job = job.timeout(secs(2)).start();
    for run in 1..=3 {
        until_eq(|| fresh.entries(), vec![true; run]);
        pool.executor().advance(secs(2));
        until_eq(|| pool.metrics().scheduled(), 1);
        assert_eq!(pool.metrics().failed(JoinErrorKind::TimedOut), run as u64);
        assert!(!job.is_finished());
        pool.executor().advance(secs(5));
    }
    pool.shutdown_now();
    finish(&pool);
}

#[test]
fn the_two_after_shutdown_settings_act_independently() {
    for (delayed, periodic) in [(false, false), (false, true), (true, false), (true, true)] {
        let builder = Pool::builder().run_delayed_after_shutdown(delayed);
        let (pool, runs) = (
            manual(builder.run_periodic_after_shutdown(periodic)),
            Counter::default(),
        );
        let (once, count) = (pool.schedule(secs(3), || ()), runs.calls());
        let job = pool
            .schedule_at_fixed_rate(secs(1), secs(1), move |_| count())
            .start();
        pool.shutdown();
        assert_eq!(
            (once.is_finished(), job.is_finished()),
            (!delayed, !periodic)
        );
        assert_eq!(
            error_now(pool.schedule(secs(1), || ())).kind(),
            JoinErrorKind::Shutdown
        );
        pass(&pool, 5);
        assert_eq!(
            (join(once).is_ok(), runs.get()),
            (delayed, if periodic { 5 } else { 0 })
        );
        job.cancel();
        finish(&pool);
    }
}

#[test]
fn p7_the_newest_sleeper_takes_the_trickle_so_the_rest_expire_on_time() {
    let pool = manual(
        Pool::builder()
            .core_threads(1)
            .max_threads(4)
            .keep_alive(secs(10)),
    );
    drop(occupy(&pool, 4));
    for _ in 0..9 {
        pass(&pool, 1);
        join(pool.submit(|| ())).unwrap();
    }
    assert_eq!(pool.metrics().threads(), 4);
    pass(&pool, 1);
    until_eq(|| pool.metrics().threads(), 1);
}

#[test]
fn a_stuck_thread_factory_delays_no_timer() {
    let factory = Gate::default();
    let stuck = factory.wait();
    let pool =
        manual(Pool::builder().thread_factory(move |thread, main| (stuck(), thread.spawn(main)).1));
    let due = pool.task(|| ()).timeout(secs(1)).schedule(secs(1));
    pool.executor().advance(secs(1));
    factory.await_arrivals(1);
    until(|| {
        pool.executor().advance(secs(1));
        due.is_finished()
    });
    assert_eq!(error_now(due).kind(), JoinErrorKind::TimedOut);
}

#[test]
fn a_timed_group_keeps_finished_neighbours_and_cancels_the_slow_one_even_between_polls() {
    let pool = with_threads(3);
    let tasks = [secs(0), HOUR, secs(0)].map(|delay| cancellable(move |token| token.sleep(delay)));
    let mut all = task::spawn(pool.invoke_all_timeout(tasks, secs(1)));
    assert_pending!(all.poll());
    until_eq(|| pool.metrics().succeeded(), 2);
    pool.executor().advance(secs(1));
    until(|| all.is_woken() && pool.metrics().failed(JoinErrorKind::TimedOut) == 1);
    let kinds = block_on(all)
        .into_iter()
        .map(|result| result.err().map(|error| error.kind()));
    assert_eq!(
        Vec::from_iter(kinds),
        [None, Some(JoinErrorKind::TimedOut), None]
    );
    finish(&pool);
}

#[test]
fn a_series_that_outlives_shutdown_keeps_its_workers() {
    let pool = manual(
        Pool::builder()
            .core_threads(2)
            .run_periodic_after_shutdown(true),
    );
    pool.prestart_all().unwrap();
    let names = Journal::default();
    let shared = names.clone();
    let job = pool
        .schedule_at_fixed_rate(secs(1), secs(1), move |_| {
            shared.push(super::support::thread_name())
        })
        .start();
    pool.shutdown();
    pass(&pool, 6);
    job.cancel();
    finish(&pool);
    let original = |name: &&String| ["coremax-1", "coremax-2"].contains(&name.as_str());
    assert_eq!(names.entries().iter().filter(original).count(), 6);
}

#[test]
fn idle_waits_for_a_due_task_that_the_timer_has_not_noticed() {
    let (pool, gate) = (with_threads(1), Gate::default());
    let _task = pool.schedule(HOUR, gate.wait());
    // Unlike `Executor::advance`, this does not wake the timer.
    pool.executor().clock.advance(HOUR);
    assert_pending!(task::spawn(pool.idle()).poll());
}

#[test]
fn the_keep_alive_counts_from_a_workers_last_task() {
    let pool = manual(
        Pool::builder()
            .core_threads(0)
            .max_threads(1)
            .keep_alive(secs(10)),
    );
    for _ in 0..2 {
        join(pool.submit(|| ())).unwrap();
        pass(&pool, 9);
    }
    let name = join(pool.submit(super::support::thread_name)).unwrap();
    assert_eq!(name, "coremax-1");
}

#[test]
fn a_task_does_not_wake_the_worker_that_is_dropping_a_value() {
    let (pool, dropping) = (with_threads(2), Gate::default());
    let wait = dropping.wait();
    let build = move || Ok::<_, ()>(super::support::OnDrop::new(wait.clone()));
    let local = crate::WorkerLocal::new(build, |_| true);
    pool.prestart_all().unwrap();
    settle(&pool);
    let own = local.clone();
    join(pool.submit(move || own.with(|_| Ok(()))))
        .unwrap()
        .unwrap();
    // That worker parks last, so it would be the first to be woken.
    settle(&pool);
    drop(local);
    dropping.await_arrivals(1);
    join(pool.submit(|| ())).unwrap();
}
