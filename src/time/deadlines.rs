//! The timeouts of tasks and of the pool's own futures.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ptr;
use std::task::Waker;

use crate::task::{Header, TaskRef};
use crate::util::sync::Mutex;
use crate::util::{TaskId, Timestamp};

pub(crate) type TimeoutKey = (Timestamp, TaskId);

pub(super) enum TimeoutEntry {
    Task(TaskRef),
    /// It applies only if the task has not started.
    Start(TaskRef),
    Wake(Waker),
}

/// These have a lock of their own, so that they add nothing to the scheduler's steps. An entry that
/// is displaced is dropped after the unlock.
#[derive(Default)]
pub(super) struct Timeouts(Mutex<BTreeMap<TimeoutKey, TimeoutEntry>>);

impl Timeouts {
    /// Returns whether this is now the earliest.
    pub(super) fn insert(&self, key: TimeoutKey, entry: TimeoutEntry) -> bool {
        let mut entries = self.0.lock();
        let is_earliest = entries.keys().next().is_none_or(|first| key <= *first);
        let _replaced = entries.insert(key, entry);
        drop(entries);
        is_earliest
    }

    /// Returns whether that was the last. The runs of a periodic job can share a key, so with
    /// `owner` it removes only that task's entry.
    pub(super) fn remove(&self, key: TimeoutKey, owner: Option<&Header>) -> bool {
        let mut entries = self.0.lock();
        let Entry::Occupied(entry) = entries.entry(key) else {
            return false;
        };
        if let (TimeoutEntry::Task(task) | TimeoutEntry::Start(task), Some(owner)) =
            (entry.get(), owner)
            && !ptr::eq(task.header(), owner)
        {
            return false;
        }
        let (_removed, is_empty) = (entry.remove(), entries.is_empty());
        drop(entries);
        is_empty
    }

    pub(super) fn pop_due(&self, now: Timestamp) -> Option<TimeoutEntry> {
        let mut entries = self.0.lock();
        let first = entries.first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }

    pub(super) fn next_deadline(&self) -> Timestamp {
        let entries = self.0.lock();
        entries.keys().next().map_or(Timestamp::NEVER, |key| key.0)
    }
}
