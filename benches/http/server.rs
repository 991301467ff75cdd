//! An axum server whose handlers hand their blocking work to one of the contenders.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use coremax::Pool;
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::client::{END_OF_BODY, compute_until};
use crate::harness::micros;
use crate::tasks::Task;

/// About what a password hash is tuned to cost.
pub const HASH_TIME: Duration = Duration::from_millis(20);

/// More than the most connections of any row, which all connect at once.
const BACKLOG: u32 = 1024;

/// Where a handler's blocking work runs.
#[derive(Clone)]
pub enum Offload {
    /// `Pool::enqueue`.
    Pool(Pool),
    Run(Pool),
    RustyPool(rusty_pool::ThreadPool),
    /// `coremax::task::spawn_blocking`.
    Borrowed,
    Tokio,
    /// tokio's `spawn_blocking`, with a permit held until the work is done.
    Limited(Arc<Semaphore>),
    /// In the handler itself. That blocks the runtime, so it only shows the limit of any pool.
    Inline,
}

impl Offload {
    pub async fn call(&self, work: fn()) {
        self.call_timed(work, || ()).await;
    }

    /// `submitted` is called once the work has been handed over.
    async fn call_timed(&self, work: fn(), submitted: impl FnOnce()) {
        match self {
            Offload::Pool(pool) => (pool.enqueue(work), submitted()).0.await.unwrap(),
            Offload::Run(pool) => pool.run(work).await.unwrap(),
            Offload::RustyPool(pool) => {
                let (sender, receiver) = tokio::sync::oneshot::channel();
                pool.execute(move || {
                    work();
                    let _ = sender.send(());
                });
                receiver.await.unwrap();
            }
            Offload::Borrowed => (coremax::task::spawn_blocking(work), submitted())
                .0
                .await
                .unwrap(),
            Offload::Tokio => (tokio::task::spawn_blocking(work), submitted())
                .0
                .await
                .unwrap(),
            Offload::Limited(permits) => {
                let handle = Arc::clone(permits)
                    .acquire_owned()
                    .await
                    .map(|permit| tokio::task::spawn_blocking(move || (work(), drop(permit)).0));
                handle.unwrap().await.unwrap();
            }
            Offload::Inline => work(),
        }
    }
}

/// Serves `/page`, `/query` and `/hash` on a loopback port until it is dropped.
pub struct Server {
    pub port: u16,
    /// How long each submit to the hashing pool took, in microseconds.
    pub submits: Arc<Mutex<Vec<f64>>>,
    _runtime: Runtime,
    _database: Option<TempDir>,
}

impl Server {
    /// tokio may use `blocking_threads` for `spawn_blocking`.
    pub fn start(blocking_threads: usize, queries: Offload, hashes: Offload) -> Server {
        let (query, database) = Task::Query.prepare();
        let submits = Arc::<Mutex<Vec<f64>>>::default();
        // Leaked, so that the handlers share them without a reference count.
        let [queries, hashes]: &[Offload; 2] = Box::leak(Box::new([queries, hashes]));
        let times = Arc::clone(&submits);
        let hash = move || async move {
            let start = Instant::now();
            let submitted = || times.lock().unwrap().push(micros(start.elapsed()));
            hashes.call_timed(hash, submitted).await;
            END_OF_BODY
        };
        let query = move || async move {
            queries.call(query).await;
            END_OF_BODY
        };
        let routes = Router::new()
            .route("/page", get(async || END_OF_BODY))
            .route("/query", get(query))
            .route("/hash", get(hash));

        let mut builder = Builder::new_multi_thread();
        builder
            .worker_threads(2)
            .max_blocking_threads(blocking_threads);
        let runtime = builder.enable_all().build().unwrap();
        let listener = runtime.block_on(async {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            socket.listen(BACKLOG)
        });
        let listener = listener.expect("a loopback port");
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(axum::serve(listener, routes).into_future());
        Server {
            port,
            submits,
            _runtime: runtime,
            _database: database,
        }
    }
}

/// Computes for a fixed CPU time, however long the thread is kept off the CPU.
fn hash() {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let until = cpu_time() + HASH_TIME;
    compute_until(|| cpu_time() >= until);
}
