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

    /// Whether every worker is parked and no scheduled task is due.
    #[cfg(not(coremax_model))]
    pub(crate) fn is_at_rest(&self) -> bool {
        self.lock
            .read(|scheduler| scheduler.is_at_rest(self.clock.now()))
    }
}
