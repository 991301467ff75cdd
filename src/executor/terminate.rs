//! The one way to end a task early: for a cancel, a timeout, a refusal or a shutdown.

use std::time::Duration;

use super::Executor;
use crate::error::AbortReason;
use crate::scheduler::Actions;
use crate::task::{CancelOutcome, Cleanup, Header, TaskHost, TaskRef};

impl Executor {
    /// Makes `reason` the task's outcome, unless it has one, and frees its timeout and its place.
    /// The caller must apply the actions, and chooses where the clean-up runs.
    pub(super) fn terminate_task(
        &self,
        task: TaskRef,
        reason: AbortReason,
        out: &mut Actions,
    ) -> Cleanup {
        let cleanup = task.abort(reason);
        let header = cleanup.task.header();
        if header.is_submitted() {
            self.clear_own_timeout(header);
            if cleanup.outcome == CancelOutcome::BeforeStart {
                self.step(out, |scheduler| scheduler.remove(header));
            }
        }
        cleanup
    }

    pub(super) fn terminate_and_apply(&self, task: TaskRef, reason: AbortReason) -> Cleanup {
        self.with_actions(|out| self.terminate_task(task, reason, out))
    }

    /// Reports the task if it was refused, and runs its clean-up.
    pub(super) fn clean_up(&self, cleanup: Cleanup) {
        if let Some(AbortReason::Rejected(rejected)) = cleanup.task.abort_reason() {
            self.report(&cleanup.task, &rejected);
        }
    }
}

impl TaskHost for Executor {
    fn name(&self) -> &str {
        &self.name
    }

    fn cancel(&self, task: TaskRef, reason: AbortReason) -> CancelOutcome {
        self.terminate_and_apply(task, reason).outcome
    }

    fn is_on_worker(&self) -> bool {
        self.current_slot().is_some()
    }

    fn run_inline(&self, task: &Header) -> Option<Duration> {
        Executor::run_inline(self, task)
    }
}
