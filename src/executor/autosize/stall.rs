//! Notices that tasks wait while none finishes, which leaves no throughput to steer by.

use std::time::Duration;

use super::sample::{Sample, Window};

/// How long no task may finish. It is far above a time slice, and short enough for a caller.
const PATIENCE: Duration = Duration::from_millis(200);
/// Where tasks are known to be slow, a stall must outlast this many of them. They vary, and a
/// trial of twice the threads can make each take twice as long.
const PATIENCE_IN_TASKS: u32 = 4;
/// However slow the tasks are, blocked workers get one more after this long, for any quick task.
const MAX_PATIENCE: Duration = Duration::from_millis(800);
/// The most that one sample adds to a stall. A later one means that the whole process stood still.
const MAX_SAMPLE_TIME: Duration = Duration::from_millis(50);
/// With full CPUs, a stall adds one thread for this many of them. One free thread is enough for
/// short tasks, and each one more slows the computations.
const CPUS_PER_ADDED_THREAD: usize = 4;
/// If tasks used to finish, something that they call is probably down, and every new thread will
/// add to its load when it comes back. So a stall then adds one thread for this many.
const THREADS_PER_ADDED_THREAD: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Stall {
    /// The time since a task finished or threads were added.
    window: Window,
    /// The time since a task finished.
    length: Duration,
    /// How often threads have been added since a task finished.
    additions: u32,
}

/// The threads that a stall calls for.
pub(super) enum Addition {
    /// No task has ever finished, so nothing is known of the right size.
    Lasting(usize),
    /// The pool gives these back once tasks finish again.
    Temporary(usize),
    /// One temporary thread for any quick task. The running ones are slow, but not late.
    Spare,
}

impl Stall {
    /// Returns the threads to add, if the pool has stalled. Tasks have lately taken `task_time`.
    pub(super) fn check(
        &mut self,
        sample: &Sample,
        task_time: Option<Duration>,
    ) -> Option<Addition> {
        if sample.completed > 0 || (!sample.has_backlog && sample.busy < sample.limit) {
            *self = Stall::default();
            return None;
        }
        let elapsed = sample.elapsed.min(MAX_SAMPLE_TIME);
        self.window.add(&Sample { elapsed, ..*sample });
        self.length += elapsed;

        let is_computing = self.window.is_computing();
        let overdue_at = task_time.unwrap_or_default() * PATIENCE_IN_TASKS;
        let is_overdue = self.length >= overdue_at;
        let (patience, addition) = if is_computing {
            // Threads that compute slow each other, so the waits must grow fast enough for long
            // computations to finish.
            let rounds = self.additions.saturating_add(1).saturating_pow(2);
            let threads = sample.cpus.div_ceil(CPUS_PER_ADDED_THREAD);
            let patience = overdue_at.max(PATIENCE * rounds);
            (patience, Addition::Temporary(threads))
        } else if task_time.is_none() {
            (PATIENCE, Addition::Lasting(sample.busy))
        } else if is_overdue {
            let threads = sample.busy.div_ceil(THREADS_PER_ADDED_THREAD);
            (PATIENCE, Addition::Temporary(threads))
        } else if self.additions == 0 && sample.busy <= sample.limit {
            (MAX_PATIENCE, Addition::Spare)
        } else {
            return None;
        };
        if !sample.has_backlog || self.window.elapsed < patience {
            return None;
        }
        self.window = Window::default();
        self.additions = self.additions.saturating_add(1);
        Some(addition)
    }
}
