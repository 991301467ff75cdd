//! `Order::Adaptive` and `max_queue_wait`. The exact times of the former are tested on the scheduler.

use std::time::Duration;

use coremax::{JoinError, JoinErrorKind, Order, Pool, Settings, TaskOptions};
use futures::FutureExt;
use futures::future::join_all;

use crate::support::*;

#[test]
fn a_backlog_that_no_caller_gives_up_on_keeps_its_order() {
    /// Longer than the pause which `Order::Adaptive` takes for a burst.
    const STALL: Duration = Duration::from_millis(100);
    for (slots, options) in [(8, TaskOptions::new()), (0, TaskOptions::new().tenant(1))] {
        let pool = bounded(1, slots).order(Order::Adaptive).build().unwrap();
        let (gate, journal, view) = (occupy(&pool, 1), Journal::default(), pool.with(options));
        (0..4).for_each(|n| _ = view.enqueue(journal.note(n)));
        until(|| pool.metrics().longest_waiting() > STALL);
        gate.open();
        finish(&pool);
        assert_eq!(journal.entries(), [0, 1, 2, 3]);
    }
}

/// A pool whose only worker is stuck, and whose tasks may not wait long.
fn stuck(slots: usize) -> (Pool, Gate) {
    let pool = bounded(1, slots).build().unwrap();
    // The limit comes afterwards, since on a busy machine the first task may be slow to start.
    let gate = occupy(&pool, 1);
    limit_wait(&pool, SOON);
    (pool, gate)
}

fn limit_wait(pool: &Pool, limit: Duration) {
    let mut settings = Settings::default();
    settings.max_queue_wait = Some(limit);
    pool.reconfigure(&settings).unwrap();
}

#[track_caller]
fn assert_never_started(outcome: Result<(), JoinError>) {
    let error = outcome.unwrap_err();
    assert_eq!(
        (error.kind(), error.started()),
        (JoinErrorKind::TimedOut, false)
    );
}

#[test]
fn queued_tasks_and_waiters_time_out_while_every_worker_is_stuck() {
    let (pool, gate) = stuck(1);
    let views = [TaskOptions::new(), TaskOptions::new().tenant(1).serial(1)].map(|o| pool.with(o));
    for view in views {
        let handles = [(); 3].map(|()| view.run(|| ()));
        resolve(join_all(handles))
            .into_iter()
            .for_each(assert_never_started);
    }
    until_eq(
        || pool.metrics().queued() + pool.metrics().waiting_for_room(),
        0,
    );
    gate.open();
    assert_eq!(finish(&pool).succeeded(), 1);
}

#[test]
fn the_builder_sets_the_limit_and_a_longer_timeout_does_not_lift_it() {
    let pool = bounded(1, 8).max_queue_wait(SOON).build().unwrap();
    let gate = Gate::default();
    // One of them at most gets the worker.
    let handles = [(); 2].map(|()| pool.task(gate.wait()).timeout(HOUR).submit());
    until(|| pool.metrics().failed(JoinErrorKind::TimedOut) > 0);
    gate.open();
    let failed = handles.into_iter().map(join).find(Result::is_err);
    assert_never_started(failed.unwrap());
}

#[test]
fn a_scheduled_task_waits_from_when_it_is_due() {
    let (pool, _gate) = stuck(8);
    let distant = pool.schedule(HOUR, || ());
    assert_never_started(join(pool.schedule(SOON, || ())));
    assert!(!distant.is_finished());
}

#[tokio::test]
async fn every_task_of_a_batch_times_out() {
    let (pool, _gate) = stuck(1);
    let outcomes = pool.invoke_all([|| (); 4]).await;
    assert_eq!(outcomes.len(), 4);
    outcomes.into_iter().for_each(assert_never_started);
}

#[test]
fn a_periodic_job_goes_on_after_a_run_that_waited_too_long() {
    let (pool, gate) = stuck(8);
    let job = pool
        .schedule_with_fixed_delay(SOON, SOON, |tick| tick.stop())
        .start();
    until(|| pool.metrics().failed(JoinErrorKind::TimedOut) >= 2 || job.is_finished());
    limit_wait(&pool, Duration::MAX);
    gate.open();
    join(job).unwrap();
}

#[test]
fn it_does_not_limit_running_time() {
    const LIMIT: Duration = Duration::from_millis(20);
    let pool = bounded(1, 8).max_queue_wait(LIMIT).build().unwrap();
    let gate = Gate::default();
    // On a busy machine, it may take several tries to start in time.
    let running = loop {
        let handle = pool.submit(gate.wait());
        until(|| gate.arrived() == 1 || handle.is_finished());
        if gate.arrived() == 1 {
            break handle;
        }
    };
    assert_never_started(join(pool.submit(|| ())));
    gate.open();
    join(running).unwrap();
}

#[test]
fn a_new_limit_applies_to_the_tasks_that_already_wait() {
    let pool = bounded(1, 1).max_queue_wait(HOUR).build().unwrap();
    let _gate = occupy(&pool, 1);
    let handles = [(); 2].map(|()| pending(pool.run(|| ())));
    limit_wait(&pool, SOON);
    handles
        .into_iter()
        .map(woken)
        .for_each(assert_never_started);
}

#[test]
fn a_tasks_own_limit_replaces_the_pools() {
    let (pool, gate) = stuck(8);
    let with_limit = |limit| pool.with(TaskOptions::new().max_queue_wait(limit));
    let write = with_limit(Duration::MAX).submit(|| ());
    assert_never_started(join(pool.submit(|| ())));
    limit_wait(&pool, 2 * SOON);
    assert_never_started(join(pool.submit(|| ())));
    limit_wait(&pool, Duration::MAX);
    assert_never_started(join(with_limit(SOON).enqueue(|| ())));
    gate.open();
    join(write).unwrap();
}

#[test]
fn p10_the_pools_limit_ends_no_task_from_enqueue() {
    for (slots, limit) in [(0, SOON), (8, SOON), (8, Duration::ZERO)] {
        let pool = bounded(1, slots).build().unwrap();
        let gate = occupy(&pool, 1);
        let before = pool.enqueue(|| ());
        limit_wait(&pool, limit);
        let after = pool.enqueue(|| ());
        // This one came last, so the limit has passed for all three once it has failed.
        assert_never_started(resolve(pool.run(|| ())));
        gate.open();
        join(before).and(join(after)).unwrap();
    }
}

#[test]
fn with_a_limit_of_zero_a_task_runs_only_if_a_worker_is_free() {
    for slots in [0, 8] {
        let pool = bounded(1, slots)
            .max_queue_wait(Duration::ZERO)
            .build()
            .unwrap();
        (0..100).for_each(|_| resolve(pool.run(|| ())).unwrap());
        join(pool.schedule(SOON, || ())).unwrap();
        let _gate = occupy(&pool, 1);
        assert_never_started(pool.run(|| ()).now_or_never().unwrap());
    }
}

#[test]
fn the_loss_of_a_task_that_no_one_awaits_is_logged_at_a_limited_rate() {
    const LOST: &str = "no one awaits ended without running";
    let losses: [fn(&Pool); 4] = [
        |pool| {
            let view = pool.with(TaskOptions::new().max_queue_wait(SOON));
            (0..1_000).for_each(|_| _ = view.enqueue(|| ()));
        },
        |pool| drop(pool.task(|| ()).timeout(Duration::ZERO).enqueue()),
        |pool| drop(pool.schedule(SOON, || ())),
        |pool| drop((pool.shutdown(), pool.task(|| ()).enqueue())),
    ];
    for lose in losses {
        let logs = Logs::default();
        let (_subscriber, (pool, gate)) = (logs.install(), stuck(2));
        // Each of these callers learns what became of its task.
        assert_never_started(join(pool.submit(|| ())));
        let patient = pool.with(TaskOptions::new().max_queue_wait(HOUR));
        let queued = [(); 2].map(|()| patient.enqueue(|| ()));
        assert!(pool.execute(|| ()).is_err() && pool.try_submit(|| ()).is_err());
        queued.into_iter().for_each(|handle| _ = handle.cancel());
        assert_eq!(logs.lines_with(LOST).len(), 0);

        let start = std::time::Instant::now();
        lose(&pool);
        until(|| !logs.lines_with(LOST).is_empty());
        gate.open();
        finish(&pool);
        let lines = logs.lines_with(LOST);
        assert!(
            lines[0].contains("WARN") && lines[0].contains("overload.rs"),
            "{lines:?}"
        );
        assert!(lines.len() as u64 <= 1 + start.elapsed().as_secs());
    }
}
