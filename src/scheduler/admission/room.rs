//! The formulas that choose between a new thread, the queue and a refusal.
//!
//! *Room* is anything that can take one more task: an idle worker, a thread that may still start,
//! or a free queue slot.

use crate::config::Growth;
use crate::raw_task::TaskOptions;
use crate::scheduler::Scheduler;

/// What is left for one more task.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// Idle workers that no task is waiting for, and workers that could still be started.
    pub(crate) spare_workers: usize,
    pub(crate) free_slots: usize,
    /// See [`Scheduler::unserved`].
    pub(crate) unserved: usize,
}

impl Scheduler {
    /// The runnable tasks that no idle worker is there for.
    pub(crate) fn unserved(&self) -> usize {
        self.runnable().saturating_sub(self.workers.available())
    }

    /// The tasks that take a queue slot. One that an idle worker is about to take does not (P5).
    /// One that has ended keeps its slot until a helper thread has dropped its captures.
    pub(crate) fn slots_taken(&self) -> usize {
        self.unserved() + self.queue.held() + self.cleanups
    }

    /// The tasks and callers that have to wait, for a worker or for room.
    pub(crate) fn backlog(&self) -> usize {
        self.slots_taken() + self.waiters.len()
    }

    /// Whether an idle worker is left once each runnable task has one.
    pub(crate) fn has_idle_worker(&self) -> bool {
        self.workers.available() > self.runnable()
    }

    /// The room that is left beside so many `runnable` tasks and `permits` (I5).
    #[inline]
    pub(super) fn room(&self, runnable: usize, permits: usize) -> Room {
        let idle = self.workers.available();
        let capacity = self.limits().queue.capacity();
        let unstarted = self.workers.limit().saturating_sub(self.workers.len());
        let unserved = runnable.saturating_sub(idle);
        let overhang = self.queue.overhang();
        let runnable = runnable.saturating_sub(overhang.runnable);
        let workers = idle.saturating_sub(runnable) + unstarted;
        let others = self.queue.held() - overhang.held + self.cleanups - overhang.cleanups;
        let slots = capacity.saturating_sub(runnable.saturating_sub(idle) + others);
        Room {
            spare_workers: workers.saturating_sub(permits),
            free_slots: slots.saturating_sub(permits.saturating_sub(workers)),
            unserved,
        }
    }

    /// Whether a newcomer fits, without taking the room of a permit or of an earlier waiter.
    pub(super) fn has_room(&self, options: &TaskOptions) -> bool {
        let room = self.room(self.runnable(), self.permits);
        self.queue.has_room(options, room)
    }

    /// Whether the queue has a slot for a task that has been accepted.
    pub(crate) fn has_slot_for(&self, options: &TaskOptions) -> bool {
        let room = self.room(self.runnable(), 0);
        self.queue.may_take_slot(options, room)
    }

    /// Whether an accepted task should get a new worker, if it may start. Otherwise it is queued.
    pub(super) fn needs_new_worker(&self, options: &TaskOptions) -> bool {
        let threads = self.workers.len();
        let limits = self.limits();
        let may_grow = threads < self.workers.limit() && !self.has_idle_worker();
        threads < limits.core.max(1)
            || (may_grow && (limits.growth != Growth::QueueFirst || !self.has_slot_for(options)))
    }

    /// How many workers to start for tasks that are already queued.
    pub(crate) fn missing_workers(&self) -> usize {
        let target = match self.limits().growth {
            Growth::QueueFirst => self.limits().core.max(1),
            Growth::ThreadsFirst | Growth::Auto => self.workers.limit(),
        };
        let unstarted = target.saturating_sub(self.workers.len());
        self.unserved().min(unstarted)
    }
}
