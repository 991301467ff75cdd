//! The real pool under loom and shuttle. A lost wake-up shows as a deadlock.
//!
//! loom tries every schedule with up to [`PREEMPTIONS`] preemptions, but has five threads at most.
//! shuttle samples schedules of any size, so it also runs each model against a racing resize.

mod batches;
#[cfg(coremax_model = "shuttle")]
mod tenants;
mod waits;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Waker};
use std::time::Duration;

use crate::util::sync::{self, Condvar, Mutex, thread};
use crate::{
    Builder, CancelOutcome, JoinError, JoinErrorKind, JoinHandle, Pool, Queue, RejectReason,
    RejectionPolicy,
};

const SECOND: Duration = Duration::from_secs(1);
#[cfg(coremax_model = "loom")]
const PREEMPTIONS: usize = 3;
#[cfg(coremax_model = "shuttle")]
const SCHEDULES: usize = 5_000;

// A checker runs all of a model's threads on the test's own.
std::thread_local!(static SEEN: RefCell<BTreeSet<String>> = const { RefCell::new(BTreeSet::new()) });

/// Notes that `case` has occurred in some schedule.
pub(crate) fn saw(case: impl ToString) {
    SEEN.with_borrow_mut(|seen| seen.insert(case.to_string()));
}

/// Notes how a task ended: `ok`, or the error's kind and whether the task had started.
fn saw_outcome<T>(outcome: &Result<T, JoinError>) {
    match outcome {
        Ok(_) => saw("ok"),
        Err(error) if error.started() => saw(format_args!("{} running", error.kind())),
        Err(error) => saw(format_args!("{} unstarted", error.kind())),
    }
}

/// Runs `model` on a fresh pool in each schedule, then shuts down and checks the counts. Each of the
/// `cases` must occur in some schedule, or the model does not test what it is meant to.
fn check(builder: fn() -> Builder, cases: &[&str], model: fn(&Pool)) {
    let assert_cases_occurred = || {
        let seen = SEEN.take();
        let missing = Vec::from_iter(cases.iter().filter(|case| !seen.contains(**case)));
        assert!(
            missing.is_empty(),
            "no schedule had {missing:?}, only {seen:?}"
        );
    };
    let run = move |resize: bool| {
        // The stall watch would add the timer's thread to every model that has a backlog.
        let builder = builder().warn_when_stalled(Duration::MAX);
        let pool = builder.manual_clock().build().unwrap();
        let sizes = pool.metrics();
        let (core, max) = (sizes.core_threads(), sizes.max_threads());
        let resizer = resize.then(|| {
            race(&pool, move |pool| {
                pool.resize(0, 1).unwrap();
                pool.resize(core, max).unwrap();
            })
        });
        model(&pool);
        resizer
            .into_iter()
            .for_each(|resizer| resizer.join().unwrap());
        pool.shutdown().blocking_wait();
        let metrics = pool.metrics();
        let failed: u64 = JoinErrorKind::ALL
            .map(|kind| metrics.failed(kind))
            .iter()
            .sum();
        assert_eq!(metrics.submitted(), metrics.succeeded() + failed);
        assert!(metrics.largest_threads() <= max);
    };
    #[cfg(coremax_model = "loom")]
    {
        let mut loom = loom::model::Builder::new();
        loom.preemption_bound.get_or_insert(PREEMPTIONS);
        // loom's own first thread has too small a stack to build a pool on.
        let roomy = || thread::Builder::new().stack_size(1 << 16);
        loom.check(move || roomy().spawn(move || run(false)).unwrap().join().unwrap());
        assert_cases_occurred();
    }
    #[cfg(coremax_model = "shuttle")]
    for resize in [false, true] {
        shuttle::check_random(move || run(resize), SCHEDULES);
        shuttle::check_pct(move || run(resize), SCHEDULES, 4);
        // A resize changes how many workers there are, and so which cases can occur.
        if !resize {
            assert_cases_occurred();
        }
    }
}

fn race<T: Send + 'static>(
    pool: &Pool,
    f: impl FnOnce(&Pool) -> T + Send + 'static,
) -> sync::JoinHandle<T> {
    let pool = pool.clone();
    thread::spawn(move || f(&pool))
}

fn wait<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    sync::block_on(|cx| future.as_mut().poll(cx), || None)
}

fn workers<const N: usize>() -> Builder {
    Pool::builder().core_threads(N)
}

fn one_slot() -> Builder {
    workers::<1>().queue(Queue::Rendezvous)
}

/// Lets its callers go once `count` of them have come.
fn barrier(count: usize) -> impl Fn() + Clone + Send {
    let shared = Arc::new((Mutex::new(0), Condvar::new()));
    move || {
        let mut arrived = shared.0.lock();
        *arrived += 1;
        shared.1.notify_all();
        while *arrived < count {
            arrived = sync::wait(&shared.1, arrived);
        }
    }
}

/// A task that counts its runs, and a check of that count against the handle's outcome (P1).
fn counted() -> (
    impl FnOnce() + Send + 'static,
    impl FnOnce(JoinHandle<()>) -> Option<JoinErrorKind>,
) {
    let runs = Arc::new(AtomicUsize::new(0));
    let shared = Arc::clone(&runs);
    let verify = move |handle: JoinHandle<()>| {
        let outcome = handle.blocking_join();
        saw_outcome(&outcome);
        let error = outcome.err();
        match &error {
            None => assert_eq!(runs.load(SeqCst), 1),
            Some(error) if error.started() => assert!(runs.load(SeqCst) <= 1),
            Some(_) => assert_eq!((runs.load(SeqCst), Arc::strong_count(&runs)), (0, 1), "P4"),
        }
        error.map(|error| error.kind())
    };
    (move || _ = shared.fetch_add(1, SeqCst), verify)
}

fn meet<const N: usize>(pool: &Pool) {
    pool.prestart_all().unwrap();
    let wait = barrier(N);
    let handles = [(); N].map(|()| pool.submit(wait.clone()));
    handles
        .into_iter()
        .for_each(|handle| handle.blocking_join().unwrap());
}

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

/// Submits a task that has a serial key. It fails if it finds `lock` taken.
fn exclusive(pool: &Pool, lock: &Arc<Mutex<bool>>) -> JoinHandle<()> {
    let lock = Arc::clone(lock);
    let task = move || {
        assert!(
            !std::mem::replace(&mut *lock.lock(), true),
            "two tasks overlapped"
        );
        *lock.lock() = false;
    };
    pool.task(task).serial(1).submit()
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

/// These need more threads than loom has.
#[cfg(coremax_model = "shuttle")]
mod large {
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
}
