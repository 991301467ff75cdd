//! All spinning: watching for something for a moment, instead of parking at once.
//!
//! A worker watches for its next task, a caller's `poll` for its outcome, and the thread of a lease
//! or a stream for its caller. Nothing here orders memory. Every value is only a hint, since whoever
//! finds nothing looks again under a lock before it parks.

use std::cell::Cell;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{hint, mem};

use crate::config::CPUS;
use crate::util::sync::thread;
use crate::util::{Clock, TaskId, Timestamp, nanos};

/// The spin of a pool's thread. Parking and waking cost about `limit`, so a miss at most doubles the
/// cost. `busy` covers a task's way from a busy caller, so one worker can serve a steady flow without
/// switching to the other searchers. On a busy machine one yield can use up the limit, and that time
/// has cost this thread nothing, hence `min_yields`.
const WORKER: Spin = Spin {
    busy: Duration::from_micros(4),
    limit: Duration::from_micros(40),
    min_yields: 10,
};

/// The spin of a caller's `poll` (P2). Parking and waking a tokio worker cost about half of `limit`.
const CALLER: Spin = Spin {
    busy: Duration::from_nanos(1_500),
    limit: Duration::from_micros(30),
    min_yields: 0,
};

/// A worker that has run this many tasks without a search has been behind, and yields at once. If it
/// took each new task the moment it came, it would only fight a busy submitter for the lock.
const LONG_RUN: u32 = 16;

/// A task that comes this soon after the last, the wake-up included, is a sign that a search
/// would have caught it.
const NEAR_MISS: u64 = nanos(Duration::from_micros(200));

/// A task that takes longer would often outlast a caller's spin.
const SHORT_TASK: u64 = nanos(Duration::from_micros(20));

/// Beside a task that takes this long, one more system call costs nothing.
const LONG_TASK: u64 = nanos(Duration::from_micros(200));

/// Callers act only after this many tasks in a row were long, or were short and left their worker
/// idle.
const STREAK: i32 = 4;

/// Each miss doubles the number of a caller's spins that are skipped, up to this. Misses then cost
/// each task about 30 ns.
const MAX_SKIPS: u32 = 1024;

/// How long to watch for something.
#[derive(Clone, Copy)]
struct Spin {
    /// The thread keeps its CPU for this long. Then it yields between looks, since the thread that
    /// it waits for may need that CPU.
    busy: Duration,
    limit: Duration,
    /// The spin goes on past its limit until it has yielded this often.
    min_yields: u32,
}

impl Spin {
    /// Watches for `is_found`. Returns whether it came, and how long that took.
    fn until(self, mut is_found: impl FnMut() -> bool) -> (bool, Duration) {
        let (clock, mut waited, mut yields) = (Clock::default(), Duration::ZERO, 0);
        let start = clock.now();
        while !is_found() {
            if waited >= self.limit && yields >= self.min_yields {
                return (false, waited);
            } else if waited < self.busy && *CPUS > 1 {
                hint::spin_loop();
            } else {
                thread::yield_now();
                yields += 1;
            }
            waited = clock.now().since(start);
        }
        (true, waited)
    }
}

/// Spins once, on a pool's thread that expects to hear from a caller soon.
pub(super) fn spin_for_caller(is_found: impl FnMut() -> bool) {
    WORKER.until(is_found);
}

/// Decides whether one worker searches for its next task before it parks.
#[derive(Default)]
pub(crate) struct WorkerSpin {
    /// When the present search ends, if there is to be one.
    until: Option<Timestamp>,
    tasks_since_search: u32,
}

impl WorkerSpin {
    /// Plans a search if the task that has just ended came only a short time after the last.
    #[inline]
    pub(crate) fn after_task(&mut self, gap_nanos: u64, now: Timestamp) {
        self.tasks_since_search = self.tasks_since_search.saturating_add(1);
        self.until = (gap_nanos < NEAR_MISS).then(|| now.plus(WORKER.limit));
    }

    /// Plans a search. If another worker has taken the task that woke this one, tasks come quickly.
    pub(crate) fn after_park(&mut self, now: Timestamp) {
        self.until = Some(now.plus(WORKER.limit));
    }

    /// Makes the search that is planned, if any, and returns whether it found a task.
    pub(crate) fn search(&mut self, clock: &Clock, has_work: impl FnMut() -> bool) -> bool {
        let mut spin = WORKER;
        if mem::take(&mut self.tasks_since_search) >= LONG_RUN {
            spin.busy = Duration::ZERO;
        }
        self.until.is_some_and(|until| {
            spin.limit = until.since(clock.now());
            spin.until(has_work).0
        })
    }
}

thread_local! {
    /// The last task that this thread submitted, if an idle worker was there for it. Only that one
    /// is waited for, so a caller does not wait for each task of a batch.
    static CANDIDATE: Cell<Option<TaskId>> = const { Cell::new(None) };
}

/// Decides what a caller does to get its task done sooner on a lightly loaded pool.
///
/// If tasks are short, the caller's `poll` spins for the outcome. If they are long, the caller only
/// yields the CPU once.
#[derive(Default)]
pub(crate) struct PollSpin {
    /// Short tasks count this up, and long ones count it down.
    streak: AtomicI32,
    skips_left: AtomicU32,
    skips_after_miss: AtomicU32,
}

impl PollSpin {
    #[inline]
    pub(crate) fn after_submit(&self, task: TaskId, has_idle_worker: bool) {
        let streak = has_idle_worker.then(|| self.streak.load(Relaxed));
        CANDIDATE.set((streak == Some(STREAK)).then_some(task));
        if streak == Some(-STREAK) {
            self.yield_to_worker();
        }
    }

    #[inline]
    pub(crate) fn after_task(&self, run_nanos: u64, is_worker_idle: bool) {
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
    pub(crate) fn wait_for(&self, task: TaskId, is_finished: impl Fn() -> bool) -> Duration {
        if CANDIDATE.get() != Some(task) {
            return Duration::ZERO;
        }
        CANDIDATE.set(None);
        self.wait(is_finished)
    }

    /// Waits for `is_finished`, unless recent waits have missed. Returns how long it waited.
    pub(crate) fn wait(&self, is_finished: impl Fn() -> bool) -> Duration {
        if self.take_skip() {
            return Duration::ZERO;
        }
        let (_, waited) = CALLER.until(is_finished);
        self.record(waited, CALLER.limit);
        waited
    }

    /// The idle worker is often on this very CPU, since it has just woken this thread. It would
    /// start only once this thread parks. If its task blocks, this thread is back at once.
    fn yield_to_worker(&self) {
        if !self.take_skip() {
            let clock = Clock::default();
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
            let misses = waited.div_duration_f32(CALLER.limit) as u32;
            let skips = skips.saturating_mul(2).max(misses).min(MAX_SKIPS);
            self.skips_left.store(skips, Relaxed);
            self.skips_after_miss.store(skips, Relaxed);
        } else if skips > 0 {
            self.skips_after_miss.store(skips / 2, Relaxed);
        }
    }
}
