//! Entries in the order of their priority and their number.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::iter;

use crate::util::{Seq, SeqQueue};

/// The highest priority comes first, and then the oldest.
pub(super) type SortKey = (Reverse<i32>, Seq);

pub(super) const FIRST: SortKey = (Reverse(i32::MAX), Seq(0));
pub(super) const DEFAULT_PRIORITY: Reverse<i32> = Reverse(0);

#[repr(C)]
pub(super) struct Sorted<T> {
    /// Most entries have the default priority and arrive in order, and then need no sorting.
    in_order: SeqQueue<T>,
    others: BTreeMap<SortKey, T>,
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Sorted {
            in_order: SeqQueue::default(),
            others: BTreeMap::new(),
        }
    }
}

impl<T> Sorted<T> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    #[inline]
    pub(super) fn insert(&mut self, key @ (priority, seq): SortKey, entry: T) {
        if priority == DEFAULT_PRIORITY && self.in_order.newest().is_none_or(|(last, _)| last < seq)
        {
            self.in_order.insert(seq, entry);
        } else {
            self.others.insert(key, entry);
        }
    }

    #[inline]
    pub(super) fn pop_first(&mut self) -> Option<T> {
        if self.others.is_empty() {
            return self.in_order.pop_oldest();
        }
        let other = self.others.first_entry()?;
        match self.in_order.oldest().map(keyed) {
            Some((key, _)) if key < *other.key() => self.in_order.pop_oldest(),
            _ => Some(other.remove()),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, key: SortKey) -> Option<T> {
        self.others
            .remove(&key)
            .or_else(|| self.in_order.remove(key.1))
    }

    /// The oldest or the newest entry of the highest priority.
    #[inline]
    pub(super) fn first(&self, newest: bool) -> Option<(SortKey, &T)> {
        let in_order = match newest {
            true => self.in_order.newest().map(keyed),
            false => self.in_order.oldest().map(keyed),
        };
        if self.others.is_empty() {
            return in_order;
        }
        let oldest @ ((priority, _), _) = self.others.first_key_value()?;
        let other = match newest {
            true => self.others.range(..=(*priority, Seq(u64::MAX))).next_back(),
            false => Some(oldest),
        };
        first_of(in_order, other.map(copy_key), newest)
    }

    /// The lowest priority of the entries that are `wanted`.
    pub(super) fn lowest_priority(&self, wanted: impl Fn(&T) -> bool) -> Option<Reverse<i32>> {
        let in_order = self
            .in_order
            .values()
            .any(&wanted)
            .then_some(DEFAULT_PRIORITY);
        let other = self.others.iter().rfind(|(_, entry)| wanted(entry));
        in_order.max(other.map(|((priority, _), _)| *priority))
    }

    /// The entries from `from` on, in order.
    pub(super) fn iter_from(&self, from: SortKey) -> impl Iterator<Item = (SortKey, &T)> {
        let first = match from.0.cmp(&DEFAULT_PRIORITY) {
            Ordering::Less => Seq(0),
            Ordering::Equal => from.1,
            Ordering::Greater => Seq(u64::MAX),
        };
        merge(
            self.in_order.iter_from(first).map(keyed),
            self.others.range(from..).map(copy_key),
        )
    }

    /// See [`SeqQueue::release_memory`].
    #[inline]
    pub(super) fn release_memory(&mut self) {
        self.in_order.release_memory();
    }
}

/// The one with the higher priority, and otherwise the older or the newer one.
#[inline]
pub(super) fn first_of<T>(
    a: Option<(SortKey, T)>,
    b: Option<(SortKey, T)>,
    newest: bool,
) -> Option<(SortKey, T)> {
    let both = a.into_iter().chain(b);
    match newest {
        true => both.min_by_key(|((priority, seq), _)| (*priority, Reverse(*seq))),
        false => both.min_by_key(|(key, _)| *key),
    }
}

/// Merges two sorted lists.
pub(super) fn merge<T>(
    a: impl Iterator<Item = (SortKey, T)>,
    b: impl Iterator<Item = (SortKey, T)>,
) -> impl Iterator<Item = (SortKey, T)> {
    let (mut a, mut b) = (a.peekable(), b.peekable());
    iter::from_fn(move || {
        a.next_if(|(a, _)| b.peek().is_none_or(|(b, _)| a < b))
            .or_else(|| b.next())
    })
}

fn keyed<T>((seq, entry): (Seq, T)) -> (SortKey, T) {
    ((DEFAULT_PRIORITY, seq), entry)
}

fn copy_key<T>((key, entry): (&SortKey, T)) -> (SortKey, T) {
    (*key, entry)
}
