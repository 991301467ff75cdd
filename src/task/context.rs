//! What follows a task from its submitter to the thread that runs it (P8).

use tokio::runtime::Handle;
use tokio::task::LocalKey;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher, span};

use super::clock_hold::ClockHold;
use crate::unwind;

/// What a pool captures beyond the runtime, the dispatcher and the span.
#[derive(Default)]
pub(crate) struct Capture {
    locals: Vec<Box<dyn Fn() -> Option<Local> + Send + Sync>>,
    pub(crate) hold_paused_clock: bool,
}

/// A task-local value, as a function that runs its argument with that value in scope.
type Local = Box<dyn FnOnce(&mut dyn FnMut()) + Send>;

impl Capture {
    pub(crate) fn add_local<V: Clone + Send + 'static>(&mut self, key: &'static LocalKey<V>) {
        self.locals.push(Box::new(move || {
            let value = key.try_with(V::clone).ok()?;
            Some(Box::new(move |inner| key.sync_scope(value, inner)))
        }));
    }

    /// The calling thread's context. A task that is not yet `due` holds no clock.
    #[inline]
    pub(crate) fn current(&self, due: bool) -> Context {
        let runtime = Handle::try_current().ok();
        let hold = self.hold_paused_clock && due;
        let extras = (hold || !self.locals.is_empty()).then(|| {
            Box::new(Extras {
                locals: self.locals.iter().filter_map(|read| read()).collect(),
                hold: runtime.as_ref().filter(|_| hold).and_then(ClockHold::new),
            })
        });
        Context {
            runtime,
            trace: Trace::current(),
            extras,
        }
    }
}

#[derive(Default)]
pub(crate) struct Context {
    runtime: Option<Handle>,
    trace: Option<Trace>,
    extras: Option<Box<Extras>>,
}

struct Extras {
    locals: Vec<Local>,
    hold: Option<ClockHold>,
}

impl Context {
    #[inline]
    pub(super) fn take_hold(&mut self) -> Option<ClockHold> {
        self.extras.as_mut()?.hold.take()
    }

    /// Calls `body`, which must not panic, in this context. If entering fails, it is called anyway.
    #[inline]
    pub(super) fn run<R>(self, nested: bool, body: impl FnOnce() -> R) -> R {
        let (mut body, mut result) = (Some(body), None);
        let mut call_once = || {
            if let Some(body) = body.take() {
                result = Some(body());
            }
        };
        self.enter(nested, &mut call_once);
        call_once();
        result.expect("the body has been called")
    }

    fn enter(self, nested: bool, body: &mut dyn FnMut()) {
        unwind::contain("a subscriber or task-local", || {
            let Context {
                runtime,
                trace,
                extras,
            } = self;
            let _runtime = runtime.as_ref().map(Handle::enter);
            let _dispatcher = match &trace {
                Some(trace) => Some(dispatcher::set_default(&trace.dispatch)),
                None if nested || !has_subscriber() => None,
                None => Some(dispatcher::set_default(&Dispatch::none())),
            };
            let _span = trace.as_ref().and_then(Trace::enter);
            with_locals(extras.map_or_else(Vec::new, |extras| extras.locals), body);
        });
    }
}

fn with_locals(mut locals: Vec<Local>, body: &mut dyn FnMut()) {
    match locals.pop() {
        Some(scope) => scope(&mut || with_locals(std::mem::take(&mut locals), body)),
        None => body(),
    }
}

#[inline]
pub(crate) fn has_subscriber() -> bool {
    dispatcher::get_default(|current| !current.is::<NoSubscriber>())
}

/// A dispatcher and its current span, in half the space of a `Dispatch` beside a `Span`.
struct Trace {
    dispatch: Dispatch,
    span: Option<span::Id>,
}

struct Entered<'a>(&'a Dispatch, &'a span::Id);

impl Trace {
    #[inline]
    fn current() -> Option<Trace> {
        has_subscriber().then(|| {
            dispatcher::get_default(|dispatch| Trace {
                span: dispatch
                    .current_span()
                    .id()
                    .map(|id| dispatch.clone_span(id)),
                dispatch: dispatch.clone(),
            })
        })
    }

    fn enter(&self) -> Option<Entered<'_>> {
        let span = self.span.as_ref()?;
        self.dispatch.enter(span);
        Some(Entered(&self.dispatch, span))
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        unwind::contain("a subscriber", || self.0.exit(self.1));
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if let Some(span) = self.span.take() {
            // A registry closes the span's parents through the thread's default dispatcher.
            let close = || self.dispatch.try_close(span);
            unwind::contain("a subscriber", || {
                dispatcher::with_default(&self.dispatch, close)
            });
        }
    }
}
