//! `Growth::Auto`: samples the pool on the timer thread, and sets its thread limit.

mod controller;
mod cpu_time;
mod sample;
mod stall;

#[cfg(all(test, not(coremax_model)))]
mod simulation;
#[cfg(all(test, not(coremax_model)))]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use self::controller::Controller;
use self::cpu_time::cpu_time;
use self::sample::Sample;
use crate::config::CPUS;
use crate::core::Core;
use crate::observe::{Events, WorkerRegistry};
use crate::scheduler::{Actions, Load, Scheduler};
use crate::util::sync::Mutex;
use crate::util::{Clock, Timestamp};

/// Gives the shortest measurement four samples. Each costs a wake-up and a lock for each worker.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
/// How long the pool must be quiet for the sampling to stop. A busy pool can look quiet for a
/// moment, and with a short queue it often does.
const QUIET_BEFORE_STOP: Duration = Duration::from_millis(100);

pub(crate) struct Autosizer {
    /// This lock is taken before the registry's and the scheduler's.
    state: Mutex<AutosizerState>,
    workers: Arc<WorkerRegistry>,
    events: Arc<Events>,
}

#[derive(Default)]
struct AutosizerState {
    /// The controller is kept while the sampling stops, so a load that comes back finds its size.
    controller: Controller,
    phase: Phase,
    last: Reading,
    quiet_for: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Stopped,
    /// The next reading is the first, so it has none to be compared with.
    Starting,
    Sampling,
}

/// The running totals, whose differences make a [`Sample`].
#[derive(Clone, Copy, Default)]
struct Reading {
    at: Timestamp,
    completed: u64,
    run_time: Duration,
    cpu_time: Option<Duration>,
    times_full: u64,
}

impl Reading {
    fn since(&self, last: &Reading, load: &Load) -> Sample {
        let elapsed = self.at.since(last.at);
        let cpu_share = self
            .cpu_time
            .zip(last.cpu_time)
            .map(|(now, then)| now.saturating_sub(then).div_duration_f64(elapsed) / *CPUS as f64);
        Sample {
            elapsed,
            completed: self.completed - last.completed,
            run_time: self.run_time.saturating_sub(last.run_time),
            cpu_share,
            cpus: *CPUS,
            has_backlog: load.backlog > 0 || self.times_full > last.times_full,
            busy: load.busy,
            limit: load.limit,
            min: load.min,
            max: load.max,
        }
    }
}

impl Autosizer {
    pub(crate) fn new(workers: Arc<WorkerRegistry>, events: Arc<Events>) -> Autosizer {
        Autosizer {
            state: Mutex::default(),
            workers,
            events,
        }
    }

    /// Called once each time that the scheduler needs the controller, on any thread. The caller
    /// must make the timer call `tick` at once.
    pub(crate) fn start(&self) {
        self.state.lock().phase = Phase::Starting;
    }

    /// Takes a sample if one is due, and returns when to call this again.
    pub(crate) fn tick(&self, core: &Core, clock: &Clock, out: &mut Actions) -> Timestamp {
        let (mut state, now) = (self.state.lock(), clock.now());
        let due = state.last.at.plus(SAMPLE_INTERVAL);
        match state.phase {
            Phase::Stopped => return Timestamp::NEVER,
            Phase::Sampling if now < due => return due,
            Phase::Starting | Phase::Sampling => {}
        }
        let (reading, load) = self.take_reading(core, clock);
        let (last, next) = (state.last, reading.at.plus(SAMPLE_INTERVAL));
        state.last = reading;
        if state.phase == Phase::Starting {
            if reading.completed > last.completed {
                state.controller.forget_stall();
            }
            state.phase = Phase::Sampling;
            state.quiet_for = Duration::ZERO;
            return next;
        }

        let sample = reading.since(&last, &load);
        state.quiet_for = if sample.is_quiet() {
            state.quiet_for + sample.elapsed
        } else {
            Duration::ZERO
        };
        // The lock is held across this step, so that a start that follows it is not overwritten.
        if (state.quiet_for >= QUIET_BEFORE_STOP || !load.is_adjustable)
            && core.step(out, Scheduler::try_stop_autosizing)
        {
            state.phase = Phase::Stopped;
            return Timestamp::NEVER;
        }
        let decision = state.controller.update(&sample);
        // The subscriber is user code, which may submit a task.
        drop(state);
        if let Some(decision) = decision {
            // Even an unchanged limit is set, as that tries again for threads that were refused.
            core.step(out, |scheduler| scheduler.set_thread_limit(decision.limit));
            if decision.limit != load.limit {
                let reason = decision.reason.as_str();
                self.events.limit_moved(&load, decision.limit, reason);
            }
        }
        next
    }

    fn take_reading(&self, core: &Core, clock: &Clock) -> (Reading, Load) {
        let load = core.read(Scheduler::load);
        let (completed, run_time) = self.workers.completed();
        let reading = Reading {
            // Not the tick's time, since the locks above may have taken a while.
            at: clock.now(),
            completed,
            run_time,
            cpu_time: cpu_time(),
            times_full: load.times_full,
        };
        (reading, load)
    }
}
