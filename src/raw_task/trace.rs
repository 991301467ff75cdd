//! The span and the dispatcher that follow a task.

use std::cell::RefCell;

use tracing::dispatcher::{self, DefaultGuard};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Metadata, span};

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

/// Describes a task's span, if it has one.
pub(crate) type SpanMetadata = Option<&'static Metadata<'static>>;

#[derive(Clone)]
pub(super) struct TaskSpan {
    id: span::Id,
    metadata: &'static Metadata<'static>,
    /// How many tasks have added to the span's ancestry.
    generation: u8,
}

impl TaskContext {
    /// Calls `body` with the submitter's dispatcher and inside its span, and then closes that span.
    #[inline(always)]
    pub(super) fn in_span(mut self, nesting: Nesting, body: impl FnOnce()) {
        let _dispatcher = self.set_dispatcher(nesting);
        let Some(span) = self.span.take() else {
            return body();
        };
        let dispatch = self.dispatch().expect("a span comes with its dispatcher");
        dispatch.enter(&span.id);
        let outer = INHERITED.with(|given| given.replace(Some(span.clone())));
        // A panic stops here, so that the span is left all the same.
        unwind::contain("a subscriber or task-local", body);
        INHERITED.with(|given| given.replace(outer));
        dispatch.exit(&span.id);
        dispatch.try_close(span.id);
    }

    #[inline]
    pub(super) fn span_metadata(&self) -> SpanMetadata {
        Some(self.span.as_ref()?.metadata)
    }

    /// Takes another reference to the span.
    pub(super) fn reopen_span(&self) -> Option<TaskSpan> {
        let span = self.span.as_ref()?;
        let id = self.dispatch()?.clone_span(&span.id);
        Some(TaskSpan { id, ..*span })
    }

    /// `None` if the submitter had the global dispatcher, or none.
    pub(super) fn scoped(&self) -> Option<&Dispatch> {
        self.extras.as_ref()?.scoped.as_ref()
    }

    fn dispatch(&self) -> Option<&Dispatch> {
        self.scoped().or(dispatch::global())
    }

    /// Sets the task's dispatcher, unless the thread has it already or must keep its own.
    #[inline(always)]
    fn set_dispatcher(&self, nesting: Nesting) -> Option<DefaultGuard> {
        let dispatch = self.dispatch()?;
        let must_set = match (self.scoped(), nesting) {
            // Only a dispatcher of the thread's own would hide the global one.
            (None, _) => matches!(dispatch::current(), Current::Scoped(_)),
            (Some(_), Nesting::Outermost) => true,
            // Such a task may come from inside a subscriber, and run there under `CallerRuns`.
            (Some(_), Nesting::Nested) => !dispatch.is::<NoSubscriber>(),
            (Some(_), Nesting::Anywhere) => dispatch::is_safe_to_set(),
        };
        if !must_set {
            return None;
        }
        Some(dispatcher::set_default(dispatch))
    }
}

impl Drop for TaskContext {
    #[inline]
    fn drop(&mut self) {
        if let Some(span) = self.span.take() {
            unwind::contain("a subscriber", || {
                // A registry closes the span's parents through the thread's dispatcher.
                let _dispatcher = self.set_dispatcher(Nesting::Anywhere);
                self.dispatch().map(|dispatch| dispatch.try_close(span.id))
            });
        }
    }
}

/// Takes a reference to the current span, which dropping a context gives up.
#[inline]
pub(super) fn current_span(dispatch: &Dispatch) -> Option<TaskSpan> {
    let current = dispatch.current_span();
    let id = current.id()?;
    let metadata = current.metadata()?;
    // A task that passes on the span that it was given makes the chain no longer.
    let generation = match INHERITED.with(|given| given.borrow().clone()) {
        Some(given) if given.id == *id => given.generation,
        Some(given) => given.generation + 1,
        None => 0,
    };
    if generation > MAX_GENERATIONS {
        return None;
    }
    let id = dispatch.clone_span(id);
    Some(TaskSpan {
        id,
        metadata,
        generation,
    })
}
