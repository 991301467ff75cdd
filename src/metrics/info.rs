//! What hooks and snapshots are told about a task and a worker.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::report::Quoted;
use crate::config::Key;
use crate::error::JoinErrorKind;
use crate::util::TaskId;

/// A task that has started, as seen by a hook, in a [`WorkerInfo`] or in a [`Dump`](crate::Dump).
///
/// It is displayed as one line, in the words that the pool's own warnings use.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let builder = Pool::builder().after_task(|task| {
///     println!("the task from {} took {:?}", task.location(), task.run_time());
/// });
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct TaskInfo {
    pub(crate) id: TaskId,
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) location: &'static Location<'static>,
    pub(crate) span: Option<&'static str>,
    pub(crate) tenant: Option<Key>,
    pub(crate) serial_key: Option<Key>,
    pub(crate) queue_wait: Duration,
    pub(crate) run_time: Option<Duration>,
    pub(crate) outcome: Option<Result<(), JoinErrorKind>>,
}

impl TaskInfo {
    /// The task's id. All runs of a periodic job share one.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The call in your code that submitted the task.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }

    /// The time from submission, or from coming due, to the start. It includes waiting for room.
    pub fn queue_wait(&self) -> Duration {
        self.queue_wait
    }

    /// How long the task ran, or in a [`WorkerInfo`] has run so far. `None` in `before_task`.
    pub fn run_time(&self) -> Option<Duration> {
        self.run_time
    }

    /// What the handle reports. `None` in `before_task`, and in a [`WorkerInfo`] unless the task
    /// has been cancelled.
    pub fn outcome(&self) -> Option<Result<(), JoinErrorKind>> {
        self.outcome
    }

    /// The name given with [`TaskBuilder::name`](crate::TaskBuilder::name).
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The name of the `tracing` span that the task was submitted in.
    pub fn span(&self) -> Option<&'static str> {
        self.span
    }

    /// The task's [tenant](crate::TaskOptions::tenant).
    pub fn tenant(&self) -> Option<&Key> {
        self.tenant.as_ref()
    }

    /// The task's [serial key](crate::TaskOptions::serial).
    pub fn serial_key(&self) -> Option<&Key> {
        self.serial_key.as_ref()
    }
}

impl fmt::Display for TaskInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.id)?;
        if let Some(name) = &self.name {
            write!(f, " {}", Quoted(name))?;
        }
        write!(f, " from {}", self.location)?;
        if let Some(span) = self.span {
            write!(f, ", span {}", Quoted(span))?;
        }
        if let Some(tenant) = &self.tenant {
            write!(f, ", tenant {}", Quoted(tenant))?;
        }
        if let Some(key) = &self.serial_key {
            write!(f, ", key {}", Quoted(key))?;
        }
        if let Some(run_time) = self.run_time {
            write!(f, ", has run for {run_time:.1?}")?;
        }
        if let Some(Err(kind)) = self.outcome {
            write!(f, ", {kind}")?;
        }
        Ok(())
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
#[derive(Clone, Debug)]
pub struct WorkerInfo {
    pub(crate) name: String,
    pub(crate) completed: u64,
    pub(crate) current_task: Option<TaskInfo>,
}

impl WorkerInfo {
    /// How many task bodies have ended on this worker.
    pub fn completed(&self) -> u64 {
        self.completed
    }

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
#[derive(Clone, Debug)]
pub struct TenantMetrics {
    pub(crate) key: Key,
    pub(crate) running: usize,
    pub(crate) queued: usize,
}

impl TenantMetrics {
    /// The tenant.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Its tasks that have a thread.
    pub fn running(&self) -> usize {
        self.running
    }

    /// Its tasks in the queue, those that wait for a serial key included.
    pub fn queued(&self) -> usize {
        self.queued
    }
}
