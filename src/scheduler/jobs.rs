//! The scheduler's side of a pool whose workers are *jobs* in tokio's blocking queue.
//!
//! tokio shows neither that queue nor its thread limit. But the pool knows the threads that its jobs
//! have run on. While it has fewer jobs than those, it leaves tokio a thread, and a worker may take
//! task after task. Otherwise tokio's own jobs may be queued between the pool's. Then each task gets a
//! job of its own, which runs only that task, so that all of them start in tokio's order.

use super::Scheduler;
use crate::util::Seq;

impl Scheduler {
    /// Counts a thread of tokio's that has run its first job.
    pub(crate) fn add_known_thread(&mut self) {
        self.known_threads += 1;
    }

    pub(crate) fn remove_known_thread(&mut self) {
        self.known_threads -= 1;
    }

    /// Whether the pool's jobs could take every thread that tokio is known to have.
    pub(crate) fn must_keep_places(&self) -> bool {
        self.workers.len() >= self.known_threads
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
