//! The type-erased faces of a task.

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use super::clock_hold::ClockHold;
use super::context::Context;
use super::token::{Callback, Signal};
use crate::clock::{Clock, Moment};
use crate::error::{Cause, JoinError};
use crate::metrics::{Counters, TaskInfo};
use crate::task_id::TaskId;

/// What a call of `cancel` found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CancelOutcome {
    /// The task will never run. Its slot and its captures have been freed.
    BeforeStart,
    /// Its token has been signalled. It keeps its worker until it returns.
    WhileRunning,
    /// It already had an outcome, which stands.
    AlreadyFinished,
}

/// What any handle can do.
pub(crate) trait Control: Send + Sync {
    fn id(&self) -> TaskId;

    fn is_finished(&self) -> bool;

    /// Ends the task with `cause`, and does everything that follows from that.
    fn cancel(&self, cause: Cause) -> CancelOutcome;
}

/// What the one [`JoinHandle`](super::JoinHandle) can do.
pub(crate) trait Join<T>: Control {
    /// The latest waker is woken once, when the outcome is published.
    fn poll_finished(&self, cx: &mut task::Context<'_>) -> Poll<()>;

    /// Takes the outcome of a finished task. Panics the second time.
    fn take_outcome(&self) -> Result<T, JoinError>;

    /// See [`Host::run_inline`](super::Host::run_inline).
    fn run_inline(&self) -> Option<Duration>;

    /// The handle is gone, so whatever it would have received is dropped.
    fn detach(&self);
}

pub(crate) type TaskRef = Arc<dyn Raw>;

/// What the engine can do. A task's outcome is first *settled*, by `run` or `abort`, whichever is
/// first, and later *published*; the engine puts its books in order between the two.
pub(crate) trait Raw: Control + Signal {
    /// Counts the task as submitted and gives it the submitter's context.
    fn prime(&self, context: Context, ready_at: Moment);

    /// Runs the task unless it is settled or handed back, and settles it. With no `site`, this is
    /// the run of a task that was handed back.
    fn run(self: Arc<Self>, site: Option<&Site<'_>>) -> Option<Ran>;

    /// Settles the task with `cause`. No user code runs, except the waker of a task that is
    /// running or has returned, whose outcome is published at once.
    fn abort(&self, cause: Cause) -> (CancelOutcome, Remains);

    /// Runs the user code that `abort` left, then publishes.
    fn bury(&self, remains: Remains);

    fn publish(&self);

    /// Reserves an unstarted task for an [`Unstarted`](super::Unstarted), and counts it.
    fn hand_back(&self) -> bool;

    /// Why the task was aborted, if it was.
    fn cause(&self) -> Option<Cause>;
}

pub(crate) type TaskHook = Box<dyn Fn(&TaskInfo) + Send + Sync>;

/// Where a task is being run.
pub(crate) struct Site<'a> {
    pub(crate) clock: &'a Clock,
    pub(crate) now: Moment,
    pub(crate) counters: &'a Counters,
    pub(crate) before: &'a [TaskHook],
    pub(crate) after: &'a [TaskHook],
    /// The thread is in the middle of other work, whose context fills any gaps in the task's.
    pub(crate) nested: bool,
}

/// The record of a run. Keep it until the task is published.
pub(crate) struct Ran {
    pub(crate) queue_wait_nanos: u64,
    pub(crate) run_nanos: u64,
    pub(crate) ended_at: Moment,
    pub(super) _hold: Option<ClockHold>,
}

/// The user code that an abort has set free.
#[derive(Default)]
#[must_use = "pass it to `bury`, or the handle may never resolve"]
pub(crate) struct Remains {
    pub(super) captures: Option<(Box<dyn Send>, Context)>,
    pub(super) callbacks: Vec<Arc<Callback>>,
}

impl Remains {
    pub(crate) fn is_empty(&self) -> bool {
        self.captures.is_none() && self.callbacks.is_empty()
    }
}
