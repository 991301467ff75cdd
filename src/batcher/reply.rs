//! How one item's outcome reaches its caller.

use std::mem;
use std::task::{Context, Poll, Waker};

use super::error::BatchError;
use crate::error::{AbortReason, JoinError, JoinErrorKind};
use crate::executor::Sleep;
use crate::util::sync::Mutex;
use crate::util::{Hold, TaskId, unwind};

pub(super) type Outcome<O, E> = Result<O, BatchError<E>>;

/// The first outcome stands. No user code runs under the lock.
pub(super) struct Reply<O, E> {
    pub(super) id: TaskId,
    state: Mutex<State<O, E>>,
}

struct State<O, E> {
    outcome: Option<Outcome<O, E>>,
    is_resolved: bool,
    /// Whether the item has been given to the batcher's function.
    has_started: bool,
    has_caller: bool,
    waker: Option<Waker>,
    held: Held,
}

/// What an item keeps until it has an outcome.
#[derive(Default)]
pub(super) struct Held {
    /// Keeps the end of the program waiting.
    pub(super) _exit: Option<Hold>,
    pub(super) _timers: Vec<Sleep>,
}

impl<O: 'static, E: 'static> Reply<O, E> {
    pub(super) fn new() -> Reply<O, E> {
        Reply {
            id: TaskId::next(),
            state: Mutex::new(State {
                outcome: None,
                is_resolved: false,
                has_started: false,
                has_caller: true,
                waker: None,
                held: Held::default(),
            }),
        }
    }

    pub(super) fn hold(&self, held: Held) {
        let mut state = self.state.lock();
        if !state.is_resolved {
            state.held = held;
        }
    }

    pub(super) fn start(&self) {
        self.state.lock().has_started = true;
    }

    pub(super) fn is_resolved(&self) -> bool {
        self.state.lock().is_resolved
    }

    pub(super) fn resolve(&self, outcome: Outcome<O, E>) {
        self.resolve_with(|_| outcome);
    }

    /// Ends the item with `reason`. Returns whether no caller is left to learn of that.
    pub(super) fn abort(&self, reason: AbortReason) -> bool {
        let error = |has_started| JoinError::aborted(self.id, has_started, reason);
        self.resolve_with(|has_started| Err(BatchError::Join(error(has_started))))
    }

    fn resolve_with(&self, outcome: impl FnOnce(bool) -> Outcome<O, E>) -> bool {
        let mut state = self.state.lock();
        let mut outcome = Some(outcome(state.has_started));
        let is_first = !mem::replace(&mut state.is_resolved, true);
        if is_first && state.has_caller {
            state.outcome = outcome.take();
        }
        let waker = state.waker.take();
        let held = mem::take(&mut state.held);
        drop(state);
        let is_unheard = is_first && outcome.is_some();
        if let Some(unwanted) = outcome {
            unwind::dispose(unwanted);
        }
        unwind::wake(waker);
        drop(held);
        is_unheard
    }

    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Poll<Outcome<O, E>> {
        // Declared before the guard, so that wakers are cloned and dropped outside the lock.
        let mut waker = Some(cx.waker().clone());
        let mut state = self.state.lock();
        if let Some(outcome) = state.outcome.take() {
            return Poll::Ready(outcome);
        }
        mem::swap(&mut state.waker, &mut waker);
        Poll::Pending
    }

    /// Notes that the caller is gone. If the item has ended without running, returns why.
    pub(super) fn detach(&self) -> Option<JoinErrorKind> {
        let mut state = self.state.lock();
        state.has_caller = false;
        let unwanted = (state.outcome.take(), state.waker.take());
        drop(state);
        let lost = match &unwanted.0 {
            Some(Err(BatchError::Join(error))) if !error.started() => Some(error.kind()),
            _ => None,
        };
        unwind::dispose(unwanted);
        lost
    }
}
