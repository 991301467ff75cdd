//! Keeps tokio's paused clock from jumping ahead while a test waits for a pool.
//!
//! tokio moves a paused clock on whenever its runtime is idle, unless it has a blocking job.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::util::Hold;
use crate::util::sync::Mutex;

/// Whether the current runtime's clock is paused. tokio does not say, but its clock shows it.
pub(super) fn is_clock_paused() -> bool {
    let reading = tokio::time::Instant::now();
    // Two readings of a coarse clock can be equal too. But that clock shows the real time.
    reading == tokio::time::Instant::now() && !shows_real_time()
}

fn shows_real_time() -> bool {
    let before = Instant::now();
    let reading = tokio::time::Instant::now().into_std();
    (before..=Instant::now()).contains(&reading)
}

/// Holds the clock of `current`, which is this thread's runtime. `None` if it is not paused.
#[inline]
pub(crate) fn hold_paused_clock(current: &Handle) -> Option<Hold> {
    // No other flavour can be paused.
    if current.runtime_flavor() != RuntimeFlavor::CurrentThread || !is_clock_paused() {
        return None;
    }
    super::with_state(current, |state| {
        let hold = state.clock.hold();
        state.ensure_job(current).then_some(hold)
    })
}

/// Holds a paused clock from a poll that is pending until its wake-up, or until this is dropped.
///
/// This is for waits that no task's hold covers. A lease or a stream cannot hold the clock for its
/// whole life, because its caller may sleep between two calls.
#[derive(Default)]
pub(crate) struct ClockWait(Option<Arc<HoldingWaker>>);

struct HoldingWaker {
    caller: Waker,
    hold: Mutex<Option<Hold>>,
}

impl ClockWait {
    /// Calls `poll`. With `should_hold` and a paused clock, one that is pending is called again.
    #[inline]
    pub(crate) fn poll<T>(
        &mut self,
        should_hold: bool,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.release();
        let result = poll(cx);
        if result.is_ready() || !should_hold {
            return result;
        }
        let runtime = Handle::try_current();
        let Some(hold) = runtime.as_ref().ok().and_then(hold_paused_clock) else {
            return result;
        };
        let waker = self.0.insert(Arc::new(HoldingWaker {
            caller: cx.waker().clone(),
            hold: Mutex::new(Some(hold)),
        }));
        let result = poll(&mut Context::from_waker(&Waker::from(Arc::clone(waker))));
        if result.is_ready() {
            self.release();
        }
        result
    }

    #[inline]
    fn release(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.release();
        }
    }
}

impl Drop for ClockWait {
    fn drop(&mut self) {
        self.release();
    }
}

impl Wake for HoldingWaker {
    fn wake(self: Arc<Self>) {
        // The caller is woken first, so that its runtime is not idle when the clock is free.
        self.caller.wake_by_ref();
        self.release();
    }
}

impl HoldingWaker {
    fn release(&self) {
        let hold = self.hold.lock().take();
        drop(hold);
    }
}

/// Awaits `future` under a [`ClockWait`].
pub(crate) async fn hold_clock_during<F: Future>(should_hold: bool, future: F) -> F::Output {
    let mut wait = ClockWait::default();
    let mut future = pin!(future);
    poll_fn(|cx| wait.poll(should_hold, cx, |cx| future.as_mut().poll(cx))).await
}
