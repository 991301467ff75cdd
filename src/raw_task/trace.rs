//! The span and the dispatcher that follow a task.

use std::cell::RefCell;

use tracing::dispatcher::{self, DefaultGuard};
use tracing::{Dispatch, span};

use super::context::{Nesting, TaskContext};
use crate::util::dispatch::{self, Current};
use crate::util::sync::thread_local;
use crate::util::unwind;

/// How many tasks in a row may each add spans to those that they inherited. A span keeps its parent
/// open and closes it by recursion, so an endless chain would fill the heap and then the stack.
/// This is deeper than real work nests, and closes within a small stack.
const MAX_GENERATIONS: u8 = 64;

thread_local! {
    /// The span that the running task was given.
    #[allow(clippy::missing_const_for_thread_local, reason = "the model checkers' macros lack it")]
    static INHERITED: RefCell<Option<TaskSpan>> = RefCell::new(None);
}

/// A span, and how many tasks have added to its ancestry.
pub(super) type TaskSpan = (span::Id, u8);

impl TaskContext {
    /// Calls `body` with the submitter's dispatcher, and inside its span.
    #[inline(always)]
    pub(super) fn in_span(&self, nesting: Nesting, body: impl FnOnce()) {
        // A nested task keeps the thread's dispatcher if it has none of its own, not even a global.
        let inherits = nesting == Nesting::Nested && self.dispatch().is_none();
        let _dispatcher = (!inherits).then(|| self.set_dispatcher());
        let Some((span @ (id, _), dispatch)) = self.span.as_ref().zip(self.dispatch()) else {
            return body();
        };
        dispatch.enter(id);
        let outer = INHERITED.with(|given| given.replace(Some(span.clone())));
        // A panic stops here, so that the span is left all the same.
        unwind::contain("a subscriber or task-local", body);
        INHERITED.with(|given| given.replace(outer));
        dispatch.exit(id);
    }

    /// Takes another reference to the span.
    pub(super) fn reopen_span(&self) -> Option<TaskSpan> {
        let (id, generation) = self.span.as_ref()?;
        Some((self.dispatch()?.clone_span(id), *generation))
    }

    /// `None` if the submitter had the global dispatcher, or none.
    pub(super) fn scoped(&self) -> Option<&Dispatch> {
        self.extras.as_ref()?.scoped.as_ref()
    }

    fn dispatch(&self) -> Option<&Dispatch> {
        self.scoped().or(dispatch::global())
    }

    /// The global dispatcher is set only if this thread has one of its own, which would hide it.
    #[inline(always)]
    fn set_dispatcher(&self) -> Option<DefaultGuard> {
        let must_set = match self.scoped() {
            Some(_) => !dispatch::is_inside_subscriber(),
            None => matches!(dispatch::current(), Current::Scoped(_)),
        };
        must_set.then(|| dispatcher::set_default(self.dispatch().unwrap_or(&Dispatch::none())))
    }
}

impl Drop for TaskContext {
    #[inline]
    fn drop(&mut self) {
        if let Some((id, _)) = self.span.take() {
            unwind::contain("a subscriber", || {
                // A registry closes the span's parents through the thread's dispatcher.
                let _dispatcher = self.set_dispatcher();
                self.dispatch().map(|dispatch| dispatch.try_close(id))
            });
        }
    }
}

/// Takes a reference to the current span, which dropping a context gives up.
#[inline]
pub(super) fn current_span(dispatch: &Dispatch) -> Option<TaskSpan> {
    let current = dispatch.current_span();
    let id = current.id()?;
    // A task that passes on the span that it was given makes the chain no longer.
    let given = INHERITED.with(|given| given.borrow().clone());
    let generation = given.map_or(0, |(given, generation)| generation + u8::from(given != *id));
    (generation <= MAX_GENERATIONS).then(|| (dispatch.clone_span(id), generation))
}
