//! The service: its pools, routes, statuses and shutdown.

use std::path::Path;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path as Segment, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use coremax::{
    Growth, JoinError, JoinErrorKind, Pool, Queue, ShutdownReport, WorkerLocal, cancellable,
};
use futures::future::join_all;
use rusqlite::Connection;
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout, timeout_at};

use crate::store::{self, BoxError};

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
    pub query_deadline: Duration,
    pub shutdown_grace: Duration,
    pub clean_up_every: Duration,
}

#[derive(Clone)]
pub struct App {
    pub db: Pool,
    pub hashing: Pool,
    connection: WorkerLocal<Connection, rusqlite::Error>,
    timing: Timing,
}

impl App {
    pub fn new(database: &Path, timing: Timing) -> Result<App, BoxError> {
        let pool = |name, threads, queue| {
            Pool::builder()
                .name(name)
                .core_threads(1)
                .max_threads(threads)
                .queue(Queue::Bounded(queue))
                .growth(Growth::ThreadsFirst)
                .keep_alive(KEEP_ALIVE)
                .build()
        };
        store::create(database)?;
        let database = database.to_owned();
        Ok(App {
            db: pool("db", DB_THREADS, DB_QUEUE)?,
            hashing: pool("hashing", HASH_THREADS, HASH_QUEUE)?,
            connection: WorkerLocal::new(move || Connection::open(&database)),
            timing,
        })
    }

    /// Runs `query` on a worker's own connection. It is refused if the pool is full, and dropped or
    /// interrupted at the deadline or when the client goes away.
    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let connection = self.connection.clone();
        let task =
            cancellable(move |token| connection.with(|db| store::interruptibly(db, token, query)));
        Ok(self
            .db
            .task(task)
            .timeout(self.timing.query_deadline)
            .try_run()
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
        let server = axum::serve(listener, self.routes()?)
            .with_graceful_shutdown(async { _ = closed.await });
        let mut server = tokio::spawn(server.into_future());
        stop.await;

        drop(close);
        let deadline = Instant::now() + self.timing.shutdown_grace;
        let drained = timeout_at(deadline, &mut server).await.is_ok();
        let pools = [&self.db, &self.hashing];
        let reports =
            join_all(pools.map(|pool| pool.shutdown_timeout(deadline - Instant::now()))).await;
        if !drained {
            let _ = timeout(LAST_RESPONSES, server).await;
        }
        Ok(reports)
    }

    fn start_clean_up(&self) {
        let (connection, every) = (self.connection.clone(), self.timing.clean_up_every);
        let job = self
            .db
            .schedule_with_fixed_delay(every, every, move |tick| {
                let sweep = store::remove_expired_sessions;
                if let Err(error) =
                    connection.with(|db| store::interruptibly(db, tick.token(), sweep))
                {
                    eprintln!("could not remove the expired sessions: {error}");
                }
            });
        job.name("clean-up").start();
    }

    fn routes(&self) -> Result<Router, BoxError> {
        let routes = Router::new()
            .route("/users/{name}", put(add_user))
            .route("/report/{rows}", get(report));
        #[cfg(feature = "prometheus")]
        let routes = routes.route("/metrics", metrics(&[&self.db, &self.hashing])?);
        Ok(routes.with_state(self.clone()))
    }
}

async fn add_user(
    State(app): State<App>,
    Segment(name): Segment<String>,
    password: Bytes,
) -> Result<StatusCode, Failure> {
    let login = app
        .hashing
        .try_run(move || store::hash_password(&password))
        .await??;
    let added = app
        .query(move |db| store::add_user(db, &name, &login))
        .await?;
    Ok(if added {
        StatusCode::CREATED
    } else {
        StatusCode::CONFLICT
    })
}

async fn report(State(app): State<App>, Segment(rows): Segment<i64>) -> Result<String, Failure> {
    Ok(app
        .query(move |db| store::report(db, rows))
        .await?
        .to_string())
}

#[cfg(feature = "prometheus")]
fn metrics(pools: &[&Pool]) -> Result<axum::routing::MethodRouter<App>, BoxError> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let collector = coremax::prometheus::PoolCollector::new();
    pools.iter().try_for_each(|pool| collector.add(pool))?;
    let mut registry = prometheus_client::registry::Registry::default();
    registry.register_collector(Box::new(collector));
    let registry = std::sync::Arc::new(registry);
    Ok(get(move || async move {
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &registry)?;
        Ok::<_, Failure>(([(header::CONTENT_TYPE, OPEN_METRICS)], page))
    }))
}

struct Failure(BoxError);

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Failure {
        Failure(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self.0.downcast_ref().map(JoinError::kind) {
            Some(JoinErrorKind::Rejected | JoinErrorKind::Shutdown) => (
                StatusCode::SERVICE_UNAVAILABLE,
                [(header::RETRY_AFTER, "1")],
            )
                .into_response(),
            Some(JoinErrorKind::TimedOut) => StatusCode::GATEWAY_TIMEOUT.into_response(),
            _ => {
                eprintln!("a request failed: {}", self.0);
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}
