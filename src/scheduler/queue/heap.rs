//! A heap in which any entry's rank can be changed.
//!
//! A `BTreeSet` would do, but it made the tasks of 100,000 active tenants a quarter slower.

/// How many children an entry has. A flatter heap misses the cache less often when it is large.
const ARITY: usize = 4;

/// The position of an id that is not in the heap.
const ABSENT: usize = usize::MAX;

/// Holds small numbers, its *ids*. The id with the lowest rank comes first.
#[derive(Default)]
pub(super) struct IndexedHeap<R> {
    entries: Vec<(R, usize)>,
    /// Where each id is in `entries`.
    positions: Vec<usize>,
}

impl<R: Copy + Ord> IndexedHeap<R> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn first(&self) -> Option<usize> {
        self.entries.first().map(|(_, id)| *id)
    }

    /// Adds `id` or moves it. `None` removes it.
    pub(super) fn set(&mut self, id: usize, rank: Option<R>) {
        let position = self.positions.get(id).filter(|at| **at != ABSENT);
        match (position.copied(), rank) {
            (None, None) => {}
            (Some(at), Some(rank)) if self.entries[at].0 == rank => {}
            (Some(at), Some(rank)) => self.sift(at, (rank, id)),
            (None, Some(rank)) => {
                self.positions
                    .resize(self.positions.len().max(id + 1), ABSENT);
                self.entries.push((rank, id));
                self.sift(self.len() - 1, (rank, id));
            }
            (Some(at), None) => {
                self.entries.swap_remove(at);
                self.positions[id] = ABSENT;
                if let Some(last) = self.entries.get(at) {
                    self.sift(at, *last);
                }
            }
        }
    }

    /// Puts `entry` in its place, starting from `at`, whose old entry it replaces.
    fn sift(&mut self, mut at: usize, entry: (R, usize)) {
        while at > 0 && entry.0 < self.entries[(at - 1) / ARITY].0 {
            self.put(at, self.entries[(at - 1) / ARITY]);
            at = (at - 1) / ARITY;
        }
        while let Some(child) = self.lowest_child(at)
            && self.entries[child].0 < entry.0
        {
            self.put(at, self.entries[child]);
            at = child;
        }
        self.put(at, entry);
    }

    fn lowest_child(&self, at: usize) -> Option<usize> {
        let first = ARITY * at + 1;
        let children = first..self.len().min(first + ARITY);
        children.min_by_key(|child| &self.entries[*child].0)
    }

    fn put(&mut self, at: usize, entry: (R, usize)) {
        self.entries[at] = entry;
        self.positions[entry.1] = at;
    }
}

#[cfg(all(test, not(coremax_model)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const IDS: usize = 20;

    proptest! {
        #[test]
        fn the_first_has_the_lowest_rank(
            changes in prop::collection::vec((0..IDS, prop::option::of(0..50)), 1..200),
        ) {
            let (mut heap, mut ranks) = (IndexedHeap::default(), [None; IDS]);
            for (id, rank) in changes {
                heap.set(id, rank);
                ranks[id] = rank;
                let listed = ranks.iter().flatten().copied();
                prop_assert_eq!(heap.len(), listed.clone().count());
                prop_assert_eq!(heap.first().and_then(|id| ranks[id]), listed.min());
            }
        }
    }
}
