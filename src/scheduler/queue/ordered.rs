//! One tenant's tasks and waiters, in the pool's [`Order`].

use std::cmp::Reverse;
use std::iter;
use std::time::Duration;

use crate::config::Order;
use crate::key::Key;
use crate::task::{Header, OnShutdown, TaskOptions, TaskRef};
use crate::util::{Seq, Sorted, Timestamp, merge};

/// Under `Order::Adaptive`, a backlog that lasts this long is overload and not a burst.
const OVERLOAD: Duration = Duration::from_millis(100);

/// A place in the queue. The highest priority comes first, and then the oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    pub(super) priority: Reverse<i32>,
    pub(super) seq: Seq,
}

impl SortKey {
    const FIRST: SortKey = SortKey::at(i32::MAX, Seq::NONE);
    const LAST: SortKey = SortKey::at(i32::MIN, Seq::MAX);

    #[inline]
    pub(super) fn new(order: Order, options: &TaskOptions, seq: Seq) -> SortKey {
        match order {
            Order::Fifo => seq.into(),
            Order::Priority | Order::Adaptive => SortKey::at(options.priority_or_default(), seq),
        }
    }

    const fn at(priority: i32, seq: Seq) -> SortKey {
        let priority = Reverse(priority);
        SortKey { priority, seq }
    }

    /// The place after every entry of this priority.
    fn end_of_priority(self) -> SortKey {
        SortKey::at(self.priority.0, Seq::MAX)
    }
}

/// Most tasks have the default priority, and for those [`Sorted`] stores only the number.
impl From<Seq> for SortKey {
    #[inline]
    fn from(seq: Seq) -> SortKey {
        SortKey::at(0, seq)
    }
}

impl TryFrom<SortKey> for Seq {
    type Error = ();

    #[inline]
    fn try_from(key: SortKey) -> Result<Seq, ()> {
        (key == key.seq.into()).then_some(key.seq).ok_or(())
    }
}

type Entries<T> = Sorted<SortKey, T, Seq>;

/// The fields keep their order, so that `submitted` shares a cache line with the pool's lock.
#[repr(C)]
pub(super) struct OrderedQueue {
    submitted: Entries<TaskRef>,
    /// Scheduled tasks that have come due. They are never evicted, so they are kept out of the way
    /// of the search for a victim.
    due: Entries<TaskRef>,
    order: Order,
    /// Since when there has been a task or a waiter without a break. Only `Adaptive` keeps this.
    backlog_since: Timestamp,
    /// The waiters, each with its serial key. Of the waiters of one key, only the first is here.
    pub(super) waiters: Entries<Option<Key>>,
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

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.submitted.len() + self.due.len()
    }

    /// How many of the tasks were not scheduled.
    pub(super) fn submitted(&self) -> usize {
        self.submitted.len()
    }

    #[inline]
    pub(super) fn push(&mut self, task: TaskRef, now: Timestamp) {
        self.note_arrival(now);
        let key = self.key_of(task.header());
        if task.header().is_scheduled() {
            self.due.insert(key, task)
        } else {
            self.submitted.insert(key, task)
        }
    }

    #[inline]
    pub(super) fn pop(&mut self, now: Timestamp) -> Option<TaskRef> {
        if self.due.len() == 0 && !self.is_newest_first(now) {
            return self.submitted.pop_first();
        }
        self.pop_merged(now)
    }

    fn pop_merged(&mut self, now: Timestamp) -> Option<TaskRef> {
        let firsts = [&self.submitted, &self.due].map(|tasks| self.next_of(tasks, now));
        let keys = firsts.into_iter().flatten().map(|(key, _)| key);
        let key = if self.is_newest_first(now) {
            keys.min_by_key(|key| (key.priority, Reverse(key.seq)))?
        } else {
            keys.min()?
        };
        self.remove(key)
    }

    pub(super) fn contains(&self, key: SortKey) -> bool {
        self.submitted.get(key).or(self.due.get(key)).is_some()
    }

    pub(super) fn remove(&mut self, key: SortKey) -> Option<TaskRef> {
        self.due.remove(key).or_else(|| self.submitted.remove(key))
    }

    /// The oldest task of the lowest priority, unless `newcomer` has a lower one still. The first
    /// `spared` tasks stay, because idle workers are about to take them.
    pub(super) fn victim_for(&self, newcomer: &Header, spared: usize) -> Option<&TaskRef> {
        let (submitted, due) = (&self.submitted, &self.due);
        let (lowest, _) = submitted.last_before(SortKey::LAST, is_evictable)?;
        if self.key_of(newcomer).priority > lowest.priority {
            return None;
        }
        let [all_submitted, all_due] = [submitted, due].map(|all| all.iter_from(SortKey::FIRST));
        let (unspared, _) = merge(all_submitted, all_due).nth(spared)?;
        let start = unspared.max(SortKey::at(lowest.priority.0, Seq::NONE));
        let mut candidates = submitted.iter_from(start).map(|(_, task)| task);
        candidates.find(|task| is_evictable(task))
    }

    /// Every task, in no order.
    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        self.submitted.values().chain(self.due.values())
    }

    /// The oldest task of each priority.
    pub(super) fn oldest(&self) -> impl Iterator<Item = &TaskRef> {
        [&self.submitted, &self.due].into_iter().flat_map(|tasks| {
            let next = |(key, _): &(SortKey, _)| tasks.iter_from(key.end_of_priority()).next();
            iter::successors(tasks.first(), next).map(|(_, task)| task)
        })
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiters.len() > 0
    }

    pub(super) fn add_waiter(&mut self, key: SortKey, serial: Option<Key>, now: Timestamp) {
        self.note_arrival(now);
        self.waiters.insert(key, serial);
    }

    #[inline]
    pub(super) fn next_waiter(&self, now: Timestamp) -> Option<(SortKey, &Option<Key>)> {
        self.next_of(&self.waiters, now)
    }

    /// Frees the buffers of an empty queue that may not be used again.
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
    fn is_newest_first(&self, now: Timestamp) -> bool {
        self.order == Order::Adaptive && now.since(self.backlog_since) >= OVERLOAD
    }

    /// The entry whose turn it is: the oldest or the newest of the highest priority.
    #[inline]
    fn next_of<'a, T>(&self, entries: &'a Entries<T>, now: Timestamp) -> Option<(SortKey, &'a T)> {
        let oldest @ (key, _) = entries.first()?;
        if self.is_newest_first(now) {
            return entries.last_before(key.end_of_priority(), |_| true);
        }
        Some(oldest)
    }

    #[inline]
    fn key_of(&self, task: &Header) -> SortKey {
        SortKey::new(self.order, task.options(), task.seq())
    }
}

/// `DiscardOldest` spares the tasks that were scheduled or must not be lost.
pub(super) fn is_evictable(task: &TaskRef) -> bool {
    !task.header().is_scheduled() && task.header().on_shutdown() != OnShutdown::Keep
}
