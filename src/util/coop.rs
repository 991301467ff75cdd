//! tokio's cooperative budget, which keeps a loop over ready futures from starving other tasks.

use std::task::{Context, Poll, ready};
use std::time::Duration;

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

/// Spends budget for time that a poll has waited, so that a tokio task which waits again and again
/// lets the others run. tokio's budget of 128 units lasts for 32 µs. Yielding more
/// often would cost a multi-threaded runtime most of what the waits gain.
pub(crate) fn spend_budget(cx: &mut Context<'_>, waited: Duration) {
    const NANOS_PER_UNIT: u128 = 250;
    for _ in 0..waited.as_nanos() / NANOS_PER_UNIT {
        match coop::has_budget_remaining().then(|| coop::poll_proceed(cx)) {
            Some(Poll::Ready(unit)) => unit.made_progress(),
            _ => return,
        }
    }
}
