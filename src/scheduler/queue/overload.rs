//! When `Order::Adaptive` turns to the newest task.
//!
//! A standing queue is no sign of overload, as long as its tasks are answered in time. So the order
//! turns only when first in, first out is seen to fail: tasks keep starting, and yet callers keep
//! giving up. Starving the oldest causes failures of its own, so the order turns back after a while,
//! and the evidence must be gathered again.
//!
//! While tasks start faster than they come, the backlog is being served, and the oldest go first even
//! during a turn. The turn ends if that empties the queue.
//!
//! A limit on the wait alone, such as `max_queue_wait`, is no evidence. It wastes no work, and no
//! order gets more tasks started within it than first in, first out does.
//!
//! If a fixed set of callers tries again after each failure, the newest-first order only makes more
//! of them fail. That shows as a backlog which a turn does not shorten. The turn is then called off,
//! unless first in, first out was wasting most of the threads' time on callers who had left.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use super::ordered::SortKey;
use crate::raw_task::Header;
use crate::util::Timestamp;

/// A backlog that is younger than this is a burst.
const BURST: Duration = Duration::from_millis(100);
/// A failure outweighs this many starts. A few callers leave at any load, and that is no evidence.
const STARTS_PER_FAILURE: u32 = 8;
/// The order turns at this much evidence, which takes about ten failures.
const ENOUGH_EVIDENCE: u32 = 8 * STARTS_PER_FAILURE;
/// How many starts the newest go first for. Gathering the evidence again then wastes 1% of them.
const TURN_LENGTH: usize = 1024;
/// The pool is catching up once its starts have outnumbered the arrivals by this many. Under an
/// overload that seldom happens by chance.
const CATCHING_UP: usize = 8;
/// A larger surplus is forgotten, so that a few arrivals in a row end the catching up.
const MAX_SURPLUS: usize = 12;
/// A turn is judged after each so many starts. Each costs a fixed set of callers one more failure.
const TRIAL_LENGTH: usize = 16;
/// Backlogs that differ by less than this are the same. A few callers are always between two tasks.
const SAME_BACKLOG: usize = 4;
/// The count of `waste` from which most starts are wasted. It is kept below twice this.
const MOSTLY_WASTE: u32 = 32;
/// A task that has waited this many times as long as any that gave up has a caller who can wait.
const PATIENT_FACTOR: u32 = 2;
/// A keyed task needs this many times the last wasted run time, since run times vary.
const RUN_TIME_MARGIN: u32 = 2;

#[derive(Default)]
pub(super) struct Overload {
    /// Since when there has been a task or a waiter without a break.
    backlog_since: Timestamp,
    last_start: Timestamp,
    evidence: u32,
    /// Set by a start. While every worker is stuck, all tasks fail in any order.
    counts_failure: bool,
    /// Rises by two for a task that ran in vain, and falls by one for a start of the oldest.
    waste: u32,
    /// How long the last such task ran.
    wasted_run_time: Duration,
    /// The longest backlog since tasks began to fail.
    peak: usize,
    /// The backlog at which a turn did not help. None is tried until the backlog changes.
    futile_at: Option<usize>,
    /// The tasks and waiters that have come since the last start.
    arrivals: isize,
    /// By how many the starts have lately outnumbered the arrivals.
    surplus: usize,
    /// How many more starts the newest go first for.
    turn_left: usize,
    /// The longest that a task has waited before it failed, in this turn and the run-up to it.
    longest_failed_wait: Duration,
    /// How many of the newest have started since any other task did.
    newest_in_a_row: u32,
    /// The tasks and the waiters that others of their serial key wait behind, or have waited behind
    /// others. They are never the newest, so they would never start.
    pub(super) keyed_tasks: BTreeSet<SortKey>,
    pub(super) keyed_waiters: BTreeSet<SortKey>,
}

impl Overload {
    /// Notes that a task or a waiter has come, and there was none before it.
    pub(super) fn on_new_backlog(&mut self, now: Timestamp) {
        if now.since(self.last_start) >= BURST || self.is_catching_up() {
            self.end_turn();
        }
        self.backlog_since = now;
    }

    /// Counts tasks or waiters that have come. A waiter that becomes a task counts only once.
    pub(super) fn count_arrivals(&mut self, count: isize) {
        self.arrivals += count;
    }

    /// Notes that a task has started, with `backlog` tasks and waiters left.
    pub(super) fn on_start(&mut self, now: Timestamp, was_newest: bool, backlog: usize) {
        self.last_start = now;
        self.counts_failure = true;
        self.newest_in_a_row = if was_newest {
            self.newest_in_a_row + 1
        } else {
            0
        };
        let surplus = (self.surplus + 1).saturating_add_signed(-mem::take(&mut self.arrivals));
        self.surplus = surplus.min(MAX_SURPLUS);
        self.peak = self.peak.max(backlog);
        self.futile_at
            .take_if(|at| at.abs_diff(backlog) >= SAME_BACKLOG);
        if self.turn_left == 0 {
            self.waste = self.waste.saturating_sub(1);
        } else if self.turn_left % TRIAL_LENGTH == 1 && self.is_futile(backlog) {
            self.futile_at = Some(backlog);
            self.turn_left = 1;
        }
        match (self.turn_left, self.evidence) {
            (0, 0) => {
                self.peak = backlog;
                self.longest_failed_wait = Duration::ZERO;
            }
            (0, _) => self.evidence -= 1,
            (1, _) => {
                // An overload that has lasted this long has probably not ended just now.
                self.end_turn();
                self.evidence = ENOUGH_EVIDENCE / 2;
            }
            _ => self.turn_left -= 1,
        }
    }

    /// Notes that a task ran although its caller had left, or was about to.
    pub(super) fn on_waste(&mut self, run_time: Duration) {
        self.wasted_run_time = run_time;
        self.waste = (self.waste + 2).min(2 * MOSTLY_WASTE);
    }

    fn is_futile(&self, backlog: usize) -> bool {
        self.waste < MOSTLY_WASTE && backlog + SAME_BACKLOG > self.peak
    }

    /// Notes that a task was given up after it had `waited`. The wait is `None` if it is not known
    /// when the caller left.
    pub(super) fn on_failure(
        &mut self,
        now: Timestamp,
        waited: Option<Duration>,
        is_evidence: bool,
    ) {
        self.longest_failed_wait = self.longest_failed_wait.max(waited.unwrap_or_default());
        if self.turn_left == 0
            && is_evidence
            && self.counts_failure
            && now.since(self.backlog_since) >= BURST
        {
            self.evidence = ENOUGH_EVIDENCE.min(self.evidence + STARTS_PER_FAILURE);
            self.counts_failure = false;
            let was_futile = self.futile_at.is_some() && self.waste < MOSTLY_WASTE;
            if self.evidence == ENOUGH_EVIDENCE && !was_futile {
                self.turn_left = TURN_LENGTH;
            }
        }
    }

    fn is_catching_up(&self) -> bool {
        self.surplus >= CATCHING_UP
    }

    pub(super) fn is_turned(&self) -> bool {
        self.turn_left > 0
    }

    pub(super) fn is_newest_first(&self) -> bool {
        self.is_turned() && !self.is_catching_up()
    }

    /// While the newest go first, every second start goes to an older or keyed task.
    pub(super) fn is_others_turn(&self) -> bool {
        self.turn_left > 0 && self.newest_in_a_row > 0
    }

    /// Whether the oldest task should have such a start. A task whose caller has left seldom does,
    /// since no one is helped by it.
    pub(super) fn owes_start(&self, waited: Duration, is_abandoned: bool) -> bool {
        waited > self.longest_failed_wait.saturating_mul(PATIENT_FACTOR)
            && (!is_abandoned || self.newest_in_a_row >= STARTS_PER_FAILURE)
    }

    /// Whether a keyed task is too close to its timeout to be started. A key cannot put its newest
    /// task first, so one that gets more tasks than it can run would start each of them too late.
    pub(super) fn is_too_late(&self, task: &Header, now: Timestamp) -> bool {
        let needed = self.wasted_run_time.saturating_mul(RUN_TIME_MARGIN);
        self.turn_left > 0
            && task.options().serial_key().is_some()
            && task.expires_at().since(now) < needed.min(now.since(task.ready_at()))
    }

    fn end_turn(&mut self) {
        self.turn_left = 0;
        self.evidence = 0;
        self.newest_in_a_row = 0;
        self.longest_failed_wait = Duration::ZERO;
        self.keyed_tasks.clear();
        self.keyed_waiters.clear();
    }
}
