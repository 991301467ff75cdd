//! Tasks and waiters in the pool's [`Order`]. A pool has one of these, or one for each tenant.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;
use std::{iter, mem};

use crate::config::Order;
use crate::key::Key;
use crate::task::{Header, OnShutdown, TaskOptions, TaskRef};
use crate::util::{Seq, SeqQueue, Timestamp};

/// Under `Order::Adaptive`, a backlog that lasts this long is overload and not a burst.
const OVERLOAD: Duration = Duration::from_millis(100);

/// The highest priority comes first, and then the oldest.
pub(super) type SortKey = (Reverse<i32>, Seq);

const FIRST: SortKey = (Reverse(i32::MAX), Seq(0));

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
    /// A queue for entries that nearly always arrive in the order of their numbers.
    pub(super) fn new(order: Order) -> OrderedQueue {
        let mut queue = OrderedQueue::for_any_arrival(order);
        if order == Order::Fifo {
            queue.submitted = Sorted::List(SeqQueue::default());
            queue.waiters = Sorted::List(SeqQueue::default());
        }
        queue
    }

    pub(super) fn for_any_arrival(order: Order) -> OrderedQueue {
        OrderedQueue {
            submitted: Sorted::default(),
            due: Sorted::default(),
            order,
            backlog_since: Timestamp::ZERO,
            waiters: Sorted::default(),
        }
    }

    /// Moves everything to a queue that is made [`for_any_arrival`](Self::for_any_arrival).
    pub(super) fn take_for_any_arrival(&mut self) -> OrderedQueue {
        let queue = mem::replace(self, OrderedQueue::new(self.order));
        OrderedQueue {
            submitted: queue.submitted.to_map(),
            waiters: queue.waiters.to_map(),
            ..queue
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
        let firsts = [&self.submitted, &self.due].map(|tasks| tasks.first(newest_first));
        let keys = firsts.into_iter().flatten().map(|(key, _)| key);
        let first = match newest_first {
            true => keys.min_by_key(|(priority, seq)| (*priority, Reverse(*seq))),
            false => keys.min(),
        };
        self.remove_key(first?)
    }

    pub(super) fn remove(&mut self, task: &Header) -> Option<TaskRef> {
        self.remove_key(self.key_of(task))
    }

    /// The oldest task of the lowest priority, unless `newcomer` has a lower one still. The first
    /// `spared` tasks stay, because idle workers are about to take them.
    pub(super) fn victim_for(&self, newcomer: &Header, spared: usize) -> Option<&TaskRef> {
        let may_evict = |(_, task): &(SortKey, &TaskRef)| is_evictable(task.header());
        let ((lowest, _), _) = self.submitted.iter_from(FIRST).rfind(may_evict)?;
        if self.key_of(newcomer).0 > lowest {
            return None;
        }
        let from = self.keys().nth(spared)?.max((lowest, Seq(0)));
        Some(self.submitted.iter_from(from).find(may_evict)?.1)
    }

    /// How many due tasks there are, if they would all start after the first waiter.
    pub(super) fn due_after_first_waiter(&self) -> usize {
        match (self.waiters.first(false), self.due.first(false)) {
            (Some((waiter, _)), Some((due, _))) if waiter < due => self.due.len(),
            _ => 0,
        }
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        let tasks = self
            .submitted
            .iter_from(FIRST)
            .chain(self.due.iter_from(FIRST));
        tasks.map(|(_, task)| task)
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

    /// The keys of all tasks, in ascending order.
    fn keys(&self) -> impl Iterator<Item = SortKey> {
        let [mut submitted, mut due] = [&self.submitted, &self.due]
            .map(|tasks| tasks.iter_from(FIRST).map(|(key, _)| key).peekable());
        iter::from_fn(move || {
            due.next_if(|due| submitted.peek().is_none_or(|submitted| due < submitted))
                .or_else(|| submitted.next())
        })
    }
}

#[inline]
pub(super) fn sort_key(order: Order, options: &TaskOptions, seq: Seq) -> SortKey {
    match order {
        Order::Fifo => (Reverse(0), seq),
        Order::Priority | Order::Adaptive => (Reverse(options.priority.unwrap_or(0)), seq),
    }
}

/// `DiscardOldest` spares the tasks that were scheduled or must not be lost.
pub(super) fn is_evictable(task: &Header) -> bool {
    !task.is_scheduled() && task.on_shutdown() != OnShutdown::Keep
}

enum Sorted<T> {
    /// Faster and smaller, if all have one priority and arrive in order.
    List(SeqQueue<T>),
    Map(BTreeMap<SortKey, T>),
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Sorted::Map(BTreeMap::new())
    }
}

impl<T: Clone> Sorted<T> {
    #[inline]
    fn len(&self) -> usize {
        match self {
            Sorted::List(list) => list.len(),
            Sorted::Map(map) => map.len(),
        }
    }

    #[inline]
    fn insert(&mut self, key: SortKey, entry: T) {
        match self {
            Sorted::List(list) => list.insert(key.1, entry),
            Sorted::Map(map) => drop(map.insert(key, entry)),
        }
    }

    #[inline]
    fn pop_first(&mut self) -> Option<T> {
        match self {
            Sorted::List(list) => list.pop_oldest(),
            Sorted::Map(map) => map.pop_first().map(|(_, entry)| entry),
        }
    }

    fn remove(&mut self, key: SortKey) -> Option<T> {
        match self {
            Sorted::List(list) => list.remove(key.1),
            Sorted::Map(map) => map.remove(&key),
        }
    }

    /// The oldest or the newest entry of the highest priority.
    fn first(&self, newest: bool) -> Option<(SortKey, &T)> {
        match self {
            Sorted::List(list) => list.oldest().map(|(seq, entry)| ((Reverse(0), seq), entry)),
            Sorted::Map(map) => {
                let oldest @ ((priority, _), _) = map.first_key_value()?;
                let (key, entry) = match newest {
                    true => map.range(..=(*priority, Seq(u64::MAX))).next_back()?,
                    false => oldest,
                };
                Some((*key, entry))
            }
        }
    }

    fn iter_from(&self, from: SortKey) -> impl DoubleEndedIterator<Item = (SortKey, &T)> {
        let (list, map) = match self {
            Sorted::List(list) => (Some(list.iter_from(from.1)), None),
            Sorted::Map(map) => (None, Some(map.range(from..))),
        };
        let list = list
            .into_iter()
            .flatten()
            .map(|(seq, entry)| ((Reverse(0), seq), entry));
        list.chain(map.into_iter().flatten().map(|(key, entry)| (*key, entry)))
    }

    fn to_map(&self) -> Sorted<T> {
        let entries = self.iter_from(FIRST);
        Sorted::Map(entries.map(|(key, entry)| (key, entry.clone())).collect())
    }
}
