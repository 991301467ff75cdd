//! The service's pools, from start-up to shutdown.

use std::path::Path;
use std::time::Duration;

use coremax::{Growth, Pool, Queue, ShutdownReport, TaskOptions, ThreadPriority, WorkerLocal};
use futures::future::join_all;
use rusqlite::Connection;
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout, timeout_at};

use crate::events::{self, Events};
use crate::failure::Failure;
use crate::routes;
use crate::store::{self, BoxError};
use crate::transfer::Approver;

pub const DB_THREADS: usize = 4;
pub const DB_QUEUE: usize = 8;
const HASH_THREADS: usize = 4;
const HASH_QUEUE: usize = 8;
/// Short, so that the demonstration can show the pools shrinking.
const KEEP_ALIVE: Duration = Duration::from_millis(700);
/// After the grace period, how long clients get to read their 503s.
const LAST_RESPONSES: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Timing {
    /// For a query, or for the whole of a transfer.
    pub query_deadline: Duration,
    /// How long a slow client may hold a worker.
    pub export_deadline: Duration,
    pub shutdown_grace: Duration,
    /// After the grace period, how long the interrupted tasks get to roll back and return.
    pub interrupt_grace: Duration,
    pub clean_up_every: Duration,
}

#[derive(Clone)]
pub struct App {
    pub db: Pool,
    pub hashing: Pool,
    // Views of `db`, each with its own task name and deadline.
    queries: Pool,
    pub transfers: Pool,
    pub exports: Pool,
    pub events: Events,
    pub connection: WorkerLocal<Connection, rusqlite::Error>,
    pub approver: Approver,
    timing: Timing,
}

impl App {
    pub fn new(database: &Path, timing: Timing, approver: Approver) -> Result<App, BoxError> {
        let pool = |name, threads, queue| {
            Pool::builder()
                .name(name)
                .core_threads(1)
                .max_threads(threads)
                .queue(Queue::Bounded(queue))
                .growth(Growth::ThreadsFirst)
                .keep_alive(KEEP_ALIVE)
        };
        store::create(database)?;
        let db = pool("db", DB_THREADS, DB_QUEUE).build()?;
        // Hashes fill the CPUs, so they give way to the threads that answer the other requests.
        let hashing =
            pool("hashing", HASH_THREADS, HASH_QUEUE).thread_priority(ThreadPriority::Low);
        let view = |name, deadline| db.with(TaskOptions::new().name(name).timeout(deadline));
        let connection = store::connections(database.to_owned());
        Ok(App {
            events: events::batcher(&view("events", timing.query_deadline), connection.clone())?,
            queries: view("query", timing.query_deadline),
            transfers: view("transfer", timing.query_deadline),
            exports: view("export", timing.export_deadline),
            db,
            hashing: hashing.build()?,
            connection,
            approver,
            timing,
        })
    }

    /// The same service, with views that make every task `tenant`'s.
    pub fn for_tenant(&self, tenant: &str) -> App {
        let options = TaskOptions::new().tenant(tenant);
        App {
            hashing: self.hashing.with(options.clone()),
            queries: self.queries.with(options.clone()),
            transfers: self.transfers.with(options.clone()),
            exports: self.exports.with(options),
            ..self.clone()
        }
    }

    /// Runs `query` on a worker's own connection. It is refused if the pool is full, and dropped or
    /// interrupted at the deadline or when the client goes away.
    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let connection = self.connection.clone();
        Ok(self
            .queries
            .try_run(move || connection.with(query))
            .await??)
    }

    /// Serves until `stop`, then gives the work in hand the grace period to finish.
    pub async fn serve(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) -> Result<Vec<ShutdownReport>, BoxError> {
        self.start_clean_up();
        let (close, closed) = tokio::sync::oneshot::channel::<()>();
        let server = axum::serve(listener, routes::router(self.clone()))
            .with_graceful_shutdown(async { _ = closed.await });
        let mut server = tokio::spawn(server.into_future());
        stop.await;

        drop(close);
        let deadline = Instant::now() + self.timing.shutdown_grace;
        let drained = timeout_at(deadline, &mut server).await.is_ok();
        let pools = [&self.db, &self.hashing];
        let reports =
            join_all(pools.map(|pool| pool.shutdown_timeout(deadline - Instant::now()))).await;
        // The tasks that outlasted the grace period have only been told to stop. Returning from
        // `main` now would end them half-way.
        let limit = self.timing.interrupt_grace;
        let ended = join_all(pools.map(|pool| pool.await_termination_timeout(limit))).await;
        if ended.contains(&false) {
            eprintln!("some tasks were still running {limit:?} after they were interrupted");
        }
        if !drained {
            let _ = timeout(LAST_RESPONSES, server).await;
        }
        Ok(reports)
    }

    fn start_clean_up(&self) {
        let (connection, every) = (self.connection.clone(), self.timing.clean_up_every);
        let job = self.db.schedule_with_fixed_delay(every, every, move |_| {
            if let Err(error) = connection.with(store::remove_expired_sessions) {
                eprintln!("could not remove the expired sessions: {error}");
            }
        });
        job.name("clean-up").start();
    }
}
