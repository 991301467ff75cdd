//! Races on the scheduler's invariants that are small enough for loom.

use super::*;

#[test]
fn i4_two_tasks_that_wait_for_each_other() {
    check(workers::<2>, &["unparked"], meet::<2>);
}

#[test]
fn i4_submit_against_sleep() {
    check(workers::<1>, &["unparked"], |pool| {
        (0..2).for_each(|n| assert_eq!(pool.submit(move || n).blocking_join().unwrap(), n));
    });
}

#[test]
fn i3_p5_a_sequential_caller_always_fits() {
    check(one_slot, &["unparked"], |pool| {
        (0..3).for_each(|_| pool.submit(|| ()).blocking_join().unwrap())
    });
}

#[test]
fn i10_submit_against_retirement() {
    check(
        || workers::<0>().keep_alive(SECOND),
        &["expired", "unparked"],
        |pool| {
            pool.submit(|| ()).blocking_join().unwrap();
            pool.executor().advance(SECOND);
            pool.submit(|| ()).blocking_join().unwrap();
        },
    );
}

#[test]
fn i9_submit_against_shutdown() {
    check(workers::<1>, &["ok", "shutdown unstarted"], |pool| {
        let (task, verify) = counted();
        let closer = race(pool, |pool| drop(pool.shutdown()));
        assert!(matches!(
            verify(pool.submit(task)),
            None | Some(JoinErrorKind::Shutdown)
        ));
        closer.join().unwrap();
    });
}

#[test]
fn i2_submit_against_shutdown_now() {
    check(
        workers::<1>,
        &["shutdown unstarted", "shutdown running"],
        |pool| {
            let stuck = crate::cancellable(|token| token.sleep(Duration::MAX));
            let closer = race(pool, |pool| drop(pool.shutdown_now()));
            let outcome = pool.submit(stuck).blocking_join();
            saw_outcome(&outcome);
            assert_eq!(outcome.unwrap_err().kind(), JoinErrorKind::Shutdown);
            closer.join().unwrap();
        },
    );
}

#[test]
fn i1_cancel_against_start_and_finish() {
    check(
        workers::<1>,
        &["ok", "cancelled unstarted", "cancelled running"],
        |pool| {
            let (task, verify) = counted();
            let handle = pool.submit(task);
            let cancel = handle.cancel_handle();
            let canceller = thread::spawn(move || cancel.cancel());
            let succeeded = verify(handle).is_none();
            assert_eq!(
                succeeded,
                canceller.join().unwrap() == CancelOutcome::AlreadyFinished
            );
        },
    );
}

#[test]
fn i2_cancel_against_sweep() {
    check(workers::<1>, &["swept"], |pool| {
        let gate = barrier(2);
        pool.execute(gate.clone()).unwrap();
        // Three holes between two tasks make a sweep, which the worker's pops race.
        let [first, middle @ .., last] = [0, 1, 2, 3, 4].map(|n| pool.submit(move || n));
        middle[..2].iter().for_each(|handle| _ = handle.cancel());
        gate();
        middle[2].cancel();
        assert_eq!(
            [first, last].map(|handle| handle.blocking_join().unwrap()),
            [0, 4]
        );
    });
}

#[test]
fn i5_two_submitters_for_the_last_slot() {
    check(one_slot, &["won", "lost"], |pool| {
        let gate = barrier(2);
        let (theirs, ours) = (gate.clone(), gate.clone());
        let rival = race(pool, |pool| pool.try_submit(theirs).is_ok());
        let has_won = pool.try_submit(ours).is_ok();
        saw(if has_won { "won" } else { "lost" });
        assert_ne!(has_won, rival.join().unwrap());
        gate();
    });
}

#[test]
fn i6_a_waiter_is_dropped_as_it_is_granted_room() {
    check(one_slot, &["waiter served"], |pool| {
        let handle = pool.submit(|| ());
        let (mut leaver, mut next) = (pool.reserve(), pool.reserve());
        let waiting = Pin::new(&mut leaver).poll(&mut Context::from_waker(Waker::noop()));
        let dropper = thread::spawn(move || drop((waiting, leaver)));
        let permit = sync::block_on(|cx| Pin::new(&mut next).poll(cx), || None).unwrap();
        assert!(handle.is_finished() || pool.metrics().completed() == 1);
        assert!(pool.try_submit(|| ()).is_err(), "room was granted twice");
        permit.submit(|| ()).blocking_join().unwrap();
        dropper.join().unwrap();
    });
}

#[test]
fn i10_spawn_failure_with_pending_work() {
    let fails_once = || {
        let attempts = AtomicUsize::new(0);
        workers::<1>().thread_factory(move |thread, main| match attempts.fetch_add(1, SeqCst) {
            0 => Err(io::Error::other("no thread")),
            _ => thread.spawn(main),
        })
    };
    check(fails_once, &["ok", "rejected unstarted"], |pool| {
        let rival = race(pool, |pool| pool.submit(|| ()));
        for handle in [pool.submit(|| ()), rival.join().unwrap()] {
            let outcome = handle.blocking_join();
            saw_outcome(&outcome);
            if let Err(error) = outcome {
                assert_eq!(
                    error.rejected().unwrap().reason(),
                    RejectReason::SpawnFailed
                );
            }
        }
    });
}

#[test]
fn i4_submit_against_a_shrink() {
    check(workers::<2>, &["excess", "unparked"], |pool| {
        pool.prestart_all().unwrap();
        let handle = pool.submit(|| ());
        pool.resize(1, 1).unwrap();
        handle.blocking_join().unwrap();
    });
}

#[test]
fn i10_held_tasks_against_cancel() {
    check(workers::<2>, &["key passed on"], |pool| {
        let lock = Arc::default();
        let [first, last] = [(); 2].map(|()| exclusive(pool, &lock));
        first.cancel();
        last.blocking_join().unwrap();
    });
}

#[test]
fn i10_a_held_task_against_caller_runs() {
    let builder = || {
        workers::<1>()
            .queue(Queue::Rendezvous)
            .rejection(RejectionPolicy::CallerRuns)
    };
    check(builder, &["run externally", "rejected unstarted"], |pool| {
        let lock = Arc::default();
        pool.execute(|| ()).unwrap();
        let theirs = Arc::clone(&lock);
        let rival = race(pool, move |pool| exclusive(pool, &theirs));
        let outcomes =
            [exclusive(pool, &lock), rival.join().unwrap()].map(JoinHandle::blocking_join);
        outcomes.iter().for_each(saw_outcome);
        assert!(outcomes.iter().any(Result::is_ok));
        for error in outcomes.into_iter().filter_map(Result::err) {
            assert_eq!(error.kind(), JoinErrorKind::Rejected);
        }
    });
}
