//! What a handle needs from the task or periodic job behind it.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::sync::watch;

use super::host::Watch;
use super::raw::{CancelOutcome, TaskRef};
use crate::error::{AbortReason, JoinError};
use crate::util::sync::Mutex;
use crate::util::{Hold, TaskId, unwind};

/// What any handle can do.
pub(crate) trait Cancel: Send + Sync {
    fn id(&self) -> TaskId;

    fn is_finished(&self) -> bool;

    /// Ends the task with `reason`, and runs its clean-up on this thread.
    fn cancel(self: Arc<Self>, reason: AbortReason) -> CancelOutcome;

    /// The task itself, or a periodic job's present run.
    fn current_task(self: Arc<Self>) -> Option<TaskRef>;

    /// `None` if the task has stopped already.
    fn stop_signal(&self) -> Option<StopSignal>;
}

/// What the one [`JoinHandle`](super::JoinHandle) can do.
pub(crate) trait Joinable<T>: Cancel {
    /// The latest waker is woken once, when the outcome is published.
    fn poll_finished(&self, cx: &mut Context<'_>) -> Poll<()>;

    /// `poll_finished` for a caller that awaits the handle. The waker may be woken early, to
    /// watch for the outcome, or late, in a batch with others.
    fn poll_awaited(&self, cx: &mut Context<'_>, _: &mut Watch) -> Poll<()> {
        self.poll_finished(cx)
    }

    /// Takes the outcome of a finished task. Panics the second time.
    fn take_outcome(&self) -> Result<T, JoinError>;

    /// Notes that the handle is gone, and drops whatever it would have received.
    fn detach(&self);
}

/// A task's state and those who wait for it, under one lock.
pub(crate) type JoinState<S> = Mutex<Guarded<S>>;

#[derive(Default)]
pub(crate) struct Guarded<S> {
    pub(crate) state: S,
    pub(crate) wakers: Wakers,
}

/// Closes when a task has stopped.
pub(crate) type StopSignal = watch::Receiver<()>;

/// The callers that wait for a task.
#[derive(Default)]
#[must_use]
pub(crate) struct Wakers {
    pub(crate) handle: Option<Waker>,
    /// Dropped when the task has stopped. Few tasks are asked for that, so this is made on demand.
    stopped: Option<watch::Sender<()>>,
    /// Keeps the end of the program waiting.
    pub(super) exit: Option<Hold>,
}

impl Wakers {
    pub(crate) fn stop_signal(&mut self) -> StopSignal {
        self.stopped.get_or_insert_default().subscribe()
    }

    pub(crate) fn wake(self) {
        if let Some(stopped) = self.stopped {
            unwind::contain("a waker", || drop(stopped));
        }
        unwind::wake(self.handle);
    }
}

impl<S> JoinState<S> {
    /// Stores the caller's waker, unless the outcome is published.
    #[inline]
    pub(crate) fn poll(
        &self,
        cx: &mut Context<'_>,
        is_published: impl FnOnce(&S) -> bool,
    ) -> Poll<()> {
        // Declared before the guard, so that wakers are cloned and dropped outside the lock.
        let mut waker = Some(cx.waker().clone());
        let mut guard = self.lock();
        if is_published(&guard.state) {
            return Poll::Ready(());
        }
        mem::swap(&mut guard.wakers.handle, &mut waker);
        Poll::Pending
    }
}
