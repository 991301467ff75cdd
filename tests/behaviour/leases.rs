//! One worker and its value, held for a series of calls.

use std::cell::Cell;
use std::rc::Rc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use coremax::{JoinErrorKind, Lease, Pool, TaskOptions, WorkerLocal};
use futures::FutureExt;
use rusqlite::Connection;
use tempfile::TempDir;
use tracing::{Instrument, info, info_span};

use crate::support::*;

tokio::task_local!(static REQUEST: u32);

type Database = WorkerLocal<Connection, rusqlite::Error>;
type Number = WorkerLocal<(Rc<Cell<u32>>, OnDrop), ()>;

fn database() -> (TempDir, Database) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("db");
    let open = move || {
        let db = Connection::open(&path)?;
        db.execute_batch("PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS t (n)")?;
        Ok(db)
    };
    let roll_back =
        |db: &mut Connection| db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok();
    (directory, WorkerLocal::new(open, roll_back))
}

fn rows(pool: &Pool, db: &Database) -> String {
    const QUERY: &str = "SELECT coalesce(group_concat(n), '') FROM t";
    let db = db.clone();
    let read = move || db.with(|db| db.query_row(QUERY, [], |row| row.get(0)));
    resolve(pool.run(read)).unwrap().unwrap()
}

#[track_caller]
fn execute(lease: &mut Lease<Connection>, sql: &'static str) {
    resolve(lease.call(|db| db.execute_batch(sql)))
        .unwrap()
        .unwrap();
}

#[track_caller]
fn take<V, E: Send + std::fmt::Debug + 'static>(
    pool: &Pool,
    local: &WorkerLocal<V, E>,
) -> Lease<V> {
    resolve(pool.lease(local)).unwrap().unwrap()
}

/// A number that cannot leave its thread. Its reset keeps only a zero. Notes the thread each time one is
/// built or dropped.
fn number() -> (Number, Journal<ThreadId>) {
    let threads = Journal::default();
    let journal = threads.clone();
    let local = WorkerLocal::new(
        move || {
            let journal = journal.clone();
            let note = move || journal.push(thread::current().id());
            note();
            Ok((Rc::default(), OnDrop::new(note)))
        },
        |(number, _): &mut (Rc<Cell<u32>>, _)| number.get() == 0,
    );
    (local, threads)
}

fn one_worker_pools() -> impl Iterator<Item = Pool> {
    let pools = [
        bounded(1, 8).build(),
        #[cfg(feature = "rayon")]
        bounded(1, 8).build_work_stealing(),
    ];
    pools.into_iter().map(Result::unwrap)
}

#[test]
fn a_rollback_does_not_erase_another_callers_insert() {
    for pool in one_worker_pools() {
        let (_directory, db) = database();
        let mut lease = take(&pool, &db);
        execute(&mut lease, "BEGIN; INSERT INTO t VALUES (1)");
        let theirs = db.clone();
        let insert =
            pool.enqueue(move || theirs.with(|db| db.execute("INSERT INTO t VALUES (2)", [])));
        execute(&mut lease, "ROLLBACK");
        execute(&mut lease, "BEGIN; INSERT INTO t VALUES (3); COMMIT");
        assert!(!insert.is_finished());
        resolve(lease.finish()).unwrap();
        join(insert).unwrap().unwrap();
        assert_eq!(rows(&pool, &db), "3,2");
    }
}

#[test]
fn no_one_inherits_a_transaction_after_a_drop_a_panic_or_an_unpolled_finish() {
    let endings: [fn(Lease<Connection>); 3] = [
        drop,
        |mut lease| assert!(resolve(lease.call::<()>(|_| panic!("boom"))).is_err()),
        |lease| drop(lease.finish()),
    ];
    for pool in one_worker_pools() {
        let (_directory, db) = database();
        for end in endings {
            let mut lease = take(&pool, &db);
            execute(&mut lease, "BEGIN; INSERT INTO t VALUES (1)");
            end(lease);
            assert_eq!(rows(&pool, &db), "");
        }
        finish(&pool);
    }
}

#[test]
fn p11_a_commit_that_fails_does_not_swallow_the_next_callers_insert() {
    const FAILS_AT_COMMIT: &str = "PRAGMA foreign_keys = ON;
        CREATE TABLE IF NOT EXISTS parent (id PRIMARY KEY);
        CREATE TABLE IF NOT EXISTS child (id REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
        BEGIN; INSERT INTO child VALUES (1); COMMIT";
    let in_a_lease: fn(&Pool, &Database) = |pool, db| {
        let mut lease = take(pool, db);
        let commit = resolve(lease.call(|db| db.execute_batch(FAILS_AT_COMMIT)));
        commit.unwrap().unwrap_err();
        resolve(lease.finish()).unwrap();
    };
    let in_a_task: fn(&Pool, &Database) = |pool, db| {
        let db = db.clone();
        let commit = pool.run(move || db.with(|db| db.execute_batch(FAILS_AT_COMMIT)));
        resolve(commit).unwrap().unwrap_err();
    };
    for fail in [in_a_lease, in_a_task] {
        let (pool, (_directory, db)) = (Pool::fixed(1), database());
        fail(&pool, &db);
        let theirs = db.clone();
        let insert = move || theirs.with(|db| db.execute("INSERT INTO t VALUES (2)", []));
        resolve(pool.run(insert)).unwrap().unwrap();
        // Another connection sees only what has been committed.
        assert_eq!(rows(&Pool::fixed(1), &db), "2");
    }
}

#[test]
fn a_timeout_rolls_back_and_frees_the_worker_while_the_lease_is_still_held() {
    for pool in one_worker_pools() {
        let (_directory, db) = database();
        // The limit grows until the transaction begins within it.
        let begin = |n| {
            let view = pool.with(TaskOptions::new().timeout(SOON * 2_u32.pow(n)));
            let mut lease = resolve(view.lease(&db)).ok()?.unwrap();
            let begin = lease.call(|db| db.execute_batch("BEGIN; INSERT INTO t VALUES (1)"));
            resolve(begin).ok()?.unwrap();
            Some(lease)
        };
        let mut lease = (0..).find_map(begin).unwrap();
        assert_eq!(rows(&pool, &db), "");
        let commit = lease.call(|db| db.execute_batch("COMMIT"));
        assert_eq!(kind(resolve(commit)), JoinErrorKind::TimedOut);
        assert_eq!(kind(resolve(lease.finish())), JoinErrorKind::TimedOut);
    }
}

#[test]
fn shutdown_now_rolls_back_and_terminates_while_the_lease_is_still_held() {
    for pool in one_worker_pools() {
        let (_directory, db) = database();
        let mut lease = take(&pool, &db);
        execute(&mut lease, "BEGIN EXCLUSIVE; INSERT INTO t VALUES (1)");
        drop(pool.shutdown_now());
        assert_eq!(finish(&pool).failed(JoinErrorKind::Shutdown), 1);
        assert_eq!(rows(&Pool::single(), &db), "");
        assert_eq!(kind(resolve(lease.finish())), JoinErrorKind::Shutdown);
    }
}

#[test]
fn a_graceful_shutdown_lets_the_transaction_commit() {
    for pool in one_worker_pools() {
        let (_directory, db) = database();
        let mut lease = take(&pool, &db);
        execute(&mut lease, "BEGIN; INSERT INTO t VALUES (1)");
        let termination = pending(pool.shutdown());
        assert_eq!(kind(resolve(pool.lease(&db))), JoinErrorKind::Shutdown);
        execute(&mut lease, "COMMIT");
        resolve(lease.finish()).unwrap();
        woken(termination);
        assert_eq!(rows(&Pool::single(), &db), "1");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_leases_never_share_a_value() {
    let (pool, (local, _)) = (bounded(3, 1).build().unwrap(), number());
    let holders = (0..40).map(|n| {
        let lease = pool.lease(&local);
        tokio::spawn(async move {
            let mut lease = lease.await.unwrap().unwrap();
            assert_eq!(lease.call(move |v| v.0.replace(n + 1)).await.unwrap(), 0);
            tokio::task::yield_now().await;
            if n % 2 == 0 {
                assert_eq!(lease.call(|v| v.0.take()).await.unwrap(), n + 1);
                lease.finish().await.unwrap();
            }
        })
    });
    futures::future::try_join_all(holders).await.unwrap();
    let metrics = finish(&pool);
    assert_eq!((metrics.submitted(), metrics.succeeded()), (40, 20));
}

#[test]
fn p11_reset_decides_after_every_used_lease_on_the_values_own_thread() {
    let endings: [fn(Lease<_>); 2] = [drop, |lease| resolve(lease.finish()).unwrap()];
    for pool in one_worker_pools() {
        for end in endings {
            let (local, threads) = number();
            for (number, builds_and_drops) in [(0, 1), (7, 2)] {
                let mut lease = take(&pool, &local);
                resolve(lease.call(move |v| v.0.set(number))).unwrap();
                thread::spawn(move || end(lease)).join().unwrap();
                let worker = join(pool.submit(|| thread::current().id())).unwrap();
                assert_eq!(threads.entries(), vec![worker; builds_and_drops]);
            }
        }
    }
}

#[test]
fn it_waits_for_room_from_its_first_poll_and_a_drop_gives_up_the_place() {
    let (pool, (local, threads)) = (bounded(1, 0).build().unwrap(), number());
    let (gate, unpolled) = (occupy(&pool, 1), pool.lease(&local));
    let [dropped, kept] = [(); 2].map(|()| pending(pool.lease(&local)));
    assert_eq!(pool.metrics().waiting_for_room(), 2);
    drop((unpolled, dropped, gate));
    resolve(woken(kept).unwrap().unwrap().finish()).unwrap();
    assert_eq!(threads.entries().len(), 1);
}

#[test]
fn p5_the_worker_is_free_when_finish_or_a_failed_init_answers() {
    let (pool, (local, _)) = (bounded(1, 0).build().unwrap(), number());
    let broken = WorkerLocal::<(), _>::new(|| Err("no database"), |_| true);
    for _ in 0..200 {
        resolve(take(&pool, &local).finish()).unwrap();
        resolve(pool.try_run(|| ())).unwrap();
        assert_eq!(
            resolve(pool.lease(&broken)).unwrap().unwrap_err(),
            "no database"
        );
        resolve(pool.try_run(|| ())).unwrap();
    }
    assert_eq!(finish(&pool).succeeded(), 800);
}

#[test]
fn a_panic_in_init_is_the_leases_error() {
    let local = WorkerLocal::<(), ()>::new(|| panic!("boom"), |_| true);
    assert_eq!(
        kind(resolve(Pool::fixed(1).lease(&local))),
        JoinErrorKind::Panicked
    );
}

#[test]
fn after_a_panic_the_value_is_gone_and_every_call_fails_alike() {
    let (pool, (local, threads)) = (Pool::fixed(1), number());
    let mut lease = take(&pool, &local);
    let first = resolve(lease.call::<()>(|_| std::panic::panic_any(7_u8))).unwrap_err();
    assert_eq!(threads.entries().len(), 2);
    assert_eq!(first.into_panic().downcast_ref(), Some(&7_u8));
    assert_eq!(kind(resolve(lease.call(|_| ()))), JoinErrorKind::Panicked);
    assert_eq!(kind(resolve(lease.finish())), JoinErrorKind::Panicked);
    assert_eq!(finish(&pool).failed(JoinErrorKind::Panicked), 1);
}

#[test]
fn dropped_calls_end_in_order_before_the_next_call_or_finish() {
    let (pool, (local, _), gate) = (Pool::fixed(1), number(), Gate::default());
    let (mut lease, wait) = (take(&pool, &local), gate.wait());
    drop(lease.call(|_| panic!("it was never polled")));
    drop(pending(lease.call(move |v| (wait(), v.0.set(1), bomb()))));
    drop(pending(lease.call(|v| v.0.set(v.0.get() * 10))));
    let next = pending(lease.call(|v| v.0.get()));
    gate.open();
    assert_eq!(woken(next).unwrap(), 10);
    lease.call::<()>(|_| panic!("boom")).now_or_never();
    assert_eq!(kind(resolve(lease.finish())), JoinErrorKind::Panicked);
}

#[test]
fn a_call_fails_at_once_when_the_lease_ends_and_the_value_outlasts_the_call() {
    let (pool, (local, threads), gate) = (Pool::fixed(1), number(), Gate::default());
    let (mut lease, wait) = (take(&pool, &local), gate.wait());
    let call = pending(lease.call(move |_| wait()));
    gate.await_arrivals(1);
    let report = resolve(pool.shutdown_timeout(Duration::ZERO));
    assert_eq!((report.interrupted, report.still_running), (1, 1));
    assert_eq!(kind(woken(call)), JoinErrorKind::Shutdown);
    assert_eq!(threads.entries().len(), 1);
    gate.open();
    until_eq(|| threads.entries().len(), 2);
}

#[test]
fn p4_a_call_that_fails_unstarted_has_dropped_its_captures() {
    let (pool, (local, _), drops) = (Pool::fixed(1), number(), Counter::default());
    let mut lease = take(&pool, &local);
    drop(pool.shutdown_now());
    finish(&pool);
    for expected in [1, 2] {
        let capture = drops.drops();
        assert!(resolve(lease.call(move |_| drop(capture))).is_err());
        assert_eq!(drops.get(), expected);
    }
}

#[test]
fn p3_calls_that_never_ran_may_panic_as_they_are_dropped() {
    let (pool, (local, _), gate) = (Pool::fixed(1), number(), Gate::default());
    let (mut lease, wait) = (take(&pool, &local), gate.wait());
    drop(pending(lease.call(move |_| wait())));
    gate.await_arrivals(1);
    for bomb in [bomb(), bomb()] {
        drop(pending(lease.call(move |_| drop(bomb))));
    }
    drop((lease, gate));
    assert_eq!(finish(&pool).failed(JoinErrorKind::Cancelled), 1);
}

#[test]
fn p8_each_call_has_its_own_callers_span_and_task_locals() {
    let (pool, logs) = (
        bounded(1, 0).propagate(&REQUEST).build().unwrap(),
        Logs::default(),
    );
    let (_subscriber, (local, _)) = (logs.install(), number());
    let mut lease = info_span!("taken").in_scope(|| take(&pool, &local));
    for id in [1, 2] {
        let call = lease.call(|_| info!("call {}", REQUEST.get()));
        resolve(REQUEST.scope(id, call).instrument(info_span!("step", id))).unwrap();
        let lines = logs.lines_with(&format!("call {id}"));
        assert!(
            lines[0].contains(&format!(" step{{id={id}}}: ")),
            "{lines:?}"
        );
    }
}

#[tokio::test]
async fn a_loop_of_calls_lets_other_tasks_run() {
    let (pool, (local, _)) = (Pool::fixed(1), number());
    let mut lease = pool.lease(&local).await.unwrap().unwrap();
    let neighbour = tokio::spawn(async {});
    for _ in 0..1_000 {
        lease.call(|_| ()).await.unwrap();
    }
    assert!(neighbour.is_finished());
}

#[cfg(feature = "rayon")]
#[test]
fn a_call_on_a_work_stealing_pool_can_fork() {
    let (pool, (local, _)) = (bounded(2, 0).build_work_stealing().unwrap(), number());
    let mut lease = take(&pool, &local);
    let fork = lease.call(|_| rayon::join(rayon::current_num_threads, || 7));
    assert_eq!(resolve(fork).unwrap(), (2, 7));
}
