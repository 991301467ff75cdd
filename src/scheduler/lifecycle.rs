//! The pool's state, and what termination has to wait for.

use std::task::Waker;

use super::action::{Action, Actions};
use crate::config::State;
use crate::util::WaitList;

/// Work outside the workers, which termination waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum External {
    /// A thread that `NewThread` started.
    Overflow,
    /// A caller that is running a task under `CallerRuns`, or is shutting the pool down.
    Caller,
}

pub(super) struct Lifecycle {
    state: State,
    /// Whether a running task may still add work after `shutdown`.
    allows_follow_ups: bool,
    /// How much external work is under way, indexed by [`External`].
    external: [usize; 2],
    pub(super) termination_wakers: WaitList<Waker>,
}

impl Lifecycle {
    pub(super) fn new(allows_follow_ups: bool) -> Lifecycle {
        Lifecycle {
            state: State::Running,
            allows_follow_ups,
            external: [0; 2],
            termination_wakers: WaitList::default(),
        }
    }

    pub(super) fn state(&self) -> State {
        self.state
    }

    pub(super) fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// Whether the pool is shut down, but a running task may still add work.
    pub(super) fn expects_follow_ups(&self) -> bool {
        self.allows_follow_ups && self.state == State::Shutdown
    }

    /// Moves forward to `state`. Returns false if the pool was already there or beyond.
    pub(super) fn advance(&mut self, state: State, out: &mut Actions) -> bool {
        if self.state >= state {
            return false;
        }
        self.state = state;
        out.push(Action::LogState(state));
        if state == State::Terminated {
            let wakers = self.termination_wakers.drain();
            wakers.for_each(|waker| out.push(Action::Wake(waker)));
        }
        true
    }

    pub(super) fn begin_external(&mut self, kind: External) {
        self.external[kind as usize] += 1;
    }

    pub(super) fn end_external(&mut self, kind: External) {
        self.external[kind as usize] -= 1;
    }

    pub(super) fn overflow_threads(&self) -> usize {
        self.external[External::Overflow as usize]
    }

    pub(super) fn has_external_work(&self) -> bool {
        self.external != [0; 2]
    }
}
