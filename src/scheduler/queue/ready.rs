//! The queued tasks that may start now, in the pool's order.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter;

use crate::config::Order;
use crate::task::{Header, OnShutdown, TaskRef};
use crate::util::{Seq, SeqQueue};

/// Tasks start in ascending order of this: the highest priority first, and then the oldest.
pub(crate) type SortKey = (Reverse<i32>, Seq);

const FIRST: SortKey = (Reverse(i32::MAX), Seq(0));

#[repr(C)]
pub(super) struct ReadyQueue {
    submitted: Sorted,
    /// Scheduled tasks that have come due. They are kept apart because they are never evicted.
    due: BTreeMap<SortKey, TaskRef>,
}

enum Sorted {
    Fifo(SeqQueue<TaskRef>),
    Priority(BTreeMap<SortKey, TaskRef>),
}

impl ReadyQueue {
    pub(super) fn new(order: Order) -> ReadyQueue {
        let submitted = match order {
            Order::Fifo => Sorted::Fifo(SeqQueue::default()),
            Order::Priority => Sorted::Priority(BTreeMap::new()),
        };
        let due = BTreeMap::new();
        ReadyQueue { submitted, due }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        let submitted = match &self.submitted {
            Sorted::Fifo(queue) => queue.len(),
            Sorted::Priority(map) => map.len(),
        };
        submitted + self.due.len()
    }

    #[inline]
    pub(super) fn push(&mut self, task: TaskRef) {
        let header = task.header();
        let key = self.key_of(header);
        match &mut self.submitted {
            _ if header.is_scheduled() => drop(self.due.insert(key, task)),
            Sorted::Fifo(queue) => queue.insert(key.1, task),
            Sorted::Priority(map) => drop(map.insert(key, task)),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<TaskRef> {
        if !self.due.is_empty() {
            let first = self.keys().next()?;
            return self.remove_key(first);
        }
        match &mut self.submitted {
            Sorted::Fifo(queue) => queue.pop_oldest(),
            Sorted::Priority(map) => map.pop_first().map(|(_, task)| task),
        }
    }

    pub(super) fn remove(&mut self, task: &Header) -> Option<TaskRef> {
        self.remove_key(self.key_of(task))
    }

    /// Removes the oldest task of the lowest priority, unless `newcomer` has a lower one still.
    /// The first `spared` tasks stay, because idle workers are about to take them. So do those
    /// that must not be lost.
    pub(super) fn evict_for(&mut self, newcomer: &Header, spared: usize) -> Option<TaskRef> {
        let may_evict = |task: &TaskRef| task.header().on_shutdown() != OnShutdown::Keep;
        let lowest = match &self.submitted {
            Sorted::Fifo(_) => Reverse(0),
            Sorted::Priority(map) => map.iter().rfind(|(_, task)| may_evict(task))?.0.0,
        };
        if self.key_of(newcomer).0 > lowest {
            return None;
        }
        let from = self.keys().nth(spared)?.max((lowest, Seq(0)));
        let (victim, _) = self.submitted(from).find(|(_, task)| may_evict(task))?;
        self.remove_key(victim)
    }

    /// How many due tasks there are, if they would all start after a task with `key`.
    pub(super) fn due_after(&self, key: SortKey) -> usize {
        let are_after = self.due.keys().next().is_some_and(|first| key < *first);
        if are_after { self.due.len() } else { 0 }
    }

    pub(super) fn due(&self) -> impl Iterator<Item = &TaskRef> {
        self.due.values()
    }

    pub(super) fn sort_key(&self, priority: i32, seq: Seq) -> SortKey {
        match self.submitted {
            Sorted::Fifo(_) => (Reverse(0), seq),
            Sorted::Priority(_) => (Reverse(priority), seq),
        }
    }

    fn key_of(&self, task: &Header) -> SortKey {
        self.sort_key(task.priority(), task.seq())
    }

    fn remove_key(&mut self, key: SortKey) -> Option<TaskRef> {
        self.due.remove(&key).or_else(|| match &mut self.submitted {
            Sorted::Fifo(queue) => queue.remove(key.1),
            Sorted::Priority(map) => map.remove(&key),
        })
    }

    /// The keys of all tasks, in the order in which they would start.
    fn keys(&self) -> impl Iterator<Item = SortKey> {
        let mut submitted = self.submitted(FIRST).map(|(key, _)| key).peekable();
        let mut due = self.due.keys().copied().peekable();
        iter::from_fn(move || {
            due.next_if(|due| submitted.peek().is_none_or(|submitted| due < submitted))
                .or_else(|| submitted.next())
        })
    }

    fn submitted(&self, from: SortKey) -> impl Iterator<Item = (SortKey, &TaskRef)> {
        let (fifo, priority) = match &self.submitted {
            Sorted::Fifo(queue) => (Some(queue.iter_from(from.1)), None),
            Sorted::Priority(map) => (None, Some(map.range(from..))),
        };
        let fifo = fifo
            .into_iter()
            .flatten()
            .map(|(seq, task)| ((Reverse(0), seq), task));
        fifo.chain(
            priority
                .into_iter()
                .flatten()
                .map(|(key, task)| (*key, task)),
        )
    }
}
