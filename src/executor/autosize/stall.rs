//! Adds a few threads while tasks wait and none finishes.

use std::mem;
use std::time::Duration;

use super::sample::Sample;

/// How long no task may finish. It is far above a time slice, and short enough for a caller.
const PATIENCE: Duration = Duration::from_millis(200);
/// The most that one sample adds to a stall. A later one means that the whole process stood still.
const MAX_SAMPLE_TIME: Duration = Duration::from_millis(50);
/// With full CPUs, a stall adds one thread for this many of them. One free thread is enough for
/// short tasks, and each one more slows the computations.
const CPUS_PER_ADDED_THREAD: usize = 4;
/// If the workers are blocked, something that they call is probably down, and every new thread will
/// add to its load when it comes back. So a stall then adds one thread for this many.
const THREADS_PER_ADDED_THREAD: usize = 8;
/// The most threads that one such step adds. A flooded server answers so late that the stall goes on, and
/// steps that grew with the pool would outrun its answers for ever.
const MAX_ADDED_THREADS: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Stall {
    /// The time since a task finished.
    length: Duration,
    /// The time since a task finished or threads were added.
    waited: Duration,
    /// How often threads have been added since a task finished.
    additions: u32,
}

impl Stall {
    /// If the sample ends a stall for which threads were added, returns how long that lasted.
    pub(super) fn observe(&mut self, sample: &Sample) -> Option<Duration> {
        if sample.finished.any() || (!sample.has_backlog && sample.busy < sample.limit) {
            let ended = mem::take(self);
            return (ended.additions > 0).then_some(ended.length);
        }
        let elapsed = sample.elapsed.min(MAX_SAMPLE_TIME);
        self.length += elapsed;
        self.waited += elapsed;
        None
    }

    /// How many threads to add now, if the pool has stalled for long enough.
    pub(super) fn take_addition(&mut self, sample: &Sample) -> Option<usize> {
        let (patience, threads) = if sample.leaves_a_cpu_unused() {
            let threads = sample.busy.div_ceil(THREADS_PER_ADDED_THREAD);
            (PATIENCE, threads.min(MAX_ADDED_THREADS))
        } else {
            // Threads that compute slow each other, so the waits must grow fast enough for long
            // computations to finish.
            let per_cpu = (sample.runnable / sample.cpus as f64).ceil() as u32;
            let rounds = per_cpu.max(self.additions + 1).pow(2);
            (
                PATIENCE * rounds,
                sample.cpus.div_ceil(CPUS_PER_ADDED_THREAD),
            )
        };
        if !sample.has_backlog || self.waited < patience {
            return None;
        }
        self.waited = Duration::ZERO;
        self.additions += 1;
        Some(threads.max(1))
    }
}
