//! Entries in the order of their priority and their number.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::iter;

use crate::util::{Seq, SeqQueue};

/// The highest priority comes first, and then the oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    pub(super) priority: Reverse<i32>,
    pub(super) seq: Seq,
}

impl SortKey {
    pub(super) fn start_of(priority: Reverse<i32>) -> SortKey {
        SortKey {
            priority,
            seq: Seq::NONE,
        }
    }

    pub(super) fn end_of(priority: Reverse<i32>) -> SortKey {
        SortKey {
            priority,
            seq: Seq::MAX,
        }
    }
}

/// Which entry of a priority goes first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Oldest,
    Newest,
}

pub(super) const FIRST: SortKey = SortKey {
    priority: Reverse(i32::MAX),
    seq: Seq::NONE,
};
pub(super) const DEFAULT_PRIORITY: Reverse<i32> = Reverse(0);

/// Up to this length, an insertion in the middle of a list is quicker than one in a map. The tests'
/// value lets a few tasks reach it.
const SHORT_LIST: usize = if cfg!(test) { 2 } else { 128 };

#[repr(C)]
pub(super) struct Sorted<T> {
    /// Most entries have the default priority, and arrive in order or find this list short.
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
    pub(super) fn insert(&mut self, key: SortKey, entry: T) {
        let SortKey { priority, seq } = key;
        let is_cheap = self.in_order.len() < SHORT_LIST
            || self.in_order.newest().is_none_or(|(last, _)| last < seq);
        if priority == DEFAULT_PRIORITY && is_cheap {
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

    pub(super) fn contains(&self, key: SortKey) -> bool {
        self.in_order.get(key.seq).is_some() || self.others.contains_key(&key)
    }

    #[inline]
    pub(super) fn remove(&mut self, key: SortKey) -> Option<T> {
        self.others
            .remove(&key)
            .or_else(|| self.in_order.remove(key.seq))
    }

    /// The oldest or the newest entry of the highest priority.
    #[inline]
    pub(super) fn first(&self, end: End) -> Option<(SortKey, &T)> {
        let in_order = match end {
            End::Newest => self.in_order.newest().map(keyed),
            End::Oldest => self.in_order.oldest().map(keyed),
        };
        if self.others.is_empty() {
            return in_order;
        }
        let oldest @ (key, _) = self.others.first_key_value()?;
        let other = match end {
            End::Newest => self
                .others
                .range(..=SortKey::end_of(key.priority))
                .next_back(),
            End::Oldest => Some(oldest),
        };
        first_of(in_order, other.map(copy_key), end)
    }

    /// The lowest priority of the entries that are `wanted`.
    pub(super) fn lowest_priority(&self, wanted: impl Fn(&T) -> bool) -> Option<Reverse<i32>> {
        let in_order = self
            .in_order
            .values()
            .any(&wanted)
            .then_some(DEFAULT_PRIORITY);
        let other = self.others.iter().rfind(|(_, entry)| wanted(entry));
        in_order.max(other.map(|(key, _)| key.priority))
    }

    /// The entries from `from` on, in order.
    pub(super) fn iter_from(&self, from: SortKey) -> impl Iterator<Item = (SortKey, &T)> {
        let first = match from.priority.cmp(&DEFAULT_PRIORITY) {
            Ordering::Less => Seq::NONE,
            Ordering::Equal => from.seq,
            Ordering::Greater => Seq::MAX,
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
    end: End,
) -> Option<(SortKey, T)> {
    let both = a.into_iter().chain(b);
    match end {
        End::Newest => both.min_by_key(|(key, _)| (key.priority, Reverse(key.seq))),
        End::Oldest => both.min_by_key(|(key, _)| *key),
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
    let priority = DEFAULT_PRIORITY;
    (SortKey { priority, seq }, entry)
}

fn copy_key<T>((key, entry): (&SortKey, T)) -> (SortKey, T) {
    (*key, entry)
}
