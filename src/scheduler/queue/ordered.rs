//! One tenant's tasks and waiters, in the pool's [`Order`].

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::iter;

use super::overload::Overload;
use crate::config::{Key, Order};
use crate::raw_task::{Flag, Header, OnShutdown, TaskKind, TaskOptions, TaskRef};
use crate::scheduler::admission::Waiter;
use crate::util::{Seq, Sorted, Timestamp, merge};

/// A place in the queue. The highest priority comes first, and then the oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    pub(super) priority: Reverse<i32>,
    pub(super) seq: Seq,
}

impl SortKey {
    pub(super) const FIRST: SortKey = SortKey::at(i32::MAX, Seq::NONE);
    const LAST: SortKey = SortKey::at(i32::MIN, Seq::MAX);

    pub(super) fn new(options: &TaskOptions, seq: Seq) -> SortKey {
        SortKey::at(options.priority_or_default(), seq)
    }

    pub(super) fn of(task: &Header) -> SortKey {
        SortKey::new(task.options(), task.seq())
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
    fn from(seq: Seq) -> SortKey {
        SortKey::at(0, seq)
    }
}

impl TryFrom<SortKey> for Seq {
    type Error = ();

    fn try_from(key: SortKey) -> Result<Seq, ()> {
        (key == key.seq.into()).then_some(key.seq).ok_or(())
    }
}

type Entries<T> = Sorted<SortKey, T, Seq>;

pub(super) struct ListedWaiter {
    pub(super) serial: Option<Key>,
    since: Timestamp,
}

/// The fields keep their order, so that `submitted` shares a cache line with the pool's lock.
#[derive(Default)]
#[repr(C)]
pub(super) struct OrderedQueue {
    submitted: Entries<TaskRef>,
    /// Scheduled tasks that have come due. They are never evicted, so they are kept out of the way
    /// of the search for a victim.
    due: Entries<TaskRef>,
    /// Only `Adaptive` has this.
    overload: Option<Box<Overload>>,
    /// Of the waiters of one serial key, only the first is here.
    waiters: Entries<ListedWaiter>,
}

impl OrderedQueue {
    pub(super) fn new(order: Order) -> OrderedQueue {
        OrderedQueue {
            overload: (order == Order::Adaptive).then(Box::default),
            ..OrderedQueue::default()
        }
    }

    pub(super) fn len(&self) -> usize {
        self.submitted.len() + self.due.len()
    }

    /// How many of the tasks were scheduled.
    pub(super) fn due(&self) -> usize {
        self.due.len()
    }

    /// Whether there are due tasks, and the `oldest` waiter or the first one is ahead of them.
    pub(super) fn is_due_behind(&self, oldest: SortKey) -> bool {
        let first = self
            .first_waiter()
            .map_or(oldest, |first| first.min(oldest));
        (self.due.first()).is_some_and(|(due, _)| oldest.seq < due.seq || first < due)
    }

    /// Whether there are waiters, and the first of them came before the first due task.
    pub(super) fn has_waiter_before_due(&self) -> bool {
        let is_first =
            |waiter: SortKey| (self.due.first()).is_none_or(|(due, _)| waiter.seq < due.seq);
        self.first_waiter().is_some_and(is_first)
    }

    #[inline]
    pub(super) fn push(&mut self, task: TaskRef, now: Timestamp) {
        self.note_arrival(now);
        let key = SortKey::of(task.header());
        if task.header().is_scheduled() {
            self.due.insert(key, task)
        } else {
            self.submitted.insert(key, task)
        }
    }

    #[inline]
    pub(super) fn pop(&mut self, now: Timestamp) -> Option<TaskRef> {
        if self.due.len() == 0 && self.overload.is_none() {
            return self.submitted.pop_first();
        }
        self.pop_merged(now)
    }

    fn pop_merged(&mut self, now: Timestamp) -> Option<TaskRef> {
        let lists = [&self.submitted, &self.due];
        let firsts = lists.into_iter().filter_map(Sorted::first);
        let (oldest, task) = firsts.min_by_key(|(key, _)| *key)?;
        let Some(overload) = self.overload.as_deref() else {
            return self.remove(oldest);
        };
        let mut key = oldest;
        let mut is_newest = false;
        if overload.is_newest_first() {
            let header = task.header();
            let is_abandoned = header.flags.has(Flag::Abandoned);
            let is_owed = overload.owes_start(now.since(header.ready_at()), is_abandoned);
            let other = other_than_newest(overload, &overload.keyed_tasks, oldest, is_owed);
            let newest = lists.into_iter().filter_map(|list| last_of(list, oldest));
            key = other.or(newest.max())?;
            is_newest = other.is_none();
        }
        let task = self.remove(key)?;
        let backlog = self.len() + self.waiters.len();
        let overload = self.overload.as_mut()?;
        if !is_newest && overload.is_too_late(task.header(), now) {
            // This is no start, so the key's next task gets this turn.
            task.header().flags.set(Flag::TooLate);
        } else {
            overload.on_start(now, is_newest, backlog);
        }
        Some(task)
    }

    /// Tells `Adaptive` of a task that was given up, if its wait was to blame. The task has left
    /// the queue. A group cancels the tasks that it no longer needs, so those say nothing.
    #[inline]
    pub(super) fn note_if_failed(&mut self, task: &Header, now: Timestamp) {
        let overload = self.overload.as_mut();
        let Some(overload) = overload.filter(|_| task.kind != TaskKind::InGroup) else {
            return;
        };
        let waited = now.since(task.ready_at());
        let is_abandoned = task.flags.has(Flag::Abandoned);
        if !task.has_started() {
            overload.on_failure(now, Some(waited), !task.flags.has(Flag::Forbidden));
        } else if (task.is_aborted() || is_abandoned) && now.since(task.started_at()) * 2 < waited {
            overload.on_waste(now.since(task.started_at()));
            overload.on_failure(now, (!is_abandoned).then_some(waited), true);
        }
    }

    /// Tells `Adaptive` of a waiter that has failed, and is still listed.
    pub(super) fn note_gave_up(&mut self, key: SortKey, waiter: &Waiter, now: Timestamp) {
        if let Some((overload, listed)) = self.overload.as_mut().zip(self.waiters.get(key)) {
            overload.on_failure(now, Some(now.since(listed.since)), waiter.has_caller_left());
            // This waiter is about to be removed, but will not come again as a task.
            overload.count_arrivals(1);
        }
    }

    /// Keeps the newest from shutting out a task or a waiter whose serial key is in demand.
    pub(super) fn note_busy_key(&mut self, key: SortKey) {
        let is_task = self.contains(key);
        let is_waiter = self.waiters.get(key).is_some();
        match &mut self.overload {
            Some(overload) if !overload.is_turned() => {}
            Some(overload) if is_task => _ = overload.keyed_tasks.insert(key),
            Some(overload) if is_waiter => _ = overload.keyed_waiters.insert(key),
            _ => {}
        }
    }

    pub(super) fn contains(&self, key: SortKey) -> bool {
        self.submitted.get(key).or(self.due.get(key)).is_some()
    }

    pub(super) fn remove(&mut self, key: SortKey) -> Option<TaskRef> {
        if let Some(overload) = &mut self.overload {
            overload.keyed_tasks.remove(&key);
        }
        self.due.remove(key).or_else(|| self.submitted.remove(key))
    }

    /// The oldest task of the lowest priority, unless `newcomer` has a lower one still. The first
    /// `spared` tasks stay, because idle workers are about to take them.
    pub(super) fn victim_for(&self, newcomer: &Header, spared: usize) -> Option<&TaskRef> {
        let submitted = &self.submitted;
        let (lowest, _) = submitted.last_before(SortKey::LAST, is_evictable)?;
        if SortKey::of(newcomer).priority > lowest.priority {
            return None;
        }
        let (unspared, _) = self.tasks_from(SortKey::FIRST).nth(spared)?;
        let start = unspared.max(SortKey::at(lowest.priority.0, Seq::NONE));
        let mut candidates = submitted.iter_from(start).map(|(_, task)| task);
        candidates.find(|task| is_evictable(task))
    }

    /// The tasks from `start` on, in order.
    pub(super) fn tasks_from(&self, start: SortKey) -> impl Iterator<Item = (SortKey, &TaskRef)> {
        merge(self.submitted.iter_from(start), self.due.iter_from(start))
    }

    /// Every task, in no order.
    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        self.submitted.values().chain(self.due.values())
    }

    /// The newest submitted task of the lowest priority.
    pub(super) fn last(&self) -> Option<&TaskRef> {
        Some(self.submitted.last_before(SortKey::LAST, |_| true)?.1)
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

    pub(super) fn first_waiter(&self) -> Option<SortKey> {
        self.waiters.first().map(|(key, _)| key)
    }

    pub(super) fn add_waiter(&mut self, key: SortKey, serial: Option<Key>, now: Timestamp) {
        self.note_arrival(now);
        let since = now;
        self.waiters.insert(key, ListedWaiter { serial, since });
    }

    pub(super) fn remove_waiter(&mut self, key: SortKey) {
        if let Some(overload) = &mut self.overload {
            overload.keyed_waiters.remove(&key);
        }
        if self.waiters.remove(key).is_some()
            && let Some(overload) = &mut self.overload
        {
            overload.count_arrivals(-1);
        }
    }

    /// The waiter whose turn it is, which is one of the highest priority.
    #[inline]
    pub(super) fn next_waiter(&self, now: Timestamp) -> Option<(SortKey, &ListedWaiter)> {
        let (oldest, waiter) = self.waiters.first()?;
        let overload = self.overload.as_deref();
        let Some(overload) = overload.filter(|overload| overload.is_newest_first()) else {
            return Some((oldest, waiter));
        };
        let is_owed = overload.owes_start(now.since(waiter.since), false);
        let key = other_than_newest(overload, &overload.keyed_waiters, oldest, is_owed)
            .or_else(|| last_of(&self.waiters, oldest))?;
        Some((key, self.waiters.get(key)?))
    }

    /// Frees the buffers of an empty queue that may not be used again.
    pub(super) fn release_memory(&mut self) {
        self.submitted.release_memory();
        self.due.release_memory();
        self.waiters.release_memory();
    }

    #[inline]
    fn note_arrival(&mut self, now: Timestamp) {
        if let Some(overload) = &mut self.overload {
            if self.submitted.len() + self.due.len() + self.waiters.len() == 0 {
                overload.on_new_backlog(now);
            }
            overload.count_arrivals(1);
        }
    }
}

/// The entry that goes before the newest this time, if any. It has the priority of `oldest`.
fn other_than_newest(
    overload: &Overload,
    keyed: &BTreeSet<SortKey>,
    oldest: SortKey,
    is_oldest_owed: bool,
) -> Option<SortKey> {
    if !overload.is_others_turn() {
        return None;
    }
    let keyed = keyed.range(..oldest.end_of_priority()).next_back();
    is_oldest_owed.then_some(oldest).or(keyed.copied())
}

/// The newest entry that has the priority of `key`. None has a higher one.
fn last_of<T>(entries: &Entries<T>, key: SortKey) -> Option<SortKey> {
    let last = entries.last_before(key.end_of_priority(), |_| true);
    last.map(|(key, _)| key)
}

/// `DiscardOldest` spares the tasks that were scheduled or must not be lost.
pub(super) fn is_evictable(task: &TaskRef) -> bool {
    !task.header().is_scheduled() && task.header().on_shutdown() != OnShutdown::Keep
}
