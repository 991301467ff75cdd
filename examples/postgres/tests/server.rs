//! Two drivers against a real server. Run these under `server run`.

use std::fmt::Debug;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use coremax::{JoinErrorKind, Pool, TaskOptions, WorkerLocal};
use diesel::PgConnection;
use diesel::connection::SimpleConnection;
use diesel::r2d2::ConnectionManager;
use futures::executor::block_on;
use postgres::{Client, NoTls};
use r2d2_postgres::PostgresConnectionManager;

const THREADS: usize = 4;
/// Turns a hang into a failure.
const WATCHDOG: Duration = Duration::from_secs(60);
/// How long a managed value is unused before it is checked.
const CHECK_AFTER: Duration = Duration::from_millis(500);

fn url() -> String {
    env::var("DATABASE_URL").expect("run the tests under `server run`")
}

/// The tests stop the server, so they take turns.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn server(command: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/server");
    assert!(
        Command::new(script)
            .arg(command)
            .status()
            .unwrap()
            .success()
    );
}

#[track_caller]
fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WATCHDOG, "the condition never held");
        thread::yield_now();
    }
}

/// A number, read on a connection of its own.
fn count(sql: &str) -> i64 {
    Client::connect(&url(), NoTls)
        .unwrap()
        .query_one(sql, &[])
        .unwrap()
        .get(0)
}

trait Driver: Sized + 'static {
    type Error: Debug + Send + 'static;

    /// With `resets`, this is the manual's recipe. Without, it has only the manager's own tests.
    fn pool(url: String, resets: bool) -> WorkerLocal<Self, Self::Error>;

    fn run_sql(&mut self, sql: &str) -> Result<(), Self::Error>;
}

impl Driver for Client {
    type Error = postgres::Error;

    fn pool(url: String, resets: bool) -> WorkerLocal<Self, Self::Error> {
        let config = url.parse().unwrap();
        if resets {
            return coremax_postgres::connections(config);
        }
        let manager = PostgresConnectionManager::new(config, NoTls);
        WorkerLocal::managed(manager)
            .reset(|_| true)
            .retry_for(WATCHDOG)
            .build()
    }

    fn run_sql(&mut self, sql: &str) -> Result<(), Self::Error> {
        self.batch_execute(sql)
    }
}

impl Driver for PgConnection {
    type Error = diesel::r2d2::Error;

    fn pool(url: String, resets: bool) -> WorkerLocal<Self, Self::Error> {
        let builder = WorkerLocal::managed(ConnectionManager::<PgConnection>::new(url));
        if resets {
            let builder = builder.reset(|db| db.batch_execute("ROLLBACK").is_ok());
            return builder.retry_for(Duration::from_secs(5)).build();
        }
        builder.reset(|_| true).retry_for(WATCHDOG).build()
    }

    fn run_sql(&mut self, sql: &str) -> Result<(), Self::Error> {
        self.batch_execute(sql)
            .map_err(diesel::r2d2::Error::QueryError)
    }
}

fn warm<D: Driver>(threads: usize, resets: bool) -> (Pool, WorkerLocal<D, D::Error>) {
    let (pool, db) = (Pool::fixed(threads), D::pool(url(), resets));
    block_on(db.warm_up(&pool)).unwrap().unwrap();
    (pool, db)
}

fn query<D: Driver>(
    db: &WorkerLocal<D, D::Error>,
    sql: &'static str,
) -> impl FnOnce() -> Result<(), D::Error> + Clone + Send + use<D> {
    let db = db.clone();
    move || db.with(|db| db.run_sql(sql))
}

fn no_query_fails_after_a_restart_while_idle<D: Driver>() {
    let (pool, db) = warm::<D>(THREADS, false);
    server("stop");
    server("start");
    thread::sleep(CHECK_AFTER);
    for outcome in block_on(pool.invoke_all(vec![query(&db, "SELECT pg_sleep(0.001)"); 100])) {
        outcome.unwrap().unwrap();
    }
}

fn a_restart_under_load_costs_one_query_for_each_connection<D: Driver>() {
    for resets in [false, true] {
        let (pool, db) = warm::<D>(THREADS, resets);
        let (answered, failed, is_over) = (
            AtomicUsize::new(0),
            AtomicUsize::new(0),
            AtomicBool::new(false),
        );
        let call = || {
            while !is_over.load(SeqCst) {
                let is_ok = block_on(pool.run(query(&db, "SELECT 1"))).unwrap().is_ok();
                [&failed, &answered][usize::from(is_ok)].fetch_add(1, SeqCst);
            }
        };
        thread::scope(|scope| {
            (0..2 * THREADS).for_each(|_| _ = scope.spawn(call));
            until(|| answered.load(SeqCst) > 100);
            server("stop");
            server("start");
            let before = answered.load(SeqCst);
            until(|| answered.load(SeqCst) > before + 1_000);
            is_over.store(true, SeqCst);
        });
        let failed = failed.into_inner();
        assert!(failed <= THREADS, "{failed} failed, with resets: {resets}");
    }
}

fn a_wrong_password_fails_at_the_start<D: Driver>() {
    let db = D::pool(url().replace("secret", "wrong"), true);
    let error = block_on(db.warm_up(&Pool::fixed(THREADS)))
        .unwrap()
        .unwrap_err();
    assert!(
        format!("{error:?}").contains("password authentication failed"),
        "{error:?}"
    );
}

fn an_open_transaction_is_rolled_back_on_the_same_connection<D: Driver>() {
    let (pool, db) = warm::<D>(1, true);
    let run = |sql| block_on(pool.run(query(&db, sql))).unwrap();
    // Only this connection can see the temporary table.
    run("DROP TABLE IF EXISTS t; CREATE TABLE t (n int); CREATE TEMP TABLE own ()").unwrap();

    let mut lease = block_on(pool.lease(&db)).unwrap().unwrap();
    block_on(lease.call(|db| db.run_sql("BEGIN; INSERT INTO t VALUES (1)")))
        .unwrap()
        .unwrap();
    drop(lease);
    run("BEGIN; INSERT INTO t VALUES (2); SELECT 1 / 0").unwrap_err();
    run("INSERT INTO t VALUES (4); SELECT FROM own").unwrap();
    assert_eq!(count("SELECT sum(n) FROM t"), 4);
}

macro_rules! for_each_driver {
    ($($test:ident),*) => {$(
        #[test]
        fn $test() {
            let _turn = super::take_turn();
            super::$test::<super::Client>();
            super::$test::<super::PgConnection>();
        }
    )*};
}

mod with_both_drivers {
    for_each_driver!(
        no_query_fails_after_a_restart_while_idle,
        a_restart_under_load_costs_one_query_for_each_connection,
        a_wrong_password_fails_at_the_start,
        an_open_transaction_is_rolled_back_on_the_same_connection
    );
}

// diesel has no call that cancels a query, so the rest use one driver.

const SLEEP: &str = "SELECT pg_sleep(3600)";
const SLEEPERS: &str = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

#[tokio::test]
#[allow(clippy::await_holding_lock, reason = "the runtime has no other task")]
async fn a_cancel_on_an_async_thread_stops_the_query() {
    let _turn = take_turn();
    let (pool, db) = warm::<Client>(1, true);
    let handle = pool.submit(query(&db, SLEEP));
    tokio::task::spawn_blocking(|| until(|| count(SLEEPERS) == 1))
        .await
        .unwrap();
    handle.cancel();
    pool.run(query(&db, "SELECT 1")).await.unwrap().unwrap();
}

#[test]
fn a_leases_deadline_stops_its_query() {
    let _turn = take_turn();
    let (pool, db) = warm::<Client>(1, true);
    let timed = pool.with(TaskOptions::new().timeout(Duration::from_millis(200)));
    let outcome = block_on(async {
        timed
            .lease(&db)
            .await?
            .unwrap()
            .call(|db| db.run_sql(SLEEP))
            .await
    });
    assert_eq!(outcome.unwrap_err().kind(), JoinErrorKind::TimedOut);
    block_on(pool.run(query(&db, "SELECT 1"))).unwrap().unwrap();
    assert_eq!(count(SLEEPERS), 0);
}

#[test]
fn a_cancel_that_races_the_end_of_its_query_does_not_hit_the_next() {
    let _turn = take_turn();
    let (pool, db) = warm::<Client>(1, true);
    for round in 0..100 {
        let (has_begun, db_of_first) = (Arc::new(AtomicBool::new(false)), db.clone());
        let begins = Arc::clone(&has_begun);
        // A cancel is sent after 40 ms and takes a few more to arrive. These queries end around then.
        let sql = format!("SELECT pg_sleep({})", 0.038 + f64::from(round % 25) * 2e-4);
        let first = pool.submit(move || {
            db_of_first.with(|db| {
                begins.store(true, SeqCst);
                db.run_sql(&sql)
            })
        });
        let next = pool.submit(query(&db, "SELECT pg_sleep(0.01)"));
        until(|| has_begun.load(SeqCst));
        first.cancel();
        next.blocking_join().unwrap().unwrap();
    }
}
