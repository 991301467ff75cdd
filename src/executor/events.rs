//! The pool's own `tracing` events.
//!
//! Users filter on the targets, so each names the part of the executor that its events are about.

use std::io;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tracing::{Dispatch, debug, dispatcher, info, warn};

use crate::config::State;
use crate::error::{JoinErrorKind, Rejected};
use crate::metrics::{Dump, Metrics, RunningTask, TaskInfo};
use crate::scheduler::Load;
use crate::util::dispatch::{self, Current};
use crate::util::{Timestamp, unwind};

const STATE: &str = "coremax::executor::shutdown";
const WORKER: &str = "coremax::executor::worker";
const SLOW: &str = "coremax::executor::timer::watchdog";
const STALL: &str = "coremax::executor::dump";
const SPAWN: &str = "coremax::executor::threads";
const REJECTION: &str = "coremax::executor::submit";
const AUTOSIZE: &str = "coremax::executor::autosize";
const LOST: &str = "coremax::executor::abort";

/// An overload can lose thousands of tasks a second, so one warning stands for all of this time.
const LOST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Events {
    pool: Arc<str>,
    /// The scoped dispatcher of the thread that built the pool, for the pool's own threads.
    dispatch: Option<Dispatch>,
    pub(crate) reports: Throttle,
    losses: Throttle,
    lost: AtomicU64,
    has_warned_of_priority: AtomicBool,
}

impl Events {
    pub(crate) fn new(pool: Arc<str>) -> Events {
        Events {
            pool,
            dispatch: match dispatch::current() {
                Current::Scoped(scoped) => Some(scoped),
                Current::None | Current::Global(_) => None,
            },
            ..Events::default()
        }
    }

    pub(crate) fn state_changed(&self, state: State) {
        self.emit(|pool| debug!(target: STATE, pool, ?state, "pool state changed"));
    }

    pub(crate) fn thread_started(&self, thread: &str) {
        self.emit_from_worker(|pool| debug!(target: WORKER, pool, thread, "thread started"));
    }

    pub(crate) fn thread_stopped(&self, thread: &str) {
        self.emit_from_worker(|pool| debug!(target: WORKER, pool, thread, "thread stopped"));
    }

    pub(crate) fn spawn_failed(&self, error: &io::Error) {
        self.emit(|pool| warn!(target: SPAWN, pool, %error, "could not start a thread"));
    }

    /// Warns once for each pool, since every further thread would fail in the same way.
    pub(crate) fn priority_unchanged(&self, error: &io::Error) {
        if !self.has_warned_of_priority.swap(true, Relaxed) {
            self.emit_from_worker(
                |pool| warn!(target: WORKER, pool, %error, "could not lower a thread's priority"),
            );
        }
    }

    pub(crate) fn slow_task(&self, task: &RunningTask) {
        self.emit(|pool| warn!(target: SLOW, pool, "slow task is still running: {task}"));
    }

    pub(crate) fn slow_task_ended(&self, task: &TaskInfo) {
        self.emit_from_worker(|pool| warn!(target: SLOW, pool, "slow task has ended: {task}"));
    }

    pub(crate) fn stalled(&self, time: Duration, dump: &Dump) {
        self.emit(|pool| {
            warn!(target: STALL, pool, "tasks are waiting, and none has started for {time:.1?}\n{dump}");
        });
    }

    pub(crate) fn moving_again(&self, time: Duration) {
        self.emit(|pool| info!(target: STALL, pool, "pool is moving again after {time:.1?}"));
    }

    pub(crate) fn task_refused(&self, rejected: &Rejected) {
        self.emit(|pool| {
            debug!(
                target: REJECTION,
                pool,
                reason = ?rejected.reason,
                threads = rejected.threads,
                queued = rejected.queued,
                waiting_for_room = rejected.waiting_for_room,
                "task refused"
            );
        });
    }

    pub(crate) fn task_lost(
        &self,
        name: Option<&str>,
        location: &Location<'_>,
        kind: JoinErrorKind,
        now: Timestamp,
    ) {
        let total = self.lost.fetch_add(1, Relaxed) + 1;
        if self.losses.claim(now, LOST_INTERVAL) {
            self.emit(|pool| {
                warn!(
                    target: LOST,
                    pool,
                    task.name = name,
                    task.location = %location,
                    reason = ?kind,
                    total,
                    "a task that no one awaits ended without running"
                );
            });
        }
    }

    pub(crate) fn rejection_report(
        &self,
        rejected: &Rejected,
        metrics: &Metrics,
        running: &[RunningTask],
    ) {
        let running = Vec::from_iter(running.iter().map(RunningTask::to_string));
        self.emit(|pool| {
            warn!(
                target: REJECTION,
                pool,
                reason = ?rejected.reason,
                threads = rejected.threads,
                active = metrics.active(),
                core_threads = metrics.core_threads(),
                max_threads = metrics.max_threads(),
                largest_threads = metrics.largest_threads(),
                queued = rejected.queued,
                waiting_for_room = rejected.waiting_for_room,
                submitted = metrics.submitted(),
                completed = metrics.completed(),
                running = %running.join("; "),
                "pool is refusing tasks"
            );
        });
    }

    pub(crate) fn limit_moved(&self, load: &Load, to: usize, reason: &str) {
        self.emit(|pool| {
            debug!(
                target: AUTOSIZE,
                pool,
                from = load.limit,
                to,
                reason,
                active = load.busy,
                backlog = load.backlog,
                "thread limit moved"
            );
        });
    }

    /// Calls `f` with the pool's dispatcher, if this thread has none. It must not be inside a subscriber.
    pub(crate) fn with_dispatcher(&self, f: impl FnOnce()) {
        match &self.dispatch {
            Some(dispatch) if !dispatch::has_subscriber() => dispatcher::with_default(dispatch, f),
            _ => f(),
        }
    }

    /// Calls `event` with the pool's name.
    fn emit(&self, event: impl FnOnce(&str)) {
        unwind::log(|| event(&self.pool));
    }

    /// `emit` for a worker that is between two tasks, and so has no task's dispatcher.
    fn emit_from_worker(&self, event: impl FnOnce(&str)) {
        self.with_dispatcher(|| self.emit(event));
    }
}

/// When the next of some kind of event may be logged.
#[derive(Default)]
pub(crate) struct Throttle(AtomicU64);

impl Throttle {
    /// Returns true to one caller in each interval.
    pub(crate) fn claim(&self, now: Timestamp, interval: Duration) -> bool {
        let next = self.0.load(Relaxed);
        let after = now.plus(interval).0;
        next <= now.0 && (self.0.compare_exchange(next, after, Relaxed, Relaxed)).is_ok()
    }
}
