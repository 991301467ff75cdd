//! Running many tasks: for all their results, for the first success, or as they finish.

mod all;
mod any;
mod completions;
mod error;
mod submitter;
mod task_set;

pub use all::InvokeAll;
pub use any::InvokeAny;
pub use error::{Failure, InvokeAnyError, InvokeAnyErrorKind};
pub use task_set::TaskSet;
