//! Running a batch of tasks, for all of their results or for the first success.

mod all;
mod any;
mod error;
mod feeder;

pub use all::InvokeAll;
pub use any::InvokeAny;
pub use error::{Failure, InvokeAnyError, InvokeAnyErrorKind};
