//! Finds tasks that run for too long, for `on_slow_task`.
//!
//! While any task is running, the timer looks at the workers' slots now and then. Nothing is stored
//! for each task, and a pool with no such hook has no watchdog.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Events, WorkerRegistry};
use crate::metrics::WorkerInfo;
use crate::task::{Flag, Header};
use crate::time::Job;
use crate::util::sync::{AtomicBool, Mutex};
use crate::util::{TaskId, Timestamp, unwind};

/// The shortest time between two looks, so that a tiny limit does not keep the timer thread busy.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// The longest, so that the timer thread soon leaves an idle pool however long the limit is.
const MAX_INTERVAL: Duration = Duration::from_millis(500);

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
    state: Mutex<WatchdogState>,
}

#[derive(Default)]
struct WatchdogState {
    next_look: Timestamp,
    /// How many hooks have been told of each slow task, by its id and its start.
    reported: HashMap<(TaskId, Timestamp), usize>,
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
            state: Mutex::default(),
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
    pub(crate) fn after_task(&self, task: &Header, run_time: Duration) {
        if !task.flags.set(Flag::SlownessDecided) {
            self.events.slow_task_ended(&task.info(), run_time);
        }
    }

    /// Adds a job for each report that is due, and returns when to call this again.
    pub(crate) fn tick(
        &self,
        now: Timestamp,
        workers: &WorkerRegistry,
        jobs: &mut Vec<Job>,
    ) -> Timestamp {
        if !self.is_armed.load(Relaxed) {
            return Timestamp::NEVER;
        }
        let mut state = self.state.lock();
        if now < state.next_look {
            return state.next_look;
        }
        self.disarm();
        let running = workers.tasks();
        let (mut reported, mut next_look) = (HashMap::new(), now.plus(self.interval));
        for (task, worker) in running
            .iter()
            .filter(|(task, _)| task.header().has_started())
        {
            let (header, hooks) = (task.header(), &self.hooks);
            let run @ (_, started) = (header.id, header.started_at());
            let passed = hooks.partition_point(|(limit, _)| started.plus(*limit) <= now);
            if let Some((limit, _)) = hooks.get(passed) {
                next_look = next_look.min(started.plus(*limit));
            }
            let told = state.reported.get(&run).copied().unwrap_or(0);
            // The flag is set already if the task has just ended.
            if passed > 0 && (told > 0 || header.flags.set(Flag::SlownessDecided)) {
                reported.insert(run, passed);
                jobs.extend(
                    (told..passed).map(|hook| self.report(hook, worker.describe(Some(task), now))),
                );
            }
        }
        state.reported = reported;
        state.next_look = next_look.max(now.plus(MIN_INTERVAL));
        let next_look = state.next_look;
        // `running` may hold the last reference to a task, whose destructors must run unlocked.
        drop(state);
        if running.is_empty() {
            return Timestamp::NEVER;
        }
        self.is_armed.store(true, Relaxed);
        next_look
    }

    fn report(&self, index: usize, worker: WorkerInfo) -> Job {
        let (limit, hook) = self.hooks[index].clone();
        // Hooks that have the same limit share one warning.
        let should_warn = index == 0 || self.hooks[index - 1].0 != limit;
        let events = Arc::clone(&self.events);
        Job::new(true, move || {
            if should_warn {
                events.slow_task(&worker);
            }
            unwind::contain("an on_slow_task hook", || hook(&worker));
        })
    }
}
