//! What `drain_on_shutdown` keeps. Each test runs on both kinds of pool.

use std::thread;
use std::time::Duration;

use coremax::{Builder, JoinErrorKind, Pool, RejectReason, RejectionPolicy};
use futures::FutureExt;

use crate::support::*;

fn draining(builder: impl Fn() -> Builder) -> impl Iterator<Item = Pool> {
    let pools = [
        builder().drain_on_shutdown(true).build(),
        #[cfg(feature = "rayon")]
        builder().drain_on_shutdown(true).build_work_stealing(),
    ];
    pools.into_iter().map(Result::unwrap)
}

/// A task that shuts its own pool down, and then calls `f`.
fn after_shutdown<R, F: FnOnce(&Pool) -> R>(pool: &Pool, f: F) -> impl FnOnce() -> R + use<R, F> {
    let pool = pool.clone();
    move || (pool.shutdown(), f(&pool)).1
}

#[test]
fn waiting_callers_keep_their_places_and_newcomers_are_refused() {
    for pool in draining(|| bounded(1, 2)) {
        let (gate, journal) = (occupy(&pool, 1), Journal::default());
        let runs = Vec::from_iter((0..20).map(|n| pending(pool.run(journal.note(n)))));
        let (unpolled, report) = (pool.run(|| ()), pool.shutdown_timeout(HOUR));
        assert_eq!(kind(resolve(unpolled)), JoinErrorKind::Shutdown);
        assert_eq!(
            error_now(pool.enqueue(|| ())).kind(),
            JoinErrorKind::Shutdown
        );
        assert_eq!(
            resolve(pool.reserve()).unwrap_err().reason(),
            RejectReason::Shutdown
        );
        gate.open();
        let report = resolve(report);
        assert_eq!((report.terminated, report.refused), (true, 0));
        runs.into_iter().for_each(|run| woken(run).unwrap());
        assert_eq!(journal.entries(), Vec::from_iter(0..20));
    }
}

#[test]
fn termination_waits_until_each_permit_is_used_or_dropped() {
    for pool in draining(|| bounded(1, 0)) {
        let held = resolve(pool.reserve()).unwrap();
        let [second, third, leaver] = [(); 3].map(|()| pending(pool.reserve()));
        let termination = pending(pool.shutdown());
        drop(leaver);
        join(held.submit(|| ())).unwrap();
        join(woken(second).unwrap().submit(|| ())).unwrap();
        let unused = woken(third).unwrap();
        assert!(!termination.is_woken());
        drop(unused);
        woken(termination);
    }
}

#[test]
fn a_batch_that_has_begun_submits_the_rest() {
    for pool in draining(|| bounded(1, 1)) {
        let gate = occupy(&pool, 1);
        let all = pending(pool.invoke_all([|| (); 10]));
        let any =
            pending(pool.invoke_any((0..10).map(|n| move || (n == 9).then_some(n).ok_or(()))));
        pool.shutdown();
        assert_eq!(
            kind(resolve(pool.invoke_all([|| ()])).remove(0)),
            JoinErrorKind::Shutdown
        );
        gate.open();
        let (all, any) = resolve(futures::future::join(all, any));
        assert!(all.iter().all(Result::is_ok));
        assert_eq!(any.unwrap(), 9);
        finish(&pool);
    }
}

#[tokio::test]
async fn a_batch_goes_on_after_the_pool_has_run_dry() {
    for pool in draining(|| bounded(1, 1_000)) {
        // tokio's budget ends the first poll early, so the batch has no place among the waiters.
        let mut all = pool.invoke_all([|| (); 500]);
        assert!((&mut all).now_or_never().is_none() && pool.metrics().submitted() < 500);
        pool.shutdown();
        resolve(pool.idle());
        let all = tokio::time::timeout(WATCHDOG, all).await.unwrap();
        assert!(all.iter().all(Result::is_ok));
        finish(&pool);
    }
}

#[test]
fn a_dropped_batch_does_not_hold_up_termination() {
    for pool in draining(|| bounded(1, 0)) {
        let gate = occupy(&pool, 1);
        let all = pending(pool.invoke_all([|| (); 3]));
        pool.shutdown();
        drop((all, gate));
        assert_eq!(finish(&pool).succeeded(), 1);
    }
}

#[cfg(feature = "tower")]
#[test]
fn a_tower_service_that_was_waiting_gets_one_call() {
    use tower::{Service, ServiceExt};
    for pool in draining(|| bounded(1, 0)) {
        let gate = occupy(&pool, 1);
        let mut service = coremax::tower::BlockingService::new(&pool, str::parse::<u32>);
        let ready = pending(service.ready());
        pool.shutdown();
        gate.open();
        assert_eq!(resolve(woken(ready).unwrap().call("7")).unwrap(), 7);
        assert!(resolve(service.ready()).is_err());
        finish(&pool);
    }
}

#[test]
fn the_wait_policy_keeps_its_tasks_and_its_limit() {
    for pool in draining(|| bounded(1, 0).rejection(RejectionPolicy::Wait(HOUR))) {
        let (gate, waiting) = (occupy(&pool, 1), pool.submit(|| ()));
        pool.shutdown();
        gate.open();
        join(waiting).unwrap();
        finish(&pool);
    }
    for pool in draining(|| bounded(1, 0).rejection(RejectionPolicy::Wait(SOON))) {
        let (_gate, waiting) = (occupy(&pool, 1), pool.submit(|| ()));
        pool.shutdown();
        assert_eq!(kind(join(waiting)), JoinErrorKind::Rejected);
    }
}

#[test]
fn a_worker_may_follow_up_by_every_entry() {
    for pool in draining(|| bounded(2, 4)) {
        let task = after_shutdown(&pool, |pool| {
            [
                join(pool.submit(|| ())).is_ok(),
                join(pool.enqueue(|| ())).is_ok(),
                join(pool.try_submit(|| ()).unwrap()).is_ok(),
                resolve(pool.run(|| ())).is_ok(),
                join(resolve(pool.reserve()).unwrap().submit(|| ())).is_ok(),
                resolve(pool.invoke_all([|| (); 20]))
                    .iter()
                    .all(Result::is_ok),
            ]
        });
        assert_eq!(join(pool.submit(task)).unwrap(), [true; 6]);
        finish(&pool);
    }
}

#[test]
fn a_task_outside_the_workers_may_follow_up_but_its_caller_may_not() {
    for policy in [RejectionPolicy::CallerRuns, RejectionPolicy::NewThread] {
        for pool in draining(|| bounded(1, 0).rejection(policy)) {
            let all_the_room = resolve(pool.reserve()).unwrap();
            let task = after_shutdown(&pool, |pool| {
                drop(all_the_room);
                // Gives the workers every chance to leave.
                (0..100).for_each(|_| thread::yield_now());
                join(pool.enqueue(|| 7))
            });
            assert_eq!(join(pool.submit(task)).unwrap().unwrap(), 7);
            assert_eq!(
                error_now(pool.enqueue(|| ())).kind(),
                JoinErrorKind::Shutdown
            );
            finish(&pool);
        }
    }
}

#[test]
fn follow_ups_need_the_option_and_must_come_from_the_same_pool() {
    let plain = Pool::fixed(1);
    let own = plain.submit(after_shutdown(&plain, |pool| pool.submit(|| ())));
    assert_eq!(
        error_now(join(own).unwrap()).kind(),
        JoinErrorKind::Shutdown
    );
    for (pool, other) in draining(|| bounded(1, 1)).zip(draining(|| bounded(1, 1))) {
        let _gate = occupy(&pool, 1);
        let foreign = other.submit(after_shutdown(&pool, |pool| pool.enqueue(|| ())));
        assert_eq!(
            error_now(join(foreign).unwrap()).kind(),
            JoinErrorKind::Shutdown
        );
    }
}

#[test]
fn a_scheduled_follow_up_obeys_the_rules_for_delayed_tasks() {
    for (runs_delayed, delay) in [(false, HOUR), (true, SOON)] {
        for pool in draining(|| bounded(1, 1).run_delayed_after_shutdown(runs_delayed)) {
            let task = after_shutdown(&pool, move |pool| {
                let job = pool.schedule_at_fixed_rate(Duration::ZERO, SOON, |_| ());
                [
                    pool.schedule(Duration::ZERO, || ()),
                    pool.schedule(delay, || ()),
                    job.start(),
                ]
            });
            let ran = join(pool.submit(task))
                .unwrap()
                .map(|handle| join(handle).is_ok());
            assert_eq!(ran, [true, runs_delayed, false]);
            finish(&pool);
        }
    }
}

#[test]
fn shutdown_now_ends_the_drain() {
    for pool in draining(|| bounded(1, 1)) {
        let (gate, inner) = (Gate::default(), pool.clone());
        let (wait, follow_ups) = (gate.wait(), Journal::default());
        let journal = follow_ups.clone();
        pool.enqueue(move || (wait(), journal.push(inner.execute(|| ()).is_ok())));
        gate.await_arrivals(1);
        let permit = resolve(pool.reserve()).unwrap();
        let (run, reserve) = (pending(pool.run(|| ())), pending(pool.reserve()));
        let (all, enqueued) = (pending(pool.invoke_all([|| (); 3])), pool.enqueue(|| ()));
        pool.shutdown();
        let unstarted = Vec::from_iter(pool.shutdown_now().iter().map(|task| task.id()));
        assert_eq!(unstarted, [enqueued.id()]);
        assert_eq!(kind(woken(run)), JoinErrorKind::Shutdown);
        assert_eq!(woken(reserve).unwrap_err().reason(), RejectReason::Shutdown);
        assert!(woken(all).iter().all(Result::is_err));
        assert_eq!(
            error_now(permit.submit(|| ())).kind(),
            JoinErrorKind::Shutdown
        );
        gate.open();
        finish(&pool);
        assert_eq!(follow_ups.entries(), [false]);
    }
}

#[test]
fn after_shutdown_now_a_forgotten_batch_or_permit_does_not_hold_up_termination() {
    for pool in draining(|| bounded(1, 0)) {
        let _permit = resolve(pool.reserve()).unwrap();
        let all = pending(pool.invoke_all([|| (); 3]));
        drop(pool.shutdown_now());
        resolve(pool.await_termination());
        assert!(woken(all).iter().all(Result::is_err));
        finish(&pool);
    }
}

#[test]
fn the_report_counts_a_permit_that_used_up_the_grace_period() {
    let pool = Pool::builder().drain_on_shutdown(true).build().unwrap();
    let _permit = resolve(pool.reserve()).unwrap();
    let report = resolve(pool.shutdown_timeout(SOON));
    assert_eq!((report.terminated, report.refused), (false, 1));
}
