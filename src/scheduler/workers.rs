//! The workers: how many there may be, how many there are, and which are parked.

use std::time::Duration;

use super::action::{Action, Actions, WakeToken};
use crate::config::{Growth, Limits};
use crate::raw_task::TaskRef;
use crate::util::{Seq, SeqQueue, mark};

/// A backlog gets one searching worker per task, up to this many. With few, a large pool ramps up
/// slowly and runs CPU-bound tasks a quarter slower. With no limit, one step could have thousands
/// of workers to wake. The models use a limit that their few threads can reach.
pub(super) const MAX_SEARCHERS: usize = match (cfg!(coremax_model), cfg!(coremax_model = "loom")) {
    (false, _) => 64,
    (true, false) => 2,
    (true, true) => 1,
};

/// A worker is busy or idle. An idle one is searching, parked, or still starting.
#[repr(C)]
pub(super) struct WorkerSet {
    idle: usize,
    /// Idle workers that will look at the queue before they next park.
    searching: usize,
    /// All workers, from the decision to start one until the decision that it exits.
    threads: usize,
    pub(super) limits: Limits,
    /// Whether the workers are jobs of tokio's, which may hold them back.
    pub(super) borrows_threads: bool,
    /// The idle workers that are such jobs, and have no thread yet.
    unstarted: usize,
    /// The controller's choice, under `Growth::Auto`.
    pub(super) auto_limit: usize,
    /// The newest is woken first, so that the oldest reach their keep-alive (P7).
    parked: SeqQueue<WakeToken>,
    /// The first task of each worker whose thread is starting.
    pub(super) handoffs: SeqQueue<TaskRef>,
    /// The peak of `threads` before the last exit. A thread that never started does not count.
    largest: usize,
}

impl WorkerSet {
    pub(super) fn new(limits: Limits, borrows_threads: bool) -> WorkerSet {
        WorkerSet {
            idle: 0,
            searching: 0,
            threads: 0,
            limits,
            borrows_threads,
            unstarted: 0,
            auto_limit: 0,
            parked: SeqQueue::default(),
            handoffs: SeqQueue::default(),
            largest: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.threads
    }

    pub(super) fn largest(&self) -> usize {
        self.largest.max(self.started())
    }

    pub(super) fn started(&self) -> usize {
        self.threads - self.unstarted
    }

    pub(super) fn unstarted(&self) -> usize {
        self.unstarted
    }

    /// Notes that a job has got its thread, or never will.
    pub(super) fn dequeue_job(&mut self) {
        self.unstarted -= 1;
    }

    pub(super) fn busy(&self) -> usize {
        self.threads - self.idle
    }

    /// The idle workers, without the jobs that have not started.
    pub(super) fn idle_threads(&self) -> usize {
        self.idle - self.unstarted
    }

    pub(super) fn parked(&self) -> usize {
        self.parked.len()
    }

    /// How many workers there may be just now.
    pub(super) fn limit(&self) -> usize {
        let limits = &self.limits;
        match limits.growth {
            Growth::Auto => self.auto_limit.max(limits.core).clamp(1, limits.max),
            Growth::QueueFirst | Growth::ThreadsFirst => limits.max,
        }
    }

    /// Workers above the limit, after that has been lowered. They exit as soon as they are free.
    pub(super) fn excess(&self) -> usize {
        self.threads.saturating_sub(self.limit())
    }

    /// Idle workers that may take a task.
    pub(super) fn available(&self) -> usize {
        self.idle.saturating_sub(self.excess())
    }

    /// How long a worker may stay idle, if there is a limit at the pool's present size.
    pub(super) fn keep_alive(&self) -> Option<Duration> {
        let limits = &self.limits;
        (limits.core_timeout || self.threads > limits.core).then_some(limits.keep_alive)
    }

    /// Counts a new worker, which is busy if it has a first task. The caller must get it started.
    pub(super) fn add(&mut self, first: Option<TaskRef>, out: &mut Actions) {
        self.threads += 1;
        self.unstarted += usize::from(self.borrows_threads);
        match first {
            Some(first) => self.handoffs.insert(first.header().seq(), first),
            None => self.idle += 1,
        }
        if self.threads == self.limits.core + 1 {
            // The others parked while the pool was within its core size, so with no timeout (P7).
            self.recheck_parked(out);
        }
    }

    /// Stops counting an idle worker whose thread never started.
    pub(super) fn undo_add(&mut self) {
        self.threads -= 1;
        self.idle -= 1;
    }

    /// Takes a starting worker's first task away, which leaves that worker idle.
    pub(super) fn remove_handoff(&mut self, seq: Seq) -> Option<TaskRef> {
        self.handoffs.remove(seq).inspect(|_| self.idle += 1)
    }

    pub(super) fn drain_handoffs(&mut self) -> impl Iterator<Item = TaskRef> + use<> {
        self.idle += self.handoffs.len();
        self.handoffs.drain()
    }

    pub(super) fn become_idle(&mut self) {
        self.idle += 1;
        self.start_search();
    }

    pub(super) fn start_search(&mut self) {
        self.searching += 1;
    }

    /// A searching worker stops being idle in the same step that takes a task (I3).
    pub(super) fn become_busy(&mut self) {
        self.searching -= 1;
        self.idle -= 1;
    }

    /// Stops counting a searching worker.
    pub(super) fn exit(&mut self) {
        self.largest = self.largest();
        self.searching -= 1;
        self.undo_add();
    }

    /// Parks a searching worker, and returns its number among the parked ones.
    pub(super) fn park(&mut self, token: WakeToken) -> Seq {
        self.searching -= 1;
        self.parked.push(token)
    }

    pub(super) fn is_parked(&self, sleep_seq: Seq) -> bool {
        self.parked.get(sleep_seq).is_some()
    }

    /// Moves a parked worker whose keep-alive has passed back to searching.
    pub(super) fn expire(&mut self, sleep_seq: Seq) {
        self.parked.remove(sleep_seq);
        self.start_search();
    }

    /// Makes a worker that is parked, or has been woken since, neither parked nor searching.
    pub(super) fn stand_aside(&mut self, sleep_seq: Seq) {
        self.searching -= usize::from(self.parked.remove(sleep_seq).is_none());
    }

    /// Whether a parked worker should be woken for `runnable` queued tasks (I4).
    pub(super) fn needs_searcher(&self, runnable: usize) -> bool {
        self.searching < runnable.min(MAX_SEARCHERS) && !self.parked.is_empty()
    }

    /// Wakes the worker that parked last. It counts as searching from now on.
    pub(super) fn unpark_one(&mut self, out: &mut Actions) {
        if let Some(token) = self.parked.pop_newest() {
            self.start_search();
            mark("unparked");
            out.push(Action::Unpark(token));
        }
    }

    /// Has every parked worker work out its keep-alive again, without losing its place.
    pub(super) fn recheck_parked(&self, out: &mut Actions) {
        let threads = self.parked.values().flatten().cloned();
        threads.for_each(|thread| out.push(Action::Recheck(thread)));
    }

    pub(super) fn counts_agree(&self) -> bool {
        self.searching + self.parked() + self.unstarted <= self.idle
            && self.idle + self.handoffs.len() <= self.threads
    }
}
