//! Finds tasks that run for too long, for `on_slow_task`.
//!
//! While any task is running, the timer looks at the workers' slots now and then. Nothing is stored
//! for each task, and a pool with no such hook never looks.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Executor;
use super::time::HelperJob;
use crate::metrics::WorkerInfo;
use crate::task::Header;
use crate::util::sync::{AtomicBool, Mutex};
use crate::util::{TaskId, Timestamp, unwind};

/// The shortest time between two looks, so that a tiny limit does not keep the timer thread busy.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// The longest, so that the timer thread soon leaves an idle pool however long the limit is.
const MAX_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Watchdog {
    /// It is cleared before a look at the slots, and read after a task is put in one. So the slot's
    /// lock orders the two, and no running task is left unwatched.
    is_armed: AtomicBool,
    state: Mutex<WatchdogState>,
}

#[derive(Default)]
struct WatchdogState {
    next_look: Timestamp,
    /// How many hooks have been told of each slow task, by its id and its start.
    reported: HashMap<(TaskId, Timestamp), usize>,
}

impl Watchdog {
    /// Notes that the timer could not start, so that the next task tries again.
    pub(super) fn disarm(&self) {
        self.is_armed.store(false, Relaxed);
    }
}

impl Executor {
    /// Makes sure that the timer will look at a task that is about to start.
    pub(super) fn start_watching(&self, now: Timestamp) {
        let is_armed = &self.watchdog.is_armed;
        if !is_armed.load(Relaxed) && !is_armed.swap(true, Relaxed) {
            self.with_actions(|out| self.arm_timer(now.plus(self.interval()), out));
        }
    }

    pub(super) fn stop_watching(&self, task: &Header, run_time: Duration) {
        if !task.claim_slow_report() {
            self.events.slow_task_ended(&task.info(), run_time);
        }
    }

    /// Reports the tasks that have become slow, and returns when to call this again.
    pub(super) fn watch(&self, now: Timestamp) -> Timestamp {
        if !self.watchdog.is_armed.load(Relaxed) {
            return Timestamp::NEVER;
        }
        let mut state = self.watchdog.state.lock();
        if now < state.next_look {
            return state.next_look;
        }
        self.watchdog.disarm();
        let running = self.registry.tasks_by_worker(now);
        let (mut jobs, mut reported) = (Vec::new(), HashMap::new());
        let hooks = &self.hooks.on_slow_task;
        let mut next_look = now.plus(self.interval());
        for (task, worker) in running
            .iter()
            .filter(|(task, _)| task.header().has_started())
        {
            let (header, started) = (task.header(), task.header().started_at());
            let passed = hooks.partition_point(|(limit, _)| started.plus(*limit) <= now);
            if let Some((limit, _)) = hooks.get(passed) {
                next_look = next_look.min(started.plus(*limit));
            }
            let told = state
                .reported
                .get(&(header.id, started))
                .copied()
                .unwrap_or(0);
            // The claim fails if the task has just ended.
            if passed > 0 && (told > 0 || header.claim_slow_report()) {
                reported.insert((header.id, started), passed);
                jobs.extend((told..passed).map(|hook| self.report_slow_task(hook, worker.clone())));
            }
        }
        state.reported = reported;
        state.next_look = next_look.max(now.plus(MIN_INTERVAL));
        let next_look = state.next_look;
        drop(state);
        if !jobs.is_empty() {
            self.run_on_helpers(jobs);
        }
        if running.is_empty() {
            return Timestamp::NEVER;
        }
        self.watchdog.is_armed.store(true, Relaxed);
        next_look
    }

    fn report_slow_task(&self, hook: usize, worker: WorkerInfo) -> HelperJob {
        let pool = self.arc();
        let run = Box::new(move || {
            let hooks = &pool.hooks.on_slow_task;
            // Hooks that have the same limit share one warning.
            if hook == 0 || hooks[hook - 1].0 != hooks[hook].0 {
                pool.events.slow_task(&worker);
            }
            let (_, hook) = &hooks[hook];
            unwind::contain("an on_slow_task hook", || hook(&worker));
        });
        HelperJob {
            is_urgent: true,
            run,
        }
    }

    /// No task that starts after a look can be slow before the next.
    fn interval(&self) -> Duration {
        self.hooks
            .on_slow_task
            .first()
            .map_or(MAX_INTERVAL, |(limit, _)| MAX_INTERVAL.min(*limit))
    }
}
