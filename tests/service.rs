//! The service example, over real HTTP.

#[path = "../examples/service/accounts.rs"]
mod accounts;
#[path = "../examples/service/app.rs"]
mod app;
#[path = "../examples/service/events.rs"]
mod events;
#[path = "../examples/service/export.rs"]
mod export;
#[path = "../examples/service/failure.rs"]
mod failure;
#[path = "../examples/service/routes.rs"]
mod routes;
#[path = "../examples/service/store.rs"]
mod store;
mod support;
#[path = "../examples/service/tenant.rs"]
mod tenant;
#[path = "../examples/service/transfer.rs"]
mod transfer;

use std::sync::Arc;
use std::time::Duration;

use accounts::OPENING_BALANCE;
use app::{App, DB_QUEUE, DB_THREADS, Timing};
use coremax::{JoinErrorKind, ShutdownReport};
use reqwest::{Client, Response, StatusCode};
use support::{HOUR, SOON, WATCHDOG, occupy, until, until_eq};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use transfer::Approver;

const PATIENT: Timing = Timing {
    query_deadline: HOUR,
    export_deadline: HOUR,
    shutdown_grace: HOUR,
    interrupt_grace: HOUR,
    clean_up_every: HOUR,
};
/// Only an interrupt ends this query.
const ENDLESS: &str = "/report/9223372036854775807";

fn has_user(db: &rusqlite::Connection, name: &str) -> bool {
    let mut find = db.prepare("SELECT 1 FROM users WHERE name = ?1").unwrap();
    find.exists([name]).unwrap()
}

struct Server {
    app: App,
    url: String,
    db: rusqlite::Connection,
    /// Each transfer waits here for its verdict, between its withdrawal and its deposit.
    approvals: mpsc::UnboundedReceiver<oneshot::Sender<bool>>,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<Result<Vec<ShutdownReport>, store::BoxError>>,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn start(timing: Timing) -> Server {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        let (ask, approvals) = mpsc::unbounded_channel();
        let approver: Approver = Arc::new(move |_| {
            let (verdict, answer) = oneshot::channel();
            ask.send(verdict).unwrap();
            Box::pin(async { answer.await.unwrap_or(false) })
        });
        let app = App::new(&path, timing, approver).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (stop, stopped) = oneshot::channel();
        let serving = tokio::spawn(app.clone().serve(listener, async { _ = stopped.await }));
        let db = rusqlite::Connection::open(path).unwrap();
        Server {
            app,
            url,
            db,
            approvals,
            stop,
            serving,
            _folder: folder,
        }
    }

    /// A request on a connection of its own. Aborting the task closes that.
    fn request(&self, path: &str) -> JoinHandle<Response> {
        self.request_as(None, path)
    }

    fn request_as(&self, tenant: Option<&str>, path: &str) -> JoinHandle<Response> {
        let (http, url) = (
            Client::builder().no_proxy().build().unwrap(),
            self.url.clone() + path,
        );
        let mut request = if path.starts_with("/users") || path.starts_with("/events") {
            http.put(url)
        } else if path.starts_with("/transfer") {
            http.post(url)
        } else {
            http.get(url)
        };
        if let Some(name) = tenant {
            request = request.header(tenant::HEADER, name.as_bytes());
        }
        tokio::spawn(async { request.send().await.unwrap() })
    }

    async fn status(&self, path: &str) -> StatusCode {
        self.request(path).await.unwrap().status()
    }

    /// Starts a transfer, and returns once it has withdrawn the money and waits for its verdict.
    async fn half_a_transfer(
        &mut self,
        path: &str,
    ) -> (JoinHandle<Response>, oneshot::Sender<bool>) {
        let request = self.request(path);
        let verdict = timeout(WATCHDOG, self.approvals.recv()).await.unwrap();
        (request, verdict.unwrap())
    }

    async fn transfer(&mut self, path: &str, is_approved: bool) -> StatusCode {
        let (request, verdict) = self.half_a_transfer(path).await;
        verdict.send(is_approved).unwrap();
        request.await.unwrap().status()
    }

    /// Starts an export that has no end, and returns once its first bytes have arrived. No buffer on
    /// the way can hold the rest of it.
    async fn half_an_export(&self) -> Response {
        // The view must read a table, or SQLite would not notice when it is dropped again.
        let make_endless = "ALTER TABLE accounts RENAME TO real_accounts;
            CREATE VIEW accounts AS
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
            SELECT id, balance FROM real_accounts UNION ALL SELECT -i, 0 FROM n";
        self.db.execute_batch(make_endless).unwrap();
        let mut response = self.request("/export").await.unwrap();
        assert_eq!(response.status(), StatusCode::OK);
        assert!(response.chunk().await.unwrap().is_some());
        let restore = "DROP VIEW accounts; ALTER TABLE real_accounts RENAME TO accounts";
        self.db.execute_batch(restore).unwrap();
        response
    }

    /// Checks in an export that `moved` has gone from account 1 to account 2, and nothing else.
    async fn assert_moved(&self, moved: i64) {
        let line = |id| match id {
            1 => format!("1,{}\n", OPENING_BALANCE - moved),
            2 => format!("2,{}\n", OPENING_BALANCE + moved),
            _ => format!("{id},{OPENING_BALANCE}\n"),
        };
        let export = self.request("/export").await.unwrap().text().await.unwrap();
        assert_eq!(export, String::from_iter((1..=accounts::COUNT).map(line)));
    }

    /// Waits for one task to end as `kind`, and checks that every worker can take a task again.
    fn assert_workers_return_after(&self, kind: JoinErrorKind) {
        until_eq(|| self.app.db.metrics().failed(kind), 1);
        until_eq(|| self.app.db.metrics().active(), 0);
        drop(occupy(&self.app.db, DB_THREADS));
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
    assert!(has_user(&server.db, "a'b"));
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
async fn a_tenant_that_floods_is_refused_while_another_is_served() {
    let server = Server::start(PATIENT).await;
    let gate = occupy(&server.app.db, DB_THREADS);
    let request = |tenant| server.request_as(Some(tenant), "/report/3");
    let flood = [(); DB_QUEUE / 2].map(|()| request("noisy"));
    until_eq(|| server.app.db.metrics().queued(), flood.len());
    let shed = request("noisy").await.unwrap();
    assert_eq!(shed.status(), StatusCode::SERVICE_UNAVAILABLE);
    let quiet = request("quiet");
    until_eq(|| server.app.db.metrics().queued(), flood.len() + 1);
    gate.open();
    for request in flood.into_iter().chain([quiet]) {
        assert_eq!(request.await.unwrap().status(), StatusCode::OK);
    }
    let not_ascii = request("caf\u{e9}").await.unwrap();
    assert_eq!(not_ascii.status(), StatusCode::BAD_REQUEST);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_route_works_for_its_tenant() {
    let server = Server::start(PATIENT).await;
    let _gate = occupy(&server.app.db, DB_THREADS);
    let paths = ["/users/a", "/report/1", "/transfer/1/2/3", "/export"];
    let _requests = paths.map(|path| server.request_as(Some(path), path));
    until_eq(|| server.app.db.metrics().tenants().len(), paths.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn transfers_from_one_account_keep_their_order_and_wait_without_a_worker() {
    let mut server = Server::start(PATIENT).await;
    let (first, verdict) = server.half_a_transfer("/transfer/1/2/900").await;
    // There is money for only one of these two.
    let second = server.request_as(Some("a"), "/transfer/1/2/100");
    until_eq(|| server.app.db.metrics().queued(), 1);
    let third = server.request_as(Some("b"), "/transfer/1/2/50");
    until_eq(|| server.app.db.metrics().queued(), 2);
    assert_eq!(server.app.db.metrics().active(), 1);

    verdict.send(true).unwrap();
    let verdict = timeout(WATCHDOG, server.approvals.recv()).await.unwrap();
    verdict.unwrap().send(true).unwrap();
    assert_eq!(first.await.unwrap().status(), StatusCode::OK);
    assert_eq!(second.await.unwrap().status(), StatusCode::OK);
    let status = third.await.unwrap().status();
    assert_eq!(status, StatusCode::UNPROCESSABLE_ENTITY);
    server.assert_moved(1_000).await;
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
    assert!(!has_user(&server.db, "gone"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transfer_happens_whole_or_not_at_all() {
    let mut server = Server::start(PATIENT).await;
    let (request, verdict) = server.half_a_transfer("/transfer/1/2/30").await;
    server.assert_moved(0).await;
    verdict.send(true).unwrap();
    assert_eq!(request.await.unwrap().status(), StatusCode::OK);
    server.assert_moved(30).await;

    let declined = server.transfer("/transfer/1/2/5", false).await;
    assert_eq!(declined, StatusCode::FORBIDDEN);
    let to_no_one = server.transfer("/transfer/1/0/5", true).await;
    assert_eq!(to_no_one, StatusCode::UNPROCESSABLE_ENTITY);
    let too_much = server.status("/transfer/1/2/971").await;
    assert_eq!(too_much, StatusCode::UNPROCESSABLE_ENTITY);
    let negative = server.status("/transfer/1/2/-5").await;
    assert_eq!(negative, StatusCode::BAD_REQUEST);
    server.assert_moved(30).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_leaves_half_way_through_a_transfer_moves_no_money() {
    let mut server = Server::start(PATIENT).await;
    let (request, _verdict) = server.half_a_transfer("/transfer/1/2/30").await;
    request.abort();
    server.assert_workers_return_after(JoinErrorKind::Cancelled);
    server.assert_moved(0).await;

    // The write lock is free, and this commit does not take the abandoned withdrawal with it.
    assert_eq!(
        server.transfer("/transfer/1/2/5", true).await,
        StatusCode::OK
    );
    server.assert_moved(5).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_leaves_half_way_through_an_export_frees_its_worker() {
    let mut server = Server::start(PATIENT).await;
    let response = server.half_an_export().await;
    assert_eq!(server.app.db.metrics().active(), 1);
    // An export holds up no write.
    assert_eq!(
        server.transfer("/transfer/1/2/5", true).await,
        StatusCode::OK
    );
    drop(response);
    server.assert_workers_return_after(JoinErrorKind::Cancelled);
    server.assert_moved(5).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_that_is_cut_short_aborts_its_response() {
    let server = Server::start(PATIENT).await;
    let response = server.half_an_export().await;
    server.app.db.shutdown_now();
    // The worker leaves although the client is not reading.
    until(|| server.app.db.is_terminated());
    response.bytes().await.unwrap_err();
    // One that cannot start still has a status to say so.
    assert_eq!(
        server.status("/export").await,
        StatusCode::SERVICE_UNAVAILABLE
    );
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
    assert!(has_user(&server.db, "last"));
}

#[tokio::test(flavor = "multi_thread")]
async fn shutdown_interrupts_what_outlasts_its_deadline_and_waits_for_it() {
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
    assert!(server.app.db.is_terminated());
    assert_eq!(
        request.await.unwrap().status(),
        StatusCode::SERVICE_UNAVAILABLE
    );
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
    for (series, value) in [
        ("tasks_succeeded_total{pool=\"db\"", "} 1"),
        ("threads{pool=\"hashing\"", "} 0"),
    ] {
        let is_it =
            |line: &str| line.starts_with(&format!("coremax_{series}")) && line.ends_with(value);
        assert!(page.lines().any(is_it), "{page}");
    }
}

#[cfg(feature = "prometheus")]
#[tokio::test(flavor = "multi_thread")]
async fn the_dashboard_and_the_alerts_use_only_series_that_are_served() {
    const DASHBOARD: &str = include_str!("../examples/service/dashboard.json");
    const ALERTS: &str = include_str!("../examples/service/alerts.yml");
    let server = Server::start(PATIENT).await;
    assert_eq!(server.status("/report/1").await, StatusCode::OK);
    let response = server.request("/metrics").await.unwrap();
    let page = response.text().await.unwrap();

    serde_json::from_str::<serde_json::Value>(DASHBOARD).unwrap();
    for file in [DASHBOARD, ALERTS] {
        let words = file.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let used = Vec::from_iter(words.filter(|word| word.starts_with("coremax_")));
        assert!(!used.is_empty());
        for series in used {
            assert!(page.contains(&format!("\n{series}{{")), "no {series}");
        }
    }
    let (_, kinds) = ALERTS.split_once("kind=~\"").unwrap();
    for kind in kinds.split('"').next().unwrap().split('|') {
        assert!(page.contains(&format!("kind=\"{kind}\"")), "no {kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn events_share_a_commit_and_a_bad_one_fails_alone() {
    let server = Server::start(PATIENT).await;
    assert_eq!(server.status("/events/taken").await, StatusCode::CREATED);
    let busy = occupy(&server.app.db, DB_THREADS);
    let requests = ["/events/a", "/events/taken", "/events/b"].map(|path| server.request(path));
    until_eq(|| server.app.events.waiting(), 3);
    busy.open();
    let responses = futures::future::try_join_all(requests).await.unwrap();
    let statuses = Vec::from_iter(responses.iter().map(|response| response.status().as_u16()));
    assert_eq!(statuses, [201, 409, 201]);
    let count = server
        .db
        .query_row("SELECT count(*) FROM events", [], |row| row.get(0));
    assert_eq!(count, Ok(3));
    let batches = || {
        let metrics = server.app.db.metrics();
        let events = metrics.by_name().iter().find(|of| of.name() == "events");
        events.map(|events| events.succeeded())
    };
    until_eq(batches, Some(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dump_of_every_pool_is_served_only_on_its_own_address() {
    let server = Server::start(PATIENT).await;
    let gate = support::Gate::default();
    server
        .app
        .db
        .task(gate.wait())
        .tenant("private-key")
        .enqueue();
    gate.await_arrivals(1);
    assert_eq!(server.status("/dump").await, StatusCode::NOT_FOUND);

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/dump", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes::dump_router()).into_future());
    let http = Client::builder().no_proxy().build().unwrap();
    let page = http.get(url).send().await.unwrap().text().await.unwrap();
    for part in [
        r#"pool "db""#,
        r#"pool "hashing""#,
        r#"tenant "private-key""#,
    ] {
        assert!(page.contains(part), "no {part} in {page}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_waits_for_a_lock_frees_its_worker_when_its_client_leaves() {
    let server = Server::start(PATIENT).await;
    server.db.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let request = server.request("/users/blocked");
    until_eq(|| server.app.db.metrics().active(), 1);
    request.abort();
    until_eq(|| server.app.db.metrics().active(), 0);
}
