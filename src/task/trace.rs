//! The span and the dispatcher that follow a task.

use std::cell::Cell;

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

#[derive(Clone, Default)]
pub(super) enum Trace {
    /// The submitter had no span, and the global dispatcher or none.
    #[default]
    Empty,
    Global(GlobalSpan),
    Scoped(ScopedTrace),
}

/// Keeps a span of the global dispatcher open.
pub(super) struct GlobalSpan(TaskSpan);

/// A dispatcher that the submitter had set. Keeps its span open.
pub(super) struct ScopedTrace {
    dispatch: Dispatch,
    span: Option<TaskSpan>,
}

impl Trace {
    #[inline]
    pub(super) fn current(with_span: bool) -> Trace {
        let span = |dispatch: &Dispatch| with_span.then(|| TaskSpan::current(dispatch)).flatten();
        match dispatch::current() {
            Current::None | Current::Unavailable => Trace::Empty,
            Current::Global(global) => match span(global) {
                Some(span) => Trace::Global(GlobalSpan(span)),
                None => Trace::Empty,
            },
            Current::Scoped(dispatch) => Trace::Scoped(ScopedTrace {
                span: span(&dispatch),
                dispatch,
            }),
        }
    }

    /// A nested task keeps the thread's dispatcher if there is no global one.
    #[inline]
    pub(super) fn in_scope(&self, nesting: Nesting, body: impl FnOnce()) {
        let _dispatcher = match self {
            Trace::Scoped(scoped) => set_scoped(&scoped.dispatch),
            _ if nesting == Nesting::Nested && dispatch::global().is_none() => None,
            _ => uncover_global(),
        };
        let _span = match self {
            Trace::Empty => None,
            Trace::Global(span) => Some(span.0.enter(global())),
            Trace::Scoped(ScopedTrace { dispatch, span }) => {
                span.as_ref().map(|span| span.enter(dispatch))
            }
        };
        body();
    }
}

fn set_scoped(scoped: &Dispatch) -> Option<DefaultGuard> {
    match dispatch::current() {
        Current::Unavailable => None,
        _ => Some(dispatcher::set_default(scoped)),
    }
}

/// Sets a dispatcher only if this thread has one of its own, which would hide the global one.
#[inline]
fn uncover_global() -> Option<DefaultGuard> {
    matches!(dispatch::current(), Current::Scoped(_))
        .then(|| dispatcher::set_default(dispatch::global().unwrap_or(&Dispatch::none())))
}

#[inline]
fn global() -> &'static Dispatch {
    dispatch::global().expect("the span came from the global dispatcher")
}

impl Clone for GlobalSpan {
    fn clone(&self) -> GlobalSpan {
        GlobalSpan(self.0.reopen(global()))
    }
}

impl Clone for ScopedTrace {
    fn clone(&self) -> ScopedTrace {
        ScopedTrace {
            span: self.span.as_ref().map(|span| span.reopen(&self.dispatch)),
            dispatch: self.dispatch.clone(),
        }
    }
}

impl Drop for GlobalSpan {
    fn drop(&mut self) {
        self.0.close(global(), uncover_global);
    }
}

impl Drop for ScopedTrace {
    fn drop(&mut self) {
        if let Some(span) = &self.span {
            span.close(&self.dispatch, || set_scoped(&self.dispatch));
        }
    }
}

#[derive(Clone)]
struct TaskSpan {
    id: span::Id,
    /// How many tasks have added to this span's ancestry.
    generation: u8,
}

impl TaskSpan {
    /// Takes a reference to the current span, which must be given up with `close`.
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

    /// Takes another reference.
    fn reopen(&self, dispatch: &Dispatch) -> TaskSpan {
        TaskSpan {
            id: dispatch.clone_span(&self.id),
            ..*self
        }
    }

    #[inline]
    fn enter<'a>(&'a self, dispatch: &'a Dispatch) -> EnteredSpan<'a> {
        dispatch.enter(&self.id);
        EnteredSpan {
            dispatch,
            id: &self.id,
            outer: replace_inherited(Some(self.clone())),
        }
    }

    /// A registry closes the span's parents through the thread's dispatcher, so that must be set.
    fn close(&self, dispatch: &Dispatch, set_dispatcher: impl FnOnce() -> Option<DefaultGuard>) {
        unwind::contain("a subscriber", || {
            let _dispatcher = set_dispatcher();
            dispatch.try_close(self.id.clone());
        });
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
    id: &'a span::Id,
    /// What the task that this one runs inside was given.
    outer: Option<TaskSpan>,
}

impl Drop for EnteredSpan<'_> {
    fn drop(&mut self) {
        replace_inherited(self.outer.take());
        unwind::contain("a subscriber", || self.dispatch.exit(self.id));
    }
}
