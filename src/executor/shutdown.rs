//! Shutting down, and joining every thread.

use std::mem;

use super::worker::role;
use super::{Executor, hooks};
use crate::config::State;
use crate::error::{AbortReason, JoinErrorKind};
use crate::raw_task::{CancelOutcome, Cleanup, Flag, TaskRef, Unstarted};
use crate::scheduler::{Actions, External, Scheduler, UserCode};
use crate::worker_local::storage;

/// How a [`Pool::shutdown_timeout`](crate::Pool::shutdown_timeout) went.
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let report = pool.shutdown_timeout(Duration::from_secs(60)).await;
/// assert!(report.terminated && report.refused == 0);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Whether the pool terminated within the grace period.
    pub terminated: bool,
    /// Tasks that were dropped unstarted when it ran out.
    pub never_started: usize,
    /// Tasks that were running then, and had their tokens signalled.
    pub interrupted: usize,
    /// Callers and tasks that were waiting for room when the shutdown refused them, and the permits
    /// that a draining pool was still waiting for at the deadline.
    pub refused: usize,
    /// Tasks that had not returned at the deadline, also those that had been cancelled before.
    pub still_running: usize,
    /// Tasks that panicked between the call and the answer, also those that had been cancelled.
    pub panicked: usize,
}

impl Executor {
    /// Stops accepting tasks.
    pub(crate) fn shutdown(&self, user_code: UserCode) {
        let mut out = Actions::new(user_code);
        let now = self.clock.now();
        let shut_down = |scheduler: &mut Scheduler| scheduler.shutdown(now);
        if self.lock.step(&mut out, shut_down) {
            self.finish_closing(State::Shutdown, &mut out, Vec::new());
        }
        self.apply(&mut out);
    }

    /// Shuts down, signals the running tasks, and takes out those that have not started. If user
    /// code is deferred, the helpers drop those tasks, and none is returned.
    pub(crate) fn stop(&self, user_code: UserCode) -> (Vec<Unstarted>, ShutdownReport) {
        let mut out = Actions::new(user_code);
        let stored = self.lock.step(&mut out, Scheduler::stop);
        // A task that a worker has taken but not begun is returned like any other.
        let mut taken = Vec::from_iter(self.registry.tasks().into_iter().map(|(task, _)| task));
        taken.sort_by_key(|task| task.header().seq());
        let is_running = |task: &&TaskRef| {
            task.header().has_started() && !task.header().flags.has(Flag::Stopped)
        };
        let mut report = ShutdownReport {
            refused: self.lock.read(|scheduler| scheduler.refused),
            still_running: taken.iter().filter(is_running).count(),
            ..ShutdownReport::default()
        };
        let Some(stored) = stored else {
            self.apply(&mut out);
            return (Vec::new(), report);
        };

        let mut unstarted = Vec::new();
        let mut cleanups = Vec::new();
        for task in taken.into_iter().chain(stored) {
            let header = task.header();
            if let Some(job) = header.job() {
                job.interrupt(AbortReason::SHUTDOWN);
            } else if task.mark_returned() {
                report.never_started += 1;
                let kind = JoinErrorKind::Shutdown;
                let now = self.clock.now();
                self.recorder.record_abandoned(header, kind, now);
                if !out.defers_user_code() {
                    self.clear_deadline(header);
                    unstarted.push(Unstarted { task });
                    continue;
                }
            }
            let cleanup = self.abort_task(task, AbortReason::SHUTDOWN, &mut out);
            report.interrupted += usize::from(cleanup.outcome == CancelOutcome::WhileRunning);
            cleanups.push(cleanup);
        }
        // A task may have begun since they were counted.
        report.still_running = report.still_running.max(report.interrupted);
        self.finish_closing(State::Stop, &mut out, cleanups);
        (unstarted, report)
    }

    /// Applies what closing the pool has left, and only then lets the pool terminate.
    fn finish_closing(&self, state: State, out: &mut Actions, cleanups: Vec<Cleanup>) {
        self.notify_listeners(state, out);
        self.apply_then_clean_up(out, cleanups);
        self.lock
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
            || (out.defers_user_code() && !self.hooks.on_terminated.is_empty());
        // The last thread drops the `WorkerLocal` values that the hooks have built on it.
        let reap = |pool: &Executor| pool.join_threads(storage::drop_all);
        if needs_thread && self.spawn_service(threads, "reaper", reap).is_ok() {
            return;
        }
        if needs_thread && role::slot_in(self).is_some() {
            // A worker has its stop hooks still to run, and rayon's threads wait for its job to end.
            role::with(|role| role.must_reap = true);
        } else {
            self.join_threads(|| ());
        }
    }

    /// A worker's last act. It takes the place of the last thread, if the system has refused that.
    pub(super) fn reap_if_refused(&self) {
        if role::with(|role| mem::take(&mut role.must_reap)) == Some(true) {
            self.join_threads(storage::drop_all);
        }
    }

    /// Joins every thread, calls the `on_terminated` hooks, and marks the pool as terminated.
    fn join_threads(&self, after_hooks: fn()) {
        self.spawner.threads.join_all();
        hooks::call_all("an on_terminated hook", &self.hooks.on_terminated);
        after_hooks();
        // The timer is closed last, because a timed wait for termination needs it until then.
        loop {
            self.timer.close();
            self.timer_thread.join_all();
            if self.spawner.threads.is_empty() {
                break;
            }
            // The timer's last tick started a helper, whose call may take any time.
            self.timer.reopen();
            self.arm_timer(self.clock.now());
            self.spawner.threads.join_all();
        }
        self.step(Scheduler::set_terminated);
    }
}
