//! Cooperating with tokio's scheduler, so that a future of ours starves no other task.

use std::pin::pin;
use std::task::{Context, Poll, ready};

use tokio::task::coop;

/// Calls `poll` if there is budget left, and spends a unit if it is ready.
#[inline]
pub(crate) fn budgeted<T>(
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    let unit = ready!(coop::poll_proceed(cx));
    let value = ready!(poll(cx));
    unit.made_progress();
    Poll::Ready(value)
}

/// Has the runtime poll this task again without parking, once it has run its other tasks and its I/O.
///
/// An executor that is nested in a tokio task is never woken by this, so the caller must also have
/// registered its waker in the usual way.
pub(crate) fn poll_again_soon(cx: &mut Context<'_>) {
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}
