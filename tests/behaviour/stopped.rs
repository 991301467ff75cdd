//! `stopped`, `cancel_if_unstarted` and `blocking_join_timeout`.

use std::thread;
use std::time::Duration;

use coremax::{JoinErrorKind, Pool, cancellable};
use futures::FutureExt;

use crate::support::*;

#[test]
fn a_write_after_stopped_lands_after_the_cancelled_one() {
    let (pool, gate, journal) = (Pool::fixed(2), Gate::default(), Journal::default());
    let (wait, write) = (gate.wait(), journal.note("first"));
    let first = pool.enqueue(move || (wait(), write()).1);
    gate.await_arrivals(1);
    let before = pending(first.stopped());
    first.cancel();
    let after = pending(first.cancel_handle().stopped());
    assert!(error_now(first).is_cancelled() && !before.is_woken());
    gate.open();
    woken(after);
    join(pool.enqueue(journal.note("second"))).unwrap();
    assert_eq!(journal.entries(), ["first", "second"]);
    woken(before);
}

#[test]
fn stopped_leaves_the_outcome_and_its_waker_to_the_handle() {
    let pool = Pool::fixed(1);
    let gate = occupy(&pool, 1);
    let (mut value, panics) = (pool.submit(|| 7), pool.submit(|| panic!("boom")));
    let (cancel, stopped) = (value.cancel_handle(), value.stopped());
    let (awaited, stopped) = (pending(&mut value), pending(stopped));
    gate.open();
    woken(stopped);
    assert_eq!(woken(awaited).unwrap(), 7);
    assert!(cancel.stopped().now_or_never().is_some());
    resolve(panics.stopped());
    assert!(error_now::<()>(panics).is_panic());
}

#[test]
fn stopped_waits_for_the_captures_whether_or_not_the_task_ran() {
    for delay in [Duration::ZERO, HOUR] {
        let (pool, gate) = (Pool::fixed(1), Gate::default());
        let handle = pool.schedule(delay, OnDrop::new(gate.wait()).in_task());
        let cancel = handle.cancel_handle();
        let canceller = thread::spawn(move || cancel.cancel());
        gate.await_arrivals(1);
        let stopped = pending(handle.stopped());
        gate.open();
        woken(stopped);
        canceller.join().unwrap();
    }
}

#[test]
fn stopped_resolves_for_each_way_to_never_start() {
    let pool = bounded(1, 1).build().unwrap();
    let _gate = occupy(&pool, 1);
    let (queued, delayed) = (pool.submit(|| ()), pool.schedule(HOUR, || ()));
    assert!(
        pool.submit(|| ()).stopped().now_or_never().is_some(),
        "refused"
    );
    resolve(pool.task(|| ()).timeout(SOON).enqueue().stopped());
    let [cancelled, dropped] = [&queued, &delayed].map(|handle| pending(handle.stopped()));
    queued.cancel();
    woken(cancelled);
    pool.shutdown();
    woken(dropped);
}

#[test]
fn a_task_that_was_handed_back_stops_when_it_is_run_or_dropped() {
    let (pool, runs) = (Pool::fixed(1), Counter::default());
    let _gate = occupy(&pool, 1);
    let [run, dropped] = [(); 2].map(|()| pending(pool.submit(runs.calls()).stopped()));
    let mut unstarted = pool.shutdown_now();
    assert!(!run.is_woken() && !dropped.is_woken());
    unstarted.remove(0).run();
    woken(run);
    drop(unstarted);
    woken(dropped);
    assert_eq!(runs.get(), 1);
}

#[test]
fn a_cancelled_periodic_job_stops_when_its_last_run_has_returned() {
    for shutdown_now in [false, true] {
        let (pool, gate, drops) = (Pool::fixed(1), Gate::default(), Counter::default());
        let (wait, capture, runs) = (gate.wait(), drops.drops(), Counter::default());
        let job = pool.schedule_at_fixed_rate(Duration::ZERO, SOON, move |_| {
            if (runs.add(), &capture).0 == 3 {
                wait();
            }
        });
        let job = job.start();
        let stopped = pending(job.stopped());
        gate.await_arrivals(1);
        match shutdown_now {
            true => drop(pool.shutdown_now()),
            false => _ = job.cancel(),
        }
        assert!(job.is_finished() && !stopped.is_woken());
        gate.open();
        woken(stopped);
        assert_eq!(drops.get(), 1);
    }
}

#[test]
fn a_periodic_job_stops_however_it_ends() {
    let pool = Pool::fixed(1);
    let start = |initial, job: fn(&coremax::Tick)| {
        pool.schedule_with_fixed_delay(initial, SOON, job).start()
    };
    resolve(start(SOON, |tick| tick.stop()).stopped());
    resolve(start(SOON, |_| panic!("boom")).stopped());
    let [cancelled, dropped] = [(); 2].map(|()| start(HOUR, |_| ()));
    cancelled.cancel();
    pool.shutdown();
    for job in [cancelled, dropped, start(HOUR, |_| ())] {
        assert!(job.stopped().now_or_never().is_some() && job.is_finished());
    }
}

#[test]
fn cancel_if_unstarted_ends_a_task_wherever_it_waits() {
    let (pool, drops) = (bounded(1, 1).build().unwrap(), Counter::default());
    let gate = occupy(&pool, 1);
    let task = || drops.drops().in_task();
    let handles = [
        pool.enqueue(task()),
        pool.enqueue(task()),
        pool.schedule(HOUR, task()),
    ];
    for (n, handle) in handles.into_iter().rev().enumerate() {
        assert!(handle.cancel_if_unstarted() && !handle.cancel_if_unstarted());
        let error = error_now(handle);
        assert!(error.is_cancelled() && !error.started() && drops.get() == n + 1);
    }
    gate.open();
    assert_eq!(finish(&pool).succeeded(), 1);
}

#[test]
fn cancel_if_unstarted_leaves_a_task_that_has_begun_alone() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let wait = gate.wait();
    let handle = pool.submit(cancellable(move |token| (wait(), token.is_cancelled()).1));
    gate.await_arrivals(1);
    assert!(!handle.cancel_if_unstarted() && !handle.is_finished());
    gate.open();
    resolve(handle.stopped());
    assert!(!handle.cancel_if_unstarted());
    assert!(!join(handle).unwrap());
}

#[test]
fn cancel_if_unstarted_keeps_a_task_that_was_handed_back_from_running() {
    let (pool, runs) = (Pool::fixed(1), Counter::default());
    let (handle, unstarted) = (pool.schedule(HOUR, runs.calls()), pool.shutdown_now());
    assert!(handle.cancel_if_unstarted());
    unstarted.into_iter().for_each(|task| task.run());
    assert!(error_now(handle).is_cancelled() && runs.get() == 0);
    finish(&pool);
}

#[test]
fn cancel_if_unstarted_ends_a_periodic_job_only_between_runs() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let wait = gate.wait();
    let job = pool
        .schedule_at_fixed_rate(Duration::ZERO, HOUR, move |_| wait())
        .start();
    gate.await_arrivals(1);
    assert!(!job.cancel_if_unstarted() && !job.is_finished());
    gate.open();
    resolve(pool.idle());
    assert!(job.cancel_if_unstarted());
    assert!(error_now(job).is_cancelled());
}

#[test]
fn a_timed_join_hands_the_handle_back_and_the_task_goes_on() {
    let pool = Pool::fixed(1);
    let (gate, handle) = (occupy(&pool, 1), pool.submit(|| 7));
    let handle = handle.blocking_join_timeout(Duration::ZERO).unwrap_err();
    let awaited = pending(handle.blocking_join_timeout(SOON).unwrap_err());
    gate.open();
    assert_eq!(woken(awaited).unwrap(), 7);
}

#[test]
fn a_timed_join_gives_any_outcome_that_comes_in_time() {
    let pool = Pool::fixed(1);
    for limit in [HOUR, Duration::MAX] {
        let outcome = pool.schedule(SOON, || 7).blocking_join_timeout(limit);
        assert_eq!(outcome.unwrap().unwrap(), 7);
    }
    pool.shutdown();
    let refused = pool.submit(|| ()).blocking_join_timeout(Duration::ZERO);
    assert_eq!(kind(refused.unwrap()), JoinErrorKind::Shutdown);
}

#[test]
fn a_timed_join_on_a_worker_does_not_run_the_task_inline() {
    let pool = Pool::fixed(1);
    let inner = pool.clone();
    let outer = pool.submit(move || inner.submit(|| 7).blocking_join_timeout(SOON));
    assert_eq!(join(join(outer).unwrap().unwrap_err()).unwrap(), 7);
}
