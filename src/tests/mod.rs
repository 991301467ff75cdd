//! The tests that need the manual clock or a model checker.

#[cfg(coremax_model)]
pub(crate) mod models;

#[cfg(not(coremax_model))]
pub(crate) mod loads;
#[cfg(not(coremax_model))]
mod operating;
#[cfg(not(coremax_model))]
mod properties;
#[cfg(not(coremax_model))]
mod reference;
#[cfg(not(coremax_model))]
mod stalls;
#[cfg(not(coremax_model))]
#[path = "../../tests/support/mod.rs"]
#[allow(unreachable_pub, reason = "it is shared with the integration tests")]
pub(crate) mod support;
#[cfg(not(coremax_model))]
mod timing;
#[cfg(not(coremax_model))]
mod wake_batches;

impl crate::Builder {
    /// Time stands still unless the test moves it, so nothing may spin until a deadline.
    pub(crate) fn manual_clock(mut self) -> Self {
        self.parts.clock = crate::util::Clock::manual();
        self.spin(false)
    }
}
