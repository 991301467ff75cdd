//! The handles through which a task's outcome comes back.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::join::{Cancel, Joinable};
use super::raw::CancelOutcome;
use crate::error::{AbortReason, JoinError};
use crate::util::sync;
use crate::util::{TaskId, budgeted};

/// A future of a task's value, or of the reason that there is none. It always resolves.
///
/// Dropping it detaches the task; see [`cancel_on_drop`](Self::cancel_on_drop). Awaiting it spends
/// tokio's cooperative budget.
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
}

impl<T> JoinHandle<T> {
    pub(crate) fn new(task: Arc<dyn Joinable<T>>) -> Self {
        JoinHandle { task }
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
    #[doc(alias = "abort")]
    pub fn cancel(&self) -> CancelOutcome {
        self.cancel_with(&AbortReason::CANCELLED)
    }

    /// Turns this into a future that cancels the task when it is dropped.
    #[doc(alias = "AbortOnDropHandle")]
    pub fn cancel_on_drop(self) -> CancelOnDrop<T> {
        CancelOnDrop { handle: self }
    }

    /// A handle that can cancel the task but not await it.
    #[doc(alias = "abort_handle")]
    pub fn cancel_handle(&self) -> CancelHandle {
        CancelHandle {
            task: Arc::clone(&self.task) as Arc<dyn Cancel>,
        }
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
    /// ```
    /// let pool = coremax::Pool::single();
    /// let inner = pool.clone();
    /// let outer = pool.submit(move || inner.submit(|| 20).blocking_join().unwrap() + 1);
    /// assert_eq!(outer.blocking_join().unwrap(), 21);
    /// ```
    #[doc(alias = "get")]
    pub fn blocking_join(self) -> Result<T, JoinError> {
        if !self.is_finished() {
            sync::block_on(|cx| self.task.poll_finished(cx), || self.task.run_inline());
        }
        self.task.take_outcome()
    }

    /// Ends the task with `reason`, unless it has finished.
    pub(crate) fn cancel_with(&self, reason: &AbortReason) -> CancelOutcome {
        if self.is_finished() {
            return CancelOutcome::AlreadyFinished;
        }
        Arc::clone(&self.task).cancel(reason.clone())
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        budgeted(cx, |cx| self.task.poll_awaited(cx)).map(|()| self.task.take_outcome())
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        self.task.detach();
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(&self.id()).finish()
    }
}

/// A [`JoinHandle`] that cancels its task when it is dropped.
#[must_use = "dropping it cancels the task"]
pub struct CancelOnDrop<T> {
    pub(crate) handle: JoinHandle<T>,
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

impl<T> fmt::Debug for CancelOnDrop<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CancelOnDrop")
            .field(&self.handle.id())
            .finish()
    }
}

/// Cancels a task from elsewhere. Dropping it does nothing.
#[derive(Clone)]
#[doc(alias = "AbortHandle")]
pub struct CancelHandle {
    task: Arc<dyn Cancel>,
}

impl CancelHandle {
    /// The task's id.
    pub fn id(&self) -> TaskId {
        self.task.id()
    }

    /// See [`JoinHandle::cancel`].
    #[doc(alias = "abort")]
    pub fn cancel(&self) -> CancelOutcome {
        Arc::clone(&self.task).cancel(AbortReason::CANCELLED)
    }

    /// See [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }
}

impl fmt::Debug for CancelHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CancelHandle").field(&self.id()).finish()
    }
}
