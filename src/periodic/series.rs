//! The handle's side of a periodic job: one outcome for all of its runs.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::error::{Cause, JoinError};
use crate::sync::Mutex;
use crate::task::{CancelOutcome, Control, Join, Parent, TaskRef};
use crate::task_id::TaskId;
use crate::unwind::{self, Payload};

pub(super) enum Verdict {
    Stopped,
    Panicked(Payload),
    Ended(Cause),
}

pub(super) struct Series {
    id: TaskId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The run that is scheduled, queued or running; `None` before the first and after the end.
    run: Option<TaskRef>,
    started: bool,
    /// Why the series was cancelled. No run is scheduled once this is set.
    cancelled: Option<Cause>,
    finished: bool,
    outcome: Option<Result<(), JoinError>>,
    waker: Option<Waker>,
}

impl Series {
    pub(super) fn new() -> Series {
        Series {
            id: TaskId::next(),
            state: Mutex::default(),
        }
    }

    /// Makes `run` the current one. False if the series has been cancelled.
    pub(super) fn advance_to(&self, run: TaskRef) -> bool {
        let mut state = self.state.lock();
        let live = state.cancelled.is_none();
        let _previous = if live {
            state.run.replace(run)
        } else {
            Some(run)
        };
        drop(state);
        live
    }

    /// Notes that the current run has begun, and returns it, unless the series is cancelled.
    pub(super) fn begin_run(&self) -> Option<TaskRef> {
        let mut state = self.state.lock();
        let run = state.run.clone().filter(|_| state.cancelled.is_none())?;
        state.started = true;
        Some(run)
    }

    pub(super) fn current_run(&self) -> Option<TaskRef> {
        self.state.lock().run.clone()
    }

    /// Cancels the series, and returns the run that must be aborted if this was the first to do so.
    fn close(&self, cause: Cause) -> Option<TaskRef> {
        let mut state = self.state.lock();
        if state.finished || state.cancelled.is_some() {
            return None;
        }
        state.cancelled = Some(cause.clone());
        let run = state.run.clone()?;
        drop(state);
        // Before its token is signalled, and even if it never returns.
        if run.header().has_started() {
            self.finish(Verdict::Ended(cause));
        }
        Some(run)
    }

    /// Resolves the handle, unless that has happened. A cancellation that came first stands.
    pub(super) fn finish(&self, verdict: Verdict) {
        let mut state = self.state.lock();
        let (verdict, overruled) = match state.cancelled.clone() {
            Some(cause) => (Verdict::Ended(cause), Some(verdict)),
            None => (verdict, None),
        };
        let outcome = match verdict {
            Verdict::Stopped => Ok(()),
            Verdict::Panicked(payload) => Err(JoinError::panicked(self.id, payload)),
            Verdict::Ended(cause) => Err(JoinError::ended(self.id, state.started, cause)),
        };
        let unused = match mem::replace(&mut state.finished, true) {
            true => Some(outcome),
            false => state.outcome.replace(outcome),
        };
        let (run, waker) = (state.run.take(), state.waker.take());
        drop(state);
        unwind::dispose((unused, overruled, run));
        if let Some(waker) = waker {
            unwind::wake(waker);
        }
    }
}

impl Drop for Series {
    /// An outcome that no one took may hold a panic's payload.
    fn drop(&mut self) {
        let outcome = self.state.lock().outcome.take();
        unwind::dispose(outcome);
    }
}

impl Parent for Series {
    fn doom(&self, cause: Cause) {
        self.close(cause);
    }
}

impl Control for Series {
    fn id(&self) -> TaskId {
        self.id
    }

    fn is_finished(&self) -> bool {
        self.state.lock().finished
    }

    fn cancel(&self, cause: Cause) -> CancelOutcome {
        let outcome = match self
            .close(cause.clone())
            .map(|run| run.cancel(cause.clone()))
        {
            None => CancelOutcome::AlreadyFinished,
            Some(CancelOutcome::BeforeStart) => CancelOutcome::BeforeStart,
            // A run that has timed out is settled, but it is still running.
            Some(_) => CancelOutcome::WhileRunning,
        };
        self.finish(Verdict::Ended(cause));
        outcome
    }
}

impl Join<()> for Series {
    fn poll_finished(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut waker = Some(cx.waker().clone());
        let mut state = self.state.lock();
        if state.finished {
            return Poll::Ready(());
        }
        mem::swap(&mut state.waker, &mut waker);
        Poll::Pending
    }

    fn take_outcome(&self) -> Result<(), JoinError> {
        let outcome = self.state.lock().outcome.take();
        outcome.expect("a task's handle was polled after it resolved")
    }

    fn run_inline(&self) -> Option<Duration> {
        loop {
            let run = self.current_run()?;
            let wait = run.header().run_inline();
            if Arc::ptr_eq(&run, &self.current_run()?) {
                return wait;
            }
        }
    }

    fn detach(&self) {
        let waker = self.state.lock().waker.take();
        drop(waker);
    }
}
