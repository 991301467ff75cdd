//! What a caller does to get its task done sooner on a lightly loaded pool.
//!
//! If `poll` returns `Pending`, its tokio worker parks and has to be woken again, which costs more
//! than a short task does. So a caller first watches for the outcome for a moment. Before a long
//! task it only yields the CPU once. Nothing here orders memory: every value is only a hint.

use std::cell::Cell;
use std::hint;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::util::sync::thread;
use crate::util::{Clock, TaskId, nanos};

/// The longest wait (P2). Parking and waking a tokio worker cost about half of this.
const MAX_WAIT: Duration = Duration::from_micros(30);

/// After this, the caller yields the CPU between looks, since the worker may need it.
const BUSY_WAIT: Duration = Duration::from_nanos(1_500);

/// A task that takes longer would often outlast the wait.
const SHORT_TASK: u64 = nanos(Duration::from_micros(20));

/// Beside a task that takes this long, one more system call costs nothing.
const LONG_TASK: u64 = nanos(Duration::from_micros(200));

/// Callers act only after this many tasks in a row were long, or were short and left their worker
/// idle.
const STREAK: i32 = 4;

/// Each miss doubles the number of tries that are skipped, up to this. Misses then cost each task
/// about 30 ns.
const MAX_SKIPS: u32 = 1024;

thread_local! {
    /// The last task that this thread submitted, if an idle worker was there for it. Only that one
    /// is waited for, so a caller does not wait for each task of a batch.
    static CANDIDATE: Cell<Option<TaskId>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(crate) struct PollSpin {
    /// It counts short tasks up, and long ones down.
    streak: AtomicI32,
    skips_left: AtomicU32,
    skips_after_miss: AtomicU32,
}

impl PollSpin {
    #[inline]
    pub(super) fn after_submit(&self, task: TaskId, has_idle_worker: bool, clock: &Clock) {
        let streak = if has_idle_worker {
            self.streak.load(Relaxed)
        } else {
            0
        };
        CANDIDATE.set((streak == STREAK).then_some(task));
        if streak == -STREAK {
            self.yield_to_worker(clock);
        }
    }

    #[inline]
    pub(super) fn after_task(&self, run_nanos: u64, is_worker_idle: bool) {
        let streak = self.streak.load(Relaxed);
        let next = match run_nanos {
            ..SHORT_TASK if is_worker_idle => (streak + 1).clamp(1, STREAK),
            LONG_TASK.. => (streak - 1).clamp(-STREAK, -1),
            _ => 0,
        };
        // A steady load writes nothing, so every CPU keeps its copy of this cache line.
        if next != streak {
            self.streak.store(next, Relaxed);
        }
    }

    /// [`wait`](Self::wait), if `task` is the one that this thread expects to finish soon.
    #[inline]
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
        if self.take_skip() {
            return Duration::ZERO;
        }
        let (start, mut waited) = (clock.now(), Duration::ZERO);
        while waited < MAX_WAIT && !is_finished() {
            if waited < BUSY_WAIT {
                hint::spin_loop();
            } else {
                thread::yield_now();
            }
            waited = clock.now().since(start);
        }
        self.record(waited, MAX_WAIT);
        waited
    }

    /// The idle worker is often on this very CPU, since it has just woken this thread. It would
    /// start only once this thread parks. If its task blocks, this thread is back at once.
    fn yield_to_worker(&self, clock: &Clock) {
        if !self.take_skip() {
            let start = clock.now();
            thread::yield_now();
            self.record(clock.now().since(start), Duration::from_nanos(LONG_TASK));
        }
    }

    /// Whether this try is to be skipped, after a miss.
    fn take_skip(&self) -> bool {
        let left = self.skips_left.load(Relaxed);
        if left > 0 {
            self.skips_left.store(left - 1, Relaxed);
        }
        left > 0
    }

    /// Having waited for `limit` is a miss.
    fn record(&self, waited: Duration, limit: Duration) {
        let skips = self.skips_after_miss.load(Relaxed);
        if waited >= limit {
            // A yield that gave the CPU away for long counts as that many misses.
            let misses =
                u32::try_from(waited.as_nanos() / MAX_WAIT.as_nanos()).unwrap_or(MAX_SKIPS);
            let skips = skips.saturating_mul(2).max(misses).min(MAX_SKIPS);
            self.skips_left.store(skips, Relaxed);
            self.skips_after_miss.store(skips, Relaxed);
        } else if skips > 0 {
            self.skips_after_miss.store(skips / 2, Relaxed);
        }
    }
}
