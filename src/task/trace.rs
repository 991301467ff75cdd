//! The span and the dispatcher that follow a task.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use tracing::dispatcher::{self, DefaultGuard};
use tracing::{Dispatch, span};

use super::context::Nesting;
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
    static INHERITED: Cell<Option<TaskSpan>> = Cell::new(None);
}

/// A submitter's dispatcher and span. It keeps the span open.
#[derive(Default)]
pub(super) struct Trace {
    /// `None` if the submitter had the global dispatcher, or none.
    pub(super) scoped: Option<Dispatch>,
    pub(super) span: Option<TaskSpan>,
}

#[derive(Clone)]
pub(super) struct TaskSpan {
    id: span::Id,
    /// How many tasks have added to this span's ancestry.
    generation: u8,
}

impl Trace {
    #[inline]
    pub(super) fn current(with_span: bool) -> Trace {
        let span = |dispatch: &Dispatch| with_span.then(|| TaskSpan::current(dispatch)).flatten();
        let (span, scoped) = match dispatch::current() {
            Current::None => (None, None),
            Current::Global(global) => (span(global), None),
            Current::Scoped(scoped) => (span(&scoped), Some(scoped)),
        };
        Trace { scoped, span }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.scoped.is_none() && self.span.is_none()
    }

    #[inline(always)]
    pub(super) fn in_scope(&self, nesting: Nesting, body: impl FnOnce()) {
        // A nested task keeps the thread's dispatcher if it has none of its own, not even a global.
        let inherits = nesting == Nesting::Nested && self.dispatch().is_none();
        let _dispatcher = (!inherits).then(|| self.set_dispatcher());
        let _span = self.open_span().map(|(span, dispatch)| {
            dispatch.enter(&span.id);
            let outer = replace_inherited(Some(span.clone()));
            EnteredSpan {
                span,
                dispatch,
                outer,
            }
        });
        body();
    }

    #[inline]
    fn dispatch(&self) -> Option<&Dispatch> {
        self.scoped.as_ref().or(dispatch::global())
    }

    #[inline]
    fn open_span(&self) -> Option<(&TaskSpan, &Dispatch)> {
        Some((self.span.as_ref()?, self.dispatch()?))
    }

    /// The global dispatcher is set only if this thread has one of its own, which would hide it.
    #[inline(always)]
    fn set_dispatcher(&self) -> Option<DefaultGuard> {
        let must_set = match self.scoped {
            Some(_) => !dispatch::is_inside_subscriber(),
            None => matches!(dispatch::current(), Current::Scoped(_)),
        };
        must_set.then(|| dispatcher::set_default(self.dispatch().unwrap_or(&Dispatch::none())))
    }
}

/// A [`Trace`] that has only a span, of the global dispatcher, in half the space.
pub(super) struct GlobalSpan(pub(super) TaskSpan);

impl GlobalSpan {
    pub(super) fn reopen(&self) -> Trace {
        Trace::clone(&ManuallyDrop::new(self.take_over()))
    }

    #[inline]
    pub(super) fn into_trace(self) -> Trace {
        ManuallyDrop::new(self).take_over()
    }

    /// The result and `self` share one reference to the span, so only one of them may be dropped.
    #[inline]
    fn take_over(&self) -> Trace {
        let span = Some(self.0.clone());
        Trace { scoped: None, span }
    }
}

impl Drop for GlobalSpan {
    fn drop(&mut self) {
        drop(self.take_over());
    }
}

impl Clone for Trace {
    fn clone(&self) -> Trace {
        let span = self.open_span().map(|(span, dispatch)| TaskSpan {
            id: dispatch.clone_span(&span.id),
            ..*span
        });
        let scoped = self.scoped.clone();
        Trace { scoped, span }
    }
}

impl Drop for Trace {
    #[inline]
    fn drop(&mut self) {
        if let Some((span, dispatch)) = self.open_span() {
            unwind::contain("a subscriber", || {
                // A registry closes the span's parents through the thread's dispatcher.
                let _dispatcher = self.set_dispatcher();
                dispatch.try_close(span.id.clone());
            });
        }
    }
}

impl TaskSpan {
    /// Takes a reference to the current span, which dropping a [`Trace`] gives up.
    #[inline]
    fn current(dispatch: &Dispatch) -> Option<TaskSpan> {
        let current = dispatch.current_span();
        let id = current.id()?;
        let generation = generation_of(id);
        (generation <= MAX_GENERATIONS).then(|| TaskSpan {
            id: dispatch.clone_span(id),
            generation,
        })
    }
}

/// A task that passes on the span that it was given makes the chain no longer.
#[inline]
fn generation_of(id: &span::Id) -> u8 {
    INHERITED.with(|inherited| {
        let span = inherited.take();
        inherited.set(span.clone());
        span.map_or(0, |span| span.generation + u8::from(span.id != *id))
    })
}

#[inline]
fn replace_inherited(span: Option<TaskSpan>) -> Option<TaskSpan> {
    INHERITED.with(|inherited| inherited.replace(span))
}

struct EnteredSpan<'a> {
    dispatch: &'a Dispatch,
    span: &'a TaskSpan,
    /// What the task that this one runs inside was given.
    outer: Option<TaskSpan>,
}

impl Drop for EnteredSpan<'_> {
    fn drop(&mut self) {
        replace_inherited(self.outer.take());
        unwind::contain("a subscriber", || self.dispatch.exit(&self.span.id));
    }
}
