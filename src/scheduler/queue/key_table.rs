//! What the queue knows about each tenant, or each serial key.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use slab::Slab;

use crate::key::{Key, KeyMap};

// The tests' values let a few keys reach each limit.

/// How many unused entries are kept at most. A key with one task at a time comes and goes with each,
/// and would otherwise be allocated under the pool's lock every time.
const SPARE_ENTRIES: usize = if cfg!(test) { 1 } else { 256 };

/// Smaller tables are never shrunk, so that everyday bursts do not reallocate.
const RETAINED_CAPACITY: usize = if cfg!(test) { 1 } else { 1024 };

/// A table is shrunk once it is this many times too large. That costs each removal only a fraction
/// of a move.
const SPARSE: usize = if cfg!(test) { 1 } else { 8 };

/// An entry's *id* is a small number that finds it without hashing. Ids stay valid until `retire`
/// says otherwise.
pub(super) struct KeyTable<V> {
    ids: KeyMap<usize>,
    entries: Slab<Box<Entry<V>>>,
    /// The entries that were retired last, oldest first. Some may be in use again.
    spare: VecDeque<usize>,
}

#[repr(C)]
struct Entry<V> {
    value: V,
    is_spare: bool,
    key: Key,
}

impl<V> Default for KeyTable<V> {
    fn default() -> Self {
        KeyTable {
            ids: KeyMap::default(),
            entries: Slab::new(),
            spare: VecDeque::new(),
        }
    }
}

impl<V> KeyTable<V> {
    /// The number of entries, unused ones included.
    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    #[inline]
    pub(super) fn id(&self, key: &Key) -> Option<usize> {
        self.ids.get(key).copied()
    }

    #[inline]
    pub(super) fn get(&self, key: &Key) -> Option<&V> {
        Some(&self[self.id(key)?])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &V)> {
        self.entries
            .iter()
            .map(|(_, entry)| (&entry.key, &entry.value))
    }

    #[inline]
    pub(super) fn id_or_insert(&mut self, key: &Key, new: impl FnOnce() -> V) -> usize {
        self.id(key).unwrap_or_else(|| self.insert(key, new()))
    }

    fn insert(&mut self, key: &Key, value: V) -> usize {
        let id = self.entries.insert(Box::new(Entry {
            value,
            is_spare: false,
            key: key.clone(),
        }));
        self.ids.insert(key.clone(), id);
        id
    }

    /// Notes that an entry is no longer used. It is removed later, if it `is_unused` then too.
    /// Returns whether the entries have new ids, which then run from 0 with no gap.
    #[inline]
    pub(super) fn retire(&mut self, id: usize, is_unused: fn(&V) -> bool) -> bool {
        if self.entries[id].is_spare {
            return false;
        }
        self.entries[id].is_spare = true;
        if self.spare.len() == SPARE_ENTRIES
            && let Some(oldest) = self.spare.pop_front()
        {
            self.entries[oldest].is_spare = false;
            if is_unused(&self[oldest]) {
                self.ids.remove(&self.entries.remove(oldest).key);
            }
        }
        self.spare.push_back(id);
        let is_sparse = self.entries.capacity() > RETAINED_CAPACITY.max(SPARSE * self.len());
        if is_sparse {
            self.shrink();
        }
        is_sparse
    }

    /// Moves the entries with the highest ids into the gaps, and gives the rest of the memory back.
    #[cold]
    fn shrink(&mut self) {
        self.entries.compact(|entry, _, id| {
            self.ids.insert(entry.key.clone(), id);
            true
        });
        self.ids.shrink_to(2 * self.len());
        let spare = self.entries.iter().filter(|(_, entry)| entry.is_spare);
        self.spare = spare.map(|(id, _)| id).collect();
    }
}

impl<V> Index<usize> for KeyTable<V> {
    type Output = V;

    #[inline]
    fn index(&self, id: usize) -> &V {
        &self.entries[id].value
    }
}

impl<V> IndexMut<usize> for KeyTable<V> {
    #[inline]
    fn index_mut(&mut self, id: usize) -> &mut V {
        &mut self.entries[id].value
    }
}
