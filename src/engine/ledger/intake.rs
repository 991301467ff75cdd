//! The steps by which tasks come in: at once, after waiting for room, or when they are due.

use std::iter;
use std::mem;
use std::task::Waker;

use super::control::{Outsider, Placement};
use super::duties::{Duties, Duty};
use super::waiters::Waiter;
use super::{Handoff, Ledger};
use crate::clock::Moment;
use crate::error::{Cause, RejectReason, Rejected};
use crate::line::Ticket;
use crate::task::TaskRef;

/// How many timers one step handles, so that a crowd of them does not hog the lock.
const TIMER_BATCH: usize = 256;

/// What a task does if the pool is full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Entry {
    Refuse,
    /// It holds a permit, so the pool is not full for it.
    Permit,
    WaitUntil(Moment),
    Evict,
    RunOutside(Outsider),
}

#[must_use]
pub(crate) enum Admission {
    /// The pool has the task, or the duties dispose of it.
    Done,
    /// The submitter must start the worker that holds this ticket.
    StartWorker(Ticket),
    /// The submitter must see to the run, and then let the outsider out.
    Outside(TaskRef, Outsider),
    Refused(TaskRef, Rejected),
}

#[must_use]
pub(crate) enum Reservation {
    Granted,
    Waiting(Ticket),
    Refused(Rejected),
}

impl Ledger {
    #[inline]
    pub(crate) fn admit(&mut self, task: TaskRef, entry: Entry, duties: &mut Duties) -> Admission {
        if entry == Entry::Permit {
            self.control.release();
        }
        // Whoever aborted it may have been here already, and found nothing to remove (I7).
        if task.header().is_aborted() {
            return Admission::Done;
        }
        if !self.control.is_running() {
            return Admission::Refused(task, self.refusal(RejectReason::Shutdown));
        }
        // While anyone waits there is no room (I6), so newcomers cannot overtake.
        if entry == Entry::Permit || self.control.has_room(self.queue.len()) {
            return self
                .place(task, entry == Entry::Permit, duties)
                .map_or(Admission::Done, Admission::StartWorker);
        }
        self.admit_when_full(task, entry, duties)
    }

    fn admit_when_full(&mut self, task: TaskRef, entry: Entry, duties: &mut Duties) -> Admission {
        match entry {
            Entry::WaitUntil(until) if self.waiters.len() < self.config.max_waiters => {
                let ticket = self.stamp(&task);
                self.waiters
                    .push(ticket, Waiter::Task { task, until }, duties);
            }
            Entry::Evict => match self
                .queue
                .evict_for(task.header(), self.control.available())
            {
                Some(victim) => {
                    self.stamp(&task);
                    self.queue.push(task);
                    duties.push(Duty::Fail(victim, Cause::DISCARDED));
                }
                None => duties.push(Duty::Fail(task, Cause::DISCARDED)),
            },
            Entry::RunOutside(outsider) if self.control.let_in(outsider) => {
                return Admission::Outside(task, outsider);
            }
            _ => return Admission::Refused(task, self.refusal(RejectReason::Full)),
        }
        Admission::Done
    }

    /// Stores an accepted task. Returns its ticket if a worker must be started for it.
    #[inline]
    fn place(&mut self, task: TaskRef, promised: bool, duties: &mut Duties) -> Option<Ticket> {
        let ticket = self.stamp(&task);
        match self.control.place(self.queue.len()) {
            Placement::Queue => {
                self.queue.push(task);
                None
            }
            Placement::NewWorker => {
                self.handoffs.push(ticket, Handoff { task, promised });
                self.hire(duties);
                Some(ticket)
            }
        }
    }

    /// Places a task whose submitter is not there to start a worker for it.
    fn place_unattended(&mut self, task: TaskRef, duties: &mut Duties) {
        let promised = task.header().is_scheduled();
        if let Some(ticket) = self.place(task, promised, duties) {
            duties.push(Duty::StartWorker(Some(ticket)));
        }
    }

    #[inline]
    pub(super) fn serve_waiters(&mut self, duties: &mut Duties) {
        while !self.waiters.is_empty() && self.control.has_room(self.queue.len()) {
            match self.waiters.pop(duties).expect("the line is not empty") {
                Waiter::Task { task, .. } => self.place_unattended(task, duties),
                Waiter::Caller(waker) => {
                    self.control.reserve();
                    duties.push(Duty::Wake(waker));
                }
            }
        }
    }

    pub(crate) fn let_out(&mut self, outsider: Outsider) {
        self.control.let_out(outsider);
    }

    // Permits. A waker that is displaced goes back to the caller, to be dropped outside the lock.

    /// Asks for a permit, or with `place` asks again. `waker` is taken if the caller joins the line.
    pub(crate) fn reserve(
        &mut self,
        place: Option<Ticket>,
        waker: &mut Waker,
        duties: &mut Duties,
    ) -> Reservation {
        if !self.control.is_running() {
            return Reservation::Refused(self.refusal(RejectReason::Shutdown));
        }
        if let Some(ticket) = place {
            // Only a grant takes a caller out of the line of a running pool.
            let Some(stored) = self.waiters.waker_mut(ticket) else {
                return Reservation::Granted;
            };
            mem::swap(stored, waker);
            Reservation::Waiting(ticket)
        } else if self.control.has_room(self.queue.len()) {
            self.control.reserve();
            Reservation::Granted
        } else if self.waiters.len() < self.config.max_waiters {
            let ticket = self.tickets.issue();
            let waiter = Waiter::Caller(mem::replace(waker, Waker::noop().clone()));
            self.waiters.push(ticket, waiter, duties);
            Reservation::Waiting(ticket)
        } else {
            Reservation::Refused(self.refusal(RejectReason::Full))
        }
    }

    /// Gives up a place in the line, or the permit that it has become.
    pub(crate) fn unreserve(
        &mut self,
        place: Option<Ticket>,
        duties: &mut Duties,
    ) -> Option<Waker> {
        match place.and_then(|ticket| self.waiters.remove(ticket, duties)) {
            Some(Waiter::Caller(waker)) => Some(waker),
            _ => {
                self.control.release();
                None
            }
        }
    }

    // Scheduled tasks.

    /// Keeps a task until it is due. `continues` is true for the later runs of a periodic job.
    pub(crate) fn delay(
        &mut self,
        task: TaskRef,
        continues: bool,
        now: Moment,
        duties: &mut Duties,
    ) {
        if task.header().is_aborted() {
            return;
        }
        let carries_on = continues && self.outlives_shutdown(task.header());
        if !self.control.is_running() && !carries_on {
            return duties.push(match continues {
                true => Duty::Fail(task, Cause::SHUTDOWN),
                false => Duty::Refuse(task, self.refusal(RejectReason::Shutdown)),
            });
        }
        let (due, earliest) = (task.header().ready_at(), self.next_due());
        let ticket = self.stamp(&task);
        self.delayed.insert((due, ticket), task);
        if due <= now {
            self.promote(now, TIMER_BATCH, duties);
        }
        if self.next_due() < earliest {
            duties.push(Duty::Watch(self.next_due()));
        }
    }

    /// Places up to `limit` of the tasks that are due, in order.
    pub(super) fn promote(&mut self, now: Moment, limit: usize, duties: &mut Duties) {
        for _ in 0..limit {
            let Some(due) = self
                .delayed
                .first_entry()
                .filter(|first| first.key().0 <= now)
            else {
                return;
            };
            let task = due.remove();
            self.place_unattended(task, duties);
        }
    }

    /// The timer's step. Returns the tasks that have waited too long for room, and the next time
    /// at which there is something to do.
    pub(crate) fn tick(
        &mut self,
        now: Moment,
        duties: &mut Duties,
    ) -> (Vec<(TaskRef, Rejected)>, Moment) {
        self.promote(now, TIMER_BATCH, duties);
        let expired = iter::from_fn(|| {
            Some((
                self.waiters.pop_expired(now, duties)?,
                self.refusal(RejectReason::Full),
            ))
        });
        (
            expired.take(TIMER_BATCH).collect(),
            self.next_due().min(self.waiters.next_expiry()),
        )
    }

    /// Refuses every task that depends on the timer, whose thread could not start.
    pub(crate) fn refuse_timed(&mut self, rejected: &Rejected, duties: &mut Duties) {
        let never = self.delayed.split_off(&(Moment::NEVER, Ticket::default()));
        for task in mem::replace(&mut self.delayed, never).into_values() {
            duties.push(Duty::Refuse(task, rejected.clone()));
        }
        while let Some(task) = self.waiters.pop_expired(Moment::NEVER, duties) {
            duties.push(Duty::Refuse(task, rejected.clone()));
        }
    }
}
