//! The tasks that are waiting for a worker.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter;

use crate::config::Order;
use crate::line::{Line, Ticket};
use crate::task::{Header, TaskRef};

/// Tasks start in ascending rank.
type Rank = (Reverse<i32>, Ticket);

const FIRST: Rank = (Reverse(i32::MAX), Ticket(0));

pub(crate) fn rank(order: Order, task: &Header) -> Rank {
    match order {
        Order::Fifo => (Reverse(0), task.ticket()),
        Order::Priority => (Reverse(task.priority()), task.ticket()),
    }
}

#[repr(C)]
pub(super) struct TaskQueue {
    submitted: Lane,
    /// Scheduled tasks that came due. They are kept apart because they are never evicted.
    due: BTreeMap<Rank, TaskRef>,
}

enum Lane {
    Fifo(Line<TaskRef>),
    Ranked(BTreeMap<Rank, TaskRef>),
}

impl TaskQueue {
    pub(super) fn new(order: Order) -> TaskQueue {
        let submitted = match order {
            Order::Fifo => Lane::Fifo(Line::default()),
            Order::Priority => Lane::Ranked(BTreeMap::new()),
        };
        TaskQueue {
            submitted,
            due: BTreeMap::new(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        let submitted = match &self.submitted {
            Lane::Fifo(line) => line.len(),
            Lane::Ranked(map) => map.len(),
        };
        submitted + self.due.len()
    }

    fn rank(&self, task: &Header) -> Rank {
        match self.submitted {
            Lane::Fifo(_) => rank(Order::Fifo, task),
            Lane::Ranked(_) => rank(Order::Priority, task),
        }
    }

    /// `task` must have the newest ticket.
    #[inline]
    pub(super) fn push(&mut self, task: TaskRef) {
        let header = task.header();
        let rank = self.rank(header);
        match &mut self.submitted {
            _ if header.is_scheduled() => drop(self.due.insert(rank, task)),
            Lane::Fifo(line) => line.push(rank.1, task),
            Lane::Ranked(map) => drop(map.insert(rank, task)),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<TaskRef> {
        if let Some(due) = self.due.first_entry()
            && self
                .submitted
                .ranks_from(FIRST)
                .next()
                .is_none_or(|first| *due.key() < first)
        {
            return Some(due.remove());
        }
        match &mut self.submitted {
            Lane::Fifo(line) => line.pop_oldest(),
            Lane::Ranked(map) => map.pop_first().map(|(_, task)| task),
        }
    }

    pub(super) fn remove(&mut self, task: &Header) -> Option<TaskRef> {
        let rank = self.rank(task);
        self.submitted
            .remove(rank)
            .or_else(|| self.due.remove(&rank))
    }

    /// Removes the longest-waiting task of the lowest priority, unless `newcomer` ranks below it.
    /// The first `claimed` tasks are spared: idle workers are on their way to them.
    pub(super) fn evict_for(&mut self, newcomer: &Header, claimed: usize) -> Option<TaskRef> {
        let lowest = match &self.submitted {
            Lane::Fifo(_) => Reverse(0),
            Lane::Ranked(map) => map.last_key_value()?.0.0,
        };
        if self.rank(newcomer).0 > lowest {
            return None;
        }
        let first_unclaimed = self.ranks().nth(claimed)?;
        let victim = self
            .submitted
            .ranks_from(first_unclaimed.max((lowest, Ticket(0))))
            .next()?;
        self.submitted.remove(victim)
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = TaskRef> {
        iter::from_fn(|| self.pop())
    }

    /// Both lanes, in the order in which their tasks would start.
    fn ranks(&self) -> impl Iterator<Item = Rank> {
        let mut submitted = self.submitted.ranks_from(FIRST).peekable();
        let mut due = self.due.keys().copied().peekable();
        iter::from_fn(move || {
            due.next_if(|due| submitted.peek().is_none_or(|submitted| due < submitted))
                .or_else(|| submitted.next())
        })
    }
}

impl Lane {
    fn remove(&mut self, rank: Rank) -> Option<TaskRef> {
        match self {
            Lane::Fifo(line) => line.remove(rank.1),
            Lane::Ranked(map) => map.remove(&rank),
        }
    }

    fn ranks_from(&self, first: Rank) -> impl Iterator<Item = Rank> {
        let (fifo, ranked) = match self {
            Lane::Fifo(line) => (Some(line.tickets_from(first.1)), None),
            Lane::Ranked(map) => (None, Some(map.range(first..))),
        };
        let fifo = fifo
            .into_iter()
            .flatten()
            .map(|ticket| (Reverse(0), ticket));
        fifo.chain(ranked.into_iter().flatten().map(|(rank, _)| *rank))
    }
}
