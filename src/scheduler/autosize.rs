//! The scheduler's side of `Growth::Auto`: when the controller must run, and the limit that it sets.

use std::time::Duration;

use super::{Action, Scheduler};
use crate::config::Growth;
use crate::util::Timestamp;

/// How often the timer thread looks whether it must still stand by.
const STANDBY: Duration = Duration::from_millis(250);

/// Whether the controller is running.
#[derive(Clone, Copy, PartialEq, Default)]
pub(super) enum Autosizing {
    #[default]
    Off,
    /// A worker is busy, so the timer thread stays until this time. If that worker blocks and the
    /// system then refuses threads for a while, no other thread would be left to try again.
    Standby(Timestamp),
    On,
    /// The timer thread could not start. The next task that is submitted or finishes tries again.
    Failed,
}

/// What the controller needs to know of the scheduler.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    /// The bounds of the limit.
    pub(crate) min: usize,
    pub(crate) max: usize,
    pub(crate) limit: usize,
    /// Whether the pool has `Growth::Auto`, and room between the bounds.
    pub(crate) is_adjustable: bool,
    pub(crate) threads: usize,
    pub(crate) busy: usize,
    /// Runnable tasks that have no worker, and waiters that another worker would let in.
    pub(crate) backlog: usize,
    /// How often a task has found the pool full so far.
    pub(crate) times_full: u64,
}

impl Scheduler {
    /// Counts a task or a caller that has found the pool full.
    pub(super) fn note_full(&mut self) {
        self.times_full += 1;
        self.start_autosizing_if_needed(true);
    }

    /// Has the controller started once there is more work than the core workers can take.
    #[inline]
    pub(super) fn start_autosizing_if_needed(&mut self, was_full: bool) {
        if !self.is_adjustable() || matches!(self.autosizing, Autosizing::On | Autosizing::Failed) {
            return;
        }
        if was_full || self.needs_autosizing() {
            self.autosizing = Autosizing::On;
            self.actions.push(Action::StartAutosizing);
        } else if self.autosizing == Autosizing::Off && self.workers.busy() > 0 {
            let until = self.queue.now().plus(STANDBY);
            self.autosizing = Autosizing::Standby(until);
            self.actions.push(Action::ArmTimer(until));
        }
    }

    /// Ends a standby whose time is up, and returns when to call this again. If a worker is still
    /// busy, the step begins the next.
    pub(crate) fn end_standby(&mut self, now: Timestamp) -> Timestamp {
        match self.autosizing {
            Autosizing::Standby(until) if now < until => return until,
            Autosizing::Standby(_) => self.autosizing = Autosizing::Off,
            _ => {}
        }
        Timestamp::NEVER
    }

    pub(super) fn retry_autosizing(&mut self) {
        if self.autosizing == Autosizing::Failed {
            self.autosizing = Autosizing::Off;
        }
    }

    fn is_adjustable(&self) -> bool {
        let limits = &self.workers.limits;
        limits.growth == Growth::Auto && limits.core.max(1) < limits.max
    }

    fn needs_autosizing(&self) -> bool {
        let load = self.load();
        load.backlog > 0 || load.busy > load.min
    }

    /// Lets the controller stop, unless it is still needed. Returns whether it may.
    pub(crate) fn try_stop_autosizing(&mut self) -> bool {
        let may_stop = !self.is_adjustable() || !self.needs_autosizing();
        if may_stop {
            self.autosizing = Autosizing::Off;
        }
        may_stop
    }

    pub(crate) fn load(&self) -> Load {
        let lacks_workers = self.workers.available() <= self.runnable();
        Load {
            min: self.limits().core.max(1),
            max: self.limits().max,
            limit: self.workers.limit(),
            is_adjustable: self.is_adjustable(),
            threads: self.workers.len(),
            busy: self.workers.busy(),
            backlog: self.unserved() + if lacks_workers { self.waiters.len() } else { 0 },
            times_full: self.times_full,
        }
    }

    /// Sets how many workers there may be, within the core size and the maximum. Workers start for
    /// a backlog, and those above the limit exit as soon as they are free.
    pub(crate) fn set_thread_limit(&mut self, limit: usize) {
        self.workers.auto_limit = limit;
        self.adjust_workers();
    }
}
