//! Each test runs on tokio's `spawn_blocking` and on `coremax::task::spawn_blocking`.

mod support;

use std::hint::black_box;
use std::panic::{self, RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use support::*;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep, timeout};

/// A runtime of each kind, after `configure`.
fn runtimes(configure: impl Fn(&mut Builder) -> &mut Builder) -> impl Iterator<Item = Runtime> {
    let mut builders = [Builder::new_current_thread(), Builder::new_multi_thread()];
    builders[1].worker_threads(1);
    let build = move |mut builder: Builder| configure(builder.enable_time()).build().unwrap();
    builders.into_iter().map(build)
}

fn plain_runtimes() -> impl Iterator<Item = Runtime> {
    runtimes(|builder| builder)
}

mod on_tokio {
    use tokio::task::{AbortHandle, JoinError, JoinHandle, spawn_blocking};
    include!("like_tokio/cases.rs");
}

mod on_coremax {
    use coremax::task::{AbortHandle, JoinError, JoinHandle, spawn_blocking};
    include!("like_tokio/cases.rs");
}

#[test]
fn each_runtime_has_a_pool_that_ends_with_it() {
    for runtime in plain_runtimes() {
        let outcome =
            runtime.block_on(async { coremax::task::spawn_blocking(coremax::task::pool).await });
        let pool = outcome.unwrap();
        assert_eq!(pool.metrics().succeeded(), 1);
        let termination = pool.await_termination();
        drop(runtime);
        assert_eq!(
            kind(join(pool.submit(|| ()))),
            coremax::JoinErrorKind::Shutdown
        );
        drop(pool);
        resolve(termination);
    }
}

#[tokio::test]
async fn the_runtimes_pool_can_be_bounded_and_shut_down() {
    let (pool, mut settings) = (coremax::task::pool(), coremax::Settings::default());
    (settings.max_threads, settings.queue) = (Some(2), Some(coremax::Queue::Bounded(1)));
    pool.reconfigure(&settings).unwrap();
    let gate = Gate::default();
    let accepted = (0..5).filter(|_| pool.execute(gate.wait()).is_ok());
    assert_eq!(accepted.count(), 3);
    let waiting = coremax::task::spawn_blocking(|| ());
    drop(pool.shutdown_now());
    let error = waiting.await.unwrap_err();
    assert!(error.is_cancelled() && error.kind() == coremax::JoinErrorKind::Shutdown);
}

#[tokio::test]
async fn warming_up_the_runtimes_pool_builds_one_value() {
    let failing = coremax::WorkerLocal::<(), _>::new(|| Err("wrong password"), |_| true);
    let pool = coremax::task::pool();
    assert_eq!(failing.warm_up(&pool).await.unwrap(), Err("wrong password"));
    assert_eq!(pool.metrics().largest_threads(), 1);
}

#[test]
fn a_runtime_that_is_gone_leaves_no_memory_behind() {
    let use_runtime = || {
        let runtime = Builder::new_current_thread().build().unwrap();
        drop(runtime.block_on(async { coremax::task::pool() }));
    };
    use_runtime();
    let after_many = allocation_counter::measure(|| (0..100).for_each(|_| use_runtime()));
    assert!(after_many.count_current < 10, "{after_many:?}");
}
