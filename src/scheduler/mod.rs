//! All state under the pool's lock, as a state machine.
//!
//! The scheduler has no thread, lock or clock, and calls no user code. A *step* is one or more of
//! its methods followed by [`Scheduler::rebalance`]. What must happen outside the lock is recorded
//! as [`Actions`]. I1 to I10 are the invariants in `docs/internals.md`.

mod action;
mod admission;
mod autosize;
mod dispatch;
mod jobs;
mod lifecycle;
mod listing;
mod queue;
mod shutdown;
mod stall_watch;
mod timers;
mod workers;

#[cfg(all(test, not(coremax_model)))]
mod tests;

use std::sync::Arc;

pub(crate) use self::action::{Action, Actions, UserCode, WakeToken};
pub(crate) use self::admission::{AdmitResult, OnFull, PermitRequest, RejectedTask, When};
pub(crate) use self::autosize::Load;
pub(crate) use self::dispatch::{AfterTask, WorkerCommand, WorkerEvent};
pub(crate) use self::lifecycle::{External, Milestone};
pub(crate) use self::listing::{Cursor, Waiting};
pub(crate) use self::stall_watch::StallEvent;

use self::admission::Waiter;
use self::autosize::Autosizing;
use self::jobs::KnownThreads;
use self::lifecycle::Lifecycle;
use self::queue::{RunQueue, Survey};
use self::stall_watch::StallWatch;
use self::timers::Timers;
use self::workers::WorkerSet;
use crate::config::{Config, Key, Limits, State, TenantLimits};
use crate::error::{RejectReason, Rejected};
use crate::metrics::Metrics;
use crate::raw_task::{Header, TaskRef};
use crate::util::{Seq, SeqQueue, Timestamp};

/// An accepted task that has not started is in exactly one of the queue, the waiters, the scheduled
/// tasks and the workers' hand-offs, under the [`Seq`] in its header (I2).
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
    /// The scheduled tasks that are not yet due.
    scheduled: Timers<TaskRef>,
    /// The numbers of the waiters that give up at some time.
    wait_limits: Timers<Seq>,
    /// The permits of tower services, and how many of those are from before the shutdown. An idle
    /// service keeps such a permit for ever, so termination does not wait for it.
    service_permits: usize,
    idle_permits: usize,
    autosizing: Autosizing,
    stall_watch: StallWatch,
    times_full: u64,
    known_threads: KnownThreads,
    spawn_failures: u64,
    /// How many waiters a shutdown has refused.
    pub(crate) refused: usize,
    pool_name: Arc<str>,
}

impl Scheduler {
    /// `borrows_threads` is the backend's: whether a new worker may be held back, or never start.
    pub(crate) fn new(
        name: Arc<str>,
        limits: Limits,
        config: &Config,
        borrows_threads: bool,
    ) -> Self {
        Scheduler {
            last_seq: Seq::NONE,
            queue: RunQueue::new(config.order, config.tenant_defaults),
            has_work: false,
            workers: WorkerSet::new(limits, borrows_threads),
            permits: 0,
            cleanups: 0,
            waiters: SeqQueue::default(),
            lifecycle: Lifecycle::new(config),
            actions: Actions::default(),
            scheduled: Timers::default(),
            wait_limits: Timers::default(),
            service_permits: 0,
            idle_permits: 0,
            autosizing: Autosizing::Off,
            stall_watch: StallWatch::new(config.warn_when_stalled),
            times_full: 0,
            known_threads: KnownThreads::new(),
            spawn_failures: 0,
            refused: 0,
            pool_name: name,
        }
    }

    /// Ends a step. It gives free room to waiters (I6), finds workers for runnable tasks (I4, I10),
    /// and starts termination if that is due (I9). Then it moves the step's actions to `out`.
    ///
    /// If it has changed whether any task is runnable, returns whether one is.
    #[inline(always)]
    pub(crate) fn rebalance(&mut self, out: &mut Actions) -> Option<bool> {
        self.serve_waiters();
        while self.workers.len() < self.limits().max && self.queue.take_released() {
            self.add_missing_workers();
            self.serve_waiters();
        }
        let runnable = self.queue.runnable();
        while self.workers.needs_searcher(runnable) {
            self.workers.unpark_one(&mut self.actions);
        }
        if !self.lifecycle.is_running() || self.lifecycle.is_awaited(Milestone::Idle) {
            self.check_milestones();
        }
        self.start_autosizing_if_needed(false);
        self.watch_for_stall_if_needed(runnable);
        if !self.actions.list.is_empty() {
            out.list.append(&mut self.actions.list);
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

    /// Checks those invariants that take constant time.
    fn check_invariants(&mut self) {
        let runnable = self.queue.runnable();
        let threads = self.workers.len();
        let stored = runnable + self.queue.held() + self.waiters.len() + self.scheduled.len();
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
        let Some(seq) = task.stored_seq() else {
            return false;
        };
        if self.unschedule(task).is_some() {
            return true;
        }
        if self.workers.remove_handoff(seq).is_some() {
            self.queue.on_finish(task);
        } else if self.remove_failed_waiter(seq).is_none() && self.queue.remove(task).is_some() {
            self.stall_watch.on_give_up();
        }
        false
    }

    /// Keeps a removed task's room until `end_cleanup`, so that the bounds also bound the captures.
    pub(crate) fn begin_cleanup(&mut self, tenant: Option<&Key>) {
        self.cleanups += 1;
        self.queue.change_cleanups(tenant, |cleanups| cleanups + 1);
    }

    pub(crate) fn end_cleanup(&mut self, tenant: Option<&Key>) {
        self.cleanups -= 1;
        self.queue.change_cleanups(tenant, |cleanups| cleanups - 1);
    }

    /// `None` restores the defaults.
    pub(crate) fn set_tenant(&mut self, key: &Key, limits: Option<TenantLimits>, now: Timestamp) {
        self.queue.set_time(now);
        self.queue.set_tenant(key, limits);
    }

    pub(crate) fn state(&self) -> State {
        self.lifecycle.state
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.workers.limits
    }

    pub(crate) fn runnable(&self) -> usize {
        self.queue.runnable()
    }

    /// The tasks that are running, queued or waiting for room.
    pub(crate) fn outstanding(&self) -> usize {
        self.workers.busy() + self.runnable() + self.queue.held() + self.waiters.len()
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
        let queued = self.queue.tasks().chain(self.workers.handoffs.values());
        let waiting = self.waiters.values().filter_map(Waiter::task);
        let stored = queued.chain(waiting).chain(self.scheduled.values());
        stored.cloned().collect()
    }

    /// Writes the gauges, without what only a [`survey`](Self::survey) of the queue can tell.
    pub(crate) fn write_gauges(&self, now: Timestamp, metrics: &mut Metrics) {
        let handoffs = self
            .workers
            .handoffs
            .values()
            .map(|task| task.header().ready_at());
        let waiting_since = handoffs.chain(self.waiters.values().take(1).map(Waiter::since));
        metrics.longest_waiting = now.since(waiting_since.min().unwrap_or(now));
        metrics.core_threads = self.limits().core;
        metrics.max_threads = self.limits().max;
        metrics.thread_limit = self.workers.limit();
        metrics.threads = self.workers.started();
        metrics.largest_threads = self.workers.largest();
        metrics.overflow_threads = self.lifecycle.overflow_threads();
        metrics.queued = self.queued();
        metrics.waiting_for_room = self.waiters.len();
        metrics.scheduled = self.scheduled.len();
        metrics.spawn_failures = self.spawn_failures;
    }

    /// Reads some of the `rest` tenants and keys that earlier surveys have left.
    pub(crate) fn survey(&self, rest: usize) -> Survey {
        self.queue.survey(rest, self.without_thread())
    }

    pub(crate) fn rejection(&self, reason: RejectReason) -> Rejected {
        Rejected {
            reason,
            pool: Arc::clone(&self.pool_name),
            threads: self.workers.started(),
            queued: self.queued(),
            waiting_for_room: self.waiters.len(),
            source: None,
        }
    }

    /// The length of the queue, as users see it.
    fn queued(&self) -> usize {
        self.without_thread() + self.queue.held() + self.cleanups
    }

    /// Gives `task` the newest number.
    fn assign_seq(&mut self, task: &TaskRef) -> Seq {
        let seq = self.last_seq.advance();
        task.header().set_seq(seq);
        seq
    }
}
