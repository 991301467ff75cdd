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
    keys: Vec<Box<dyn Key>>,
    pub(crate) hold_paused_clock: bool,
}

/// A task-local, whatever its type.
trait Key: Send + Sync {
    fn read(&self) -> Option<Box<dyn Local>>;
}

/// A task-local and a value for it.
trait Local: Send {
    fn scope(self: Box<Self>, body: &mut dyn FnMut());

    fn duplicate(&self) -> Box<dyn Local>;
}

impl<V: Clone + Send + 'static> Key for &'static LocalKey<V> {
    fn read(&self) -> Option<Box<dyn Local>> {
        Some(Box::new((*self, self.try_with(V::clone).ok()?)))
    }
}

impl<V: Clone + Send + 'static> Local for (&'static LocalKey<V>, V) {
    fn scope(self: Box<Self>, body: &mut dyn FnMut()) {
        self.0.sync_scope(self.1, body);
    }

    fn duplicate(&self) -> Box<dyn Local> {
        Box::new(self.clone())
    }
}

impl Capture {
    pub(crate) fn add_local<V: Clone + Send + 'static>(&mut self, key: &'static LocalKey<V>) {
        self.keys.push(Box::new(key));
    }

    /// The calling thread's context.
    #[inline]
    pub(crate) fn current(&self) -> Context {
        Context::or_empty(|| Context {
            runtime: Handle::try_current().ok(),
            trace: Trace::current(),
            extras: (!self.keys.is_empty())
                .then(|| Extras::of(self.keys.iter().filter_map(|key| key.read()))),
        })
    }
}

#[derive(Default)]
pub(crate) struct Context {
    runtime: Option<Handle>,
    trace: Option<Trace>,
    extras: Option<Box<Extras>>,
}

#[derive(Default)]
struct Extras {
    locals: Vec<Box<dyn Local>>,
    hold: Option<ClockHold>,
}

impl Extras {
    fn of(locals: impl Iterator<Item = Box<dyn Local>>) -> Box<Extras> {
        Box::new(Extras {
            locals: locals.collect(),
            hold: None,
        })
    }
}

impl Context {
    /// Making a context runs user code. If that panics, the task goes without (P3).
    #[inline]
    fn or_empty(make: impl FnOnce() -> Context) -> Context {
        unwind::contain("a subscriber or task-local", make).unwrap_or_default()
    }

    /// A copy for another task. It holds no clock.
    pub(crate) fn duplicate(&self) -> Context {
        let locals =
            |extras: &Extras| Extras::of(extras.locals.iter().map(|local| local.duplicate()));
        Context::or_empty(|| Context {
            runtime: self.runtime.clone(),
            trace: self.trace.clone(),
            extras: self.extras.as_deref().map(locals),
        })
    }

    /// Holds the runtime's paused clock until the task is done.
    pub(crate) fn hold_clock(&mut self) {
        if let Some(runtime) = &self.runtime {
            self.extras.get_or_insert_default().hold = ClockHold::new(runtime);
        }
    }

    /// Drops a task's captures on any thread, in the runtime that their destructors may need.
    pub(super) fn dispose<T>(mut self, captures: T) {
        // The caller may be inside `LocalKey::with`, where entering a scope panics.
        unwind::dispose(self.extras.take());
        self.run(true, || unwind::dispose(captures));
    }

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
            // A thread-local's destructor can cancel a task after tokio's own have gone.
            let too_late =
                || Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed());
            let _runtime = runtime
                .as_ref()
                .filter(|_| !(nested && too_late()))
                .map(Handle::enter);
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

fn with_locals(mut locals: Vec<Box<dyn Local>>, body: &mut dyn FnMut()) {
    match locals.pop() {
        Some(local) => local.scope(&mut || with_locals(std::mem::take(&mut locals), body)),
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

impl Clone for Trace {
    fn clone(&self) -> Trace {
        Trace {
            span: self.span.as_ref().map(|id| self.dispatch.clone_span(id)),
            dispatch: self.dispatch.clone(),
        }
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
