//! The scheduler's side of a pool whose workers are *jobs* in tokio's blocking queue.
//!
//! tokio shows neither that queue nor its thread limit. But the pool knows the threads that its jobs
//! have just run on. While it has fewer jobs than those, it leaves tokio a thread, and a worker may take
//! task after task. Otherwise tokio's own jobs may be queued between the pool's. Then each task gets a
//! job of its own, which runs only that task, so that all of them start in tokio's order.

use std::time::Duration;

use super::Scheduler;
use crate::util::{Seq, Timestamp};

/// For how long a thread counts after a job has started on it. By then a long job of tokio's own may
/// have it. This is three of a worker's turns, so a lone worker that moves between two threads keeps both.
const KNOWN_FOR: Duration = Duration::from_millis(15);

/// The live threads of tokio's, each with its number and its last job's start. The latest is last.
pub(super) type KnownThreads = Vec<(usize, Timestamp)>;

impl Scheduler {
    pub(crate) fn note_thread(&mut self, thread: usize, now: Timestamp) {
        self.queue.set_time(now);
        self.forget_thread(thread);
        self.known_threads.push((thread, now));
    }

    pub(crate) fn forget_thread(&mut self, thread: usize) {
        let known = &mut self.known_threads;
        if let Some(index) = known.iter().rposition(|(each, _)| *each == thread) {
            known.remove(index);
        }
    }

    /// Whether the pool's jobs could take every thread that tokio is known to have for them.
    pub(crate) fn must_keep_places(&self) -> bool {
        let spare = self.known_threads.iter().nth_back(self.workers.len());
        spare.is_none_or(|(_, seen)| seen.plus(KNOWN_FOR) < self.queue.now())
    }

    /// Whether the one job that is starting should find out if tokio has another thread.
    pub(crate) fn should_look_for_thread(&self) -> bool {
        self.must_keep_places() && self.workers.unstarted() == 1
    }

    /// Whether the newest task would be left to a job from before it, whose own task has gone. It
    /// would then overtake whatever tokio has queued since.
    pub(super) fn would_inherit_a_place(&self) -> bool {
        self.must_keep_places()
            && self.workers.len() < self.workers.limit()
            && self.unserved() == 0
            && self.without_thread() > 0
    }

    /// Whether a job that is starting must leave the tasks to later jobs. `newest` is the number of
    /// the last task from before it.
    pub(super) fn is_spare_job(&self, newest: Seq) -> bool {
        self.must_keep_places() && self.has_idle_worker() && !self.queue.has_task_up_to(newest)
    }

    /// The runnable tasks that no idle worker is there for, if a job that has not started is none.
    pub(super) fn without_thread(&self) -> usize {
        let idle = self
            .workers
            .available()
            .saturating_sub(self.workers.unstarted());
        self.runnable().saturating_sub(idle)
    }
}
