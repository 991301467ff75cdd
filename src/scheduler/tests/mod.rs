//! The scheduler alone: no threads, and every step checks the invariants.

mod adaptive;
mod fair_share;
mod keys;
mod random;
mod random_loads;
mod sim;
mod steps;
mod tenants;

use super::Scheduler;
use crate::util::Timestamp;

impl Scheduler {
    /// Whether every worker is parked and no timer is due.
    pub(crate) fn is_at_rest(&self, now: Timestamp) -> bool {
        self.workers.parked() == self.workers.len() && now < self.next_deadline()
    }
}
