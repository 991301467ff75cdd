//! The counts and the phase, as pure transitions. This is the only place that decides between a
//! new thread, the queue and a refusal. Invariants (I1 and so on) are in `docs/internals.md`.

use std::time::Duration;

use crate::config::{Config, Growth, MAX_THREADS, State};

/// A backlog gets a searcher per task, up to this many. With few, a large pool ramps up slowly and
/// runs CPU-bound tasks a quarter slower; with no limit, one step could owe thousands of wake-ups.
#[cfg(not(coremax_model))]
const MAX_SEARCHERS: usize = 64;
/// The models reach the limit with the few threads that they can afford.
#[cfg(coremax_model)]
const MAX_SEARCHERS: usize = if cfg!(coremax_model = "loom") { 1 } else { 2 };

/// Methods that take `queued` want the length of the queue, claimed tasks included.
#[derive(Debug)]
pub(super) struct Control {
    /// Workers that have no task: searching, asleep, or starting without one.
    idle: usize,
    /// Idle workers that will look at the queue before they next sleep.
    searching: usize,
    /// Permits that are outstanding.
    reserved: usize,
    /// Workers, from the decision to start one until the decision that it leaves.
    threads: usize,
    core: usize,
    max: usize,
    capacity: usize,
    state: State,
    growth: Growth,
    core_timeout: bool,
    keep_alive: Duration,
    /// Threads that `NewThread` started.
    overflow: usize,
    /// Other threads with work under way that termination must wait for.
    guests: usize,
    /// The peak of `threads` before its last fall.
    largest: usize,
}

#[must_use]
#[derive(Debug, PartialEq)]
pub(super) enum Placement {
    NewWorker,
    Queue,
}

/// Work that runs outside the workers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outsider {
    Overflow,
    Guest,
}

impl Control {
    pub(super) fn new(config: &Config) -> Control {
        Control {
            idle: 0,
            searching: 0,
            reserved: 0,
            threads: 0,
            core: config.core,
            max: config.max,
            capacity: config.queue.capacity(),
            state: State::Running,
            growth: config.growth,
            core_timeout: config.core_timeout,
            keep_alive: config.keep_alive,
            overflow: 0,
            guests: 0,
            largest: 0,
        }
    }

    // Admission.

    /// Idle workers that may take a task. Those above the maximum are about to leave.
    pub(super) fn available(&self) -> usize {
        self.idle
            .saturating_sub(self.threads.saturating_sub(self.max))
    }

    /// Queued tasks that no idle worker is there for. Only these take a slot (P5).
    pub(super) fn backlog(&self, queued: usize) -> usize {
        queued.saturating_sub(self.available())
    }

    /// How many more tasks the queue and the idle workers can hold.
    pub(super) fn vacancies(&self, queued: usize) -> usize {
        self.capacity
            .saturating_add(self.available())
            .saturating_sub(queued)
    }

    /// Whether one more task fits, leaving room for every permit (I5).
    pub(super) fn has_room(&self, queued: usize) -> bool {
        let unborn = self.max.saturating_sub(self.threads);
        self.vacancies(queued).saturating_add(unborn) > self.reserved
    }

    /// Where an accepted task goes. One that was promised a place is queued even past the bound.
    pub(super) fn place(&self, queued: usize) -> Placement {
        let wants_thread = match self.growth {
            Growth::QueueFirst => self.vacancies(queued) == 0,
            Growth::ThreadsFirst => queued >= self.available(),
        };
        if self.threads < self.core.max(1) || (wants_thread && self.threads < self.max) {
            Placement::NewWorker
        } else {
            Placement::Queue
        }
    }

    pub(super) fn reserve(&mut self) {
        self.reserved += 1;
    }

    /// Saturates, because a waiter that shutdown refused cannot tell that it got nothing.
    pub(super) fn release(&mut self) {
        self.reserved = self.reserved.saturating_sub(1);
    }

    /// Counts an outsider in, unless it needs a thread and there are too many.
    #[must_use]
    pub(super) fn let_in(&mut self, outsider: Outsider) -> bool {
        match outsider {
            Outsider::Guest => self.guests += 1,
            Outsider::Overflow if self.threads.max(self.max) + self.overflow < MAX_THREADS => {
                self.overflow += 1;
            }
            Outsider::Overflow => return false,
        }
        true
    }

    pub(super) fn let_out(&mut self, outsider: Outsider) {
        match outsider {
            Outsider::Guest => self.guests -= 1,
            Outsider::Overflow => self.overflow -= 1,
        }
    }

    // A worker's life.

    /// Counts a new worker as busy. True if it is the first above the core size.
    #[must_use]
    pub(super) fn hire(&mut self) -> bool {
        self.threads += 1;
        self.threads == self.core + 1
    }

    /// Takes back a `hire` whose thread never started. The worker must be idle.
    pub(super) fn unhire(&mut self) {
        self.threads -= 1;
        self.idle -= 1;
    }

    pub(super) fn become_idle(&mut self) {
        self.idle += 1;
    }

    pub(super) fn start_search(&mut self) {
        self.searching += 1;
    }

    /// A searcher stops being idle in the very step that takes a task (I3).
    pub(super) fn take_task(&mut self) {
        self.searching -= 1;
        self.idle -= 1;
    }

    pub(super) fn fall_asleep(&mut self) {
        self.searching -= 1;
    }

    pub(super) fn leave(&mut self) {
        self.largest = self.largest();
        self.searching -= 1;
        self.unhire();
    }

    /// Whether a sleeper should be woken (I4).
    pub(super) fn needs_searcher(&self, queued: usize) -> bool {
        self.searching < queued.min(MAX_SEARCHERS)
    }

    pub(super) fn has_busy_worker(&self) -> bool {
        self.idle < self.threads
    }

    /// How long a worker may be idle, if there is a limit just now.
    pub(super) fn keep_alive(&self) -> Option<Duration> {
        (self.core_timeout || self.threads > self.core).then_some(self.keep_alive)
    }

    // Sizes.

    pub(super) fn resize(&mut self, core: usize, max: usize) {
        (self.core, self.max) = (core, max);
    }

    pub(super) fn set_keep_alive(&mut self, keep_alive: Duration) {
        self.keep_alive = keep_alive;
    }

    pub(super) fn excess(&self) -> usize {
        self.threads.saturating_sub(self.max)
    }

    pub(super) fn lacks_core_thread(&self) -> bool {
        self.is_running() && self.threads < self.core
    }

    /// How many workers to start for the backlog after a resize.
    pub(super) fn shortfall(&self, queued: usize) -> usize {
        let target = match self.growth {
            Growth::QueueFirst => self.core,
            Growth::ThreadsFirst => self.max,
        };
        self.backlog(queued)
            .min(target.saturating_sub(self.threads))
    }

    pub(super) fn sizes(&self) -> (usize, usize) {
        (self.core, self.max)
    }

    pub(super) fn threads(&self) -> usize {
        self.threads
    }

    pub(super) fn largest(&self) -> usize {
        self.largest.max(self.threads)
    }

    pub(super) fn overflow(&self) -> usize {
        self.overflow
    }

    // The phase.

    pub(super) fn state(&self) -> State {
        self.state
    }

    pub(super) fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// Moves forward to `state`. False if the pool was already there or beyond.
    #[must_use]
    pub(super) fn advance(&mut self, state: State) -> bool {
        let moved = self.state < state;
        self.state = self.state.max(state);
        moved
    }

    pub(super) fn is_deserted(&self) -> bool {
        self.threads == 0 && self.overflow == 0 && self.guests == 0
    }
}
