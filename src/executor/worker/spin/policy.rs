//! When to spin, and for how long. Everything here is a pure function of what a thread has seen.

use std::time::Duration;

use super::PoolLoad;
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

/// A caller's watch. Parking and waking a tokio worker cost about half of `limit`.
pub(super) const CALLER: Spin = Spin {
    busy: Duration::from_nanos(1_500),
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

/// Each miss doubles the number of a caller's spins that are skipped, up to this. Misses then cost
/// each task about 30 ns.
const MAX_SKIPS: u32 = 1024;

/// With this many tasks outstanding, callers do better to park and be woken in batches.
const MAX_WATCHED: usize = 16;

/// A watch yields the CPU only with this many tasks outstanding or fewer. With more, the runtime has
/// work of its own to do.
const MAX_YIELDING: usize = 3;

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
pub(super) fn should_watch(streak: i32, load: PoolLoad) -> bool {
    streak == STREAK && load.outstanding < MAX_WATCHED
}

pub(super) fn may_yield(load: PoolLoad) -> bool {
    load.outstanding <= MAX_YIELDING
}

/// What a caller that has watched for so long does before it asks for another poll.
pub(super) fn next_watch_move(waited: Duration, may_yield: bool, is_resting: bool) -> Move {
    if is_resting || waited >= CALLER.limit {
        Move::GiveUp
    } else if may_yield && waited >= CALLER.busy {
        Move::Yield
    } else {
        Move::KeepCpu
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

/// How many of a caller's spins to skip after a miss, given how many were skipped after the last.
pub(super) fn next_skips(skips: u32, is_miss: bool) -> u32 {
    if is_miss {
        (2 * skips).clamp(1, MAX_SKIPS)
    } else {
        skips / 2
    }
}
