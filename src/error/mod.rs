//! Why a pool was not built, a task was not accepted, or a value did not arrive.

mod config;
mod join;
mod rejected;

pub use config::ConfigError;
pub(crate) use config::{Problem, check_sizes};
pub(crate) use join::Cause;
pub use join::{JoinError, JoinErrorKind};
pub use rejected::{RejectReason, Rejected, TrySubmitError};
