//! Watching for a task for a moment before parking, while tasks have been coming quickly.

use std::time::Duration;
use std::{hint, mem};

use crate::config::CPUS;
use crate::util::sync::thread;
use crate::util::{Clock, Timestamp, nanos};

/// The longest search. Parking and waking cost about this much, so a miss at most doubles the cost.
const WINDOW: Duration = Duration::from_micros(40);

/// A search keeps the CPU for this long before its first yield. That covers a task's way from a busy
/// caller, so one worker can serve a steady flow without switching to the other searchers.
const BUSY_WAIT: Duration = Duration::from_micros(4);

/// A worker that has run this many tasks without a search has been behind, and yields at once. If it
/// took each new task the moment it came, it would only fight a busy submitter for the lock.
const LONG_RUN: u32 = 16;

/// A task that comes this soon after the last, the wake-up included, is a sign that a search
/// would have caught it.
const NEAR_MISS: u64 = nanos(Duration::from_micros(200));

/// A search has at least this many looks. On a busy machine one yield can use up the window, and
/// that time has cost this thread nothing.
const MIN_LOOKS: u32 = 10;

#[derive(Default)]
pub(crate) struct Spinner {
    /// When the present search ends, if there is to be one.
    until: Option<Timestamp>,
    tasks_since_search: u32,
}

impl Spinner {
    /// Plans a search if the task that has just ended came only a short time after the last.
    #[inline]
    pub(super) fn after_task(&mut self, gap_nanos: u64, now: Timestamp) {
        self.tasks_since_search = self.tasks_since_search.saturating_add(1);
        self.until = (gap_nanos < NEAR_MISS).then(|| now.plus(WINDOW));
    }

    /// Plans a search. If another worker has taken the task that woke this one, tasks come quickly.
    pub(super) fn after_park(&mut self, now: Timestamp) {
        self.until = Some(now.plus(WINDOW));
    }

    /// Searches once, for a thread that expects an answer from a caller soon.
    pub(crate) fn spin(mut found: impl FnMut() -> bool) -> bool {
        if found() {
            return true;
        }
        let clock = Clock::default();
        let mut spinner = Spinner {
            until: Some(clock.now().plus(WINDOW)),
            tasks_since_search: 0,
        };
        spinner.search(&clock, found)
    }

    /// Waits until `found` or the end of the window, and returns whether it found a task.
    pub(super) fn search(&mut self, clock: &Clock, mut found: impl FnMut() -> bool) -> bool {
        let was_behind = mem::take(&mut self.tasks_since_search) >= LONG_RUN;
        let Some(until) = self.until else {
            return false;
        };
        let may_keep_cpu = *CPUS > 1 && !was_behind;
        (may_keep_cpu && busy_wait(clock, &mut found)) || yield_until(until, clock, found)
    }
}

fn busy_wait(clock: &Clock, mut found: impl FnMut() -> bool) -> bool {
    let until = clock.now().plus(BUSY_WAIT);
    while !found() {
        hint::spin_loop();
        if clock.now() >= until {
            return false;
        }
    }
    true
}

fn yield_until(until: Timestamp, clock: &Clock, mut found: impl FnMut() -> bool) -> bool {
    let mut looks = 0;
    while !found() {
        looks += 1;
        // The submitter may need this CPU.
        thread::yield_now();
        if looks >= MIN_LOOKS && clock.now() >= until {
            return false;
        }
    }
    true
}
