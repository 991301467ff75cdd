//! Each wait against each way to end what it waits for, and wake-ups that are put off.

use futures_core::Stream;

use super::*;
use crate::{CancelHandle, TaskOptions, WorkerLocal};

#[derive(Clone, Copy, PartialEq)]
enum End {
    Cancel,
    Timeout,
    Shutdown,
    ShutdownNow,
}

impl End {
    /// The view through which to submit the task that will be ended.
    fn view(self, pool: &Pool) -> Pool {
        let limit = if self == End::Timeout {
            SECOND
        } else {
            Duration::MAX
        };
        pool.with(TaskOptions::new().timeout(limit))
    }

    /// Ends a submitted task from another thread. One with no handle is cancelled by a drop.
    fn race(self, pool: &Pool, task: Option<CancelHandle>) -> sync::JoinHandle<()> {
        race(pool, move |pool| match self {
            End::Cancel => _ = task.map(|task| task.cancel()),
            End::Timeout => pool.executor().advance(SECOND),
            End::Shutdown => drop(pool.shutdown()),
            End::ShutdownNow => drop(pool.shutdown_now()),
        })
    }

    fn explains(self, error: &JoinError) -> bool {
        matches!(
            (self, error.kind()),
            (End::Cancel, JoinErrorKind::Cancelled)
                | (End::Timeout, JoinErrorKind::TimedOut)
                | (End::ShutdownNow, JoinErrorKind::Shutdown)
        )
    }
}

/// A task that lets other threads run in its middle. It adds 1 as it begins and as it ends.
fn two_steps(steps: &Arc<Mutex<u8>>) -> impl FnOnce() + Send + use<> {
    let steps = Arc::clone(steps);
    move || (0..2).for_each(|_| *steps.lock() += 1)
}

fn stopped(pool: &Pool, end: End) {
    let steps = Arc::default();
    let handle = end.view(pool).enqueue(two_steps(&steps));
    let rival = end.race(pool, Some(handle.cancel_handle()));
    wait(handle.stopped());
    assert_eq!(Arc::strong_count(&steps), 1, "the captures are still there");
    assert!(handle.is_finished());
    let outcome = wait(handle);
    saw_outcome(&outcome);
    assert!(outcome.err().is_none_or(|error| end.explains(&error)));
    rival.join().unwrap();
}

/// The second task waits for room, unless the first has finished.
fn idle(pool: &Pool, end: End) {
    let steps = Arc::default();
    let handles = [pool, &end.view(pool)].map(|pool| pool.enqueue(two_steps(&steps)));
    let rival = end.race(pool, Some(handles[1].cancel_handle()));
    wait(pool.idle());
    let seen = *steps.lock();
    rival.join().unwrap();
    pool.shutdown().blocking_wait();
    saw(format_args!("{seen} steps"));
    assert_eq!(seen, *steps.lock(), "a task ran after the pool was idle");
    assert!(end != End::Shutdown || seen == 4, "a task was lost");
}

/// The consumer asks for one item and stalls, so the second `send` blocks.
fn a_blocked_send(pool: &Pool, end: End) {
    let sent = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&sent);
    let mut stream = end.view(pool).stream(0, move |sender| {
        (0..2).try_for_each(|n| sender.send(n).map(|()| _ = count.fetch_add(1, SeqCst)))
    });
    let mut next = || {
        sync::block_on(
            |cx| Stream::poll_next(std::pin::Pin::new(&mut stream), cx),
            || None,
        )
    };
    assert_eq!(next().unwrap().unwrap(), 0);
    if end == End::Cancel {
        return drop(stream);
    }
    let rival = end.race(pool, None);
    if end == End::Shutdown {
        assert_eq!(next().unwrap().unwrap(), 1);
    } else {
        wait(pool.idle());
        assert!(end.explains(&next().unwrap().unwrap_err()));
        assert_eq!(sent.load(SeqCst), 1);
    }
    assert!(next().is_none());
    rival.join().unwrap();
}

/// A value that a call has used must not be put back, and one that no call has used must be.
fn a_leases_end(pool: &Pool, end: End) {
    struct Value(Arc<AtomicUsize>);

    impl Drop for Value {
        fn drop(&mut self) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    let drops = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&drops);
    let local = WorkerLocal::new(move || Ok::<_, ()>(Value(Arc::clone(&count))), |_| false);
    let mut lease = wait(end.view(pool).lease(&local)).unwrap().unwrap();
    let rival = (end != End::Cancel).then(|| end.race(pool, None));
    let calls = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&calls);
    let begun = wait(lease.call(move |_| count.fetch_add(1, SeqCst)));
    saw_outcome(&begun);
    assert!(begun.err().is_none_or(|error| end.explains(&error)));
    match end {
        End::Shutdown => wait(lease.finish()).unwrap(),
        End::Cancel => drop(lease),
        End::Timeout | End::ShutdownNow => {
            // The worker comes back although the lease is still held.
            wait(pool.idle());
            assert!(end.explains(&wait(lease.finish()).unwrap_err()));
        }
    }
    wait(pool.idle());
    let (used, dropped) = (calls.load(SeqCst) == 1, drops.load(SeqCst) == 1);
    // A shutdown may also have ended the worker by now, and its value with it.
    match end {
        End::Cancel | End::Timeout => assert_eq!(dropped, used),
        End::ShutdownNow => assert!(dropped || !used, "a used value was kept"),
        End::Shutdown => assert!(used, "a call was lost"),
    }
    rival.into_iter().for_each(|rival| rival.join().unwrap());
}

/// One test for each line, with the cases that must occur. A line that ends in a reason runs under shuttle only.
macro_rules! models {
    ($($name:ident: $model:ident, $end:ident, $cases:expr $(, $why_not_loom:literal)?;)+) => {$(
        #[test]
        $(#[cfg_attr(coremax_model = "loom", ignore = $why_not_loom)])?
        fn $name() {
            check(one_slot, &$cases, |pool| $model(pool, End::$end));
        }
    )+};
}

models! {
    stopped_against_cancel: stopped, Cancel, ["ok", "cancelled unstarted", "cancelled running"], "slow";
    stopped_against_a_timeout: stopped, Timeout, ["ok", "timed_out unstarted", "timed_out running"], "too many threads";
    stopped_against_shutdown: stopped, Shutdown, ["ok"];
    stopped_against_shutdown_now: stopped, ShutdownNow, ["ok", "shutdown unstarted", "shutdown running"], "slow";

    idle_against_cancel: idle, Cancel, ["waiter served", "4 steps", "2 steps"], "slow";
    idle_against_a_timeout: idle, Timeout, ["waiter served", "4 steps", "2 steps"], "too many threads";
    idle_against_shutdown: idle, Shutdown, ["waiter served", "4 steps"], "slow";
    idle_against_shutdown_now: idle, ShutdownNow, ["waiter served", "4 steps", "2 steps"], "slow";

    a_blocked_send_against_cancel: a_blocked_send, Cancel, ["blocked"];
    a_blocked_send_against_a_timeout: a_blocked_send, Timeout, ["blocked"], "too many threads";
    a_blocked_send_against_shutdown: a_blocked_send, Shutdown, ["blocked"], "slow";
    a_blocked_send_against_shutdown_now: a_blocked_send, ShutdownNow, ["blocked"];

    a_leases_end_against_cancel: a_leases_end, Cancel, ["blocked", "ok"], "slow";
    a_leases_end_against_a_timeout: a_leases_end, Timeout, ["blocked", "ok", "timed_out running"], "too many threads";
    a_leases_end_against_shutdown: a_leases_end, Shutdown, ["blocked", "ok"], "slow";
    a_leases_end_against_shutdown_now: a_leases_end, ShutdownNow, ["blocked", "ok", "shutdown running"], "slow";
}

#[test]
fn i1_cancel_if_unstarted_against_the_start() {
    check(workers::<1>, &["ok", "cancelled unstarted"], |pool| {
        let (task, verify) = counted();
        let handle = pool.submit(task);
        let expected = handle
            .cancel_if_unstarted()
            .then_some(JoinErrorKind::Cancelled);
        assert_eq!(verify(handle), expected);
    });
}

/// A batch starts the timer thread.
#[cfg(coremax_model = "shuttle")]
mod batched_wake_ups {
    use super::*;

    /// More work ahead than a batch needs.
    const BACKLOG: usize = 12;

    #[test]
    fn the_next_task_waits_for_the_caller() {
        check(workers::<1>, &["batch woken by the timer"], |pool| {
            let (start, caller, inner) = (barrier(2), barrier(2), pool.clone());
            pool.execute(start.clone()).unwrap();
            let (handle, meet) = (pool.submit(|| ()), caller.clone());
            // Only time that passes after the batch has begun can make it due.
            pool.enqueue(move || (inner.executor().advance(Duration::from_millis(1)), meet()));
            (0..BACKLOG).for_each(|_| _ = pool.enqueue(|| ()));
            start();
            wait(handle).unwrap();
            caller();
        });
    }

    /// The clock stands still, so only the workers can wake the batch.
    #[test]
    fn the_backlog_runs_out_or_is_taken_away() {
        check(
            workers::<2>,
            &["batched", "batch woken by a worker"],
            |pool| {
                let start = barrier(2);
                pool.execute(start.clone()).unwrap();
                let handles = [(); BACKLOG].map(|()| pool.submit(|| ()));
                start();
                let rival = End::ShutdownNow.race(pool, None);
                handles.into_iter().for_each(|handle| _ = wait(handle));
                rival.join().unwrap();
            },
        );
    }
}
