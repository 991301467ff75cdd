//! What the controller is told about the pool, and sums of that over time.

use std::time::Duration;

/// What a cut leaves of the threads. A throughput that falls to this share is clearly lower.
pub(super) const THREE_QUARTERS: f64 = 0.75;
/// Fewer tasks than this say nothing about the next ones.
pub(super) const MIN_TASKS: f64 = 16.0;

pub(super) fn three_quarters_of(threads: usize) -> usize {
    (threads as f64 * THREE_QUARTERS) as usize
}

/// The pool as it is now, and what has happened since the sample before.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) elapsed: Duration,
    pub(super) finished: Finished,
    /// How many workers are on a CPU or waiting for one. Unlike the CPU time, this holds under
    /// a quota and beside other processes. It is 0 if the system does not tell.
    pub(super) runnable: f64,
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

    pub(super) fn leaves_a_cpu_unused(&self) -> bool {
        self.runnable < self.cpus as f64
    }
}

/// Some tasks that have finished.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Finished {
    pub(super) count: f64,
    /// The sum of the base-2 logarithms of their run times in nanoseconds.
    pub(super) log_times: f64,
}

impl Finished {
    pub(super) fn any(&self) -> bool {
        self.count > 0.0
    }

    /// Makes these tasks count for less.
    pub(super) fn scale(&mut self, factor: f64) {
        self.count *= factor;
        self.log_times *= factor;
    }

    pub(super) fn add(&mut self, more: Finished) {
        self.count += more.count;
        self.log_times += more.log_times;
    }

    /// The geometric mean of the run times, which a few slow tasks hardly move.
    pub(super) fn typical_time(&self) -> Duration {
        let nanos = (self.log_times / self.count.max(f64::MIN_POSITIVE)).exp2();
        Duration::from_nanos(nanos as u64)
    }

    /// Whether these tasks would lower the throughput even on twice the threads.
    pub(super) fn is_much_slower_than(&self, usual_time: Duration) -> bool {
        self.typical_time().mul_f64(THREE_QUARTERS) > 2 * usual_time
    }
}

/// What happened between two times at which the controller could double the limit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Step {
    pub(super) elapsed: Duration,
    pub(super) finished: Finished,
    /// The workers that were busy at the end.
    pub(super) threads: usize,
}

impl Step {
    pub(super) fn add(&mut self, sample: &Sample) {
        self.elapsed += sample.elapsed;
        self.finished.add(sample.finished);
        self.threads = sample.busy;
    }

    pub(super) fn shows_throughput(&self) -> bool {
        self.finished.count >= MIN_TASKS && self.finished.typical_time() < self.elapsed
    }

    /// Tasks a second.
    pub(super) fn rate(&self) -> f64 {
        self.finished.count / self.elapsed.as_secs_f64()
    }
}
