//! The one way to run a task: take it with `next_task`, call `run_task`, and hand the result to
//! `next_task` again. Workers, inline joins and the rejection policies all do this.

use std::cell::RefCell;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::registry::WorkerSlot;
use super::{Executor, wake_batch};
use crate::error::AbortReason;
use crate::scheduler::{Actions, External, Scheduler, WorkerCommand};
use crate::task::{FinishedTask, Header, Nesting, RunEnv, TaskRef, Wakers};
use crate::util::sync::thread_local;
use crate::util::{Timestamp, unwind};

thread_local! {
    /// The tasks that this thread is running under `CallerRuns` or `NewThread`, with their pools.
    #[allow(clippy::missing_const_for_thread_local, reason = "the model checkers' macros lack it")]
    static EXTERNAL_TASKS: RefCell<Vec<(*const Executor, TaskRef)>> = RefCell::new(Vec::new());
}

/// How often a worker that has joined a task looks whether the queue still holds that task back.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

impl Executor {
    /// Removes the `finished` task from the slot, asks the scheduler what to do next, and records
    /// any new task in the slot.
    ///
    /// The slot stays locked across the step, so that `shutdown_now` finds every taken task (I2).
    /// The finished task is published only once its worker counts as free (P5). The actions are
    /// applied before the new task can block (I4).
    #[inline]
    pub(crate) fn next_task(
        &self,
        slot: &WorkerSlot,
        finished: Option<FinishedTask>,
        next: impl FnOnce(&mut Scheduler) -> WorkerCommand,
    ) -> WorkerCommand {
        let mut out = Actions::default();
        let mut state = slot.state.lock();
        if let Some(finished) = &finished {
            state.remove(finished, slot.is_external());
        }
        let (command, work_ahead) = self.step(&mut out, |scheduler| {
            if let Some(finished) = &finished {
                let ended_at = finished.record.as_ref().map(|record| record.ended_at);
                scheduler.on_finish(finished.task.header(), ended_at.unwrap_or(Timestamp::ZERO));
            }
            (next(scheduler), scheduler.work_ahead())
        });
        if let WorkerCommand::Run(task) = &command {
            state.tasks.push(Arc::clone(task));
        }
        let wakers = finished.as_ref().map(FinishedTask::publish);
        drop(state);
        if let Some((finished, wakers)) = finished.as_ref().zip(wakers) {
            self.wake_caller(
                finished,
                wakers,
                matches!(command, WorkerCommand::Run(_)).then_some(work_ahead),
                &mut out,
            );
        }
        self.apply(&mut out);
        command
    }

    /// Wakes those who wait for a finished task, now or in a batch. `work_ahead` is `None` if
    /// this thread has no next task.
    #[inline]
    fn wake_caller(
        &self,
        finished: &FinishedTask,
        mut wakers: Wakers,
        work_ahead: Option<usize>,
        out: &mut Actions,
    ) {
        let (waker, header) = (wakers.handle.take(), finished.task.header());
        wakers.wake();
        let Some(record) = &finished.record else {
            return self.wake_batch.flush();
        };
        self.poll_spin
            .after_task(record.run_nanos, work_ahead.is_none());
        // A paused clock is released with the task, and would jump before a later wake-up.
        let may_batch = record.run_nanos < wake_batch::MAX_AGE
            && !header.must_wake_at_once()
            && !self.hooks.context.hold_paused_clock;
        if may_batch && let Some(work_ahead @ 1..) = work_ahead {
            if let Some(waker) = waker
                && let Some(at) = self.wake_batch.push(waker, work_ahead, record.ended_at)
            {
                self.arm_timer(at, out);
            }
        } else {
            self.wake_batch.flush();
            unwind::wake(waker);
        }
    }

    /// Runs a task that `next_task` has recorded in `slot`.
    #[inline]
    pub(crate) fn run_task(
        &self,
        task: TaskRef,
        slot: &WorkerSlot,
        now: Timestamp,
        nesting: Nesting,
    ) -> FinishedTask {
        // The timer may be running late, but an expired task must not start.
        let header = task.header();
        if header.start_by() <= now || header.expires_at().is_some_and(|at| at <= now) {
            Arc::clone(&task).cancel(AbortReason::TIMED_OUT);
        }
        self.clear_start_deadline(header);
        let is_watched = !self.hooks.on_slow_task.is_empty();
        if is_watched {
            self.start_watching(now);
        }
        let env = RunEnv {
            clock: &self.clock,
            now,
            counters: &slot.counters,
            before: &self.hooks.before_task,
            after: &self.hooks.after_task,
            nesting,
        };
        let finished = FinishedTask::run(task, Some(&env));
        self.clear_own_timeout(finished.task.header());
        if let Some(record) = finished.record.as_ref().filter(|_| is_watched) {
            self.stop_watching(
                finished.task.header(),
                Duration::from_nanos(record.run_nanos),
            );
        }
        finished
    }

    /// See [`TaskHost::run_inline`](crate::task::TaskHost::run_inline).
    pub(super) fn run_inline(&self, task: &Header) -> Option<Duration> {
        let (slot, now) = (self.current_slot()?, self.clock.now());
        if task.ready_at() > now {
            return task.ready_at().timeout_from(now);
        }
        // The thread counts towards the cap of the joiner's tenant already.
        let joiner = slot.state.lock().tasks.last().cloned();
        let tenant = joiner
            .as_ref()
            .and_then(|joiner| joiner.header().options().tenant_key());
        let is_waiting = || !task.has_started() && !task.is_aborted();
        while self.run_one(&slot, Nesting::Nested, |scheduler| {
            scheduler.claim(task, tenant, now)
        }) && is_waiting()
        {}
        (task.options().is_shared() && is_waiting()).then_some(LOOK_AGAIN)
    }

    /// Runs a task that `CallerRuns` or `NewThread` has given to this thread.
    pub(super) fn run_external(&self, task: TaskRef, nesting: Nesting) {
        let slot = &self.registry.external_slot;
        let entry = (ptr::from_ref(self), Arc::clone(&task));
        // This fails only in the destructor of a thread-local.
        let _ = EXTERNAL_TASKS.try_with(|tasks| tasks.borrow_mut().push(entry));
        self.run_one(slot, nesting, |scheduler| {
            Some(scheduler.claim_external(task))
        });
        let _ = EXTERNAL_TASKS.try_with(|tasks| tasks.borrow_mut().pop());
    }

    /// Whether this thread is running one of the pool's tasks, which may submit while it drains.
    pub(super) fn may_follow_up(&self) -> bool {
        self.config.drain_on_shutdown
            && (self.current_slot().is_some() || !self.tasks_on_this_thread().is_empty())
    }

    /// The pool's tasks that this thread is in the middle of.
    pub(super) fn tasks_on_this_thread(&self) -> Vec<TaskRef> {
        let mut tasks = self
            .current_slot()
            .map_or_else(Vec::new, |slot| slot.state.lock().tasks.clone());
        let _ = EXTERNAL_TASKS.try_with(|external| {
            let external = external.borrow();
            let own = external.iter().filter(|(pool, _)| ptr::eq(*pool, self));
            tasks.extend(own.map(|(_, task)| Arc::clone(task)));
        });
        tasks
    }

    pub(super) fn end_external(&self, kind: External) {
        self.step_and_apply(|scheduler| scheduler.end_external(kind));
    }

    /// Runs the task that `take` gives, if any, without changing the counts of workers. Returns
    /// whether there was one.
    fn run_one(
        &self,
        slot: &WorkerSlot,
        nesting: Nesting,
        take: impl FnOnce(&mut Scheduler) -> Option<TaskRef>,
    ) -> bool {
        let command = self.next_task(slot, None, |scheduler| {
            take(scheduler).map_or(WorkerCommand::Exit, WorkerCommand::Run)
        });
        let WorkerCommand::Run(task) = command else {
            return false;
        };
        let finished = unwind::with_stack(|| self.run_task(task, slot, self.clock.now(), nesting));
        let _ = self.next_task(slot, Some(finished), |_| WorkerCommand::Exit);
        true
    }
}
