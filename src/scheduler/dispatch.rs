//! The steps by which workers start, take tasks, park and exit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::queue::Cap;
use super::{Action, RejectedTask, Scheduler, WakeToken};
use crate::config::{Growth, Key, Limits, State};
use crate::error::{AbortReason, RejectReason, Rejected};
use crate::raw_task::TaskKind::{Enqueued, Scheduled};
use crate::raw_task::{Flag, Header, TaskRef};
use crate::util::{Seq, Timestamp, mark};

/// What a worker has just done.
#[derive(Clone, Copy)]
pub(crate) enum WorkerEvent {
    /// The worker has started. Its first task, if it was given one, has this number.
    Started(Option<Seq>),
    /// The worker is a job that tokio has started. The last task from before it has this number.
    JobStarted(Seq),
    /// The worker has finished a task.
    Finished(AfterTask),
    /// The worker has finished a task, and must give its thread back.
    Leaving,
    /// The worker has searched for a task. It parks only after a search that gave up.
    Searched { gave_up: bool },
    /// The worker was parked under this number and woke, for any reason, after being idle for so long.
    Woke(Seq, Duration),
}

/// What a worker that has finished a task is ready to do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AfterTask {
    TakeOrSearch,
    /// The worker would not search, so parking at once saves a step.
    TakeOrPark,
    /// The worker parks without taking another task.
    Park,
}

/// What a worker does next.
#[must_use]
pub(crate) enum WorkerCommand {
    Run(TaskRef),
    /// Watch for a task for a moment, then ask again.
    Search,
    /// Park under this number, with this keep-alive.
    Park(Seq, Option<Duration>),
    /// Start a worker to take this one's place, and exit. If that fails, go on as that worker.
    HandOver,
    Exit,
}

impl Scheduler {
    /// Tells a worker what to do next. `token` is called if it is to park.
    #[inline]
    pub(crate) fn next(
        &mut self,
        event: WorkerEvent,
        token: impl FnOnce() -> WakeToken,
    ) -> WorkerCommand {
        let mut expired = false;
        match event {
            WorkerEvent::Started(first) => {
                if let Some(task) = first.and_then(|seq| self.workers.handoffs.remove(seq)) {
                    return WorkerCommand::Run(task);
                }
                self.workers.start_search();
            }
            WorkerEvent::JobStarted(newest) => {
                self.workers.dequeue_job();
                self.workers.start_search();
                if self.is_spare_job(newest) {
                    self.workers.exit();
                    return WorkerCommand::Exit;
                }
            }
            WorkerEvent::Finished(then) => {
                // A shortcut for a busy pool, which skips writing counts that end up unchanged.
                if then != AfterTask::Park
                    && self.waiters.is_empty()
                    && self.workers.excess() == 0
                    && let Some(task) = self.queue.pop()
                {
                    return WorkerCommand::Run(task);
                }
                self.workers.become_idle();
                if then == AfterTask::Park {
                    return self.park(token());
                }
                self.serve_waiters();
            }
            WorkerEvent::Leaving => {
                self.workers.become_idle();
                self.workers.exit();
                if self.missing_workers() == 0 {
                    return WorkerCommand::Exit;
                }
                self.workers.add(None, &mut self.actions);
                return WorkerCommand::HandOver;
            }
            WorkerEvent::Searched { .. } => {}
            // A worker that `unpark_one` woke already counts as searching.
            WorkerEvent::Woke(sleep_seq, ..) if !self.workers.is_parked(sleep_seq) => {}
            WorkerEvent::Woke(sleep_seq, idle_for) => {
                let keep_alive = self.workers.keep_alive();
                if keep_alive.is_none_or(|limit| idle_for < limit) {
                    return WorkerCommand::Park(sleep_seq, keep_alive);
                }
                // The worker still looks at the queue, since a task may have been admitted counting on it.
                self.workers.expire(sleep_seq);
                mark("expired");
                expired = true;
            }
        }

        let is_excess = self.workers.excess() > 0;
        if !is_excess && let Some(task) = self.queue.pop() {
            self.workers.become_busy();
            WorkerCommand::Run(task)
        } else if is_excess || expired || self.is_drained() {
            if is_excess {
                mark("excess");
            }
            self.workers.exit();
            if expired {
                // The controller's limit must not outlast the load that it was for.
                self.workers.auto_limit = self.workers.auto_limit.min(self.workers.len());
            }
            WorkerCommand::Exit
        } else if let WorkerEvent::Searched { gave_up: true }
        | WorkerEvent::Finished(AfterTask::TakeOrPark) = event
        {
            self.park(token())
        } else {
            WorkerCommand::Search
        }
    }

    /// Makes a worker that was to park count as starting, so that the others are woken for any task.
    pub(crate) fn stand_aside(&mut self, sleep_seq: Seq) {
        self.workers.stand_aside(sleep_seq);
    }

    fn park(&mut self, token: WakeToken) -> WorkerCommand {
        WorkerCommand::Park(self.workers.park(token), self.workers.keep_alive())
    }

    /// Gives `task` to a worker that has joined it, if it is stored here and may start. If another
    /// task must have its serial key first, this gives that one. A tenant that `is_waiting` has a
    /// task that cannot go on before this one ends, and so lends that task's place under its cap.
    pub(crate) fn claim(
        &mut self,
        task: &Header,
        is_waiting: impl Fn(&Key) -> bool,
        now: Timestamp,
    ) -> Option<TaskRef> {
        self.queue.set_time(now);
        // The task may be due before the timer has noticed, and so may earlier tasks of its key.
        if task.is_scheduled() && task.options().serial_key().is_some() {
            while self.tick(now) <= task.ready_at().min(now) {}
        }
        if let Some(task) = self.unschedule(task) {
            self.assign_seq(&task);
            self.queue.push(task);
        }
        let key = self.queue.key_of(task);
        let first = match key.and_then(|key| key.next_waiter()) {
            Some(waiter) => Some(Arc::clone(self.waiters.get(waiter)?.task()?)),
            None => key.and_then(|key| key.owner.clone()),
        };
        let task = first.as_ref().map_or(task, |first| first.header());
        if let Some(handoff) = self.workers.remove_handoff(task.seq()) {
            return Some(handoff);
        }
        let tenant = task.options().tenant_key();
        let cap = if tenant.is_none_or(is_waiting) {
            Cap::Ignore
        } else {
            Cap::Enforce
        };
        let Some(waiter) = self.waiters.get(task.seq()) else {
            return self.queue.take(task, cap);
        };
        if !self.queue.try_claim(waiter.task()?, cap) {
            return None;
        }
        self.remove_waiting_task(task.seq())
    }

    /// Confirms a task that was admitted to run externally. `stop` may have missed it since.
    pub(crate) fn claim_external(&mut self, task: TaskRef) -> TaskRef {
        if self.state() >= State::Stop {
            self.actions.abort(Arc::clone(&task), AbortReason::SHUTDOWN);
        }
        task
    }

    /// Notes that a task which left the scheduler to be run has ended, whether or not it ran.
    #[inline(always)]
    pub(crate) fn on_finish(&mut self, task: &Header, now: Timestamp) {
        self.queue.set_time(now);
        self.queue.on_finish(task);
        self.retry_autosizing();
        self.retry_stall_watch();
    }

    /// Counts one more idle worker if there are fewer than `target`. The caller must start it.
    pub(crate) fn add_idle_worker(&mut self, target: usize) -> bool {
        let is_missing = self.lifecycle.is_running() && self.workers.len() < target;
        if is_missing {
            self.workers.add(None, &mut self.actions);
        }
        is_missing
    }

    pub(super) fn add_missing_workers(&mut self) {
        for _ in 0..self.missing_workers() {
            self.start_idle_worker();
        }
    }

    pub(super) fn start_idle_worker(&mut self) {
        self.workers.add(None, &mut self.actions);
        let newest = self.workers.borrows_threads.then_some(self.last_seq);
        self.actions.push(Action::StartWorker(newest));
    }

    /// Stops counting a worker whose thread did not start. Returns its first task, unless that can
    /// be queued for the workers that remain.
    pub(crate) fn undo_add_worker(
        &mut self,
        first: Option<Seq>,
        error: &Arc<io::Error>,
    ) -> Option<RejectedTask> {
        let handoff = first.and_then(|seq| self.workers.remove_handoff(seq));
        self.workers.undo_add();
        if self.workers.borrows_threads {
            self.workers.dequeue_job();
            self.end_unserved_tasks();
            return None;
        }
        let rejected = self.on_spawn_failure(error);
        let has_workers = self.workers.len() > 0;
        let was_optional =
            self.limits().growth == Growth::Auto && self.workers.len() >= self.limits().core;
        if was_optional {
            // Until the controller asks again, no more tasks are admitted counting on a new thread.
            self.workers.auto_limit = self.workers.len();
        }
        if !has_workers {
            // These were accepted counting on a worker that never came (I10).
            for task in self.queue.drain() {
                self.actions.abort(task, rejected.clone());
            }
        }
        let task = handoff?;
        let header = task.header();
        let may_pass_bound = was_optional
            || matches!(header.kind, Enqueued | Scheduled(_))
            || header.flags.has(Flag::HadPermit);
        let fits = may_pass_bound || self.has_idle_worker() || self.has_slot_for(header.options());
        if has_workers && fits {
            self.queue.unclaim(task);
            return None;
        }
        self.queue.on_finish(header);
        Some(RejectedTask { task, rejected })
    }

    /// Ends the task whose job tokio has dropped, since a running task may be waiting for it. The
    /// other tasks are left to the workers that remain, if there are any.
    fn end_unserved_tasks(&mut self) {
        let tasks = match (self.workers.len(), self.unserved()) {
            (0, _) => self.queue.drain(),
            (_, 0) => Vec::new(),
            _ => Vec::from_iter(self.queue.remove_last()),
        };
        for task in tasks {
            self.actions.abort(task, AbortReason::SHUTDOWN);
        }
    }

    /// Counts a thread that did not start, and describes that as a refusal.
    pub(crate) fn on_spawn_failure(&mut self, error: &Arc<io::Error>) -> Rejected {
        self.spawn_failures += 1;
        Rejected {
            source: Some(Arc::clone(error)),
            ..self.rejection(RejectReason::SpawnFailed)
        }
    }

    pub(crate) fn set_limits(&mut self, limits: Limits) {
        if self.limits().growth != Growth::Auto {
            // If this turns the controller on, it starts from the present size.
            self.workers.auto_limit = self.workers.len();
        }
        self.workers.limits = limits;
        self.adjust_workers();
        self.recheck_parked();
    }

    /// Has excess workers exit, and starts missing ones, after the limit has changed.
    pub(super) fn adjust_workers(&mut self) {
        for _ in 0..self.workers.excess() {
            self.workers.unpark_one(&mut self.actions);
        }
        self.add_missing_workers();
    }

    pub(crate) fn recheck_parked(&mut self) {
        self.workers.recheck_parked(&mut self.actions);
    }
}
