//! Chooses the thread limit. It is a pure function of the samples: no clock, lock or thread.
//!
//! Too few threads is the costly mistake, so the limit rises quickly and falls slowly.
//!
//! 1. If tasks wait and the workers leave a CPU unused, the limit doubles.
//! 2. If far more workers are runnable than there are CPUs, it falls by a quarter.
//! 3. If more threads have lowered the throughput, [`Backoff`] takes them back.
//! 4. If nothing finishes although tasks used to, it rises only by the small steps of a [`Stall`].

use std::mem;
use std::time::Duration;

use super::backoff::Backoff;
use super::sample::{Finished, MIN_TASKS, Sample, Step, three_quarters_of};
use super::stall::Stall;

/// The shortest time between two doublings. It spans two samples, so one glimpse of a blocked
/// thread is not enough.
const MIN_STEP: Duration = Duration::from_millis(20);
/// The longest. Slow tasks must not wait until the effect of each doubling can be measured.
const MAX_STEP: Duration = Duration::from_millis(200);
/// The effect of a doubling shows once this many tasks have run one after another.
const TASKS_PER_STEP: u32 = 2;

/// Threads that compute and wait in turn fill the CPUs part of the time. It takes this many samples
/// that find them full to outweigh one that does not.
const BUSY_PER_UNUSED: u32 = 4;
/// The most time beside an unused CPU that is remembered, so that it is soon forgotten once the CPUs fill.
const MAX_UNDERUSE: Duration = MIN_STEP.saturating_mul(2);

/// The CPUs are crowded if each has more runnable workers than this.
const MAX_RUNNABLE_PER_CPU: f64 = 2.0;
/// The time between two cuts. Waiting work that comes back soon finds most of its threads.
const CUT_INTERVAL: Duration = Duration::from_millis(500);

/// The controller remembers the tasks of about this long.
const MEMORY: Duration = Duration::from_secs(1);

/// Why the limit moves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    Blocked,
    Crowded,
    Harmed,
    Stalled,
}

impl Reason {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Reason::Blocked => "tasks are waiting and the threads leave a CPU unused",
            Reason::Crowded => "many more threads are computing than there are CPUs",
            Reason::Harmed => "more threads lowered the throughput",
            Reason::Stalled => "tasks are waiting and none has finished",
        }
    }
}

/// A new limit, and the reason for it.
type Decision = (usize, Reason);

#[derive(Debug, Default)]
pub(super) struct Controller {
    /// The tasks that have finished within the `MEMORY`. They are not forgotten during a stall.
    recent: Finished,
    step: Step,
    /// The tasks of the last step in which any finished.
    last: Finished,
    /// For how long tasks have lately waited beside an unused CPU.
    underused_for: Duration,
    /// By how much the CPUs have been crowded for longer than not.
    crowded_for: Duration,
    backoff: Backoff,
    stall: Stall,
}

impl Controller {
    /// A controller that goes on after a `gap` in which no samples were taken.
    pub(super) fn resume(gap: &Sample) -> Controller {
        let mut controller = Controller::default();
        controller.remember_tasks(gap);
        controller.last = gap.finished;
        controller
    }

    /// Takes the next sample, and returns the limit to set, if any.
    pub(super) fn update(&mut self, sample: &Sample) -> Option<Decision> {
        self.observe(sample);
        let (limit, reason) = self
            .end_step(sample)
            .or_else(|| self.cut(sample))
            .or_else(|| self.add_for_stall(sample))?;
        Some((limit.clamp(sample.min, sample.max), reason))
    }

    fn observe(&mut self, sample: &Sample) {
        if sample.finished.any() || !sample.has_backlog {
            self.remember_tasks(sample);
        }
        self.step.add(sample);
        self.underused_for = if !sample.has_backlog {
            Duration::ZERO
        } else if sample.leaves_a_cpu_unused() {
            (self.underused_for + sample.elapsed).min(MAX_UNDERUSE)
        } else {
            self.underused_for
                .saturating_sub(sample.elapsed / BUSY_PER_UNUSED)
        };
        if sample.runnable > MAX_RUNNABLE_PER_CPU * sample.cpus as f64 {
            self.crowded_for += sample.elapsed;
        } else {
            self.crowded_for = self.crowded_for.saturating_sub(sample.elapsed);
        }
        self.backoff.observe(sample);
        if let Some(length) = self.stall.observe(sample)
            && self.is_familiar()
        {
            self.backoff.after_hang(length, self.recent.typical_time());
        }
    }

    fn remember_tasks(&mut self, sample: &Sample) {
        let age = sample.elapsed.div_duration_f64(MEMORY);
        self.recent.add(sample.finished);
        self.recent.scale(1.0 / (1.0 + age));
    }

    /// Whether enough tasks have finished lately to tell how the next ones should go.
    fn is_familiar(&self) -> bool {
        self.recent.count >= MIN_TASKS
    }

    fn is_step_over(&self) -> bool {
        let elapsed = self.step.elapsed;
        let needed = self.last.typical_time() * TASKS_PER_STEP;
        let is_over = if self.is_familiar() {
            elapsed >= MAX_STEP || (elapsed >= needed && self.step.finished.count >= MIN_TASKS)
        } else {
            elapsed >= needed || needed > MAX_STEP
        };
        is_over && elapsed >= MIN_STEP
    }

    /// Rules 1 and 3, which are applied at the end of each step.
    fn end_step(&mut self, sample: &Sample) -> Option<Decision> {
        if !self.is_step_over() {
            return None;
        }
        let step = mem::take(&mut self.step);
        // Tasks that have just become slow, or should have finished, may be waiting for a server
        // that is in trouble.
        let is_slowing = if step.finished.any() {
            let last = mem::replace(&mut self.last, step.finished);
            if let Some(limit) = self.backoff.after_step(&step, sample) {
                return Some((limit, Reason::Harmed));
            }
            step.finished.is_much_slower_than(last.typical_time())
        } else {
            self.recent.typical_time() < MAX_STEP
        };
        let is_in_doubt = self.is_familiar() && (is_slowing || self.backoff.is_judging());
        let may_double = self.underused_for >= MIN_STEP
            && sample.limit < sample.max.min(2 * sample.busy)
            && !self.backoff.is_resting()
            && !is_in_doubt;
        if !may_double {
            return None;
        }
        self.underused_for = Duration::ZERO;
        self.backoff.before_doubling(step);
        Some((2 * sample.busy, Reason::Blocked))
    }

    /// Rule 2. It waits for a task to finish, so that it does not take back what a stall has added.
    fn cut(&mut self, sample: &Sample) -> Option<Decision> {
        if self.crowded_for < CUT_INTERVAL || !sample.finished.any() {
            return None;
        }
        self.crowded_for = Duration::ZERO;
        let limit = three_quarters_of(sample.busy.min(sample.limit));
        Some((limit, Reason::Crowded))
    }

    fn add_for_stall(&mut self, sample: &Sample) -> Option<Decision> {
        let mut threads = self.stall.take_addition(sample)?;
        if self.backoff.is_draining() {
            threads = 1;
        }
        Some(((sample.busy + threads).max(sample.limit), Reason::Stalled))
    }
}
