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
async fn the_runtimes_pool_refuses_to_hold_connections() {
    let db = coremax::WorkerLocal::<(), ()>::new(|| unreachable!(), |_| true);
    let pool = coremax::task::pool();
    let errors = [
        db.warm_up(&pool).await.unwrap_err(),
        pool.lease(&db).await.unwrap_err(),
        pool.try_lease(&db).await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), coremax::JoinErrorKind::Rejected);
        assert!(error.to_string().contains("Pool::fixed"), "{error}");
    }
}

#[test]
fn a_job_that_has_not_started_is_not_a_thread() {
    for runtime in runtimes(|builder| builder.max_blocking_threads(4)) {
        let (_entered, gate) = (runtime.enter(), Gate::default());
        (0..2_000).for_each(|_| drop(coremax::task::spawn_blocking(gate.wait())));
        gate.await_arrivals(4);
        let pool = coremax::task::pool();
        let metrics = pool.metrics();
        assert_eq!((metrics.threads(), metrics.queued()), (4, 1_996));
        assert!(metrics.longest_waiting() > Duration::ZERO);
        gate.open();
        until_eq(
            || (pool.metrics().threads(), pool.metrics().succeeded()),
            (0, 2_000),
        );
        until(|| pool.metrics().workers().is_empty());
        assert_eq!(pool.metrics().largest_threads(), 4);
    }
}

#[test]
fn tasks_that_resubmit_themselves_do_not_hold_up_the_drop_for_ever() {
    fn again(runs: Counter) {
        runs.add();
        coremax::task::spawn_blocking(move || again(runs));
    }
    for runtime in plain_runtimes() {
        let (pool, runs) = (
            runtime.block_on(async { coremax::task::pool() }),
            Counter::default(),
        );
        pool.resize(0, 2).unwrap();
        runtime.block_on(async { (0..8).for_each(|_| again(runs.clone())) });
        until(|| runs.get() > 100);
        let dropping = thread::spawn(move || drop(runtime));
        until(|| dropping.is_finished());
        finish(&pool);
    }
}

#[test]
fn a_task_whose_job_tokio_drops_at_shutdown_still_runs() {
    // tokio's idle thread drops the jobs that it finds when it wakes up to a shutdown.
    for _ in 0..100 {
        for runtime in plain_runtimes() {
            let done = Counter::default();
            resolve(runtime.spawn_blocking(|| ())).unwrap();
            let pool = runtime.block_on(async { coremax::task::pool() });
            pool.enqueue(done.calls());
            drop(runtime);
            assert_eq!(done.get(), 1);
        }
    }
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
