//! A sorted map that is quick for entries which arrive in order.

use std::collections::BTreeMap;
use std::iter;

use super::{SeqQueue, Timestamp};

/// Up to this length, an insertion in the middle of a list is quicker than one in a map. The tests'
/// value lets a few tasks reach it.
const SHORT_LIST: usize = if cfg!(test) { 2 } else { 128 };

/// Entries in the order of their deadlines. `I` tells equal deadlines apart, and orders them.
pub(crate) type DeadlineQueue<I, T> = Sorted<(Timestamp, I), T>;

/// Entries in the order of their keys.
///
/// Nearly all entries arrive in order, and those go in a list. Only the rest pay for a map. `L` is
/// a shorter form of `K` that saves memory in the list. A key with no such form goes in the map.
#[repr(C)]
pub(crate) struct Sorted<K, T, L = K> {
    list: SeqQueue<T, L>,
    map: BTreeMap<K, T>,
}

impl<K, T, L> Default for Sorted<K, T, L> {
    fn default() -> Self {
        Sorted {
            list: SeqQueue::default(),
            map: BTreeMap::new(),
        }
    }
}

impl<K: Copy + Ord + From<L>, T, L: Copy + Ord + TryFrom<K>> Sorted<K, T, L> {
    pub(crate) fn len(&self) -> usize {
        self.list.len() + self.map.len()
    }

    /// Adds an entry under a key that is not in use.
    #[inline]
    pub(crate) fn insert(&mut self, key: K, entry: T) {
        match L::try_from(key) {
            Ok(short) if self.list.ends_before(short) || self.list.len() < SHORT_LIST => {
                self.list.insert(short, entry);
            }
            _ => _ = self.map.insert(key, entry),
        }
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<(K, &T)> {
        let listed = self.list.oldest().map(widen);
        let mapped = self.map.first_key_value().map(copy_key);
        listed.into_iter().chain(mapped).min_by_key(|(key, _)| *key)
    }

    #[inline]
    pub(crate) fn pop_first(&mut self) -> Option<T> {
        if self.map.is_empty() {
            return self.list.pop_oldest();
        }
        self.remove(self.first()?.0)
    }

    pub(crate) fn get(&self, key: K) -> Option<&T> {
        let listed = || self.list.get(key.try_into().ok()?);
        self.map.get(&key).or_else(listed)
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: K) -> Option<T> {
        let listed = || self.list.remove(key.try_into().ok()?);
        self.map.remove(&key).or_else(listed)
    }

    /// The entries, in no order.
    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.list.values().chain(self.map.values())
    }

    /// The entries from `start` on, in order.
    pub(crate) fn iter_from(&self, start: K) -> impl Iterator<Item = (K, &T)> {
        let [_, listed] = self.list.partition(move |short| K::from(short) < start);
        merge(listed.map(widen), self.map.range(start..).map(copy_key))
    }

    /// The last entry before `end` that is `wanted`.
    pub(crate) fn last_before(&self, end: K, wanted: impl Fn(&T) -> bool) -> Option<(K, &T)> {
        let [listed, _] = self.list.partition(|short| K::from(short) < end);
        let is_wanted = |(_, entry): &(K, &T)| wanted(entry);
        let listed = listed.map(widen).rfind(is_wanted);
        let mapped = self.map.range(..end).map(copy_key).rfind(is_wanted);
        listed.into_iter().chain(mapped).max_by_key(|(key, _)| *key)
    }

    /// See [`SeqQueue::release_memory`].
    pub(crate) fn release_memory(&mut self) {
        self.list.release_memory();
    }
}

impl<I: Copy + Ord, T> DeadlineQueue<I, T> {
    /// `NEVER` if the queue is empty.
    pub(crate) fn next_deadline(&self) -> Timestamp {
        self.first().map_or(Timestamp::NEVER, |((at, _), _)| at)
    }

    /// Removes the first entry if it is due. An entry for `NEVER` is never due.
    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<T> {
        let at = self.next_deadline();
        if now < at || at == Timestamp::NEVER {
            return None;
        }
        self.pop_first()
    }
}

/// Merges two sorted lists.
pub(crate) fn merge<K: Ord, T>(
    a: impl Iterator<Item = (K, T)>,
    b: impl Iterator<Item = (K, T)>,
) -> impl Iterator<Item = (K, T)> {
    let mut a = a.peekable();
    let mut b = b.peekable();
    iter::from_fn(move || {
        a.next_if(|(a, _)| b.peek().is_none_or(|(b, _)| a < b))
            .or_else(|| b.next())
    })
}

fn widen<K: From<L>, L, T>((short, entry): (L, T)) -> (K, T) {
    (short.into(), entry)
}

fn copy_key<K: Copy, T>((key, entry): (&K, T)) -> (K, T) {
    (*key, entry)
}
