//! tokio's paused clock stands still while a test waits for a pool, and at no other time.

use std::time::Duration;

use coremax::{JoinError, Pool, TaskOptions, WorkerLocal};
use futures::{FutureExt, TryStreamExt};
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

/// Work that gives an idle runtime the chance to jump, which it must not take.
fn work() {
    std::thread::sleep(Duration::from_micros(200));
}

fn unit() -> WorkerLocal<(), ()> {
    let local = WorkerLocal::builder(|| {
        work();
        Ok(())
    });
    local.reset(|()| (work(), true).1).build()
}

#[tokio::test(start_paused = true)]
async fn a_timeout_around_a_call_does_not_fire() {
    let (pool, start) = (Pool::fixed(2), Instant::now());
    let _far_off = pool.schedule(HOUR, || ());
    for _ in 0..20 {
        timeout(HOUR, pool.run(work)).await.unwrap().unwrap();
        timeout(HOUR, pool.enqueue(work)).await.unwrap().unwrap();
        timeout(HOUR, pool.invoke_all([work; 3])).await.unwrap();
        pool.enqueue(work);
        timeout(HOUR, pool.idle()).await.unwrap();
    }
    assert_eq!(start.elapsed(), Duration::ZERO);
    sleep(HOUR).await;
    assert!(start.elapsed() >= HOUR);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_around_a_warm_up_a_clear_or_a_shutdown_does_not_fire() {
    let builder = Pool::builder().max_threads(2).on_thread_stop(work);
    let pool = builder.build().unwrap();
    let local = WorkerLocal::builder(|| Ok::<_, ()>((work(), OnDrop::new(work))));
    let local = local.reset(|_| true).build();
    let warm_up = timeout(HOUR, local.warm_up(&pool));
    warm_up.await.unwrap().unwrap().unwrap();
    timeout(HOUR, local.clear()).await.unwrap();
    let too_early = timeout(HOUR, pool.await_termination());
    too_early.await.unwrap_err();
    timeout(HOUR, pool.shutdown()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_lease_holds_the_clock_only_while_it_is_awaited() {
    let (pool, local) = (Pool::fixed(1), unit());
    let lease = timeout(HOUR, pool.lease(&local)).await;
    let mut lease = lease.unwrap().unwrap().unwrap();
    for _ in 0..5 {
        let call = timeout(HOUR, lease.call(|()| work()));
        call.await.unwrap().unwrap();
        sleep(HOUR).await;
    }
    timeout(HOUR, lease.finish()).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stream_holds_the_clock_only_until_its_next_item() {
    let mut items = Pool::fixed(1).stream(0, |sender| {
        (0..10).try_for_each(|n| (work(), sender.send(n)).1)?;
        work();
        Ok::<_, JoinError>(())
    });
    for n in 0..10 {
        // A wait that is given up holds the clock no longer than one that is not.
        let early = items.try_next().now_or_never();
        sleep(HOUR).await;
        let item = match early {
            Some(item) => item,
            None => timeout(HOUR, items.try_next()).await.unwrap(),
        };
        assert_eq!(item.unwrap(), Some(n));
    }
    assert_eq!(
        timeout(HOUR, items.try_next()).await.unwrap().unwrap(),
        None
    );
}

#[tokio::test(start_paused = true)]
async fn p9_a_pool_that_does_not_hold_the_clock_lets_it_jump_and_ignores_that() {
    let pool = Pool::builder().hold_paused_clock(false).build().unwrap();
    let (pool, gate) = (pool.with(TaskOptions::new().timeout(HOUR)), Gate::default());
    let handle = pool.enqueue(gate.wait());
    gate.await_arrivals(1);
    sleep(2 * HOUR).await;
    timeout(HOUR, pool.run(gate.wait())).await.unwrap_err();
    gate.open();
    handle.await.unwrap();
}

/// How many threads tokio starts while a thousand calls are queued.
fn threads_started(is_paused: bool) -> usize {
    let threads = Counter::default();
    let mut runtime = Builder::new_current_thread();
    runtime.enable_time().start_paused(is_paused);
    let runtime = runtime.on_thread_start(threads.calls()).build().unwrap();
    let pool = Pool::builder().max_threads(1).hold_paused_clock(true);
    let pool = pool.build().unwrap();
    let gate = occupy(&pool, 1);
    let queue_a_call = |_| pending(pool.run(|| ()));
    let calls = (
        runtime.enter(),
        Vec::from_iter((0..1_000).map(queue_a_call)),
    )
        .1;
    gate.open();
    calls.into_iter().for_each(|call| woken(call).unwrap());
    drop(runtime);
    threads.get()
}

#[test]
fn holding_takes_one_of_tokios_threads_and_none_if_the_clock_is_not_paused() {
    assert_eq!(threads_started(false), 0);
    // One job at a time holds the clock. After 20 ms it hands over to the next, on another thread.
    assert!((1..=2).contains(&threads_started(true)));
}

#[test]
fn a_held_clock_does_not_delay_dropping_the_runtime() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let mut run = (runtime.enter(), pending(pool.run(gate.wait()))).1;
    gate.await_arrivals(1);
    drop(runtime);
    assert!(run.poll().is_pending());
}

#[test]
fn a_held_clock_leaves_tokios_only_blocking_thread_usable() {
    let mut runtime = Builder::new_current_thread();
    runtime.max_blocking_threads(1).start_paused(true);
    let (runtime, pool) = (runtime.build().unwrap(), Pool::fixed(2));
    let nested = || resolve(tokio::task::spawn_blocking(|| 1)).unwrap();
    let results = runtime.block_on(pool.invoke_all([nested; 4]));
    assert_eq!(Vec::from_iter(results.into_iter().flatten()), [1; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_with_nothing_outstanding_does_not_hold_the_clock() {
    let pool = Pool::fixed(2);
    // More than one poll's budget, so some are still to be submitted.
    let mut all = pool.invoke_all([|| (); 200]);
    assert!(futures::poll!(&mut all).is_pending());
    sleep(HOUR).await;
    assert_eq!(all.await.len(), 200);
}
