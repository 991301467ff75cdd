//! A `WorkerLocal` whose server restarts, is down, or stays silent.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use coremax::{JoinErrorKind, Pool, TaskOptions, WorkerLocal};

use crate::support::*;

/// A value that can never be built, and a count of the attempts.
fn down(retry_for: Duration) -> (WorkerLocal<(), &'static str>, Counter) {
    let attempts = Counter::default();
    let count = attempts.calls();
    let local = WorkerLocal::builder(move || (count(), Err("down")).1);
    (local.retry_for(retry_for).reset(|_| true).build(), attempts)
}

#[test]
fn steady_use_does_not_put_off_the_check_of_a_dead_connection() {
    let restarts = Arc::new(AtomicUsize::new(0));
    let [connects, checks] = [Arc::clone(&restarts), Arc::clone(&restarts)];
    let db = WorkerLocal::builder(move || Ok::<_, ()>(connects.load(SeqCst)))
        .check(Duration::from_millis(500), move |db| {
            *db == checks.load(SeqCst)
        })
        .reset(|_| true)
        .build();
    // The closure handles its own error, so every use ends with `Ok`.
    let query_works = || db.with(|db| Ok(*db == restarts.load(SeqCst))).unwrap();
    assert!(query_works());
    restarts.fetch_add(1, SeqCst);
    until(query_works);
}

#[test]
fn workers_that_fail_at_the_same_moment_all_retry() {
    const WORKERS: usize = 8;
    let (attempts, together) = (Counter::default(), Barrier::new(WORKERS));
    let connect = move || {
        if attempts.add() > WORKERS {
            return Ok(());
        }
        together.wait();
        Err("refused")
    };
    // This is shorter than the longest pause, which eight doublings would reach.
    let db = WorkerLocal::builder(connect).retry_for(Duration::from_millis(490));
    let (db, pool) = (db.reset(|_| true).build(), Pool::fixed(WORKERS));
    let results = resolve(pool.invoke_all(vec![move || db.with(|()| Ok(())); WORKERS]));
    assert!(
        results.iter().all(|result| matches!(result, Ok(Ok(())))),
        "{results:?}"
    );
}

#[test]
fn queries_that_time_out_do_not_flood_a_server_that_is_down() {
    const WORKERS: usize = 4;
    let ((db, attempts), pool, start) = (down(HOUR), Pool::fixed(WORKERS), Instant::now());
    let (cancelled, mut handles) = (Counter::default(), Vec::new());
    for _ in 0..40 {
        // Under a backlog, each query starts just before its caller gives up.
        let (db, gate, count) = (db.clone(), Gate::default(), cancelled.calls());
        let wait = gate.wait();
        let query = pool.submit(move || (wait(), count(), db.with(|()| Ok(()))));
        gate.await_arrivals(1);
        query.cancel();
        handles.push(query);
    }
    finish(&pool);
    // The pauses allow six attempts on their way up and then two a second, and so does each worker.
    let allowed = 7.0 + 2.0 * (1 + WORKERS) as f64 * start.elapsed().as_secs_f64();
    assert!(
        attempts.get() as f64 <= allowed,
        "{attempts:?} in {:?}",
        start.elapsed()
    );
}

#[test]
fn warm_up_ends_at_its_views_timeout_if_the_server_is_silent() {
    let (pool, silent) = (Pool::fixed(2), Gate::default());
    let wait = silent.wait();
    let db = WorkerLocal::new(move || (wait(), Ok::<_, ()>(())).1, |_| true);
    let view = pool.with(TaskOptions::new().timeout(SOON));
    assert_eq!(kind(resolve(db.warm_up(&view))), JoinErrorKind::TimedOut);
}

#[test]
fn shutdown_now_stops_a_warm_up_that_is_retrying() {
    let ((db, attempts), pool) = (down(HOUR), Pool::fixed(2));
    let warm_up = pending(db.warm_up(&pool));
    until(|| attempts.get() >= 3);
    drop(pool.shutdown_now());
    until(|| pool.is_terminated());
    assert_eq!(kind(woken(warm_up)), JoinErrorKind::Shutdown);
}

#[test]
fn warm_up_and_prestart_end_although_workers_expire_as_fast_as_they_start() {
    let pool = Pool::builder().core_threads(256).allow_core_timeout(true);
    let pool = pool.keep_alive(Duration::ZERO).build().unwrap();
    let db = WorkerLocal::new(|| Ok::<_, ()>(()), |_| true);
    let start = move || {
        (
            resolve(db.warm_up(&pool)).unwrap(),
            pool.prestart_all().unwrap(),
        )
    };
    let starting = std::thread::spawn(start);
    until(|| starting.is_finished());
    assert!(matches!(starting.join().unwrap(), (Ok(()), ..=256)));
}

#[test]
fn async_code_drops_no_connection_that_was_opened_outside_it() {
    let closed = Counter::default();
    // A synchronous PostgreSQL client has a runtime of its own, which async code cannot enter.
    let client = || {
        let closed = closed.clone();
        let connect = move || {
            let (runtime, count) = (
                tokio::runtime::Builder::new_current_thread().build(),
                closed.calls(),
            );
            Ok::<_, ()>(OnDrop::new(move || {
                runtime.unwrap().block_on(async { count() })
            }))
        };
        let db = WorkerLocal::new(connect, |_| true);
        db.with(|_| Ok(())).unwrap();
        db
    };
    let (cleared, dropped) = (client(), client());
    let other = WorkerLocal::new(|| Ok::<_, ()>(()), |_| true);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    runtime.block_on(async {
        cleared.clear().await;
        drop(dropped);
        other.with(|()| Ok(())).unwrap();
    });
    other.with(|()| Ok(())).unwrap();
    assert_eq!(closed.get(), 2);
}
