//! A short wait in `poll` for a task that is about to finish.
//!
//! If `poll` returns `Pending`, its tokio worker parks and has to be woken again, which costs more
//! than a short task does. So on a lightly loaded pool of short tasks, a caller first watches for
//! the outcome for a moment. Nothing here orders memory: every value is only a hint.

use std::cell::Cell;
use std::hint;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::util::sync::thread;
use crate::util::{Clock, TaskId};

/// The longest wait (P2). Parking and waking a tokio worker cost about half of this.
const MAX_WAIT: Duration = Duration::from_micros(30);

/// After this, the caller yields the CPU between looks, since the worker may need it.
const BUSY_WAIT: Duration = Duration::from_nanos(1_500);

/// A task that takes longer would often outlast the wait.
const SHORT_TASK: Duration = Duration::from_micros(20);

/// Callers wait only after this many short tasks in a row have each left their worker idle.
const STREAK: u32 = 4;

/// Each miss doubles the number of waits that are skipped, up to this. Misses then cost each task
/// about 30 ns.
const MAX_SKIPS: u32 = 1024;

thread_local! {
    /// The last task that this thread submitted, if an idle worker was there for it. Only that one
    /// is waited for, so a caller does not wait for each task of a batch.
    static CANDIDATE: Cell<Option<TaskId>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(crate) struct PollSpin {
    streak: AtomicU32,
    skips_left: AtomicU32,
    skips_after_miss: AtomicU32,
}

impl PollSpin {
    #[inline]
    pub(super) fn after_submit(&self, task: TaskId, has_idle_worker: bool) {
        let is_likely = has_idle_worker && self.streak.load(Relaxed) >= STREAK;
        CANDIDATE.set(is_likely.then_some(task));
    }

    #[inline]
    pub(super) fn after_task(&self, run_time: Duration, is_worker_idle: bool) {
        let streak = self.streak.load(Relaxed);
        let is_light = is_worker_idle && run_time < SHORT_TASK;
        let next = if is_light { STREAK.min(streak + 1) } else { 0 };
        // A steady load writes nothing, so every CPU keeps its copy of this cache line.
        if next != streak {
            self.streak.store(next, Relaxed);
        }
    }

    /// [`wait`](Self::wait), if `task` is the one that this thread expects to finish soon.
    pub(super) fn wait_for(
        &self,
        task: TaskId,
        clock: &Clock,
        is_finished: impl Fn() -> bool,
    ) -> Duration {
        if CANDIDATE.get() != Some(task) {
            return Duration::ZERO;
        }
        CANDIDATE.set(None);
        self.wait(clock, is_finished)
    }

    /// Waits for `is_finished`, unless recent waits have missed. Returns how long it waited.
    pub(crate) fn wait(&self, clock: &Clock, is_finished: impl Fn() -> bool) -> Duration {
        if let Some(left) = self.skips_left.load(Relaxed).checked_sub(1) {
            self.skips_left.store(left, Relaxed);
            return Duration::ZERO;
        }
        let (start, skips) = (clock.now(), self.skips_after_miss.load(Relaxed));
        let mut waited = Duration::ZERO;
        while !is_finished() {
            if waited >= MAX_WAIT {
                self.skips_left.store(skips, Relaxed);
                self.skips_after_miss
                    .store((2 * skips).clamp(1, MAX_SKIPS), Relaxed);
                return waited;
            } else if waited < BUSY_WAIT {
                hint::spin_loop();
            } else {
                thread::yield_now();
            }
            waited = clock.now().since(start);
        }
        if skips > 0 {
            self.skips_after_miss.store(skips / 2, Relaxed);
        }
        waited
    }
}
