//! A first-in, first-out queue whose entries can also be removed from the middle.

use std::collections::VecDeque;
use std::task::Waker;

use super::mark;

/// This many holes are never swept, so that a short queue is not swept at every removal. The models
/// allow none, to reach a sweep with few tasks.
const SPARE_HOLES: usize = if cfg!(coremax_model) { 0 } else { 32 };

/// Capacity that is never given back, so that everyday bursts do not reallocate.
const RETAINED_CAPACITY: usize = 16 * 1024;

/// What an unused queue keeps: enough for a caller or two to come back without allocating.
const IDLE_CAPACITY: usize = 8;

/// A sequence number. Later arrivals have larger ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seq(pub(crate) u64);

impl Seq {
    /// No entry has this, the default.
    pub(crate) const NONE: Seq = Seq(0);
    /// It comes after every entry.
    pub(crate) const MAX: Seq = Seq(u64::MAX);

    /// Adds one, and returns the new number.
    pub(crate) fn advance(&mut self) -> Seq {
        self.0 += 1;
        *self
    }
}

/// Entries sorted by a key that grows as they arrive. A removal is a binary search that leaves a
/// hole. Neither end is ever a hole, and holes are swept once they outnumber the entries.
///
/// The fields keep their order, because only `slots` is written for each entry.
#[repr(C)]
pub(crate) struct SeqQueue<T, K = Seq> {
    slots: VecDeque<(K, Option<T>)>,
    holes: usize,
    last_pushed: Seq,
}

impl<T, K> Default for SeqQueue<T, K> {
    fn default() -> Self {
        SeqQueue {
            slots: VecDeque::new(),
            holes: 0,
            last_pushed: Seq::NONE,
        }
    }
}

impl<T> SeqQueue<T> {
    /// Adds an entry at the back, and returns the number that finds it again. This is for a queue
    /// that numbers all of its entries itself.
    pub(crate) fn push(&mut self, entry: T) -> Seq {
        let seq = self.last_pushed.advance();
        self.insert(seq, entry);
        seq
    }
}

impl SeqQueue<Waker> {
    /// Stores the waker of a future that must wait, or that has waited under `seq`. Returns the
    /// future's number, or `None` if it has been taken off the list meanwhile.
    ///
    /// A waker is user code, so the one that this displaces is left in `waker`, for the caller to
    /// drop after it has unlocked.
    pub(crate) fn register(&mut self, seq: Option<Seq>, waker: &mut Waker) -> Option<Seq> {
        let seq = seq.unwrap_or_else(|| self.push(Waker::noop().clone()));
        std::mem::swap(self.get_mut(seq)?, waker);
        Some(seq)
    }
}

impl<T, K: Copy + Ord> SeqQueue<T, K> {
    pub(crate) fn len(&self) -> usize {
        self.slots.len() - self.holes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Adds an entry in its place, which is nearly always the back.
    #[inline]
    pub(crate) fn insert(&mut self, seq: K, entry: T) {
        if self.ends_before(seq) {
            return self.slots.push_back((seq, Some(entry)));
        }
        self.insert_before_back(seq, entry);
    }

    fn insert_before_back(&mut self, seq: K, entry: T) {
        match self.slots.binary_search_by_key(&seq, |(seq, _)| *seq) {
            Ok(hole) => {
                self.slots[hole].1 = Some(entry);
                self.holes -= 1;
            }
            Err(index) => self.slots.insert(index, (seq, Some(entry))),
        }
    }

    #[inline]
    pub(crate) fn pop_oldest(&mut self) -> Option<T> {
        let (_, entry) = self.slots.pop_front()?;
        self.tidy();
        entry
    }

    pub(crate) fn pop_newest(&mut self) -> Option<T> {
        let (_, entry) = self.slots.pop_back()?;
        self.tidy();
        entry
    }

    pub(crate) fn oldest(&self) -> Option<(K, &T)> {
        Self::live(self.slots.front()?)
    }

    /// Whether an entry with this key would go at the back.
    pub(crate) fn ends_before(&self, seq: K) -> bool {
        self.slots.back().is_none_or(|(last, _)| *last < seq)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        self.slots.iter().filter_map(Self::live)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, entry)| entry)
    }

    pub(crate) fn get(&self, seq: K) -> Option<&T> {
        self.slots[self.index_of(seq)?].1.as_ref()
    }

    pub(crate) fn get_mut(&mut self, seq: K) -> Option<&mut T> {
        let index = self.index_of(seq)?;
        self.slots[index].1.as_mut()
    }

    #[inline]
    pub(crate) fn remove(&mut self, seq: K) -> Option<T> {
        if self.slots.front()?.0 == seq {
            return self.pop_oldest();
        }
        let index = self.index_of(seq)?;
        let entry = self.slots[index].1.take()?;
        self.holes += 1;
        self.tidy();
        Some(entry)
    }

    /// The first entries, whose keys are `is_before`, and the others.
    pub(crate) fn partition(
        &self,
        is_before: impl Fn(K) -> bool,
    ) -> [impl DoubleEndedIterator<Item = (K, &T)>; 2] {
        let at = self.slots.partition_point(|(seq, _)| is_before(*seq));
        [self.slots.range(..at), self.slots.range(at..)].map(|slots| slots.filter_map(Self::live))
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> + use<T, K> {
        self.holes = 0;
        let slots = std::mem::take(&mut self.slots);
        slots.into_iter().filter_map(|(_, entry)| entry)
    }

    /// Frees all but a small buffer, in an empty queue that may not be used again.
    pub(crate) fn release_memory(&mut self) {
        debug_assert!(self.is_empty());
        self.slots.shrink_to(IDLE_CAPACITY);
    }

    fn live((seq, entry): &(K, Option<T>)) -> Option<(K, &T)> {
        Some((*seq, entry.as_ref()?))
    }

    fn index_of(&self, seq: K) -> Option<usize> {
        self.slots.binary_search_by_key(&seq, |(seq, _)| *seq).ok()
    }

    #[inline]
    fn tidy(&mut self) {
        if self.holes > 0 {
            self.close_holes();
        }
        if self.slots.is_empty() && self.slots.capacity() > RETAINED_CAPACITY {
            self.slots.shrink_to(RETAINED_CAPACITY);
        }
    }

    fn close_holes(&mut self) {
        let live = self.len();
        let is_hole = |(_, entry): &(K, Option<T>)| entry.is_none();
        if self.holes > live + SPARE_HOLES {
            mark("swept");
            self.slots.retain(|slot| !is_hole(slot));
        }
        while self.slots.front().is_some_and(is_hole) {
            self.slots.pop_front();
        }
        while self.slots.back().is_some_and(is_hole) {
            self.slots.pop_back();
        }
        self.holes = self.slots.len() - live;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_between_two_stuck_entries_are_swept() {
        let mut list = SeqQueue::default();
        list.push("stuck");
        let mut previous = list.push("passing");
        for _ in 0..10_000 {
            let next = list.push("passing");
            assert_eq!(list.remove(previous), Some("passing"));
            assert_eq!(list.remove(previous), None);
            assert_eq!(list.len(), 2);
            assert!(list.slots.len() <= 4 + SPARE_HOLES);
            previous = next;
        }
        assert_eq!(list.drain().collect::<Vec<_>>(), ["stuck", "passing"]);
    }

    #[test]
    fn an_entry_that_comes_back_keeps_its_place() {
        let mut list = SeqQueue::default();
        let [first, second, _] = ['a', 'b', 'c'].map(|letter| list.push(letter));
        list.remove(second);
        list.insert(second, 'B');
        list.remove(first);
        list.insert(first, 'A');
        assert_eq!(
            (list.len(), String::from_iter(list.drain())),
            (3, "ABc".into())
        );
    }

    #[test]
    fn an_emptied_queue_gives_a_large_buffer_back() {
        let mut list = SeqQueue::default();
        (0..4 * RETAINED_CAPACITY).for_each(|n| _ = list.push(n));
        while list.pop_oldest().is_some() {}
        assert!(list.slots.capacity() <= RETAINED_CAPACITY);
    }
}
