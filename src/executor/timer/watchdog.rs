//! Finds tasks that run for too long, for `on_slow_task`.
//!
//! While any task is running, the timer looks at the workers' slots now and then. No timer is set
//! for each task, and a pool with no such hook has no watchdog.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::executor::events::Events;
use crate::executor::threads::DeferredCall;
use crate::executor::worker::{WorkerRegistry, WorkerSlot};
use crate::metrics::{TaskInfo, WorkerInfo};
use crate::raw_task::{Header, RunRecord, TaskRef};
use crate::util::sync::AtomicBool;
use crate::util::{AtomicTimestamp, Timestamp, unwind};

/// The shortest time between two looks, so that a tiny limit does not keep the timer thread busy.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// The longest, so that the timer thread soon leaves an idle pool however long the limit is.
const MAX_INTERVAL: Duration = Duration::from_millis(500);

/// A task's count of reports once it has ended, so that no further report is made.
const ENDED: u16 = u16::MAX;

/// A hook, with the run time at which it is called.
pub(crate) type SlowTaskHook = (Duration, Arc<dyn Fn(&WorkerInfo) + Send + Sync>);

pub(crate) struct Watchdog {
    /// The shortest limit comes first.
    hooks: Vec<SlowTaskHook>,
    /// The time between looks. No task that starts after one look can be slow before the next.
    interval: Duration,
    events: Arc<Events>,
    /// This is cleared before a look at the slots, and read after a task is put in one. So the slot's
    /// lock orders the two, and no running task is left unwatched.
    is_armed: AtomicBool,
    next_look: AtomicTimestamp,
}

impl Watchdog {
    /// `None` if there is no hook.
    pub(crate) fn new(mut hooks: Vec<SlowTaskHook>, events: Arc<Events>) -> Option<Watchdog> {
        hooks.sort_by_key(|(limit, _)| *limit);
        Some(Watchdog {
            interval: hooks.first()?.0.min(MAX_INTERVAL),
            hooks,
            events,
            is_armed: AtomicBool::new(false),
            next_look: AtomicTimestamp::default(),
        })
    }

    /// Called for a task that is about to start. If this returns a time, the caller must make the
    /// timer call `tick` then, or call `disarm`.
    pub(crate) fn arm(&self, now: Timestamp) -> Option<Timestamp> {
        let is_first = !self.is_armed.load(Relaxed) && !self.is_armed.swap(true, Relaxed);
        is_first.then(|| now.plus(self.interval))
    }

    /// Has the next task that starts ask for the timer again.
    pub(crate) fn disarm(&self) {
        self.is_armed.store(false, Relaxed);
    }

    /// Logs the end of a task that was reported as slow.
    pub(crate) fn after_task(&self, task: &Header, record: &RunRecord) {
        if task.slow_reports.swap(ENDED, Relaxed) > 0 {
            let run_time = Some(Duration::from_nanos(record.run_nanos));
            self.events.slow_task_ended(&TaskInfo {
                run_time,
                ..task.info(record.span)
            });
        }
    }

    /// Adds a call for each report that is due, and returns when to call this again.
    pub(crate) fn tick(
        &self,
        now: Timestamp,
        workers: &WorkerRegistry,
        calls: &mut Vec<DeferredCall>,
    ) -> Timestamp {
        if !self.is_armed.load(Relaxed) {
            return Timestamp::NEVER;
        }
        if now < self.next_look.get() {
            return self.next_look.get();
        }
        self.disarm();
        let running = workers.tasks();
        let mut next_look = now.plus(self.interval);
        for (task, worker) in &running {
            let header = task.header();
            if !header.has_started() {
                continue;
            }
            let slow_at = |(limit, _): &SlowTaskHook| header.started_at().plus(*limit);
            let passed = self.hooks.partition_point(|hook| slow_at(hook) <= now);
            next_look = next_look.min(self.hooks.get(passed).map_or(Timestamp::NEVER, slow_at));
            let due = passed.try_into().unwrap_or(ENDED);
            let told = header.slow_reports.fetch_max(due, Relaxed);
            let report = |hook| self.report(hook, task, worker, now);
            calls.extend((told.into()..passed).map(report));
        }
        let next_look = next_look.max(now.plus(MIN_INTERVAL));
        self.next_look.replace(next_look);
        if running.is_empty() {
            return Timestamp::NEVER;
        }
        self.is_armed.store(true, Relaxed);
        next_look
    }

    fn report(
        &self,
        index: usize,
        task: &TaskRef,
        slot: &WorkerSlot,
        now: Timestamp,
    ) -> DeferredCall {
        let (limit, hook) = self.hooks[index].clone();
        let worker = slot.describe(Some(task), now);
        // Hooks that have the same limit share one warning.
        let should_warn = index == 0 || self.hooks[index - 1].0 != limit;
        let running = should_warn.then(|| slot.describe_running(task, now));
        let events = Arc::clone(&self.events);
        DeferredCall::new(true, move || {
            if let Some(running) = &running {
                events.slow_task(running);
            }
            unwind::contain("an on_slow_task hook", || hook(&worker));
        })
    }
}
