//! coremax behind a real HTTP server, and on full CPUs. See `docs/performance.md`.

mod chart;
mod client;
#[path = "../harness/mod.rs"]
mod harness;
mod in_process;
mod server;
#[path = "../peers/tasks.rs"]
#[allow(dead_code, reason = "only the query is used here")]
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use client::Process;
use coremax::Pool;
use harness::{INLINE, Rival, Row, TOKIO, micros, process_cpu_time, quantiles};
use server::{Offload, Server};
use tokio::sync::Semaphore;

/// As many as the machine has CPUs, and the runtime has workers.
const THREADS: usize = 2;
/// The default limit of both `spawn_blocking`s.
const DEFAULT_THREADS: usize = 512;
/// Long enough for every thread to have started and opened its database.
const WARM_UP: Duration = Duration::from_millis(100);
/// Long enough to span hundreds of time slices.
const MEASURE: Duration = Duration::from_millis(500);
/// Long enough for a p99 of a request a millisecond to rest on 20 requests.
const MEASURE_TAIL: Duration = Duration::from_secs(2);
/// Many more than the CPUs can serve at once.
const HASHING_CONNECTIONS: usize = 32;

/// The sweep's numbers of connections, each with its target against tokio.
const SWEEP: [(usize, f64); 6] = [
    (1, 2.5),
    (2, 1.5),
    (4, 1.2),
    (8, 1.0),
    (64, 1.0),
    (512, 1.0),
];

/// The name of the hashing row, its metrics, and the rival that its targets are set against.
const HASHING: &str = "hashing";
const HASHING_METRICS: [&str; 2] = ["p99 of the page, µs", "p99 of the query, µs"];
const SEMAPHORE: &str = "with a semaphore";

/// Nanoseconds for each request, beside so many `busy` processes.
fn flood(server: Server, connections: usize, busy: usize) -> Vec<f64> {
    let _neighbours = Vec::from_iter((0..busy).map(|_| Process::busy()));
    let ask = |period| Process::flood(server.port, "/query", connections, period).report();
    ask(WARM_UP);
    let [answers, seconds] = ask(MEASURE);
    vec![seconds * 1e9 / answers]
}

/// The server's CPU time for each request, at about a request a millisecond.
fn trickle(server: Server) -> Vec<f64> {
    Process::probe(server.port, "/query", WARM_UP).report();
    let start = process_cpu_time();
    let [answers, _] = Process::probe(server.port, "/query", MEASURE).report();
    vec![micros(process_cpu_time() - start) / answers]
}

/// The latency of the other requests while hashes fill the CPUs, and what becomes of the hashes.
fn hashing(queries: Offload, hashes: Offload) -> Vec<f64> {
    let server = Server::start(DEFAULT_THREADS, queries, hashes);
    let period = WARM_UP + MEASURE_TAIL + WARM_UP;
    let hashes = Process::flood(server.port, "/hash", HASHING_CONNECTIONS, period);
    for path in ["/page", "/query"] {
        Process::probe(server.port, path, WARM_UP / 2).report();
    }
    let probes = ["/page", "/query"].map(|path| Process::probe(server.port, path, MEASURE_TAIL));
    let [[_, page], [_, query]] = probes.map(Process::report);
    let [answers, seconds] = hashes.report();
    // The first submits start the threads.
    let mut submits = server.submits.lock().unwrap();
    let submit = match submits.get_mut(HASHING_CONNECTIONS..) {
        Some(later) => quantiles(later, [0.99])[0],
        None => f64::NAN,
    };
    vec![page, query, seconds * 1e3 / answers, submit]
}

/// A row in which a pool of 2 meets as many threads of other pools, and the query called inline.
fn query_row(
    name: String,
    call: fn(Pool) -> Offload,
    sample: impl Fn(Server) -> Vec<f64> + Copy + 'static,
) -> Row {
    let with = move |queries| sample(Server::start(THREADS, queries, Offload::Inline));
    let rusty_pool = || {
        let builder = rusty_pool::Builder::new().core_size(THREADS);
        Offload::RustyPool(builder.max_size(THREADS).build())
    };
    Row::new(name)
        .contender("coremax", move || with(call(Pool::fixed(THREADS))))
        .contender("tokio", move || with(Offload::Tokio))
        .contender("rusty_pool", move || with(rusty_pool()))
        .contender(INLINE, move || with(Offload::Inline))
}

fn flood_name(machine: &str, connections: usize) -> String {
    format!("{machine}, {connections} connected")
}

fn flood_row(machine: &str, busy: usize, (connections, target): (usize, f64)) -> Row {
    let sample = move |server| flood(server, connections, busy);
    query_row(flood_name(machine, connections), Offload::Pool, sample)
        .metric("ns", &[(TOKIO, target)])
}

fn trickle_row(name: &str, call: fn(Pool) -> Offload) -> Row {
    query_row(format!("trickle, {name}"), call, trickle).metric("CPU µs", &[(TOKIO, 0.95)])
}

fn default_limit_row((connections, target): (usize, f64)) -> Row {
    let with = |queries: Offload| {
        let start = move || Server::start(DEFAULT_THREADS, queries.clone(), Offload::Inline);
        move || flood(start(), connections, 0)
    };
    Row::new(format!("512 threads, {connections} connected"))
        .metric("ns", &[(TOKIO, target)])
        .contender("task::spawn_blocking", with(Offload::Borrowed))
        .contender("tokio", with(Offload::Tokio))
}

fn hashing_row() -> Row {
    let fixed = || Offload::Pool(Pool::fixed(THREADS));
    let limited = || Offload::Limited(Arc::new(Semaphore::new(THREADS)));
    let rival = Rival::Named(SEMAPHORE);
    Row::new(HASHING)
        .metric(HASHING_METRICS[0], &[(rival, 10.0)])
        .metric(HASHING_METRICS[1], &[(rival, 5.0)])
        .metric("ms a hash", &[(rival, 0.95)])
        .metric("p99 of a submit, µs", &[])
        .contender("low priority", move || {
            hashing(fixed(), Offload::Pool(Pool::compute()))
        })
        .contender("normal priority", move || hashing(fixed(), fixed()))
        .contender(SEMAPHORE, move || hashing(Offload::Tokio, limited()))
        .contender("tokio", || hashing(Offload::Tokio, Offload::Tokio))
}

fn main() {
    if client::play_role() {
        return;
    }
    let mut rows = Vec::from(SWEEP.map(|row| flood_row("idle", 0, row)));
    rows.push(trickle_row("run", Offload::Run));
    rows.push(trickle_row("enqueue", Offload::Pool));
    rows.extend([(1, 1.0), (8, 1.0), (64, 1.0)].map(|row| flood_row("busy", THREADS, row)));
    rows.extend(in_process::rows());
    let at_least = |(connections, target)| (connections, f64::max(target, 1.1));
    rows.extend(SWEEP.map(at_least).map(default_limit_row));
    rows.push(hashing_row());
    let lines = harness::run(&rows);
    let points = SWEEP.map(|(connections, _)| (connections, flood_name("idle", connections)));
    let title = "Behind an HTTP server";
    if let Some(svg) = harness::sweep::draw(&lines, title, "connections", &points) {
        harness::svg::save("connections.svg", &svg);
    }
    if let Some(svg) = chart::draw(&lines) {
        harness::svg::save("hashing.svg", &svg);
    }
}
