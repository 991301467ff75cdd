//! Chooses the thread limit. It is a pure function of the samples: no clock, lock or thread.
//!
//! There are three rules, and the first that applies decides.
//!
//! 1. Tasks that are slow and blocked would take seconds to measure, and their threads cost little.
//!    So the pool *explores*: it doubles for as long as tasks wait, unless that slows them.
//! 2. If tasks wait and none finishes, a [`Stall`] adds threads. They go when the stuck tasks do.
//! 3. Otherwise a [`Search`] steers by throughput. It does not count the workers that are lost to
//!    long-lived tasks.

use std::mem;
use std::time::Duration;

use super::pace::Pace;
use super::sample::{Sample, Window};
use super::search::Search;
use super::stall::{Addition, Stall};

/// The time between two doublings while the pool explores. It spans two samples, so one glimpse of
/// a blocked thread is not enough. Tasks that are quicker than this can be measured instead.
const EXPLORE_INTERVAL: Duration = Duration::from_millis(20);

/// Why the limit moves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    TryMore,
    TryFewer,
    MoreHelped,
    FewerSufficed,
    Settled,
    Stalled,
    Blocked,
    Recovered,
}

impl Reason {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Reason::TryMore => "trying more threads",
            Reason::TryFewer => "trying fewer threads",
            Reason::MoreHelped => "more threads raised throughput",
            Reason::FewerSufficed => "fewer threads kept throughput",
            Reason::Settled => "more threads than this would gain little",
            Reason::Stalled => "tasks are waiting and none has finished",
            Reason::Blocked => "tasks are waiting and the threads are blocked in slow ones",
            Reason::Recovered => "the threads that were added for slow tasks are no longer needed",
        }
    }
}

/// A new limit, and the reason for it.
type Decision = (usize, Reason);

#[derive(Debug, Default)]
pub(super) struct Controller {
    pace: Pace,
    stall: Stall,
    search: Search,
    /// The time for which exploring has seemed right.
    exploring: Window,
    /// Whether the limit comes from exploring, and no trial has confirmed it.
    is_explored: bool,
    /// The part of the limit that makes up for stuck and long-lived tasks.
    allowance: usize,
    /// For how long the workers have been busy, and have finished nothing.
    silence: Duration,
    /// How many workers were busy at the sample before.
    was_busy: usize,
    bounds: (usize, usize),
}

impl Controller {
    /// Takes the next sample, and returns the limit to set, if any. `ages` has how long each
    /// running task has run for.
    pub(super) fn update(&mut self, sample: &Sample, ages: &[Duration]) -> Option<Decision> {
        let bounds = (sample.min, sample.max);
        if mem::replace(&mut self.bounds, bounds) != bounds {
            self.search.interrupt();
        }
        let was_busy = mem::replace(&mut self.was_busy, sample.busy);
        let is_core_only = sample.busy.max(was_busy) <= sample.min;
        self.pace
            .add(sample.completed, sample.run_time, is_core_only);
        self.silence = match (sample.completed, sample.busy) {
            (0, 1..) => self.silence + sample.elapsed,
            _ => Duration::ZERO,
        };
        let long_lived = self.pace.long_lived(ages);
        let (limit, reason) = self
            .explore(sample)
            .or_else(|| self.end_stall(sample))
            .or_else(|| self.recover(sample, long_lived))
            .or_else(|| self.search(sample, long_lived))?;
        Some((limit.clamp(sample.min, sample.max), reason))
    }

    /// Notes the tasks that have `completed` on the core workers while no samples were taken.
    pub(super) fn resume(&mut self, completed: u64, run_time: Duration) {
        self.pace.add(completed, run_time, true);
        if completed > 0 {
            self.stall = Stall::default();
        }
    }

    /// Returns the limit to keep while no samples are taken. That is what trials have found, and the
    /// allowance for any tasks that still keep workers `busy`.
    pub(super) fn suspend(&mut self, limit: usize, busy: usize) -> usize {
        let found = limit.saturating_sub(self.allowance.saturating_sub(busy));
        self.allowance = self.allowance.min(busy);
        if mem::take(&mut self.is_explored) {
            0
        } else {
            found
        }
    }

    fn explore(&mut self, sample: &Sample) -> Option<Decision> {
        // If no task has finished for long, what they call has hung.
        let time = self.pace.recent.unwrap_or_default().max(self.silence);
        let may_explore = sample.has_backlog
            && (sample.limit..sample.max).contains(&sample.busy)
            && self.pace.best.is_none_or(|best| best >= EXPLORE_INTERVAL)
            && !self.pace.is_slowed(time)
            && !self.search.is_in_charge();
        if !may_explore {
            self.exploring = Window::default();
            return None;
        }
        self.exploring.add(sample);
        if self.exploring.elapsed < EXPLORE_INTERVAL {
            return None;
        }
        let window = mem::take(&mut self.exploring);
        window.is_blocked().then(|| {
            self.is_explored = true;
            self.stall = Stall::default();
            self.search.start_over();
            let reason = match window.completed {
                0 => Reason::Stalled,
                _ => Reason::Blocked,
            };
            (2 * sample.busy, reason)
        })
    }

    fn end_stall(&mut self, sample: &Sample) -> Option<Decision> {
        let (threads, before) = match self.stall.check(sample, self.pace.recent)? {
            Addition::Lasting(threads) => {
                self.search.start_over();
                return Some(((sample.busy + threads).max(sample.limit), Reason::Stalled));
            }
            Addition::Spare => (1, sample.limit),
            Addition::Temporary(threads) => match self.search.abandon_trial() {
                Some(limit) => (threads, limit + self.allowance),
                None => (threads, sample.limit),
            },
        };
        if before > sample.busy.max(sample.limit) {
            return Some((before, Reason::Stalled));
        }
        let limit = (sample.busy + threads).max(before).min(sample.max);
        self.allowance += limit.saturating_sub(before);
        Some((limit, Reason::Stalled))
    }

    /// Gives back the threads that were added for tasks which have ended since.
    fn recover(&mut self, sample: &Sample, long_lived: usize) -> Option<Decision> {
        if sample.completed == 0 {
            return None;
        }
        let is_quick = self.pace.recent < Some(EXPLORE_INTERVAL);
        let limit = if self.allowance > long_lived {
            let unneeded = mem::replace(&mut self.allowance, long_lived) - long_lived;
            sample.limit.saturating_sub(unneeded)
        } else if is_quick && mem::take(&mut self.is_explored) {
            sample.limit.min(2 * sample.busy)
        } else {
            return None;
        };
        Some((limit, Reason::Recovered))
    }

    fn search(&mut self, sample: &Sample, long_lived: usize) -> Option<Decision> {
        let sample = sample.without(long_lived);
        let (threads, reason) = self.search.update(&sample, &self.pace)?;
        self.allowance = long_lived;
        self.is_explored = false;
        let threads = (threads.round() as usize).max(sample.min);
        Some((threads + long_lived, reason))
    }
}
