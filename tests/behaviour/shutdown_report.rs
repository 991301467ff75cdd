//! A shutdown's report accounts for all the work that did not finish.

use coremax::{Pool, RejectionPolicy, ShutdownReport, cancellable};

use crate::support::*;

/// The counts of tasks that never started, were interrupted, were refused and are still running.
fn counts(report: ShutdownReport) -> [usize; 4] {
    [
        report.never_started,
        report.interrupted,
        report.refused,
        report.still_running,
    ]
}

#[test]
fn callers_that_were_waiting_count_as_refused_even_if_the_pool_terminates() {
    let (pool, gate) = (bounded(1, 2).build().unwrap(), Gate::default());
    let runs = Vec::from_iter((0..20).map(|_| pending(pool.run(gate.wait()))));
    let report = pool.shutdown_timeout(HOUR);
    gate.open();
    let report = resolve(report);
    assert_eq!((report.terminated, counts(report)), (true, [0, 0, 17, 0]));
    assert_eq!(
        runs.into_iter().map(woken).filter(Result::is_err).count(),
        17
    );
}

#[test]
fn every_kind_of_waiter_is_counted_once_and_latecomers_are_not() {
    for drain in [false, true] {
        let pool = bounded(1, 1).rejection(RejectionPolicy::Wait(HOUR));
        let pool = pool.drain_on_shutdown(drain).build().unwrap();
        let _gate = occupy(&pool, 1);
        let _never_started = [pool.submit(|| ()), pool.enqueue(|| ())];
        let _refused = (
            pending(pool.run(|| ())),
            pending(pool.reserve()),
            pool.submit(|| ()),
        );
        pool.shutdown();
        assert!(pool.execute(|| ()).is_err());
        let report = resolve(pool.shutdown_timeout(SOON));
        assert_eq!((report.terminated, counts(report)), (false, [2, 1, 3, 1]));
    }
}

#[test]
fn tasks_that_were_cancelled_earlier_count_as_still_running() {
    let (pool, gate) = (Pool::fixed(2), Gate::default());
    let handles = [(); 2].map(|()| pool.submit(gate.wait()));
    gate.await_arrivals(2);
    handles[0].cancel();
    assert_eq!(counts(resolve(pool.shutdown_timeout(SOON))), [0, 1, 0, 2]);
    assert_eq!(counts(resolve(pool.shutdown_timeout(SOON))), [0, 0, 0, 2]);
    gate.open();
    assert_eq!(counts(resolve(pool.shutdown_timeout(HOUR))), [0; 4]);
}

#[test]
fn a_second_wait_lets_an_interrupted_task_save_its_checkpoint() {
    let (pool, gate, saved) = (Pool::fixed(1), Gate::default(), Counter::default());
    let (wait, save) = (gate.wait(), saved.calls());
    pool.enqueue(cancellable(move |token| {
        (token.sleep(HOUR), wait(), save())
    }));
    until_eq(|| pool.metrics().active(), 1);
    assert_eq!(resolve(pool.shutdown_timeout(SOON)).still_running, 1);
    let terminated = pending(pool.await_termination_timeout(HOUR));
    gate.open();
    assert!(woken(terminated) && saved.get() == 1);
}

#[test]
fn panics_between_the_call_and_the_answer_are_counted() {
    let (pool, gate) = (Pool::fixed(2), Gate::default());
    join(pool.submit(|| panic!("before the call"))).unwrap_err();
    let panic_later = || {
        let wait = gate.wait();
        move || {
            wait();
            panic!("boom")
        }
    };
    let handles = [(); 3].map(|()| pool.enqueue(panic_later()));
    gate.await_arrivals(2);
    handles[0].cancel();
    let report = pool.shutdown_timeout(HOUR);
    gate.open();
    let report = resolve(report);
    assert_eq!((report.terminated, report.panicked), (true, 3));
}
