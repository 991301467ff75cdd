//! When to spin, and for how long. Everything here is a pure function of what a thread has seen.

use std::time::Duration;

use crate::util::nanos;

/// The spin of a pool's thread. Parking and waking cost about `limit`, so a miss at most doubles the
/// cost. `busy` covers a task's way from a busy caller, so one worker can serve a steady flow without
/// switching to the other searchers. A yield that lets other threads work costs this thread nothing,
/// so those do not use up the spin, hence `min_yields`.
pub(super) const WORKER: Spin = Spin {
    busy: Duration::from_micros(4),
    limit: Duration::from_micros(40),
    min_yields: 10,
};

/// A caller's watch. Parking and waking a tokio worker cost about half of `limit`. It never yields the
/// CPU: that gained at some numbers of callers and lost as much at others.
pub(super) const CALLER: Spin = Spin {
    busy: Duration::MAX,
    limit: Duration::from_micros(40),
    min_yields: 0,
};

/// What a submitter does for a long task: it yields once, so that an idle worker can start.
pub(super) const SUBMITTER: Spin = Spin {
    busy: Duration::ZERO,
    limit: Duration::ZERO,
    min_yields: 1,
};

/// A yield that takes this long has given a whole time slice to another thread. Linux's shortest
/// slice is 700 µs.
const SLOW_YIELD: Duration = Duration::from_micros(700);

/// Each slow yield makes the next rest this many times longer, so five reach the longest.
const REST_GROWTH: u32 = 4;

/// Each quick yield shortens the next rest by this fraction. About this many quick yields save as
/// much time as one slow yield loses.
const REST_DECAY: u32 = 256;

/// On CPUs that stay full, trying a yield this seldom loses under 1% of the time.
const MAX_REST: Duration = Duration::from_secs(1);

/// A worker that has run this many tasks without a search has been behind, and yields at once. If it
/// took each new task the moment it came, it would only fight a busy submitter for the lock.
pub(super) const LONG_RUN: u32 = 16;

/// A task that comes this soon after the last, the wake-up included, is a sign that a search
/// would have caught it.
pub(super) const NEAR_MISS: u64 = nanos(Duration::from_micros(200));

/// A task that takes longer would often outlast a caller's spin.
const SHORT_TASK: u64 = nanos(Duration::from_micros(20));

/// Beside a task that takes this long, one more system call costs nothing.
pub(super) const LONG_TASK: Duration = Duration::from_micros(200);

/// Callers act only after this many tasks in a row were long, or were short.
pub(super) const STREAK: i32 = 4;

/// This many misses in a row are put down to chance. A caller that parks is often woken on the
/// worker's CPU, where it misses again, so skipping at once would cause the next miss.
const FREE_MISSES: u32 = 3;

/// Each further miss doubles the number of a caller's spins that are skipped, up to this. Misses
/// then cost each task about 40 ns.
const MAX_SKIPS: u32 = 1024;

/// With this many tasks outstanding, callers do better to park and be woken in batches.
const MAX_WATCHED: usize = 16;

/// Each poll of a watch looks for the outcome for this long. Every further poll makes tokio wake
/// another of its workers, which costs about as much and may take the CPU from the task.
const LOOK: Duration = Duration::from_micros(3);

/// Polls wait for `LOOK` only after this many watches in a row came from the same one or two callers.
/// Shorter runs happen by chance among many callers, where one that waits would keep the others off its thread.
const WATCHES_BEFORE_LOOKING: u32 = 4;

/// How long to watch for something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spin {
    /// The thread keeps its CPU for this long. Then it yields between looks, since the thread that
    /// it waits for may need that CPU.
    pub(super) busy: Duration,
    pub(super) limit: Duration,
    /// The spin goes on past its limit until it has yielded this often.
    pub(super) min_yields: u32,
}

/// What a thread has seen since it began to spin.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub(super) waited: Duration,
    pub(super) yields: u32,
    pub(super) cpus: usize,
    /// Whether spinning is at rest, because a slow yield has shown that the CPUs are full.
    pub(super) is_resting: bool,
}

/// What a thread does after a look that found nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Move {
    KeepCpu,
    Yield,
    GiveUp,
}

impl Spin {
    pub(super) fn next_move(self, seen: Seen) -> Move {
        if seen.is_resting || (seen.waited >= self.limit && seen.yields >= self.min_yields) {
            Move::GiveUp
        } else if seen.waited < self.busy && seen.cpus > 1 {
            Move::KeepCpu
        } else {
            Move::Yield
        }
    }
}

/// Whether the caller of a new task should watch for its outcome.
pub(super) fn should_watch(streak: i32, outstanding: usize) -> bool {
    streak == STREAK && outstanding < MAX_WATCHED
}

/// The callers that began a thread's last watches. They show whether the thread has few or many.
#[derive(Clone, Copy)]
pub(super) struct Watchers<Id> {
    last: Id,
    /// The caller before `last`. Two callers often share a thread, and both gain by looking.
    other: Id,
    /// How many watches those two have begun since a third caller's.
    streak: u32,
}

impl<Id: Copy + PartialEq> Watchers<Id> {
    pub(super) const fn new(nobody: Id) -> Self {
        Watchers {
            last: nobody,
            other: nobody,
            streak: 0,
        }
    }

    /// The state once `caller` has begun a watch.
    pub(super) fn after(mut self, caller: Id) -> Self {
        let is_known = caller == self.last || caller == self.other;
        self.streak = if is_known {
            self.streak.saturating_add(1)
        } else {
            0
        };
        if caller != self.last {
            self.other = self.last;
            self.last = caller;
        }
        self
    }

    /// How long each poll of the last watch looks for the outcome. That holds up the thread's other
    /// tasks, so it needs a thread with few callers, and a runtime with other workers.
    pub(super) fn look(self, runtime_workers: usize) -> Duration {
        if runtime_workers > 1 && self.streak >= WATCHES_BEFORE_LOOKING {
            LOOK
        } else {
            Duration::ZERO
        }
    }
}

/// Whether a yield has lost time to a thread that fills a CPU. `stalled_for` is how long the thing
/// that this thread serves had made no progress when the yield returned.
///
/// A searching worker is also kept off the CPU by the pool's other workers and their callers. That
/// costs nothing while those are finishing tasks. A saturated server has gaps of several hundred
/// microseconds between two tasks, and resting for those would cost it a third of its requests.
pub(super) fn is_slow_yield(took: Duration, stalled_for: Duration) -> bool {
    took.min(stalled_for) >= SLOW_YIELD
}

/// The length of a rest from all spinning, after one more yield. `lost` is how long that took, if
/// it was slow.
///
/// An idle machine has a slow yield now and then, so the first rest is only as long as that yield.
/// On full CPUs the next one soon follows, and the rests grow.
pub(super) fn next_rest(rest: Duration, lost: Option<Duration>) -> Duration {
    match lost {
        Some(lost) => (rest * REST_GROWTH).max(lost).min(MAX_REST),
        None if rest < SLOW_YIELD => Duration::ZERO,
        None => rest - rest / REST_DECAY,
    }
}

/// The streak after one more task. Short tasks count it up, and long ones count it down.
pub(super) fn next_streak(streak: i32, run_nanos: u64) -> i32 {
    if run_nanos < SHORT_TASK {
        (streak + 1).clamp(1, STREAK)
    } else if run_nanos >= nanos(LONG_TASK) {
        (streak - 1).clamp(-STREAK, -1)
    } else {
        0
    }
}

/// How many of a caller's spins to skip after so many misses in a row.
pub(super) fn skips_after(misses: u32) -> u32 {
    match misses.checked_sub(FREE_MISSES + 1) {
        None => 0,
        Some(doublings) => 1 << doublings.min(MAX_SKIPS.ilog2()),
    }
}
