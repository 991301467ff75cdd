//! Shutting down, and joining every thread.

use super::Executor;
use super::hooks::call_all;
use crate::error::{AbortReason, JoinErrorKind};
use crate::local;
use crate::scheduler::{Actions, External, Scheduler};
use crate::task::{CancelOutcome, Cleanup, Flag, TaskRef, Unstarted};

/// What `stop` found.
#[derive(Default)]
pub(crate) struct StopResult {
    /// This is empty if user code is deferred, since the helpers then drop these tasks.
    pub(crate) unstarted: Vec<Unstarted>,
    pub(crate) never_started: usize,
    pub(crate) interrupted: usize,
    pub(crate) still_running: usize,
    /// How many waiters any shutdown has refused.
    pub(crate) refused: usize,
}

impl Executor {
    /// Stops accepting tasks. `out` is empty, and says where the user code runs that this sets off.
    pub(crate) fn shutdown(&self, mut out: Actions) {
        let now = self.clock.now();
        if self
            .core
            .step(&mut out, |scheduler| scheduler.shutdown(now))
        {
            self.finish_closing(&mut out, Vec::new());
        }
        self.apply(&mut out);
    }

    /// Shuts down, signals the running tasks, and takes out those that have not started.
    pub(crate) fn stop(&self, mut out: Actions) -> StopResult {
        let mut result = StopResult::default();
        let stored = self.core.step(&mut out, Scheduler::stop);
        result.refused = self.core.read(Scheduler::refused);
        // A task that a worker has taken but not begun is returned like any other.
        let mut taken = Vec::from_iter(self.registry.tasks().into_iter().map(|(task, _)| task));
        taken.sort_by_key(|task| task.header().seq());
        let is_running = |task: &&TaskRef| {
            task.header().has_started() && !task.header().flags.has(Flag::Stopped)
        };
        result.still_running = taken.iter().filter(is_running).count();
        let Some(stored) = stored else {
            self.apply(&mut out);
            return result;
        };

        let mut cleanups = Vec::new();
        for task in taken.into_iter().chain(stored) {
            let header = task.header();
            if let Some(job) = header.job() {
                job.interrupt(AbortReason::SHUTDOWN);
            } else if task.mark_returned() {
                result.never_started += 1;
                let (kind, now) = (JoinErrorKind::Shutdown, self.clock.now());
                self.recorder.record_abandoned(header, kind, now);
                if !out.defers_user_code {
                    self.clear_deadline(header);
                    result.unstarted.push(Unstarted::new(task));
                    continue;
                }
            }
            let cleanup = self.terminate_task(task, AbortReason::SHUTDOWN, &mut out);
            result.interrupted += usize::from(cleanup.outcome == CancelOutcome::WhileRunning);
            cleanups.push(cleanup);
        }
        // A task may have begun since they were counted.
        result.still_running = result.still_running.max(result.interrupted);
        self.finish_closing(&mut out, cleanups);
        result
    }

    /// Applies what closing the pool has left, and only then lets the pool terminate.
    fn finish_closing(&self, out: &mut Actions, cleanups: Vec<Cleanup>) {
        self.apply_then_clean_up(out, cleanups);
        self.core
            .step(out, |scheduler| scheduler.end_external(External::Caller));
        self.apply(out);
    }

    /// Takes the pool from `Tidying` to `Terminated`. No thread can join itself and no caller may
    /// be made to wait (P2), so this starts one last thread if there is any to join.
    pub(super) fn terminate_pool(&self, out: &Actions) {
        self.backend.close();
        self.helpers.close();
        let threads = &self.spawner.threads;
        let needs_thread = !threads.is_empty()
            || !self.timer_thread.is_empty()
            || (out.defers_user_code && !self.hooks.on_terminated.is_empty());
        // The last thread drops the `WorkerLocal` values that the hooks have built on it.
        let reap = |pool: &Executor| pool.join_threads(local::drop_all);
        if !needs_thread || self.spawn_service(threads, "reaper", reap).is_err() {
            self.join_threads(|| ());
        }
    }

    fn join_threads(&self, after_hooks: fn()) {
        self.spawner.threads.join_all();
        call_all("an on_terminated hook", &self.hooks.on_terminated);
        after_hooks();
        // The timer is closed last, because a timed wait for termination needs it until then.
        loop {
            self.timer.close();
            self.timer_thread.join_all();
            if self.spawner.threads.is_empty() {
                break;
            }
            // The timer's last tick started a helper, whose job may take any time.
            self.timer.reopen();
            self.with_actions(|out| self.arm_timer(self.clock.now(), out));
            self.spawner.threads.join_all();
        }
        self.step(Scheduler::set_terminated);
    }
}
