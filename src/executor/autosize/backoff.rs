//! Takes back the threads that have lowered the throughput.
//!
//! Some servers get through less and less once they have too many calls. A backlog then asks for
//! more threads, and those keep the backlog growing. Threads come from a doubling or from a hang,
//! and the steps that follow each show whether they do harm.

use std::time::Duration;

use super::sample::{Sample, Step, THREE_QUARTERS, three_quarters_of};

/// A doubling that has gained nothing is watched for this many steps. Harm shows late, because the
/// tasks that it has slowed are the last to finish.
const STEPS_PER_TRIAL: u32 = 4;
/// How long the limit stays down after a doubling has done harm.
const REST: Duration = Duration::from_secs(1);
/// Tasks that took less than this share of a hang began during it. The rest allows for their spread.
const SHORTER_THAN_HANG: f64 = 0.85;
/// This many quick tasks in one step are no chance.
const MIN_QUICK_TASKS: f64 = 4.0;

#[derive(Debug, Default)]
pub(super) struct Backoff {
    trial: Option<Trial>,
    hang: Option<Hang>,
    drain: Option<Drain>,
    rest_left: Duration,
}

/// A doubling whose effect has yet to show.
#[derive(Clone, Copy, Debug)]
struct Trial {
    before: Step,
    steps_left: u32,
}

/// A time in which no task finished, although tasks used to.
#[derive(Clone, Copy, Debug)]
struct Hang {
    length: Duration,
    usual_time: Duration,
}

/// The wait for the calls beyond `limit` to end. Until then, the server's pace tells nothing.
#[derive(Clone, Copy, Debug)]
struct Drain {
    limit: usize,
    usual_time: Duration,
    /// How many more calls may finish before the drain ends. Without this bound, the threads that a
    /// stall adds meanwhile could keep the drain going for ever.
    calls_left: f64,
}

impl Drain {
    fn new(limit: usize, usual_time: Duration, sample: &Sample) -> Drain {
        Drain {
            limit,
            usual_time,
            calls_left: sample.busy as f64,
        }
    }
}

impl Backoff {
    pub(super) fn is_judging(&self) -> bool {
        self.trial.is_some_and(|trial| trial.steps_left > 0)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.drain.is_some()
    }

    pub(super) fn is_resting(&self) -> bool {
        self.is_draining() || !self.rest_left.is_zero()
    }

    pub(super) fn observe(&mut self, sample: &Sample) {
        self.drain.take_if(|drain| {
            drain.calls_left -= sample.finished.count;
            sample.busy <= drain.limit || drain.calls_left <= 0.0
        });
        if self.drain.is_none() {
            self.rest_left = self.rest_left.saturating_sub(sample.elapsed);
        }
    }

    pub(super) fn after_hang(&mut self, length: Duration, usual_time: Duration) {
        if self.drain.is_none() {
            self.hang.get_or_insert(Hang { length, usual_time });
        }
    }

    /// Begins a trial. After one that gained nothing, it is judged against the same earlier step.
    pub(super) fn before_doubling(&mut self, step: Step) {
        let measured = Some(step).filter(Step::shows_throughput);
        let before = self.trial.map(|trial| trial.before).or(measured);
        let steps_left = STEPS_PER_TRIAL;
        self.trial = before.map(|before| Trial { before, steps_left });
        self.hang = None;
    }

    /// Takes a step in which tasks have finished, and returns the limit to go back to, if any.
    pub(super) fn after_step(&mut self, step: &Step, sample: &Sample) -> Option<usize> {
        let trial = self.trial.take();
        if !sample.has_backlog {
            self.hang = None;
            return None;
        }
        // Tasks that stay blocked never drain, so it is enough that the others are quick again.
        self.drain.take_if(|drain| {
            step.finished.count >= MIN_QUICK_TASKS
                && !step.finished.is_much_slower_than(drain.usual_time)
        });
        if let Some(hang) = self.hang.take_if(|hang| hang.has_left_a_flood(step)) {
            self.drain = Some(Drain::new(sample.min, hang.usual_time, sample));
        } else if let Some(trial) = trial.filter(|trial| trial.steps_left > 0) {
            self.judge(trial, step, sample);
        }
        self.drain.map(|drain| drain.limit)
    }

    fn judge(&mut self, Trial { before, steps_left }: Trial, step: &Step, sample: &Sample) {
        let usual_time = before.finished.typical_time();
        // Threads that are held by a few slow tasks lower the rate too, but slow no other task.
        let is_harmed = step.rate() < THREE_QUARTERS * before.rate()
            && step.finished.is_much_slower_than(usual_time);
        if is_harmed {
            let limit = three_quarters_of(before.threads).max(sample.min);
            self.drain = Some(Drain::new(limit, usual_time, sample));
            self.rest_left = REST;
        } else if THREE_QUARTERS * step.rate() <= before.rate() {
            let steps_left = steps_left - 1;
            self.trial = Some(Trial { before, steps_left });
        }
    }
}

impl Hang {
    /// Whether the server is back, but is slow under the calls that have piled up. If the calls had
    /// only become slow, each that finishes now would have taken as long as the hang.
    fn has_left_a_flood(&self, step: &Step) -> bool {
        step.finished.is_much_slower_than(self.usual_time)
            && step.finished.typical_time() < self.length.mul_f64(SHORTER_THAN_HANG)
    }
}
