//! Destructors, callbacks and hooks that do not return delay no deadline and lift no bound.

use coremax::{JoinErrorKind, Pool, RejectionPolicy, cancellable};
use futures::executor::block_on;

use crate::support::{
    Counter, Gate, HOUR, Journal, OnDrop, Outage, SOON, bounded, error_now, finish, join, occupy,
    thread_name, until, until_eq,
};

/// A task whose capture blocks at `gate` when it is dropped anywhere but on this thread.
fn stuck_on_drop(gate: &Gate) -> impl FnOnce() + Send + use<> {
    let (wait, test) = (gate.wait(), std::thread::current().id());
    let elsewhere = move || std::thread::current().id() != test;
    OnDrop::new(move || _ = elsewhere().then(wait)).in_task()
}

/// Submits tasks that time out into a stuck destructor, until `count` of them have.
fn time_out_into(gate: &Gate, pool: &Pool, count: usize) {
    while gate.arrived() < count {
        let before = gate.arrived();
        let handle = pool.task(stuck_on_drop(gate)).timeout(SOON).submit();
        // If this thread was slow, the task expired during the call and was dropped here.
        until(|| gate.arrived() > before || handle.is_finished());
    }
}

#[test]
fn p4_a_timed_out_task_keeps_its_slot_until_its_captures_are_dropped() {
    let (pool, destructors) = (bounded(1, 3).build().unwrap(), Gate::default());
    let _worker = occupy(&pool, 1);
    time_out_into(&destructors, &pool, 3);
    assert_eq!(
        error_now(pool.submit(|| ())).kind(),
        JoinErrorKind::Rejected
    );
    destructors.open();
    until_eq(|| pool.metrics().queued(), 0);
    assert!(pool.execute(|| ()).is_ok());
}

#[test]
fn p4_a_timed_out_waiter_counts_towards_max_waiters_until_its_captures_are_dropped() {
    let builder = bounded(1, 0)
        .max_waiters(2)
        .rejection(RejectionPolicy::Wait(HOUR));
    let (pool, destructors) = (builder.build().unwrap(), Gate::default());
    let _worker = occupy(&pool, 1);
    time_out_into(&destructors, &pool, 2);
    assert_eq!(
        error_now(pool.submit(|| ())).kind(),
        JoinErrorKind::Rejected
    );
}

#[test]
fn stuck_destructors_leave_an_idle_worker_usable() {
    let (pool, destructors) = (bounded(1, 1).build().unwrap(), Gate::default());
    let worker = occupy(&pool, 1);
    time_out_into(&destructors, &pool, 1);
    worker.open();
    assert_eq!(block_on(pool.run(|| 1)).unwrap(), 1);
}

#[test]
fn a_task_with_no_captures_times_out_behind_any_number_of_stuck_destructors() {
    // More than there can be helper threads.
    const STUCK: u64 = 2_000;
    let (pool, destructors) = (Pool::fixed(1), Gate::default());
    let _worker = occupy(&pool, 1);
    for _ in 0..STUCK {
        let _ = pool
            .task(stuck_on_drop(&destructors))
            .timeout(SOON)
            .execute();
    }
    until_eq(|| pool.metrics().failed(JoinErrorKind::TimedOut), STUCK);
    let error = join(pool.task(|| ()).timeout(SOON).submit()).unwrap_err();
    assert_eq!(error.kind(), JoinErrorKind::TimedOut);
}

/// Checks that `shutdown_timeout` answers while the user code is stuck at `gate`.
#[track_caller]
fn assert_answers_in_time(pool: &Pool, gate: &Gate) {
    let (caller, answered) = (pool.clone(), Journal::default());
    let shared = answered.clone();
    std::thread::spawn(move || shared.push(block_on(caller.shutdown_timeout(SOON)).terminated));
    until_eq(|| answered.entries(), vec![false]);
    gate.await_arrivals(1);
    gate.open();
}

#[test]
fn shutdown_timeout_does_not_wait_for_a_cancel_callback() {
    let (pool, callback, running) = (Pool::fixed(1), Gate::default(), Gate::default());
    let (stuck, wait) = (callback.wait(), running.wait());
    pool.execute(cancellable(move |token| {
        drop((token.on_cancel(stuck), wait()))
    }))
    .unwrap();
    running.await_arrivals(1);
    assert_answers_in_time(&pool, &callback);
    running.open();
    finish(&pool);
}

#[test]
fn shutdown_timeout_does_not_wait_for_the_captures_of_any_unstarted_task() {
    type Submit = fn(&Pool, OnDrop);
    let ways: [(usize, Submit); 4] = [
        (1, |pool, value| pool.execute(value.in_task()).unwrap()),
        (0, |pool, value| pool.execute(value.in_task()).unwrap()),
        (0, |pool, value| drop(pool.schedule(HOUR, value.in_task()))),
        (0, |pool, value| {
            drop(
                pool.schedule_at_fixed_rate(HOUR, HOUR, move |_| _ = &value)
                    .start(),
            )
        }),
    ];
    for (slots, submit) in ways {
        let pool = bounded(1, slots)
            .rejection(RejectionPolicy::Wait(HOUR))
            .build()
            .unwrap();
        let (worker, destructor) = (occupy(&pool, 1), Gate::default());
        submit(&pool, OnDrop::new(destructor.wait()));
        assert_answers_in_time(&pool, &destructor);
        worker.open();
        finish(&pool);
    }
}

#[test]
fn shutdown_timeout_does_not_wait_for_a_hook() {
    let hook = Gate::default();
    let unused = Pool::builder().on_terminated(hook.wait()).build().unwrap();
    assert_answers_in_time(&unused, &hook);

    let hook = Gate::default();
    let wait = hook.wait();
    let pool = bounded(1, 0).on_reject(move |_| wait()).build().unwrap();
    let _worker = occupy(&pool, 1);
    let mut waiter = tokio_test::task::spawn(pool.run(|| ()));
    assert!(waiter.poll().is_pending());
    assert_answers_in_time(&pool, &hook);
}

#[test]
fn shutdown_timeout_does_not_wait_for_a_helper_that_started_during_termination() {
    let (hook, destructor) = (Gate::default(), Gate::default());
    let pool = bounded(1, 0).on_terminated(hook.wait()).build().unwrap();
    let _permit = block_on(pool.reserve()).unwrap();
    // A batch's task that is waiting for room has a timeout, but does not hold up termination.
    let mut batch =
        tokio_test::task::spawn(pool.invoke_all_timeout([stuck_on_drop(&destructor)], 40 * SOON));
    if batch.poll().is_pending() {
        pool.shutdown();
        destructor.await_arrivals(1);
        hook.open();
        assert_answers_in_time(&pool, &destructor);
    }
    hook.open();
    finish(&pool);
}

#[test]
fn a_refused_thread_runs_no_user_code_on_the_timer_thread() {
    let threads = Journal::default();
    let note = |threads: Journal<String>| move || threads.push(thread_name());
    let hook = note(threads.clone());
    let builder = Pool::builder().stack_size(usize::MAX / 4);
    let pool = builder.on_reject(move |_| hook()).build().unwrap();
    let task = OnDrop::new(note(threads.clone())).in_task();
    join(pool.schedule(4 * SOON, task)).unwrap_err();
    let threads = threads.entries();
    assert!(
        threads.len() == 2 && !threads.contains(&"coremax-timer".into()),
        "{threads:?}"
    );
}

#[test]
fn a_refused_thread_costs_a_periodic_job_one_run() {
    for initial in [std::time::Duration::ZERO, SOON] {
        let (outage, runs) = (Outage::default(), Counter::default());
        let pool = outage.affect(Pool::builder()).build().unwrap();
        outage.set(true);
        let count = runs.calls();
        let job = pool.schedule_at_fixed_rate(initial, SOON, move |tick| (count(), tick.stop()).1);
        let job = job.start();
        until(|| pool.metrics().failed(JoinErrorKind::Rejected) >= 3);
        outage.set(false);
        join(job).unwrap();
        assert_eq!((runs.get(), finish(&pool).succeeded()), (1, 1));
    }
}

#[test]
fn shutdown_timeout_interrupts_a_running_task_before_it_drops_the_queued_ones() {
    // More than there can be helper threads.
    const QUEUED: usize = 600;
    let (pool, running, destructors) = (Pool::fixed(1), Gate::default(), Gate::default());
    let (wait, interrupts) = (running.wait(), Counter::default());
    let interrupt = interrupts.calls();
    pool.execute(cancellable(move |token| {
        drop((token.on_cancel(interrupt), wait()))
    }))
    .unwrap();
    running.await_arrivals(1);
    (0..QUEUED).for_each(|_| pool.execute(stuck_on_drop(&destructors)).unwrap());
    block_on(pool.shutdown_timeout(SOON));
    until_eq(|| interrupts.get(), 1);
}

#[test]
fn a_timed_batch_does_not_wait_for_a_cancel_callback() {
    let (pool, callback) = (Pool::fixed(1), Gate::default());
    let stuck = callback.wait();
    let task = cancellable(move |token| drop((token.on_cancel(stuck), token.sleep(HOUR))));
    let results = block_on(pool.invoke_all_timeout([task], 10 * SOON));
    assert_eq!(
        results[0].as_ref().unwrap_err().kind(),
        JoinErrorKind::TimedOut
    );
}
