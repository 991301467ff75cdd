//! How long tasks take now, and how long they take when few run at once.

use std::time::Duration;

/// The recent time is a mean over about this many tasks.
const RECENT_TASKS: u64 = 32;
/// Tasks that take this many times their best time are held up by something that they share.
pub(super) const SLOWED_FACTOR: u32 = 2;
/// A task is not one of the usual ones once all the running tasks could have run this many times,
/// one after another. Not even a wait for an unfair lock explains that.
const LONG_LIVED_FACTOR: u32 = 16;
/// No task is long-lived before this, since full CPUs can hold any task up for several time slices.
const MIN_LONG_LIVED: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// `None` until a task has finished.
    pub(super) recent: Option<Duration>,
    /// The lowest `recent` since only the core workers were running.
    pub(super) best: Option<Duration>,
    tasks: u64,
}

impl Pace {
    /// Adds tasks that have `completed`. If only the core workers were running, the pool's size
    /// cannot have slowed them, so they set the best time.
    pub(super) fn add(&mut self, completed: u64, run_time: Duration, is_core_only: bool) {
        if completed == 0 {
            return;
        }
        let earlier = self.tasks.min(RECENT_TASKS.saturating_sub(completed));
        self.tasks = earlier + completed;
        let earlier_time = self.recent.unwrap_or_default().mul_f64(earlier as f64);
        let recent = (earlier_time + run_time).div_f64(self.tasks as f64);
        let kept = self.best.filter(|_| !is_core_only);
        self.recent = Some(recent);
        self.best = Some(kept.map_or(recent, |best| best.min(recent)));
    }

    /// Whether tasks that take `time` are much slower than they can be.
    pub(super) fn is_slowed(&self, time: Duration) -> bool {
        self.best.is_some_and(|best| time > best * SLOWED_FACTOR)
    }

    /// How many of the running tasks, which have these `ages`, are far longer than the usual ones.
    pub(super) fn long_lived(&self, ages: &[Duration]) -> usize {
        self.recent.map_or(0, |recent| {
            let limit =
                MIN_LONG_LIVED.max(recent.saturating_mul(LONG_LIVED_FACTOR * ages.len() as u32));
            ages.iter().filter(|age| **age > limit).count()
        })
    }
}
