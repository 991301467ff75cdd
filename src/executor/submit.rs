//! The one way into the pool, and the rejection policy.

use std::sync::Arc;
use std::time::Duration;

use super::timer::DeadlineKind;
use super::worker::PoolLoad;
use super::{Executor, runtime};
use crate::config::RejectionPolicy;
use crate::error::{AbortReason, RejectReason, Rejected};
use crate::raw_task::{Cleanup, Flag, Nesting, TaskContext, TaskOptions, TaskRef};
use crate::scheduler::{Actions, AdmitResult, External, OnFull, RejectedTask, When};
use crate::util::{Timestamp, unwind};

/// A refusal comes with the task's clean-up. Dropping that drops the captures and resolves the handle.
pub(crate) type SubmitResult = Result<(), Box<(Rejected, Cleanup)>>;

impl Executor {
    /// The calling thread's context, for a task with these options.
    #[inline]
    pub(crate) fn current_context(&self, options: &TaskOptions) -> TaskContext {
        self.complete_context(TaskContext::default(), options)
    }

    /// Fills the gaps in a context that was taken earlier from the calling thread's.
    #[inline]
    pub(crate) fn complete_context(
        &self,
        context: TaskContext,
        options: &TaskOptions,
    ) -> TaskContext {
        let is_detached = options.settings().is_some_and(|set| set.detached);
        self.hooks.context.complete(context, is_detached)
    }

    /// Prepares and admits a task.
    #[inline]
    pub(crate) fn submit(
        &self,
        task: TaskRef,
        when: When,
        context: TaskContext,
        now: Timestamp,
    ) -> SubmitResult {
        let ready_at = match when {
            When::Now(_) => now,
            When::At(due) | When::Again(due) => due,
        };
        let result = match self.prepare(&task, context, ready_at) {
            Ok(()) => self.admit(task, when, now),
            Err(rejected) => {
                if let When::Now(OnFull::UsePermit) = when {
                    self.release_permit(task.header().options());
                }
                Err(RejectedTask { task, rejected })
            }
        };
        result.map_err(|task| Box::new((task.rejected.clone(), self.reject(task))))
    }

    /// The first half of `submit`. It gives a task its context, counts it, and sets its timeout.
    #[inline]
    pub(crate) fn prepare(
        &self,
        task: &TaskRef,
        mut context: TaskContext,
        ready_at: Timestamp,
    ) -> Result<(), Rejected> {
        let header = task.header();
        if self.config.hold_paused_clock
            && header.kind.holds_paused_clock()
            && let Some(hold) = context.runtime().and_then(runtime::hold_paused_clock)
        {
            context.set_paused_clock(hold);
        }
        let mut exit = None;
        if self.config.wait_at_exit && header.kind.holds_exit() && !header.is_batch() {
            exit = Some(self.hold_exit(context.runtime()));
        }
        task.prepare(context, exit, ready_at);
        // The tasks of a group are ready before they are submitted.
        let since = || ready_at.max(self.clock.now());
        let (at, limit) = match self.queue_limit.of(header) {
            // That deadline would have passed already, so `admit` applies this limit instead.
            Some(Duration::ZERO) => (header.expires_at(), DeadlineKind::End),
            _ => self.queue_limit.first_deadline(header, since),
        };
        if at == Timestamp::NEVER {
            return Ok(());
        }
        if header.expires_at() > self.clock.now() {
            return self.set_deadline(task, at, limit);
        }
        Arc::clone(task).cancel(AbortReason::TIMED_OUT);
        Ok(())
    }

    /// The second half of `submit`. It offers the task to the scheduler, and starts any thread.
    pub(crate) fn admit(
        &self,
        task: TaskRef,
        when: When,
        now: Timestamp,
    ) -> Result<(), RejectedTask> {
        let id = task.header().id;
        let impatient =
            (self.queue_limit.of(task.header()) == Some(Duration::ZERO)).then(|| Arc::clone(&task));
        let mut out = Actions::default();
        let (result, load, too_late) = self.lock.step(&mut out, |scheduler| {
            let before = impatient.as_ref().map(|_| scheduler.backlog());
            let result = scheduler.admit(task, when, now);
            let load = PoolLoad {
                outstanding: scheduler.outstanding(),
                has_idle_worker: scheduler.runnable() > 0 && scheduler.unserved() == 0,
            };
            let must_wait = before.is_some_and(|before| scheduler.backlog() > before);
            (result, load, must_wait)
        });
        self.apply(&mut out);
        if let Some(task) = impatient.filter(|task| too_late && task.forbid_start()) {
            task.cancel(AbortReason::TIMED_OUT);
        }
        if matches!(when, When::Now(_)) {
            self.spinner.after_submit(id, load, now);
        }
        match result {
            AdmitResult::Done => Ok(()),
            AdmitResult::Rejected(task) => match (when, task.rejected.reason) {
                (When::Now(OnFull::Policy), RejectReason::Full) => self.apply_policy(task),
                // Finding out whether one of the pool's tasks is submitting is slow, so that is
                // asked only after a refusal.
                (_, RejectReason::Shutdown)
                    if self.is_running_task() && task.task.header().flags.set(Flag::FollowUp) =>
                {
                    self.admit(task.task, when, now)
                }
                _ => Err(task),
            },
            AdmitResult::StartWorker(first) => {
                let Err(error) = self.backend.start_worker(self, Some(first)) else {
                    return Ok(());
                };
                let error = Arc::new(error);
                let refused =
                    self.with_actions(|out| self.undo_add_worker(Some(first), &error, out));
                refused.map_or(Ok(()), Err)
            }
            AdmitResult::RunExternal(task, External::Overflow) => self.spawn_overflow(task),
            AdmitResult::RunExternal(task, kind) => {
                self.run_external(task, Nesting::Nested);
                self.step(|scheduler| scheduler.end_external(kind));
                Ok(())
            }
        }
    }

    /// Reports a task that has found the pool full, and offers it again as the policy says.
    #[cold]
    fn apply_policy(&self, full: RejectedTask) -> Result<(), RejectedTask> {
        self.report(&full.task, &full.rejected);
        let policy = self.lock.read(|scheduler| scheduler.limits().rejection);
        let ask_hook = || Some(self.hooks.choose_policy.as_ref()?(&full.rejected));
        let policy = policy.or_else(|| unwind::contain("a rejection_with hook", ask_hook)?);
        let now = self.clock.now();
        let on_full = match policy.unwrap_or(RejectionPolicy::Abort) {
            RejectionPolicy::Abort | RejectionPolicy::Wait(Duration::ZERO) => return Err(full),
            RejectionPolicy::Discard => {
                full.task.cancel(AbortReason::DISCARDED);
                return Ok(());
            }
            RejectionPolicy::DiscardOldest => OnFull::Evict,
            RejectionPolicy::CallerRuns => OnFull::RunExternal(External::Caller),
            RejectionPolicy::NewThread => OnFull::RunExternal(External::Overflow),
            RejectionPolicy::Wait(max_wait) => OnFull::WaitUntil(now.plus(max_wait)),
        };
        // The hooks ran without the lock, so the task may fit by now.
        self.admit(full.task, When::Now(on_full), now)
    }

    /// Reports a refusal, and makes it the task's outcome.
    #[cold]
    pub(crate) fn reject(&self, RejectedTask { task, rejected }: RejectedTask) -> Cleanup {
        self.report(&task, &rejected);
        self.with_actions(|out| self.abort_task(task, rejected.into(), out))
    }

    /// Logs a refusal and calls the `on_reject` hooks, at most once for each task.
    pub(super) fn report(&self, task: &TaskRef, rejected: &Rejected) {
        if task.header().flags.set(Flag::RefusalReported) {
            self.notify_rejection(rejected);
        }
    }

    /// Counts and reports a refused `reserve` or batcher's item, which has no task.
    pub(crate) fn reject_reservation(&self, rejected: &Rejected) {
        self.recorder.counters[0].count_submission();
        self.recorder.counters[0].count_outcome(Err(rejected.kind()));
        self.notify_rejection(rejected);
    }

    fn notify_rejection(&self, rejected: &Rejected) {
        self.events.task_refused(rejected);
        if let Some(interval) = self.config.report_interval
            && self.events.reports.claim(self.clock.now(), interval)
        {
            let running = self.registry.running_tasks(self.clock.now());
            self.events
                .rejection_report(rejected, &self.metrics(), &running);
        }
        let hooks = &self.hooks.on_reject;
        unwind::call_each("an on_reject hook", hooks, |hook| hook(rejected));
    }
}
