//! Threads that run user code for the timer, so that a slow callback delays no other deadline.

use std::collections::VecDeque;
use std::time::Duration;

use super::LINGER;
use crate::util::sync::{Mutex, Parker, Unparker};
use crate::util::{Clock, Timestamp, WaitList, unwind};

/// If no job is taken for this long, another helper starts. So many quick jobs need one thread, and
/// a stuck job delays the next by this much.
const STALL: Duration = Duration::from_millis(1);

/// Stuck callbacks must not use up the process's threads. This is tokio's blocking limit too.
const MAX_HELPERS: usize = 512;

type HelperJob = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct HelperPool(Mutex<HelperState>);

#[derive(Default)]
struct HelperState {
    jobs: VecDeque<HelperJob>,
    helpers: usize,
    idle: WaitList<Unparker>,
    stalls_at: Option<Timestamp>,
    closed: bool,
}

#[must_use]
pub(super) struct HelperCheck {
    /// The caller must start a thread that calls [`HelperPool::run`], or call `run_here`.
    pub(super) start_helper: bool,
    pub(super) next_check: Timestamp,
}

impl HelperPool {
    pub(super) fn push(&self, job: HelperJob) {
        self.0.lock().jobs.push_back(job);
    }

    /// Wakes a helper for the queued jobs, or decides that one must start.
    pub(super) fn check(&self, now: Timestamp) -> HelperCheck {
        let mut state = self.0.lock();
        let (mut start_helper, mut next_check) = (false, Timestamp::NEVER);
        if !state.jobs.is_empty() {
            next_check = now.plus(STALL);
            let stalled = state.helpers == 0 || *state.stalls_at.get_or_insert(next_check) <= now;
            if let Some(helper) = state.idle.pop_newest() {
                drop(state);
                helper.unpark();
            } else if stalled && state.helpers < MAX_HELPERS {
                state.helpers += 1;
                (start_helper, state.stalls_at) = (true, Some(next_check));
            }
        }
        HelperCheck {
            start_helper,
            next_check,
        }
    }

    /// A helper thread's body.
    pub(super) fn run(&self, clock: &Clock) {
        let parker = Parker::new();
        loop {
            self.run_jobs();
            let exit_at = clock.now().plus(LINGER);
            let mut state = self.0.lock();
            while state.jobs.is_empty() {
                let now = clock.now();
                if state.closed || exit_at <= now {
                    state.helpers -= 1;
                    return;
                }
                let seq = state.idle.push(parker.unparker());
                drop(state);
                parker.park(exit_at.timeout_from(now));
                state = self.0.lock();
                state.idle.remove(seq);
            }
        }
    }

    /// Runs the queued jobs on the timer thread, because no helper could start. This may delay
    /// timeouts, but no job is lost.
    pub(super) fn run_here(&self) {
        self.0.lock().helpers -= 1;
        self.run_jobs();
    }

    /// Has the helpers exit as soon as no job is left.
    pub(crate) fn close(&self) {
        let mut state = self.0.lock();
        state.closed = true;
        let idle = state.idle.drain();
        drop(state);
        idle.for_each(|helper| helper.unpark());
    }

    fn run_jobs(&self) {
        while let Some(job) = self.pop() {
            unwind::contain("a clean-up", job);
        }
    }

    fn pop(&self) -> Option<HelperJob> {
        let mut state = self.0.lock();
        state.stalls_at = None;
        state.jobs.pop_front()
    }
}
