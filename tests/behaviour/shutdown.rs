//! Shutdown and termination.

use std::cell::RefCell;

use coremax::{CancelOutcome, JoinErrorKind, Pool, State, TaskSet, cancellable};
use futures::executor::block_on;
use tokio_test::{assert_pending, assert_ready, task};

use crate::support::{
    Counter, Gate, HOUR, Journal, OnDrop, SOON, error_now, finish, join, occupy, until,
};

#[test]
fn shutdown_takes_effect_at_the_call_and_finishes_accepted_work() {
    let (pool, runs) = (Pool::fixed(1), Counter::default());
    let gate = occupy(&pool, 1);
    (0..10).for_each(|_| pool.execute(runs.calls()).unwrap());
    let mut termination = task::spawn(pool.shutdown());
    assert_eq!(pool.state(), State::Shutdown);
    assert_pending!(termination.poll());
    gate.open();
    until(|| termination.is_woken());
    assert_ready!(termination.poll());
    assert_eq!((runs.get(), pool.is_terminated()), (10, true));
}

#[test]
fn an_unused_pool_has_terminated_when_shutdown_returns() {
    let hook = Counter::default();
    let pool = Pool::builder().on_terminated(hook.calls()).build().unwrap();
    pool.shutdown();
    assert_eq!((pool.state(), hook.get()), (State::Terminated, 1));
    assert!(pool.shutdown_now().is_empty());
    assert_eq!((pool.state(), hook.get()), (State::Terminated, 1));
}

#[test]
fn shutdown_now_with_two_workers_and_five_tasks_hands_back_three() {
    let (pool, gate) = (Pool::fixed(2), Gate::default());
    let [a, b, queued @ ..] = [(); 5].map(|()| pool.submit(gate.wait()));
    gate.await_arrivals(2);
    let unstarted = pool.shutdown_now();
    assert_eq!((unstarted.len(), pool.state()), (3, State::Stop));
    for error in [a, b].map(error_now) {
        assert_eq!(
            (error.kind(), error.started()),
            (JoinErrorKind::Shutdown, true)
        );
    }
    assert!(queued.iter().all(|handle| !handle.is_finished()));
    drop(unstarted);
    for error in queued.map(error_now) {
        assert_eq!(
            (error.kind(), error.started()),
            (JoinErrorKind::Shutdown, false)
        );
    }
    gate.open();
    assert_eq!(finish(&pool).completed(), 2);
}

#[test]
fn unstarted_tasks_come_back_in_order_and_can_be_run_or_cancelled() {
    let pool = Pool::builder().core_threads(1).build().unwrap();
    let (gate, journal) = (occupy(&pool, 1), Journal::default());
    let handles = [
        pool.schedule(2 * HOUR, journal.note("later")),
        pool.schedule(HOUR, journal.note("sooner")),
        pool.submit(journal.note("plain")),
        pool.task(journal.note("urgent")).priority(1).submit(),
    ];
    let cancelled = pool.submit(journal.note("cancelled"));
    let periodic = pool.schedule_at_fixed_rate(HOUR, HOUR, |_| ()).start();
    let unstarted = pool.shutdown_now();
    assert_eq!(error_now(periodic).kind(), JoinErrorKind::Shutdown);
    assert_eq!(cancelled.cancel(), CancelOutcome::BeforeStart);
    unstarted.into_iter().for_each(|task| task.run());

    assert_eq!(journal.entries(), ["urgent", "plain", "sooner", "later"]);
    handles.into_iter().for_each(|handle| join(handle).unwrap());
    gate.open();
    assert_eq!(finish(&pool).failed(JoinErrorKind::Shutdown), 7);
}

#[test]
#[cfg_attr(
    windows,
    ignore = "no thread can start there while a thread-local's destructor blocks"
)]
fn termination_waits_for_the_thread_locals_of_a_retired_thread() {
    thread_local!(static LOCAL: RefCell<Option<OnDrop>> = const { RefCell::new(None) });
    let (destructor, journal) = (Gate::default(), Journal::default());
    let pool = Pool::builder().core_threads(0).keep_alive(SOON);
    let pool = pool
        .on_terminated(journal.note("terminated"))
        .build()
        .unwrap();
    let (wait, dropped) = (destructor.wait(), journal.note("dropped"));
    pool.execute(|| LOCAL.set(Some(OnDrop::new(move || (wait(), dropped()).1))))
        .unwrap();
    destructor.await_arrivals(1);

    pool.shutdown();
    assert_eq!(pool.state(), State::Tidying);
    assert!(!block_on(pool.await_termination_timeout(SOON)));
    destructor.open();
    pool.await_termination().blocking_wait();
    assert_eq!(journal.entries(), ["dropped", "terminated"]);
}

#[test]
fn waiting_for_termination_starts_no_shutdown() {
    let pool = Pool::fixed(1);
    let mut wait = task::spawn(pool.await_termination_timeout(SOON));
    while wait.poll().is_pending() {
        until(|| wait.is_woken());
    }
    assert_eq!(pool.state(), State::Running);
}

#[test]
fn shutdown_timeout_reports_what_it_cut_short() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let wait = gate.wait();
    let running = pool.submit(cancellable(move |token| (wait(), token.sleep(HOUR))));
    let queued = [pool.submit(|| ()), pool.submit(|| ())];
    gate.await_arrivals(1);
    gate.open();
    let deadline = pool.shutdown_timeout(SOON);
    assert!(pool.is_shutdown());
    let report = block_on(deadline);
    assert_eq!(
        (report.terminated, report.never_started, report.interrupted),
        (false, 2, 1)
    );
    assert_eq!(error_now(running).kind(), JoinErrorKind::Shutdown);
    assert_eq!(
        queued.map(|handle| error_now(handle).kind()),
        [JoinErrorKind::Shutdown; 2]
    );
    finish(&pool);
}

#[test]
fn shutdown_timeout_answers_as_soon_as_the_pool_has_terminated() {
    let pool = Pool::fixed(2);
    (0..100).for_each(|_| pool.execute(|| ()).unwrap());
    let report = block_on(pool.shutdown_timeout(HOUR));
    assert_eq!(
        (report.terminated, report.never_started, report.interrupted),
        (true, 0, 0)
    );
}

#[tokio::test]
async fn p2_dropping_the_last_clone_in_async_code_shuts_down_without_waiting() {
    let pool = Pool::fixed(1);
    let (gate, queued, termination) = (
        occupy(&pool, 1),
        pool.submit(|| 1),
        pool.await_termination(),
    );
    drop(pool);
    gate.open();
    termination.blocking_wait();
    assert_eq!(join(queued).unwrap(), 1);
}

#[test]
fn a_task_may_hold_the_last_clone() {
    let pool = Pool::fixed(1);
    let (gate, termination, inner) = (occupy(&pool, 1), pool.await_termination(), pool.clone());
    let handle = pool.submit(move || inner.is_shutdown());
    drop((pool, gate));
    termination.blocking_wait();
    assert!(!join(handle).unwrap());
}

#[test]
fn lazy_futures_permits_and_sets_keep_the_pool_open() {
    let (run, all, reserve, mut set) = (
        Pool::fixed(1).run(|| 1),
        Pool::fixed(1).invoke_all([|| 2]),
        Pool::fixed(1).reserve(),
        TaskSet::new(&Pool::fixed(1)),
    );
    set.submit(|| 4);
    assert_eq!(block_on(run).unwrap(), 1);
    assert_eq!(block_on(all).remove(0).unwrap(), 2);
    assert_eq!(join(block_on(reserve).unwrap().submit(|| 3)).unwrap(), 3);
    assert_eq!(block_on(set.join_next()).unwrap().unwrap(), 4);
}
