//! The nice values of a pool's threads. The tests give up root, with which any value can be set.

use std::sync::mpsc;
use std::{fs, thread};

use coremax::{Builder, Pool, RejectionPolicy, ThreadPriority};
use rustix::process::{
    Resource, Rlimit, Uid, getpriority_process, getuid, setpriority_process, setrlimit,
};

use crate::alone;
use crate::support::{
    Gate, HOUR, Journal, Logs, OnDrop, SOON, bounded, finish, join, occupy, threads_named, until,
    until_eq,
};

fn nice() -> i32 {
    getpriority_process(None).unwrap()
}

/// The nice value of the thread with this name.
fn nice_of(name: &str) -> i32 {
    until(|| threads_named(name) > 0);
    let threads = fs::read_dir("/proc/self/task").unwrap();
    let mut stats =
        threads.filter_map(|task| fs::read_to_string(task.ok()?.path().join("stat")).ok());
    let stat = stats
        .find(|stat| stat.contains(&format!("({name})")))
        .unwrap();
    stat.split(' ').nth(18).unwrap().parse().unwrap()
}

fn forbid(resource: Resource) {
    let (current, maximum) = (Some(0), Some(0));
    setrlimit(resource, Rlimit { current, maximum }).unwrap();
}

/// Runs `test` alone and with no privilege. It is given the normal and the low nice value.
fn unprivileged(test: impl FnOnce(i32, i32)) {
    alone(|| {
        forbid(Resource::Nice);
        if getuid().is_root() {
            rustix::thread::set_thread_uid(Uid::from_raw(65_534)).unwrap();
        }
        test(nice(), (nice() + 10).min(19));
    });
}

fn low(builder: Builder) -> Pool {
    builder
        .thread_priority(ThreadPriority::Low)
        .build()
        .unwrap()
}

#[test]
fn every_thread_that_runs_a_low_pools_tasks_is_ten_levels_down() {
    unprivileged(|normal, low_nice| {
        let pool = low(bounded(2, 0).rejection(RejectionPolicy::NewThread));
        let (inner, gate) = (pool.clone(), Gate::default());
        let wait = gate.wait();
        // The first worker starts the second, and then a thread beyond the maximum.
        let first = pool.submit(move || {
            let second = inner.submit(move || (wait(), nice()).1);
            (nice(), second, inner.submit(nice))
        });
        let (first, second, overflow) = join(first).unwrap();
        gate.open();
        assert_eq!(
            [first, join(second).unwrap(), join(overflow).unwrap()],
            [low_nice; 3]
        );
        assert_eq!(nice(), normal);
    });
}

#[cfg(feature = "rayon")]
#[test]
fn a_work_stealing_pool_can_be_low() {
    unprivileged(|_, low_nice| {
        let pool = Pool::builder()
            .thread_priority(ThreadPriority::Low)
            .build_work_stealing();
        let both = pool.unwrap().submit(|| rayon::join(nice, nice));
        assert_eq!(join(both).unwrap(), (low_nice, low_nice));
    });
}

#[test]
fn no_pool_inherits_the_priority_of_the_task_that_first_uses_it() {
    unprivileged(|normal, _| {
        let (pool, other) = (Pool::compute(), Pool::fixed(1));
        let task = move || {
            let with_factory = Pool::builder().thread_factory(|thread, main| thread.spawn(main));
            let pools = [&other, &with_factory.build().unwrap(), &Pool::cached()];
            pools.map(|pool| join(pool.submit(nice)).unwrap())
        };
        assert_eq!(join(pool.submit(task)).unwrap(), [normal; 3]);
    });
}

#[test]
fn the_timer_the_helpers_and_the_last_thread_of_a_low_pool_are_normal() {
    unprivileged(|normal, _| {
        let seen = Journal::default();
        let (at_the_end, on_drop) = (seen.clone(), seen.clone());
        let pool = low(bounded(1, 1)
            .name("low")
            .on_terminated(move || at_the_end.push(nice())));
        let inner = pool.clone();
        // The worker starts the timer. A helper drops the task that times out behind the worker.
        let task = move || {
            let _far = inner.schedule(HOUR, || ());
            let captured = OnDrop::new(move || on_drop.push(nice())).in_task();
            let late = inner.task(captured).submit();
            let mut settings = inner.settings();
            settings.max_queue_wait = Some(SOON);
            inner.reconfigure(&settings).unwrap();
            assert!(join(late).is_err());
            nice_of("low-timer")
        };
        assert_eq!(join(pool.submit(task)).unwrap(), normal);
        finish(&pool);
        assert_eq!(seen.entries(), [normal; 2]);
    });
}

#[test]
fn the_starter_lives_only_as_long_as_a_low_worker() {
    unprivileged(|normal, _| {
        let pools = [Pool::compute(), Pool::compute()];
        assert_eq!(threads_named("coremax-starter"), 0);
        drop(pools.each_ref().map(|pool| occupy(pool, 1)));
        assert_eq!(nice_of("coremax-starter"), normal);
        finish(&pools[0]);
        assert_eq!(threads_named("coremax-starter"), 1);
        finish(&pools[1]);
        until_eq(|| threads_named("coremax-starter"), 0);
    });
}

#[test]
fn a_thread_that_the_program_has_lowered_does_not_pass_that_on_while_there_is_a_starter() {
    unprivileged(|normal, low_nice| {
        let low_pool = Pool::compute();
        let _gate = occupy(&low_pool, 1);
        let lowered = thread::spawn(move || {
            setpriority_process(None, low_nice).unwrap();
            join(Pool::fixed(1).submit(nice)).unwrap()
        });
        assert_eq!(lowered.join().unwrap(), normal);
    });
}

#[test]
fn a_factory_or_a_hook_still_chooses_its_threads_priority() {
    unprivileged(|_, low_nice| {
        let lower = move || setpriority_process(None, low_nice).unwrap();
        let by_hook = Pool::builder().on_thread_start(lower);
        let by_factory = Pool::builder()
            .thread_factory(move |thread, main| thread.spawn(move || (lower(), main()).1));
        for pool in [by_hook, by_factory].map(|builder| builder.build().unwrap()) {
            assert_eq!(join(pool.submit(nice)).unwrap(), low_nice);
        }
    });
}

#[test]
fn a_pool_that_cannot_be_low_works_as_usual_and_warns_once() {
    unprivileged(|normal, _| {
        // The factory's threads exist already, so only the starter is refused.
        let spare = |_| {
            let (give, mains) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
            (give, thread::spawn(move || mains.recv().unwrap()()))
        };
        let spares = std::sync::Mutex::new(Vec::from([0, 1].map(spare)));
        let logs = Logs::default();
        let _subscriber = logs.install();
        let pool = low(bounded(2, 0).thread_factory(move |_, main| {
            let (give, thread) = spares.lock().unwrap().pop().unwrap();
            give.send(main).unwrap();
            Ok(thread)
        }));
        forbid(Resource::Nproc);
        let _gate = occupy(&pool, 1);
        assert_eq!(join(pool.submit(nice)).unwrap(), normal);
        assert_eq!(logs.lines_with("could not lower").len(), 1);
        std::mem::forget(pool);
    });
}

#[test]
fn a_pinned_thread_does_not_decide_the_size_of_later_pools() {
    use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

    crate::alone(|| {
        let pinned = std::thread::spawn(|| {
            let mut one = CpuSet::new();
            one.set(sched_getcpu());
            sched_setaffinity(None, &one).unwrap();
            Pool::builder().build().unwrap()
        });
        assert_eq!(pinned.join().unwrap().metrics().core_threads(), 1);
        let cpus = std::thread::available_parallelism().unwrap().get();
        assert_eq!(
            Pool::builder().build().unwrap().metrics().core_threads(),
            cpus
        );
    });
}

#[test]
fn the_thread_that_holds_up_the_exit_for_a_low_task_is_normal() {
    unprivileged(|normal, _| {
        let started = Journal::default();
        let noted = started.clone();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime
            .on_thread_start(move || noted.push(nice()))
            .build()
            .unwrap();
        let (pool, writes) = (Pool::compute(), Pool::fixed(1));
        runtime
            .block_on(pool.run(move || writes.enqueue(|| ())))
            .unwrap();
        drop(runtime);
        assert_eq!(started.entries()[0], normal);
    });
}

#[test]
fn a_low_task_starts_no_low_thread_for_spawn_blocking() {
    unprivileged(|normal, low_nice| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let (_entered, pool) = (runtime.enter(), Pool::compute());
        let nested = || (nice(), join(coremax::task::spawn_blocking(nice)).unwrap());
        assert_eq!(join(pool.submit(nested)).unwrap(), (low_nice, normal));
    });
}
