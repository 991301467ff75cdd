//! The steps from `Running` to `Terminated`.

use std::iter;
use std::task::Waker;

use super::timers::TimerEntry;
use super::waiters::Waiter;
use super::{Action, External, Scheduler};
use crate::config::State;
use crate::error::{AbortReason, RejectReason};
use crate::task::{OnShutdown, TaskRef};
use crate::util::{Seq, Timestamp, WaitList};

impl Scheduler {
    /// Moves to `Shutdown`. If that is a change, the caller must apply the actions and then call
    /// `end_external`. So the pool does not terminate before their handles have resolved.
    #[must_use]
    pub(crate) fn shutdown(&mut self, now: Timestamp) -> bool {
        if !self.close(State::Shutdown) {
            return false;
        }
        let queued = self.queue.due().chain(self.workers.handoffs());
        let is_cancelled = |task: &TaskRef| task.header().on_shutdown() == OnShutdown::Cancel;
        for task in Vec::from_iter(queued.filter(|task| is_cancelled(task)).cloned()) {
            self.remove(task.header());
            self.actions.abort(task, AbortReason::SHUTDOWN);
        }
        for (seq, task) in self.drain_timers() {
            let due = task.header().ready_at();
            if due <= now && !is_cancelled(&task) {
                self.place_and_start(task);
            } else if self.outlives_shutdown(&task) {
                self.timers
                    .insert(due, seq, TimerEntry::Start(task), &mut self.actions);
            } else {
                self.actions.abort(task, AbortReason::SHUTDOWN);
            }
        }
        true
    }

    /// Moves to `Stop`, and returns the queued tasks in order and then the scheduled ones. Unless
    /// this returns `None`, the caller must call `end_external`, as after `shutdown`.
    #[must_use]
    pub(crate) fn stop(&mut self) -> Option<Vec<TaskRef>> {
        if !self.close(State::Stop) {
            return None;
        }
        let handoffs = self.workers.drain_handoffs();
        handoffs.for_each(|task| self.queue.unclaim(task));
        let mut tasks = self.queue.drain();
        tasks.extend(self.drain_timers().into_iter().map(|(_, task)| task));
        Some(tasks)
    }

    /// Moves to `state`, and refuses everyone who is waiting for room.
    fn close(&mut self, state: State) -> bool {
        if !self.lifecycle.advance(state, &mut self.actions) {
            return false;
        }
        self.lifecycle.begin_external(External::Caller);
        let rejected = self.rejection(RejectReason::Shutdown);
        for waiter in self.waiters.drain() {
            match waiter {
                Waiter::Caller(waker) => self.actions.push(Action::Wake(waker)),
                Waiter::Task { task, .. } => self.actions.abort(task, rejected.clone()),
            }
        }
        true
    }

    /// Removes every timer, and returns the scheduled tasks by due time.
    fn drain_timers(&mut self) -> Vec<(Seq, TaskRef)> {
        let scheduled = |(seq, timer)| match timer {
            TimerEntry::Start(task) => Some((seq, task)),
            TimerEntry::GiveUp => None,
        };
        let timers = iter::from_fn(|| self.timers.pop_due(Timestamp::NEVER));
        timers.filter_map(scheduled).collect()
    }

    /// Whether a task that is not yet due may wait in a pool that is shut down.
    pub(super) fn outlives_shutdown(&self, task: &TaskRef) -> bool {
        self.state() == State::Shutdown
            && task.header().on_shutdown() == OnShutdown::Keep
            && task.header().ready_at() != Timestamp::NEVER
    }

    /// Whether the pool is closed and no worker will be needed again.
    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        !self.lifecycle.is_running()
            && self.queue.runnable() + self.queue.held() + self.timers.scheduled() == 0
            && !(self.lifecycle.expects_follow_ups() && self.workers.busy() > 0)
    }

    /// Wakes parked workers so that they exit. Starts termination once no worker or external work
    /// is left (I9).
    pub(super) fn try_terminate(&mut self) {
        (0..self.workers.parked()).for_each(|_| self.workers.unpark_one(&mut self.actions));
        let is_unused = self.workers.len() == 0 && !self.lifecycle.has_external_work();
        if is_unused && self.lifecycle.advance(State::Tidying, &mut self.actions) {
            self.actions.push(Action::Terminate);
        }
    }

    pub(crate) fn end_external(&mut self, kind: External) {
        self.lifecycle.end_external(kind);
    }

    pub(crate) fn set_terminated(&mut self) {
        self.lifecycle.advance(State::Terminated, &mut self.actions);
    }

    /// The wakers that are woken at termination. `None` if that has happened.
    pub(crate) fn termination_wakers(&mut self) -> Option<&mut WaitList<Waker>> {
        (self.state() < State::Terminated).then_some(&mut self.lifecycle.termination_wakers)
    }
}
