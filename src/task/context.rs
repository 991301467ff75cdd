//! What follows a task from its submitter to the thread that runs it (P8).

use std::mem;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::LocalKey;

use super::paused_clock::PausedClockGuard;
use super::trace::{GlobalSpan, Trace};
use crate::util::{stack, unwind};

/// What a pool captures beyond the runtime, the dispatcher and the span.
#[derive(Default)]
pub(crate) struct ContextConfig {
    keys: Vec<Box<dyn AnyLocalKey>>,
    pub(crate) hold_paused_clock: bool,
}

/// A task-local, or any other source of a context, whatever its type.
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

/// The two functions of `propagate_with`.
struct Custom<Capture, Enter>(Capture, Arc<Enter>);

/// What those have captured, and the function that enters it.
struct Captured<C, Enter>(Arc<C>, Arc<Enter>);

impl<C: Send + Sync + 'static, G, Capture, Enter> AnyLocalKey for Custom<Capture, Enter>
where
    Capture: Fn() -> C + Send + Sync,
    Enter: Fn(&C) -> G + Send + Sync + 'static,
{
    fn read(&self) -> Option<Box<dyn LocalValue>> {
        Some(Box::new(Captured(Arc::new(self.0()), Arc::clone(&self.1))))
    }
}

impl<C: Send + Sync + 'static, G, Enter> LocalValue for Captured<C, Enter>
where
    Enter: Fn(&C) -> G + Send + Sync + 'static,
{
    fn scope(self: Box<Self>, body: &mut dyn FnMut()) {
        let _guard = self.1(&self.0);
        body();
    }

    fn duplicate(&self) -> Box<dyn LocalValue> {
        Box::new(Captured(Arc::clone(&self.0), Arc::clone(&self.1)))
    }
}

impl ContextConfig {
    pub(crate) fn add_custom<C: Send + Sync + 'static, G>(
        &mut self,
        capture: impl Fn() -> C + Send + Sync + 'static,
        enter: impl Fn(&C) -> G + Send + Sync + 'static,
    ) {
        self.keys.push(Box::new(Custom(capture, Arc::new(enter))));
    }

    pub(crate) fn add_local<V: Clone + Send + 'static>(&mut self, key: &'static LocalKey<V>) {
        self.keys.push(Box::new(key));
    }

    /// The calling thread's context. With `detached`, it leaves out the span and the task-locals.
    #[inline]
    pub(crate) fn capture(&self, detached: bool) -> TaskContext {
        TaskContext::or_empty(|| {
            let (runtime, trace) = (Handle::try_current().ok(), Trace::current(!detached));
            let mut context = TaskContext {
                runtime,
                rest: Rest::of(trace),
            };
            let keys = if detached { &[][..] } else { &self.keys };
            for local in keys.iter().filter_map(|key| key.read()) {
                context.extras().locals.push(local);
            }
            context
        })
    }
}

/// What else the thread that runs a task is doing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nesting {
    Outermost,
    /// The thread is in the middle of other work, whose context fills any gaps in the task's.
    Nested,
}

#[derive(Default)]
pub(crate) struct TaskContext {
    runtime: Option<Handle>,
    rest: Rest,
}

/// Every queued task holds one, so it is two words, and the usual contexts need no allocation. A
/// plain struct of all the parts is simpler, but moving it about made empty tasks 8% slower.
enum Rest {
    Span(GlobalSpan),
    Boxed(Option<Box<Extras>>),
}

const _: () = assert!(size_of::<Rest>() <= 2 * size_of::<u64>());

impl Default for Rest {
    fn default() -> Rest {
        Rest::Boxed(None)
    }
}

#[derive(Default)]
struct Extras {
    trace: Trace,
    locals: Vec<Box<dyn LocalValue>>,
    paused_clock: Option<PausedClockGuard>,
}

impl Rest {
    #[inline]
    fn of(mut trace: Trace) -> Rest {
        if trace.scoped.is_some() {
            return Rest::Boxed(Some(Box::new(Extras::of(trace))));
        }
        trace
            .span
            .take()
            .map(GlobalSpan)
            .map(Rest::Span)
            .unwrap_or_default()
    }

    #[inline]
    fn unpack(self) -> Extras {
        match self {
            Rest::Span(span) => Extras::of(span.into_trace()),
            Rest::Boxed(extras) => extras.map(|extras| *extras).unwrap_or_default(),
        }
    }
}

impl Extras {
    #[inline]
    fn of(trace: Trace) -> Extras {
        Extras {
            trace,
            ..Extras::default()
        }
    }
}

impl TaskContext {
    /// Making a context runs user code. If that panics, the task runs with no context (P3).
    #[inline]
    fn or_empty(make: impl FnOnce() -> TaskContext) -> TaskContext {
        unwind::contain("a subscriber or task-local", make).unwrap_or_default()
    }

    /// Moves the rest into a box, unless it is in one.
    fn extras(&mut self) -> &mut Extras {
        if let Rest::Span(_) = self.rest {
            self.rest = Rest::Boxed(Some(Box::new(mem::take(&mut self.rest).unpack())));
        }
        match &mut self.rest {
            Rest::Boxed(extras) => extras.get_or_insert_default(),
            Rest::Span(_) => unreachable!("the span has been boxed"),
        }
    }

    /// A copy for another task. It holds no clock.
    pub(crate) fn duplicate(&self) -> TaskContext {
        TaskContext::or_empty(|| {
            let (rest, locals) = match &self.rest {
                Rest::Span(span) => (Rest::of(span.reopen()), &[][..]),
                Rest::Boxed(Some(extras)) => (Rest::of(extras.trace.clone()), &*extras.locals),
                Rest::Boxed(None) => Default::default(),
            };
            let mut copy = TaskContext {
                runtime: self.runtime.clone(),
                rest,
            };
            for local in locals {
                copy.extras().locals.push(local.duplicate());
            }
            copy
        })
    }

    /// Whether it has no span, task-local or scoped dispatcher, whose drops would run user code.
    pub(crate) fn is_trivial_to_drop(&self) -> bool {
        let is_trivial = |extras: &Extras| extras.trace.is_empty() && extras.locals.is_empty();
        matches!(&self.rest, Rest::Boxed(extras) if extras.as_deref().is_none_or(is_trivial))
    }

    /// Holds the runtime's paused clock until the task is done.
    pub(crate) fn hold_paused_clock(&mut self) {
        if let Some(runtime) = &self.runtime {
            self.extras().paused_clock = PausedClockGuard::new(runtime);
        }
    }

    /// Drops a task's captures on any thread, in the runtime that their destructors may need.
    pub(super) fn dispose<T: 'static>(mut self, captures: T) {
        if let Rest::Boxed(Some(extras)) = &mut self.rest {
            // The caller may be inside `LocalKey::with`, where entering a scope panics.
            unwind::dispose(mem::take(&mut extras.locals));
        }
        // The context goes with the captures, in case a long chain makes them wait.
        let dispose = || _ = unwind::contain("a destructor", || drop(captures));
        stack::call_flat(|| self.run(Nesting::Nested, dispose));
    }

    #[inline]
    pub(super) fn take_paused_clock(&mut self) -> Option<PausedClockGuard> {
        match &mut self.rest {
            Rest::Boxed(Some(extras)) => extras.paused_clock.take(),
            _ => None,
        }
    }

    /// Calls `body`, which must not panic, in this context. If entering fails, it is called anyway.
    #[inline]
    pub(crate) fn run<R>(self, nesting: Nesting, body: impl FnOnce() -> R) -> R {
        let (mut body, mut result) = (Some(body), None);
        let mut call_once = || {
            if let Some(body) = body.take() {
                result = Some(body());
            }
        };
        self.enter(nesting, &mut call_once);
        call_once();
        result.expect("the body has been called")
    }

    fn enter(self, nesting: Nesting, body: &mut dyn FnMut()) {
        unwind::contain("a subscriber or task-local", || {
            let runtime = self.runtime;
            let is_too_late = nesting == Nesting::Nested && runtime_locals_are_gone();
            let _runtime = runtime.as_ref().filter(|_| !is_too_late).map(Handle::enter);
            if let Rest::Boxed(None) = self.rest {
                return Trace::default().in_scope(nesting, body);
            }
            let Extras { trace, locals, .. } = self.rest.unpack();
            trace.in_scope(nesting, || with_locals(locals, body));
        });
    }
}

fn with_locals(mut locals: Vec<Box<dyn LocalValue>>, body: &mut dyn FnMut()) {
    if locals.is_empty() {
        return body();
    }
    // The context that was given first is the outermost.
    locals
        .remove(0)
        .scope(&mut || with_locals(mem::take(&mut locals), body));
}

/// Whether entering a runtime would panic. A thread-local's destructor can run after tokio's own.
pub(crate) fn runtime_locals_are_gone() -> bool {
    Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
}
