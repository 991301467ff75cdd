//! Settings of a single task.

use std::borrow::Cow;
use std::sync::Weak;
use std::time::Duration;

use crate::error::AbortReason;
use crate::util::Timestamp;

/// Most tasks have none of these, so a task holds them behind a pointer.
#[derive(Clone, Debug, Default)]
pub(crate) struct TaskOptions {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) priority: i32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) listener: Option<Weak<dyn AbortListener>>,
}

/// The owner of a task that is part of something larger. `shutdown_now` does not hand such a task
/// back. It tells the listener, and then aborts the task.
pub(crate) trait AbortListener: Send + Sync {
    fn on_abort(&self, reason: AbortReason);
}
