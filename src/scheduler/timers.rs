//! The times at which the scheduler has something to do.

use std::collections::BTreeMap;

use super::action::{Action, Actions};
use crate::task::TaskRef;
use crate::util::{Seq, Timestamp};

pub(super) enum TimerEntry {
    /// A scheduled task comes due.
    Start(TaskRef),
    /// The waiter with this timer's number has waited for room as long as it may.
    GiveUp,
}

#[derive(Default)]
pub(super) struct Timers {
    timers: BTreeMap<(Timestamp, Seq), TimerEntry>,
    scheduled: usize,
}

impl Timers {
    /// How many scheduled tasks are not yet due.
    pub(super) fn scheduled(&self) -> usize {
        self.scheduled
    }

    pub(super) fn next_deadline(&self) -> Timestamp {
        let first = self.timers.first_key_value();
        first.map_or(Timestamp::NEVER, |((at, _), _)| *at)
    }

    pub(super) fn insert(&mut self, at: Timestamp, seq: Seq, timer: TimerEntry, out: &mut Actions) {
        if at < self.next_deadline() {
            out.push(Action::ArmTimer(at));
        }
        self.scheduled += usize::from(matches!(timer, TimerEntry::Start(_)));
        self.timers.insert((at, seq), timer);
    }

    /// Removes a timer before its time, and returns its task if it has one.
    pub(super) fn cancel(&mut self, at: Timestamp, seq: Seq, out: &mut Actions) -> Option<TaskRef> {
        let timer = self.timers.remove(&(at, seq))?;
        if self.next_deadline() == Timestamp::NEVER {
            out.push(Action::RecheckTimer);
        }
        let TimerEntry::Start(task) = timer else {
            return None;
        };
        self.scheduled -= 1;
        Some(task)
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        self.timers.values().filter_map(|timer| match timer {
            TimerEntry::Start(task) => Some(task),
            TimerEntry::GiveUp => None,
        })
    }

    /// Removes every timer, earliest first.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = (Timestamp, Seq, TimerEntry)> + use<> {
        let timers = std::mem::take(self).timers.into_iter();
        timers.map(|((at, seq), timer)| (at, seq, timer))
    }

    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<(Seq, TimerEntry)> {
        let first = self.timers.first_entry()?;
        let ((_, seq), timer) = (first.key().0 <= now).then(|| first.remove_entry())?;
        self.scheduled -= usize::from(matches!(timer, TimerEntry::Start(_)));
        Some((seq, timer))
    }
}
