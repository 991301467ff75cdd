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
    // Outside a tokio task the budget never runs out, and a wait can last as long as a suspend.
    const WHOLE_BUDGET: u128 = 128;
    for _ in 0..WHOLE_BUDGET.min(waited.as_nanos() / NANOS_PER_UNIT) {
        match coop::has_budget_remaining().then(|| coop::poll_proceed(cx)) {
            Some(Poll::Ready(unit)) => unit.made_progress(),
            _ => return,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wait_of_any_length_is_spent_in_bounded_time() {
        let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
        super::spend_budget(&mut cx, std::time::Duration::MAX);
        assert!(tokio::task::coop::has_budget_remaining());
    }
}
