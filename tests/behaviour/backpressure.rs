//! Waiting for room: `run`, `try_run`, `reserve` and permits.

use coremax::{JoinErrorKind, Pool, RejectReason, RejectionPolicy};
use futures::executor::block_on;
use tokio_test::{assert_pending, assert_ready_err, assert_ready_ok, task};

use crate::support::{
    Counter, Gate, Journal, SOON, bounded, error_now, finish, join, occupy, until, until_eq,
};

#[test]
fn waiters_are_served_first_come_first_served() {
    let (pool, journal) = (bounded(1, 1).build().unwrap(), Journal::default());
    let gate = occupy(&pool, 1);
    let mut runs = Vec::from_iter((0..20).map(|n| task::spawn(pool.run(journal.note(n)))));
    runs.iter_mut().for_each(|run| assert_pending!(run.poll()));
    assert_eq!(
        (pool.metrics().queued(), pool.metrics().waiting_for_room()),
        (1, 19)
    );
    gate.open();
    for run in &mut runs {
        until(|| run.is_woken());
        assert_ready_ok!(run.poll());
    }
    assert_eq!(journal.entries(), Vec::from_iter(0..20));
}

#[test]
fn a_newcomer_cannot_take_the_room_of_a_woken_waiter() {
    let pool = bounded(1, 0).build().unwrap();
    let held = block_on(pool.reserve()).unwrap();
    let mut waiter = task::spawn(pool.reserve());
    assert_pending!(waiter.poll());
    drop(held);
    assert!(waiter.is_woken());
    assert_eq!(
        pool.try_submit(|| ()).unwrap_err().reason(),
        RejectReason::Full
    );
    assert_eq!(
        join(assert_ready_ok!(waiter.poll()).submit(|| 1)).unwrap(),
        1
    );
}

#[test]
fn a_dropped_waiter_passes_its_turn_on() {
    let pool = bounded(1, 0).build().unwrap();
    let held = block_on(pool.reserve()).unwrap();
    let mut waiters = [(); 4].map(|()| task::spawn(pool.reserve()));
    waiters
        .iter_mut()
        .for_each(|waiter| assert_pending!(waiter.poll()));
    let [still_waiting, granted, mut next, last] = waiters;
    drop(still_waiting);
    assert!(!granted.is_woken());
    drop(held);
    assert!(granted.is_woken() && !next.is_woken());
    drop(granted);
    assert!(next.is_woken());
    let _permit = assert_ready_ok!(next.poll());
    assert!(!last.is_woken());
}

#[test]
fn lazy_calls_ignore_the_policy() {
    let pool = bounded(1, 0)
        .rejection(RejectionPolicy::CallerRuns)
        .build()
        .unwrap();
    let _gate = occupy(&pool, 1);
    let error = assert_ready_err!(task::spawn(pool.try_run(|| ())).poll());
    assert_eq!(error.rejected().unwrap().reason(), RejectReason::Full);
    assert_pending!(task::spawn(pool.run(|| ())).poll());
}

#[test]
fn past_max_waiters_the_refusal_is_immediate() {
    let pool = bounded(1, 0).max_waiters(2).build().unwrap();
    let _gate = occupy(&pool, 1);
    let (mut run, mut reserve) = (task::spawn(pool.run(|| ())), task::spawn(pool.reserve()));
    assert_pending!(run.poll());
    assert_pending!(reserve.poll());
    let rejected = assert_ready_err!(task::spawn(pool.reserve()).poll());
    assert_eq!(
        (rejected.reason(), rejected.waiting_for_room()),
        (RejectReason::Full, 2)
    );
    let error = assert_ready_err!(task::spawn(pool.run(|| ())).poll());
    assert_eq!(error.kind(), JoinErrorKind::Rejected);
    drop(run);
    assert_pending!(task::spawn(pool.reserve()).poll());
}

#[test]
fn permits_survive_a_resize_without_breaking_the_new_maximum() {
    let (pool, gate) = (bounded(3, 0).build().unwrap(), Gate::default());
    let permits = [(); 3].map(|()| block_on(pool.reserve()).unwrap());
    pool.resize(1, 1).unwrap();
    let handles = permits.map(|permit| permit.submit(gate.wait()));
    gate.open();
    handles.into_iter().for_each(|handle| join(handle).unwrap());
    assert_eq!(finish(&pool).largest_threads(), 1);
}

#[test]
fn growing_the_pool_admits_waiters() {
    let pool = bounded(1, 0).build().unwrap();
    let _gate = occupy(&pool, 1);
    let mut run = task::spawn(pool.run(|| 5));
    assert_pending!(run.poll());
    pool.resize(2, 2).unwrap();
    until(|| run.is_woken());
    assert_eq!(assert_ready_ok!(run.poll()), 5);
}

#[test]
fn shutdown_refuses_waiters_and_does_not_wait_for_permits() {
    let pool = bounded(1, 0).build().unwrap();
    let permit = block_on(pool.reserve()).unwrap();
    let (mut run, mut reserve) = (task::spawn(pool.run(|| ())), task::spawn(pool.reserve()));
    assert_pending!(run.poll());
    assert_pending!(reserve.poll());
    finish(&pool);
    assert!(run.is_woken() && reserve.is_woken());
    assert_eq!(
        assert_ready_err!(run.poll()).kind(),
        JoinErrorKind::Shutdown
    );
    assert_eq!(
        assert_ready_err!(reserve.poll()).reason(),
        RejectReason::Shutdown
    );
    assert_eq!(
        error_now(permit.submit(|| ())).kind(),
        JoinErrorKind::Shutdown
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_gets_through_a_small_pool_within_its_bounds() {
    let pool = bounded(2, 2).build().unwrap();
    let caller = |pool: Pool| async move {
        for _ in 0..100 {
            let inner = pool.clone();
            assert!(pool.run(move || inner.metrics().queued()).await.unwrap() <= 2);
        }
    };
    let callers = Vec::from_iter((0..32).map(|_| tokio::spawn(caller(pool.clone()))));
    futures::future::try_join_all(callers).await.unwrap();
    until_eq(|| pool.metrics().succeeded(), 3_200);
    assert_eq!(finish(&pool).largest_threads(), 2);
}

#[tokio::test]
async fn an_endless_stream_is_read_only_as_fast_as_it_is_mapped() {
    use futures::{StreamExt, stream};
    const IN_FLIGHT: usize = 8;
    let (pool, pulled) = (Pool::fixed(2), Counter::default());
    let endless = stream::repeat_with(|| pulled.add());
    let mut doubled = endless.map(|n| pool.run(move || 2 * n)).buffered(IN_FLIGHT);
    for n in 1..=5_000 {
        assert_eq!(doubled.next().await.unwrap().unwrap(), 2 * n);
        assert!(pulled.get() <= n + IN_FLIGHT);
    }
    drop(doubled);
    assert!(finish(&pool).submitted() <= 5_000 + IN_FLIGHT as u64);
}

#[test]
fn waiters_follow_the_order_of_priority() {
    let pool = bounded(1, 0).build().unwrap();
    let (gate, journal) = (occupy(&pool, 1), Journal::default());
    let mut runs =
        [('a', 0), ('b', -1), ('c', 100), ('d', 0), ('e', 100)].map(|(letter, priority)| {
            task::spawn(pool.task(journal.note(letter)).priority(priority).run())
        });
    runs.iter_mut().for_each(|run| assert_pending!(run.poll()));
    // A `reserve` has the default priority.
    let mut reserve = task::spawn(pool.reserve());
    assert_pending!(reserve.poll());
    gate.open();
    until(|| reserve.is_woken());
    assert_eq!(String::from_iter(journal.entries()), "cead");
    drop(reserve);
    until_eq(|| String::from_iter(journal.entries()), "ceadb".into());
}

#[test]
fn a_periodic_job_that_overruns_keeps_no_waiter_out() {
    for slots in [0, 1] {
        let pool = bounded(1, slots).build().unwrap();
        // Each run takes longer than the period, so the next is always due.
        let period = std::time::Duration::from_nanos(1);
        let jobs = [(); 3].map(|()| pool.schedule_at_fixed_rate(SOON, period, |_| ()).start());
        until(|| pool.metrics().completed() > 10);
        block_on(pool.run(|| ())).unwrap();
        join(block_on(pool.reserve()).unwrap().submit(|| ())).unwrap();
        assert!(
            block_on(pool.invoke_all([|| (); 3]))
                .iter()
                .all(Result::is_ok)
        );
        assert!(jobs.iter().all(|job| !job.is_finished()));
        finish(&pool);
    }
}

#[test]
fn a_refused_reserve_is_counted_and_reported() {
    let reasons = Journal::default();
    let shared = reasons.clone();
    let pool = bounded(1, 0)
        .max_waiters(0)
        .on_reject(move |rejected| shared.push(rejected.reason()));
    let pool = pool.build().unwrap();
    let _permit = block_on(pool.reserve()).unwrap();
    block_on(pool.reserve()).unwrap_err();
    pool.shutdown();
    block_on(pool.reserve()).unwrap_err();
    let metrics = finish(&pool);
    let failed =
        [JoinErrorKind::Rejected, JoinErrorKind::Shutdown].map(|kind| metrics.failed(kind));
    assert_eq!(failed, [1, 1]);
    assert_eq!(
        reasons.entries(),
        [RejectReason::Full, RejectReason::Shutdown]
    );
}
