//! The steps by which tasks come in. A task that finds no room is refused or becomes a waiter.

mod room;
mod waiters;

pub(super) use self::room::Room;
pub(crate) use self::waiters::PermitRequest;
pub(super) use self::waiters::Waiter;

use super::queue::Cap;
use super::{Action, External, Scheduler};
use crate::config::{MAX_THREADS, State};
use crate::error::{AbortReason, RejectReason, Rejected};
use crate::raw_task::{Flag, OnShutdown, TaskKind, TaskOptions, TaskRef};
use crate::util::{Seq, Timestamp, mark};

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
    /// The task has a permit, so there is room for it.
    UsePermit,
    WaitUntil(Timestamp),
    /// The task carries work that has been accepted, so it waits even past `max_waiters`.
    WaitPastLimit,
    Evict,
    RunExternal(External),
}

impl OnFull {
    pub(crate) const WAIT: OnFull = OnFull::WaitUntil(Timestamp::NEVER);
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
    /// Offers the pool a task that has been prepared.
    #[inline]
    pub(crate) fn admit(&mut self, task: TaskRef, when: When, now: Timestamp) -> AdmitResult {
        let header = task.header();
        self.queue.set_time(now);
        self.retry_autosizing();
        // A shortcut for the usual case, since every instruction here is under the lock.
        if matches!(when, When::Now(on_full) if on_full != OnFull::UsePermit)
            && self.is_sure_to_queue(header.options())
            && !header.is_aborted()
        {
            self.assign_seq(&task);
            self.queue.push(task);
            return AdmitResult::Done;
        }
        self.admit_any(task, when, now)
    }

    /// Whether a new task gets a queue slot and needs no new worker. `false` means only that the
    /// full check must run.
    fn is_sure_to_queue(&self, options: &TaskOptions) -> bool {
        let limits = self.limits();
        let reserved = self.cleanups + self.permits;
        let slots = limits.queue.capacity();
        let needs_no_worker = self.workers.len() >= limits.max
            || (self.workers.len() >= limits.core.max(1)
                && !self.workers.borrows_threads
                && (self.workers.len() >= self.workers.limit() || self.has_idle_worker()));
        self.lifecycle.is_running()
            && needs_no_worker
            && self.waiters.is_empty()
            && self.queue.has_ample_room(options, reserved, slots)
    }

    /// `admit` in full. It is kept out of line, so that the shortcut stays small.
    #[inline(never)]
    fn admit_any(&mut self, task: TaskRef, when: When, now: Timestamp) -> AdmitResult {
        let has_permit = matches!(when, When::Now(OnFull::UsePermit));

        if has_permit {
            self.release_permit(task.header().options());
            task.header().flags.set(Flag::HadPermit);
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
                let first = self.place(task);
                return first.map_or(AdmitResult::Done, AdmitResult::StartWorker);
            }
            When::Now(on_full) => return self.admit_when_full(task, on_full),
        }
        AdmitResult::Done
    }

    /// Whether a pool that is shut down still takes `task`: a running task's `enqueue`, or any work
    /// on its way in if the pool drains.
    fn accepts_after_shutdown(&self, task: &TaskRef, when: When, now: Timestamp) -> bool {
        let header = task.header();
        if header.kind == TaskKind::Enqueued {
            return self.state() == State::Shutdown && header.flags.has(Flag::FollowUp);
        }
        let is_draining = self.lifecycle.honours_waiters();
        let is_due = header.ready_at() <= now && header.on_shutdown() != OnShutdown::Cancel;
        let may_run = !header.is_scheduled() || is_due || self.outlives_shutdown(task);
        let has_permit = matches!(when, When::Now(OnFull::UsePermit));
        is_draining && may_run && (has_permit || header.flags.has(Flag::FollowUp))
    }

    fn reject(&self, task: TaskRef, reason: RejectReason) -> AdmitResult {
        let rejected = self.rejection(reason);
        AdmitResult::Rejected(RejectedTask { task, rejected })
    }

    /// Deals with a task that has found no room, as its submitter asked.
    fn admit_when_full(&mut self, task: TaskRef, on_full: OnFull) -> AdmitResult {
        self.note_full();
        let threads = self.workers.len().max(self.limits().max) + self.lifecycle.overflow_threads();
        match on_full {
            OnFull::WaitUntil(until) if self.may_wait(task.header().options()) => {
                let seq = self.assign_seq(&task);
                self.add_waiter(seq, Waiter::Task { task, until });
            }
            OnFull::WaitPastLimit => {
                let seq = self.assign_seq(&task);
                let until = Timestamp::NEVER;
                self.add_waiter(seq, Waiter::Task { task, until });
            }
            OnFull::Evict => match self.queue.victim_for(task.header(), self.unserved()) {
                Some(victim) => {
                    let victim = TaskRef::clone(victim);
                    self.queue.remove(victim.header());
                    self.place_last(task);
                    self.actions.abort(victim, AbortReason::DISCARDED);
                }
                None => self.actions.abort(task, AbortReason::DISCARDED),
            },
            OnFull::RunExternal(kind)
                if (kind == External::Caller || threads < MAX_THREADS)
                    && self.queue.try_claim(&task, Cap::Enforce) =>
            {
                mark("run externally");
                self.lifecycle.begin_external(kind);
                return AdmitResult::RunExternal(task, kind);
            }
            _ => return self.reject(task, RejectReason::Full),
        }
        AdmitResult::Done
    }

    /// Queues an accepted task that has its number. Returns that if it gets a new worker instead.
    fn place(&mut self, task: TaskRef) -> Option<Seq> {
        let seq = task.header().seq();
        let options = task.header().options();
        let needs_worker = self.needs_new_worker(options);
        let borrows_threads = self.workers.borrows_threads;
        if needs_worker && !borrows_threads && self.queue.try_claim(&task, Cap::Enforce) {
            self.workers.add(Some(task), &mut self.actions);
            return Some(seq);
        }
        self.queue.push(task);
        // tokio may hold a new worker back, so the task stays where any worker can take it.
        if borrows_threads
            && ((needs_worker && self.unserved() > 0) || self.would_inherit_a_place())
        {
            self.start_idle_worker();
        }
        None
    }

    /// Places a task, and leaves the start of any new worker to an action.
    fn place_and_start(&mut self, task: TaskRef) {
        if let Some(first) = self.place(task) {
            self.actions.push(Action::StartWorker(Some(first)));
        }
    }

    /// Places a task behind all that came before this step.
    pub(super) fn place_last(&mut self, task: TaskRef) {
        self.assign_seq(&task);
        self.place_and_start(task);
    }
}
