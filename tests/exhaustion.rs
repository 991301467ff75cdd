//! A process in which the operating system really refuses threads.

#![cfg(target_os = "linux")]

mod support;

use std::future::poll_fn;
use std::pin::Pin;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use coremax::{Builder, Growth, Pool, Queue, RejectReason};
use futures::executor::block_on;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::{Counter, Gate, HOUR, Journal, finish, join, occupy, until};

/// So large that the limit stops stacks long before it stops the heap.
const STACK: u64 = 1 << 30;
const CHILD: &str = "COREMAX_EXHAUSTION_CHILD";

/// Leaves address space for `stacks` more worker stacks, or with `None` lifts the limit.
fn leave_room_for(stacks: Option<u64>) {
    let statm = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    let in_use = pages * rustix::param::page_size() as u64;
    let maximum = getrlimit(Resource::As).maximum;
    let current = stacks
        .map(|stacks| in_use + stacks * STACK + STACK * 3 / 4)
        .or(maximum);
    setrlimit(Resource::As, Rlimit { current, maximum }).unwrap();
}

/// With no timer thread a timed wait has to poll, but it must not spin or give up early.
fn wait_with_no_timer() {
    let (pool, limit) = (Pool::fixed(1), Duration::from_millis(200));
    let (start, mut polls) = (Instant::now(), 0);
    let mut wait = pool.await_termination_timeout(limit);
    let terminated = block_on(poll_fn(|cx| {
        polls += 1;
        Pin::new(&mut wait).poll(cx)
    }));
    assert!(!terminated && start.elapsed() >= limit);
    assert!(polls <= 25, "{polls} polls");
    assert!(pool.metrics().spawn_failures() > 0);
}

/// The pool must grow with no further submit, and although no task ends.
fn grow_after_threads_were_refused() {
    let builder = Pool::builder().core_threads(1).growth(Growth::Auto);
    let pool = builder.build().unwrap();
    let meeting = occupy(&pool, 1);
    leave_room_for(Some(0));
    (0..2).for_each(|_| pool.execute(meeting.wait()).unwrap());
    until(|| pool.metrics().spawn_failures() > 0);
    leave_room_for(None);
    meeting.await_arrivals(3);
    meeting.open();
    finish(&pool);
}

/// A worker does the last thread's work, but only after its own stop hooks.
fn terminate_with_no_last_thread() {
    let builds: &[fn(Builder) -> _] = &[
        Builder::build,
        #[cfg(feature = "rayon")]
        Builder::build_work_stealing,
    ];
    for build in builds {
        let journal = Journal::default();
        let builder = Pool::builder()
            .core_threads(2)
            .on_thread_stop(journal.note("stop"));
        let pool = build(builder.on_terminated(journal.note("terminated"))).unwrap();
        let gate = occupy(&pool, 2);
        pool.shutdown();
        leave_room_for(Some(0));
        gate.open();
        until(|| pool.is_terminated());
        leave_room_for(None);
        assert_eq!(journal.entries(), ["stop", "stop", "terminated"]);
    }
}

fn exhaust_and_recover() {
    let builder = || {
        Pool::builder()
            .core_threads(8)
            .stack_size(STACK as usize)
            .keep_alive(HOUR)
    };
    let (direct, queued) = (builder().queue(Queue::Rendezvous), builder());
    let (direct, queued) = (direct.build().unwrap(), queued.build().unwrap());
    let (gate, runs) = (Gate::default(), Counter::default());

    leave_room_for(Some(0));
    wait_with_no_timer();
    assert_eq!(
        queued.execute(|| ()).unwrap_err().reason(),
        RejectReason::SpawnFailed
    );

    leave_room_for(Some(2));
    direct.execute(gate.wait()).unwrap();
    queued.execute(gate.wait()).unwrap();
    assert_eq!(
        direct.execute(|| ()).unwrap_err().reason(),
        RejectReason::SpawnFailed
    );
    let served = Vec::from_iter((0..100).map(|_| queued.submit(runs.calls())));
    gate.open();
    served.into_iter().for_each(|handle| join(handle).unwrap());
    let metrics = queued.metrics();
    assert_eq!(
        (runs.get(), metrics.threads(), metrics.spawn_failures()),
        // One for each task, and one for the timer that would have watched their backlog.
        (100, 1, 102)
    );

    leave_room_for(None);
    assert_eq!(direct.prestart_all().unwrap(), 7);
    finish(&direct);
    finish(&queued);
    grow_after_threads_were_refused();
    terminate_with_no_last_thread();
}

#[test]
fn callers_are_refused_or_served_and_the_pool_recovers() {
    if env::var_os(CHILD).is_some() {
        return exhaust_and_recover();
    }
    let child = Command::new(env::current_exe().unwrap())
        .env(CHILD, "1")
        // So that the timer thread needs as large a stack as a worker.
        .env("RUST_MIN_STACK", STACK.to_string())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&child.stdout);
    assert!(
        child.status.success() && report.contains("1 passed"),
        "{report}"
    );
}
