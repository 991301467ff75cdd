//! The one way to end a task early: for a cancel, a timeout, a refusal or a shutdown.

use tokio::runtime::Handle;

use super::threads::DeferredCall;
use super::{Executor, runtime};
use crate::error::AbortReason;
use crate::raw_task::{CancelOutcome, Cleanup, Flag, TaskHost, TaskRef};
use crate::scheduler::{Actions, UserCode};

impl Executor {
    /// Makes `reason` the task's outcome, unless it has one, and frees its deadline and its place.
    /// The caller must apply the actions. If they defer user code, it must then call `clean_up`.
    pub(super) fn abort_task(
        &self,
        task: TaskRef,
        reason: AbortReason,
        out: &mut Actions,
    ) -> Cleanup {
        let kind = reason.kind();
        let is_rejection = matches!(reason, AbortReason::Rejected(_));
        let mut cleanup = task.abort(reason);
        let header = cleanup.task.header();
        let was_unstarted = cleanup.outcome == CancelOutcome::BeforeStart;
        // A refusal calls the hooks and the subscriber.
        cleanup.has_user_code |= is_rejection && was_unstarted;
        self.clear_deadline(header);
        if was_unstarted && header.flags.has(Flag::Submitted) {
            let is_deferred = out.defers_user_code() && cleanup.has_user_code;
            let was_early = self.lock.step(out, |scheduler| {
                if is_deferred {
                    scheduler.begin_cleanup(header.options().tenant_key());
                }
                scheduler.remove(header)
            });
            if !was_early && !header.flags.has(Flag::Returned) {
                self.recorder
                    .record_abandoned(header, kind, self.clock.now());
            }
        }
        // `execute` itself returns the refusal of a task that the pool never accepted.
        if was_unstarted && cleanup.is_unawaited && (!is_rejection || header.stored_seq().is_some())
        {
            self.report_lost(header, kind);
        }
        cleanup
    }

    /// Cancels a queued task of `task::pool()`. As with tokio, its closure is dropped on a thread that
    /// may block, and the runtime waits for that.
    pub(super) fn cancel_like_tokio(
        &self,
        task: TaskRef,
        reason: AbortReason,
        of: &Handle,
    ) -> CancelOutcome {
        let mut out = Actions::new(UserCode::OnHelpers);
        let cleanup = self.abort_task(task, reason, &mut out);
        let outcome = cleanup.outcome;
        self.apply(&mut out);
        if let Some(call) = self.clean_up(cleanup, &out) {
            let current = Handle::try_current().ok();
            let clock = current.as_ref().and_then(runtime::hold_paused_clock);
            self.defer(vec![call.keeping((runtime::hold_exit(of), clock))]);
        }
        outcome
    }

    /// Reports the task if it was refused and runs its clean-up, or returns a call that does so.
    pub(super) fn clean_up(&self, mut cleanup: Cleanup, out: &Actions) -> Option<DeferredCall> {
        if !(out.defers_user_code() && cleanup.has_user_code) {
            self.report_if_rejected(&cleanup);
            return None;
        }
        let pool = self.arc();
        let is_urgent = cleanup.outcome == CancelOutcome::WhileRunning;
        Some(DeferredCall::new(is_urgent, move || {
            pool.report_if_rejected(&cleanup);
            let tenant = cleanup.task.header().options().tenant_key().cloned();
            cleanup.run(|| pool.step(|scheduler| scheduler.end_cleanup(tenant.as_ref())));
        }))
    }

    fn report_if_rejected(&self, cleanup: &Cleanup) {
        if cleanup.outcome == CancelOutcome::BeforeStart
            && let Some(AbortReason::Rejected(rejected)) = cleanup.task.abort_reason()
        {
            self.report(&cleanup.task, &rejected);
        }
    }
}
