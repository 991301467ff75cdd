//! `invoke_all`, `invoke_any` and their timed forms.

use std::time::Duration;

use coremax::{
    CancelToken, Failure, InvokeAnyErrorKind, JoinErrorKind, Pool, RejectionPolicy, cancellable,
};
use futures::executor::block_on;
use tokio_test::{assert_pending, assert_ready, task};

use crate::support::{Counter, HOUR, SOON, bounded, finish, occupy, until};

type Attempt = Result<u32, &'static str>;

#[test]
fn all_keeps_input_order_and_goes_on_after_a_failure() {
    let tasks = (0..100).map(|n| move || if n == 3 { panic!("three") } else { n });
    let results = block_on(Pool::fixed(4).invoke_all(tasks));
    assert_eq!(results.len(), 100);
    for (n, result) in results.into_iter().enumerate() {
        assert_eq!(result.ok(), (n != 3).then_some(n));
    }
}

#[test]
fn a_batch_waits_for_room_one_task_at_a_time() {
    let pool = bounded(1, 1)
        .rejection(RejectionPolicy::Discard)
        .build()
        .unwrap();
    let gate = occupy(&pool, 1);
    let mut all = task::spawn(pool.invoke_all((0..500).map(|n| move || n)));
    assert_eq!(pool.metrics().submitted(), 1, "the future is lazy");
    assert_pending!(all.poll());
    assert_eq!(
        (pool.metrics().queued(), pool.metrics().waiting_for_room()),
        (1, 1)
    );
    gate.open();
    until(|| all.is_woken());
    assert_eq!(block_on(all).into_iter().flatten().count(), 500);
}

#[test]
fn dropping_a_batch_cancels_it_and_frees_its_captures() {
    let (pool, drops) = (bounded(1, 2).build().unwrap(), Counter::default());
    let gate = occupy(&pool, 1);
    let tasks = || {
        (0..5)
            .map(|_| drops.drops())
            .map(|capture| move || Ok::<_, ()>(capture))
    };
    assert_pending!(task::spawn(pool.invoke_all(tasks())).poll());
    assert_pending!(task::spawn(pool.invoke_any(tasks())).poll());
    let metrics = pool.metrics();
    assert_eq!(
        (drops.get(), metrics.queued(), metrics.waiting_for_room()),
        (10, 0, 0)
    );
    gate.open();
    assert_eq!(finish(&pool).completed(), 1);
}

#[test]
fn nothing_starts_after_the_time_is_up() {
    let pool = bounded(1, 0)
        .rejection(RejectionPolicy::CallerRuns)
        .build()
        .unwrap();
    let runs = Counter::default();
    let mut results = block_on(pool.invoke_all_timeout(vec![runs.calls(); 3], Duration::ZERO));
    let gate = occupy(&pool, 1);
    results.extend(block_on(
        pool.invoke_all_timeout(vec![runs.calls(); 3], SOON),
    ));
    gate.open();
    finish(&pool);
    assert_eq!((results.len(), runs.get()), (6, 0));
    for error in results.into_iter().map(Result::unwrap_err) {
        assert_eq!(
            (error.kind(), error.started()),
            (JoinErrorKind::TimedOut, false)
        );
    }
}

#[test]
fn any_takes_the_first_success_and_cancels_the_rest() {
    let pool = Pool::fixed(4);
    let attempts: [fn(&CancelToken) -> Attempt; 4] = [
        |token| token.sleep(HOUR).map(|()| 0).map_err(|_| "cancelled"),
        |_| Err("failed"),
        |_| panic!("panicked"),
        |_| Ok(4),
    ];
    assert_eq!(
        block_on(pool.invoke_any(attempts.map(cancellable))).unwrap(),
        4
    );
    assert!(finish(&pool).failed(JoinErrorKind::Cancelled) >= 1);
}

#[test]
fn any_gives_every_failure_in_input_order() {
    let attempts: [fn() -> Attempt; 3] = [|| Err("a"), || panic!("b"), || Err("c")];
    let error = block_on(Pool::fixed(3).invoke_any(attempts)).unwrap_err();
    assert_eq!(error.kind(), InvokeAnyErrorKind::AllFailed);
    assert!(matches!(
        &error.into_failures()[..],
        [Failure::Returned("a"), Failure::Join(b), Failure::Returned("c")] if b.is_panic()
    ));
}

#[test]
fn timed_any_has_a_failure_for_each_task() {
    let pool = bounded(1, 1).build().unwrap();
    let _gate = occupy(&pool, 1);
    let error = block_on(pool.invoke_any_timeout([|| Attempt::Ok(1); 4], SOON)).unwrap_err();
    assert_eq!(error.kind(), InvokeAnyErrorKind::TimedOut);
    let timed_out = |f: &&_| matches!(f, Failure::Join(e) if e.kind() == JoinErrorKind::TimedOut);
    assert_eq!(error.into_failures().iter().filter(timed_out).count(), 4);
}

#[test]
fn empty_batches_answer_at_once() {
    let pool = Pool::fixed(1);
    let none: [fn() -> Attempt; 0] = [];
    assert!(assert_ready!(task::spawn(pool.invoke_all(none)).poll()).is_empty());
    let error = assert_ready!(task::spawn(pool.invoke_any(none)).poll()).unwrap_err();
    assert_eq!(error.kind(), InvokeAnyErrorKind::Empty);
}

#[test]
fn p1_shutdown_ends_a_batch_that_is_waiting_for_room() {
    let pool = bounded(1, 0).build().unwrap();
    let _gate = occupy(&pool, 1);
    let mut all = task::spawn(pool.invoke_all([|| (); 3]));
    assert_pending!(all.poll());
    pool.shutdown();
    assert!(all.is_woken());
    let kinds = assert_ready!(all.poll())
        .into_iter()
        .map(|result| result.unwrap_err().kind());
    assert_eq!(Vec::from_iter(kinds), [JoinErrorKind::Shutdown; 3]);
}
