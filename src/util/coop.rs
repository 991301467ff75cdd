//! tokio's cooperative budget, which keeps a loop over ready futures from starving other tasks.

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
