//! What follows a task from its submitter to the thread that runs it (P8).

use std::mem;

use tokio::runtime::Handle;
use tracing::Dispatch;

use super::trace::{TaskSpan, current_span};
use crate::util::dispatch::{self, Current};
use crate::util::{Hold, stack, unwind};

/// What a pool captures beyond the runtime, the dispatcher and the span.
#[derive(Default)]
pub(crate) struct ContextConfig {
    /// Each reads a task-local, or any other source of a context.
    pub(crate) readers: Vec<Reader>,
}

type Reader = Box<dyn Fn() -> Option<Box<dyn Scope>> + Send + Sync>;

/// Holds what a reader has read, and calls a function with that in place.
pub(crate) trait Scope: FnOnce(&mut dyn FnMut()) + Send {
    fn duplicate(&self) -> Box<dyn Scope>;
}

impl<F: FnOnce(&mut dyn FnMut()) + Clone + Send + 'static> Scope for F {
    fn duplicate(&self) -> Box<dyn Scope> {
        Box::new(self.clone())
    }
}

impl ContextConfig {
    /// Fills the gaps in `context` from the calling thread's. The thread's runtime, if it has one,
    /// replaces that of the context. With `detached`, it leaves out the span and the task-locals.
    #[inline]
    pub(crate) fn complete(&self, mut context: TaskContext, detached: bool) -> TaskContext {
        TaskContext::or_empty(|| {
            if let Ok(runtime) = Handle::try_current() {
                context.runtime = Some(runtime);
            }
            // A span belongs to its dispatcher, so the two are taken together.
            if context.span.is_none() {
                let dispatch = match dispatch::current() {
                    Current::None => {
                        // If there is a global dispatcher, this thread has turned it off.
                        if dispatch::global().is_some() && context.scoped().is_none() {
                            context.extras().scoped = Some(Dispatch::none());
                        }
                        None
                    }
                    Current::Global(_) if context.scoped().is_some() => None,
                    Current::Global(global) => Some(global),
                    Current::Scoped(scoped) => Some(&*context.extras().scoped.insert(scoped)),
                };
                context.span = dispatch.filter(|_| !detached).and_then(current_span);
            }
            if !detached && !self.readers.is_empty() {
                self.read_locals(&mut context);
            }
            context
        })
    }

    fn read_locals(&self, context: &mut TaskContext) {
        let locals = &mut context.extras().locals;
        locals.resize_with(self.readers.len(), || None);
        for (local, read) in locals.iter_mut().zip(&self.readers) {
            if local.is_none() {
                *local = read();
            }
        }
    }
}

/// What else the thread that runs a task is doing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nesting {
    Outermost,
    /// The thread is in the middle of other work, whose context fills any gaps in the task's.
    Nested,
    /// Like `Nested`, for destructors, which even a `tracing` subscriber can set off.
    Anywhere,
}

/// Every queued task holds one, so only the usual parts are inline, and those need no allocation.
/// With all the parts inline, moving it about made empty tasks 8% slower.
#[derive(Default)]
pub(crate) struct TaskContext {
    runtime: Option<Handle>,
    /// The context keeps this span open until it is dropped; see `trace.rs`.
    pub(super) span: Option<TaskSpan>,
    pub(super) extras: Option<Box<Extras>>,
}

#[derive(Default)]
pub(super) struct Extras {
    pub(super) scoped: Option<Dispatch>,
    /// What each of the pool's readers has found.
    locals: Vec<Option<Box<dyn Scope>>>,
    paused_clock: Option<Hold>,
}

impl TaskContext {
    /// Making a context runs user code. If that panics, the task runs with no context (P3).
    fn or_empty(make: impl FnOnce() -> TaskContext) -> TaskContext {
        unwind::contain("a subscriber or task-local", make).unwrap_or_default()
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// A copy for another task. It holds no clock.
    pub(crate) fn duplicate(&self) -> TaskContext {
        let duplicate_extras = |extras: &Extras| Extras {
            scoped: extras.scoped.clone(),
            locals: Vec::from_iter(
                extras
                    .locals
                    .iter()
                    .map(|local| local.as_deref().map(Scope::duplicate)),
            ),
            paused_clock: None,
        };
        TaskContext::or_empty(|| TaskContext {
            runtime: self.runtime.clone(),
            extras: self.extras.as_deref().map(duplicate_extras).map(Box::new),
            // The span comes last, since a panic after this would leave it open for ever.
            span: self.reopen_span(),
        })
    }

    /// Whether it has no span, task-local or scoped dispatcher, whose drops would run user code.
    pub(crate) fn is_trivial_to_drop(&self) -> bool {
        let is_trivial =
            |extras: &Extras| extras.scoped.is_none() && extras.locals.iter().all(Option::is_none);
        self.span.is_none() && self.extras.as_deref().is_none_or(is_trivial)
    }

    pub(crate) fn runtime(&self) -> Option<&Handle> {
        self.runtime.as_ref()
    }

    pub(super) fn set_runtime(&mut self, runtime: Handle) {
        self.runtime = Some(runtime);
    }

    /// Keeps a hold on the runtime's paused clock until the task is done.
    pub(crate) fn set_paused_clock(&mut self, hold: Hold) {
        self.extras().paused_clock = Some(hold);
    }

    /// Drops a task's captures on any thread, in the runtime that their destructors may need.
    pub(super) fn dispose<T: 'static>(mut self, captures: T) {
        // The caller may be inside `LocalKey::with`, where entering a scope panics.
        unwind::dispose(self.take_locals());
        // The context goes with the captures, in case a long chain makes them wait.
        let dispose = || _ = unwind::contain("a destructor", || drop(captures));
        stack::call_flat(|| self.run(Nesting::Anywhere, dispose));
    }

    fn take_locals(&mut self) -> Vec<Option<Box<dyn Scope>>> {
        match &mut self.extras {
            Some(extras) => mem::take(&mut extras.locals),
            None => Vec::new(),
        }
    }

    pub(super) fn take_paused_clock(&mut self) -> Option<Hold> {
        self.extras.as_mut()?.paused_clock.take()
    }

    /// Calls `body`, which must not panic, in this context. If entering fails, it is called anyway.
    pub(crate) fn run<R>(self, nesting: Nesting, body: impl FnOnce() -> R) -> R {
        let mut body = Some(body);
        let mut result = None;
        let mut call_once = || {
            if let Some(body) = body.take() {
                result = Some(body());
            }
        };
        self.enter(nesting, &mut call_once);
        call_once();
        result.expect("the body has been called")
    }

    fn enter(mut self, nesting: Nesting, body: &mut dyn FnMut()) {
        unwind::contain("a subscriber or task-local", || {
            let is_too_late = nesting != Nesting::Outermost && runtime_locals_are_gone();
            let runtime = self.runtime.take();
            let _runtime = runtime.as_ref().filter(|_| !is_too_late).map(Handle::enter);
            // The span is closed before the runtime is left, since a subscriber may need that.
            let locals = self.take_locals();
            if locals.is_empty() {
                return self.in_span(nesting, body);
            }
            self.in_span(nesting, || {
                with_locals(&mut locals.into_iter().flatten(), body)
            });
        });
    }
}

/// The context that was given first is the outermost.
fn with_locals(locals: &mut impl Iterator<Item = Box<dyn Scope>>, body: &mut dyn FnMut()) {
    match locals.next() {
        Some(local) => local(&mut || with_locals(locals, body)),
        None => body(),
    }
}

/// Whether entering a runtime would panic. A thread-local's destructor can run after tokio's own.
pub(crate) fn runtime_locals_are_gone() -> bool {
    Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
}
