//! Threads that run user code for the timer, so that a slow callback delays no other deadline.

use std::time::Duration;
use std::{io, iter, mem};

use super::LINGER;
use crate::util::sync::{Mutex, Parker, Unparker};
use crate::util::{Clock, SeqQueue, Timestamp, unwind};

/// Once a call has waited this long, more helpers start. So a few quick calls need one thread, and a
/// stuck call delays the next by about this much.
const STALL: Duration = Duration::from_millis(1);

/// While calls are being finished, the helpers double up to this many. More would mostly take CPU
/// time from the timer thread.
const MAX_BUSY_HELPERS: usize = 16;

/// Beyond that, more start only when all are stuck, up to this many. It is tokio's limit too.
const MAX_HELPERS: usize = 512;

/// The pause after the system has refused a helper, so that its warnings do not flood the log.
const RETRY: Duration = Duration::from_millis(100);

/// User code that a thread which must not be delayed has left for a helper.
pub(crate) struct DeferredCall {
    is_urgent: bool,
    run: Box<dyn FnOnce() + Send>,
}

impl DeferredCall {
    /// An urgent call interrupts a task, starts a worker or raises an alarm, and so goes before all
    /// the calls that only run destructors.
    pub(crate) fn new(is_urgent: bool, run: impl FnOnce() + Send + 'static) -> DeferredCall {
        let run = Box::new(run);
        DeferredCall { is_urgent, run }
    }

    /// Keeps `guard` until the call has returned.
    pub(crate) fn keeping(self, guard: impl Send + 'static) -> DeferredCall {
        DeferredCall::new(self.is_urgent, move || {
            (self.run)();
            drop(guard);
        })
    }
}

#[derive(Default)]
pub(crate) struct Helpers(Mutex<HelperState>);

#[derive(Default)]
struct HelperState {
    /// The ordinary calls, and the urgent ones. Of each, the newest runs first, so that a backlog does
    /// not delay the tasks that time out after it.
    calls: [Vec<DeferredCall>; 2],
    running: usize,
    helpers: usize,
    idle: SeqQueue<Unparker>,
    /// When to start more helpers, if calls are still waiting then.
    grow_at: Option<Timestamp>,
    has_finished_a_call: bool,
    closed: bool,
}

impl HelperState {
    fn queued(&self) -> usize {
        self.calls.iter().map(Vec::len).sum()
    }
}

impl Helpers {
    pub(crate) fn push(&self, calls: Vec<DeferredCall>, now: Timestamp) {
        let mut state = self.0.lock();
        if state.queued() == 0 {
            state.grow_at = Some(now.plus(STALL));
        }
        for call in calls {
            state.calls[usize::from(call.is_urgent)].push(call);
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        let state = self.0.lock();
        state.queued() + state.running == 0
    }

    /// Wakes helpers for the queued calls, and has `start` start any more that they need. Such a
    /// thread must call [`run`](Self::run). Returns when to call this again.
    pub(crate) fn tick(&self, now: Timestamp, start: impl Fn() -> io::Result<()>) -> Timestamp {
        let mut state = self.0.lock();
        let calls = state.queued();
        let next_check = now.plus(STALL);
        if calls == 0 {
            return Timestamp::NEVER;
        }
        let woken = Vec::from_iter(iter::from_fn(|| state.idle.pop_newest()).take(calls));
        let mut wanted = usize::from(state.helpers == 0);
        if woken.is_empty() && state.grow_at.is_some_and(|at| at <= now) {
            state.grow_at = Some(next_check);
            let all_are_stuck =
                !mem::take(&mut state.has_finished_a_call) && state.running == state.helpers;
            let limit = if all_are_stuck {
                MAX_HELPERS
            } else {
                MAX_BUSY_HELPERS
            };
            let allowed = limit.saturating_sub(state.helpers);
            wanted = state.helpers.clamp(1, MAX_BUSY_HELPERS).min(allowed);
        }
        let helpers_to_start = wanted.min(calls);
        state.helpers += helpers_to_start;
        drop(state);
        for helper in woken {
            helper.unpark();
        }
        if let Some(started) = (0..helpers_to_start).find(|_| start().is_err()) {
            self.undo_start(helpers_to_start - started, now);
        }
        next_check
    }

    /// A helper thread's body.
    pub(crate) fn run(&self, clock: &Clock) {
        let parker = Parker::new();
        loop {
            self.run_calls();
            let exit_at = clock.now().plus(LINGER);
            let mut state = self.0.lock();
            while state.queued() == 0 {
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

    /// Stops counting helpers whose threads did not start. If there is no other, this thread runs
    /// the calls. That may delay timeouts, but no call is lost.
    fn undo_start(&self, helpers: usize, now: Timestamp) {
        let mut state = self.0.lock();
        state.helpers -= helpers;
        state.grow_at = Some(now.plus(RETRY));
        if state.helpers == 0 {
            drop(state);
            self.run_calls();
        }
    }

    /// Has the helpers exit as soon as no call is left.
    pub(crate) fn close(&self) {
        let mut state = self.0.lock();
        state.closed = true;
        let idle = state.idle.drain();
        drop(state);
        idle.for_each(|helper| helper.unpark());
    }

    fn run_calls(&self) {
        let mut state = self.0.lock();
        while let Some(call) = state.calls.iter_mut().rev().find_map(Vec::pop) {
            state.running += 1;
            drop(state);
            unwind::contain("a clean-up", call.run);
            state = self.0.lock();
            state.running -= 1;
            state.has_finished_a_call = true;
        }
        // A flood's buffer is not kept.
        state.calls = Default::default();
    }
}
