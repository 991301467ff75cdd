//! A task as its pool sees it, without its type.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::context::{Nesting, TaskContext};
use super::header::Header;
use super::join::{Cancel, Wakers};
use super::token::{CancelCallback, CancelToken};
use super::trace::SpanMetadata;
use super::work::Boxed;
use crate::error::AbortReason;
use crate::metrics::{Counters, TaskInfo};
use crate::util::{Clock, Hold, Seq, Timestamp};

/// What a call of `cancel` found.
///
/// ```
/// # use coremax::{CancelOutcome, Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let later = pool.schedule(Duration::from_secs(3600), || ());
/// assert_eq!(later.cancel(), CancelOutcome::BeforeStart);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CancelOutcome {
    /// The task will never run. Its slot and its captures have been freed, or on
    /// [`task::pool`](crate::task::pool) are being freed by another thread.
    BeforeStart,
    /// Its token has been signalled. It keeps its worker until it returns.
    WhileRunning,
    /// It already had an outcome, which stands.
    AlreadyFinished,
}

impl fmt::Display for CancelOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            CancelOutcome::BeforeStart => "before_start",
            CancelOutcome::WhileRunning => "while_running",
            CancelOutcome::AlreadyFinished => "already_finished",
        })
    }
}

pub(crate) type TaskRef = Arc<dyn RawTask>;

/// A task's outcome is first *set*, by `run` or `abort`, and later *published* to its handle.
/// Between the two, the pool frees the task's worker or queue slot.
pub(crate) trait RawTask: Cancel {
    fn header(&self) -> &Header;

    /// Describes a task that is running.
    fn info(&self) -> TaskInfo;

    /// Gives the task its submitter's context, and counts it as submitted. It keeps `exit` until it
    /// has an outcome.
    fn prepare(&self, context: TaskContext, exit: Option<Hold>, ready_at: Timestamp);

    /// Runs the task and sets its outcome, unless it was aborted.
    fn run(&self, token: &CancelToken, env: &RunEnv<'_>) -> Option<RunRecord>;

    /// Sets the outcome to `reason`, unless there is one. It calls no user code except the waker
    /// of a running task, whose outcome is published at once.
    fn abort(self: Arc<Self>, reason: AbortReason) -> Cleanup;

    /// Shows the outcome to the handle, once the closure and its captures are gone.
    fn publish(&self) -> Wakers;

    /// Keeps the task from starting, unless it has. If this returns true, the caller must cancel it.
    fn forbid_start(&self) -> bool;

    /// Sets an unstarted task aside for an [`Unstarted`](super::Unstarted), and counts its outcome.
    fn mark_returned(&self) -> bool;

    fn abort_reason(&self) -> Option<AbortReason>;

    /// Keeps `callback` for an abort. Returns `None` if the task is no longer running.
    fn add_callback(&self, callback: &Arc<CancelCallback>) -> Option<Seq>;

    fn remove_callback(&self, seq: Seq);
}

pub(crate) type TaskHook = Box<dyn Fn(&TaskInfo) + Send + Sync>;

/// What a task needs from the thread that runs it.
pub(crate) struct RunEnv<'a> {
    pub(crate) clock: &'a Clock,
    pub(crate) now: Timestamp,
    pub(crate) counters: &'a Counters,
    pub(crate) before: &'a [TaskHook],
    pub(crate) after: &'a [TaskHook],
    pub(crate) nesting: Nesting,
    /// A task that `shutdown_now` has handed back runs only with this set, and any other only without.
    pub(crate) is_returned: bool,
}

/// How long a task waited and ran. It also holds a paused clock until the task is published.
pub(crate) struct RunRecord {
    pub(crate) queue_wait_nanos: u64,
    pub(crate) run_nanos: u64,
    pub(crate) ended_at: Timestamp,
    pub(crate) paused_clock: Option<Hold>,
    pub(crate) span: SpanMetadata,
}

/// A task whose turn to run is over, and whose outcome is still to be published.
#[must_use]
pub(crate) struct FinishedTask {
    pub(crate) task: TaskRef,
    /// `None` if it was aborted before it could start.
    pub(crate) record: Option<RunRecord>,
}

impl FinishedTask {
    /// See [`RawTask::run`].
    pub(crate) fn run(task: TaskRef, env: &RunEnv<'_>) -> FinishedTask {
        let token = CancelToken { task };
        let record = token.task.run(&token, env);
        let CancelToken { task } = token;
        FinishedTask { task, record }
    }

    /// See [`RawTask::publish`]. A task that did not start is published by whoever aborted it (I1).
    pub(crate) fn publish(&self) -> Wakers {
        match self.record {
            Some(_) => self.task.publish(),
            None => Wakers::default(),
        }
    }
}

/// The user code that an abort leaves to be run. Dropping this calls a running task's `on_cancel`
/// callbacks, or drops an unstarted task's captures and then publishes its outcome (P4).
#[must_use = "it runs user code when it is dropped"]
pub(crate) struct Cleanup {
    pub(crate) task: TaskRef,
    pub(crate) outcome: CancelOutcome,
    pub(super) captures: Option<(Box<dyn Any + Send>, TaskContext)>,
    pub(super) callbacks: Vec<Arc<CancelCallback>>,
    /// False if it is certain to be quick, because no destructor or callback is involved.
    pub(crate) has_user_code: bool,
    /// Whether the task's handle was gone by the time of the abort.
    pub(crate) is_unawaited: bool,
}

impl Cleanup {
    /// The clean-up of a task that had its outcome already, which is nothing.
    pub(super) fn new(task: TaskRef, is_unawaited: bool) -> Cleanup {
        Cleanup {
            task,
            outcome: CancelOutcome::AlreadyFinished,
            captures: None,
            callbacks: Vec::new(),
            has_user_code: false,
            is_unawaited,
        }
    }

    /// Does what dropping does, and calls `before_publish` once the captures are gone.
    pub(crate) fn run(&mut self, before_publish: impl FnOnce()) {
        self.callbacks.drain(..).for_each(CancelCallback::call);
        if let Some((captures, mut context)) = self.captures.take() {
            let _paused_clock = context.take_paused_clock();
            // Otherwise there is no destructor that could need the context.
            if self.has_user_code {
                context.dispose(captures);
            }
            before_publish();
            self.task.publish().wake();
            if let Some(job) = self.task.header().job() {
                job.on_end(self.task.header());
            }
        }
    }

    /// The closure of a task that had not started, in place of dropping it.
    pub(crate) fn into_task<T: 'static>(mut self) -> Option<Box<T>> {
        let (task, _) = self.captures.take()?;
        match task.downcast::<Boxed<T>>() {
            Ok(boxed) => Some(boxed.0),
            Err(task) => task.downcast().ok(),
        }
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.run(|| ());
    }
}
