//! The steps that wait for a time: scheduled tasks, and waiters under `RejectionPolicy::Wait`.

use super::autosize::Autosizing;
use super::{Action, Actions, Scheduler};
use crate::error::{RejectReason, Rejected};
use crate::raw_task::{Header, TaskRef};
use crate::util::{DeadlineQueue, Seq, Timestamp};

/// How many timers one step handles, so that many at once do not hold the lock for long.
const MAX_DUE_PER_STEP: usize = 256;

/// The scheduler's deadlines. Equal ones keep the order of their numbers.
pub(super) type Timers<T> = DeadlineQueue<Seq, T>;

impl<T> Timers<T> {
    /// Adds a deadline, and has the timer thread wake in time for it.
    pub(super) fn set(&mut self, at: Timestamp, seq: Seq, entry: T, out: &mut Actions) {
        if at < self.next_deadline() {
            out.push(Action::ArmTimer(at));
        }
        self.insert((at, seq), entry);
    }

    /// Removes a deadline before its time, and lets the timer thread go if that was the last.
    pub(super) fn cancel(&mut self, at: Timestamp, seq: Seq, out: &mut Actions) -> Option<T> {
        let entry = self.remove((at, seq))?;
        if self.next_deadline() == Timestamp::NEVER {
            out.push(Action::RecheckTimer);
        }
        Some(entry)
    }
}

impl Scheduler {
    pub(super) fn schedule(&mut self, task: TaskRef, due: Timestamp, now: Timestamp) {
        // A task that is already due needs no timer, but must not overtake earlier ones.
        if due <= now && self.tick(now) > due {
            return self.place_last(task);
        }
        let seq = self.assign_seq(&task);
        self.scheduled.set(due, seq, task, &mut self.actions);
    }

    /// Takes out a task that is waiting for its time.
    pub(super) fn unschedule(&mut self, task: &Header) -> Option<TaskRef> {
        if !task.is_scheduled() {
            return None;
        }
        self.scheduled
            .cancel(task.ready_at(), task.seq(), &mut self.actions)
    }

    /// Handles the first timers that are due, and returns the time of the next one.
    pub(crate) fn tick(&mut self, now: Timestamp) -> Timestamp {
        self.queue.set_time(now);
        for _ in 0..MAX_DUE_PER_STEP {
            if let Some(task) = self.scheduled.pop_due(now) {
                self.place_last(task);
            } else if let Some(task) = self.pop_expired_waiter(now) {
                self.actions.abort(task, self.rejection(RejectReason::Full));
            } else {
                break;
            }
        }
        self.next_deadline()
    }

    pub(super) fn next_deadline(&self) -> Timestamp {
        let give_up = self.wait_limits.next_deadline();
        self.scheduled.next_deadline().min(give_up)
    }

    /// Refuses every task that depends on the timer, whose thread could not start.
    pub(crate) fn reject_timers(&mut self, rejected: &Rejected) {
        if self.autosizing != Autosizing::Off {
            self.autosizing = Autosizing::Failed;
        }
        self.stall_watch.on_timer_failure();
        while let Some(task) = self.scheduled.pop_due(Timestamp::NEVER) {
            self.actions.abort(task, rejected.clone());
        }
        while let Some(task) = self.pop_expired_waiter(Timestamp::NEVER) {
            self.actions.abort(task, rejected.clone());
        }
    }

    fn pop_expired_waiter(&mut self, now: Timestamp) -> Option<TaskRef> {
        let seq = self.wait_limits.pop_due(now)?;
        self.remove_failed_waiter(seq)?.task().cloned()
    }
}
