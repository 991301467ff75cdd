//! The steps by which tasks come in: at once, or when they are due.

use super::autosize::Autosizing;
use super::queue::Cap;
use super::timers::TimerEntry;
use super::waiters::Waiter;
use super::workers::Handoff;
use super::{Action, External, Scheduler};
use crate::config::MAX_THREADS;
use crate::error::{AbortReason, RejectReason, Rejected};
use crate::task::{OnShutdown, TaskOptions, TaskRef};
use crate::util::{Seq, Timestamp};

/// How many timers one step handles, so that many at once do not hold the lock for long.
const TIMER_BATCH: usize = 256;

/// When a task is to be queued.
#[derive(Clone, Copy)]
pub(crate) enum When {
    Now(OnFull),
    /// At this time, and then even past the queue's bound.
    At(Timestamp),
    /// Like `At`, for a follow-up to work that the pool has accepted. It may outlive a shutdown.
    Again(Timestamp),
}

/// What happens to a task if the pool is full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnFull {
    Reject,
    /// The scheduler rejects it, and the executor then applies the rejection policy.
    Policy,
    /// It has a permit, so there is room for it.
    UsePermit,
    WaitUntil(Timestamp),
    Evict,
    RunExternal(External),
}

#[must_use]
pub(crate) enum AdmitResult {
    /// The scheduler has the task, or an action ends it.
    Done,
    /// The submitter must start the worker whose first task has this number.
    StartWorker(Seq),
    /// The submitter must get the task run, and then call `end_external`.
    RunExternal(TaskRef, External),
    Rejected(RejectedTask),
}

/// A task that was refused, and has no outcome yet.
#[must_use]
pub(crate) struct RejectedTask {
    pub(crate) task: TaskRef,
    pub(crate) rejected: Rejected,
}

impl Scheduler {
    #[inline]
    pub(crate) fn admit(&mut self, task: TaskRef, when: When, now: Timestamp) -> AdmitResult {
        let header = task.header();
        self.queue.prepare_for(header.options());
        self.queue.set_time(now);
        // A shortcut for the usual case, since every instruction here is under the lock.
        if matches!(when, When::Now(on_full) if on_full != OnFull::UsePermit)
            && self.queues_any_task()
            && !header.is_aborted()
        {
            self.assign_seq(&task);
            self.queue.push(task);
            return AdmitResult::Done;
        }
        self.admit_any(task, when, now)
    }

    /// Whether a new task gets a queue slot, whatever its options, and needs no new worker.
    #[inline]
    fn queues_any_task(&self) -> bool {
        let limits = &self.workers.limits;
        self.lifecycle.is_running()
            && self.workers.len() >= limits.max
            && self.waiters.is_empty()
            && self
                .queue
                .has_slot_for_any(self.cleanups + self.permits, limits.queue.capacity())
    }

    #[inline(never)]
    fn admit_any(&mut self, task: TaskRef, when: When, now: Timestamp) -> AdmitResult {
        let has_permit = matches!(when, When::Now(OnFull::UsePermit));

        if has_permit {
            self.release_permit(task.header().options());
        }
        if self.autosizing == Autosizing::Failed {
            self.autosizing = Autosizing::Off;
        }
        // Whoever aborted the task may have looked for it already, and found nothing (I7).
        if task.header().is_aborted() {
            return AdmitResult::Done;
        }
        match when {
            When::Again(_) if !self.lifecycle.is_running() && !self.outlives_shutdown(&task) => {
                self.actions.abort(task, AbortReason::SHUTDOWN);
            }
            When::Now(_) | When::At(_)
                if !self.lifecycle.is_running()
                    && !self.accepts_after_shutdown(&task, when, now) =>
            {
                return self.reject(task, RejectReason::Shutdown);
            }
            When::At(due) | When::Again(due) => self.schedule(task, due, now),
            When::Now(_) if has_permit || self.has_room(task.header().options()) => {
                self.assign_seq(&task);
                let first = self.place(task, has_permit);
                return first.map_or(AdmitResult::Done, AdmitResult::StartWorker);
            }
            When::Now(on_full) => return self.admit_when_full(task, on_full),
        }
        AdmitResult::Done
    }

    fn accepts_after_shutdown(&self, task: &TaskRef, when: When, now: Timestamp) -> bool {
        let (header, is_draining) = (task.header(), self.lifecycle.honours_waiters());
        match when {
            When::Now(on_full) => {
                is_draining && (header.is_follow_up() || on_full == OnFull::UsePermit)
            }
            When::At(due) | When::Again(due) => {
                let is_due = due <= now && header.on_shutdown() != OnShutdown::Cancel;
                is_draining && header.is_follow_up() && (is_due || self.outlives_shutdown(task))
            }
        }
    }

    fn reject(&self, task: TaskRef, reason: RejectReason) -> AdmitResult {
        let rejected = self.rejection(reason);
        AdmitResult::Rejected(RejectedTask { task, rejected })
    }

    #[inline]
    pub(super) fn has_room(&self, options: &TaskOptions) -> bool {
        self.queue
            .has_room(options, self.capacity().room(self.permits))
    }

    fn admit_when_full(&mut self, task: TaskRef, on_full: OnFull) -> AdmitResult {
        self.note_full();
        let (limits, unserved) = (self.limits(), self.unserved());
        let threads = self.workers.len().max(limits.max) + self.lifecycle.overflow_threads();
        match on_full {
            OnFull::WaitUntil(until) if self.may_wait() => {
                let seq = self.assign_seq(&task);
                self.add_waiter(seq, Waiter::Task { task, until });
            }
            OnFull::Evict => match self.queue.evict_for(task.header(), unserved) {
                Some(victim) => {
                    self.assign_seq(&task);
                    self.place_and_start(task);
                    self.actions.abort(victim, AbortReason::DISCARDED);
                }
                None => self.actions.abort(task, AbortReason::DISCARDED),
            },
            OnFull::RunExternal(kind)
                if (kind == External::Caller || threads < MAX_THREADS)
                    && self.queue.try_claim(&task, Cap::Enforce) =>
            {
                self.lifecycle.begin_external(kind);
                return AdmitResult::RunExternal(task, kind);
            }
            _ => return self.reject(task, RejectReason::Full),
        }
        AdmitResult::Done
    }

    /// Queues an accepted task that has its number. Returns that if it gets a new worker instead.
    #[inline]
    fn place(&mut self, task: TaskRef, past_bound: bool) -> Option<Seq> {
        let (seq, capacity) = (task.header().seq(), self.capacity());
        let may_take_slot = || {
            self.queue
                .may_take_slot(task.header().options(), capacity.room(0))
        };
        if capacity.needs_new_worker(may_take_slot) && self.queue.try_claim(&task, Cap::Enforce) {
            let first = Handoff { task, past_bound };
            self.workers.add(Some(first), &mut self.actions);
            return Some(seq);
        }
        self.queue.push(task);
        None
    }

    /// Places a task, and leaves the start of any new worker to an action.
    pub(super) fn place_and_start(&mut self, task: TaskRef) {
        let past_bound = task.header().is_scheduled();
        if let Some(first) = self.place(task, past_bound) {
            self.actions.push(Action::StartWorker(Some(first)));
        }
    }

    // Timers.

    fn schedule(&mut self, task: TaskRef, due: Timestamp, now: Timestamp) {
        // A task that is already due needs no timer, but must not overtake earlier ones.
        if due <= now && self.tick(now) > due {
            return self.place_due(task);
        }
        let seq = self.assign_seq(&task);
        self.timers
            .insert(due, seq, TimerEntry::Start(task), &mut self.actions);
    }

    pub(super) fn place_due(&mut self, task: TaskRef) {
        self.assign_seq(&task);
        self.place_and_start(task);
    }

    /// Handles the first timers that are due, and returns the time of the next one.
    pub(crate) fn tick(&mut self, now: Timestamp) -> Timestamp {
        self.queue.set_time(now);
        for _ in 0..TIMER_BATCH {
            match self.timers.pop_due(now) {
                Some((_, TimerEntry::Start(task))) => self.place_due(task),
                Some((seq, TimerEntry::GiveUp)) => {
                    if let Some(task) = self.remove_waiting_task(seq) {
                        self.actions.abort(task, self.rejection(RejectReason::Full));
                    }
                }
                None => break,
            }
        }
        self.timers.next_deadline()
    }

    /// Refuses every task that depends on the timer, whose thread could not start.
    pub(crate) fn reject_timers(&mut self, rejected: &Rejected) {
        if self.autosizing == Autosizing::On {
            self.autosizing = Autosizing::Failed;
        }
        while self.timers.next_deadline() != Timestamp::NEVER {
            let task = match self.timers.pop_due(Timestamp::NEVER) {
                Some((_, TimerEntry::Start(task))) => Some(task),
                waiter => waiter.and_then(|(seq, _)| self.remove_waiting_task(seq)),
            };
            if let Some(task) = task {
                self.actions.abort(task, rejected.clone());
            }
        }
    }
}
