//! The pool's state, and what termination has to wait for.

use std::task::Waker;

use super::action::{Action, Actions};
use crate::config::{Config, State};
use crate::util::SeqQueue;

/// Work outside the workers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum External {
    /// A thread that `NewThread` started.
    Overflow,
    /// A caller that is running a task under `CallerRuns`, or is shutting the pool down.
    Caller,
    /// A group that has more tasks for a pool that drains. Termination waits for it.
    DrainingGroup,
    /// A group that has had to wait for room. It keeps the pool from being idle.
    WaitingGroup,
}

/// Something that a future can wait for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Milestone {
    Idle,
    Terminated,
}

pub(super) struct Lifecycle {
    pub(super) state: State,
    /// After `shutdown`, running tasks may add work, so the workers stay while one is running.
    has_follow_ups: bool,
    /// After `shutdown`, waiters keep their places and permits stay valid.
    drains: bool,
    /// How much external work is under way, indexed by [`External`].
    external: [usize; 4],
    /// Indexed by [`Milestone`].
    pub(super) wakers: [SeqQueue<Waker>; 2],
}

impl Lifecycle {
    pub(super) fn new(config: &Config) -> Lifecycle {
        Lifecycle {
            has_follow_ups: config.periodic_after_shutdown || config.drain_on_shutdown,
            drains: config.drain_on_shutdown,
            state: State::Running,
            external: [0; 4],
            wakers: Default::default(),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// Whether the pool is shut down, but a running task may still add work.
    pub(super) fn expects_follow_ups(&self) -> bool {
        self.has_follow_ups && self.state == State::Shutdown
    }

    /// Whether waiters may wait and permits can be used.
    pub(super) fn honours_waiters(&self) -> bool {
        self.is_running() || (self.drains && self.state == State::Shutdown)
    }

    pub(super) fn is_awaited(&self, milestone: Milestone) -> bool {
        !self.wakers[milestone as usize].is_empty()
    }

    pub(super) fn reach(&mut self, milestone: Milestone, out: &mut Actions) {
        let wakers = self.wakers[milestone as usize].drain();
        wakers.for_each(|waker| out.push(Action::Wake(waker)));
    }

    /// Moves forward to `state`. Returns false if the pool was already there or beyond.
    pub(super) fn advance(&mut self, state: State, out: &mut Actions) -> bool {
        if self.state >= state {
            return false;
        }
        self.state = state;
        out.push(Action::LogState(state));
        if state == State::Terminated {
            self.reach(Milestone::Terminated, out);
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

    /// Whether there is an external task, or a group of this kind whose tasks would be accepted.
    pub(super) fn has_external_work(&self, group: External) -> bool {
        let has_group = self.external[group as usize] > 0;
        let tasks = self.overflow_threads() + self.external[External::Caller as usize];
        tasks > 0 || (has_group && self.honours_waiters())
    }
}
