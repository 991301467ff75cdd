//! coremax beside the other ways to run blocking work from tokio. See `docs/performance.md`.

#[path = "../harness/mod.rs"]
mod harness;
mod pools;
mod workloads;

use std::path::Path;
use std::sync::Arc;

use coremax::{Growth, Pool, Queue};
use harness::Rival::{self, Best};
use harness::{Row, on_runtime};
use pools::{Offload, SpawnBlocking};
use tokio::sync::Semaphore;
use workloads::Workload::{self, Burst, Callers};
use workloads::{closed_loop, compute, empty, repeat, sleep};

const TOKIO: Rival = Rival::Named("tokio");
const SHARDED: &str = "TOKIO_UNSTABLE_SHARDED_BLOCKING_QUEUE";

fn sample<P: Offload>(
    workload: Workload,
    threads: usize,
    make: fn(usize) -> P,
) -> impl Fn() -> Vec<f64> {
    move || on_runtime(threads, workload.run(threads, make))
}

fn against_all(name: &str, threads: usize, workload: Workload) -> Row {
    Row::new(format!("{name}/{threads}"))
        .contender("coremax", sample(workload, threads, Pool::fixed))
        .contender("tokio", sample(workload, threads, |_| SpawnBlocking))
        .env(SHARDED, 0)
        .contender(
            "tokio sharded",
            sample(workload, threads, |_| SpawnBlocking),
        )
        .env(SHARDED, 1)
        .contender("rayon", sample(workload, threads, pools::rayon))
        .contender("blocking", sample(workload, threads, pools::unblock))
        .contender("rusty_pool", sample(workload, threads, pools::rusty))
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
        .figure("ns", &[(TOKIO, 2.0)])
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
        .figure("ns", &[(Best, 0.87)])
        .contender("core 2, max 64", sample(workload, 64, make))
        .contender("fixed", sample(workload, 64, Pool::fixed))
}

fn invoke_all() -> Row {
    let batches = |tasks: usize| {
        move || {
            let pool = Pool::fixed(2);
            let batch = move || pool.invoke_all((0..tasks).map(|_| empty));
            vec![on_runtime(2, repeat(tasks, batch))]
        }
    };
    Row::new("invoke_all/2")
        .figure("ns", &[(Best, 0.67)])
        .contender("1,000,000 tasks", batches(1_000_000))
        .contender("10,000 tasks", batches(10_000))
}

fn main() {
    let timed = |name, threads, workload, tokio, best| {
        against_all(name, threads, workload).figure("ns", &[(TOKIO, tokio), (Best, best)])
    };
    let rows = [
        timed("round_trip", 2, Callers(1, empty), 2.0, 1.0),
        timed("round_trip", 64, Callers(1, empty), 2.0, 1.0),
        timed("handlers", 2, Callers(64, empty), 1.5, 1.0),
        timed("handlers", 64, Callers(64, empty), 4.0, 1.0),
        timed("burst", 2, Burst, 3.0, 1.0),
        timed("burst", 64, Burst, 10.0, 1.0),
        timed("compute", 2, Callers(64, compute), 0.95, 0.95),
        timed("compute", 64, Callers(64, compute), 1.0, 0.95),
        timed("sleep", 64, Callers(128, sleep), 0.97, 0.97),
        against_all("trickle", 64, Workload::Trickle).figure("CPU ns", &[(TOKIO, 0.87)]),
        against_all("memory", 2, Workload::Memory)
            .figure("bytes", &[(TOKIO, 1.3)])
            .figure("allocations", &[]),
        against_all("half_load", 64, Workload::HalfLoad)
            .figure("p50 µs", &[])
            .figure("p99 µs", &[])
            .figure("p99.9 µs", &[]),
        against_all("ramp_parked", 64, Workload::RampParked).figure("µs", &[]),
        against_all("ramp_empty", 64, Workload::RampEmpty).figure("µs", &[]),
        against_all("traced", 64, Workload::Traced).figure("ns", &[]),
        backpressure(),
        elastic("handlers", Callers(64, empty)),
        elastic("burst", Burst),
        invoke_all(),
    ];
    if let Some(lines) = harness::run(&rows) {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers.svg");
        std::fs::write(&path, harness::chart::draw(&lines, "tokio").unwrap()).unwrap();
        eprintln!("\nThe chart is in {}", path.display());
    }
}
