//! Timeouts, and what the timer thread does when one is due.

#[path = "../time/helpers.rs"]
mod helpers;
#[path = "../time/queue_limit.rs"]
mod queue_wait;
#[path = "sleep.rs"]
mod sleep;
#[path = "../time/deadlines.rs"]
mod timeouts;
#[path = "../time/timer.rs"]
mod timer;

use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

pub(super) use self::helpers::HelperJob;
pub(crate) use self::sleep::Sleep;

use self::helpers::HelperPool;
use self::queue_wait::MaxQueueWait;
use self::timeouts::{TimeoutEntry, TimeoutKey, Timeouts};
use self::timer::{ArmResult, Timer};
use super::{Executor, UserCode};
use crate::error::{AbortReason, Rejected};
use crate::local;
use crate::scheduler::{Action, Actions};
use crate::task::{Header, TaskRef};
use crate::util::sync::{CachePadded, ThreadBuilder};
use crate::util::{ThreadSet, Timestamp};

/// How long an unneeded timer or helper thread stays. It is long enough that steady traffic starts
/// no threads, and short enough that a quiet pool soon has none.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Time {
    timeouts: Timeouts,
    pub(super) timer: Timer,
    pub(super) timer_thread: Arc<ThreadSet>,
    pub(super) helpers: HelperPool,
    /// Every submitter reads it, so it has a cache line of its own.
    pub(super) max_queue_wait: CachePadded<MaxQueueWait>,
}

impl Time {
    pub(super) fn new(max_queue_wait: Option<Duration>) -> Time {
        let time = Time::default();
        time.max_queue_wait
            .replace(max_queue_wait.unwrap_or(Duration::MAX));
        time
    }
}

impl Executor {
    /// Times `task` out at `at`. Fails if the timer thread cannot start.
    pub(crate) fn set_timeout(&self, task: &TaskRef, at: Timestamp) -> Result<(), Rejected> {
        let key = (at, task.id());
        self.insert_timeout(key, TimeoutEntry::Task(Arc::clone(task)))?;
        // A periodic run can be cancelled before it is submitted, when there is no entry to remove.
        if task.header().is_aborted() {
            self.remove_timeout(key, Some(task.header()));
        }
        Ok(())
    }

    /// Removes the timeouts that were set when the task was submitted.
    #[inline]
    pub(super) fn clear_own_timeout(&self, task: &Header) {
        self.clear_start_deadline(task);
        if let Some(at) = task.expires_at() {
            self.remove_timeout((at, task.id), Some(task));
        }
    }

    pub(crate) fn clear_timeout(&self, key: TimeoutKey) {
        self.remove_timeout(key, None);
    }

    fn remove_timeout(&self, key: TimeoutKey, owner: Option<&Header>) {
        if self.time.timeouts.remove(key, owner) {
            self.time.timer.recheck(self.clock.now());
        }
    }

    fn insert_timeout(&self, key: TimeoutKey, entry: TimeoutEntry) -> Result<(), Rejected> {
        if !self.time.timeouts.insert(key, entry) {
            return Ok(());
        }
        self.start_timer(key.0).inspect_err(|rejected| {
            // The caller deals with its own entry.
            self.time.timeouts.remove(key, None);
            self.with_actions(|out| self.reject_timers(rejected, out));
        })
    }

    /// Makes the timer fire no later than `at`. If its thread cannot start, this refuses everything
    /// that needs it, and returns false.
    pub(super) fn arm_timer(&self, at: Timestamp, out: &mut Actions) -> bool {
        let started = self.start_timer(at);
        started
            .inspect_err(|rejected| self.reject_timers(rejected, out))
            .is_ok()
    }

    fn start_timer(&self, at: Timestamp) -> Result<(), Rejected> {
        if self.time.timer.arm(at) == ArmResult::Armed {
            return Ok(());
        }
        let run = |pool: &Executor| pool.time.timer.run(&pool.clock, |now| pool.tick(now));
        let spawned = self.spawn_service(&self.time.timer_thread, "timer", run);
        spawned.map_err(|error| {
            self.time.timer.undo_start();
            self.scheduler.lock().on_spawn_failure(&Arc::new(error))
        })
    }

    /// With no timer thread, a refusal is the only way to keep anyone from waiting for ever.
    fn reject_timers(&self, rejected: &Rejected, out: &mut Actions) {
        self.watchdog.disarm();
        self.wake_batch.pause(self.clock.now());
        self.step(out, |scheduler| scheduler.reject_timers(rejected));
        self.expire_timeouts(Timestamp::NEVER, &rejected.clone().into(), out);
    }

    fn expire_timeouts(&self, now: Timestamp, reason: &AbortReason, out: &mut Actions) {
        for entry in iter::from_fn(|| self.time.timeouts.pop_due(now)) {
            match entry {
                TimeoutEntry::Task(task) => out.abort(task, reason.clone()),
                // Two changes of the limit at once can leave an entry that is out of date.
                TimeoutEntry::Start(task)
                    if task.header().start_by() <= now && task.forbid_start() =>
                {
                    out.abort(task, reason.clone())
                }
                TimeoutEntry::Start(_) => {}
                TimeoutEntry::Wake(waker) => out.push(Action::Wake(waker)),
            }
        }
    }

    /// Handles what is due, on the timer thread, and returns when to do so again.
    fn tick(&self, now: Timestamp) -> Timestamp {
        let next_wake = self.wake_batch.tick(now);
        let mut out = Actions::default();
        let next_timer = self.step(&mut out, |scheduler| scheduler.tick(now));
        let next_sample = self.autosize(now, &mut out);
        self.expire_timeouts(now, &AbortReason::TIMED_OUT, &mut out);
        self.apply_with(&mut out, Vec::new(), UserCode::OnHelper);

        let next_look = self.watch(now);
        let next_check = self.check_helpers();
        let next_timeout = self.time.timeouts.next_deadline();
        let times = [
            next_wake,
            next_timer,
            next_sample,
            next_look,
            next_check,
            next_timeout,
        ];
        times.into_iter().fold(Timestamp::NEVER, Timestamp::min)
    }

    /// Queues the scheduled tasks that are due, which the timer may not have noticed yet.
    pub(super) fn queue_due_tasks(&self) {
        let (now, mut out) = (self.clock.now(), Actions::default());
        while self.step(&mut out, |scheduler| scheduler.tick(now)) <= now {}
        self.apply_with(&mut out, Vec::new(), UserCode::OnHelper);
    }

    pub(super) fn run_on_helpers(&self, jobs: Vec<HelperJob>) {
        self.time.helpers.push(jobs, self.clock.now());
        let mut out = Actions::default();
        self.arm_timer(self.check_helpers(), &mut out);
        self.apply_with(&mut out, Vec::new(), UserCode::OnHelper);
    }

    pub(crate) fn helpers_are_idle(&self) -> bool {
        self.time.helpers.is_idle()
    }

    /// Starts any helpers that the queued jobs need, and returns when to look again.
    fn check_helpers(&self) -> Timestamp {
        let check = self.time.helpers.check(self.clock.now());
        for left in (1..=check.helpers_to_start).rev() {
            let run = |pool: &Executor| pool.time.helpers.run(&pool.clock);
            if self
                .spawn_service(&self.spawner.threads, "helper", run)
                .is_err()
            {
                self.time.helpers.undo_start(left, self.clock.now());
                break;
            }
        }
        check.next_check
    }

    /// Starts a thread that runs no tasks, and so has no factory and no hooks.
    fn spawn_service(
        &self,
        threads: &Arc<ThreadSet>,
        role: &str,
        body: fn(&Executor),
    ) -> io::Result<()> {
        let builder = ThreadBuilder::new().name(format!("{}-{role}", self.name));
        let pool = self.arc();
        let body = move || {
            body(&pool);
            local::drop_all();
        };
        let spawned = threads.start(|main| builder.spawn(main), body);
        spawned.inspect_err(|error| self.events.spawn_failed(error))
    }
}

/// Keeps the timer thread from exiting, so that its holder does not depend on a new one starting.
pub(crate) struct TimerGuard(Arc<Executor>);

impl TimerGuard {
    pub(crate) fn new(pool: Arc<Executor>) -> TimerGuard {
        pool.time.timer.retain();
        TimerGuard(pool)
    }

    /// Starts the thread if there is none. Returns false if the system refuses it.
    pub(crate) fn start(&self) -> bool {
        let pool = &self.0;
        pool.with_actions(|out| pool.arm_timer(pool.clock.now().plus(LINGER), out))
    }
}

impl Drop for TimerGuard {
    fn drop(&mut self) {
        self.0.time.timer.release();
    }
}
