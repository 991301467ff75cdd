//! The handles through which a task's outcome comes back.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::host::Watch;
use super::join::{Cancel, Joinable, StopSignal};
use super::raw::{CancelOutcome, TaskRef};
use crate::error::{AbortReason, JoinError};
use crate::util::{TaskId, budgeted, sync};

/// A future of a task's value, or of the reason that there is none. It always resolves.
///
/// Dropping it detaches the task; see [`cancel_on_drop`](Self::cancel_on_drop). Awaiting it spends
/// one unit of tokio's cooperative budget.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let handle = pool.enqueue(|| 6 * 7);
/// assert_eq!(handle.await?, 42);
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Awaiting `&mut handle` in `select!` loses nothing: the outcome stays until a poll returns it.
///
/// # Panics
///
/// If it is polled again after it has resolved.
pub struct JoinHandle<T> {
    pub(crate) task: Arc<dyn Joinable<T>>,
    watch: Watch,
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}

impl<T> JoinHandle<T> {
    pub(crate) fn new(task: Arc<dyn Joinable<T>>) -> Self {
        let watch = Watch::default();
        JoinHandle { task, watch }
    }

    /// The task's id.
    pub fn id(&self) -> TaskId {
        self.task.id()
    }

    /// Resolves the handle at once. A running task gets its token signalled, and keeps its worker
    /// until it returns.
    ///
    /// ```
    /// use std::time::Duration;
    /// use coremax::{CancelOutcome, Pool};
    ///
    /// let pool = Pool::fixed(1);
    /// let handle = pool.schedule(Duration::from_secs(3600), || "too late");
    /// assert_eq!(handle.cancel(), CancelOutcome::BeforeStart);
    /// assert!(handle.blocking_join().unwrap_err().is_cancelled());
    /// ```
    pub fn cancel(&self) -> CancelOutcome {
        self.cancel_with(&AbortReason::CANCELLED)
    }

    /// Cancels the task only if it has not begun, and returns whether it did so. A task that has
    /// begun is left alone, and its handle gets its value.
    ///
    /// This is what tokio's `abort` does to a blocking task, and Java's `cancel(false)`. A periodic
    /// job is cancelled if it is between two runs.
    ///
    /// ```
    /// let pool = coremax::Pool::fixed(1);
    /// let later = pool.schedule(std::time::Duration::from_secs(3600), || ());
    /// assert!(later.cancel_if_unstarted());
    /// ```
    pub fn cancel_if_unstarted(&self) -> bool {
        self.cancel_handle().cancel_if_unstarted()
    }

    /// [`cancel_if_unstarted`](Self::cancel_if_unstarted), under tokio's name.
    pub fn abort(&self) {
        self.cancel_if_unstarted();
    }

    /// [`cancel_handle`](Self::cancel_handle), under tokio's name.
    pub fn abort_handle(&self) -> CancelHandle {
        self.cancel_handle()
    }

    /// Resolves once the task's closure has returned and its captures are dropped, or once it is
    /// certain never to start. For a periodic job, that is after its last run.
    ///
    /// A cancelled task's handle resolves at once, while the task may still be at work. Await this
    /// before you do something that must come after that work.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// # let pool = coremax::Pool::fixed(2);
    /// let first = pool.enqueue(|| println!("the first write"));
    /// first.cancel();
    /// first.stopped().await;
    /// pool.enqueue(|| println!("the second write always lands last"));
    /// # }
    /// ```
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + 'static + use<T> {
        wait_until_stopped(self.task.stop_signal())
    }

    /// Turns this into a future that cancels the task when it is dropped.
    #[doc(alias = "AbortOnDropHandle")]
    pub fn cancel_on_drop(self) -> CancelOnDrop<T> {
        CancelOnDrop { handle: self }
    }

    /// A handle that can cancel the task but not await it.
    pub fn cancel_handle(&self) -> CancelHandle {
        let task = Arc::clone(&self.task) as Arc<dyn Cancel>;
        CancelHandle { task }
    }

    /// Whether awaiting the handle would return at once. A cancelled task may still be running.
    #[doc(alias = "isDone")]
    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// Blocks this thread until the task has an outcome. For callers that are not async.
    ///
    /// On a worker of the same pool it runs this task, and no other, inline if it is still queued,
    /// so nested submit-and-join works on one thread. An inline run jumps the queue, returns only
    /// when the task does, and inherits context that its submitter lacked.
    ///
    /// A task with a [serial key](crate::TaskOptions::serial) still runs in its turn, so the queued
    /// tasks of its key run inline before it. If the calling task has that key, this fails at once.
    /// While this thread is using a `WorkerLocal`, those earlier tasks run on a new thread instead.
    ///
    /// ```
    /// let pool = coremax::Pool::single();
    /// let inner = pool.clone();
    /// let outer = pool.submit(move || inner.submit(|| 20).blocking_join().unwrap() + 1);
    /// assert_eq!(outer.blocking_join().unwrap(), 21);
    /// ```
    ///
    /// # Errors
    ///
    /// If the task gave no value; see [`JoinErrorKind`](crate::JoinErrorKind).
    #[doc(alias = "get")]
    pub fn blocking_join(self) -> Result<T, JoinError> {
        let holds_key = |task: TaskRef| task.header().shard.host.holds_key_of(task.header());
        if self.current_task().is_some_and(holds_key) {
            self.cancel_with(&AbortReason::JoinedByOwnKey);
        }
        if !self.is_finished() {
            let mut _join = None;
            let before_wait = || {
                _join = None;
                let ask_again = self.run_inline();
                _join = self.begin_join();
                ask_again
            };
            sync::block_on(|cx| self.task.poll_finished(cx), before_wait);
        }
        self.task.take_outcome()
    }

    /// Like [`blocking_join`](Self::blocking_join), but gives the handle back if `timeout` passes
    /// first. The task goes on. It is never run inline, since that could not keep to the limit.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let pool = coremax::Pool::fixed(1);
    /// let handle = pool.schedule(Duration::from_secs(3600), || ());
    /// match handle.blocking_join_timeout(Duration::from_millis(1)) {
    ///     Ok(outcome) => println!("finished: {outcome:?}"),
    ///     Err(handle) => _ = handle.cancel(),
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The outer error is the handle. The inner one is as for `blocking_join`.
    pub fn blocking_join_timeout(self, timeout: Duration) -> Result<Result<T, JoinError>, Self> {
        let _join = self.begin_join();
        if sync::block_for(timeout, |cx| self.task.poll_finished(cx)) {
            Ok(self.task.take_outcome())
        } else {
            Err(self)
        }
    }

    fn begin_join(&self) -> Option<JoinGuard> {
        if self.is_finished() {
            return None;
        }
        let task = self.current_task()?;
        task.header().shard.host.begin_join(task.header());
        Some(JoinGuard(task))
    }

    fn current_task(&self) -> Option<TaskRef> {
        Arc::clone(&self.task).current_task()
    }

    /// [`TaskHost::run_inline`](super::TaskHost::run_inline), for each run of a periodic job in turn.
    fn run_inline(&self) -> Option<Duration> {
        loop {
            let task = self.current_task()?;
            let ask_again = task.header().shard.host.run_inline(task.header());
            if Arc::ptr_eq(&task, &self.current_task()?) {
                return ask_again;
            }
        }
    }

    /// Ends the task with `reason`, unless it has finished.
    pub(crate) fn cancel_with(&self, reason: &AbortReason) -> CancelOutcome {
        if self.is_finished() {
            return CancelOutcome::AlreadyFinished;
        }
        Arc::clone(&self.task).cancel(reason.clone())
    }
}

pub(crate) async fn wait_until_stopped(signals: impl IntoIterator<Item = StopSignal>) {
    for mut signal in signals {
        // Nothing is ever sent, so this returns when the sender is dropped.
        let _ = signal.changed().await;
    }
}

/// While this lives, a dump shows this thread's task as waiting for the one in here.
struct JoinGuard(TaskRef);

impl Drop for JoinGuard {
    fn drop(&mut self) {
        let task = self.0.header();
        task.shard.host.end_join(task.id);
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let JoinHandle { task, watch } = self.get_mut();
        budgeted(cx, |cx| task.poll_awaited(cx, watch)).map(|()| task.take_outcome())
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        self.task.detach();
    }
}

/// A [`JoinHandle`] that cancels its task when it is dropped.
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let refresh = pool.schedule(Duration::from_secs(3600), || ()).cancel_on_drop();
/// drop(refresh);
/// assert_eq!(pool.metrics().scheduled(), 0);
/// # Ok(()) }
/// ```
#[must_use = "dropping it cancels the task"]
pub struct CancelOnDrop<T> {
    pub(crate) handle: JoinHandle<T>,
}

impl<T> fmt::Debug for CancelOnDrop<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelOnDrop")
            .field("id", &self.handle.id())
            .finish_non_exhaustive()
    }
}

impl<T> Future for CancelOnDrop<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.handle).poll(cx)
    }
}

impl<T> Drop for CancelOnDrop<T> {
    fn drop(&mut self) {
        self.handle.cancel();
    }
}

/// Cancels a task from elsewhere. Dropping it does nothing.
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let handle = pool.schedule(Duration::from_secs(3600), || ());
/// let remote = handle.cancel_handle();
/// tokio::spawn(async move { remote.cancel() });
/// assert!(handle.await.unwrap_err().is_cancelled());
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "AbortHandle")]
pub struct CancelHandle {
    task: Arc<dyn Cancel>,
}

impl fmt::Debug for CancelHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelHandle")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}

impl CancelHandle {
    /// The task's id.
    pub fn id(&self) -> TaskId {
        self.task.id()
    }

    /// See [`JoinHandle::cancel`].
    pub fn cancel(&self) -> CancelOutcome {
        Arc::clone(&self.task).cancel(AbortReason::CANCELLED)
    }

    /// See [`JoinHandle::cancel_if_unstarted`].
    pub fn cancel_if_unstarted(&self) -> bool {
        let task = Arc::clone(&self.task).current_task();
        task.is_some_and(|task| task.forbid_start()) && self.cancel() == CancelOutcome::BeforeStart
    }

    /// [`cancel_if_unstarted`](Self::cancel_if_unstarted), under tokio's name.
    pub fn abort(&self) {
        self.cancel_if_unstarted();
    }

    /// See [`JoinHandle::stopped`].
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        wait_until_stopped(self.task.stop_signal())
    }

    /// See [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }
}

// A task's state changes only under its lock, and no user code runs there.
impl<T> UnwindSafe for JoinHandle<T> {}
impl<T> RefUnwindSafe for JoinHandle<T> {}
impl UnwindSafe for CancelHandle {}
impl RefUnwindSafe for CancelHandle {}
