//! The steps from `Running` to `Terminated`.

use std::mem;
use std::task::Waker;

use super::Ledger;
use super::control::Outsider;
use super::duties::{Duties, Duty};
use super::waiters::Waiter;
use crate::clock::Moment;
use crate::config::State;
use crate::error::{Cause, RejectReason};
use crate::line::Ticket;
use crate::task::{Header, TaskRef};

impl Ledger {
    /// Moves to `Shutdown`. If this returns true the caller is a guest, so that the pool cannot
    /// terminate before the handles that it owes are resolved.
    #[must_use]
    pub(crate) fn shut_down(&mut self, now: Moment, duties: &mut Duties) -> bool {
        if !self.close(State::Shutdown, duties) {
            return false;
        }
        self.promote(now, usize::MAX, duties);
        for (key, task) in mem::take(&mut self.delayed) {
            if self.outlives_shutdown(task.header()) {
                self.delayed.insert(key, task);
            } else {
                duties.push(Duty::Fail(task, Cause::SHUTDOWN));
            }
        }
        true
    }

    /// Moves to `Stop` and gives up every stored task: those that were ready, then the delayed.
    /// Unless this returns `None` the caller is a guest, as with [`shut_down`](Self::shut_down).
    #[must_use]
    pub(crate) fn stop(&mut self, duties: &mut Duties) -> Option<(Vec<TaskRef>, Vec<TaskRef>)> {
        if !self.close(State::Stop, duties) {
            return None;
        }
        let mut ready: Vec<TaskRef> = self.handoffs.drain().map(|handoff| handoff.task).collect();
        ready.iter().for_each(|_| self.control.become_idle());
        ready.extend(self.queue.drain());
        Some((ready, mem::take(&mut self.delayed).into_values().collect()))
    }

    fn close(&mut self, state: State, duties: &mut Duties) -> bool {
        if !self.control.advance(state) {
            return false;
        }
        duties.push(Duty::Announce(state));
        let rejected = self.refusal(RejectReason::Shutdown);
        while let Some(waiter) = self.waiters.pop(duties) {
            duties.push(match waiter {
                Waiter::Caller(waker) => Duty::Wake(waker),
                Waiter::Task { task, .. } => Duty::Refuse(task, rejected.clone()),
            });
        }
        self.control.let_in(Outsider::Guest)
    }

    /// Whether a task that is not yet due may wait in a pool that is shut down.
    pub(super) fn outlives_shutdown(&self, task: &Header) -> bool {
        let allowed = match task.is_periodic() {
            true => self.config.periodic_after_shutdown,
            false => self.config.delayed_after_shutdown,
        };
        allowed && self.control.state() == State::Shutdown && task.ready_at() != Moment::NEVER
    }

    /// Closed, with nothing left for a worker to take.
    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        !self.control.is_running()
            && !self.has_queued_task()
            && self.delayed.is_empty()
            && !self.may_get_another_run()
    }

    /// Whether a busy worker could be running a periodic job that goes on.
    fn may_get_another_run(&self) -> bool {
        self.config.periodic_after_shutdown
            && self.control.state() == State::Shutdown
            && self.control.has_busy_worker()
    }

    /// Sends the sleepers home, and hands termination to whoever is last out (I9).
    pub(super) fn wind_down(&mut self, duties: &mut Duties) {
        while self.call_sleeper(duties) {}
        if self.control.is_deserted() && self.control.advance(State::Tidying) {
            duties.push(Duty::Announce(State::Tidying));
            duties.push(Duty::Terminate);
        }
    }

    pub(crate) fn terminate(&mut self, duties: &mut Duties) {
        if self.control.advance(State::Terminated) {
            duties.push(Duty::Announce(State::Terminated));
            self.watchers
                .drain()
                .for_each(|waker| duties.push(Duty::Wake(waker)));
        }
    }

    /// Keeps `waker` until termination, under the ticket that is returned. `Err` if that has come.
    pub(crate) fn watch(&mut self, waker: Waker) -> Result<Ticket, Waker> {
        if self.control.state() == State::Terminated {
            return Err(waker);
        }
        let ticket = self.tickets.issue();
        self.watchers.push(ticket, waker);
        Ok(ticket)
    }

    pub(crate) fn unwatch(&mut self, ticket: Ticket) -> Option<Waker> {
        self.watchers.remove(ticket)
    }
}
