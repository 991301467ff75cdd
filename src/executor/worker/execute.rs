//! The one way to run a task: take it with `next_task`, call `run_task`, and hand the result to
//! `next_task` again. Workers, inline joins and the rejection policies all do this.

use std::sync::Arc;

use super::{WakeBatch, WorkerSlot};
use crate::error::AbortReason;
use crate::executor::Executor;
use crate::raw_task::{FinishedTask, Flag, Nesting, RunEnv, TaskRef, Wakers};
use crate::scheduler::{Action, Actions, Scheduler, WorkerCommand};
use crate::util::{Timestamp, unwind};

impl Executor {
    /// Removes the `finished` task from the slot, asks the scheduler what to do next, and records
    /// any new task in the slot.
    ///
    /// The slot stays locked across the step, so that `shutdown_now` finds every taken task (I2).
    /// The finished task is published only once its worker counts as free (P5). The actions are
    /// applied before the new task can block (I4).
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
        let (command, work_ahead) = self.lock.step(&mut out, |scheduler| {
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
        if let Some(wakers) = wakers
            && let Some(finished) = &finished
        {
            let work_ahead = matches!(command, WorkerCommand::Run(_)).then_some(work_ahead);
            self.wake_caller(finished, wakers, work_ahead, &mut out);
        }
        self.apply(&mut out);
        command
    }

    /// Wakes the callers that wait for a finished task, now or in a batch. `work_ahead` is `None` if
    /// this thread has no next task.
    fn wake_caller(
        &self,
        finished: &FinishedTask,
        mut wakers: Wakers,
        work_ahead: Option<usize>,
        out: &mut Actions,
    ) {
        let waker = wakers.handle.take();
        let header = finished.task.header();
        wakers.wake();
        let Some(record) = &finished.record else {
            return self.wake_batch.flush();
        };
        if let Some(job) = header.job() {
            job.on_end(header);
        }
        self.spinner.after_task(record.run_nanos, record.ended_at);
        let work_ahead = work_ahead.unwrap_or(0);
        // A paused clock is released with the task, and would jump before a later wake-up.
        let may_batch = WakeBatch::suits(record.run_nanos, work_ahead)
            && !header.flags.has(Flag::WakeAtOnce)
            && record.paused_clock.is_none();
        if may_batch {
            if let Some(waker) = waker
                && let Some(at) = self.wake_batch.push(waker, work_ahead, record.ended_at)
            {
                out.push(Action::ArmTimer(at));
            }
        } else {
            self.wake_batch.flush();
            unwind::wake(waker);
        }
    }

    /// Runs a task that `next_task` has recorded in `slot`.
    pub(crate) fn run_task(
        &self,
        task: TaskRef,
        slot: &WorkerSlot,
        now: Timestamp,
        nesting: Nesting,
    ) -> FinishedTask {
        let deadline = task.header().next_deadline.get();
        if deadline <= now || task.header().flags.has(Flag::TooLate) {
            // The timer may be running late, but an expired task must not start.
            if now < task.header().expires_at() {
                task.forbid_start();
            }
            Arc::clone(&task).cancel(AbortReason::TIMED_OUT);
        } else if deadline != Timestamp::NEVER && deadline < task.header().expires_at() {
            // That deadline was the queue limit, which ends here.
            self.limit_run_time(&task, Timestamp::NEVER);
        }
        let watchdog = self.watchdog.as_ref();
        if let Some(at) = watchdog.and_then(|watchdog| watchdog.arm(now)) {
            self.arm_timer(at);
        }
        let env = RunEnv {
            clock: &self.clock,
            now,
            counters: &slot.counters,
            before: &self.hooks.before_task,
            after: &self.hooks.after_task,
            nesting,
            is_returned: false,
        };
        let finished = FinishedTask::run(task, &env);
        self.clear_deadline(finished.task.header());
        if let Some(watchdog) = watchdog
            && let Some(record) = &finished.record
        {
            watchdog.after_task(finished.task.header(), record);
        }
        finished
    }
}
