//! The steps from `Running` to `Terminated`.

use std::task::Waker;
use std::{iter, mem};

use super::External::{DrainingGroup, WaitingGroup};
use super::admission::Waiter;
use super::{Action, External, Milestone, Scheduler};
use crate::config::State;
use crate::error::{AbortReason, RejectReason};
use crate::raw_task::{OnShutdown, TaskRef};
use crate::util::{Seq, Timestamp};

impl Scheduler {
    /// Moves to `Shutdown`. If that is a change, the caller must apply the actions and then call
    /// `end_external`. So the pool does not terminate before their handles have resolved.
    #[must_use]
    pub(crate) fn shutdown(&mut self, now: Timestamp) -> bool {
        if !self.close(State::Shutdown) {
            return false;
        }
        let queued = self.queue.tasks().chain(self.workers.handoffs.values());
        let is_cancelled = |task: &TaskRef| task.header().on_shutdown() == OnShutdown::Cancel;
        for task in Vec::from_iter(queued.filter(|task| is_cancelled(task)).cloned()) {
            self.remove(task.header());
            self.actions.abort(task, AbortReason::SHUTDOWN);
        }
        let mut scheduled = mem::take(&mut self.scheduled);
        while let Some(task) = scheduled.pop_first() {
            let due = task.header().ready_at();
            let seq = task.header().seq();
            if due <= now && !is_cancelled(&task) {
                self.place_last(task);
            } else if self.outlives_shutdown(&task) {
                self.scheduled.set(due, seq, task, &mut self.actions);
            } else {
                self.actions.abort(task, AbortReason::SHUTDOWN);
            }
        }
        true
    }

    /// Moves to `Stop`, and returns the queued, the waiting and the scheduled tasks, each in order. Unless
    /// this returns `None`, the caller must call `end_external`, as after `shutdown`.
    #[must_use]
    pub(crate) fn stop(&mut self) -> Option<Vec<TaskRef>> {
        if !self.close(State::Stop) {
            return None;
        }
        let handoffs = self.workers.drain_handoffs();
        handoffs.for_each(|task| self.queue.unclaim(task));
        let mut tasks = self.queue.drain();
        // A task that got past the bound still comes after the earlier waiters of its key.
        let is_late = |task: &mut TaskRef| {
            let key = self.queue.key_of(task.header());
            key.is_some_and(|key| key.has_waiter_before(task.header().seq()))
        };
        let mut waiting = Vec::from_iter(tasks.extract_if(.., is_late));
        while let Some((seq, _)) = self.waiters.oldest() {
            waiting.extend(self.remove_waiting_task(seq));
        }
        waiting.sort_by_key(|task| task.header().seq());
        tasks.extend(waiting);
        tasks.extend(iter::from_fn(|| self.scheduled.pop_first()));
        Some(tasks)
    }

    /// Moves to `state`, and refuses the waiters that may not stay.
    fn close(&mut self, state: State) -> bool {
        let held_up_drain = !self.lifecycle.is_running();
        let was_idle = self.idle_permits;
        if !self.lifecycle.advance(state, &mut self.actions) {
            return false;
        }
        self.lifecycle.begin_external(External::Caller);
        self.idle_permits = self.service_permits;
        if !self.lifecycle.honours_waiters() {
            if held_up_drain {
                self.refused += self.permits - was_idle;
            }
            self.permits = 0;
            self.service_permits = 0;
            self.idle_permits = 0;
            self.queue.void_permits();
            self.refuse_waiters();
        }
        true
    }

    fn refuse_waiters(&mut self) {
        let rejected = self.rejection(RejectReason::Shutdown);
        let stays = |task: &TaskRef| task.header().on_shutdown() == OnShutdown::Keep;
        let waiters = self.waiters.iter();
        let refused = waiters.filter(|(_, waiter)| !waiter.task().is_some_and(stays));
        for seq in Vec::from_iter(refused.map(|(seq, _)| seq)) {
            self.refused += 1;
            match self.remove_waiter(seq) {
                Some(Waiter::Caller { waker, .. }) => self.actions.push(Action::Wake(waker)),
                Some(Waiter::Task { task, .. }) => self.actions.abort(task, rejected.clone()),
                None => {}
            }
        }
    }

    /// Whether a task that is not yet due may wait in a pool that is shut down.
    pub(super) fn outlives_shutdown(&self, task: &TaskRef) -> bool {
        self.state() == State::Shutdown
            && task.header().on_shutdown() == OnShutdown::Keep
            && task.header().ready_at() != Timestamp::NEVER
    }

    /// Whether the pool is closed and no worker will be needed again.
    pub(super) fn is_drained(&self) -> bool {
        !self.lifecycle.is_running()
            && self.queue.runnable() + self.queue.held() + self.scheduled.len() == 0
            && self.waiters.len() + self.permits == self.idle_permits
            && !(self.lifecycle.expects_follow_ups() && self.workers.busy() + self.cleanups > 0)
            && !(self.lifecycle.honours_waiters()
                && self.lifecycle.has_external_work(DrainingGroup))
    }

    /// Wakes those who wait for idleness. Once the pool is drained, it wakes parked workers so that
    /// they exit, and starts termination when no worker or external work is left (I9).
    pub(super) fn check_milestones(&mut self) {
        if self.is_idle() {
            self.lifecycle.reach(Milestone::Idle, &mut self.actions);
        }
        if !self.is_drained() {
            return;
        }
        for _ in 0..self.workers.parked() {
            self.workers.unpark_one(&mut self.actions);
        }
        let is_unused = self.workers.len() == 0 && !self.lifecycle.has_external_work(DrainingGroup);
        if is_unused && self.lifecycle.advance(State::Tidying, &mut self.actions) {
            self.actions.push(Action::Terminate);
        }
    }

    /// Counts a group until `end_external`. Returns false if the pool is no longer running.
    pub(crate) fn begin_invoke(&mut self, kind: External) -> bool {
        let is_running = self.lifecycle.is_running();
        if is_running {
            self.lifecycle.begin_external(kind);
        }
        is_running
    }

    pub(crate) fn end_external(&mut self, kind: External) {
        self.lifecycle.end_external(kind);
    }

    pub(crate) fn set_terminated(&mut self) {
        self.lifecycle.advance(State::Terminated, &mut self.actions);
    }

    /// Whether nothing is queued, waiting for room or running.
    fn is_idle(&self) -> bool {
        self.runnable() + self.slots_taken() + self.waiters.len() + self.workers.busy() == 0
            && !self.lifecycle.has_external_work(WaitingGroup)
    }

    /// Keeps `waker` until `milestone`, and returns its number. `None` means that the milestone is
    /// reached, or has been since the call that returned `waiting`.
    pub(crate) fn wait_for(
        &mut self,
        milestone: Milestone,
        waiting: Option<Seq>,
        waker: &mut Waker,
    ) -> Option<Seq> {
        let is_reached = match milestone {
            Milestone::Idle => self.is_idle(),
            Milestone::Terminated => self.state() == State::Terminated,
        };
        let wakers = &mut self.lifecycle.wakers[milestone as usize];
        if is_reached && waiting.is_none() {
            return None;
        }
        wakers.register(waiting, waker)
    }

    pub(crate) fn stop_waiting(&mut self, milestone: Milestone, seq: Seq) -> Option<Waker> {
        self.lifecycle.wakers[milestone as usize].remove(seq)
    }
}
