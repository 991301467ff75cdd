//! Wakes callers in batches while the pool has a backlog of short tasks.
//!
//! Waking a parked tokio worker costs more than a short task does. Under a backlog the pool's
//! workers have enough to do, so the callers can be woken later and together. An outcome is visible
//! at once all the same, and the timer wakes what is left if every worker blocks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use tokio::runtime::Handle;

use crate::util::sync::{AtomicBool, CachePadded, Mutex, MutexGuard};
use crate::util::{Timestamp, mark, nanos, unwind};

/// A worker that finishes a task wakes a batch that is this old. A task that ran for longer is not
/// batched, since one wake-up costs little beside it.
const MAX_AGE: u64 = nanos(Duration::from_micros(200));

/// The timer wakes the batch this long after it is set. It bounds the delay, and how often the timer
/// thread runs under load.
const TIMER_DELAY: Duration = Duration::from_micros(900);

/// A batch is woken once it is this many times the work ahead. Larger batches wake tokio less
/// often, but the callers must have time to refill the queue before it runs out.
const MAX_SIZE_PER_QUEUED_TASK: usize = 2;

/// With less work ahead, batches are too small to pay for their timer, and only delay their callers.
const MIN_WORK_AHEAD: usize = 8;

/// How long batching stays off after the system has refused the timer thread.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct WakeBatch {
    state: Mutex<BatchState>,
    /// Lets a worker with nothing to add skip the lock. A worker always sees its own additions.
    has_wakers: AtomicBool,
    /// A hint for `help`. Every caller reads it, so it is kept apart from what the workers write.
    needs_help: CachePadded<AtomicBool>,
    /// The task that helps holds a clone. A runtime that no one drives never runs it, and gets no second.
    helper: Arc<()>,
}

#[derive(Default)]
struct BatchState {
    wakers: Vec<Waker>,
    /// What is left of the batches that are being woken.
    due: VecDeque<Waker>,
    oldest: Timestamp,
    /// When the timer will wake the batch, if it is set.
    timer: Option<Timestamp>,
    paused_until: Timestamp,
}

impl WakeBatch {
    /// Whether the caller of a task that ran for so long may be woken in a batch.
    pub(crate) fn suits(run_nanos: u64, work_ahead: usize) -> bool {
        run_nanos < MAX_AGE && work_ahead >= MIN_WORK_AHEAD
    }

    /// Adds a waker, and wakes the batch if it is old, or large beside `work_ahead`. If this returns
    /// a time, the caller must make the timer call `tick` then, or call `pause`.
    #[must_use]
    pub(crate) fn push(
        &self,
        waker: Waker,
        work_ahead: usize,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let mut state = self.state.lock();
        if state.wakers.is_empty() {
            state.oldest = now;
            self.has_wakers.store(true, Relaxed);
        }
        state.wakers.push(waker);
        let is_large = state.wakers.len() > MAX_SIZE_PER_QUEUED_TASK * work_ahead;
        if is_large || now.nanos_since(state.oldest) >= MAX_AGE || now < state.paused_until {
            self.wake_all(state);
            return None;
        }
        mark("batched");
        if state.timer.is_some() {
            return None;
        }
        state.timer = Some(now.plus(TIMER_DELAY));
        state.timer
    }

    #[inline]
    pub(crate) fn flush(&self) {
        if self.has_wakers.load(Relaxed) {
            mark("batch woken by a worker");
            self.wake_all(self.state.lock());
        }
    }

    /// Wakes the batch if its time has come, and returns when to call this again.
    pub(crate) fn tick(&self, now: Timestamp) -> Timestamp {
        let mut state = self.state.lock();
        if state.timer.take_if(|at| *at <= now).is_none() {
            return state.timer.unwrap_or(Timestamp::NEVER);
        }
        if !state.wakers.is_empty() {
            mark("batch woken by the timer");
        }
        self.wake_all(state);
        Timestamp::NEVER
    }

    /// Wakes the batch and starts no other for a while, because there is no timer.
    pub(crate) fn pause(&self, now: Timestamp) {
        let mut state = self.state.lock();
        state.timer = None;
        state.paused_until = now.plus(PAUSE);
        self.wake_all(state);
    }

    /// Takes the wakers one at a time, so that the others stay within reach of `help`.
    fn wake_all<'a>(&'a self, mut state: MutexGuard<'a, BatchState>) {
        let BatchState { wakers, due, .. } = &mut *state;
        due.extend(wakers.drain(..));
        self.has_wakers.store(false, Relaxed);
        self.needs_help.store(due.len() > 1, Relaxed);
        // Later batches have their own workers, and must not keep this one from its next task.
        for _ in 0..due.len() {
            let Some(waker) = state.due.pop_front() else {
                break;
            };
            drop(state);
            unwind::wake(Some(waker));
            state = self.state.lock();
        }
        self.needs_help.store(false, Relaxed);
    }

    /// Lets the runtime of a caller that has been woken wake the rest of that caller's batch.
    ///
    /// The first wake-up often gives the worker's CPU to a tokio thread. Without help, that thread
    /// would run one caller, park, and be woken again for each of the others.
    #[inline]
    pub(crate) fn help(self: &Arc<Self>) {
        if self.needs_help.load(Relaxed)
            && self.needs_help.swap(false, Relaxed)
            && Arc::strong_count(&self.helper) == 1
            && let Ok(runtime) = Handle::try_current()
        {
            // The last task that a poll wakes can run only on that poll's thread, and only after it.
            // So the caller does not wake the others itself, since it may go on for long.
            let batch = Arc::clone(self);
            let helper = Arc::clone(&self.helper);
            runtime.spawn(async move {
                drop(helper);
                let due = Vec::from_iter(batch.state.lock().due.drain(..));
                due.into_iter().map(Some).for_each(unwind::wake);
            });
        }
    }
}

#[cfg(all(test, not(coremax_model)))]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::ZERO;

    /// Adds a waker, and returns how many are now waiting.
    fn push(batch: &WakeBatch, now: Timestamp) -> usize {
        let _ = batch.push(Waker::noop().clone(), MIN_WORK_AHEAD, now);
        batch.state.lock().wakers.len()
    }

    #[test]
    fn a_batch_is_woken_when_it_is_large_or_old_or_flushed() {
        let batch = WakeBatch::default();
        let sizes = [(); 17].map(|()| push(&batch, START));
        assert_eq!(sizes[14..], [15, 16, 0]);
        let times = [0, 199, 200].map(|micros| START.plus(Duration::from_micros(micros)));
        assert_eq!(times.map(|now| push(&batch, now)), [1, 2, 0]);
        assert_eq!(push(&batch, START), 1);
        batch.flush();
        assert_eq!(push(&batch, START), 1);
    }

    #[test]
    fn nothing_is_batched_for_a_while_after_the_timer_has_failed() {
        let batch = WakeBatch::default();
        batch.pause(START);
        assert_eq!(
            [START, START.plus(PAUSE)].map(|now| push(&batch, now)),
            [0, 1]
        );
    }
}
