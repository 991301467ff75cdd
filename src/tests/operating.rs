//! The exact times in the metrics, of slow-task reports and of a changed `max_queue_wait`.

use std::time::Duration;

use tokio_test::{assert_pending, task};

use super::support::{Gate, HOUR, Journal, bounded, finish, join, occupy, until, until_eq};
use crate::{Builder, JoinErrorKind, Order, Pool, Settings, WorkerInfo};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn manual(builder: Builder) -> Pool {
    builder.manual_clock().build().unwrap()
}

fn advance(pool: &Pool, seconds: u64) {
    pool.executor().advance(secs(seconds));
}

fn set_max_queue_wait(pool: &Pool, limit: Duration) {
    let settings = Settings {
        max_queue_wait: Some(limit),
        ..Settings::default()
    };
    pool.reconfigure(&settings).unwrap();
}

#[test]
fn busy_time_includes_running_tasks() {
    let (pool, gate) = (manual(bounded(2, 0)), Gate::default());
    let figures = || {
        let metrics = pool.metrics();
        let named = metrics.by_name()[0].busy_time();
        [metrics.busy_time(), named, metrics.longest_running()].map(|time| time.as_secs())
    };
    let first = pool.task(gate.wait()).name("export").submit();
    gate.await_arrivals(1);
    advance(&pool, 3);
    let second = occupy(&pool, 1);
    advance(&pool, 2);
    assert_eq!(figures(), [7, 5, 5]);
    gate.open();
    join(first).unwrap();
    advance(&pool, 1);
    assert_eq!(figures(), [8, 5, 3]);
    second.open();
    finish(&pool);
    advance(&pool, 10);
    assert_eq!(figures(), [8, 5, 0]);
}

#[test]
fn a_task_that_runs_inside_another_is_not_counted_twice() {
    let (pool, gate) = (manual(bounded(1, 1)), Gate::default());
    let (inner, wait) = (pool.clone(), gate.wait());
    let outer = pool.submit(move || inner.submit(wait).blocking_join());
    gate.await_arrivals(1);
    advance(&pool, 4);
    assert_eq!(pool.metrics().busy_time(), secs(4));
    gate.open();
    join(outer).unwrap().unwrap();
    assert_eq!(finish(&pool).busy_time(), secs(4));
}

#[test]
fn longest_waiting_is_the_oldest_task_wherever_it_waits() {
    for order in [Order::Fifo, Order::Adaptive] {
        for (capacity, is_shared) in [(0, false), (0, true), (9, false), (9, true)] {
            let pool = manual(bounded(1, capacity).order(order));
            let _gate = occupy(&pool, 1);
            let _not_due = pool.schedule(HOUR, || ());
            let tasks = [0, 1, 2].map(|n| {
                let task = pool.task(|| ()).priority(n);
                let handle = match is_shared {
                    true => task.tenant(n).serial("key").enqueue(),
                    false => task.enqueue(),
                };
                advance(&pool, 1);
                handle
            });
            for (task, waited) in tasks.iter().zip([3, 2, 1]) {
                let case = (order, capacity, is_shared);
                assert_eq!(pool.metrics().longest_waiting(), secs(waited), "{case:?}");
                task.cancel();
            }
            assert_eq!(pool.metrics().longest_waiting(), Duration::ZERO);
        }
    }
}

#[test]
fn abandoned_wait_counts_each_task_that_waited_in_vain_once() {
    let pool = manual(bounded(1, 3));
    let gate = occupy(&pool, 1);
    let figures = || {
        let metrics = pool.metrics();
        let waits = metrics.abandoned_wait();
        (waits.count(), waits.sum().as_secs())
    };
    let cancelled = pool.submit(|| ());
    let timed_out = pool.task(|| ()).timeout(secs(5)).submit();
    let _handed_back = pool.submit(|| ());
    let waiting = pool.enqueue(|| ());
    join(pool.submit(|| ())).unwrap_err();
    pool.schedule(HOUR, || ()).cancel();
    assert_eq!(figures(), (0, 0));

    advance(&pool, 2);
    waiting.cancel();
    cancelled.cancel();
    assert_eq!(figures(), (2, 4));
    advance(&pool, 3);
    join(timed_out).unwrap_err();
    until_eq(figures, (3, 9));
    advance(&pool, 1);
    drop(pool.shutdown_now());
    gate.open();
    finish(&pool);
    assert_eq!(figures(), (4, 15));
}

#[test]
fn each_hook_is_called_at_its_own_limit() {
    let calls = Journal::default();
    let hook = |limit: u64| {
        let calls = calls.clone();
        move |worker: &WorkerInfo| {
            let run_time = worker.current_task().unwrap().run_time().unwrap();
            calls.push((limit, run_time.as_secs()));
        }
    };
    let builder = bounded(1, 1).on_slow_task(secs(30), hook(30));
    let pool = manual(builder.on_slow_task(secs(10), hook(10)));
    let quick = occupy(&pool, 1);
    advance(&pool, 9);
    quick.open();
    until_eq(|| pool.metrics().succeeded(), 1);

    let slow = occupy(&pool, 1);
    advance(&pool, 10);
    until_eq(|| calls.entries(), vec![(10, 10)]);
    advance(&pool, 20);
    until_eq(|| calls.entries().len(), 2);
    advance(&pool, 100);
    slow.open();
    finish(&pool);
    assert_eq!(calls.entries(), [(10, 10), (30, 30)]);
}

#[test]
fn a_changed_max_queue_wait_counts_from_the_submission() {
    let pool = manual(bounded(1, 2).max_queue_wait(secs(5)));
    let gate = occupy(&pool, 1);
    let older = pool.submit(|| ());
    advance(&pool, 4);
    let newer = pool.submit(|| ());
    set_max_queue_wait(&pool, secs(10));
    advance(&pool, 6);
    assert_eq!(join(older).unwrap_err().kind(), JoinErrorKind::TimedOut);
    until_eq(|| pool.metrics().abandoned_wait().sum(), secs(10));
    set_max_queue_wait(&pool, Duration::MAX);
    advance(&pool, 100);
    gate.open();
    join(newer).unwrap();
}

#[test]
fn a_longer_max_queue_wait_does_not_end_a_late_task_of_a_group() {
    a_new_limit_spares_a_late_task(manual(bounded(1, 1).max_queue_wait(secs(5))));
}

#[test]
fn a_first_max_queue_wait_does_not_end_a_late_task_of_a_group() {
    a_new_limit_spares_a_late_task(manual(bounded(1, 1)));
}

fn a_new_limit_spares_a_late_task(pool: Pool) {
    let (first, second) = (Gate::default(), Gate::default());
    let tasks = [&first, &first, &second, &second].map(Gate::wait);
    let mut group = task::spawn(pool.invoke_all(tasks));
    assert_pending!(group.poll());
    first.await_arrivals(1);
    advance(&pool, 4);
    first.open();
    // The last task is submitted only now, four seconds into the group.
    until(|| group.poll().is_pending() && second.arrived() == 1 && pool.metrics().queued() == 1);
    advance(&pool, 4);
    set_max_queue_wait(&pool, secs(6));
    second.open();
    until(|| group.poll().is_ready());
    assert_eq!(finish(&pool).succeeded(), 4);
}
