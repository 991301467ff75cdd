//! Everything that the pool's lock guards, and the steps that change it.
//!
//! A step runs no user code and makes no system call. It notes such work as [`Duties`], and ends
//! with [`Ledger::restore`], so the invariants of `docs/internals.md` hold at every unlock.

mod closing;
mod control;
mod duties;
mod intake;
mod queue;
mod staff;
mod waiters;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

pub(crate) use control::Outsider;
pub(super) use duties::{Bell, Duties, Duty};
pub(super) use intake::Admission;
pub(crate) use intake::{Entry, Reservation};
pub(super) use queue::rank;
pub(super) use staff::{Step, Was};

use self::control::Control;
use self::queue::TaskQueue;
use self::waiters::Waiters;
use crate::clock::Moment;
use crate::config::{Config, State};
use crate::error::{RejectReason, Rejected};
use crate::line::{Line, Ticket};
use crate::metrics::Gauges;
use crate::task::{Header, TaskRef};

/// An accepted task that no worker has taken is in exactly one of `queue`, `handoffs`, `waiters`
/// and `delayed`, under the ticket in its header (I2).
///
/// The fields keep their order, so that all that a busy pool writes shares the lock's cache line.
#[repr(C)]
pub(super) struct Ledger {
    tickets: Ticket,
    queue: TaskQueue,
    control: Control,
    /// The newest is woken first, so that the oldest reach their keep-alive (P7).
    sleepers: Line<Bell>,
    waiters: Waiters,
    /// The first tasks of workers whose threads are starting.
    handoffs: Line<Handoff>,
    delayed: BTreeMap<(Moment, Ticket), TaskRef>,
    /// Futures that wait for termination.
    watchers: Line<Waker>,
    name: Arc<str>,
    config: Config,
    spawn_failures: u64,
}

struct Handoff {
    task: TaskRef,
    /// If the thread does not start, the task is queued even past the bound (I5).
    promised: bool,
}

impl Ledger {
    pub(super) fn new(name: Arc<str>, config: Config) -> Ledger {
        Ledger {
            control: Control::new(&config),
            tickets: Ticket::default(),
            queue: TaskQueue::new(config.order),
            sleepers: Line::default(),
            waiters: Waiters::default(),
            handoffs: Line::default(),
            delayed: BTreeMap::new(),
            watchers: Line::default(),
            name,
            config,
            spawn_failures: 0,
        }
    }

    /// Re-establishes I4, I6 and I9 after any step.
    #[inline]
    pub(super) fn restore(&mut self, duties: &mut Duties) {
        self.serve_waiters(duties);
        while self.control.needs_searcher(self.queue.len()) && self.call_sleeper(duties) {}
        if self.is_drained() {
            self.wind_down(duties);
        }
    }

    /// Takes a task out of whichever part holds it.
    pub(super) fn remove(&mut self, task: &Header, duties: &mut Duties) -> Option<TaskRef> {
        let ticket = task.ticket();
        if let Some(task) = self.delayed.remove(&(task.ready_at(), ticket)) {
            if self.next_due() == Moment::NEVER {
                duties.push(Duty::Unwatch);
            }
            return Some(task);
        }
        if let Some(Handoff { task, .. }) = self.handoffs.remove(ticket) {
            self.control.become_idle();
            return Some(task);
        }
        self.queue
            .remove(task)
            .or_else(|| self.waiters.remove_task(ticket, duties))
    }

    pub(super) fn state(&self) -> State {
        self.control.state()
    }

    #[inline]
    pub(super) fn has_queued_task(&self) -> bool {
        self.queue.len() > 0
    }

    pub(super) fn refusal(&self, reason: RejectReason) -> Rejected {
        Rejected {
            reason,
            pool: Arc::clone(&self.name),
            threads: self.control.threads(),
            queued: self.control.backlog(self.queue.len()),
            waiting_for_room: self.waiters.len(),
            source: None,
        }
    }

    pub(super) fn gauges(&self) -> Gauges {
        let (core_threads, max_threads) = self.control.sizes();
        Gauges {
            core_threads,
            max_threads,
            threads: self.control.threads(),
            largest_threads: self.control.largest(),
            overflow_threads: self.control.overflow(),
            queued: self.control.backlog(self.queue.len()),
            waiting_for_room: self.waiters.len(),
            scheduled: self.delayed.len(),
            spawn_failures: self.spawn_failures,
        }
    }

    #[cfg(all(test, not(coremax_model)))]
    pub(super) fn is_at_rest(&self, now: Moment) -> bool {
        self.sleepers.len() == self.control.threads() && now < self.next_due()
    }

    /// Gives `task` the newest ticket.
    #[inline]
    fn stamp(&mut self, task: &TaskRef) -> Ticket {
        let ticket = self.tickets.issue();
        task.header().set_ticket(ticket);
        ticket
    }

    fn next_due(&self) -> Moment {
        self.delayed
            .first_key_value()
            .map_or(Moment::NEVER, |((due, _), _)| *due)
    }
}
