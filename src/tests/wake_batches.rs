//! Batches of wake-ups. On the manual clock every task is short, so every wake-up joins its batch.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use tokio::runtime::{self, Runtime};

use super::support::{Gate, Journal, occupy, thread_name, until_eq};
use crate::{JoinHandle, Pool};

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn submit_and_watch(pool: &Pool, on_wake: impl Fn() + Send + Sync + 'static) -> JoinHandle<()> {
    let (mut handle, waker) = (pool.submit(|| ()), Waker::from(Arc::new(OnWake(on_wake))));
    assert!(
        handle
            .poll_unpin(&mut Context::from_waker(&waker))
            .is_pending()
    );
    handle
}

fn pool() -> Pool {
    let builder = Pool::builder()
        .name("batch")
        .core_threads(1)
        .wait_at_exit(false);
    builder.manual_clock().build().unwrap()
}

/// Two short tasks that have finished, and the timer, which has begun to wake their callers.
struct Batch {
    first: JoinHandle<()>,
    /// Holds the timer up in the first wake-up, as losing the CPU would.
    held_up: Gate,
    /// The names of the threads that have woken the second caller.
    wakes: Journal<String>,
    _second: JoinHandle<()>,
    _backlog: Gate,
}

impl Batch {
    fn begin(pool: &Pool) -> Batch {
        let (start, held_up, backlog) = (occupy(pool, 1), Gate::default(), Gate::default());
        let (wakes, first) = (Journal::default(), submit_and_watch(pool, held_up.wait()));
        let noted = wakes.clone();
        let second = submit_and_watch(pool, move || noted.push(thread_name()));
        (0..16).for_each(|_| _ = pool.enqueue(backlog.wait()));
        start.open();
        backlog.await_arrivals(1);
        assert!(
            first.is_finished() && second.is_finished(),
            "the outcomes are hidden"
        );
        assert_eq!((held_up.arrived(), wakes.entries().len()), (0, 0));
        pool.executor().advance(Duration::from_millis(1));
        held_up.await_arrivals(1);
        Batch {
            first,
            held_up,
            wakes,
            _second: second,
            _backlog: backlog,
        }
    }
}

fn runtime() -> Runtime {
    runtime::Builder::new_current_thread().build().unwrap()
}

#[test]
fn the_outcome_is_visible_at_once_and_the_timer_wakes_if_the_worker_blocks() {
    let batch = Batch::begin(&pool());
    batch.held_up.open();
    until_eq(|| batch.wakes.entries(), vec!["batch-timer".to_owned()]);
}

#[test]
fn a_woken_callers_runtime_wakes_the_rest_of_its_batch() {
    let mut batch = Batch::begin(&pool());
    runtime().block_on(async {
        (&mut batch.first).await.unwrap();
        // The caller's own poll wakes no one, so no one can be stuck behind it.
        assert_eq!(batch.wakes.entries().len(), 0);
        tokio::spawn(async {}).await.unwrap();
    });
    assert_eq!(batch.wakes.entries(), [thread_name()]);
}

#[test]
fn helpers_do_not_pile_up_in_a_runtime_that_no_one_drives() {
    let (pool, runtime) = (pool(), runtime());
    let _entered = runtime.enter();
    for _ in 0..5 {
        let mut batch = Batch::begin(&pool);
        (&mut batch.first).now_or_never().unwrap().unwrap();
        batch.held_up.open();
        until_eq(|| batch.wakes.entries().len(), 1);
    }
    assert_eq!(runtime.metrics().num_alive_tasks(), 1);
}
