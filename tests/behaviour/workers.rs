//! When workers start, which of them takes a task, and when they leave.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use coremax::{Growth, Order, Pool, Queue};

use crate::support::{
    Counter, Gate, HOUR, Journal, SOON, bounded, finish, join, occupy, thread_name, until, until_eq,
};

fn threads_and_queue(pool: &Pool) -> (usize, usize) {
    let metrics = pool.metrics();
    (metrics.threads(), metrics.queued())
}

#[test]
fn the_growth_order_decides_between_a_thread_and_the_queue() {
    for (growth, expected) in [
        (Growth::QueueFirst, [(1, 0), (1, 1), (1, 2), (2, 2), (3, 2)]),
        (
            Growth::ThreadsFirst,
            [(1, 0), (2, 0), (3, 0), (3, 1), (3, 2)],
        ),
    ] {
        let pool = bounded(1, 2).max_threads(3).growth(growth).build().unwrap();
        let gate = Gate::default();
        for state in expected {
            pool.execute(gate.wait()).unwrap();
            assert_eq!(threads_and_queue(&pool), state);
        }
        assert!(pool.execute(|| ()).is_err());
    }
}

#[test]
fn an_unbounded_queue_reaches_the_maximum_by_default() {
    let pool = Pool::builder()
        .core_threads(1)
        .max_threads(4)
        .build()
        .unwrap();
    let _gate = occupy(&pool, 4);
    assert_eq!(pool.metrics().active(), 4);
}

#[test]
fn p5_a_sequential_caller_is_never_refused_and_never_grows_the_pool() {
    for growth in [Growth::QueueFirst, Growth::ThreadsFirst] {
        for (core, max) in [(0, 1), (0, 8), (1, 1), (2, 8)] {
            let pool = bounded(core, 0)
                .max_threads(max)
                .growth(growth)
                .build()
                .unwrap();
            for n in 0..2_000 {
                assert_eq!(pool.submit(move || n).blocking_join().unwrap(), n);
            }
            assert_eq!(finish(&pool).largest_threads(), core.max(1));
        }
    }
}

#[test]
fn p5_a_task_for_an_idle_worker_takes_no_slot() {
    for _ in 0..100 {
        let (pool, gate) = (bounded(3, 1).build().unwrap(), Gate::default());
        pool.prestart_all().unwrap();
        (0..4).for_each(|_| pool.execute(gate.wait()).unwrap());
        assert_eq!(threads_and_queue(&pool), (3, 1));
    }
}

#[test]
fn p6_tasks_that_wait_for_each_other_all_start() {
    // More than the pool wakes at once, so the last depend on their predecessors (I4).
    const TASKS: usize = 100;
    let pool = Pool::fixed(TASKS);
    pool.prestart_all().unwrap();
    for _ in 0..100 {
        let everyone = Arc::new(Barrier::new(TASKS));
        let meet = move || everyone.wait().is_leader();
        let handles: Vec<_> = (0..TASKS).map(|_| pool.submit(meet.clone())).collect();
        let leaders = handles.into_iter().map(|handle| join(handle).unwrap());
        assert_eq!(leaders.filter(|leads| *leads).count(), 1);
    }
}

#[test]
fn p7_surplus_threads_expire_under_a_trickle() {
    let pool = Pool::builder()
        .core_threads(1)
        .max_threads(16)
        .keep_alive(10 * SOON);
    let pool = pool.build().unwrap();
    drop(occupy(&pool, 16));
    until(|| {
        pool.submit(|| ()).blocking_join().unwrap();
        pool.metrics().threads() == 1
    });
}

#[test]
fn core_timeout_takes_the_pool_to_zero_and_back() {
    let stops = Counter::default();
    let pool = Pool::builder()
        .core_threads(2)
        .keep_alive(SOON)
        .allow_core_timeout(true);
    let pool = pool.on_thread_stop(stops.calls()).build().unwrap();
    drop(occupy(&pool, 2));
    until_eq(|| (pool.metrics().threads(), stops.get()), (0, 2));
    assert_eq!(join(pool.submit(thread_name)).unwrap(), "coremax-3");
}

#[test]
fn a_keep_alive_of_zero_strands_no_task() {
    let pool = Pool::builder()
        .core_threads(0)
        .max_threads(2)
        .keep_alive(Duration::ZERO);
    let pool = pool.build().unwrap();
    (0..1_000).for_each(|n| assert_eq!(join(pool.submit(move || n)).unwrap(), n));
    until_eq(|| pool.metrics().threads(), 0);
}

#[test]
fn a_shorter_keep_alive_reaches_workers_that_are_asleep() {
    let pool = Pool::builder()
        .core_threads(1)
        .max_threads(3)
        .keep_alive(Duration::MAX);
    let pool = pool.build().unwrap();
    drop(occupy(&pool, 3));
    until_eq(|| pool.metrics().completed(), 3);
    assert_eq!(pool.metrics().threads(), 3);
    pool.set_keep_alive(SOON);
    until_eq(|| pool.metrics().threads(), 1);
}

#[test]
fn prestart_starts_only_the_missing_core_threads() {
    let pool = Pool::builder()
        .core_threads(2)
        .max_threads(6)
        .build()
        .unwrap();
    assert_eq!(pool.metrics().threads(), 0);
    assert_eq!(
        [pool.prestart_all().unwrap(), pool.prestart_all().unwrap()],
        [2, 0]
    );
    pool.resize(4, 6).unwrap();
    assert_eq!(pool.metrics().threads(), 2, "there is no backlog");
    assert_eq!(pool.prestart_all().unwrap(), 2);
    finish(&pool);
    assert_eq!(pool.prestart_all().unwrap(), 0);
}

#[test]
fn growing_starts_workers_for_the_backlog() {
    for (growth, threads) in [(Growth::QueueFirst, 2), (Growth::ThreadsFirst, 4)] {
        let pool = bounded(1, 8).growth(growth).build().unwrap();
        let gate = occupy(&pool, 1);
        (0..6).for_each(|_| pool.execute(gate.wait()).unwrap());
        pool.resize(2, 4).unwrap();
        gate.await_arrivals(threads);
        assert_eq!(threads_and_queue(&pool), (threads, 7 - threads));
    }
}

#[test]
fn workers_above_a_new_maximum_leave_before_taking_more_work() {
    let pool = Pool::builder()
        .core_threads(3)
        .keep_alive(HOUR)
        .build()
        .unwrap();
    let (first, second) = (occupy(&pool, 3), Gate::default());
    (0..3).for_each(|_| pool.execute(second.wait()).unwrap());
    pool.resize(1, 1).unwrap();
    first.open();
    second.await_arrivals(1);
    assert_eq!(threads_and_queue(&pool), (1, 2));
}

#[test]
fn a_higher_priority_starts_first_in_every_order() {
    for order in [Order::Fifo, Order::Adaptive] {
        let pool = Pool::builder()
            .core_threads(1)
            .queue(Queue::Unbounded)
            .order(order);
        let (pool, journal) = (pool.build().unwrap(), Journal::default());
        let gate = occupy(&pool, 1);
        for (letter, priority) in "abcde".chars().zip([0, i32::MAX, i32::MIN, 5, 5]) {
            pool.task(journal.note(letter))
                .priority(priority)
                .execute()
                .unwrap();
        }
        gate.open();
        finish(&pool);
        assert_eq!(String::from_iter(journal.entries()), "bdeac");
    }
}

#[test]
fn hooks_add_up_and_run_in_order() {
    let journal = Journal::default();
    let for_task = |entry| {
        let note = journal.note(entry);
        move |_: &_| note()
    };
    let pool = Pool::builder()
        .on_thread_start(journal.note("start 1"))
        .on_thread_start(journal.note("start 2"))
        .before_task(for_task("before"))
        .after_task(for_task("after"))
        .on_thread_stop(journal.note("stop"))
        .on_terminated(journal.note("terminated"));
    let pool = pool.build().unwrap();
    pool.execute(journal.note("task")).unwrap();
    finish(&pool);
    let expected = [
        "start 1",
        "start 2",
        "before",
        "task",
        "after",
        "stop",
        "terminated",
    ];
    assert_eq!(journal.entries(), expected);
}

#[cfg(target_os = "linux")]
#[test]
fn the_systems_name_for_a_thread_keeps_its_suffix() {
    fn names() -> (String, String) {
        let system = std::fs::read_to_string("/proc/thread-self/comm").unwrap();
        (thread_name(), system.trim_end().to_owned())
    }

    for (name, system) in [
        ("db", "db-1"),
        ("exactly-fills", "exactly-fills-1"),
        ("password-hashing", "password-hash-1"),
        ("хеширование", "хеширо-1"),
    ] {
        let pool = Pool::builder().name(name).build().unwrap();
        let expected = (format!("{name}-1"), system.to_owned());
        assert_eq!(join(pool.submit(names)).unwrap(), expected);
    }

    let (pool, seen) = (bounded(1, 1).name("checksumming"), Journal::default());
    let (pool, shared) = (pool.build().unwrap(), seen.clone());
    let _gate = occupy(&pool, 1);
    let capture = crate::support::OnDrop::new(move || shared.push(names().1));
    let _handle = pool.task(capture.in_task()).timeout(SOON).submit();
    until_eq(|| seen.entries(), vec!["checksum-helper".to_owned()]);
}
