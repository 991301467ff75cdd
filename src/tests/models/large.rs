//! Races on the scheduler's invariants that need more threads than loom has.

use super::*;

#[test]
fn i4_four_tasks_that_wait_for_each_other() {
    check(workers::<4>, &["unparked"], meet::<4>);
}

/// Two searchers are allowed, so the third task counts on a worker that is not woken for it.
#[test]
fn i4_three_tasks_against_the_keep_alive() {
    check(
        || workers::<3>().keep_alive(SECOND),
        &["expired", "unparked"],
        |pool| {
            pool.prestart_all().unwrap();
            pool.resize(0, 3).unwrap();
            pool.executor().advance(SECOND);
            meet::<3>(pool);
        },
    );
}

#[test]
fn i2_held_tasks_against_every_way_to_start_and_end() {
    let builder = || {
        let attempts = AtomicUsize::new(0);
        workers::<3>()
            .queue(Queue::Bounded(1))
            .rejection(RejectionPolicy::NewThread)
            .thread_factory(move |thread, main| match attempts.fetch_add(1, SeqCst) {
                1 => Err(io::Error::other("no thread")),
                _ => thread.spawn(main),
            })
    };
    check(
        builder,
        &[
            "key passed on",
            "ok",
            "cancelled unstarted",
            "shutdown unstarted",
            "shutdown running",
        ],
        |pool| {
            let lock = Arc::default();
            let (inner, theirs) = (pool.clone(), Arc::clone(&lock));
            let joiner = pool.submit(move || exclusive(&inner, &theirs).blocking_join());
            let handles = [(); 3].map(|()| exclusive(pool, &lock));
            handles[1].cancel();
            drop(pool.shutdown_now());
            let joined = joiner.blocking_join().and_then(|inner| inner);
            for outcome in handles
                .map(JoinHandle::blocking_join)
                .into_iter()
                .chain([joined])
            {
                saw_outcome(&outcome);
                assert!(!outcome.is_err_and(|error| error.is_panic()));
            }
        },
    );
}

#[test]
fn i7_a_timeout_against_admission() {
    check(one_slot, &["timed_out unstarted"], |pool| {
        let gate = barrier(2);
        pool.execute(gate.clone()).unwrap();
        let mut run = pool.task(|| ()).timeout(SECOND).run();
        let clock = race(pool, |pool| pool.executor().advance(SECOND));
        let poll = |cx: &mut Context<'_>| {
            let outcome = Pin::new(&mut run).poll(cx);
            pool.executor().advance(SECOND);
            outcome
        };
        let outcome = sync::block_on(poll, || None);
        saw_outcome(&outcome);
        assert_eq!(outcome.unwrap_err().kind(), JoinErrorKind::TimedOut);
        assert_eq!(pool.metrics().waiting_for_room(), 0);
        clock.join().unwrap();
        gate();
    });
}

#[test]
fn i1_a_timeout_against_the_run() {
    check(
        workers::<1>,
        &["ok", "timed_out unstarted", "timed_out running"],
        |pool| {
            let (task, verify) = counted();
            let handle = pool.task(task).timeout(SECOND).submit();
            pool.executor().advance(SECOND);
            assert!(matches!(
                verify(handle),
                None | Some(JoinErrorKind::TimedOut)
            ));
        },
    );
}

#[test]
fn i9_a_delayed_task_against_shutdown() {
    check(
        || workers::<0>().run_delayed_after_shutdown(true),
        &["ok"],
        |pool| {
            let (task, verify) = counted();
            let handle = pool.schedule(SECOND, task);
            let closer = race(pool, |pool| drop(pool.shutdown()));
            pool.executor().advance(SECOND);
            assert_eq!(verify(handle), None);
            closer.join().unwrap();
        },
    );
}

#[test]
fn i1_a_periodic_job_against_cancel_and_shutdown_now() {
    check(
        workers::<2>,
        &[
            "cancelled unstarted",
            "cancelled running",
            "shutdown unstarted",
            "shutdown running",
        ],
        |pool| {
            let job = pool
                .schedule_at_fixed_rate(Duration::ZERO, SECOND, |_| ())
                .start();
            let cancel = job.cancel_handle();
            let rivals = [
                race(pool, |pool| pool.executor().advance(2 * SECOND)),
                race(pool, |pool| assert!(pool.shutdown_now().is_empty())),
                race(pool, move |_| _ = cancel.cancel()),
            ];
            let outcome = job.blocking_join();
            saw_outcome(&outcome);
            let kind = outcome.unwrap_err().kind();
            assert!(matches!(
                kind,
                JoinErrorKind::Cancelled | JoinErrorKind::Shutdown
            ));
            rivals.into_iter().for_each(|rival| rival.join().unwrap());
        },
    );
}
