//! The one way to end a task early: for a cancel, a timeout, a refusal or a shutdown.

use std::time::Duration;

use super::time::HelperJob;
use super::{Executor, UserCode};
use crate::error::{AbortReason, JoinErrorKind};
use crate::scheduler::{Actions, Scheduler};
use crate::task::{CancelOutcome, Cleanup, Header, TaskHost, TaskRef};

impl Executor {
    /// Makes `reason` the task's outcome, unless it has one, and frees its timeout and its place.
    /// The caller must apply the actions, and pass the same `user_code` to `clean_up`.
    pub(super) fn terminate_task(
        &self,
        task: TaskRef,
        reason: AbortReason,
        user_code: UserCode,
        out: &mut Actions,
    ) -> Cleanup {
        let is_rejection = matches!(reason, AbortReason::Rejected(_));
        let kind = reason.kind();
        let mut cleanup = task.abort(reason);
        let header = cleanup.task.header();
        let was_unstarted = cleanup.outcome == CancelOutcome::BeforeStart;
        // A refusal calls the hooks and the subscriber.
        cleanup.has_user_code |= is_rejection && was_unstarted;
        if header.is_submitted() {
            self.clear_own_timeout(header);
            if was_unstarted {
                let was_early = self.step(out, |scheduler| {
                    if user_code == UserCode::OnHelper && cleanup.has_user_code {
                        scheduler.begin_cleanup();
                    }
                    scheduler.remove(header)
                });
                if !was_early && !header.is_returned() {
                    self.record_abandoned(header, kind);
                }
            }
        }
        cleanup
    }

    /// Records how long a task had waited when it ended unstarted. One that was refused on arrival,
    /// or was not yet due, has not waited.
    pub(super) fn record_abandoned(&self, task: &Header, kind: JoinErrorKind) {
        let was_accepted = task.stored_seq().is_some()
            || matches!(kind, JoinErrorKind::Cancelled | JoinErrorKind::TimedOut);
        let now = self.clock.now();
        if was_accepted && task.ready_at() <= now {
            self.abandoned_wait
                .lock()
                .record(now.nanos_since(task.ready_at()));
        }
    }

    pub(super) fn terminate_and_apply(&self, task: TaskRef, reason: AbortReason) -> Cleanup {
        self.with_actions(|out| self.terminate_task(task, reason, UserCode::Here, out))
    }

    /// Reports the task if it was refused and runs its clean-up, or returns a job that does so.
    pub(super) fn clean_up(&self, mut cleanup: Cleanup, user_code: UserCode) -> Option<HelperJob> {
        if user_code == UserCode::Here || !cleanup.has_user_code {
            self.report_if_rejected(&cleanup);
            cleanup.run(|| ());
            return None;
        }
        let pool = self.arc();
        let is_urgent = cleanup.outcome == CancelOutcome::WhileRunning;
        let run = Box::new(move || {
            pool.report_if_rejected(&cleanup);
            cleanup.run(|| pool.step_and_apply(Scheduler::end_cleanup));
        });
        Some(HelperJob { is_urgent, run })
    }

    fn report_if_rejected(&self, cleanup: &Cleanup) {
        if cleanup.outcome == CancelOutcome::BeforeStart
            && let Some(AbortReason::Rejected(rejected)) = cleanup.task.abort_reason()
        {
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

    fn wait_briefly(&self, task: &Header) -> Duration {
        self.poll_spin
            .wait_for(task.id, &self.clock, || task.is_published())
    }

    fn help_wake(&self) {
        Executor::help_wake(self);
    }

    fn is_on_worker(&self) -> bool {
        self.current_slot().is_some()
    }

    fn holds_key_of(&self, task: &Header) -> bool {
        let has_key = |running: &TaskRef| {
            running.header().options().serial_key() == task.options().serial_key()
        };
        self.tasks_on_this_thread().iter().any(has_key)
    }

    fn run_inline(&self, task: &Header) -> Option<Duration> {
        Executor::run_inline(self, task)
    }
}
