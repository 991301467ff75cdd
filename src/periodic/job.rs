//! The handle's side of a periodic job: one outcome for all of its runs.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::error::{AbortReason, JoinError};
use crate::task::{AbortListener, Cancel, CancelOutcome, JoinState, Joinable, StopSignal, TaskRef};
use crate::util::{PanicPayload, TaskId, unwind};

/// How often a worker that has joined a job looks for its next run, while another has this one.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

pub(super) enum StopReason {
    Stopped,
    Panicked(PanicPayload),
    Aborted(AbortReason),
}

pub(super) struct PeriodicJob {
    id: TaskId,
    join: JoinState<JobState>,
}

#[derive(Default)]
struct JobState {
    /// The run that is scheduled, queued or running. `None` before the first and after the end.
    run: Option<TaskRef>,
    started: bool,
    /// The first reason to stop. No run begins once this is set.
    reason: Option<StopReason>,
    /// The reason has become the outcome.
    published: bool,
    /// No run is under way, and the job's closure is gone.
    stopped: bool,
    outcome: Option<Result<(), JoinError>>,
}

impl JobState {
    fn is_live(&self) -> bool {
        self.reason.is_none() && !self.published
    }
}

impl PeriodicJob {
    pub(super) fn new() -> PeriodicJob {
        PeriodicJob {
            id: TaskId::next(),
            join: JoinState::new(JobState::default()),
        }
    }

    /// Makes `run` the current one. Returns false if the job has stopped.
    pub(super) fn advance_to(&self, run: &TaskRef) -> bool {
        let mut guard = self.join.lock();
        if !guard.state.is_live() {
            return false;
        }
        let _previous = guard.state.run.replace(Arc::clone(run));
        drop(guard);
        true
    }

    /// Notes that the current run has begun. Returns false if the job has stopped.
    pub(super) fn begin_run(&self) -> bool {
        let state = &mut self.join.lock().state;
        state.started |= state.is_live();
        state.is_live()
    }

    pub(super) fn is_live(&self) -> bool {
        self.join.lock().state.is_live()
    }

    pub(super) fn current_run(&self) -> Option<TaskRef> {
        self.join.lock().state.run.clone()
    }

    /// Stops the job and returns its current run, unless it had stopped already.
    pub(super) fn stop(&self, reason: StopReason) -> Option<TaskRef> {
        let mut guard = self.join.lock();
        if !guard.state.is_live() {
            drop(guard);
            unwind::dispose(reason);
            return None;
        }
        guard.state.reason = Some(reason);
        guard.state.run.clone()
    }

    /// Resolves the handle with the reason to stop, unless that has happened.
    pub(super) fn publish(&self) {
        let mut guard = self.join.lock();
        let state = &mut guard.state;
        let Some(reason) = state.reason.take() else {
            return;
        };
        state.published = true;
        state.outcome = Some(match reason {
            StopReason::Stopped => Ok(()),
            StopReason::Panicked(payload) => Err(JoinError::panicked(self.id, payload)),
            StopReason::Aborted(reason) => Err(JoinError::aborted(self.id, state.started, reason)),
        });
        let (_run, waker) = (state.run.take(), guard.waker.take());
        drop(guard);
        unwind::wake(waker);
    }

    pub(super) fn set_stopped(&self) {
        let mut guard = self.join.lock();
        guard.state.stopped = true;
        let wakers = guard.take_wakers();
        drop(guard);
        wakers.wake();
    }

    /// Stops the job from outside. Unless it had stopped, returns the run that must be aborted.
    fn interrupt(&self, reason: AbortReason) -> Option<TaskRef> {
        let run = self.stop(StopReason::Aborted(reason))?;
        // The handle resolves before the run's token is signalled, even if the run never returns.
        if run.header().has_started() {
            self.publish();
        }
        Some(run)
    }
}

impl Drop for PeriodicJob {
    /// An outcome that no one took may hold a panic's payload.
    fn drop(&mut self) {
        let outcome = self.join.lock().state.outcome.take();
        unwind::dispose(outcome);
    }
}

impl AbortListener for PeriodicJob {
    fn on_abort(&self, reason: AbortReason) {
        self.interrupt(reason);
    }
}

impl Cancel for PeriodicJob {
    fn id(&self) -> TaskId {
        self.id
    }

    fn is_finished(&self) -> bool {
        self.join.lock().state.published
    }

    fn cancel(self: Arc<Self>, reason: AbortReason) -> CancelOutcome {
        let outcome = match self.interrupt(reason.clone()).map(|run| run.cancel(reason)) {
            None => CancelOutcome::AlreadyFinished,
            Some(CancelOutcome::BeforeStart) => CancelOutcome::BeforeStart,
            // A run that has timed out has an outcome, but it is still running.
            Some(_) => CancelOutcome::WhileRunning,
        };
        self.publish();
        outcome
    }

    fn forbid_start(&self) -> bool {
        self.current_run().is_some_and(|run| run.forbid_start())
    }

    fn stop_signal(&self) -> Option<StopSignal> {
        let mut guard = self.join.lock();
        (!guard.state.stopped).then(|| guard.stop_signal())
    }
}

impl Joinable<()> for PeriodicJob {
    fn poll_finished(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.join.poll(cx, |state| state.published)
    }

    fn take_outcome(&self) -> Result<(), JoinError> {
        let outcome = self.join.lock().state.outcome.take();
        outcome.expect("a task's handle was polled after it resolved")
    }

    fn run_inline(&self) -> Option<Duration> {
        loop {
            let run = self.current_run()?;
            let wait = run.header().run_inline();
            if Arc::ptr_eq(&run, &self.current_run()?) {
                let on_worker = run.header().shard.host.is_on_worker();
                return wait.or(on_worker.then_some(LOOK_AGAIN));
            }
        }
    }

    fn is_blocked_by_caller(&self) -> bool {
        self.current_run()
            .is_some_and(|run| run.header().is_blocked_by_caller())
    }

    fn detach(&self) {
        let waker = self.join.lock().waker.take();
        drop(waker);
    }
}
