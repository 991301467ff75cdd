//! The tests that need the manual clock or a model checker.

#[cfg(coremax_model)]
mod models;
#[cfg(not(coremax_model))]
mod properties;
#[cfg(not(coremax_model))]
mod reference;
#[cfg(not(coremax_model))]
#[path = "../../tests/support/mod.rs"]
#[allow(unreachable_pub, reason = "it is shared with the integration tests")]
mod support;
#[cfg(not(coremax_model))]
mod timing;
