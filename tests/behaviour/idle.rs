//! Waiting until a pool has nothing to do.

use std::thread;

use coremax::{Pool, RejectionPolicy};
use futures::FutureExt;

use crate::support::*;

#[test]
fn a_pool_with_only_future_work_is_idle() {
    let pool = Pool::fixed(1);
    assert!(pool.idle().now_or_never().is_some());
    pool.schedule(HOUR, || ());
    pool.schedule_at_fixed_rate(HOUR, HOUR, |_| ()).start();
    let _permit = resolve(pool.reserve()).unwrap();
    assert!(pool.idle().now_or_never().is_some());
    finish(&pool);
    assert!(pool.idle().now_or_never().is_some());
}

#[test]
fn every_watcher_waits_for_running_queued_and_waiting_tasks() {
    let pools = [
        bounded(1, 1).build(),
        #[cfg(feature = "rayon")]
        bounded(1, 1).build_work_stealing(),
    ];
    for pool in pools.map(Result::unwrap) {
        let gates = [(); 3].map(|()| Gate::default());
        let handles = gates.each_ref().map(|gate| pool.enqueue(gate.wait()));
        let watchers = [(); 2].map(|()| pending(pool.idle()));
        drop(pending(pool.idle()));
        for gate in gates {
            gate.await_arrivals(1);
            assert!(!watchers[0].is_woken());
        }
        watchers.into_iter().for_each(woken);
        assert!(handles.iter().all(|handle| handle.is_finished()));
        assert!(!pool.is_shutdown());
    }
}

#[test]
fn a_task_whose_thread_is_still_starting_counts() {
    let gate = Gate::default();
    let pool = Pool::builder()
        .on_thread_start(gate.wait())
        .build()
        .unwrap();
    let (handle, idle) = (pool.enqueue(|| ()), pending(pool.idle()));
    gate.open();
    woken(idle);
    assert!(handle.is_finished());
}

#[test]
fn a_cancelled_task_counts_until_it_returns() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let handle = pool.submit(gate.wait());
    gate.await_arrivals(1);
    handle.cancel();
    drop(pool.shutdown_now());
    let idle = pending(pool.idle());
    gate.open();
    woken(idle);
}

#[test]
fn tasks_that_tasks_submit_count() {
    fn chain(pool: Pool, links: Counter) {
        if links.add() < 200 {
            pool.clone().enqueue(move || chain(pool, links));
        }
    }
    let (pool, links) = (Pool::fixed(2), Counter::default());
    chain(pool.clone(), links.clone());
    resolve(pool.idle());
    assert_eq!(links.get(), 200);
}

#[test]
fn tasks_that_run_outside_the_workers_count() {
    for policy in [RejectionPolicy::CallerRuns, RejectionPolicy::NewThread] {
        let (pool, gate) = (
            bounded(1, 0).rejection(policy).build().unwrap(),
            Gate::default(),
        );
        let all_the_room = resolve(pool.reserve()).unwrap();
        let (inner, wait) = (pool.clone(), gate.wait());
        let caller = thread::spawn(move || inner.execute(wait));
        gate.await_arrivals(1);
        drop(all_the_room);
        let idle = pending(pool.idle());
        gate.open();
        woken(idle);
        caller.join().unwrap().unwrap();
    }
}

#[test]
fn a_moment_of_idleness_is_not_missed_by_a_slow_watcher() {
    let pool = Pool::fixed(1);
    let (gate, idle) = (occupy(&pool, 1), pending(pool.idle()));
    gate.open();
    until(|| idle.is_woken());
    let _busy_again = occupy(&pool, 1);
    resolve(idle);
}

#[test]
fn it_does_not_keep_the_pool_open() {
    let pool = Pool::fixed(1);
    let (idle, termination) = (pool.idle(), pool.await_termination());
    drop(pool);
    resolve(termination);
    resolve(idle);
}

#[test]
fn a_batch_that_has_been_given_room_keeps_the_pool_from_being_idle() {
    let pool = crate::support::bounded(1, 0).build().unwrap();
    let gate = occupy(&pool, 1);
    let mut batch = tokio_test::task::spawn(pool.invoke_all([|| (); 3]));
    assert!(batch.poll().is_pending());
    gate.open();
    crate::support::until(|| batch.is_woken());
    let mut idle = tokio_test::task::spawn(pool.idle());
    assert!(idle.poll().is_pending());
    futures::executor::block_on(futures::future::join(batch, idle));
}
