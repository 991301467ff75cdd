//! Shutting a pool down, and waiting for it to end.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Pool;
use crate::config::State;
use crate::executor::{ClockWait, Milestone, MilestoneWait, ShutdownReport, Sleep, UserCode};
use crate::raw_task::Unstarted;
use crate::util::sync;

/// After its deadline, `shutdown_timeout` waits this long for destructors and callbacks. It is ample
/// for ordinary ones, so that the handles have resolved when it answers.
const CLEANUP_GRACE: Duration = Duration::from_millis(25);

/// How often it looks whether they are done.
const CLEANUP_POLL: Duration = Duration::from_millis(1);

/// # Shutting down
impl Pool {
    /// Stops accepting tasks. Queued and running ones finish; callers waiting for room are refused.
    /// [`enqueue`](Pool::enqueue) and [`drain_on_shutdown`](crate::Builder::drain_on_shutdown) keep
    /// those too, and a running task may still `enqueue` its next step.
    ///
    /// It takes effect at the call. Awaiting the result waits for termination.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let pool = coremax::Pool::fixed(1);
    /// let accepted = pool.submit(|| "done");
    /// pool.shutdown().await;
    /// assert_eq!(accepted.await?, "done");
    /// assert!(pool.execute(|| ()).is_err());
    /// # Ok(()) }
    /// ```
    pub fn shutdown(&self) -> Termination {
        self.executor().shutdown(UserCode::OnThisThread);
        self.await_termination()
    }

    /// Shuts down, cancels the running tasks, and hands back the unstarted ones: the queued in
    /// order, then those that `enqueue` left waiting for room, then the delayed by due time.
    ///
    /// The running tasks' handles report `Shutdown` at once. The unstarted count as `Shutdown` even
    /// if they are run later. Periodic jobs end and are not handed back.
    ///
    /// Run or drop what is handed back before you wait for termination: a running task may be
    /// waiting for one of those. They no longer time out, so whoever awaits them waits too.
    ///
    /// ```
    /// # use coremax::{Pool};
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = Pool::fixed(2);
    /// pool.schedule(Duration::from_secs(3600), || ());
    /// assert_eq!(pool.shutdown_now().len(), 1);
    /// # Ok(()) }
    /// ```
    #[doc(alias = "shutdownNow")]
    pub fn shutdown_now(&self) -> Vec<Unstarted> {
        self.executor().stop(UserCode::OnThisThread).0
    }

    /// Calls [`shutdown`](Pool::shutdown). The future waits for termination until `grace` has
    /// passed since this call, then calls [`shutdown_now`](Pool::shutdown_now) and answers.
    ///
    /// The destructors, callbacks and hooks that it sets off run on helper threads, and it waits at
    /// most 25 ms for them after the deadline. Only a waker or a `tracing` subscriber that blocks, or a
    /// system that refuses those threads, can delay it further.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// # let pool = coremax::Pool::fixed(1);
    /// let report = pool.shutdown_timeout(std::time::Duration::from_secs(5)).await;
    /// if !report.terminated {
    ///     eprintln!("{} dropped, {} interrupted", report.never_started, report.interrupted);
    /// }
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped the shutdown goes on, with no deadline.
    pub fn shutdown_timeout(&self, grace: Duration) -> ShutdownTimeout {
        let wait = self.await_termination_timeout(grace);
        let earlier_panics = self.executor().panics();
        self.executor().shutdown(UserCode::OnHelpers);
        ShutdownTimeout {
            wait,
            stopped: None,
            earlier_panics,
        }
    }

    /// Waits until every thread that the pool ever had has run its stop hook and its thread-local
    /// destructors, and `on_terminated` has run. It starts no shutdown.
    ///
    /// # Cancel safety
    ///
    /// It only watches, so it can be dropped at any time.
    #[must_use = "it does nothing unless it is polled"]
    pub fn await_termination(&self) -> Termination {
        Termination {
            wait: MilestoneWait::new(self.executor(), Milestone::Terminated),
            clock: ClockWait::default(),
        }
    }

    /// [`await_termination`](Pool::await_termination) that gives up, with `false`, once `timeout`
    /// has passed since this call.
    #[doc(alias = "awaitTermination")]
    pub fn await_termination_timeout(&self, timeout: Duration) -> TerminationTimeout {
        let sleep = Sleep::new(self.executor(), timeout);
        let termination = self.await_termination();
        TerminationTimeout { termination, sleep }
    }
}

/// Resolves when the pool has terminated. It does not keep the pool running.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let termination = pool.await_termination();
/// drop(pool);
/// termination.await;
/// # Ok(()) }
/// ```
pub struct Termination {
    wait: MilestoneWait,
    clock: ClockWait,
}

impl fmt::Debug for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Termination")
            .field("pool", &self.wait.executor.name)
            .finish_non_exhaustive()
    }
}

impl Termination {
    /// Blocks this thread until termination. On one of the pool's own threads, that is for ever.
    pub fn blocking_wait(mut self) {
        sync::block_on(|cx| Pin::new(&mut self).poll(cx), || None);
    }
}

impl Future for Termination {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Termination { wait, clock } = &mut *self;
        // A pool that is still running may never terminate.
        let should_hold =
            wait.executor.config.hold_paused_clock && wait.executor.state() > State::Running;
        clock.poll(should_hold, cx, |cx| Pin::new(&mut *wait).poll(cx))
    }
}

/// The future of [`Pool::await_termination_timeout`]. True if the pool terminated in time.
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// pool.shutdown();
/// assert!(pool.await_termination_timeout(Duration::from_secs(60)).await);
/// # Ok(()) }
/// ```
#[must_use = "it does nothing unless it is polled"]
#[derive(Debug)]
pub struct TerminationTimeout {
    termination: Termination,
    sleep: Sleep,
}

impl Future for TerminationTimeout {
    type Output = bool;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<bool> {
        if Pin::new(&mut self.termination).poll(cx).is_ready() {
            return Poll::Ready(true);
        }
        self.sleep.poll(cx).map(|()| false)
    }
}

/// The future of [`Pool::shutdown_timeout`].
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let ending = pool.shutdown_timeout(Duration::from_secs(60));
/// assert!(pool.is_shutdown() && ending.await.terminated);
/// # Ok(()) }
/// ```
#[must_use = "the deadline is enforced only while this is polled"]
#[derive(Debug)]
pub struct ShutdownTimeout {
    wait: TerminationTimeout,
    /// After the deadline: the answer, and how long it may wait for the clean-up.
    stopped: Option<(ShutdownReport, Sleep)>,
    earlier_panics: u64,
}

impl Future for ShutdownTimeout {
    type Output = ShutdownReport;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<ShutdownReport> {
        let ShutdownTimeout {
            wait,
            stopped,
            earlier_panics,
        } = &mut *self;
        loop {
            let terminated = ready!(Pin::new(&mut *wait).poll(cx));
            let executor = &wait.termination.wait.executor;
            let (report, grace) = stopped.get_or_insert_with(|| {
                let grace = Sleep::new(executor, CLEANUP_GRACE);
                // On a pool that has terminated, this finds nothing.
                let (_, mut report) = executor.stop(UserCode::OnHelpers);
                report.terminated = terminated;
                (report, grace)
            });
            if terminated || executor.helpers.is_idle() || grace.is_elapsed() {
                report.panicked = (executor.panics() - *earlier_panics) as usize;
                return Poll::Ready(*report);
            }
            wait.sleep = Sleep::new(executor, CLEANUP_POLL);
        }
    }
}
