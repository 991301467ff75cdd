//! The steps by which tasks come in: at once, after waiting for room, or when they are due.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use super::autosize::Autosizing;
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

/// A caller's request for a permit.
#[derive(Default)]
pub(crate) struct Claim {
    /// The options of the task that will use it.
    pub(crate) options: Option<Arc<TaskOptions>>,
    pub(crate) is_follow_up: bool,
    /// Its number among the waiters, if it has had to wait.
    pub(crate) waiting: Option<Seq>,
}

#[must_use]
pub(crate) enum ReserveResult {
    Granted,
    Waiting(Seq),
    Rejected(Rejected),
}

impl Scheduler {
    #[inline]
    pub(crate) fn admit(&mut self, task: TaskRef, when: When, now: Timestamp) -> AdmitResult {
        let has_permit = matches!(when, When::Now(OnFull::UsePermit));
        if has_permit {
            self.release_permit();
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
            When::Now(_) if has_permit || self.has_room(self.queue.would_run(task.header())) => {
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

    /// Whether a newcomer fits. It never overtakes a waiter.
    #[inline]
    fn has_room(&self, would_run: bool) -> bool {
        self.waiters.is_empty() && self.capacity().has_room(would_run)
    }

    /// Whether there may be one more waiter. Clean-ups that the queue has no slot for count too.
    fn may_wait(&self) -> bool {
        let limits = self.limits();
        let past_bound = self
            .capacity()
            .backlog()
            .saturating_sub(limits.queue.capacity());
        self.waiters.len() + past_bound.min(self.cleanups) < limits.max_waiters
    }

    fn admit_when_full(&mut self, task: TaskRef, on_full: OnFull) -> AdmitResult {
        self.times_full += 1;
        self.start_autosizing_if_needed(true);
        let (limits, idle) = (self.limits(), self.workers.available());
        let threads = self.workers.len().max(limits.max) + self.lifecycle.overflow_threads();
        match on_full {
            OnFull::WaitUntil(until) if self.may_wait() => {
                let seq = self.assign_seq(&task);
                if until != Timestamp::NEVER {
                    self.timers
                        .insert(until, seq, TimerEntry::GiveUp, &mut self.actions);
                }
                let key = self.queue.sort_key(task.header().priority(), seq);
                self.waiters.insert(key, Waiter::Task { task, until });
            }
            OnFull::Evict => match self.queue.evict_for(task.header(), idle) {
                Some(victim) => {
                    self.place_and_start(task);
                    self.actions.abort(victim, AbortReason::DISCARDED);
                }
                None => self.actions.abort(task, AbortReason::DISCARDED),
            },
            OnFull::RunExternal(kind)
                if (kind == External::Caller || threads < MAX_THREADS)
                    && self.queue.try_claim(task.header()) =>
            {
                self.lifecycle.begin_external(kind);
                return AdmitResult::RunExternal(task, kind);
            }
            _ => return self.reject(task, RejectReason::Full),
        }
        AdmitResult::Done
    }

    /// Queues an accepted task, or hands it to a new worker and returns its number.
    #[inline]
    fn place(&mut self, task: TaskRef, past_bound: bool) -> Option<Seq> {
        let seq = self.assign_seq(&task);
        if self.capacity().needs_new_worker() && self.queue.try_claim(task.header()) {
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

    // Waiters and permits. A displaced waker goes back to the caller, who drops it after the unlock.

    /// Gives free room to the waiters, in order (I6).
    #[inline]
    pub(super) fn serve_waiters(&mut self) {
        while let Some(waiter) = self.next_waiter().and_then(|seq| self.remove_waiter(seq)) {
            match waiter {
                Waiter::Task { task, .. } => self.place_and_start(task),
                Waiter::Caller(waker) => {
                    self.permits += 1;
                    self.actions.push(Action::Wake(waker));
                }
            }
        }
    }

    /// The first waiter, if there is room for it.
    #[inline]
    pub(super) fn next_waiter(&self) -> Option<Seq> {
        let (key, waiter) = self.waiters.first()?;
        let would_run = match waiter {
            Waiter::Task { task, .. } => self.queue.would_run(task.header()),
            Waiter::Caller(_) => true,
        };
        // Due tasks are queued past the bound. If later ones took a waiter's room, a periodic job
        // that overruns would keep it out for ever.
        let mut capacity = self.capacity();
        capacity.runnable -= self.queue.due_after(*key);
        capacity.has_room(would_run).then_some(key.1)
    }

    pub(super) fn remove_waiter(&mut self, seq: Seq) -> Option<Waiter> {
        let waiter = self.waiters.remove(seq)?;
        if let Waiter::Task { until, .. } = waiter {
            self.timers.cancel(until, seq, &mut self.actions);
        }
        Some(waiter)
    }

    /// Asks for a permit, or asks again. A caller that has to wait gives up its `waker`.
    pub(crate) fn reserve(&mut self, claim: &Claim, waker: &mut Waker) -> ReserveResult {
        let is_new = claim.waiting.is_none() && !claim.is_follow_up;
        if !self.lifecycle.honours_waiters() || (is_new && !self.lifecycle.is_running()) {
            return ReserveResult::Rejected(self.rejection(RejectReason::Shutdown));
        }
        if let Some(seq) = claim.waiting {
            // Until they are all refused, a caller leaves the waiters only by getting a permit.
            let Some(Waiter::Caller(stored)) = self.waiters.get_mut(seq) else {
                return ReserveResult::Granted;
            };
            mem::swap(stored, waker);
            ReserveResult::Waiting(seq)
        } else if self.has_room(true) {
            self.permits += 1;
            ReserveResult::Granted
        } else if self.may_wait() {
            let (seq, waker) = (
                self.last_seq.advance(),
                mem::replace(waker, Waker::noop().clone()),
            );
            let priority = claim.options.as_ref().and_then(|options| options.priority);
            self.waiters.insert(
                self.queue.sort_key(priority.unwrap_or(0), seq),
                Waiter::Caller(waker),
            );
            ReserveResult::Waiting(seq)
        } else {
            ReserveResult::Rejected(self.rejection(RejectReason::Full))
        }
    }

    /// Gives up a permit, or the place of the waiter `waiting` and any permit that it has become.
    pub(crate) fn unreserve(&mut self, waiting: Option<Seq>) -> Option<Waker> {
        if let Some(Waiter::Caller(waker)) = waiting.and_then(|seq| self.waiters.remove(seq)) {
            return Some(waker);
        }
        self.release_permit();
        None
    }

    fn release_permit(&mut self) {
        // A shutdown that refuses the waiters also voids every permit.
        self.permits -= usize::from(self.lifecycle.honours_waiters());
    }

    // Timers.

    fn schedule(&mut self, task: TaskRef, due: Timestamp, now: Timestamp) {
        // A task that is already due needs no timer, but must not overtake earlier ones.
        if due <= now && self.tick(now) > due {
            return self.place_and_start(task);
        }
        let seq = self.assign_seq(&task);
        self.timers
            .insert(due, seq, TimerEntry::Start(task), &mut self.actions);
    }

    /// Handles the first timers that are due, and returns the time of the next one.
    pub(crate) fn tick(&mut self, now: Timestamp) -> Timestamp {
        for _ in 0..TIMER_BATCH {
            match self.timers.pop_due(now) {
                Some((_, TimerEntry::Start(task))) => self.place_and_start(task),
                Some((seq, TimerEntry::GiveUp)) => {
                    if let Some(task) = self.waiters.remove(seq).and_then(Waiter::into_task) {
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
                waiter => waiter.and_then(|(seq, _)| self.waiters.remove(seq)?.into_task()),
            };
            task.into_iter()
                .for_each(|task| self.actions.abort(task, rejected.clone()));
        }
    }
}
