//! A lease's call beside a `run`, and a stream beside `spawn_blocking` with a channel.

mod harness;

use std::fs;
use std::hint::black_box;
use std::time::Instant;

use coremax::{JoinError, Pool, WorkerLocal};
use futures::StreamExt;
use harness::{Rival, Row, TOKIO, nanos_each, on_runtime};
use rusqlite::Connection;
use tokio::sync::mpsc;

/// There is one caller, so one worker does all the work, with one connection.
const THREADS: usize = 1;
/// Enough for a sample to last some tenths of a second.
const CALLS: usize = 100_000;
/// Untimed calls, which start the worker, open its connection and prepare the statement.
const WARM_UP_CALLS: usize = 1_000;
/// Small enough to stay in the CPU's cache, so that the query hides little of the call's cost.
const TABLE_ROWS: usize = 1_000;
/// Each buffer, and the rows sent through it. A buffer of 1 makes the threads take turns for every
/// row, so it gets fewer.
const STREAMS: [(usize, usize); 3] = [(1, 100_000), (16, 1_000_000), (1_024, 1_000_000)];

type Work = fn(&mut Connection, usize) -> rusqlite::Result<i64>;

fn open() -> rusqlite::Result<Connection> {
    let db = Connection::open_in_memory()?;
    db.execute_batch(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, value INTEGER NOT NULL);
         WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {TABLE_ROWS})
         INSERT INTO t SELECT i, i * i FROM n;"
    ))?;
    Ok(db)
}

fn point_query(db: &mut Connection, n: usize) -> rusqlite::Result<i64> {
    db.prepare_cached("SELECT value FROM t WHERE id = ?1")?
        .query_row([(n % TABLE_ROWS) as i64], |row| row.get(0))
}

/// The time of each call, with one under way at a time.
macro_rules! time_calls {
    (|$n:ident| $call:expr) => {{
        let mut start = Instant::now();
        for $n in 0..WARM_UP_CALLS + CALLS {
            if $n == WARM_UP_CALLS {
                start = Instant::now();
            }
            black_box($call.await.unwrap().unwrap());
        }
        vec![nanos_each(start.elapsed(), CALLS)]
    }};
}

async fn lease_calls(work: Work) -> Vec<f64> {
    let (pool, db) = (Pool::fixed(THREADS), WorkerLocal::new(open, |_| true));
    let mut lease = pool.lease(&db).await.unwrap().unwrap();
    time_calls!(|n| lease.call(move |db| work(db, n)))
}

async fn runs_with_a_connection(work: Work) -> Vec<f64> {
    let (pool, db) = (Pool::fixed(THREADS), WorkerLocal::new(open, |_| true));
    time_calls!(|n| {
        let db = db.clone();
        pool.run(move || db.with(|db| work(db, n)))
    })
}

/// An empty `run` needs no connection, so it does not pay for finding one.
async fn empty_runs() -> Vec<f64> {
    let pool = Pool::fixed(THREADS);
    time_calls!(|n| pool.run(move || Ok::<_, rusqlite::Error>(n)))
}

/// It takes no time to make, so that the stream's own cost is what is measured.
fn small_row(n: usize) -> (usize, f64) {
    black_box((n, n as f64))
}

async fn pool_stream(buffer: usize, rows: usize) -> Vec<f64> {
    let (pool, start, mut received) = (Pool::fixed(THREADS), Instant::now(), 0);
    let mut stream = pool.stream::<_, JoinError>(buffer, move |sender| {
        (0..rows).try_for_each(|n| sender.send(small_row(n)))
    });
    while let Some(row) = stream.next().await {
        black_box(row.unwrap());
        received += 1;
    }
    assert_eq!(received, rows);
    vec![nanos_each(start.elapsed(), rows), peak_resident_kib()]
}

async fn tokio_channel(buffer: usize, rows: usize) -> Vec<f64> {
    let (start, mut received) = (Instant::now(), 0);
    let (sender, mut receiver) = mpsc::channel(buffer);
    let producer = tokio::task::spawn_blocking(move || {
        (0..rows).try_for_each(|n| sender.blocking_send(small_row(n)))
    });
    while let Some(row) = receiver.recv().await {
        black_box(row);
        received += 1;
    }
    producer.await.unwrap().unwrap();
    assert_eq!(received, rows);
    vec![nanos_each(start.elapsed(), rows), peak_resident_kib()]
}

/// The peak of this sample's whole process, or 0 off Linux. A counting allocator would slow the
/// calls that are timed here. A million rows that piled up would add 16 MB.
fn peak_resident_kib() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    peak.and_then(|peak| peak.split_whitespace().next()?.parse().ok())
        .unwrap_or(0.0)
}

fn main() {
    let call_target = [(Rival::Named("run"), 1.0)];
    let mut rows = vec![
        Row::new("call, point query")
            .metric("ns", &call_target)
            .contender("lease", || on_runtime(THREADS, lease_calls(point_query)))
            .contender("run", || {
                on_runtime(THREADS, runs_with_a_connection(point_query))
            }),
        Row::new("call, empty")
            .metric("ns", &call_target)
            .contender("lease", || {
                on_runtime(THREADS, lease_calls(|_, n| Ok(n as i64)))
            })
            .contender("run", || on_runtime(THREADS, empty_runs())),
    ];
    rows.extend(STREAMS.map(|(buffer, count)| {
        Row::new(format!("stream, buffer of {buffer}"))
            .metric("ns", &[(TOKIO, 1.0)])
            .metric("peak resident KiB", &[])
            .contender("coremax", move || {
                on_runtime(THREADS, pool_stream(buffer, count))
            })
            .contender("tokio", move || {
                on_runtime(THREADS, tokio_channel(buffer, count))
            })
    }));
    harness::run(&rows);
}
