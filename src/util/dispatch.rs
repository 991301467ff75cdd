//! Finds out which `tracing` dispatcher a thread has.
//!
//! While any thread has set a dispatcher, tracing takes a slower path on all of them, on which a layer
//! cannot see the current span. So the pool sets none for a task whose submitter had the global one.
//!
//! tracing has no call that tells the two apart. But it hides a scoped dispatcher from a nested call of
//! `get_default`, so one that a nested call sees is the global one. On the slower path it hides that
//! too, so the global one is also known by the reference that it first came with. Any other is treated
//! as scoped, which still gives a task the right subscriber.

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher};

pub(crate) enum Current {
    /// The thread has no dispatcher, or is inside a subscriber, where tracing may hide it.
    None,
    Global(&'static Dispatch),
    /// One that the thread may have set.
    Scoped(Dispatch),
}

static GLOBAL: OnceLock<Global> = OnceLock::new();

struct Global {
    dispatch: Dispatch,
    /// Where tracing keeps it.
    address: usize,
}

thread_local! {
    static IS_SERVICE_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// The global dispatcher, once [`current`] has found it on any thread.
pub(crate) fn global() -> Option<&'static Dispatch> {
    GLOBAL.get().map(|global| &global.dispatch)
}

#[inline]
pub(crate) fn current() -> Current {
    dispatcher::get_default(|dispatch| {
        let address = ptr::from_ref(dispatch).addr();
        if let Some(global) = GLOBAL.get().filter(|global| global.address == address) {
            Current::Global(&global.dispatch)
        } else if dispatch.is::<NoSubscriber>() {
            Current::None
        } else if has_subscriber() {
            let dispatch = dispatch.clone();
            Current::Global(&GLOBAL.get_or_init(|| Global { dispatch, address }).dispatch)
        } else {
            Current::Scoped(dispatch.clone())
        }
    })
}

#[inline]
pub(crate) fn has_subscriber() -> bool {
    dispatcher::get_default(|current| !current.is::<NoSubscriber>())
}

/// Marks this thread as one of a pool's timers or helpers, which no subscriber calls into.
pub(crate) fn mark_service_thread() {
    IS_SERVICE_THREAD.set(true);
}

/// Whether a dispatcher can be set here. Inside a subscriber that would panic, and such a thread looks
/// like one that has no subscriber.
pub(crate) fn is_safe_to_set() -> bool {
    IS_SERVICE_THREAD.get() || has_subscriber()
}

/// Calls `f` with no subscriber, on a thread that is exiting. The subscriber's thread-locals may be gone
/// by then. The `fmt` subscriber panics if so, and a second panic during the unwinding aborts.
pub(crate) fn without_subscriber(f: impl FnOnce()) {
    // Setting any dispatcher ends tracing's output to the `log` crate for good.
    if has_subscriber() {
        // Unlike `Dispatch::none`, this is registered. Otherwise an event that is first met here would
        // be remembered as one that no one wants.
        tracing::subscriber::with_default(NoSubscriber::new(), f);
    } else {
        f();
    }
}
