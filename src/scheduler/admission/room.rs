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
}

/// What is left for one more task.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// Idle workers that no task is waiting for, and workers that could still be started.
    pub(super) spare_workers: usize,
    pub(super) free_slots: usize,
    /// See [`Capacity::unserved`].
    pub(super) unserved: usize,
}

impl Room {
    #[inline]
    pub(super) fn exists(self) -> bool {
        self.spare_workers > 0 || self.free_slots > 0
    }
}

impl Capacity<'_> {
    /// The runnable tasks that no idle worker is there for.
    #[inline]
    pub(super) fn unserved(&self) -> usize {
        self.runnable.saturating_sub(self.available)
    }

    /// The tasks that take a queue slot. One that an idle worker is about to take does not (P5).
    #[inline]
    pub(super) fn slots_taken(&self) -> usize {
        self.held + self.unserved()
    }

    #[inline]
    pub(super) fn has_idle_worker(&self) -> bool {
        self.available > self.runnable
    }

    /// The room that is left once some is set aside for each permit (I5).
    #[inline]
    pub(super) fn room(&self, permits: usize) -> Room {
        let unstarted = self.thread_limit.saturating_sub(self.threads);
        let workers = self.available.saturating_sub(self.runnable) + unstarted;
        let slots = self
            .limits
            .queue
            .capacity()
            .saturating_sub(self.slots_taken());
        Room {
            spare_workers: workers.saturating_sub(permits),
            free_slots: slots.saturating_sub(permits.saturating_sub(workers)),
            unserved: self.unserved(),
        }
    }

    /// Whether an accepted task should get a new worker, if it may start. Otherwise it is queued.
    #[inline]
    pub(super) fn needs_new_worker(&self, may_take_slot: impl FnOnce() -> bool) -> bool {
        let may_grow = self.threads < self.thread_limit && !self.has_idle_worker();
        self.threads < self.limits.core.max(1)
            || (may_grow && (self.limits.growth != Growth::QueueFirst || !may_take_slot()))
    }

    /// How many workers to start for tasks that are already queued.
    pub(super) fn missing_workers(&self) -> usize {
        let target = match self.limits.growth {
            Growth::QueueFirst => self.limits.core.max(1),
            Growth::ThreadsFirst | Growth::Auto => self.thread_limit,
        };
        self.unserved().min(target.saturating_sub(self.threads))
    }
}
