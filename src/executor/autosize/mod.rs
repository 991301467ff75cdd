//! `Growth::Auto`: samples the pool on the timer thread, and sets its thread limit.

mod backoff;
mod controller;
mod sample;
mod stall;

#[cfg(all(test, not(coremax_model)))]
mod simulation;
#[cfg(all(test, not(coremax_model)))]
mod tests;

use std::mem;
use std::time::Duration;

use self::controller::Controller;
use self::sample::{Finished, Sample};
use super::events::Events;
use super::lock::SchedulerLock;
use super::threads::SystemThread;
use super::worker::WorkerRegistry;
use crate::config::Cpus;
use crate::metrics::LogSum;
use crate::scheduler::{Action, Actions, Load, Scheduler};
use crate::util::sync::Mutex;
use crate::util::{Clock, Timestamp};

/// Gives the controller's shortest step two samples. Each costs a wake-up and a lock for each worker.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
/// How long the pool must be quiet for the sampling to stop. A busy pool can look quiet for a
/// moment, and with a short queue it often does.
const QUIET_BEFORE_STOP: Duration = Duration::from_millis(100);

/// How many workers' states a sample reads, at about 10 µs each. The next sample reads others.
const THREADS_PER_SAMPLE: usize = 8;

/// The autosizer's lock is taken before the registry's and the scheduler's.
pub(crate) struct Autosizer(Mutex<AutosizerState>);

#[derive(Default)]
struct AutosizerState {
    controller: Controller,
    /// When the next reading is due, unless the sampling has stopped.
    due: Option<Timestamp>,
    last: Reading,
    /// `None` before the first reading since a start, which covers the whole time without samples.
    quiet_for: Option<Duration>,
    /// Where among the workers the next sample begins to read.
    next_thread: usize,
}

impl AutosizerState {
    /// The share of `threads` that are runnable, judged by a few of them.
    fn runnable_share(&mut self, threads: &[SystemThread]) -> Option<f64> {
        let first = self.next_thread.checked_rem(threads.len())?;
        self.next_thread = first + THREADS_PER_SAMPLE;
        let (before, after) = threads.split_at(first);
        let chosen = after.iter().chain(before).take(THREADS_PER_SAMPLE);
        let states = Vec::from_iter(chosen.filter_map(|thread| thread.is_runnable()));
        let runnable = states.iter().filter(|is_runnable| **is_runnable).count();
        (!states.is_empty()).then(|| runnable as f64 / states.len() as f64)
    }
}

/// The running totals, whose differences make a [`Sample`].
#[derive(Clone, Copy, Default)]
struct Reading {
    at: Timestamp,
    completed: u64,
    log_times: LogSum,
    times_full: u64,
}

impl Reading {
    fn since(&self, last: &Reading, load: &Load, Cpus(cpus): Cpus) -> Sample {
        Sample {
            elapsed: self.at.since(last.at),
            finished: Finished {
                count: (self.completed - last.completed) as f64,
                log_times: self.log_times.since(last.log_times),
            },
            runnable: 0.0,
            cpus,
            has_backlog: load.backlog > 0 || self.times_full > last.times_full,
            busy: load.busy,
            limit: load.limit,
            min: load.min,
            max: load.max,
        }
    }
}

impl Autosizer {
    pub(crate) fn new(now: Timestamp) -> Autosizer {
        let mut state = AutosizerState::default();
        state.last.at = now;
        Autosizer(Mutex::new(state))
    }

    /// Called once each time that the scheduler needs the controller, on any thread.
    pub(crate) fn start(&self, now: Timestamp, out: &mut Actions) {
        self.0.lock().due = Some(now);
        out.push(Action::ArmTimer(now));
    }

    /// Takes a sample if one is due, and returns when to call this again.
    pub(crate) fn tick(
        &self,
        lock: &SchedulerLock,
        workers: &WorkerRegistry,
        events: &Events,
        clock: &Clock,
        cpus: Cpus,
        out: &mut Actions,
    ) -> Timestamp {
        let mut state = self.0.lock();
        if state.due.is_none_or(|due| clock.now() < due) {
            return state.due.unwrap_or(Timestamp::NEVER);
        }
        let load = lock.read(Scheduler::load);
        let activity = workers.activity();
        let reading = Reading {
            // The clock is read again, since the locks above may have taken a while.
            at: clock.now(),
            completed: activity.completed,
            log_times: activity.log_times,
            times_full: load.times_full,
        };
        let last = mem::replace(&mut state.last, reading);
        let next = *state.due.insert(reading.at.plus(SAMPLE_INTERVAL));
        let mut sample = reading.since(&last, &load, cpus);
        let Some(quiet_for) = state.quiet_for.replace(Duration::ZERO) else {
            state.controller = Controller::resume(&sample);
            return next;
        };

        if sample.is_quiet() {
            state.quiet_for = Some(quiet_for + sample.elapsed);
        }
        // The lock is held across this step, so that a start that follows it is not overwritten.
        if (state.quiet_for >= Some(QUIET_BEFORE_STOP) || !load.is_adjustable)
            && lock.step(out, Scheduler::try_stop_autosizing)
        {
            state.due = None;
            state.quiet_for = None;
            return Timestamp::NEVER;
        }
        if !sample.is_quiet() {
            let share = state.runnable_share(&activity.threads);
            sample.runnable = share.map_or(0.0, |share| share * load.threads as f64);
        }
        let decision = state.controller.update(&sample);
        // The subscriber is user code, which may submit a task.
        drop(state);
        if let Some((limit, reason)) = decision {
            // Even an unchanged limit is set, as that tries again for threads that were refused.
            lock.step(out, |scheduler| scheduler.set_thread_limit(limit));
            if limit != load.limit {
                events.limit_moved(&load, limit, reason.as_str());
            }
        }
        next
    }
}
