//! What follows a task from its submitter to the thread that runs it (P8).

use std::mem;

use tokio::runtime::Handle;
use tokio::task::LocalKey;

use super::paused_clock::PausedClockGuard;
use super::trace::{TaskSpan, Trace};
use crate::util::{stack, unwind};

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

    /// The calling thread's context. With `detached`, it leaves out the span and the task-locals.
    #[inline]
    pub(crate) fn capture(&self, detached: bool) -> TaskContext {
        let keys = if detached { &[][..] } else { &self.keys };
        TaskContext::or_empty(|| TaskContext {
            runtime: Handle::try_current().ok(),
            trace: Trace::current(!detached),
            locals: keys.iter().filter_map(|key| key.read()).collect(),
            paused_clock: None,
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
    trace: Trace,
    locals: Vec<Box<dyn LocalValue>>,
    pub(super) paused_clock: Option<PausedClockGuard>,
}

/// A context as a waiting task holds it. It is small, and the usual ones need no allocation.
///
/// It must be unpacked and not dropped, or its span would stay open. Running and aborting a task
/// both do that.
#[derive(Default)]
pub(super) struct PackedContext(Option<Handle>, PackedRest);

enum PackedRest {
    /// A span of the global dispatcher, and nothing else.
    Span(TaskSpan),
    Boxed(Option<Box<TaskContext>>),
}

const _: () = assert!(size_of::<PackedRest>() <= 2 * size_of::<u64>());

impl Default for PackedRest {
    fn default() -> PackedRest {
        PackedRest::Boxed(None)
    }
}

impl PackedContext {
    #[inline]
    pub(super) fn new(mut context: TaskContext) -> PackedContext {
        let (runtime, trace) = (context.runtime.take(), &mut context.trace);
        let is_usual =
            trace.scoped.is_none() && context.locals.is_empty() && context.paused_clock.is_none();
        if !is_usual {
            return PackedContext(runtime, PackedRest::Boxed(Some(Box::new(context))));
        }
        PackedContext(
            runtime,
            trace.span.take().map(PackedRest::Span).unwrap_or_default(),
        )
    }

    #[inline]
    pub(super) fn unpack(self) -> TaskContext {
        let mut context = TaskContext::default();
        match self.1 {
            PackedRest::Span(span) => context.trace.span = Some(span),
            PackedRest::Boxed(Some(boxed)) => context = *boxed,
            PackedRest::Boxed(None) => {}
        }
        context.runtime = self.0;
        context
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
        TaskContext::or_empty(|| TaskContext {
            runtime: self.runtime.clone(),
            trace: self.trace.clone(),
            locals: self.locals.iter().map(|local| local.duplicate()).collect(),
            paused_clock: None,
        })
    }

    /// Whether it has no span, task-local or scoped dispatcher, whose drops would run user code.
    pub(crate) fn is_trivial_to_drop(&self) -> bool {
        self.trace.is_empty() && self.locals.is_empty()
    }

    /// Holds the runtime's paused clock until the task is done.
    pub(crate) fn hold_paused_clock(&mut self) {
        self.paused_clock = self.runtime.as_ref().and_then(PausedClockGuard::new);
    }

    /// Drops a task's captures on any thread, in the runtime that their destructors may need.
    pub(super) fn dispose<T: 'static>(mut self, captures: T) {
        // The caller may be inside `LocalKey::with`, where entering a scope panics.
        unwind::dispose(mem::take(&mut self.locals));
        // The context goes with the captures, in case a long chain makes them wait.
        let dispose = || _ = unwind::contain("a destructor", || drop(captures));
        stack::call_flat(|| self.run(Nesting::Nested, dispose));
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
            let (trace, locals) = (self.trace, self.locals);
            trace.in_scope(nesting, || with_locals(locals, body));
        });
    }
}

fn with_locals(mut locals: Vec<Box<dyn LocalValue>>, body: &mut dyn FnMut()) {
    match locals.pop() {
        Some(local) => local.scope(&mut || with_locals(mem::take(&mut locals), body)),
        None => body(),
    }
}

/// Whether entering a runtime would panic. A thread-local's destructor can run after tokio's own.
pub(crate) fn runtime_locals_are_gone() -> bool {
    Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
}
