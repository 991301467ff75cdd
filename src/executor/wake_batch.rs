//! Wakes callers in batches while the pool has a backlog of short tasks.
//!
//! Waking a parked tokio worker costs more than a short task does. Under a backlog the pool's
//! workers have enough to do, so the callers can be woken later and together. An outcome is visible
//! at once all the same, and the timer wakes what is left if every worker blocks.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use crate::util::sync::{AtomicBool, Mutex, MutexGuard};
use crate::util::{Timestamp, nanos, unwind};

/// A worker that finishes a task wakes a batch that is this old. A task that ran for longer is not
/// batched, since one wake-up costs little beside it.
pub(super) const MAX_AGE: u64 = nanos(Duration::from_micros(200));

/// The timer wakes the batch this long after it is set. It bounds the delay, and how often the timer
/// thread runs under load.
const TIMER_DELAY: Duration = Duration::from_micros(900);

/// How long batching stays off after the system has refused the timer thread.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct WakeBatch {
    state: Mutex<BatchState>,
    /// Lets a worker with nothing to add skip the lock. A worker always sees its own additions.
    has_wakers: AtomicBool,
}

#[derive(Default)]
struct BatchState {
    wakers: Vec<Waker>,
    oldest: Timestamp,
    /// When the timer will wake the batch, if it is set.
    timer: Option<Timestamp>,
    paused_until: Timestamp,
}

impl WakeBatch {
    /// Adds a waker, and wakes the batch if it is old, or large beside the `backlog`. If this returns
    /// a time, the caller must make the timer call `tick` then, or call `pause`.
    #[must_use]
    pub(super) fn push(&self, waker: Waker, backlog: usize, now: Timestamp) -> Option<Timestamp> {
        let mut state = self.state.lock();
        if state.wakers.is_empty() {
            state.oldest = now;
            self.has_wakers.store(true, Relaxed);
        }
        state.wakers.push(waker);
        // The callers must have time to refill the queue before it runs out.
        let is_large = state.wakers.len() > backlog / 2;
        if is_large || now.nanos_since(state.oldest) >= MAX_AGE || now < state.paused_until {
            self.wake_all(state);
            return None;
        }
        state
            .timer
            .is_none()
            .then(|| *state.timer.insert(now.plus(TIMER_DELAY)))
    }

    #[inline]
    pub(super) fn flush(&self) {
        if self.has_wakers.load(Relaxed) {
            self.wake_all(self.state.lock());
        }
    }

    /// Wakes the batch if its time has come, and returns when to call this again.
    pub(super) fn tick(&self, now: Timestamp) -> Timestamp {
        let mut state = self.state.lock();
        if state.timer.take_if(|at| *at <= now).is_none() {
            return state.timer.unwrap_or(Timestamp::NEVER);
        }
        self.wake_all(state);
        Timestamp::NEVER
    }

    /// Wakes the batch and starts no other for a while, because there is no timer.
    pub(super) fn pause(&self, now: Timestamp) {
        let mut state = self.state.lock();
        (state.timer, state.paused_until) = (None, now.plus(PAUSE));
        self.wake_all(state);
    }

    fn wake_all(&self, mut state: MutexGuard<'_, BatchState>) {
        // The next batch is likely to be as large, and should not grow under the lock.
        let next = Vec::with_capacity(state.wakers.len());
        let wakers = mem::replace(&mut state.wakers, next);
        self.has_wakers.store(false, Relaxed);
        drop(state);
        wakers.into_iter().map(Some).for_each(unwind::wake);
    }
}
