//! A pool as its tasks see it.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;

use super::header::Header;
use super::raw::{CancelOutcome, TaskRef};
use crate::error::{AbortReason, JoinErrorKind};
use crate::metrics::{Counters, NameTable};
use crate::util::{TaskId, Timestamp};

/// What a task asks its pool to do.
pub(crate) trait TaskHost: Send + Sync {
    /// Ends `task` with `reason`, and runs its clean-up on this thread.
    fn cancel(&self, task: TaskRef, reason: AbortReason) -> CancelOutcome;

    /// Warns that `task` has ended unrun, and that no one will learn of it from its handle.
    fn report_lost(&self, task: &Header, kind: JoinErrorKind);

    /// Has every worker look at its chores soon, also those that are parked.
    fn wake_workers(&self);

    fn holds_paused_clock(&self) -> bool;

    /// The runtime that a task should enter in place of its submitter's, if that is shutting down.
    fn fallback_runtime(&self, submitter: &Handle) -> Option<Handle>;

    /// Called by each pending poll of the handle of `task`, once its waker is registered. It is ready
    /// if the outcome has come meanwhile.
    fn on_pending(&self, task: &Header, watch: &mut Watch, cx: &mut Context<'_>) -> Poll<()>;

    /// Called by the poll of a handle that finds the outcome.
    fn on_ready(&self, task: TaskId, watch: &mut Watch);

    /// If this thread is running a task of any pool, notes for its dump that it waits for `task`.
    fn begin_join(&self, task: &Header);

    fn end_join(&self, task: TaskId);

    /// Whether this thread is running a task that has the serial key that `task` is waiting for.
    fn holds_key_of(&self, task: &Header) -> bool;

    /// On one of the pool's workers, runs `task` here if it is waiting for a worker. If there may be
    /// something to run later, returns when to ask again.
    fn run_inline(&self, task: &Header) -> Option<Duration>;
}

/// A future's wait for a result that is about to come, during which it keeps its runtime awake. The
/// default watches nothing.
#[derive(Default)]
pub(crate) struct Watch {
    pub(crate) since: Option<Timestamp>,
    /// How long each poll looks for the result before it lets the runtime go on.
    pub(crate) look: Duration,
    /// Whether the future was polled by a task, which a dump now shows as waiting.
    pub(crate) is_join: bool,
}

/// A task's reference to its pool. A pool has several, so that submitters on different threads
/// share neither a reference count nor a counter.
#[repr(align(128))]
pub(crate) struct PoolShard {
    pub(crate) host: Arc<dyn TaskHost>,
    pub(crate) pool_name: Arc<str>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) names: Arc<NameTable>,
}
