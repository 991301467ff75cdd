//! Deadlocks that services run into. With no setting but a size, the log must explain each.

use std::sync::{Arc, Barrier};

use coremax::{JoinError, Pool, WorkerLocal};
use futures::{StreamExt, stream};
use tokio::runtime::Builder;

use crate::support::{Logs, WATCHDOG, until};

/// Runs `service` until `pools` warnings have been logged.
fn log_of<F: Future>(pools: usize, service: impl FnOnce() -> F) -> Logs {
    let logs = Logs::default();
    let _subscriber = logs.install();
    let watched = logs.clone();
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let warned = tokio::task::spawn_blocking(move || {
            until(|| {
                // The pool takes five seconds, during which other tests need the CPUs.
                std::thread::park_timeout(WATCHDOG / 1_000);
                watched.lines_with("none has started").len() == pools
            });
        });
        tokio::select! {
            _ = service() => panic!("there was no deadlock"),
            warned = warned => warned.unwrap(),
        }
    });
    runtime.shutdown_background();
    logs
}

/// The call site of the line in this file that ends with the comment `label`.
fn site(label: &str) -> String {
    let mut lines = include_str!("deadlocks.rs").lines();
    let index = lines.position(|line| line.ends_with(&format!("// {label}")));
    format!("{}:{}:", file!(), index.unwrap() + 1)
}

#[track_caller]
fn assert_holds(logs: &Logs, threads: usize, label: &str, waits_for: &str) {
    let mut lines = logs.lines_with(&format!("from {}", site(label)));
    lines.retain(|line| line.starts_with("  thread") && line.contains(waits_for));
    assert_eq!(lines.len(), threads, "{:#?}", logs.lines_with(""));
}

#[track_caller]
fn assert_waiting(logs: &Logs, tasks: usize, label: &str) {
    let lines = logs.lines_with(&format!("  {tasks} from {}", site(label)));
    assert_eq!(lines.len(), 1, "{:#?}", logs.lines_with(""));
}

fn connection() -> WorkerLocal<(), ()> {
    WorkerLocal::new(|| Ok(()), |_| true)
}

#[test]
fn a_second_query_inside_each_transaction() {
    let logs = log_of(1, || async {
        let (pool, db) = (Pool::fixed(2), connection());
        let transaction = || async {
            let lease = pool.lease(&db).await; // transaction
            pool.run(|| ()).await.unwrap(); // second query
            drop(lease);
        };
        tokio::join!(transaction(), transaction());
    });
    assert_holds(&logs, 2, "transaction", "waits for its lease's caller");
    assert_waiting(&logs, 2, "second query");
}

#[test]
fn a_query_for_each_row_of_a_stream() {
    let logs = log_of(1, || async {
        let pool = Pool::fixed(2);
        let export = || async {
            let all = |rows: &coremax::Sender<u32>| (0..100).try_for_each(|row| rows.send(row));
            let mut rows = pool.stream::<_, JoinError>(4, all); // export
            while rows.next().await.is_some() {
                pool.run(|| ()).await.unwrap(); // query for a row
            }
        };
        tokio::join!(export(), export());
    });
    assert_holds(&logs, 2, "export", "waits for its stream's reader");
    assert_waiting(&logs, 2, "query for a row");
}

#[test]
fn leases_in_a_buffered_stream_whose_loop_uses_the_pool() {
    let logs = log_of(1, || async {
        let (pool, db) = (Pool::fixed(2), connection());
        let lease = |_| pool.lease(&db); // buffered
        let mut leases = stream::iter(0..10).map(lease).buffered(4);
        while let Some(lease) = leases.next().await {
            drop(lease);
            pool.run(|| ()).await.unwrap(); // loop body
        }
    });
    assert_holds(&logs, 2, "buffered", "waits for its lease's caller");
    assert_waiting(&logs, 1, "loop body");
}

#[test]
fn two_pools_whose_tasks_join_each_others() {
    let (mut pools, both_run) = (Vec::new(), Arc::new(Barrier::new(2)));
    let logs = log_of(2, || {
        pools.extend([Pool::fixed(1), Pool::fixed(1)]);
        let (other, barrier) = (pools[1].clone(), Arc::clone(&both_run));
        let joins = move || {
            barrier.wait();
            other.submit(|| ()).blocking_join() // joined
        };
        let other = pools[0].clone();
        let awaits = move || {
            both_run.wait();
            futures::executor::block_on(other.run(|| ())) // awaited
        };
        let first = pools[0].run(joins); // joins
        let second = pools[1].run(awaits); // awaits
        futures::future::join(first, second)
    });
    pools.iter().for_each(|pool| drop(pool.shutdown_now()));
    for (holder, waiter) in [("joins", "joined"), ("awaits", "awaited")] {
        let waits_for = format!("of pool \"coremax\" from {}", site(waiter));
        assert_holds(&logs, 1, holder, &waits_for);
        assert_waiting(&logs, 1, waiter);
    }
}
