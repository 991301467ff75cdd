//! What hooks and snapshots are told about a task and a worker.

use std::borrow::Cow;
use std::panic::Location;
use std::time::Duration;

use crate::error::JoinErrorKind;
use crate::key::Key;
use crate::util::TaskId;

/// A task that has started, as seen by a hook or in a [`WorkerInfo`].
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let builder = Pool::builder().after_task(|task| {
///     println!("the task from {} took {:?}", task.location(), task.run_time());
/// });
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct TaskInfo {
    /// The task's id. All runs of a periodic job share one.
    pub(crate) id: TaskId,
    #[getset(skip)]
    pub(crate) name: Option<Cow<'static, str>>,
    /// The call in your code that submitted the task.
    pub(crate) location: &'static Location<'static>,
    /// The time from submission, or from coming due, to the start. It includes waiting for room.
    pub(crate) queue_wait: Duration,
    /// How long the task ran, or in a [`WorkerInfo`] has run so far. `None` in `before_task`.
    pub(crate) run_time: Option<Duration>,
    /// What the handle reports. `None` in `before_task`, and in a [`WorkerInfo`] unless the task
    /// has been cancelled.
    pub(crate) outcome: Option<Result<(), JoinErrorKind>>,
}

impl TaskInfo {
    /// The name given with [`TaskBuilder::name`](crate::TaskBuilder::name).
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

/// One worker in a [`Metrics`](crate::Metrics) snapshot.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// for worker in pool.metrics().workers() {
///     println!("{}: {:?}", worker.name(), worker.current_task());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct WorkerInfo {
    pub(crate) name: String,
    /// How many task bodies have ended on this worker.
    #[getset(get_copy = "pub")]
    pub(crate) completed: u64,
    pub(crate) current_task: Option<TaskInfo>,
}

impl WorkerInfo {
    /// The thread's name. It is empty when `on_slow_task` reports a task that runs under
    /// `CallerRuns` or `NewThread`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The task that it is running; the innermost, if one runs inside another.
    pub fn current_task(&self) -> Option<&TaskInfo> {
        self.current_task.as_ref()
    }
}

/// One tenant in a [`Metrics`](crate::Metrics) snapshot.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// for tenant in pool.metrics().tenants() {
///     println!("{} has {} queued", tenant.key(), tenant.queued());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, getset::CopyGetters, getset::Getters)]
pub struct TenantMetrics {
    /// The tenant.
    #[getset(get = "pub")]
    pub(crate) key: Key,
    /// Its tasks that have a thread.
    #[getset(get_copy = "pub")]
    pub(crate) running: usize,
    /// Its tasks in the queue, those that wait for a serial key included.
    #[getset(get_copy = "pub")]
    pub(crate) queued: usize,
}
