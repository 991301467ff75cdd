//! The service example, over real HTTP.

#[path = "../examples/service/app.rs"]
mod app;
#[path = "../examples/service/store.rs"]
mod store;
mod support;

use std::time::Duration;

use app::{App, DB_QUEUE, DB_THREADS, Timing};
use coremax::{JoinErrorKind, ShutdownReport};
use reqwest::{Client, Response, StatusCode};
use support::{HOUR, SOON, occupy, until, until_eq};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

const PATIENT: Timing = Timing {
    query_deadline: HOUR,
    shutdown_grace: HOUR,
    clean_up_every: HOUR,
};
/// Only an interrupt ends this query.
const ENDLESS: &str = "/report/9223372036854775807";

struct Server {
    app: App,
    url: String,
    db: rusqlite::Connection,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<Result<Vec<ShutdownReport>, store::BoxError>>,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn start(timing: Timing) -> Server {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        let app = App::new(&path, timing).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (stop, stopped) = oneshot::channel();
        let serving = tokio::spawn(app.clone().serve(listener, async { _ = stopped.await }));
        let db = rusqlite::Connection::open(path).unwrap();
        Server {
            app,
            url,
            db,
            stop,
            serving,
            _folder: folder,
        }
    }

    /// A GET, or a PUT of a user, on a connection of its own. Aborting the task closes that.
    fn request(&self, path: &str) -> JoinHandle<Response> {
        let (http, url) = (
            Client::builder().no_proxy().build().unwrap(),
            self.url.clone() + path,
        );
        let request = if path.starts_with("/users") {
            http.put(url)
        } else {
            http.get(url)
        };
        tokio::spawn(async { request.send().await.unwrap() })
    }

    async fn status(&self, path: &str) -> StatusCode {
        self.request(path).await.unwrap().status()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_is_stored_once_and_the_clean_up_removes_the_session() {
    let server = Server::start(Timing {
        clean_up_every: 10 * SOON,
        ..PATIENT
    })
    .await;
    assert_eq!(server.status("/users/a'b").await, StatusCode::CREATED);
    assert_eq!(server.status("/users/a'b").await, StatusCode::CONFLICT);
    assert!(store::has_user(&server.db, "a'b").unwrap());
    until(|| {
        !server
            .db
            .prepare("SELECT 1 FROM sessions")
            .unwrap()
            .exists([])
            .unwrap()
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_pool_answers_503_with_retry_after() {
    let server = Server::start(PATIENT).await;
    let gate = occupy(&server.app.db, DB_THREADS);
    let queued = [(); DB_QUEUE].map(|()| server.request("/report/3"));
    until_eq(|| server.app.db.metrics().queued(), DB_QUEUE);
    let shed = server.request("/report/3").await.unwrap();
    assert_eq!(shed.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(shed.headers()["retry-after"], "1");
    gate.open();
    for request in queued {
        assert_eq!(request.await.unwrap().text().await.unwrap(), "3");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_deadline_answers_504_and_interrupts_the_query() {
    let server = Server::start(Timing {
        query_deadline: Duration::from_secs(1),
        ..PATIENT
    })
    .await;
    let request = server.request(ENDLESS);
    assert_eq!(request.await.unwrap().status(), StatusCode::GATEWAY_TIMEOUT);
    until_eq(|| server.app.db.metrics().completed(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_leaves_takes_its_work_with_it() {
    let server = Server::start(PATIENT).await;
    let figures = || {
        let metrics = server.app.db.metrics();
        (
            metrics.active(),
            metrics.queued(),
            metrics.failed(JoinErrorKind::Cancelled),
        )
    };
    let _gate = occupy(&server.app.db, DB_THREADS - 1);
    let running = server.request(ENDLESS);
    until_eq(figures, (DB_THREADS, 0, 0));
    let queued = server.request("/users/gone");
    until_eq(figures, (DB_THREADS, 1, 0));
    queued.abort();
    until_eq(figures, (DB_THREADS, 0, 1));
    running.abort();
    until_eq(figures, (DB_THREADS - 1, 0, 2));
    assert!(!store::has_user(&server.db, "gone").unwrap());
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn there_is_a_connection_per_worker_and_no_more() {
    let server = Server::start(PATIENT).await;
    let open_connections = || {
        let files = std::fs::read_dir("/proc/self/fd").unwrap();
        let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
        targets
            .filter(|target| target.to_str() == server.db.path())
            .count()
    };
    let _requests = [(); DB_THREADS + DB_QUEUE].map(|()| server.request(ENDLESS));
    until_eq(|| server.app.db.metrics().queued(), DB_QUEUE);
    // The test has one of its own.
    until_eq(open_connections, DB_THREADS + 1);
    server.app.db.shutdown_now();
    server.app.db.await_termination().await;
    assert_eq!(open_connections(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn shutdown_finishes_a_request_that_is_under_way() {
    let server = Server::start(PATIENT).await;
    let gate = occupy(&server.app.db, DB_THREADS);
    let request = server.request("/users/last");
    until_eq(|| server.app.db.metrics().queued(), 1);
    drop((server.stop, gate));
    assert_eq!(request.await.unwrap().status(), StatusCode::CREATED);
    assert!(
        server
            .serving
            .await
            .unwrap()
            .unwrap()
            .iter()
            .all(|report| report.terminated)
    );
    assert!(store::has_user(&server.db, "last").unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn shutdown_interrupts_what_outlasts_its_deadline() {
    let server = Server::start(Timing {
        shutdown_grace: SOON,
        ..PATIENT
    })
    .await;
    let request = server.request(ENDLESS);
    until_eq(|| server.app.db.metrics().active(), 1);
    drop(server.stop);
    let db = server.serving.await.unwrap().unwrap()[0];
    assert_eq!((db.terminated, db.interrupted), (false, 1));
    assert_eq!(
        request.await.unwrap().status(),
        StatusCode::SERVICE_UNAVAILABLE
    );
    until(|| server.app.db.is_terminated());
}

#[cfg(feature = "prometheus")]
#[tokio::test(flavor = "multi_thread")]
async fn metrics_are_served() {
    let server = Server::start(PATIENT).await;
    assert_eq!(server.status("/report/1").await, StatusCode::OK);
    let page = server
        .request("/metrics")
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert!(
        page.contains("coremax_tasks_succeeded_total{pool=\"db\"} 1\n"),
        "{page}"
    );
    assert!(
        page.contains("coremax_threads{pool=\"hashing\"} 0\n"),
        "{page}"
    );
}

#[test]
fn an_interrupted_query_leaves_its_connection_usable() {
    let pool = coremax::Pool::fixed(1);
    let (send, receive) = std::sync::mpsc::channel();
    let handle = pool.submit(coremax::cancellable(move |token| {
        send.send(token.clone()).unwrap();
        until(|| token.is_cancelled());
    }));
    let cancelled = receive.recv().unwrap();
    handle.cancel();

    let mut db = rusqlite::Connection::open_in_memory().unwrap();
    let report = |db: &mut rusqlite::Connection| store::report(db, 10_000);
    store::interruptibly(&mut db, &cancelled, report).unwrap_err();
    assert_eq!(report(&mut db), Ok(10_000));

    let panics = || store::interruptibly::<()>(&mut db, &cancelled, |_| panic!("boom"));
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).unwrap_err();
    assert_eq!(report(&mut db), Ok(10_000));
}
