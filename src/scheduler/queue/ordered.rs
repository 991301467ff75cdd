//! Tasks and waiters in the pool's [`Order`]. A pool has one of these, or one for each tenant.

use std::cmp::Reverse;
use std::iter;
use std::time::Duration;

use super::sorted::{DEFAULT_PRIORITY, FIRST, SortKey, Sorted, first_of, merge};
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
        match header.is_scheduled() {
            true => self.due.insert(key, task),
            false => self.submitted.insert(key, task),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self, now: Timestamp) -> Option<TaskRef> {
        match self.is_overloaded(now) {
            false if self.due.len() == 0 => self.submitted.pop_first(),
            newest_first => self.pop_merged(newest_first),
        }
    }

    fn pop_merged(&mut self, newest_first: bool) -> Option<TaskRef> {
        let [submitted, due] = [&self.submitted, &self.due].map(|tasks| tasks.first(newest_first));
        self.remove_key(first_of(submitted, due, newest_first)?.0)
    }

    pub(super) fn remove(&mut self, task: &Header) -> Option<TaskRef> {
        self.remove_key(self.key_of(task))
    }

    /// The oldest task of the lowest priority, unless `newcomer` has a lower one still. The first
    /// `spared` tasks stay, because idle workers are about to take them.
    pub(super) fn victim_for(&self, newcomer: &Header, spared: usize) -> Option<&TaskRef> {
        let may_evict = |task: &TaskRef| is_evictable(task.header());
        let lowest = self.submitted.lowest_priority(may_evict)?;
        if self.key_of(newcomer).0 > lowest {
            return None;
        }
        let (unspared, _) = self.iter().nth(spared)?;
        let candidates = self.submitted.iter_from(unspared.max((lowest, Seq(0))));
        candidates
            .map(|(_, task)| task)
            .find(|task| may_evict(task))
    }

    /// How many due tasks there are, if they would all start after the first waiter.
    #[inline]
    pub(super) fn due_after_first_waiter(&self) -> usize {
        let comes_later = |(due, _)| {
            self.waiters
                .first(false)
                .is_some_and(|(waiter, _)| waiter < due)
        };
        match self.due.len() {
            len @ 1.. if self.due.first(false).is_some_and(comes_later) => len,
            _ => 0,
        }
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        self.iter().map(|(_, task)| task)
    }

    /// The oldest task of each priority.
    pub(super) fn oldest(&self) -> impl Iterator<Item = &TaskRef> {
        [&self.submitted, &self.due].into_iter().flat_map(|tasks| {
            let next = |((priority, _), _): &(SortKey, _)| {
                tasks.iter_from((*priority, Seq(u64::MAX))).next()
            };
            iter::successors(tasks.first(false), next).map(|(_, task)| task)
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
        self.waiters.first(self.is_overloaded(now))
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
    fn is_overloaded(&self, now: Timestamp) -> bool {
        self.order == Order::Adaptive && now.since(self.backlog_since) >= OVERLOAD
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
    match order {
        Order::Fifo => (DEFAULT_PRIORITY, seq),
        Order::Priority | Order::Adaptive => (Reverse(options.priority.unwrap_or(0)), seq),
    }
}

/// `DiscardOldest` spares the tasks that were scheduled or must not be lost.
pub(super) fn is_evictable(task: &Header) -> bool {
    !task.is_scheduled() && task.on_shutdown() != OnShutdown::Keep
}
