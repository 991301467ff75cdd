//! Why a pool was not built, a task was not accepted, or a value did not arrive.

mod config;
mod join;
mod rejected;

pub use config::ConfigError;
pub(crate) use join::AbortReason;
pub use join::{JoinError, JoinErrorKind};
pub use rejected::{RejectReason, Rejected, TrySubmitError};
