//! Waiting for a task without sleeping, for as long as that has been paying off.

use std::time::Duration;

use crate::clock::{Clock, Moment};
use crate::sync::thread;

/// The longest search. About what a sleep and a wake-up cost, so a miss at most doubles the price.
const WINDOW: Duration = Duration::from_micros(40);

/// A task that comes this soon after the last, the wake-up included, is a sign that a search
/// would have caught it.
const NEAR_MISS: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct Spinner {
    /// When the present search ends, if there is to be one.
    until: Option<Moment>,
}

impl Spinner {
    /// A task has ended. The worker had been idle for `gap` before it.
    pub(super) fn after_task(&mut self, gap: Duration, now: Moment) {
        self.until = (gap < NEAR_MISS).then(|| now.plus(WINDOW));
    }

    /// If the worker now finds that another took the task it was woken for, tasks are coming fast.
    pub(super) fn after_sleep(&mut self, now: Moment) {
        self.until = Some(now.plus(WINDOW));
    }

    /// Waits until `found` or the end of the window, and says whether it was the former.
    pub(super) fn search(&self, clock: &Clock, found: impl Fn() -> bool) -> bool {
        let Some(until) = self.until.filter(|_| !clock.is_manual()) else {
            return false;
        };
        while !found() {
            // The submitter may need this CPU.
            thread::yield_now();
            if clock.now() >= until {
                return false;
            }
        }
        true
    }
}
