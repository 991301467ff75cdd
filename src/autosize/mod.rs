//! `Growth::Auto`: samples the pool on the timer thread, and sets its thread limit.

mod controller;
mod cpu_time;
mod sample;
mod stall;

#[cfg(all(test, not(coremax_model)))]
mod simulation;
#[cfg(all(test, not(coremax_model)))]
mod tests;

use std::time::Duration;

use self::controller::Controller;
use self::cpu_time::cpu_time;
use self::sample::Sample;
use super::Executor;
use crate::config::CPUS;
use crate::scheduler::{Actions, Load, Scheduler};
use crate::util::Timestamp;
use crate::util::sync::Mutex;

/// Gives the shortest measurement four samples. Each costs a wake-up and a lock for each worker.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
/// How long the pool must be quiet for the sampling to stop. A busy pool can look quiet for a
/// moment, and with a short queue it often does.
const QUIET_BEFORE_STOP: Duration = Duration::from_millis(100);

/// Its lock is taken before the registry's and the scheduler's.
#[derive(Default)]
pub(super) struct Autosizer(Mutex<AutosizerState>);

#[derive(Default)]
struct AutosizerState {
    /// It is kept while the sampling stops, so a load that comes back finds its size.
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

impl Executor {
    /// Called once each time that the scheduler needs the controller, on any thread.
    pub(super) fn start_autosizing(&self, out: &mut Actions) {
        self.autosizer.0.lock().phase = Phase::Starting;
        self.arm_timer(self.clock.now(), out);
    }

    /// Called at every tick of the timer. Returns when it must be called again.
    pub(super) fn autosize(&self, now: Timestamp, out: &mut Actions) -> Timestamp {
        let mut state = self.autosizer.0.lock();
        let due = state.last.at.plus(SAMPLE_INTERVAL);
        match state.phase {
            Phase::Stopped => return Timestamp::NEVER,
            Phase::Sampling if now < due => return due,
            Phase::Starting | Phase::Sampling => {}
        }
        let (reading, load) = self.take_reading();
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
            && self.step(out, Scheduler::try_stop_autosizing)
        {
            state.phase = Phase::Stopped;
            return Timestamp::NEVER;
        }
        let decision = state.controller.update(&sample);
        // The subscriber is user code, which may submit a task.
        drop(state);
        if let Some(decision) = decision {
            // Even an unchanged limit is set, as that tries again for threads that were refused.
            self.step(out, |scheduler| scheduler.set_thread_limit(decision.limit));
            if decision.limit != load.limit {
                let reason = decision.reason.as_str();
                self.events.limit_moved(&load, decision.limit, reason);
            }
        }
        next
    }

    fn take_reading(&self) -> (Reading, Load) {
        let load = self.scheduler.lock().load();
        let (completed, run_time) = self.registry.completed();
        let reading = Reading {
            // Not the tick's time, since the locks above may have taken a while.
            at: self.clock.now(),
            completed,
            run_time,
            cpu_time: cpu_time(),
            times_full: load.times_full,
        };
        (reading, load)
    }
}
