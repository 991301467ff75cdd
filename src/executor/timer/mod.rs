//! Arming the timer, and what its thread does when a deadline has come.

mod deadlines;
mod queue_limit;
mod sleep;
mod thread;
mod watchdog;

use std::io;
use std::sync::Arc;

pub(crate) use self::deadlines::{DeadlineKind, Deadlines, WakerKey};
pub(crate) use self::queue_limit::QueueLimit;
pub(crate) use self::sleep::Sleep;
pub(crate) use self::thread::Timer;
pub(crate) use self::watchdog::{SlowTaskHook, Watchdog};
use super::Executor;
use super::threads::{DeferredCall, ThreadSet};
use crate::error::{AbortReason, Rejected};
use crate::raw_task::{Header, TaskRef};
use crate::scheduler::{Action, Actions, UserCode};
use crate::util::sync::ThreadBuilder;
use crate::util::{Timestamp, dispatch};
use crate::worker_local::storage;

impl Executor {
    /// Replaces the deadline of `task`. Fails if the timer thread cannot start.
    pub(crate) fn set_deadline(
        &self,
        task: &TaskRef,
        at: Timestamp,
        limit: DeadlineKind,
    ) -> Result<(), Rejected> {
        if at == Timestamp::NEVER && limit == DeadlineKind::End {
            self.clear_deadline(task.header());
        } else if self.deadlines.set(task, at, limit) {
            self.start_timer(at).inspect_err(|rejected| {
                // The caller ends this task itself, and so can return the refusal.
                self.deadlines.clear(task.header());
                self.with_actions(|out| self.reject_timers(rejected, out));
            })?;
        }
        Ok(())
    }

    /// Times a running task out at `at`, unless its own timeout comes first.
    pub(crate) fn limit_run_time(&self, task: &TaskRef, at: Timestamp) {
        let at = at.min(task.header().expires_at());
        if let Err(rejected) = self.set_deadline(task, at, DeadlineKind::End) {
            Arc::clone(task).cancel(rejected.into());
        }
    }

    #[inline]
    pub(crate) fn clear_deadline(&self, task: &Header) {
        // Most tasks have no deadline, and then this takes no lock.
        if task.next_deadline.get() != Timestamp::NEVER && self.deadlines.clear(task) {
            self.timer.recheck(self.clock.now());
        }
    }

    /// Makes the timer fire no later than `at`. If its thread cannot start, this refuses everything
    /// that needs it, and returns false.
    pub(crate) fn arm_timer(&self, at: Timestamp) -> bool {
        let reject = |rejected| self.with_actions(|out| self.reject_timers(&rejected, out));
        self.start_timer(at).map_err(reject).is_ok()
    }

    pub(crate) fn start_timer(&self, at: Timestamp) -> Result<(), Rejected> {
        let run = |pool: &Executor| pool.timer.run(&pool.clock, |now| pool.tick(now));
        let start = || self.spawn_service(&self.timer_thread, "timer", run);
        let armed = self.timer.arm(at, start);
        armed.map_err(|error| self.count_spawn_failure(error))
    }

    /// Counts a thread that did not start, and describes that as a refusal.
    pub(crate) fn count_spawn_failure(&self, error: io::Error) -> Rejected {
        self.step(|scheduler| scheduler.on_spawn_failure(&Arc::new(error)))
    }

    /// With no timer thread, a refusal is the only way to keep anyone from waiting for ever.
    pub(crate) fn reject_timers(&self, rejected: &Rejected, out: &mut Actions) {
        if let Some(watchdog) = &self.watchdog {
            watchdog.disarm();
        }
        self.wake_batch.pause(self.clock.now());
        let reason = rejected.clone().into();
        self.lock
            .step(out, |scheduler| scheduler.reject_timers(rejected));
        self.deadlines.expire(Timestamp::NEVER, &reason, out);
    }

    /// Has each timed part handle what is due, and returns when the first of them is due again.
    fn tick(&self, now: Timestamp) -> Timestamp {
        let mut out = Actions::new(UserCode::OnHelpers);
        let mut reports = Vec::new();
        let lock = &self.lock;
        let workers = &self.registry;
        let events = &self.events;
        let mut next = self.wake_batch.tick(now);
        next = next.min(lock.step(&mut out, |scheduler| {
            scheduler.tick(now).min(scheduler.end_standby(now))
        }));
        let autosizer = &self.autosizer;
        let clock = &self.clock;
        let cpus = self.config.cpus;
        next = next.min(autosizer.tick(lock, workers, events, clock, cpus, &mut out));
        self.deadlines
            .expire(now, &AbortReason::TIMED_OUT, &mut out);
        self.apply(&mut out);
        // The watchdog looks after the timeouts, so that its reports show which tasks have timed out.
        if let Some(watchdog) = &self.watchdog {
            next = next.min(watchdog.tick(now, workers, &mut reports));
        }
        next = next.min(self.watch_for_stall(now, &mut reports));
        self.defer(reports);
        next.min(self.start_helpers()).min(self.deadlines.next())
    }

    /// Queues the scheduled tasks that are due, which the timer may not have noticed yet.
    pub(crate) fn queue_due_tasks(&self) {
        let now = self.clock.now();
        let mut out = Actions::new(UserCode::OnHelpers);
        while self.lock.step(&mut out, |scheduler| scheduler.tick(now)) <= now {}
        self.apply(&mut out);
    }

    /// Gives user code to the helper threads.
    pub(crate) fn defer(&self, calls: Vec<DeferredCall>) {
        if !calls.is_empty() {
            self.helpers.push(calls, self.clock.now());
            let mut out = Actions::new(UserCode::OnHelpers);
            out.push(Action::ArmTimer(self.start_helpers()));
            self.apply(&mut out);
        }
    }

    /// Starts any helpers that the queued calls need, and returns when to look again.
    fn start_helpers(&self) -> Timestamp {
        let run = |pool: &Executor| pool.helpers.run(&pool.clock);
        let start = || self.spawn_service(&self.spawner.threads, "helper", run);
        self.helpers.tick(self.clock.now(), start)
    }

    /// Starts a thread that runs no tasks, and so has no factory and no hooks.
    pub(crate) fn spawn_service(
        &self,
        threads: &Arc<ThreadSet>,
        role: &str,
        body: fn(&Executor),
    ) -> io::Result<()> {
        let builder = ThreadBuilder::new().name(format!("{}-{role}", self.name));
        let pool = self.arc();
        let body = move || {
            dispatch::mark_service_thread();
            pool.events.with_dispatcher(|| {
                body(&pool);
                storage::drop_all();
            });
        };
        let spawned = threads.start(move |main| builder.spawn(main), body);
        spawned.inspect_err(|error| self.events.spawn_failed(error))
    }
}
