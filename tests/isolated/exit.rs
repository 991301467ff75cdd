//! The end of a real process, which must not lose the writes that a pool has accepted.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, thread};

use coremax::{Pool, Queue};
use tokio::runtime::{Builder, Runtime};

use crate::support::{Gate, HOUR, OnDrop};
use crate::{is_child, run_child};

const WRITES: usize = 20;
const FILE: &str = "COREMAX_EXIT_FILE";

/// Runs `main` in a new process, which exits as soon as that returns, and counts the writes.
fn assert_saved(expected: usize, main: impl FnOnce()) {
    if is_child() {
        return main();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    run_child(&[(FILE, file.path().as_os_str())]);
    assert_eq!(fs::read(file.path()).unwrap().len(), expected);
}

/// A write to a slow disk, so that an exit which does not wait is sure to cut it off.
fn write() {
    thread::sleep(Duration::from_millis(5));
    let path = PathBuf::from(env::var_os(FILE).unwrap());
    let mut file = OpenOptions::new().append(true).open(path).unwrap();
    file.write_all(b".").unwrap();
}

/// Submits the writes in each of the ways that outlive their caller.
fn submit_writes(pool: &Pool) {
    for _ in 0..WRITES / 4 {
        pool.enqueue(write);
        drop(pool.submit(write));
        pool.try_submit(write).unwrap();
        pool.execute(write).unwrap();
    }
}

fn multi_thread() -> Runtime {
    Builder::new_multi_thread().enable_all().build().unwrap()
}

fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn p10_a_multi_thread_runtime_waits_for_the_writes() {
    assert_saved(WRITES, || {
        multi_thread().block_on(async { submit_writes(&Pool::fixed(2)) });
    });
}

#[test]
fn p10_a_current_thread_runtime_waits_for_the_writes() {
    assert_saved(WRITES, || {
        current_thread().block_on(async { submit_writes(&Pool::fixed(2)) });
    });
}

#[test]
fn p10_with_no_runtime_the_pools_last_clone_waits_for_the_writes() {
    assert_saved(WRITES, || submit_writes(&Pool::fixed(2)));
}

#[test]
fn p10_a_pool_that_is_never_dropped_saves_the_writes_that_wait_for_room() {
    assert_saved(WRITES, || {
        let builder = Pool::builder().max_threads(1).queue(Queue::Rendezvous);
        let pool = Box::leak(Box::new(builder.build().unwrap()));
        multi_thread().block_on(async { (0..WRITES).for_each(|_| _ = pool.enqueue(write)) });
    });
}

#[test]
fn p10_each_write_may_enqueue_the_next_during_the_exit() {
    fn chain(pool: Pool, left: usize) {
        if left > 0 {
            pool.clone().enqueue(move || {
                write();
                chain(pool, left - 1);
            });
        }
    }
    assert_saved(2 * WRITES, || {
        for runtime in [multi_thread(), current_thread()] {
            runtime.block_on(async { chain(Pool::fixed(2), WRITES) });
        }
    });
}

#[test]
fn p10_a_runtimes_shutdown_timeout_waits_too() {
    assert_saved(2 * WRITES, || {
        for runtime in [multi_thread(), current_thread()] {
            runtime.block_on(async { submit_writes(&Pool::fixed(2)) });
            runtime.shutdown_timeout(HOUR);
        }
    });
}

#[test]
fn p10_a_write_may_wait_for_an_async_task_to_be_dropped() {
    assert_saved(2, || {
        let one_worker = Builder::new_multi_thread().worker_threads(1).build();
        for runtime in [one_worker.unwrap(), current_thread()] {
            runtime.block_on(async {
                let gate = Gate::default();
                let wait = gate.wait();
                Pool::fixed(1).enqueue(move || (wait(), write()));
                let opener = OnDrop::new(move || gate.open());
                tokio::spawn(async move { (std::future::pending::<()>().await, opener) });
            });
        }
    });
}

#[test]
fn p18_the_exit_waits_for_a_batchers_enqueued_items() {
    assert_saved(2 * WRITES, || {
        let enqueue_writes = || {
            let write_all = |items: Vec<()>| Ok::<_, ()>(items.iter().map(|()| write()).collect());
            let batcher = Pool::fixed(2).batcher(write_all);
            let batcher = batcher.max_items(2).capacity(4).build().unwrap();
            (0..WRITES).for_each(|_| drop(batcher.enqueue(())));
        };
        multi_thread().block_on(async { enqueue_writes() });
        enqueue_writes();
    });
}
