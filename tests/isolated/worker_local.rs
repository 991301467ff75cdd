//! Values whose destructors need tracing's and tokio's thread-locals.

use std::thread;

use coremax::{Builder, Pool, RejectionPolicy, WorkerLocal};
use tokio::runtime::{self, Handle};
use tracing::info;

use crate::support::{Counter, Logs, OnDrop, SOON, bounded, finish, join, occupy, until_eq};
use crate::{alone, global_logs};

/// Returns a function that uses a value with two fields that log when they are dropped.
fn logging_value() -> impl Fn() + Clone + Send + Sync {
    let local = WorkerLocal::new(
        || {
            info!("opened");
            Ok::<_, ()>([(); 2].map(|()| OnDrop::new(|| info!("closed"))))
        },
        |_| true,
    );
    move || local.with(|_| Ok(())).unwrap()
}

#[track_caller]
fn until_closed(logs: &Logs, values: usize) {
    until_eq(|| logs.lines_with("closed").len(), 2 * values);
}

#[test]
fn a_value_can_log_at_shutdown_and_after_the_keep_alive() {
    alone(|| {
        let (logs, touch) = (global_logs(), logging_value());
        let pool = Pool::fixed(1);
        join(pool.submit(touch.clone())).unwrap();
        finish(&pool);
        assert_eq!(logs.lines_with("closed").len(), 2);

        let pool = Pool::builder().core_threads(0).keep_alive(SOON);
        let pool = pool.build().unwrap();
        join(pool.submit(touch.clone())).unwrap();
        until_closed(&logs, 2);
    });
}

#[test]
fn a_value_can_log_on_an_overflow_thread() {
    alone(|| {
        let (logs, touch) = (global_logs(), logging_value());
        let pool = bounded(1, 0).rejection(RejectionPolicy::NewThread);
        let pool = pool.build().unwrap();
        let _gate = occupy(&pool, 1);
        join(pool.submit(touch.clone())).unwrap();
        until_closed(&logs, 1);
    });
}

#[cfg(feature = "rayon")]
#[test]
fn a_value_can_log_on_a_rayon_thread() {
    alone(|| {
        let (logs, touch) = (global_logs(), logging_value());
        let pool = Pool::builder().max_threads(2).build_work_stealing();
        let (pool, each) = (pool.unwrap(), touch.clone());
        join(pool.submit(move || rayon::broadcast(|_| each()))).unwrap();
        finish(&pool);
        assert_eq!(logs.lines_with("closed").len(), 4);
    });
}

#[test]
fn a_value_can_log_on_a_helper_thread() {
    alone(|| {
        let (logs, touch, pool) = (global_logs(), logging_value(), Pool::fixed(1));
        let gate = occupy(&pool, 1);
        let capture = OnDrop::new(touch.clone());
        join(pool.task(capture.in_task()).timeout(SOON).submit()).unwrap_err();
        gate.open();
        finish(&pool);
        until_closed(&logs, 1);
    });
}

#[test]
fn a_value_made_in_a_hook_or_a_destructor_can_log() {
    alone(|| {
        let (logs, touch) = (global_logs(), logging_value());
        let in_destructor = touch.clone();
        let outer = WorkerLocal::new(
            move || Ok::<_, ()>(OnDrop::new(in_destructor.clone())),
            |_| true,
        );
        let builders: [Builder; 4] = [
            Pool::builder().on_thread_start(touch.clone()),
            Pool::builder().on_thread_stop(touch.clone()),
            Pool::builder().on_thread_stop(move || outer.with(|_| Ok(())).unwrap()),
            Pool::builder().on_terminated(touch.clone()),
        ];
        for (done, builder) in builders.into_iter().enumerate() {
            let pool = builder.core_threads(1).build().unwrap();
            join(pool.submit(|| ())).unwrap();
            finish(&pool);
            until_closed(&logs, done + 1);
        }
    });
}

#[test]
fn p3_a_value_that_logs_on_a_callers_thread_is_dropped_in_silence() {
    alone(|| {
        let (logs, touch) = (global_logs(), logging_value());
        thread::spawn(touch.clone()).join().unwrap();
        assert_eq!(logs.lines_with("closed").len(), 0);

        // That has not silenced the statement for the workers.
        let pool = Pool::fixed(1);
        join(pool.submit(touch.clone())).unwrap();
        finish(&pool);
        assert_eq!(logs.lines_with("closed").len(), 2);
    });
}

#[test]
fn a_value_is_dropped_in_the_runtime_that_built_it() {
    alone(|| {
        let (logs, pool) = (global_logs(), Pool::fixed(1));
        let runtime = runtime::Builder::new_multi_thread().build().unwrap();
        let close = || Handle::current().block_on(tokio::spawn(async { info!("closed") }));
        let local = WorkerLocal::new(
            move || {
                Handle::current().block_on(async {});
                Ok::<_, ()>([(); 2].map(|()| OnDrop::new(move || close().unwrap())))
            },
            |_| true,
        );
        let touch = move || local.with(|_| Ok(())).unwrap();
        runtime.block_on(pool.run(touch.clone())).unwrap();
        finish(&pool);
        until_closed(&logs, 1);

        let (handle, on_thread) = (runtime.handle().clone(), touch.clone());
        let plain = thread::spawn(move || (handle.enter(), on_thread()).1);
        plain.join().unwrap();
        until_closed(&logs, 2);
    });
}

#[test]
fn p3_a_value_that_logs_after_the_subscribers_thread_locals_are_gone_does_not_abort() {
    alone(|| {
        let (logs, drops) = (global_logs(), Counter::default());
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        let counted = drops.clone();
        let closes = move || (OnDrop::new(|| info!(fields = 2, "closed")), counted.drops());
        let local = WorkerLocal::new(move || Ok::<_, ()>([closes(), closes()]), |_| true);
        let own = local.clone();
        let thread = thread::spawn(move || {
            own.with(|_| Ok(())).unwrap();
            info!("the subscriber's thread-locals are now the newer ones");
        });
        thread.join().unwrap();
        assert_eq!((drops.get(), logs.lines_with("ERROR").len()), (2, 0));
    });
}
