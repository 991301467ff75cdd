//! What the controller is told about the pool, and sums of that over time.

use std::time::Duration;

/// The share of all CPU time from which the CPUs count as full. The system takes some too.
const FULL_CPUS: f64 = 0.85;
/// The share of the busy workers that must be runnable for the work to count as pure computing. A
/// thread that computes still waits for a lock or a page now and then.
const ALL_RUNNABLE: f64 = 0.9;
/// The share below which they count as free. Above it, other processes may be using the rest.
const FREE_CPUS: f64 = 0.3;

/// The pool as it is now, and what has happened since the sample before.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) elapsed: Duration,
    pub(super) completed: u64,
    /// The total run time of the completed tasks.
    pub(super) run_time: Duration,
    /// The share of all CPU time that the process used, if the system tells.
    pub(super) cpu_share: Option<f64>,
    /// How many busy workers are on a CPU or waiting for one, if the system tells and there is a
    /// backlog. Unlike the CPU time, this holds under a quota and beside other processes.
    pub(super) runnable: Option<f64>,
    pub(super) cpus: usize,
    /// Whether a task is waiting for a thread, or has been refused for lack of one.
    pub(super) has_backlog: bool,
    pub(super) busy: usize,
    pub(super) limit: usize,
    pub(super) min: usize,
    pub(super) max: usize,
}

impl Sample {
    /// Whether the core workers are enough, so that the limit makes no difference.
    pub(super) fn is_quiet(&self) -> bool {
        !self.has_backlog && self.busy <= self.min
    }

    /// The pool as it would be without `workers` that are lost to long-lived tasks.
    pub(super) fn without(&self, workers: usize) -> Sample {
        Sample {
            busy: self.busy.saturating_sub(workers),
            limit: self.limit.saturating_sub(workers),
            max: self.max.saturating_sub(workers),
            ..*self
        }
    }
}

/// A sum of samples. Its averages are weighted by time, as a sample can be late.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub(super) elapsed: Duration,
    pub(super) completed: u64,
    run_time: Duration,
    backlog_time: Duration,
    busy_seconds: f64,
    cpu_seconds: f64,
    /// Sums over the samples that tell of runnable workers: those, the busy ones, and the CPUs.
    runnable: f64,
    runnable_of: f64,
    runnable_on: f64,
    task_times: Scatter,
    rates: Scatter,
}

impl Window {
    pub(super) fn add(&mut self, sample: &Sample) {
        let seconds = sample.elapsed.as_secs_f64();
        self.elapsed += sample.elapsed;
        self.completed += sample.completed;
        self.run_time += sample.run_time;
        self.backlog_time += sample.elapsed * u32::from(sample.has_backlog);
        self.busy_seconds += sample.busy as f64 * seconds;
        self.cpu_seconds += sample.cpu_share.unwrap_or(0.0) * seconds;
        if let Some(runnable) = sample.runnable {
            self.runnable += runnable;
            self.runnable_of += sample.busy as f64;
            self.runnable_on += sample.cpus as f64;
        }
        let completed = sample.completed as f64;
        self.rates.add(completed, seconds);
        self.task_times
            .add(sample.run_time.as_secs_f64(), completed);
    }

    /// The relative standard error of the throughput. Tasks of unequal length make both the run
    /// times and the rate scatter. Either alone is harmless: an unfair lock scatters only the run
    /// times, and tasks that finish in waves only the rate.
    pub(super) fn error(&self) -> f64 {
        self.task_times.error().min(self.rates.error())
    }

    pub(super) fn throughput(&self) -> f64 {
        self.completed as f64 / self.elapsed.as_secs_f64()
    }

    pub(super) fn busy(&self) -> f64 {
        self.busy_seconds / self.elapsed.as_secs_f64()
    }

    pub(super) fn task_time(&self) -> Duration {
        self.run_time.div_f64(self.completed.max(1) as f64)
    }

    /// Whether there was a backlog for most of the time.
    pub(super) fn has_backlog(&self) -> bool {
        self.backlog_time > self.elapsed / 2
    }

    pub(super) fn cpus_are_free(&self) -> bool {
        self.cpu_seconds < FREE_CPUS * self.elapsed.as_secs_f64() && !self.is_computing()
    }

    pub(super) fn cpus_are_full(&self) -> bool {
        self.cpu_seconds > FULL_CPUS * self.elapsed.as_secs_f64() || self.is_all_computing()
    }

    /// Whether the workers compute on all the CPUs, as far as the system tells.
    pub(super) fn is_computing(&self) -> bool {
        if self.runnable_on > 0.0 {
            self.workers_fill_cpus()
        } else {
            self.cpus_are_full()
        }
    }

    /// Whether the workers are known to leave a CPU unused.
    pub(super) fn is_blocked(&self) -> bool {
        self.runnable_on > 0.0 && !self.workers_fill_cpus()
    }

    /// Whether more workers could only take CPU time from other threads and processes.
    pub(super) fn is_all_computing(&self) -> bool {
        self.workers_fill_cpus() && self.runnable >= ALL_RUNNABLE * self.runnable_of
    }

    fn workers_fill_cpus(&self) -> bool {
        self.runnable > FULL_CPUS * self.runnable_on
    }
}

/// How much a ratio varies from one sample to the next. A slow trend hardly counts.
#[derive(Clone, Copy, Debug, Default)]
struct Scatter {
    last: Option<(f64, f64)>,
    variance_sum: f64,
    pairs: u32,
    amount: f64,
    weight: f64,
}

impl Scatter {
    /// Adds the ratio of `amount` to `weight`.
    fn add(&mut self, amount: f64, weight: f64) {
        if weight == 0.0 {
            return;
        }
        self.amount += amount;
        self.weight += weight;
        let ratio = amount / weight;
        if let Some((last_ratio, last_weight)) = self.last.replace((ratio, weight)) {
            self.variance_sum += (ratio - last_ratio).powi(2) / (1.0 / weight + 1.0 / last_weight);
            self.pairs += 1;
        }
    }

    /// The relative standard error of the overall ratio.
    fn error(&self) -> f64 {
        let variance = self.variance_sum / f64::from(self.pairs.max(1));
        (variance * self.weight).sqrt() / self.amount.max(f64::EPSILON)
    }
}
