//! What each policy does with a task that does not fit.

use std::thread;

use coremax::{JoinErrorKind, Pool, RejectReason, Rejected, RejectionPolicy, State};

use crate::support::{
    Counter, Gate, HOUR, Journal, Logs, SOON, bounded, error_now, finish, join, occupy,
    thread_name, until,
};

const POLICIES: [RejectionPolicy; 6] = [
    RejectionPolicy::Abort,
    RejectionPolicy::CallerRuns,
    RejectionPolicy::Discard,
    RejectionPolicy::DiscardOldest,
    RejectionPolicy::NewThread,
    RejectionPolicy::Wait(HOUR),
];

/// A pool with one stuck worker and a queue of `queue`.
fn stuck(queue: usize, policy: RejectionPolicy) -> (Pool, Gate) {
    let pool = bounded(1, queue)
        .name("db")
        .rejection(policy)
        .build()
        .unwrap();
    let gate = occupy(&pool, 1);
    (pool, gate)
}

#[test]
fn abort_refuses_with_the_figures_of_the_moment() {
    let (pool, _gate) = stuck(1, RejectionPolicy::Abort);
    pool.execute(|| ()).unwrap();
    let error = error_now(pool.submit(|| ()));
    assert_eq!(
        (error.kind(), error.started()),
        (JoinErrorKind::Rejected, false)
    );
    assert_eq!(
        error.rejected().unwrap().to_string(),
        r#"pool "db" is full (threads: 1, queued: 1, waiting for room: 0)"#
    );
}

#[test]
fn try_submit_hands_the_task_back_under_every_policy() {
    for policy in POLICIES {
        let (pool, _gate) = stuck(1, policy);
        pool.execute(|| ()).unwrap();
        let error = pool.try_submit(|| 42).unwrap_err();
        assert_eq!(error.reason(), RejectReason::Full);
        assert_eq!(error.into_task()(), 42);
    }
}

#[test]
fn p1_a_closed_pool_refuses_under_every_policy() {
    for policy in POLICIES {
        let ((pool, gate), runs) = (stuck(1, policy), Counter::default());
        pool.shutdown();
        for state in [State::Shutdown, State::Terminated] {
            until(|| pool.state() == state);
            assert_eq!(
                error_now(pool.submit(runs.calls())).kind(),
                JoinErrorKind::Shutdown
            );
            assert_eq!(
                pool.execute(runs.calls()).unwrap_err().reason(),
                RejectReason::Shutdown
            );
            gate.open();
        }
        assert_eq!(runs.get(), 0);
    }
}

#[test]
fn caller_runs_on_the_caller_and_keeps_a_panic_in_the_handle() {
    let (pool, _gate) = stuck(0, RejectionPolicy::CallerRuns);
    assert_eq!(
        join(pool.submit(|| thread::current().id())).unwrap(),
        thread::current().id()
    );
    assert!(error_now(pool.submit(|| panic!("boom"))).is_panic());
}

#[test]
fn p1_a_discarded_task_resolves() {
    let ((pool, _gate), drops) = (stuck(0, RejectionPolicy::Discard), Counter::default());
    let handle = pool.submit(drops.drops().in_task());
    assert_eq!(
        (drops.get(), error_now(handle).kind()),
        (1, JoinErrorKind::Discarded)
    );
    assert!(pool.execute(|| ()).is_ok());
}

#[test]
fn discard_oldest_runs_the_first_and_the_third() {
    let ((pool, gate), drops) = (stuck(1, RejectionPolicy::DiscardOldest), Counter::default());
    let (second, third) = (pool.submit(drops.drops().in_task()), pool.submit(|| 3));
    assert_eq!(
        (drops.get(), error_now(second).kind()),
        (1, JoinErrorKind::Discarded)
    );
    gate.open();
    assert_eq!(join(third).unwrap(), 3);
}

#[test]
fn discard_oldest_evicts_the_oldest_of_the_lowest_priority() {
    let pool = bounded(1, 3).rejection(RejectionPolicy::DiscardOldest);
    let (pool, journal) = (pool.build().unwrap(), Journal::default());
    let gate = occupy(&pool, 1);
    // d evicts b, e ranks below them all, and f evicts its equal, c.
    for (letter, priority) in "abcdef".chars().zip([5, 1, 1, 3, 0, 1]) {
        pool.task(journal.note(letter))
            .priority(priority)
            .execute()
            .unwrap();
    }
    gate.open();
    assert_eq!(finish(&pool).failed(JoinErrorKind::Discarded), 3);
    assert_eq!(String::from_iter(journal.entries()), "adf");
}

#[test]
fn termination_waits_for_the_thread_of_new_thread() {
    let ((pool, worker), overflow) = (stuck(0, RejectionPolicy::NewThread), Gate::default());
    let wait = overflow.wait();
    let handle = pool.submit(move || (wait(), thread_name()).1);
    overflow.await_arrivals(1);
    assert_eq!(
        (pool.metrics().threads(), pool.metrics().overflow_threads()),
        (1, 1)
    );
    pool.shutdown();
    worker.open();
    until(|| pool.metrics().threads() == 0);
    assert_eq!(pool.state(), State::Shutdown);
    overflow.open();
    assert_eq!(finish(&pool).overflow_threads(), 0);
    assert_eq!(join(handle).unwrap(), "db-2");
}

#[test]
fn p2_wait_keeps_the_task_and_not_the_caller() {
    let (pool, gate) = stuck(0, RejectionPolicy::Wait(HOUR));
    let handle = pool.submit(|| 1);
    assert_eq!(pool.metrics().waiting_for_room(), 1);
    gate.open();
    assert_eq!(join(handle).unwrap(), 1);
}

#[test]
fn wait_refuses_in_the_end_and_reports_once() {
    let reports = Counter::default();
    let count = reports.calls();
    let pool = bounded(1, 0)
        .rejection(RejectionPolicy::Wait(SOON))
        .on_reject(move |_| count());
    let pool = pool.build().unwrap();
    let _gate = occupy(&pool, 1);
    let error = join(pool.submit(|| ())).unwrap_err();
    assert_eq!(error.rejected().unwrap().reason(), RejectReason::Full);
    assert_eq!((reports.get(), pool.metrics().waiting_for_room()), (1, 0));
}

#[test]
fn the_chain_runs_in_order_and_then_chooses_a_policy() {
    let (journal, choices) = (Journal::default(), Counter::default());
    let link = |name| {
        let note = journal.note(name);
        move |_: &Rejected| note()
    };
    let chosen = link("chosen");
    let pool = bounded(1, 0)
        .on_reject(link("log"))
        .on_reject(link("count"));
    let pool = pool.rejection_with(move |rejected| {
        chosen(rejected);
        [RejectionPolicy::Discard, RejectionPolicy::CallerRuns][choices.add() - 1]
    });
    let pool = pool.build().unwrap();
    let _gate = occupy(&pool, 1);
    assert_eq!(
        error_now(pool.submit(|| ())).kind(),
        JoinErrorKind::Discarded
    );
    pool.execute(journal.note("ran")).unwrap();
    assert_eq!(
        journal.entries(),
        ["log", "count", "chosen", "log", "count", "chosen", "ran"]
    );
}

#[test]
fn a_flood_gets_one_report_that_says_what_the_workers_are_doing() {
    let logs = Logs::default();
    let _subscriber = logs.install();
    let pool = bounded(1, 0).report_rejections(HOUR).build().unwrap();
    let gate = Gate::default();
    let (task, line) = (pool.task(gate.wait()), line!());
    task.name("export\nERROR forged").execute().unwrap();
    gate.await_arrivals(1);
    (0..1_000).for_each(|_| assert!(pool.execute(|| ()).is_err()));

    let [report] = &logs.lines_with("WARN")[..] else {
        panic!("not exactly one warning")
    };
    let doing = format!(r#""export\nERROR forged" from {}:{line}:"#, file!());
    assert!(
        report.contains(&doing) && report.contains("max_threads=1"),
        "{report}"
    );
}
