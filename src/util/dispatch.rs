//! Finds out which `tracing` dispatcher a thread has.
//!
//! While any thread has set a dispatcher, tracing takes a slower path on all of them, on which a
//! layer cannot see the current span. So the pool must tell the global one, which needs no setting,
//! from a scoped one. Only the address that `get_default` passes tells them apart.
//!
//! tracing does not promise any of this. `tests/isolated/tracing_core.rs` checks each assumption.

use std::cell::OnceCell;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher};

pub(crate) enum Current {
    /// The thread has no dispatcher, or is inside a subscriber, where tracing hides it.
    None,
    Global(&'static Dispatch),
    /// One that the thread has set, which may be `Dispatch::none()`.
    Scoped(Dispatch),
}

/// The global dispatcher, and the address at which tracing keeps it.
static GLOBAL: OnceLock<(Dispatch, usize)> = OnceLock::new();

/// Where tracing keeps the dispatcher that stands for none, once [`current`] has seen it.
static NONE_ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// The global dispatcher, once [`current`] has found it on any thread.
pub(crate) fn global() -> Option<&'static Dispatch> {
    GLOBAL.get().map(|(global, _)| global)
}

#[inline]
pub(crate) fn current() -> Current {
    let address = current_address();
    match GLOBAL.get() {
        Some((global, at)) if address == *at => Current::Global(global),
        _ if address == NONE_ADDRESS.load(Relaxed) => Current::None,
        _ => classify(),
    }
}

pub(crate) fn has_subscriber() -> bool {
    dispatcher::get_default(|current| !current.is::<NoSubscriber>())
}

/// Whether this thread is inside a subscriber, where setting a dispatcher panics, or is exiting.
/// Tracing keeps track of this only while some thread has a scoped dispatcher.
///
/// This is the crate's one call of a hidden item. Inside a subscriber, `get_default` passes the same
/// dispatcher as on a thread that has none, so the public API cannot tell the two apart.
pub(crate) fn is_inside_subscriber() -> bool {
    tracing_core::dispatcher::get_current(|_| ()).is_none()
}

fn classify() -> Current {
    let look = |outer: &Dispatch| (address_of(outer), current_address(), outer.clone());
    let (address, nested_address, dispatch) = dispatcher::get_default(look);
    // A nested call never sees a scoped dispatcher, so equal addresses are those of a static.
    if address != nested_address && address == scoped_address() {
        Current::Scoped(dispatch)
    } else if dispatch.is::<NoSubscriber>() {
        NONE_ADDRESS.store(address, Relaxed);
        Current::None
    } else {
        Current::Global(&GLOBAL.get_or_init(|| (dispatch, address)).0)
    }
}

/// Where this thread keeps a scoped dispatcher. Finding out sets one for a moment, so it is asked
/// only when tracing is on its slower path already.
fn scoped_address() -> usize {
    thread_local!(static ADDRESS: OnceCell<usize> = const { OnceCell::new() });
    let find = || dispatcher::with_default(&Dispatch::none(), current_address);
    ADDRESS.with(|address| *address.get_or_init(find))
}

#[inline]
fn current_address() -> usize {
    dispatcher::get_default(address_of)
}

fn address_of(dispatch: &Dispatch) -> usize {
    ptr::from_ref(dispatch).addr()
}
