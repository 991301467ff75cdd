//! Tenants. Their shares of time are tested on the scheduler, under a manual clock.

use std::convert::Infallible;
use std::time::Duration;

use coremax::{
    JoinError, JoinErrorKind, Pool, RejectionPolicy, TaskOptions, TaskSet, TenantLimits,
    WorkerLocal,
};
use futures::{FutureExt, StreamExt};

use crate::support::*;

fn of(pool: &Pool, tenant: &str) -> Pool {
    pool.with(TaskOptions::new().tenant(tenant))
}

/// Each tenant's name, and its running and queued tasks.
fn tenants(pool: &Pool) -> Vec<(String, usize, usize)> {
    let metrics = pool.metrics();
    let tenants = metrics.tenants().iter();
    let mut tenants =
        Vec::from_iter(tenants.map(|t| (t.key().to_string(), t.running(), t.queued())));
    tenants.sort();
    tenants
}

fn one_at_a_time() -> TenantLimits {
    TenantLimits::new().max_running(1)
}

/// Submits tasks until one is refused, and returns how many got in.
fn fill(pool: &Pool) -> usize {
    std::iter::from_fn(|| pool.try_submit(|| ()).ok()).count()
}

#[test]
fn a_newcomer_does_not_wait_behind_a_backlog() {
    let (pool, journal) = (Pool::single(), Journal::default());
    let gate = occupy(&of(&pool, "noisy"), 1);
    (0..10).for_each(|_| of(&pool, "noisy").execute(journal.note("noisy")).unwrap());
    of(&pool, "light").execute(journal.note("light")).unwrap();
    // The backlog's tenant is charged for this time.
    until(|| pool.metrics().longest_waiting() > SOON);
    gate.open();
    finish(&pool);
    assert_eq!(journal.entries()[0], "light");
}

#[test]
fn a_tenant_alone_gets_every_thread_and_is_then_forgotten() {
    let pool = bounded(3, 0).build().unwrap();
    let gate = occupy(&of(&pool, "a"), 3);
    assert_eq!(tenants(&pool), [("a".into(), 3, 0)]);
    gate.open();
    until_eq(|| tenants(&pool), vec![]);
}

#[test]
fn the_order_applies_within_a_tenant() {
    let pool = bounded(1, 8).build().unwrap();
    let (gate, journal, view) = (occupy(&pool, 1), Journal::default(), of(&pool, "a"));
    for priority in [1, 3, 2] {
        view.task(journal.note(priority))
            .priority(priority)
            .execute()
            .unwrap();
    }
    gate.open();
    finish(&pool);
    assert_eq!(journal.entries(), [3, 2, 1]);
}

#[test]
fn limits_change_at_once_and_can_be_reset() {
    let pool = bounded(4, 64)
        .tenant_defaults(one_at_a_time())
        .build()
        .unwrap();
    let gate = Gate::default();
    (0..6).for_each(|_| of(&pool, "a").execute(gate.wait()).unwrap());
    assert_eq!(tenants(&pool), [("a".into(), 1, 5)]);
    assert_eq!(pool.metrics().threads(), 1);
    pool.set_tenant("a", TenantLimits::new().max_running(3));
    gate.await_arrivals(3);

    pool.reset_tenant("a");
    of(&pool, "a").execute(gate.wait()).unwrap();
    assert_eq!(tenants(&pool), [("a".into(), 3, 4)]);
    gate.open();
    assert_eq!(finish(&pool).succeeded(), 7);
}

#[test]
fn the_default_caps_spare_tasks_with_no_tenant() {
    let pool = bounded(2, 4)
        .tenant_defaults(one_at_a_time().max_queued(1))
        .build()
        .unwrap();
    join(of(&pool, "a").submit(|| ())).unwrap();
    let _gate = occupy(&pool, 2);
    assert_eq!((fill(&of(&pool, "a")), fill(&pool)), (1, 3));
}

#[test]
fn a_tenant_takes_a_slot_only_while_it_holds_fewer_than_are_free() {
    let pool = bounded(1, 16).build().unwrap();
    let _gate = occupy(&pool, 1);
    let taken = ["a", "b", "c", "d", "e", "f"].map(|name| fill(&of(&pool, name)));
    assert_eq!(taken, [8, 4, 2, 1, 1, 0]);
}

#[test]
fn its_waiting_callers_do_not_hold_up_the_others() {
    let pool = bounded(1, 4).build().unwrap();
    let gate = occupy(&pool, 1);
    let handles = [(); 5].map(|()| of(&pool, "noisy").enqueue(|| ()));
    assert_eq!(pool.metrics().waiting_for_room(), 3);
    let others = [of(&pool, "light"), pool.clone()].map(|pool| pool.try_submit(|| ()).unwrap());
    gate.open();
    handles
        .into_iter()
        .chain(others)
        .for_each(|handle| join(handle).unwrap());
}

#[test]
fn a_permit_counts_as_a_slot_of_its_tenant() {
    let pool = bounded(1, 4).build().unwrap();
    let (_gate, view) = (occupy(&pool, 1), of(&pool, "a"));
    let permits = [(); 2].map(|()| view.reserve().now_or_never().unwrap().unwrap());
    let mut third = view.reserve();
    assert!((&mut third).now_or_never().is_none());
    drop(permits);
    assert!(third.now_or_never().is_some());
}

#[test]
fn discard_oldest_evicts_only_its_own() {
    let pool = bounded(1, 2)
        .rejection(RejectionPolicy::DiscardOldest)
        .build()
        .unwrap();
    let gate = occupy(&pool, 1);
    let [other, old, new, outsider] =
        ["a", "b", "b", "c"].map(|name| of(&pool, name).submit(|| ()));
    for lost in [old, outsider] {
        assert_eq!(join(lost).unwrap_err().kind(), JoinErrorKind::Discarded);
    }
    gate.open();
    [other, new]
        .into_iter()
        .for_each(|kept| join(kept).unwrap());
}

#[test]
fn no_policy_passes_a_cap() {
    for policy in [RejectionPolicy::CallerRuns, RejectionPolicy::NewThread] {
        let pool = bounded(1, 0)
            .rejection(policy)
            .tenant_defaults(one_at_a_time());
        let pool = pool.build().unwrap();
        let _gate = occupy(&of(&pool, "a"), 1);
        let refused = error_now(of(&pool, "a").submit(|| ()));
        assert_eq!(refused.kind(), JoinErrorKind::Rejected);
        join(of(&pool, "b").submit(|| ())).unwrap();
    }
}

#[test]
fn a_capped_task_can_join_another_of_its_tenant() {
    let pool = bounded(2, 8)
        .tenant_defaults(one_at_a_time())
        .build()
        .unwrap();
    let (outer, inner) = (of(&pool, "a"), of(&pool, "a"));
    let joined = outer.submit(move || inner.submit(|| 7).blocking_join().unwrap());
    assert_eq!(join(joined).unwrap(), 7);
}

#[test]
fn a_larger_pool_does_not_lift_a_cap_and_shutdown_runs_what_it_held() {
    let pool = bounded(1, 8)
        .tenant_defaults(one_at_a_time())
        .build()
        .unwrap();
    let gate = occupy(&of(&pool, "a"), 1);
    let others = Gate::default();
    ["a", "a", "b"]
        .iter()
        .for_each(|name| of(&pool, name).execute(others.wait()).unwrap());
    pool.resize(4, 4).unwrap();
    others.await_arrivals(1);
    assert_eq!(tenants(&pool), [("a".into(), 1, 2), ("b".into(), 1, 0)]);
    pool.shutdown();
    drop((gate, others));
    assert_eq!(finish(&pool).succeeded(), 4);
}

#[test]
fn a_later_tenant_or_key_leaves_the_other_as_it_was() {
    let pool = Pool::fixed(2);
    let base = pool.with(TaskOptions::new().tenant("a").serial(1));
    let gate = occupy(&base, 1);
    of(&base, "b").enqueue(|| ());
    base.task(|| ()).tenant("c").enqueue();
    base.with(TaskOptions::new().name("same keys"))
        .enqueue(|| ());

    let look = move || tenants(&pool);
    let seen = join(base.with(TaskOptions::new().serial(2)).submit(look));
    let expected = [("a".into(), 2, 1), ("b".into(), 0, 1), ("c".into(), 0, 1)];
    assert_eq!(seen.unwrap(), expected);
    gate.open();
    finish(&base);
}

#[tokio::test]
async fn every_entry_runs_as_the_views_tenant() {
    let pool = Pool::single();
    let view = of(&pool, "a");
    let look = move || assert_eq!(tenants(&pool), [("a".into(), 1, 0)]);

    view.run(look.clone()).await.unwrap();
    view.schedule(SOON, look.clone()).await.unwrap();
    view.reserve()
        .await
        .unwrap()
        .submit(look.clone())
        .await
        .unwrap();
    view.invoke_all([look.clone()])
        .await
        .into_iter()
        .for_each(Result::unwrap);
    let mut set = TaskSet::new(&view);
    set.submit(look.clone());
    set.join_next().await.unwrap().unwrap();

    let lease = view
        .lease(&WorkerLocal::new(|| Ok::<_, Infallible>(()), |_| true))
        .await;
    look();
    lease.unwrap().unwrap().finish().await.unwrap();

    let inner = look.clone();
    let stream = view.stream::<(), JoinError>(1, move |sender| {
        inner();
        sender.send(())
    });
    assert!(stream.all(async |item| item.is_ok()).await);

    let inner = look.clone();
    let job = view.schedule_with_fixed_delay(Duration::ZERO, SOON, move |tick| {
        inner();
        tick.stop();
    });
    job.start().await.unwrap();

    #[cfg(feature = "tower")]
    {
        let service = coremax::tower::BlockingService::new(&view, move |()| {
            look();
            Ok::<_, Infallible>(())
        });
        tower::ServiceExt::oneshot(service, ()).await.unwrap();
    }
}

#[cfg(feature = "rayon")]
#[test]
fn a_work_stealing_pool_keeps_to_a_cap() {
    let pool = bounded(2, 8).tenant_defaults(one_at_a_time());
    let pool = pool.build_work_stealing().unwrap();
    let gate = occupy(&of(&pool, "a"), 1);
    let held = of(&pool, "a").submit(|| ());
    join(of(&pool, "b").submit(|| ())).unwrap();
    assert!(!held.is_finished());
    gate.open();
    join(held).unwrap();
}

#[test]
#[should_panic = "weight is 0"]
fn a_weight_of_zero_panics() {
    let _ = TenantLimits::new().weight(0);
}

#[test]
#[should_panic = "max_running is 0"]
fn a_cap_of_zero_panics() {
    let _ = TenantLimits::new().max_running(0);
}

#[test]
fn a_chain_of_joins_back_to_a_capped_tenant_does_not_deadlock() {
    // With more threads, the task in the middle is on another one.
    for (threads, is_middle_elsewhere) in [(1, false), (2, true)] {
        let pool = Pool::fixed(threads);
        pool.set_tenant("a", TenantLimits::new().max_running(1));
        let (plain, started) = (pool.clone(), Counter::default());
        let outer = move || {
            let (capped, has_started) = (plain.clone(), started.calls());
            let middle = plain.submit(move || {
                has_started();
                capped.task(|| 7).tenant("a").submit().blocking_join()
            });
            until(|| !is_middle_elsewhere || started.get() == 1);
            middle.blocking_join()
        };
        let outcome = join(pool.task(outer).tenant("a").submit());
        assert_eq!(outcome.unwrap().unwrap().unwrap(), 7);
    }
}
