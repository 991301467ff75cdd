//! Measures how long a step holds the lock, in a build with `--cfg coremax_lock_time`.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Enough steps for a steady median, and few enough that a benchmark's sample prints several.
const STEPS_PER_REPORT: usize = 50_000;

thread_local!(static TIMES: Cell<Vec<Duration>> = const { Cell::new(Vec::new()) });

/// Times the step that it lives in. Each thread prints its own times now and then.
pub(super) struct TimedStep(Instant);

impl TimedStep {
    pub(super) fn begin() -> TimedStep {
        TimedStep(Instant::now())
    }
}

impl Drop for TimedStep {
    fn drop(&mut self) {
        let held = self.0.elapsed();
        let mut times = TIMES.take();
        times.push(held);
        if times.len() == STEPS_PER_REPORT {
            times.sort();
            // The longest hundredth is left out, as those are mostly steps that were preempted.
            let kept = &times[..STEPS_PER_REPORT / 100 * 99];
            let mean = kept.iter().sum::<Duration>() / kept.len() as u32;
            let clock = (0..1_000)
                .map(|_| Instant::now().elapsed())
                .sum::<Duration>()
                / 1_000;
            let thread = std::thread::current();
            eprintln!(
                "{:?} holds the lock for {:?}",
                thread.name(),
                mean.saturating_sub(clock)
            );
            times.clear();
        }
        TIMES.set(times);
    }
}
