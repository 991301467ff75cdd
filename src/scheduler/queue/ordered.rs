//! Tasks and waiters in the pool's [`Order`]. A pool has one of these, or one for each tenant.

use std::cmp::Reverse;
use std::iter;
use std::time::Duration;

use super::sorted::{DEFAULT_PRIORITY, End, FIRST, SortKey, Sorted, first_of, merge};
use crate::config::Order;
use crate::key::Key;
use crate::task::{Header, OnShutdown, TaskOptions, TaskRef};
use crate::util::{Seq, Timestamp};

/// Under `Order::Adaptive`, a backlog that lasts this long is overload and not a burst.
const OVERLOAD: Duration = Duration::from_millis(100);

#[repr(C)]
pub(super) struct OrderedQueue {
    submitted: Sorted<TaskRef>,
    /// Scheduled tasks that have come due. They are kept apart because they are never evicted.
    due: Sorted<TaskRef>,
    order: Order,
    /// Since when there has been a task or a waiter without a break. Only `Adaptive` keeps this.
    backlog_since: Timestamp,
    /// Those who wait for room, each with its serial key.
    waiters: Sorted<Option<Key>>,
}

impl OrderedQueue {
    pub(super) fn new(order: Order) -> OrderedQueue {
        OrderedQueue {
            submitted: Sorted::default(),
            due: Sorted::default(),
            order,
            backlog_since: Timestamp::ZERO,
            waiters: Sorted::default(),
        }
    }

    pub(super) fn order(&self) -> Order {
        self.order
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.submitted.len() + self.due.len()
    }

    #[inline]
    pub(super) fn push(&mut self, task: TaskRef, now: Timestamp) {
        self.note_arrival(now);
        let header = task.header();
        let key = self.key_of(header);
        if header.is_scheduled() {
            self.due.insert(key, task)
        } else {
            self.submitted.insert(key, task)
        }
    }

    #[inline]
    pub(super) fn pop(&mut self, now: Timestamp) -> Option<TaskRef> {
        let end = self.next_end(now);
        if end == End::Oldest && self.due.len() == 0 {
            return self.submitted.pop_first();
        }
        self.pop_merged(end)
    }

    fn pop_merged(&mut self, end: End) -> Option<TaskRef> {
        let (key, _) = first_of(self.submitted.first(end), self.due.first(end), end)?;
        self.remove_key(key)
    }

    pub(super) fn contains(&self, task: &Header) -> bool {
        let key = self.key_of(task);
        self.submitted.contains(key) || self.due.contains(key)
    }

    pub(super) fn remove(&mut self, task: &Header) -> Option<TaskRef> {
        self.remove_key(self.key_of(task))
    }

    /// The oldest task of the lowest priority, unless `newcomer` has a lower one still. The first
    /// `spared` tasks stay, because idle workers are about to take them.
    pub(super) fn victim_for(&self, newcomer: &Header, spared: usize) -> Option<&TaskRef> {
        let may_evict = |task: &TaskRef| is_evictable(task.header());
        let lowest = self.submitted.lowest_priority(may_evict)?;
        if self.key_of(newcomer).priority > lowest {
            return None;
        }
        let (unspared, _) = self.iter().nth(spared)?;
        let candidates = self
            .submitted
            .iter_from(unspared.max(SortKey::start_of(lowest)));
        candidates
            .map(|(_, task)| task)
            .find(|task| may_evict(task))
    }

    /// How many due tasks there are, if they would all start after the first waiter.
    #[inline]
    pub(super) fn due_after_first_waiter(&self) -> usize {
        let comes_later = |(due, _)| {
            self.waiters
                .first(End::Oldest)
                .is_some_and(|(waiter, _)| waiter < due)
        };
        match self.due.len() {
            len @ 1.. if self.due.first(End::Oldest).is_some_and(comes_later) => len,
            _ => 0,
        }
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        self.iter().map(|(_, task)| task)
    }

    /// The oldest task of each priority.
    pub(super) fn oldest(&self) -> impl Iterator<Item = &TaskRef> {
        [&self.submitted, &self.due].into_iter().flat_map(|tasks| {
            let next =
                |(key, _): &(SortKey, _)| tasks.iter_from(SortKey::end_of(key.priority)).next();
            iter::successors(tasks.first(End::Oldest), next).map(|(_, task)| task)
        })
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiters.len() > 0
    }

    pub(super) fn add_waiter(&mut self, key: SortKey, serial: Option<Key>, now: Timestamp) {
        self.note_arrival(now);
        self.waiters.insert(key, serial);
    }

    pub(super) fn remove_waiter(&mut self, key: SortKey) {
        self.waiters.remove(key);
    }

    pub(super) fn first_waiter(&self, now: Timestamp) -> Option<(SortKey, &Option<Key>)> {
        self.waiters.first(self.next_end(now))
    }

    /// For an empty queue that may not be used again.
    pub(super) fn release_memory(&mut self) {
        self.submitted.release_memory();
        self.due.release_memory();
        self.waiters.release_memory();
    }

    #[inline]
    fn note_arrival(&mut self, now: Timestamp) {
        if self.order == Order::Adaptive && self.len() + self.waiters.len() == 0 {
            self.backlog_since = now;
        }
    }

    #[inline]
    fn next_end(&self, now: Timestamp) -> End {
        if self.order == Order::Adaptive && now.since(self.backlog_since) >= OVERLOAD {
            End::Newest
        } else {
            End::Oldest
        }
    }

    #[inline]
    fn key_of(&self, task: &Header) -> SortKey {
        sort_key(self.order, task.options(), task.seq())
    }

    fn remove_key(&mut self, key: SortKey) -> Option<TaskRef> {
        self.due.remove(key).or_else(|| self.submitted.remove(key))
    }

    fn iter(&self) -> impl Iterator<Item = (SortKey, &TaskRef)> {
        merge(self.submitted.iter_from(FIRST), self.due.iter_from(FIRST))
    }
}

#[inline]
pub(super) fn sort_key(order: Order, options: &TaskOptions, seq: Seq) -> SortKey {
    let priority = match order {
        Order::Fifo => DEFAULT_PRIORITY,
        Order::Priority | Order::Adaptive => options
            .settings()
            .priority
            .map_or(DEFAULT_PRIORITY, Reverse),
    };
    SortKey { priority, seq }
}

/// `DiscardOldest` spares the tasks that were scheduled or must not be lost.
pub(super) fn is_evictable(task: &Header) -> bool {
    !task.is_scheduled() && task.on_shutdown() != OnShutdown::Keep
}
