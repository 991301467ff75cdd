//! Under a backlog callers are woken in batches, which must never hide a result.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use coremax::{JoinHandle, Pool};
use futures::FutureExt;
use tokio::time::Instant;

use crate::support::*;

/// Notes the name of the thread that wakes it.
struct WakingThread(Journal<String>);

impl Wake for WakingThread {
    fn wake(self: Arc<Self>) {
        self.0.push(thread_name());
    }
}

fn watch(handle: &mut JoinHandle<()>) -> Journal<String> {
    let wakes = Journal::default();
    let waker = Waker::from(Arc::new(WakingThread(wakes.clone())));
    assert!(
        Pin::new(handle)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    wakes
}

/// Queues a backlog whose first task blocks at the gate that this returns.
fn blocked_backlog(pool: &Pool) -> Gate {
    let gate = Gate::default();
    (0..16).for_each(|_| _ = pool.enqueue(gate.wait()));
    gate
}

#[test]
fn a_waker_that_panics_does_not_cost_the_rest_of_its_batch() {
    struct Panics;

    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("boom");
        }
    }

    let pool = Pool::fixed(1);
    let (start, mut first) = (occupy(&pool, 1), pool.submit(|| ()));
    let _ = first.poll_unpin(&mut Context::from_waker(&Arc::new(Panics).into()));
    let (second, _next) = (pending(pool.submit(|| ())), blocked_backlog(&pool));
    start.open();
    woken(second).unwrap();
}

/// Each round's backlog waits for the caller of the task before it.
async fn the_next_task_waits_for_the_caller() {
    let pool = Pool::fixed(1);
    for _ in 0..50 {
        let (start, handle) = (occupy(&pool, 1), pool.submit(|| ()));
        let next = blocked_backlog(&pool);
        let (outcome, ()) = tokio::join!(biased; handle, async { start.open() });
        outcome.unwrap();
        next.open();
    }
}

#[test]
fn the_next_task_may_wait_for_the_caller_on_any_runtime() {
    use tokio::runtime::Builder;
    resolve(the_next_task_waits_for_the_caller());
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime = builder.worker_threads(2).enable_time().build().unwrap();
        let caller = runtime.spawn(the_next_task_waits_for_the_caller());
        let outcome = runtime.block_on(async { tokio::time::timeout(WATCHDOG, caller).await });
        outcome.expect("the caller was never woken").unwrap();
    }
}

#[tokio::test]
async fn many_callers_of_short_tasks_all_finish_on_one_runtime_thread() {
    let pool = Pool::fixed(2);
    let callers = std::iter::repeat_n(pool.clone(), 64).map(|pool| {
        tokio::spawn(async move {
            for n in 0..100 {
                assert_eq!(pool.run(move || n).await.unwrap(), n);
            }
        })
    });
    let all = tokio::time::timeout(WATCHDOG, futures::future::try_join_all(callers));
    all.await.unwrap().unwrap();
}

#[test]
fn a_lightly_loaded_pool_wakes_from_its_worker_and_starts_no_timer() {
    let pool = Pool::builder()
        .name("light")
        .warn_when_stalled(std::time::Duration::MAX)
        .core_threads(1)
        .build()
        .unwrap();
    for _ in 0..200 {
        let (start, mut handle) = (occupy(&pool, 1), pool.submit(|| ()));
        let (wakes, next) = (watch(&mut handle), pool.submit(|| ()));
        start.open();
        resolve(next).unwrap();
        assert!(matches!(&wakes.entries()[..], [name] if name != "light-timer"));
        resolve(pool.run(|| ())).unwrap();
    }
    #[cfg(target_os = "linux")]
    assert_eq!(threads_named("light-timer"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_held_clock_does_not_jump_before_the_caller_is_woken() {
    let pool = Pool::builder().core_threads(1).hold_paused_clock(true);
    let (pool, before) = (pool.build().unwrap(), Instant::now());
    for _ in 0..20 {
        let (start, handle) = (occupy(&pool, 1), pool.submit(|| ()));
        // Submitted from outside the runtime, so the backlog does not hold the clock.
        let _next = std::thread::scope(|scope| scope.spawn(|| blocked_backlog(&pool)).join());
        let timed = tokio::time::timeout(HOUR, handle);
        let (outcome, ()) = tokio::join!(biased; timed, async { start.open() });
        outcome.unwrap().unwrap();
        assert_eq!(Instant::now(), before);
    }
}
