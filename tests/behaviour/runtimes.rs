//! A pool that outlives some of the runtimes that use it, as under actix.

use std::time::Duration;

use coremax::Pool;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::support::*;

fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn p8_a_task_whose_runtime_has_shut_down_enters_the_pools() {
    let main = Runtime::new().unwrap();
    let pool = main.block_on(async { Pool::fixed(1) });
    let (gate, worker) = (occupy(&pool, 1), current_thread());
    let needs_a_timer = || {
        let runtime = Handle::current();
        runtime.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        runtime.id()
    };
    let writes = (worker.enter(), [needs_a_timer; 20].map(|f| pool.enqueue(f))).1;
    worker.shutdown_background();
    gate.open();
    for write in writes {
        assert_eq!(join(write).unwrap(), main.handle().id());
    }
}

#[test]
fn p8_a_task_stays_in_its_own_runtime_while_that_is_alive_or_the_pools_is_not() {
    let (main, worker) = (current_thread(), current_thread());
    let pool = main.block_on(async { Pool::fixed(1) });
    let (id, own) = (|| Handle::current().id(), worker.handle().id());
    assert_eq!(worker.block_on(pool.run(id)).unwrap(), own);

    let gate = occupy(&pool, 1);
    let late = (worker.enter(), pool.submit(id)).1;
    drop(main);
    worker.shutdown_background();
    gate.open();
    assert_eq!(join(late).unwrap(), own);
}
