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

/// How often a worker that has joined a series looks for its next run, while another has this one.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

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
    /// The first reason to end. No run begins once this is set.
    verdict: Option<Verdict>,
    /// The verdict has become the outcome.
    finished: bool,
    outcome: Option<Result<(), JoinError>>,
    waker: Option<Waker>,
}

impl State {
    fn is_live(&self) -> bool {
        self.verdict.is_none() && !self.finished
    }
}

impl Series {
    pub(super) fn new() -> Series {
        Series {
            id: TaskId::next(),
            state: Mutex::default(),
        }
    }

    /// Makes `run` the current one. False if the series is over.
    pub(super) fn advance_to(&self, run: TaskRef) -> bool {
        let mut state = self.state.lock();
        let live = state.is_live();
        let _previous = if live {
            state.run.replace(run)
        } else {
            Some(run)
        };
        drop(state);
        live
    }

    /// Notes that the current run has begun, and returns it, unless the series is over.
    pub(super) fn begin_run(&self) -> Option<TaskRef> {
        let mut state = self.state.lock();
        let run = state.run.clone().filter(|_| state.is_live())?;
        state.started = true;
        Some(run)
    }

    pub(super) fn current_run(&self) -> Option<TaskRef> {
        self.state.lock().run.clone()
    }

    /// Ends the series unless it is over. If this did, returns the run that was the current one.
    pub(super) fn decide(&self, verdict: Verdict) -> Option<TaskRef> {
        let mut state = self.state.lock();
        if !state.is_live() {
            drop(state);
            unwind::dispose(verdict);
            return None;
        }
        state.verdict = Some(verdict);
        state.run.clone()
    }

    /// Resolves the handle with the verdict, unless that has happened.
    pub(super) fn finish(&self) {
        let mut state = self.state.lock();
        let Some(verdict) = state.verdict.take() else {
            return;
        };
        state.finished = true;
        state.outcome = Some(match verdict {
            Verdict::Stopped => Ok(()),
            Verdict::Panicked(payload) => Err(JoinError::panicked(self.id, payload)),
            Verdict::Ended(cause) => Err(JoinError::ended(self.id, state.started, cause)),
        });
        let (_run, waker) = (state.run.take(), state.waker.take());
        drop(state);
        if let Some(waker) = waker {
            unwind::wake(waker);
        }
    }

    /// Ends the series from outside. If this did, returns the run that must be aborted.
    fn interrupt(&self, cause: Cause) -> Option<TaskRef> {
        let run = self.decide(Verdict::Ended(cause))?;
        // Before its token is signalled, and even if it never returns.
        if run.header().has_started() {
            self.finish();
        }
        Some(run)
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
        self.interrupt(cause);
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
        let outcome = match self.interrupt(cause.clone()).map(|run| run.cancel(cause)) {
            None => CancelOutcome::AlreadyFinished,
            Some(CancelOutcome::BeforeStart) => CancelOutcome::BeforeStart,
            // A run that has timed out is settled, but it is still running.
            Some(_) => CancelOutcome::WhileRunning,
        };
        self.finish();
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
                let on_worker = run.header().link.host.is_on_worker();
                return wait.or(on_worker.then_some(LOOK_AGAIN));
            }
        }
    }

    fn detach(&self) {
        let waker = self.state.lock().waker.take();
        drop(waker);
    }
}
