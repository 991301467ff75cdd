//! A first-in, first-out line that an entry can also leave from the middle.

use std::collections::VecDeque;

/// Holes that are not worth a sweep, so that a short line is not swept at every removal. The models
/// allow none, to reach a sweep with few tasks.
const SPARE_HOLES: usize = if cfg!(coremax_model) { 0 } else { 32 };

/// Capacity that is never given back, so that everyday bursts do not reallocate.
const RETAINED_CAPACITY: usize = 16 * 1024;

/// A place in a line. Later arrivals have larger tickets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    /// Uses this ticket as a dispenser. The default ticket is never issued.
    pub(crate) fn issue(&mut self) -> Ticket {
        self.0 += 1;
        *self
    }
}

/// Entries in ticket order. A removal is a binary search that leaves a hole. Neither end is ever a
/// hole, and holes are swept once they outnumber the entries.
pub(crate) struct Line<T> {
    slots: VecDeque<(Ticket, Option<T>)>,
    holes: usize,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Line {
            slots: VecDeque::new(),
            holes: 0,
        }
    }
}

impl<T> Line<T> {
    pub(crate) fn len(&self) -> usize {
        self.slots.len() - self.holes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(crate) fn push(&mut self, ticket: Ticket, entry: T) {
        debug_assert!(self.slots.back().is_none_or(|(last, _)| *last < ticket));
        self.slots.push_back((ticket, Some(entry)));
    }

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

    pub(crate) fn get_mut(&mut self, ticket: Ticket) -> Option<&mut T> {
        self.slot(ticket)?.as_mut()
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let entry = self.slot(ticket)?.take()?;
        self.holes += 1;
        self.tidy();
        Some(entry)
    }

    /// The tickets in the line that are `first` or later, oldest first.
    pub(crate) fn tickets_from(&self, first: Ticket) -> impl Iterator<Item = Ticket> {
        let start = self.slots.partition_point(|(ticket, _)| *ticket < first);
        self.slots
            .range(start..)
            .filter_map(|(ticket, entry)| entry.as_ref().map(|_| *ticket))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(|(_, entry)| entry.as_ref())
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(self)
            .slots
            .into_iter()
            .filter_map(|(_, entry)| entry)
    }

    fn slot(&mut self, ticket: Ticket) -> Option<&mut Option<T>> {
        let index = self
            .slots
            .binary_search_by_key(&ticket, |(ticket, _)| *ticket)
            .ok()?;
        Some(&mut self.slots[index].1)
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
        let is_hole = |(_, entry): &(Ticket, Option<T>)| entry.is_none();
        if self.holes > live + SPARE_HOLES {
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
        let (mut line, mut tickets) = (Line::default(), Ticket::default());
        line.push(tickets.issue(), "stuck");
        let mut previous = tickets.issue();
        line.push(previous, "passing");
        for _ in 0..10_000 {
            let next = tickets.issue();
            line.push(next, "passing");
            assert_eq!(line.remove(previous), Some("passing"));
            assert_eq!(line.remove(previous), None);
            assert_eq!(line.len(), 2);
            assert!(line.slots.len() <= 4 + SPARE_HOLES);
            previous = next;
        }
        assert_eq!(line.drain().collect::<Vec<_>>(), ["stuck", "passing"]);
    }

    #[test]
    fn an_emptied_line_gives_a_large_buffer_back() {
        let (mut line, mut tickets) = (Line::default(), Ticket::default());
        (0..4 * RETAINED_CAPACITY).for_each(|n| line.push(tickets.issue(), n));
        while line.pop_oldest().is_some() {}
        assert!(line.slots.capacity() <= RETAINED_CAPACITY);
    }
}
