//! The handle's side of a periodic job: one outcome for all of its runs.

use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::{mem, ptr};

use crate::error::{AbortReason, JoinError};
use crate::raw_task::{
    Cancel, CancelOutcome, Header, JobListener, JoinState, Joinable, StopSignal, TaskRef,
};
use crate::util::{TaskId, unwind};

pub(super) struct PeriodicJob {
    id: TaskId,
    join: JoinState<JobState>,
}

#[derive(Default)]
struct JobState {
    stage: Stage,
    /// The run that is scheduled, queued or running. `None` before the first and after the last.
    run: Option<TaskRef>,
    has_started: bool,
    outcome: Option<Result<(), JoinError>>,
}

/// A job only moves forward.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Live,
    /// The job has its outcome, and no further run begins.
    Ended,
    /// The outcome is visible to the handle.
    Published,
    /// No run is under way, and the job's closure is gone.
    Stopped,
}

impl PeriodicJob {
    pub(super) fn new() -> PeriodicJob {
        PeriodicJob {
            id: TaskId::next(),
            join: JoinState::default(),
        }
    }

    /// Makes `run` the current one. Returns false if the job has ended.
    pub(super) fn advance_to(&self, run: &TaskRef) -> bool {
        let mut guard = self.join.lock();
        let is_live = guard.state.stage == Stage::Live;
        if is_live {
            let previous = guard.state.run.replace(Arc::clone(run));
            drop(guard);
            drop(previous);
        }
        is_live
    }

    /// Notes that the current run has begun. Returns false if the job has ended.
    pub(super) fn begin_run(&self) -> bool {
        let state = &mut self.join.lock().state;
        state.has_started |= state.stage == Stage::Live;
        state.stage == Stage::Live
    }

    /// The current run, unless the job has ended.
    pub(super) fn live_run(&self) -> Option<TaskRef> {
        let state = &self.join.lock().state;
        state.run.clone().filter(|_| state.stage == Stage::Live)
    }

    /// Ends the job and returns its current run, unless it had ended already. `outcome` is told
    /// whether any run has begun.
    pub(super) fn end(
        &self,
        outcome: impl FnOnce(bool) -> Result<(), JoinError> + 'static,
    ) -> Option<TaskRef> {
        let mut guard = self.join.lock();
        if guard.state.stage != Stage::Live {
            drop(guard);
            unwind::dispose(outcome);
            return None;
        }
        guard.state.stage = Stage::Ended;
        guard.state.outcome = Some(outcome(guard.state.has_started));
        guard.state.run.clone()
    }

    /// Ends the job from outside. Unless it had ended, returns the run that must be aborted.
    fn abort(&self, reason: AbortReason) -> Option<TaskRef> {
        let id = self.id;
        let run = self.end(move |has_started| Err(JoinError::aborted(id, has_started, reason)))?;
        // The handle resolves before the run's token is signalled, even if the run never returns.
        if run.header().has_started() {
            self.publish();
        }
        Some(run)
    }

    fn publish(&self) {
        let mut guard = self.join.lock();
        guard.state.stage = guard.state.stage.max(Stage::Published);
        let waker = guard.wakers.handle.take();
        drop(guard);
        unwind::wake(waker);
    }
}

impl JobListener for PeriodicJob {
    fn interrupt(&self, reason: AbortReason) {
        self.abort(reason);
    }

    /// A run that ends with no successor ends the job.
    fn on_end(&self, run: &Header) {
        let current = self.join.lock().state.run.clone();
        let Some(last) = current.filter(|current| ptr::eq(current.header(), run)) else {
            return;
        };
        self.abort(last.abort_reason().unwrap_or(AbortReason::SHUTDOWN));
        let mut guard = self.join.lock();
        guard.state.stage = Stage::Stopped;
        guard.state.run = None;
        let wakers = mem::take(&mut guard.wakers);
        drop(guard);
        wakers.wake();
    }
}

/// The job's deadline wakes it. A run's own timeout would end the job only once that run returned.
impl Wake for PeriodicJob {
    fn wake(self: Arc<Self>) {
        self.abort(AbortReason::TIMED_OUT);
    }
}

impl Drop for PeriodicJob {
    /// An outcome that no one took may hold a panic's payload.
    fn drop(&mut self) {
        let outcome = self.join.lock().state.outcome.take();
        unwind::dispose(outcome);
    }
}

impl Cancel for PeriodicJob {
    fn id(&self) -> TaskId {
        self.id
    }

    fn is_finished(&self) -> bool {
        self.join.lock().state.stage >= Stage::Published
    }

    fn cancel(self: Arc<Self>, reason: AbortReason) -> CancelOutcome {
        let outcome = match self.abort(reason.clone()).map(|run| run.cancel(reason)) {
            None => CancelOutcome::AlreadyFinished,
            Some(CancelOutcome::BeforeStart) => CancelOutcome::BeforeStart,
            // A run that has timed out has an outcome, but it is still running.
            Some(_) => CancelOutcome::WhileRunning,
        };
        self.publish();
        outcome
    }

    fn current_task(self: Arc<Self>) -> Option<TaskRef> {
        let state = &self.join.lock().state;
        state.run.clone().filter(|_| state.stage < Stage::Published)
    }

    fn stop_signal(&self) -> Option<StopSignal> {
        let mut guard = self.join.lock();
        if guard.state.stage >= Stage::Stopped {
            return None;
        }
        Some(guard.wakers.stop_signal())
    }
}

impl Joinable<()> for PeriodicJob {
    fn poll_finished(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.join.poll(cx, |state| state.stage >= Stage::Published)
    }

    fn take_outcome(&self) -> Result<(), JoinError> {
        let outcome = self.join.lock().state.outcome.take();
        outcome.expect("a task's handle was polled after it resolved")
    }

    fn detach(&self) {
        let waker = self.join.lock().wakers.handle.take();
        drop(waker);
    }
}
