//! Shutting down, and joining every thread.

use std::sync::Weak;

use super::hooks::call_all;
use super::{Executor, UserCode};
use crate::error::{AbortReason, JoinErrorKind};
use crate::local;
use crate::scheduler::{Actions, External, Scheduler};
use crate::task::{CancelOutcome, Cleanup, TaskRef, Unstarted};
use crate::util::sync::ThreadBuilder;
use crate::util::thread_name;

/// What `stop` found.
#[derive(Default)]
pub(crate) struct StopResult {
    /// Empty with [`UserCode::OnHelper`], which drops these tasks instead.
    pub(crate) unstarted: Vec<Unstarted>,
    pub(crate) never_started: usize,
    pub(crate) interrupted: usize,
    pub(crate) still_running: usize,
}

impl Executor {
    pub(crate) fn shutdown(&self, user_code: UserCode) {
        let (now, mut out) = (self.clock.now(), Actions::default());
        let has_closed = self.step(&mut out, |scheduler| scheduler.shutdown(now));
        self.finish_closing(has_closed, out, Vec::new(), user_code);
    }

    /// Shuts down, signals the running tasks, and takes out those that have not started.
    pub(crate) fn stop(&self, user_code: UserCode) -> StopResult {
        let (mut result, mut out) = (StopResult::default(), Actions::default());
        let stored = self.step(&mut out, Scheduler::stop);
        // A task that a worker has taken but not begun is returned like any other.
        let mut taken = self.registry.tasks();
        taken.sort_by_key(|task| task.header().seq());
        let is_running =
            |task: &&TaskRef| task.header().has_started() && !task.header().has_stopped();
        result.still_running = taken.iter().filter(is_running).count();
        let Some(stored) = stored else {
            self.apply(&mut out);
            return result;
        };

        let mut cleanups = Vec::new();
        for task in taken.into_iter().chain(stored) {
            let listener = task.header().listener();
            if listener.is_none() && task.mark_returned() {
                result.never_started += 1;
                self.record_abandoned(task.header(), JoinErrorKind::Shutdown);
                if user_code == UserCode::Here {
                    self.clear_own_timeout(task.header());
                    result.unstarted.push(Unstarted::new(task));
                    continue;
                }
            }
            if let Some(listener) = listener.and_then(Weak::upgrade) {
                listener.on_abort(AbortReason::SHUTDOWN);
            }
            let cleanup = self.terminate_task(task, AbortReason::SHUTDOWN, user_code, &mut out);
            result.interrupted += usize::from(cleanup.outcome == CancelOutcome::WhileRunning);
            cleanups.push(cleanup);
        }
        // A task may have begun since they were counted.
        result.still_running = result.still_running.max(result.interrupted);
        self.finish_closing(true, out, cleanups, user_code);
        result
    }

    /// Applies what closing the pool has left, and only then lets the pool terminate.
    fn finish_closing(
        &self,
        has_closed: bool,
        mut out: Actions,
        cleanups: Vec<Cleanup>,
        user_code: UserCode,
    ) {
        self.apply_with(&mut out, cleanups, user_code);
        if has_closed {
            self.step(&mut out, |scheduler| {
                scheduler.end_external(External::Caller)
            });
            self.apply_with(&mut out, Vec::new(), user_code);
        }
    }

    /// Takes the pool from `Tidying` to `Terminated`. No thread can join itself and no caller may
    /// be made to wait (P2), so this starts one last thread if there is any to join.
    pub(super) fn terminate_pool(&self, user_code: UserCode) {
        self.backend.close();
        self.time.helpers.close();
        let has_threads = !self.spawner.threads.is_empty() || !self.time.timer_thread.is_empty();
        if has_threads || (user_code == UserCode::OnHelper && !self.hooks.on_terminated.is_empty())
        {
            let pool = self.arc();
            let reaper = ThreadBuilder::new().name(format!("{}-reaper", self.name));
            let body = move || {
                thread_name::keep_suffix_visible();
                pool.join_threads(local::drop_all);
            };
            match reaper.spawn(body) {
                Ok(_) => return,
                Err(error) => self.events.spawn_failed(&error),
            }
        }
        self.join_threads(|| ());
    }

    fn join_threads(&self, after_hooks: fn()) {
        self.spawner.threads.join_all();
        call_all("an on_terminated hook", &self.hooks.on_terminated);
        after_hooks();
        // The timer is closed last, because a timed wait for termination needs it until then.
        loop {
            self.time.timer.close();
            self.time.timer_thread.join_all();
            if self.spawner.threads.is_empty() {
                break;
            }
            // Its last tick started a helper, whose job may take any time.
            self.time.timer.reopen();
            self.with_actions(|out| self.arm_timer(self.clock.now(), out));
            self.spawner.threads.join_all();
        }
        self.step_and_apply(Scheduler::set_terminated);
    }

    /// How many waiters a shutdown has refused.
    pub(crate) fn refused(&self) -> usize {
        self.scheduler.lock().refused()
    }
}
