//! The formulas that choose between a new thread, the queue and a refusal.

use crate::config::{Growth, Limits};

/// The counts that decide whether a task fits, as they stand during one step.
pub(super) struct Capacity<'a> {
    pub(super) limits: &'a Limits,
    pub(super) thread_limit: usize,
    pub(super) threads: usize,
    /// Idle workers that may take a task.
    pub(super) available: usize,
    /// Queued tasks that may start now.
    pub(super) runnable: usize,
    /// Tasks that take a slot but cannot start: those that the queue is holding back, and those
    /// that have ended but whose captures are still to be dropped.
    pub(super) held: usize,
    pub(super) permits: usize,
}

impl Capacity<'_> {
    /// The tasks that take a queue slot. One that an idle worker is about to take does not (P5).
    pub(super) fn backlog(&self) -> usize {
        self.held + self.runnable.saturating_sub(self.available)
    }

    /// How many more runnable tasks the queue and the idle workers can take.
    pub(super) fn vacancies(&self) -> usize {
        let slots = self.limits.queue.capacity().saturating_sub(self.held);
        let places = slots.saturating_add(self.available);
        places.saturating_sub(self.runnable)
    }

    /// Whether one more task fits, leaving room for every permit (I5). A task that may not start
    /// yet needs a queue slot, since a worker is of no use to it.
    #[inline]
    pub(super) fn has_room(&self, would_run: bool) -> bool {
        let unstarted = self.thread_limit.saturating_sub(self.threads);
        self.vacancies().saturating_add(unstarted) > self.permits
            && (would_run || self.backlog() < self.limits.queue.capacity())
    }

    /// Whether an accepted, runnable task should get a new worker. Otherwise it is queued.
    #[inline]
    pub(super) fn needs_new_worker(&self) -> bool {
        let wants_thread = match self.limits.growth {
            Growth::QueueFirst => self.vacancies() == 0,
            Growth::ThreadsFirst | Growth::Auto => self.runnable >= self.available,
        };
        self.threads < self.limits.core.max(1) || (wants_thread && self.threads < self.thread_limit)
    }

    /// How many workers to start for tasks that are already queued.
    pub(super) fn missing_workers(&self) -> usize {
        let target = match self.limits.growth {
            Growth::QueueFirst => self.limits.core.max(1),
            Growth::ThreadsFirst | Growth::Auto => self.thread_limit,
        };
        let unserved = self.runnable.saturating_sub(self.available);
        unserved.min(target.saturating_sub(self.threads))
    }
}
