//! coremax beside the other ways to run blocking work from tokio. See `docs/performance.md`.

mod chart;
#[path = "../harness/mod.rs"]
mod harness;
mod pools;
mod tasks;
mod workloads;

use std::sync::Arc;

use coremax::{Growth, Pool, Queue};
use harness::Rival::Best;
use harness::Runtime::{self, CurrentThread, TwoWorkers};
use harness::{INLINE, Row, TOKIO, on_runtime};
use pools::{Inline, Offload, Replacement, SpawnBlocking};
use tasks::Task::{Compute, Empty, File, Long, Mixed, Query, Sleep, Small};
use tasks::empty;
use tokio::sync::Semaphore;
use workloads::Workload::{self, Burst, Callers, Cpu, JoinAll, Neighbour, OneCpu, Traced};
use workloads::{closed_loop, repeat};

/// Selects the other of `spawn_blocking`'s two queues.
const SHARDED: &str = "TOKIO_UNSTABLE_SHARDED_BLOCKING_QUEUE";

/// The sweep's numbers of callers, each with its targets against tokio and the best peer.
const SWEEP: [(usize, f64, f64); 6] = [
    (1, 4.6, 1.6),
    (2, 3.0, 2.5),
    (4, 2.5, 1.5),
    (8, 1.8, 1.3),
    (16, 1.3, 1.1),
    (64, 1.2, 1.0),
];
const SWEEP_THREADS: usize = 4;

fn sample<P: Offload>(
    runtime: Runtime,
    workload: Workload,
    threads: usize,
    make: fn(usize) -> P,
) -> impl Fn() -> Vec<f64> {
    move || {
        workload.set_up();
        runtime.run(threads, workload.run(threads, make))
    }
}

fn against_all(name: &str, threads: usize, workload: Workload) -> Row {
    against_all_on(TwoWorkers, name, threads, workload)
}

fn against_all_on(runtime: Runtime, name: &str, threads: usize, workload: Workload) -> Row {
    Row::new(format!("{name}/{threads}"))
        .contender("coremax", sample(runtime, workload, threads, Pool::fixed))
        .contender(
            "tokio",
            sample(runtime, workload, threads, |_| SpawnBlocking),
        )
        .env(SHARDED, 0)
        .contender(
            "tokio sharded",
            sample(runtime, workload, threads, |_| SpawnBlocking),
        )
        .env(SHARDED, 1)
        .contender("rayon", sample(runtime, workload, threads, pools::rayon))
        .contender(
            "blocking",
            sample(runtime, workload, threads, pools::unblock),
        )
        .contender(
            "rusty_pool",
            sample(runtime, workload, threads, pools::rusty),
        )
}

/// A row of nanoseconds per task, with its targets against tokio and the best peer.
fn timed(name: &str, threads: usize, workload: Workload, tokio: f64, best: f64) -> Row {
    against_all(name, threads, workload).metric("ns", &[(TOKIO, tokio), (Best, best)])
}

/// 64 callers on 2 threads with room for 6 more tasks, so most callers are waiting for room.
fn backpressure() -> Row {
    const THREADS: usize = 2;
    const QUEUE: usize = 6;
    let bounded = || {
        Pool::builder()
            .core_threads(THREADS)
            .queue(Queue::Bounded(QUEUE))
            .build()
            .unwrap()
    };
    let with_semaphore = || {
        let room = Arc::new(Semaphore::new(THREADS + QUEUE));
        let call = async |room: &Arc<Semaphore>| {
            let permit = Arc::clone(room).acquire_owned().await.unwrap();
            tokio::task::spawn_blocking(move || drop(permit))
                .await
                .unwrap();
        };
        vec![on_runtime(
            THREADS,
            closed_loop(64, room, move |room| async move { call(room).await }),
        )]
    };
    let run = |pool: &'static Pool| async move { pool.run(empty).await.unwrap() };
    Row::new("backpressure/2")
        .metric("ns", &[(TOKIO, 2.0)])
        .contender("coremax", move || {
            vec![on_runtime(THREADS, closed_loop(64, bounded(), run))]
        })
        .contender("tokio", with_semaphore)
        .env(SHARDED, 0)
        .contender("tokio sharded", with_semaphore)
        .env(SHARDED, 1)
}

fn elastic(name: &str, workload: Workload) -> Row {
    let make = |max| {
        Pool::builder()
            .core_threads(2)
            .max_threads(max)
            .growth(Growth::ThreadsFirst)
            .build()
            .unwrap()
    };
    Row::new(format!("elastic {name}/64"))
        .metric("ns", &[(Best, 0.87)])
        .contender("core 2, max 64", sample(TwoWorkers, workload, 64, make))
        .contender("fixed", sample(TwoWorkers, workload, 64, Pool::fixed))
}

fn invoke_all() -> Row {
    let groups = |tasks: usize| {
        move || {
            let pool = Pool::fixed(2);
            let group = move || pool.invoke_all((0..tasks).map(|_| empty));
            vec![on_runtime(2, repeat(tasks, group))]
        }
    };
    Row::new("invoke_all/2")
        .metric("ns", &[(Best, 0.67)])
        .contender("1,000,000 tasks", groups(1_000_000))
        .contender("10,000 tasks", groups(10_000))
}

fn sweep() -> [Row; SWEEP.len()] {
    SWEEP.map(|(callers, tokio, best)| {
        let workload = Callers(callers, Query);
        let inline = sample(TwoWorkers, workload, SWEEP_THREADS, |_| Inline);
        timed(
            &format!("sweep_{callers}"),
            SWEEP_THREADS,
            workload,
            tokio,
            best,
        )
        .contender(INLINE, inline)
    })
}

/// Loads under which waiting for a short task cannot pay. It must cost nothing there.
fn adverse() -> Vec<Row> {
    let row = |name: &str, metric, workload| {
        let no_wait = |threads| {
            let builder = Pool::builder().core_threads(threads).spin_in_poll(false);
            builder.build().unwrap()
        };
        Row::new(format!("adverse {name}/4"))
            .metric(metric, &[(Best, 0.97)])
            .contender("coremax", sample(TwoWorkers, workload, 4, Pool::fixed))
            .contender("no wait", sample(TwoWorkers, workload, 4, no_wait))
            .contender("tokio", sample(TwoWorkers, workload, 4, |_| SpawnBlocking))
    };
    vec![
        row("one_cpu_1", "ns", OneCpu(1, Query)),
        row("one_cpu_4", "ns", OneCpu(4, Query)),
        row("long_1", "CPU ns", Cpu(Long)),
        row("long_4", "ns", Callers(4, Long)),
        row("mixed_1", "CPU ns", Cpu(Mixed)),
        row("mixed_4", "ns", Callers(4, Mixed)),
        row("compute_4", "ns", Callers(4, Compute)),
        row("compute_8", "ns", Callers(8, Compute)),
        row("join_all_10", "ns", JoinAll(10, Query)),
        row("join_all_1000", "ns", JoinAll(1000, Query)),
        row("trickle", "CPU ns", Workload::Trickle),
    ]
}

/// `task::spawn_blocking` beside tokio's function.
fn replacement() -> Vec<Row> {
    let row = |name: &str, metric, workload| {
        Row::new(format!("spawn_blocking {name}/8"))
            .metric(metric, &[(TOKIO, 1.0)])
            .contender("coremax", sample(TwoWorkers, workload, 8, |_| Replacement))
            .contender("tokio", sample(TwoWorkers, workload, 8, |_| SpawnBlocking))
    };
    vec![
        row("query_1", "ns", Callers(1, Query)),
        row("query_4", "ns", Callers(4, Query)),
        row("query_64", "ns", Callers(64, Query)),
        row("backlog", "CPU ns", Workload::Backlog).max_samples(5),
    ]
}

/// Tasks like those of a service. These rows matter most.
fn real_work() -> Vec<Row> {
    let current_thread = |name, threads, workload| {
        against_all_on(
            CurrentThread,
            &format!("{name} current_thread"),
            threads,
            workload,
        )
    };
    vec![
        timed("query_1", 2, Callers(1, Query), 2.0, 1.6),
        timed("query_64", 8, Callers(64, Query), 1.1, 1.0),
        timed("file_1", 2, Callers(1, File), 2.0, 1.6),
        timed("file_64", 8, Callers(64, File), 1.0, 0.95),
        timed("small_64", 2, Callers(64, Small), 1.0, 1.0),
        timed("compute", 2, Callers(64, Compute), 1.05, 1.0),
        timed("compute", 64, Callers(64, Compute), 1.0, 0.97),
        timed("sleep", 64, Callers(128, Sleep), 0.97, 0.97),
        against_all("query_cpu", 2, Cpu(Query)).metric("CPU ns", &[(TOKIO, 1.0)]),
        against_all("neighbour", 2, Neighbour(Query)).metric("p95 µs", &[(TOKIO, 0.8)]),
        current_thread("query_1", 2, Callers(1, Query)).metric("ns", &[]),
        current_thread("query_64", 8, Callers(64, Query)).metric("ns", &[]),
        current_thread("neighbour", 2, Neighbour(Query)).metric("p95 µs", &[(TOKIO, 1.0)]),
        against_all("query_1 traced", 2, Traced(1, Query)).metric("ns", &[]),
        against_all("query_64 traced", 8, Traced(64, Query)).metric("ns", &[]),
    ]
}

/// What the pool itself costs, mostly with empty tasks.
fn overhead() -> Vec<Row> {
    vec![
        timed("round_trip", 2, Callers(1, Empty), 6.0, 3.0),
        timed("round_trip", 64, Callers(1, Empty), 6.0, 2.5),
        timed("handlers", 2, Callers(64, Empty), 1.5, 0.85),
        timed("handlers", 64, Callers(64, Empty), 5.0, 0.85),
        timed("burst", 2, Burst, 2.2, 0.8),
        timed("burst", 64, Burst, 10.0, 0.8),
        against_all("trickle", 64, Workload::Trickle).metric("CPU ns", &[(TOKIO, 0.87)]),
        against_all("memory", 2, Workload::Memory)
            .metric("bytes", &[(TOKIO, 1.3)])
            .metric("allocations", &[]),
        against_all("half_load", 64, Workload::HalfLoad)
            .metric("p50 µs", &[(Best, 0.6)])
            .metric("p99 µs", &[])
            .metric("p99.9 µs", &[]),
        against_all("ramp_parked", 64, Workload::RampParked).metric("µs", &[]),
        against_all("ramp_empty", 64, Workload::RampEmpty).metric("µs", &[]),
        against_all("traced", 64, Traced(64, Empty)).metric("ns", &[]),
        backpressure(),
        elastic("handlers", Callers(64, Empty)),
        elastic("burst", Burst),
        invoke_all(),
    ]
}

fn main() {
    let mut rows = Vec::from(sweep());
    rows.extend(real_work());
    rows.extend(overhead());
    rows.extend(adverse());
    rows.extend(replacement());
    let lines = harness::run(&rows);
    let points = SWEEP.map(|(callers, ..)| (callers, format!("sweep_{callers}/{SWEEP_THREADS}")));
    if let Some(svg) = harness::sweep::draw(&lines, "With no network", "callers", &points) {
        harness::svg::save("callers.svg", &svg);
    }
    if let Some(svg) = chart::draw(&lines) {
        harness::svg::save("peers.svg", &svg);
    }
}
