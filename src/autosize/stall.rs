//! Notices that tasks wait while none finishes, which leaves no throughput to steer by.

use std::time::Duration;

use super::sample::{Sample, Window};

/// How long no task may finish. Seven doublings, from 1 thread to over 100, take 1.4 s.
const PATIENCE: Duration = Duration::from_millis(200);
/// Where tasks are known to be slow, a stall must outlast this many of them. They vary, and a
/// trial of twice the threads can make each take twice as long.
const PATIENCE_IN_TASKS: u32 = 4;
/// How much of the longest task time is kept at each sample in which tasks finish. It takes
/// many short tasks to show that the long ones are gone.
const TASK_TIME_KEPT: f64 = 0.97;
/// The most that one sample adds to a stall. A later one means that the whole process stood still.
const MAX_SAMPLE_TIME: Duration = Duration::from_millis(50);
/// With full CPUs, a stall adds one thread for this many of them. One free thread is enough for
/// short tasks, and each one more slows the computations.
const CPUS_PER_ADDED_THREAD: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Stall {
    /// The time since a task finished or threads were added.
    window: Window,
    /// How often threads have been added since a task finished.
    additions: u32,
    /// About the longest time that tasks have taken lately.
    task_time: Duration,
}

impl Stall {
    /// Returns how many threads the pool should have, if it has stalled.
    pub(super) fn check(&mut self, sample: &Sample) -> Option<usize> {
        if sample.completed > 0 {
            let mean = sample.run_time.div_f64(sample.completed as f64);
            self.task_time = mean.max(self.task_time.mul_f64(TASK_TIME_KEPT));
        }
        if sample.completed > 0 || (!sample.has_backlog && sample.busy < sample.limit) {
            self.window = Window::default();
            self.additions = 0;
            return None;
        }
        let elapsed = sample.elapsed.min(MAX_SAMPLE_TIME);
        self.window.add(&Sample { elapsed, ..*sample });

        // Blocked threads cost little, so they double. Threads that compute slow each other, so
        // the waits must grow fast enough for long computations to finish.
        let is_computing = self.window.cpus_are_full();
        let patience = match self.additions {
            0 => PATIENCE.max(self.task_time * PATIENCE_IN_TASKS),
            additions if is_computing => PATIENCE * additions.saturating_add(1).saturating_pow(2),
            _ => PATIENCE,
        };
        if !sample.has_backlog || self.window.elapsed < patience {
            return None;
        }
        self.window = Window::default();
        self.additions = self.additions.saturating_add(1);
        let added = if is_computing {
            sample.cpus.div_ceil(CPUS_PER_ADDED_THREAD)
        } else {
            sample.busy
        };
        Some(sample.busy + added)
    }
}
