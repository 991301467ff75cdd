//! Keeping users' panics away from the pool's own code (P3).

use std::any::Any;
use std::cell::Cell;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

pub(crate) type PanicPayload = Box<dyn Any + Send>;

pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> Result<R, PanicPayload> {
    panic::catch_unwind(AssertUnwindSafe(f))
}

/// Runs user code whose panic has no handle to go to, and logs that panic as coming from `what`.
pub(crate) fn contain<R>(what: &'static str, f: impl FnOnce() -> R) -> Option<R> {
    catch(f).map_err(|payload| report(what, payload)).ok()
}

/// Calls each of the `hooks` through `call`. A panic in one does not stop the rest.
pub(crate) fn call_each<H>(what: &'static str, hooks: &[H], call: impl Fn(&H)) {
    for hook in hooks {
        contain(what, || call(hook));
    }
}

#[cold]
pub(crate) fn report(what: &'static str, payload: PanicPayload) {
    let panic = message(&payload);
    log(|| tracing::error!(panic, "{what} panicked"));
    discard(payload);
}

/// Emits a `tracing` event. The subscriber is user code too, but its panic cannot be logged.
///
/// Nothing is emitted inside another such event. A layer that uses the pool would otherwise be called
/// for the events that it causes, without end.
pub(crate) fn log(event: impl FnOnce()) {
    thread_local!(static IS_LOGGING: Cell<bool> = const { Cell::new(false) });
    if !IS_LOGGING.replace(true) {
        catch(event).unwrap_or_else(discard);
        IS_LOGGING.set(false);
    }
}

/// Drops a payload. If that panics, the new payload is leaked, since the chain could be endless.
pub(crate) fn discard(payload: PanicPayload) {
    if let Err(next) = catch(|| drop(payload)) {
        mem::forget(next);
    }
}

/// The text of a panic, if it has one.
pub(crate) fn message(payload: &PanicPayload) -> Option<&str> {
    let literal = payload.downcast_ref::<&str>().copied();
    literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str))
}

pub(crate) fn wake(waker: Option<std::task::Waker>) {
    if let Some(waker) = waker {
        contain("a waker", || waker.wake());
    }
}

/// Drops a user's value. Its destructor may cancel a task whose captures do the same, and so on.
pub(crate) fn dispose<T: 'static>(value: T) {
    if mem::needs_drop::<T>() {
        super::stack::call_flat(|| _ = contain("a destructor", || drop(value)));
    }
}
