//! What the queue knows about each tenant, or each serial key.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Index, IndexMut, Range};

use crate::config::{Key, KeyMap};

// The tests' values let a few keys reach each limit.

/// How many unused entries are kept at most. A key with one task at a time comes and goes with each,
/// and would otherwise be allocated under the pool's lock every time.
const SPARE_ENTRIES: usize = if cfg!(test) { 1 } else { 256 };

/// Smaller tables are never shrunk, so that everyday bursts do not reallocate.
const RETAINED_CAPACITY: usize = if cfg!(test) { 1 } else { 1024 };

/// A table is shrunk once it is this many times too large. That costs each removal only a fraction
/// of a move.
const SPARSE: usize = if cfg!(test) { 1 } else { 8 };

/// An entry's *id* is its position, which finds it without hashing. Only `retire` changes an id.
#[derive(Default)]
pub(super) struct KeyTable<V> {
    entries: KeyMap<Box<Entry<V>>>,
    /// The entries that were retired last, oldest first. Some may be in use again.
    spare: VecDeque<Key>,
}

struct Entry<V> {
    value: V,
    is_spare: bool,
}

impl<V> KeyTable<V> {
    /// The number of entries, unused ones included.
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    pub(super) fn id(&self, key: &Key) -> Option<usize> {
        self.entries.get_index_of(key)
    }

    pub(super) fn get(&self, key: &Key) -> Option<&V> {
        Some(&self[self.id(key)?])
    }

    #[inline]
    pub(super) fn id_or_insert(&mut self, key: &Key, new: impl FnOnce() -> V) -> usize {
        self.id(key).unwrap_or_else(|| {
            let value = new();
            let is_spare = false;
            let entry = Box::new(Entry { value, is_spare });
            self.entries.insert_full(key.clone(), entry).0
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &V)> {
        self.entries.iter().map(|(key, entry)| (key, &entry.value))
    }

    /// The entries with these ids, from the last. An id never rises, so a search that goes down
    /// the ids in steps misses no entry that stays, but may meet one twice.
    pub(super) fn range(&self, ids: Range<usize>) -> impl Iterator<Item = (&Key, &V)> {
        let entries = ids.rev().filter_map(|id| self.entries.get_index(id));
        entries.map(|(key, entry)| (key, &entry.value))
    }

    /// Notes that an entry is no longer used. It is removed later, if `may_remove` agrees then.
    ///
    /// If this removes an older entry, the last entry takes over its id, and that id is returned.
    #[inline]
    pub(super) fn retire(
        &mut self,
        id: usize,
        may_remove: impl FnOnce(&Key, &V) -> bool,
    ) -> Option<usize> {
        let (key, entry) = self.entries.get_index_mut(id)?;
        if !mem::replace(&mut entry.is_spare, true) {
            self.spare.push_back(key.clone());
        }
        if self.spare.len() <= SPARE_ENTRIES {
            return None;
        }
        let oldest = self.spare.pop_front()?;
        let (freed, _, entry) = self.entries.get_full_mut(&oldest)?;
        entry.is_spare = false;
        if !may_remove(&oldest, &entry.value) {
            return None;
        }
        self.entries.swap_remove_index(freed);
        if self.entries.capacity() > RETAINED_CAPACITY.max(SPARSE * self.len()) {
            self.entries.shrink_to(2 * self.len());
        }
        (freed < self.len()).then_some(freed)
    }
}

impl<V> Index<usize> for KeyTable<V> {
    type Output = V;

    fn index(&self, id: usize) -> &V {
        &self.entries[id].value
    }
}

impl<V> IndexMut<usize> for KeyTable<V> {
    fn index_mut(&mut self, id: usize) -> &mut V {
        &mut self.entries[id].value
    }
}
