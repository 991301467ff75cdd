//! Closures and values that are too large to be copied from one stack frame to the next.

use std::hint::black_box;

use coremax::{JoinError, Pool, TaskSet, WorkerLocal, cancellable};
use futures::TryStreamExt;

use crate::alone;
use crate::support::HOUR;

/// tokio's function takes these sizes. An unoptimised build copies a value in every frame.
const BYTES: usize = if cfg!(debug_assertions) { 96 } else { 512 } * 1024;

fn large() -> impl FnOnce() -> usize + Send + 'static {
    let array = black_box([1_u8; BYTES]);
    move || black_box(&array).len()
}

/// Calls `submit` on a thread with the default stack, and awaits what it returns.
fn check<F>(submit: fn(&Pool) -> F)
where
    F: Future<Output = Result<usize, JoinError>>,
{
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let future = (runtime.enter(), submit(&Pool::fixed(1))).1;
    assert_eq!(runtime.block_on(future).unwrap(), BYTES);
}

#[test]
fn every_call_takes_a_large_closure() {
    alone(|| {
        check(|pool| pool.run(large()));
        check(|pool| pool.try_run(large()));
        check(|pool| pool.enqueue(large()));
        check(|pool| pool.submit(large()));
        check(|pool| pool.try_submit(large()).unwrap());
        check(|pool| pool.schedule(std::time::Duration::ZERO, large()));
        check(|pool| pool.task(large()).name("a").tenant(1).timeout(HOUR).run());
        check(|_| coremax::task::spawn_blocking(large()));
        check(|pool| {
            let task = large();
            pool.run(cancellable(|_| task()))
        });
        check(|pool| {
            let mut set = TaskSet::new(pool);
            set.enqueue(large());
            async move { set.join_next().await.unwrap() }
        });
        check(|pool| {
            let all = pool.invoke_all(vec![large()]);
            async { all.await.remove(0) }
        });
        check(|pool| {
            let task = large();
            let mut items = pool.stream(1, |sender| sender.send(task()));
            async move { Ok(items.try_next().await?.unwrap()) }
        });
    });
}

#[test]
fn a_lease_takes_a_large_closure() {
    alone(|| {
        let local = WorkerLocal::builder(|| Ok::<_, ()>(())).reset(|()| true);
        let lease = futures::executor::block_on(Pool::fixed(1).lease(&local.build()));
        let mut lease = lease.unwrap().unwrap();
        let task = large();
        let call = Box::pin(lease.call(|()| task()));
        assert_eq!(futures::executor::block_on(call).unwrap(), BYTES);
    });
}

#[test]
fn a_task_can_return_a_large_value() {
    alone(|| {
        // tokio's function overflows with a value of 512 KB too.
        const BYTES: usize = if cfg!(debug_assertions) { 96 } else { 256 } * 1024;
        let pool = Pool::fixed(1);
        let handle = pool.submit(|| black_box([1_u8; BYTES]));
        let outcome = handle.blocking_join();
        assert!(outcome.as_ref().is_ok_and(|array| array[BYTES - 1] == 1));
    });
}

#[test]
fn a_large_closure_can_be_cancelled_or_handed_back() {
    alone(|| {
        let pool = Pool::fixed(1);
        assert!(pool.schedule(HOUR, large()).cancel_if_unstarted());
        pool.shutdown();
        assert_eq!(pool.try_submit(large()).unwrap_err().into_task()(), BYTES);
    });
}
