//! All state under the pool's lock, as a state machine.
//!
//! The scheduler has no thread, lock or clock, and calls no user code. A *step* is one or more of
//! its methods followed by [`Scheduler::rebalance`]. What must happen outside the lock is recorded
//! as [`Actions`]. I1 to I10 are the invariants in `docs/internals.md`.

// The parts. None of them changes another.
mod action;
#[path = "admission/room.rs"]
mod capacity;
mod lifecycle;
mod queue;
mod timers;
mod workers;

// The steps, which combine the parts.
#[path = "admission/mod.rs"]
mod admit;
mod autosize;
mod dispatch;
mod shutdown;
#[path = "admission/waiters.rs"]
mod waiters;

#[cfg(all(test, not(coremax_model)))]
mod tests;

use std::sync::Arc;

pub(crate) use self::action::{Action, Actions, WakeToken};
pub(crate) use self::admit::{AdmitResult, OnFull, RejectedTask, When};
pub(crate) use self::autosize::Load;
pub(crate) use self::dispatch::{WorkerCommand, WorkerEvent};
pub(crate) use self::lifecycle::{External, Milestone, ShutdownRules};
pub(crate) use self::waiters::{PermitRequest, ReserveResult};

use self::autosize::Autosizing;
use self::capacity::Capacity;
use self::lifecycle::Lifecycle;
use self::queue::RunQueue;
use self::timers::Timers;
use self::waiters::Waiter;
use self::workers::WorkerSet;
use crate::config::{Limits, Order, State, TenantLimits};
use crate::error::{RejectReason, Rejected};
use crate::key::Key;
use crate::metrics::Gauges;
use crate::task::{Header, TaskRef};
use crate::util::{Seq, SeqQueue, Timestamp};

/// An accepted task that has not started is in exactly one of the queue, the waiters, the timers
/// and the workers' hand-offs, under the [`Seq`] in its header (I2).
///
/// The fields keep their order, so that what a busy pool writes shares the lock's cache line.
#[repr(C)]
pub(crate) struct Scheduler {
    last_seq: Seq,
    queue: RunQueue,
    /// Whether a task was runnable after the last step.
    has_work: bool,
    workers: WorkerSet,
    /// Room that has been promised to a caller and not yet used.
    permits: usize,
    /// Tasks that ended unstarted, and whose captures a helper thread has yet to drop.
    cleanups: usize,
    waiters: SeqQueue<Waiter>,
    lifecycle: Lifecycle,
    actions: Actions,
    timers: Timers,
    autosizing: Autosizing,
    times_full: u64,
    spawn_failures: u64,
    pool_name: Arc<str>,
}

impl Scheduler {
    pub(crate) fn new(
        name: Arc<str>,
        limits: Limits,
        order: Order,
        tenant_defaults: TenantLimits,
        rules: ShutdownRules,
    ) -> Self {
        Scheduler {
            last_seq: Seq::default(),
            queue: RunQueue::new(order, tenant_defaults),
            has_work: false,
            workers: WorkerSet::new(limits),
            permits: 0,
            cleanups: 0,
            waiters: SeqQueue::default(),
            lifecycle: Lifecycle::new(rules),
            actions: Actions::default(),
            timers: Timers::default(),
            autosizing: Autosizing::Off,
            times_full: 0,
            spawn_failures: 0,
            pool_name: name,
        }
    }

    /// Ends a step. It gives free room to waiters (I6), finds workers for runnable tasks (I4, I10),
    /// and starts termination if that is due (I9). Then it moves the step's actions to `out`.
    ///
    /// If it has changed whether any task is runnable, returns whether one is.
    #[inline]
    pub(crate) fn rebalance(&mut self, out: &mut Actions) -> Option<bool> {
        let may_grow = self.workers.len() < self.limits().max;
        if !self.waiters.is_empty() || (may_grow && self.queue.has_released()) {
            self.use_free_room();
        }
        let runnable = self.queue.runnable();
        while self.workers.needs_searcher(runnable) {
            self.workers.unpark_one(&mut self.actions);
        }
        if !self.lifecycle.is_running() || self.lifecycle.is_awaited(Milestone::Idle) {
            self.check_milestones();
        }
        self.start_autosizing_if_needed(false);
        if !self.actions.is_empty() {
            out.append(&mut self.actions);
        }
        if cfg!(any(test, debug_assertions)) {
            self.check_invariants();
        }
        let has_work = runnable > 0;
        if self.has_work == has_work {
            return None;
        }
        self.has_work = has_work;
        Some(has_work)
    }

    fn use_free_room(&mut self) {
        self.serve_waiters();
        while self.queue.take_released() {
            self.add_missing_workers();
            self.serve_waiters();
        }
    }

    fn check_milestones(&mut self) {
        if self.is_idle() {
            self.lifecycle.reach(Milestone::Idle, &mut self.actions);
        }
        if self.is_drained() {
            self.try_terminate();
        }
    }

    /// Checks those invariants that take constant time.
    fn check_invariants(&mut self) {
        let (runnable, threads) = (self.queue.runnable(), self.workers.len());
        let stored = runnable + self.queue.held() + self.waiters.len() + self.timers.scheduled();
        assert!(self.workers.counts_agree(), "the worker counts disagree");
        assert!(!self.workers.needs_searcher(runnable), "I4");
        assert!(self.next_waiter().is_none(), "I6");
        assert!(self.state() < State::Stop || stored == 0, "I9");
        assert!(self.state() < State::Tidying || threads == 0, "I9");
        assert!(runnable == 0 || threads > 0, "I10");
    }

    /// Forgets a task that has been aborted, wherever it is (I7). Returns whether it was still
    /// waiting for its time.
    pub(crate) fn remove(&mut self, task: &Header) -> bool {
        if !task.has_seq() {
            return false;
        }
        if self.remove_timer(task).is_some() {
            return true;
        }
        if self.workers.remove_handoff(task.seq()).is_some() {
            self.queue.on_finish(task);
        } else if self.remove_waiter(task.seq()).is_none() {
            self.queue.remove(task);
        }
        false
    }

    /// Keeps a removed task's room until `end_cleanup`, so that the bounds also bound the captures.
    pub(crate) fn begin_cleanup(&mut self) {
        self.cleanups += 1;
    }

    pub(crate) fn end_cleanup(&mut self) {
        self.cleanups -= 1;
    }

    fn remove_timer(&mut self, task: &Header) -> Option<TaskRef> {
        if !task.is_scheduled() {
            return None;
        }
        self.timers
            .cancel(task.ready_at(), task.seq(), &mut self.actions)
    }

    /// `None` restores the defaults.
    pub(crate) fn set_tenant(
        &mut self,
        tenant: &Key,
        limits: Option<TenantLimits>,
        now: Timestamp,
    ) {
        self.queue.set_time(now);
        self.queue.set_tenant(tenant, limits);
    }

    pub(crate) fn state(&self) -> State {
        self.lifecycle.state()
    }

    pub(crate) fn order(&self) -> Order {
        self.queue.order()
    }

    pub(crate) fn limits(&self) -> Limits {
        self.workers.limits
    }

    #[inline]
    pub(crate) fn runnable(&self) -> usize {
        self.queue.runnable()
    }

    /// The runnable tasks that no idle worker is there for.
    #[inline]
    pub(crate) fn unserved(&self) -> usize {
        self.capacity().unserved()
    }

    /// How much work is waiting for a worker, a key or room. It is 0 unless the workers are behind.
    #[inline]
    pub(crate) fn work_ahead(&self) -> usize {
        match self.unserved() {
            // One task is no sign of a backlog. Even a lightly loaded pool has that now and then.
            0 | 1 => 0,
            unserved => unserved + self.queue.held() + self.waiters.len(),
        }
    }

    /// Every task that has been accepted and has not been given to a worker.
    pub(crate) fn stored_tasks(&self) -> Vec<TaskRef> {
        let queued = self.queue.tasks().chain(self.workers.handoffs());
        let waiting = self.waiters.values().filter_map(Waiter::task);
        queued
            .chain(waiting)
            .chain(self.timers.tasks())
            .cloned()
            .collect()
    }

    pub(crate) fn gauges(&self, now: Timestamp) -> Gauges {
        let queued = self.queue.oldest().chain(self.workers.handoffs());
        let waiting_since = queued
            .map(|task| task.header().ready_at())
            .chain(self.waiters.values().take(1).map(Waiter::since));
        Gauges {
            longest_waiting: now.since(waiting_since.min().unwrap_or(now)),
            core_threads: self.limits().core,
            max_threads: self.limits().max,
            thread_limit: self.workers.limit(),
            threads: self.workers.len(),
            largest_threads: self.workers.largest(),
            overflow_threads: self.lifecycle.overflow_threads(),
            queued: self.capacity().slots_taken(),
            waiting_for_room: self.waiters.len(),
            scheduled: self.timers.scheduled(),
            spawn_failures: self.spawn_failures,
            tenants: self.queue.tenant_metrics(self.unserved()),
        }
    }

    fn rejection(&self, reason: RejectReason) -> Rejected {
        Rejected {
            reason,
            pool: Arc::clone(&self.pool_name),
            threads: self.workers.len(),
            queued: self.capacity().slots_taken(),
            waiting_for_room: self.waiters.len(),
            source: None,
        }
    }

    #[inline]
    fn capacity(&self) -> Capacity<'_> {
        Capacity {
            limits: &self.workers.limits,
            thread_limit: self.workers.limit(),
            threads: self.workers.len(),
            available: self.workers.available(),
            runnable: self.queue.runnable(),
            held: self.queue.held() + self.cleanups,
        }
    }

    /// Gives `task` the newest number.
    #[inline]
    fn assign_seq(&mut self, task: &TaskRef) -> Seq {
        let seq = self.last_seq.advance();
        task.header().set_seq(seq);
        seq
    }
}
