//! Callers and tasks that are waiting for room, first come first served.

use std::collections::BTreeSet;
use std::task::Waker;

use super::duties::{Duties, Duty};
use crate::clock::Moment;
use crate::line::{Line, Ticket};
use crate::task::TaskRef;

pub(super) enum Waiter {
    /// Gets a permit when its turn comes.
    Caller(Waker),
    /// Is placed when its turn comes, with no round trip through its submitter.
    Task { task: TaskRef, until: Moment },
}

#[derive(Default)]
pub(super) struct Waiters {
    line: Line<Waiter>,
    /// The tasks whose patience can run out.
    impatient: BTreeSet<(Moment, Ticket)>,
}

impl Waiters {
    pub(super) fn len(&self) -> usize {
        self.line.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub(super) fn push(&mut self, ticket: Ticket, waiter: Waiter, duties: &mut Duties) {
        if let Some(key @ (until, _)) = expiry(&waiter) {
            self.impatient.insert(key);
            duties.push(Duty::Watch(until));
        }
        self.line.push(ticket, waiter);
    }

    pub(super) fn pop(&mut self, duties: &mut Duties) -> Option<Waiter> {
        self.line
            .pop_oldest()
            .inspect(|waiter| self.forget(waiter, duties))
    }

    pub(super) fn remove(&mut self, ticket: Ticket, duties: &mut Duties) -> Option<Waiter> {
        self.line
            .remove(ticket)
            .inspect(|waiter| self.forget(waiter, duties))
    }

    pub(super) fn remove_task(&mut self, ticket: Ticket, duties: &mut Duties) -> Option<TaskRef> {
        match self.remove(ticket, duties)? {
            Waiter::Task { task, .. } => Some(task),
            Waiter::Caller(_) => unreachable!("a ticket is issued once"),
        }
    }

    pub(super) fn waker_mut(&mut self, ticket: Ticket) -> Option<&mut Waker> {
        match self.line.get_mut(ticket)? {
            Waiter::Caller(waker) => Some(waker),
            Waiter::Task { .. } => None,
        }
    }

    pub(super) fn next_expiry(&self) -> Moment {
        self.impatient
            .first()
            .map_or(Moment::NEVER, |(until, _)| *until)
    }

    pub(super) fn pop_expired(&mut self, now: Moment, duties: &mut Duties) -> Option<TaskRef> {
        let &(_, ticket) = self.impatient.first().filter(|(until, _)| *until <= now)?;
        self.remove_task(ticket, duties)
    }

    fn forget(&mut self, waiter: &Waiter, duties: &mut Duties) {
        if let Some(key) = expiry(waiter) {
            self.impatient.remove(&key);
            if self.impatient.is_empty() {
                duties.push(Duty::Unwatch);
            }
        }
    }
}

fn expiry(waiter: &Waiter) -> Option<(Moment, Ticket)> {
    match waiter {
        Waiter::Task { task, until } if *until != Moment::NEVER => {
            Some((*until, task.header().ticket()))
        }
        _ => None,
    }
}
