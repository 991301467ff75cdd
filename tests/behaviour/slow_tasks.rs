//! `on_slow_task`, on the real clock. The exact times are tested on a manual one.

use coremax::{Pool, WorkerInfo};

use crate::support::{
    Counter, Gate, Journal, Logs, SOON, bounded, finish, join, occupy, until, until_eq,
};

fn count(counter: &Counter) -> impl Fn(&WorkerInfo) + use<> {
    let count = counter.calls();
    move |_| count()
}

#[test]
fn a_slow_task_is_reported_once_while_it_runs_and_its_end_is_logged() {
    let (logs, seen) = (Logs::default(), Journal::<WorkerInfo>::default());
    let (_subscriber, shared) = (logs.install(), seen.clone());
    let builder = Pool::builder().name("db").core_threads(1);
    let builder = builder.on_slow_task(SOON, move |worker| shared.push(worker.clone()));
    let (pool, gate) = (builder.build().unwrap(), Gate::default());
    let task = pool.task(gate.wait()).name("export").submit();
    until_eq(|| seen.entries().len(), 1);
    let worker = seen.entries().remove(0);
    let slow = worker.current_task().unwrap();
    assert_eq!((worker.name(), slow.name()), ("db-1", Some("export")));
    assert!(slow.run_time().unwrap() >= SOON);
    assert!(logs.lines_with("slow task has ended").is_empty());

    until(|| pool.metrics().longest_running() > 10 * SOON);
    gate.open();
    join(task).unwrap();
    finish(&pool);
    assert_eq!(seen.entries().len(), 1);
    for message in ["slow task is still running", "slow task has ended"] {
        let lines = logs.lines_with(message);
        assert_eq!(lines.len(), 1, "{lines:?}");
        for part in ["WARN", "export", file!()] {
            assert!(lines[0].contains(part), "{lines:?}");
        }
    }
}

#[test]
fn hooks_with_one_limit_share_a_warning() {
    let (logs, calls) = (Logs::default(), Counter::default());
    let _subscriber = logs.install();
    let builder = Pool::builder().on_slow_task(SOON, count(&calls));
    let pool = builder.on_slow_task(SOON, count(&calls)).build().unwrap();
    let gate = occupy(&pool, 1);
    until_eq(|| calls.get(), 2);
    gate.open();
    finish(&pool);
    assert_eq!(logs.lines_with("slow task is still running").len(), 1);
}

#[test]
fn a_stuck_or_panicking_hook_holds_up_no_other_report_or_timeout() {
    let (stuck, calls) = (Gate::default(), Counter::default());
    let wait = stuck.wait();
    let builder = bounded(2, 1)
        .on_slow_task(SOON, move |_| wait())
        .on_slow_task(SOON, |_| panic!("boom"))
        .on_slow_task(2 * SOON, count(&calls));
    let pool = builder.build().unwrap();
    let gate = occupy(&pool, 2);
    stuck.await_arrivals(2);
    until_eq(|| calls.get(), 2);
    join(pool.task(|| ()).timeout(SOON).submit()).unwrap_err();
    drop((gate, stuck));
    finish(&pool);
}

#[test]
fn each_slow_run_of_a_periodic_job_is_reported() {
    let (reports, runs) = (Counter::default(), Counter::default());
    let builder = Pool::builder().on_slow_task(SOON, count(&reports));
    let (pool, seen) = (builder.build().unwrap(), reports.clone());
    let job = pool.schedule_with_fixed_delay(SOON, SOON, move |_: &coremax::Tick| {
        let run = runs.add().min(3);
        until(|| seen.get() >= run);
    });
    job.start();
    until(|| reports.get() >= 3);
    finish(&pool);
}

#[test]
fn a_cancelled_task_that_runs_on_is_reported_during_a_shutdown() {
    let calls = Counter::default();
    let builder = Pool::builder().on_slow_task(10 * SOON, count(&calls));
    let pool = builder.build().unwrap();
    let gate = occupy(&pool, 1);
    pool.shutdown_now();
    until_eq(|| calls.get(), 1);
    gate.open();
    finish(&pool);
}

#[cfg(feature = "rayon")]
#[test]
fn a_work_stealing_pool_is_watched_too() {
    let calls = Counter::default();
    let builder = Pool::builder().on_slow_task(SOON, count(&calls));
    let pool = builder.build_work_stealing().unwrap();
    let _gate = occupy(&pool, 1);
    until_eq(|| calls.get(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_timer_thread_runs_only_while_there_is_a_hook_and_work() {
    let has_timer = |pool: &Pool| {
        let name = format!("{}-timer\n", pool.name());
        let mut threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        threads.any(|t| std::fs::read_to_string(t.path().join("comm")).is_ok_and(|n| n == name))
    };
    let plain = Pool::builder()
        .name("no-hook")
        .max_threads(2)
        .build()
        .unwrap();
    let _gate = occupy(&plain, 1);
    let builder = Pool::builder().name("watched").max_threads(2);
    let builder = builder.on_slow_task(crate::support::HOUR, |_| ());
    let watched = builder.build().unwrap();
    assert!(!has_timer(&watched));
    for _ in 0..2 {
        let gate = occupy(&watched, 1);
        until(|| has_timer(&watched));
        gate.open();
        until(|| !has_timer(&watched));
    }
    assert!(!has_timer(&plain));
}
