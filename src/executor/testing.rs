//! Control of a pool that has a manual clock.

use std::time::Duration;

use super::Executor;
use crate::scheduler::Scheduler;

impl Executor {
    /// Moves the clock on, and wakes every thread that is parked with a timeout.
    pub(crate) fn advance(&self, by: Duration) {
        self.clock.advance(by);
        self.step(Scheduler::recheck_parked);
        self.timer.unpark();
    }

    #[cfg(not(coremax_model))]
    pub(crate) fn next_stall_look(&self) -> crate::util::Timestamp {
        self.lock.read(Scheduler::next_stall_look)
    }

    #[cfg(not(coremax_model))]
    pub(crate) fn is_watching_for_stall(&self) -> bool {
        self.next_stall_look() != crate::util::Timestamp::NEVER
    }

    /// How many entries a dump reads under each hold of the lock.
    #[cfg(not(coremax_model))]
    pub(crate) fn page_lengths(&self) -> Vec<usize> {
        let (mut lengths, mut next) = (Vec::new(), Some(crate::scheduler::Cursor::START));
        while let Some(cursor) = next {
            let mut page = Vec::new();
            next = self
                .lock
                .read(|scheduler| scheduler.list_waiting(cursor, &mut page));
            lengths.push(page.len());
        }
        lengths
    }

    /// Whether every worker is parked and no scheduled task is due.
    #[cfg(not(coremax_model))]
    pub(crate) fn is_at_rest(&self) -> bool {
        self.lock
            .read(|scheduler| scheduler.is_at_rest(self.clock.now()))
    }
}
