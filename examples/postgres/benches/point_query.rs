//! A point query on PostgreSQL, beside r2d2 with `spawn_blocking`. Run it under `server run`.

#[path = "../../../benches/harness/mod.rs"]
mod harness;

use std::env;
use std::time::{Duration, Instant};

use coremax::Pool;
use futures::future::try_join_all;
use harness::{Rival, Row, nanos_each, on_runtime};
use postgres::{Client, Config, Error, NoTls};
use r2d2_postgres::PostgresConnectionManager;

const CONNECTIONS: usize = 4;
/// tokio's default limit, which is what a service with r2d2 usually has.
const BLOCKING_THREADS: usize = 512;
const WARM_UP: Duration = Duration::from_millis(100);
const MEASURE: Duration = Duration::from_millis(700);

const CHECKED: &str = "r2d2";
const UNCHECKED: &str = "r2d2, no check";

fn config() -> Config {
    env::var("DATABASE_URL")
        .expect("run this under `server run`")
        .parse()
        .unwrap()
}

/// One round trip, which looks up a row of the catalogue by its key.
fn point_query(client: &mut Client) -> Result<(), Error> {
    client
        .simple_query("SELECT typname FROM pg_type WHERE oid = 23")
        .map(drop)
}

/// The time for each query, with so many `callers` that each make one after another.
async fn time<F: Future<Output = ()> + Send>(
    callers: usize,
    query: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> Vec<f64> {
    let mut nanos = 0.0;
    for length in [WARM_UP, MEASURE] {
        let start = Instant::now();
        let spawn_caller = |_| {
            let query = query.clone();
            tokio::spawn(async move {
                let mut count = 0;
                while start.elapsed() < length {
                    query().await;
                    count += 1;
                }
                count
            })
        };
        let counts = try_join_all((0..callers).map(spawn_caller)).await;
        nanos = nanos_each(start.elapsed(), counts.unwrap().into_iter().sum());
    }
    vec![nanos / 1e3]
}

fn with_coremax(callers: usize) -> Vec<f64> {
    let (pool, db) = (
        Pool::fixed(CONNECTIONS),
        coremax_postgres::connections(config()),
    );
    futures::executor::block_on(db.warm_up(&pool))
        .unwrap()
        .unwrap();
    let query = move || {
        let db = db.clone();
        let run = pool.run(move || db.with(point_query));
        async { run.await.unwrap().unwrap() }
    };
    on_runtime(BLOCKING_THREADS, time(callers, query))
}

fn with_r2d2(callers: usize, checks: bool) -> Vec<f64> {
    let builder = r2d2::Pool::builder()
        .max_size(CONNECTIONS as u32)
        .test_on_check_out(checks);
    let pool = builder
        .build(PostgresConnectionManager::new(config(), NoTls))
        .unwrap();
    // Leaked, since a client must not be dropped on an async thread.
    let pool = &*Box::leak(Box::new(pool));
    let query = move || async move {
        let query = || point_query(&mut pool.get().unwrap());
        tokio::task::spawn_blocking(query).await.unwrap().unwrap();
    };
    on_runtime(BLOCKING_THREADS, time(callers, query))
}

fn main() {
    let targets = [(Rival::Named(CHECKED), 1.3), (Rival::Named(UNCHECKED), 1.0)];
    harness::run(&[1, 64].map(|callers| {
        Row::new(format!("{callers} calling"))
            .metric("µs", &targets)
            .contender("coremax", move || with_coremax(callers))
            .contender(CHECKED, move || with_r2d2(callers, true))
            .contender(UNCHECKED, move || with_r2d2(callers, false))
    }));
}
