//! A `Batcher` beside one that is written by hand, and beside no batching. See `docs/performance.md`.

#[path = "http/client.rs"]
#[allow(dead_code, reason = "only the flood is used here")]
mod client;
mod harness;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use client::{END_OF_BODY, Process};
use coremax::{Batcher, Pool};
use futures::future::join_all;
use harness::{Rival, Row, TOKIO, nanos_each, on_runtime};
use rusqlite::Connection;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

const CALLERS: usize = 64;
/// The batcher's default.
const MAX_ITEMS: usize = 256;
const WARM_UP: Duration = Duration::from_millis(100);
const MEASURE: Duration = Duration::from_millis(400);

const BY_HAND: &str = "by hand";
const UNBATCHED: &str = "pool.run";

/// Work for so many items.
type Work = fn(usize);

/// The database. A process takes one sample, so it has one at most.
static DATABASE: OnceLock<Mutex<Connection>> = OnceLock::new();

/// Opens a database on the build's disk, since the system's temporary folder may be in memory.
fn open_database() -> tempfile::TempDir {
    let folder = tempfile::tempdir_in(PathBuf::from(env!("CARGO_TARGET_TMPDIR"))).unwrap();
    let db = Connection::open(folder.path().join("rows.db")).unwrap();
    let set_up = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (n)";
    db.execute_batch(set_up).unwrap();
    DATABASE.set(Mutex::new(db)).unwrap();
    folder
}

fn insert(rows: usize) {
    let mut db = DATABASE.get().unwrap().lock().unwrap();
    let transaction = db.transaction().unwrap();
    for _ in 0..rows {
        let mut insert = transaction
            .prepare_cached("INSERT INTO rows VALUES (7)")
            .unwrap();
        insert.execute([]).unwrap();
    }
    transaction.commit().unwrap();
}

fn query(rows: usize) {
    let db = DATABASE.get().unwrap().lock().unwrap();
    for _ in 0..rows {
        let mut query = db
            .prepare_cached("SELECT 1 FROM rows WHERE rowid = 7")
            .unwrap();
        query.exists([]).unwrap();
    }
}

/// Stands in for a model.
fn model(inputs: usize) {
    thread::sleep(Duration::from_micros(2_000 + 50 * inputs as u64));
}

/// Each has one thread, since the work takes one batch at a time.
enum Contender {
    Batcher(Batcher<(), (), ()>),
    ByHand(mpsc::Sender<oneshot::Sender<()>>),
    Unbatched(Pool, Work),
    Tokio(Work),
}

impl Contender {
    fn batcher(work: Work) -> Contender {
        let run = move |items: Vec<()>| {
            work(items.len());
            Ok(items)
        };
        Contender::Batcher(Pool::fixed(1).batcher(run).build().unwrap())
    }

    fn by_hand(work: Work) -> Contender {
        let (sender, mut items) = mpsc::channel::<oneshot::Sender<()>>(65_536);
        thread::spawn(move || {
            let mut batch = Vec::new();
            while items.blocking_recv_many(&mut batch, MAX_ITEMS) > 0 {
                work(batch.len());
                batch.drain(..).for_each(|reply| _ = reply.send(()));
            }
        });
        Contender::ByHand(sender)
    }

    fn unbatched(work: Work) -> Contender {
        Contender::Unbatched(Pool::fixed(1), work)
    }

    async fn call(&self) {
        match self {
            Contender::Batcher(batcher) => batcher.run(()).await.unwrap(),
            Contender::ByHand(items) => {
                let (reply, answer) = oneshot::channel();
                items.send(reply).await.unwrap();
                answer.await.unwrap();
            }
            &Contender::Unbatched(ref pool, work) => pool.run(move || work(1)).await.unwrap(),
            &Contender::Tokio(work) => tokio::task::spawn_blocking(move || work(1)).await.unwrap(),
        }
    }
}

/// Nanoseconds for each item, with callers that send one after another.
fn in_process(callers: usize, contender: Contender) -> f64 {
    let contender = Arc::new(contender);
    let measure = async move |period| {
        let start = Instant::now();
        let caller = |contender: Arc<Contender>| async move {
            let mut items = 0;
            while start.elapsed() < period {
                contender.call().await;
                items += 1;
            }
            items
        };
        let callers = (0..callers).map(|_| tokio::spawn(caller(Arc::clone(&contender))));
        let items = join_all(callers)
            .await
            .into_iter()
            .map(Result::unwrap)
            .sum();
        nanos_each(start.elapsed(), items)
    };
    on_runtime(1, async move {
        measure(WARM_UP).await;
        measure(MEASURE).await
    })
}

/// Nanoseconds for each request.
fn behind_http(connections: usize, contender: Contender) -> f64 {
    let contender = Arc::new(contender);
    let handle = async move || {
        contender.call().await;
        END_OF_BODY
    };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).max_blocking_threads(1);
    let runtime = runtime.enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(axum::serve(listener, Router::new().route("/", get(handle))).into_future());
    let ask = |period| Process::flood(port, "/", connections, period).report();
    ask(WARM_UP);
    let [answers, seconds] = ask(MEASURE);
    seconds * 1e9 / answers
}

fn row(name: &str, measure: fn(usize, Contender) -> f64, callers: usize, work: Work) -> Row {
    let sample = |make: fn(Work) -> Contender| {
        move || {
            let _folder = open_database();
            vec![measure(callers, make(work))]
        }
    };
    Row::new(name)
        .contender("batcher", sample(Contender::batcher))
        .contender(BY_HAND, sample(Contender::by_hand))
        .contender(UNBATCHED, sample(Contender::unbatched))
        .contender("tokio", sample(Contender::Tokio))
}

fn main() {
    if client::play_role() {
        return;
    }
    let like_by_hand = [(Rival::Named(BY_HAND), 0.95)];
    let like_run = [(Rival::Named(UNBATCHED), 0.9)];
    harness::run(&[
        row("insert, 64 callers", in_process, CALLERS, insert).metric("ns", &like_by_hand),
        row("model, 64 callers", in_process, CALLERS, model).metric("ns", &like_by_hand),
        row("insert, 1 caller", in_process, 1, insert).metric("ns", &like_run),
        row("query, 1 caller", in_process, 1, query).metric("ns", &like_run),
        row("insert, 64 connections", behind_http, CALLERS, insert).metric("ns", &[(TOKIO, 10.0)]),
    ]);
}
