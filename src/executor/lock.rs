//! The pool's lock.

use std::sync::atomic::Ordering::Relaxed;

use crate::scheduler::{Actions, Scheduler};
use crate::util::sync::{AtomicBool, CachePadded, Mutex};

/// The only way to the [`Scheduler`]. So every change of the scheduler ends in its `rebalance`, and
/// its invariants hold whenever it is unlocked.
pub(crate) struct SchedulerLock {
    scheduler: CachePadded<Mutex<Scheduler>>,
    has_work: CachePadded<AtomicBool>,
}

impl SchedulerLock {
    pub(crate) fn new(scheduler: Scheduler) -> SchedulerLock {
        SchedulerLock {
            scheduler: CachePadded::new(Mutex::new(scheduler)),
            has_work: CachePadded::new(AtomicBool::new(false)),
        }
    }

    /// Takes one step under the lock. The caller must apply the actions that it leaves in `out`.
    #[inline]
    pub(crate) fn step<R>(&self, out: &mut Actions, f: impl FnOnce(&mut Scheduler) -> R) -> R {
        let mut scheduler = self.scheduler.lock();
        #[cfg(coremax_lock_time)]
        let _timed = super::lock_time::TimedStep::begin();
        let result = f(&mut scheduler);
        if let Some(has_work) = scheduler.rebalance(out) {
            self.has_work.store(has_work, Relaxed);
        }
        result
    }

    pub(crate) fn read<R>(&self, f: impl FnOnce(&Scheduler) -> R) -> R {
        f(&self.scheduler.lock())
    }

    /// Whether a task is runnable. Searching workers watch this instead of taking the lock. It is
    /// only a hint, since a worker always looks under the lock before it parks.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.has_work.load(Relaxed)
    }
}
