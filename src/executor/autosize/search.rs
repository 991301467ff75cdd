//! Searches for the number of threads that gives the best throughput.
//!
//! The search measures throughput, tries twice or half the threads, and measures again. The
//! two results tell how many threads are *useful*: how many would reach the larger size's
//! throughput at the smaller size's pace. If most of the extra threads were useful it doubles
//! again, and if hardly any were it halves again. Otherwise it settles somewhat above the useful
//! number, rests, and checks with another trial.

use std::mem;
use std::time::Duration;

use super::controller::Reason;
use super::pace::{Pace, SLOWED_FACTOR};
use super::sample::{Sample, Window};

/// The factor between the two sizes of a trial. Its effect must stand out from the noise.
const STEP: f64 = 2.0;
/// Sizes that differ by a smaller factor cannot be told apart.
const MIN_STEP: f64 = 1.2;
/// The limit over the useful threads. Throughput levels off gradually, so some more still help.
/// Being under `STEP`, it leaves the point where they stop helping within the next trial.
const HEADROOM: f64 = 1.5;
/// At the ideal size, a third of a trial's extra threads are useful. If more than this share was,
/// the pool grows further.
const MOSTLY_USEFUL: f64 = 0.6;
/// If less than this share was useful, the gain is taken for noise.
const HARDLY_USEFUL: f64 = 0.17;
/// `HARDLY_USEFUL` on full CPUs, where a real gain is rare. A gain is not ruled out, because it may
/// be other parts of the process that fill them.
const HARDLY_USEFUL_ON_FULL_CPUS: f64 = 0.35;

/// The shortest measurement. It spans several time slices, and eight trials fit in half a second.
const MIN_WINDOW: Duration = Duration::from_millis(40);
/// A measurement needs this many tasks for each busy thread, since they tend to finish in waves.
const TASKS_PER_THREAD: f64 = 2.0;
/// A measurement needs this many tasks in all, so that one more or less matters little.
const MIN_TASKS: u64 = 32;
/// With tasks of unequal length, a measurement goes on until its error is well under `HARDLY_USEFUL`.
const MAX_ERROR: f64 = 0.06;
/// After this long a measurement does without `MIN_TASKS` and `MAX_ERROR`, or slow tasks would
/// hold it up for minutes.
const SLOW_WINDOW: Duration = Duration::from_millis(600);

/// The time between trials. A change of work must be noticed, and followed, within three seconds.
const REST: Duration = Duration::from_secs(1);
/// The rest after a new result, which may be noise, or a change of work in the middle of a trial.
const SHORT_REST: Duration = Duration::from_millis(100);
/// A rest lasts at least this many measurements, so that slow trials cost no more than quick ones.
const REST_IN_WINDOWS: u32 = 8;
/// Limits or task times within this factor of each other count as the same result.
const SAME_RESULT: f64 = 1.4;

/// A size that is being tried.
#[derive(Debug)]
struct Trial {
    is_larger: bool,
    /// The measurement to compare it with, and the limit at the time.
    baseline: Window,
    baseline_limit: usize,
}

/// Where the last search ended.
#[derive(Debug, Default)]
struct Settled {
    threads: f64,
    task_time: Duration,
    /// Whether the next trial has fewer threads, because there seem to be enough.
    has_enough: bool,
    /// Whether fewer threads clearly did worse, so that only a backlog calls for another trial.
    is_final: bool,
}

impl Settled {
    fn has_same_work(&self, window: &Window) -> bool {
        let task_time = window.task_time().as_secs_f64();
        is_same(task_time, self.task_time.as_secs_f64())
    }
}

#[derive(Debug, Default)]
pub(super) struct Search {
    window: Window,
    /// Set while nothing is measured: for so long, and until the last change has taken hold.
    pause: Option<Duration>,
    trial: Option<Trial>,
    settled: Settled,
    /// The lowest task time of any measurement with a backlog. It has less noise than the pace.
    quickest: Option<Duration>,
}

impl Search {
    /// Takes the next sample, and returns the number of threads to change to, if any.
    pub(super) fn update(&mut self, sample: &Sample, pace: &Pace) -> Option<(f64, Reason)> {
        let window = self.measure(sample)?;
        if window.has_backlog() {
            let quickest = self.quickest.unwrap_or(Duration::MAX);
            self.quickest = Some(quickest.min(window.task_time()));
        }
        let choice = match self.trial.take() {
            Some(trial) => self.judge(trial, window, sample),
            None => self.choose_trial(window, sample, pace)?,
        };
        self.restart_measurement();
        Some(choice)
    }

    /// Whether the search is in a trial, or has found that more threads do not help.
    pub(super) fn is_in_charge(&self) -> bool {
        self.trial.is_some() || self.settled.has_enough
    }

    /// Notes that threads were added with no trial, so nothing shows that they raise throughput.
    pub(super) fn start_over(&mut self) {
        *self = Search::default();
        self.restart_measurement();
    }

    /// Notes that a resize may have moved the limit in the middle of a measurement.
    pub(super) fn interrupt(&mut self) {
        self.window = Window::default();
        self.trial = None;
        self.pause = None;
    }

    /// Drops what was measured during a stall. If a trial was on, returns the limit from before it.
    pub(super) fn abandon_trial(&mut self) -> Option<usize> {
        self.restart_measurement();
        let trial = self.trial.take()?;
        self.settle(trial.baseline_limit as f64, &trial.baseline);
        self.settled.is_final = !trial.is_larger;
        Some(trial.baseline_limit)
    }

    /// Measures nothing until a change of the limit has taken hold.
    fn restart_measurement(&mut self) {
        self.window = Window::default();
        self.pause.get_or_insert_default();
    }

    /// Adds a sample to the window, and returns that once it is long enough.
    fn measure(&mut self, sample: &Sample) -> Option<Window> {
        if sample.is_quiet() {
            return None;
        }
        self.window.add(sample);
        // Windows begin and end as tasks finish, so that they hold whole waves.
        if sample.completed == 0 {
            return None;
        }
        let window = &self.window;
        if let Some(pause) = self.pause {
            let is_over = window.elapsed >= pause
                || (window.elapsed >= REST && !self.settled.has_same_work(window));
            if is_over && sample.busy <= sample.limit.min(window.completed as usize) {
                self.window = Window::default();
                self.pause = None;
            }
            return None;
        }
        let is_precise = window.completed >= MIN_TASKS && window.error() <= MAX_ERROR;
        let is_complete = window.elapsed >= MIN_WINDOW
            && window.completed as f64 >= TASKS_PER_THREAD * window.busy()
            && (is_precise || window.elapsed >= SLOW_WINDOW);
        is_complete.then(|| mem::take(&mut self.window))
    }

    /// Starts a trial of more or fewer threads, if either could be better than the size in `window`.
    fn choose_trial(
        &mut self,
        window: Window,
        sample: &Sample,
        pace: &Pace,
    ) -> Option<(f64, Reason)> {
        let can_grow =
            window.has_backlog() && sample.limit < sample.max && !window.is_all_computing();
        let can_shrink = !is_near_min(window.busy(), sample);
        let quickest = self.quickest.or(pace.best).unwrap_or_default();
        let is_slowed = window.task_time() > quickest * SLOWED_FACTOR;
        // With no backlog, a trial makes tasks wait that need not. So it takes a reason.
        let may_have_excess = window.has_backlog()
            || window.cpus_are_full()
            || ((is_slowed || sample.cpu_share.is_none())
                && !(self.settled.is_final && self.settled.has_same_work(&window)));
        self.settled.has_enough &= window.has_backlog() || may_have_excess;
        // Threads that no trial has confirmed may be what slows the tasks.
        let is_suspect = self.settled.threads == 0.0 && pace.is_slowed(window.task_time());
        if can_grow && !(can_shrink && (self.settled.has_enough || is_suspect)) {
            let threads = self.start_trial(window.busy() * STEP, window, sample);
            Some((threads, Reason::TryMore))
        } else if can_shrink && may_have_excess {
            let threads = self.start_trial(window.busy() / STEP, window, sample);
            Some((threads, Reason::TryFewer))
        } else {
            None
        }
    }

    /// Remembers what to compare the next measurement with, and returns `threads`.
    fn start_trial(&mut self, threads: f64, baseline: Window, sample: &Sample) -> f64 {
        self.trial = Some(Trial {
            is_larger: threads > baseline.busy(),
            baseline,
            baseline_limit: sample.limit,
        });
        threads
    }

    /// Ends a trial with its `result`, and either starts the next or settles.
    fn judge(&mut self, trial: Trial, result: Window, sample: &Sample) -> (f64, Reason) {
        let (small, large) = if trial.is_larger {
            (trial.baseline, result)
        } else {
            (result, trial.baseline)
        };
        // Busy threads count and not limits, which a light load or a refusal leaves unreached.
        let few = small.busy();
        let many = large.busy();
        // Doubt counts for more threads while there is CPU time to spare, and else against.
        let doubt = 1.0 + small.error().hypot(large.error());
        let bias = if small.cpus_are_free() && trial.is_larger {
            doubt * doubt
        } else if small.cpus_are_free() {
            doubt
        } else {
            1.0 / doubt
        };
        let hardly_useful = if small.cpus_are_full() {
            HARDLY_USEFUL_ON_FULL_CPUS
        } else {
            HARDLY_USEFUL
        };
        // `useful` is how many threads would give the larger size's throughput at the smaller one's pace.
        let gain = large.throughput() / small.throughput() * bias;
        let useful = (few * gain).max(few).min(many);
        if small.is_all_computing() {
            // Any gain was taken from other threads or processes, and that race has no end.
            if is_near_min(few, sample) || few < sample.cpus as f64 * STEP {
                return (self.settle(few, &small), Reason::Settled);
            }
            let threads = self.start_trial(few / STEP, small, sample);
            return (threads, Reason::FewerSufficed);
        }
        if many < few * MIN_STEP {
            return (self.settle(useful * HEADROOM, &large), Reason::Settled);
        }

        // `share` is the part of the extra threads that raised the throughput.
        let share = (useful - few) / (many - few);
        let can_grow = large.has_backlog()
            && !large.is_all_computing()
            && many * MIN_STEP <= sample.max as f64;
        let threads = if share >= MOSTLY_USEFUL && can_grow {
            let threads = self.start_trial(useful * STEP, large, sample);
            return (threads, Reason::MoreHelped);
        } else if share >= hardly_useful {
            self.settle(useful * HEADROOM, &large)
        } else if is_near_min(few, sample) {
            self.settle(few, &small)
        } else if trial.is_larger {
            self.settle(few * HEADROOM, &small)
        } else {
            let threads = self.start_trial(few / STEP, small, sample);
            return (threads, Reason::FewerSufficed);
        };
        self.settled.is_final = share >= MOSTLY_USEFUL && self.pause >= Some(REST);
        (threads, Reason::Settled)
    }

    /// Starts a rest at `threads`, which is a long one if the last search ended the same way.
    fn settle(&mut self, threads: f64, window: &Window) -> f64 {
        let is_confirmed =
            is_same(threads, self.settled.threads) && self.settled.has_same_work(window);
        self.pause = Some(if is_confirmed {
            REST.max(window.elapsed * REST_IN_WINDOWS)
        } else {
            SHORT_REST
        });
        self.settled = Settled {
            threads,
            task_time: window.task_time(),
            has_enough: window.has_backlog(),
            is_final: false,
        };
        threads
    }
}

/// Whether a trial of fewer threads would be too small a step to measure.
fn is_near_min(threads: f64, sample: &Sample) -> bool {
    threads < sample.min as f64 * MIN_STEP
}

fn is_same(a: f64, b: f64) -> bool {
    a.max(b) <= a.min(b) * SAME_RESULT
}
