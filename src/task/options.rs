//! Settings of a single task.

use std::borrow::Cow;
use std::fmt;
use std::sync::Weak;
use std::time::{Duration, Instant};

use crate::error::AbortReason;
use crate::util::Timestamp;

/// Options for every task that goes through a view of a pool; see [`Pool::with`](crate::Pool::with).
///
/// ```
/// use std::time::Duration;
/// use coremax::{Pool, TaskOptions};
///
/// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
/// let pool = Pool::fixed(2);
/// let reports = pool.with(TaskOptions::new().name("report").timeout(Duration::from_secs(30)));
/// assert_eq!(reports.run(|| 6 * 7).await?, 42);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use = "options do nothing until they are given to `Pool::with`"]
pub struct TaskOptions {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) priority: Option<i32>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) detached: bool,
    pub(crate) listener: Option<Weak<dyn AbortListener>>,
}

impl TaskOptions {
    /// Options that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// A name for hooks, metrics and logs.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// A higher priority starts first, unless the pool's order is
    /// [`Order::Fifo`](crate::Order::Fifo). Default 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Cancels a task this long after its submission, waiting included. Its handle then reports
    /// `TimedOut`, even when every worker is stuck.
    ///
    /// For a scheduled task or a periodic run, the time counts from when it is due. For the tasks of
    /// a batch, it counts from the batch's first poll. It does not limit the wait for a permit.
    pub fn timeout(mut self, d: Duration) -> Self {
        self.timeout = Some(d);
        self
    }

    /// Like [`timeout`](Self::timeout), at a fixed time. If both are set, the earlier counts. It
    /// ends a periodic job for good.
    pub fn deadline(mut self, at: Instant) -> Self {
        self.deadline = Some(at.into());
        self
    }

    /// A task takes no span and no task-locals from its submitter. It keeps the runtime and the
    /// dispatcher. Use this for background work that should not keep a request's span open.
    pub fn detached(mut self) -> Self {
        self.detached = true;
        self
    }

    /// These options, with `base`'s in place of those that are not set.
    pub(crate) fn or(self, base: &TaskOptions) -> TaskOptions {
        TaskOptions {
            name: self.name.or_else(|| base.name.clone()),
            priority: self.priority.or(base.priority),
            timeout: self.timeout.or(base.timeout),
            deadline: self.deadline.or(base.deadline),
            detached: self.detached || base.detached,
            listener: self.listener,
        }
    }
}

impl fmt::Debug for TaskOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskOptions")
            .field("name", &self.name)
            .field("priority", &self.priority)
            .field("timeout", &self.timeout)
            .field("detached", &self.detached)
            .finish_non_exhaustive()
    }
}

/// The owner of a task that is part of something larger. `shutdown_now` does not hand such a task
/// back. It tells the listener, and then aborts the task.
pub(crate) trait AbortListener: Send + Sync {
    fn on_abort(&self, reason: AbortReason);
}
