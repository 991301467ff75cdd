//! The timeouts of tasks and of the pool's own futures.

use std::collections::BTreeMap;
use std::task::Waker;

use crate::task::TaskRef;
use crate::util::sync::Mutex;
use crate::util::{TaskId, Timestamp};

pub(crate) type TimeoutKey = (Timestamp, TaskId);

pub(super) enum TimeoutEntry {
    Task(TaskRef),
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

    /// Returns whether that was the last.
    pub(super) fn remove(&self, key: TimeoutKey) -> bool {
        let mut entries = self.0.lock();
        let (removed, is_empty) = (entries.remove(&key), entries.is_empty());
        drop(entries);
        removed.is_some() && is_empty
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
