//! Chooses the thread limit. It is a pure function of the samples: no clock, lock or thread.
//!
//! The controller measures throughput, tries twice or half the threads, and measures again. The
//! two results tell how many threads are *useful*: how many would reach the larger size's
//! throughput at the smaller size's pace. If most of the extra threads were useful it doubles
//! again, and if hardly any were it halves again. Otherwise it settles somewhat above the useful
//! number, rests, and checks with another trial. A [`Stall`] overrides all this.

use std::mem;
use std::time::Duration;

use super::sample::{Sample, Window};
use super::stall::Stall;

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
/// `HARDLY_USEFUL` on full CPUs, where a real gain is rare. A gain is not ruled out, because it may be other
/// parts of the process that fill them.
const HARDLY_USEFUL_ON_FULL_CPUS: f64 = 0.35;

/// The shortest measurement. It spans several time slices, and eight trials fit in half a second.
const MIN_WINDOW: Duration = Duration::from_millis(40);
/// A measurement needs this many tasks for each busy thread, since they tend to finish in waves.
const TASKS_PER_THREAD: f64 = 2.0;
/// A measurement needs this many tasks in all, so that one more or less matters little.
const MIN_TASKS: u64 = 32;
/// With tasks of unequal length, a measurement goes on until its error is well under `HARDLY_USEFUL`.
const MAX_ERROR: f64 = 0.06;
/// After this long a measurement does without `MIN_TASKS` and `MAX_ERROR`, or slow tasks would hold it up for minutes.
const SLOW_WINDOW: Duration = Duration::from_millis(600);

/// The time between trials. A change of work must be noticed, and followed, within three seconds.
const REST: Duration = Duration::from_secs(1);
/// The rest after a new result, which may be noise, or a change of work in the middle of a trial.
const SHORT_REST: Duration = Duration::from_millis(100);
/// A rest lasts at least this many measurements, so that slow trials cost no more than quick ones.
const REST_IN_WINDOWS: u32 = 8;
/// Limits or task times within this factor of each other count as the same result.
const SAME_RESULT: f64 = 1.4;

/// Why the limit moves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    TryMore,
    TryFewer,
    MoreHelped,
    FewerSufficed,
    Settled,
    Stalled,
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
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Decision {
    pub(super) limit: usize,
    pub(super) reason: Reason,
}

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
pub(super) struct Controller {
    stall: Stall,
    window: Window,
    /// Set while nothing is measured: for so long, and until the last change has taken hold.
    pause: Option<Duration>,
    trial: Option<Trial>,
    settled: Settled,
    bounds: (usize, usize),
}

impl Controller {
    /// Takes the next sample, and returns the limit to set, if any.
    pub(super) fn update(&mut self, sample: &Sample) -> Option<Decision> {
        let bounds = (sample.min, sample.max);
        if mem::replace(&mut self.bounds, bounds) != bounds {
            // A resize may have moved the limit in the middle of a measurement.
            self.window = Window::default();
            self.trial = None;
            self.pause = None;
        }
        let (threads, reason) = match self.stall.check(sample) {
            Some(threads) => (self.end_stall(threads.max(sample.limit)), Reason::Stalled),
            None => {
                let window = self.measure(sample)?;
                match self.trial.take() {
                    Some(trial) => self.judge(trial, window, sample),
                    None => self.choose_trial(window, sample)?,
                }
            }
        };
        self.window = Window::default();
        self.pause.get_or_insert_default();
        let limit = (threads.round() as usize).clamp(sample.min, sample.max);
        Some(Decision { limit, reason })
    }

    /// Notes that tasks have finished while no samples were taken.
    pub(super) fn forget_stall(&mut self) {
        self.stall = Stall::default();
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
            if is_over && window.completed >= sample.busy as u64 {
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
    fn choose_trial(&mut self, window: Window, sample: &Sample) -> Option<(f64, Reason)> {
        let can_grow = window.has_backlog() && sample.limit < sample.max;
        let can_shrink = !is_near_min(window.busy(), sample);
        // With no backlog, a trial makes tasks wait that need not. So it takes a reason.
        let may_have_excess = window.has_backlog()
            || window.cpus_are_full()
            || !(self.settled.is_final && self.settled.has_same_work(&window));
        if can_grow && !(can_shrink && self.settled.has_enough) {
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
        let (few, many) = (small.busy(), large.busy());
        // Doubt counts for more threads while there is CPU time to spare, and else against.
        let doubt = 1.0 + small.error().hypot(large.error());
        let bias = if small.cpus_are_free() {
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
        if many < few * MIN_STEP {
            return (self.settle(useful * HEADROOM, &large), Reason::Settled);
        }

        // `share` is the part of the extra threads that raised the throughput.
        let share = (useful - few) / (many - few);
        let can_grow = large.has_backlog() && many * MIN_STEP <= sample.max as f64;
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

    /// Returns the limit that ends a stall, which is `threads` unless a trial has caused it.
    fn end_stall(&mut self, threads: usize) -> f64 {
        if let Some(trial) = self.trial.take().filter(|trial| !trial.is_larger) {
            let threads = self.settle(trial.baseline_limit as f64, &trial.baseline);
            self.settled.is_final = true;
            return threads;
        }
        // Nothing shows that the new threads raise throughput, so that is checked next.
        self.pause = None;
        self.settled = Settled {
            has_enough: true,
            ..Settled::default()
        };
        threads as f64
    }
}

/// Whether a trial of fewer threads would be too small a step to measure.
fn is_near_min(threads: f64, sample: &Sample) -> bool {
    threads < sample.min as f64 * MIN_STEP
}

fn is_same(a: f64, b: f64) -> bool {
    a.max(b) <= a.min(b) * SAME_RESULT
}
