//! What follows a task from its submitter to the thread that runs it (P8).

use tokio::runtime::Handle;
use tokio::task::LocalKey;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher, span};

use super::paused_clock::PausedClockGuard;
use crate::util::unwind;

/// What a pool captures beyond the runtime, the dispatcher and the span.
#[derive(Default)]
pub(crate) struct ContextConfig {
    keys: Vec<Box<dyn AnyLocalKey>>,
    pub(crate) hold_paused_clock: bool,
}

/// A task-local, whatever its type.
trait AnyLocalKey: Send + Sync {
    fn read(&self) -> Option<Box<dyn LocalValue>>;
}

/// A task-local and a value for it.
trait LocalValue: Send {
    fn scope(self: Box<Self>, body: &mut dyn FnMut());

    fn duplicate(&self) -> Box<dyn LocalValue>;
}

impl<V: Clone + Send + 'static> AnyLocalKey for &'static LocalKey<V> {
    fn read(&self) -> Option<Box<dyn LocalValue>> {
        Some(Box::new((*self, self.try_with(V::clone).ok()?)))
    }
}

impl<V: Clone + Send + 'static> LocalValue for (&'static LocalKey<V>, V) {
    fn scope(self: Box<Self>, body: &mut dyn FnMut()) {
        self.0.sync_scope(self.1, body);
    }

    fn duplicate(&self) -> Box<dyn LocalValue> {
        Box::new(self.clone())
    }
}

impl ContextConfig {
    pub(crate) fn add_local<V: Clone + Send + 'static>(&mut self, key: &'static LocalKey<V>) {
        self.keys.push(Box::new(key));
    }

    /// The calling thread's context.
    #[inline]
    pub(crate) fn capture(&self) -> TaskContext {
        TaskContext::or_empty(|| TaskContext {
            runtime: Handle::try_current().ok(),
            trace: TraceContext::current(),
            extras: (!self.keys.is_empty())
                .then(|| Extras::of(self.keys.iter().filter_map(|key| key.read()))),
        })
    }
}

#[derive(Default)]
pub(crate) struct TaskContext {
    runtime: Option<Handle>,
    trace: Option<TraceContext>,
    extras: Option<Box<Extras>>,
}

#[derive(Default)]
struct Extras {
    locals: Vec<Box<dyn LocalValue>>,
    paused_clock: Option<PausedClockGuard>,
}

impl Extras {
    fn of(locals: impl Iterator<Item = Box<dyn LocalValue>>) -> Box<Extras> {
        Box::new(Extras {
            locals: locals.collect(),
            paused_clock: None,
        })
    }
}

impl TaskContext {
    /// Making a context runs user code. If that panics, the task runs with no context (P3).
    #[inline]
    fn or_empty(make: impl FnOnce() -> TaskContext) -> TaskContext {
        unwind::contain("a subscriber or task-local", make).unwrap_or_default()
    }

    /// A copy for another task. It holds no clock.
    pub(crate) fn duplicate(&self) -> TaskContext {
        let locals =
            |extras: &Extras| Extras::of(extras.locals.iter().map(|local| local.duplicate()));
        TaskContext::or_empty(|| TaskContext {
            runtime: self.runtime.clone(),
            trace: self.trace.clone(),
            extras: self.extras.as_deref().map(locals),
        })
    }

    /// Holds the runtime's paused clock until the task is done.
    pub(crate) fn hold_paused_clock(&mut self) {
        if let Some(runtime) = &self.runtime {
            self.extras.get_or_insert_default().paused_clock = PausedClockGuard::new(runtime);
        }
    }

    /// Drops a task's captures on any thread, in the runtime that their destructors may need.
    pub(super) fn dispose<T>(mut self, captures: T) {
        // The caller may be inside `LocalKey::with`, where entering a scope panics.
        unwind::dispose(self.extras.take());
        self.run(true, || unwind::dispose(captures));
    }

    #[inline]
    pub(super) fn take_paused_clock(&mut self) -> Option<PausedClockGuard> {
        self.extras.as_mut()?.paused_clock.take()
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
            let TaskContext {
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
            let _span = trace.as_ref().and_then(TraceContext::enter);
            with_locals(extras.map_or_else(Vec::new, |extras| extras.locals), body);
        });
    }
}

fn with_locals(mut locals: Vec<Box<dyn LocalValue>>, body: &mut dyn FnMut()) {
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
struct TraceContext {
    dispatch: Dispatch,
    span: Option<span::Id>,
}

struct SpanGuard<'a>(&'a Dispatch, &'a span::Id);

impl TraceContext {
    #[inline]
    fn current() -> Option<TraceContext> {
        has_subscriber().then(|| {
            dispatcher::get_default(|dispatch| TraceContext {
                span: dispatch
                    .current_span()
                    .id()
                    .map(|id| dispatch.clone_span(id)),
                dispatch: dispatch.clone(),
            })
        })
    }

    fn enter(&self) -> Option<SpanGuard<'_>> {
        let span = self.span.as_ref()?;
        self.dispatch.enter(span);
        Some(SpanGuard(&self.dispatch, span))
    }
}

impl Clone for TraceContext {
    fn clone(&self) -> TraceContext {
        TraceContext {
            span: self.span.as_ref().map(|id| self.dispatch.clone_span(id)),
            dispatch: self.dispatch.clone(),
        }
    }
}

impl Drop for SpanGuard<'_> {
    fn drop(&mut self) {
        unwind::contain("a subscriber", || self.0.exit(self.1));
    }
}

impl Drop for TraceContext {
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
