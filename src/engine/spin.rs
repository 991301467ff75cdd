//! Waiting for a task without sleeping, for as long as that has been paying off.

use std::time::Duration;

use crate::clock::{Clock, Moment};
use crate::sync::thread;

/// The longest search. About what a sleep and a wake-up cost, so a miss at most doubles the price.
const WINDOW: Duration = Duration::from_micros(40);

/// A task that comes this soon after the last, the wake-up included, is a sign that a search
/// would have caught it.
const NEAR_MISS: Duration = Duration::from_micros(200);

/// More searchers than this only take CPU time from the submitters.
const MAX_RIVALS: usize = 2;

#[derive(Default)]
pub(super) struct Spinner {
    paying_off: bool,
}

impl Spinner {
    /// Waits until `found`, or for the window. Yields, since the submitter may need this CPU.
    pub(super) fn search(
        &self,
        clock: &Clock,
        since: Moment,
        rivals: usize,
        found: impl Fn() -> bool,
    ) {
        if !self.paying_off || rivals > MAX_RIVALS || clock.is_manual() {
            return;
        }
        let until = since.plus(WINDOW);
        while !found() {
            thread::yield_now();
            if clock.now() >= until {
                return;
            }
        }
    }

    /// Learns from how long the worker was idle before the task that it has just taken.
    pub(super) fn note_gap(&mut self, gap: Duration) {
        self.paying_off = gap < NEAR_MISS;
    }
}
