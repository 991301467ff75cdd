//! The times at which the scheduler has something to do.

use std::collections::BTreeMap;
use std::iter;

use super::action::{Action, Actions};
use crate::task::TaskRef;
use crate::util::{Seq, SeqQueue, Timestamp};

pub(super) enum TimerEntry {
    /// A scheduled task comes due.
    Start(TaskRef),
    /// The waiter with this timer's number has waited for room as long as it may.
    GiveUp,
}

#[derive(Default)]
pub(super) struct Timers {
    /// Timers with equal delays arrive in the order of their times, and then need no sorting.
    in_order: SeqQueue<(Timestamp, TimerEntry)>,
    last_in_order: (Timestamp, Seq),
    others: BTreeMap<(Timestamp, Seq), TimerEntry>,
    scheduled: usize,
}

impl Timers {
    /// How many scheduled tasks are not yet due.
    pub(super) fn scheduled(&self) -> usize {
        self.scheduled
    }

    pub(super) fn next_deadline(&self) -> Timestamp {
        self.first().map_or(Timestamp::NEVER, |(at, _)| at)
    }

    pub(super) fn insert(&mut self, at: Timestamp, seq: Seq, timer: TimerEntry, out: &mut Actions) {
        if at < self.next_deadline() {
            out.push(Action::ArmTimer(at));
        }
        self.scheduled += usize::from(matches!(timer, TimerEntry::Start(_)));
        let (last_at, last_seq) = self.last_in_order;
        if self.in_order.is_empty() || (last_at <= at && last_seq < seq) {
            self.in_order.insert(seq, (at, timer));
            self.last_in_order = (at, seq);
        } else {
            self.others.insert((at, seq), timer);
        }
    }

    /// Removes a timer before its time, and returns its task if it has one.
    pub(super) fn cancel(&mut self, at: Timestamp, seq: Seq, out: &mut Actions) -> Option<TaskRef> {
        let timer = self.remove(at, seq)?;
        if self.next_deadline() == Timestamp::NEVER {
            out.push(Action::RecheckTimer);
        }
        match timer {
            TimerEntry::Start(task) => Some(task),
            TimerEntry::GiveUp => None,
        }
    }

    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<(Seq, TimerEntry)> {
        let (at, seq) = self.first().filter(|(at, _)| *at <= now)?;
        Some((seq, self.remove(at, seq)?))
    }

    /// Removes every timer, earliest first.
    pub(super) fn drain(&mut self) -> Vec<(Timestamp, Seq, TimerEntry)> {
        let pop = || {
            self.first()
                .and_then(|(at, seq)| Some((at, seq, self.remove(at, seq)?)))
        };
        iter::from_fn(pop).collect()
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        let in_order = self.in_order.values().map(|(_, timer)| timer);
        in_order
            .chain(self.others.values())
            .filter_map(|timer| match timer {
                TimerEntry::Start(task) => Some(task),
                TimerEntry::GiveUp => None,
            })
    }

    fn first(&self) -> Option<(Timestamp, Seq)> {
        let in_order = self.in_order.oldest().map(|(seq, (at, _))| (*at, seq));
        let other = self.others.first_key_value().map(|(key, _)| *key);
        in_order.into_iter().chain(other).min()
    }

    fn remove(&mut self, at: Timestamp, seq: Seq) -> Option<TimerEntry> {
        let timer = self.others.remove(&(at, seq));
        let timer = timer.or_else(|| Some(self.in_order.remove(seq)?.1))?;
        self.scheduled -= usize::from(matches!(timer, TimerEntry::Start(_)));
        Some(timer)
    }
}
