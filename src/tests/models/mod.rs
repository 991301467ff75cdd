//! The real pool under loom and shuttle. A lost wake-up shows as a deadlock.
//!
//! loom tries every schedule with up to [`PREEMPTIONS`] preemptions, but has five threads at most.
//! shuttle samples schedules of any size, so it also runs each model against a racing resize.
//!
//! This file runs a model and has the helpers that models share. The models are in its modules.

mod batches;
#[cfg(coremax_model = "shuttle")]
mod large;
mod small;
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
