//! What a pool is running, and what waits for it.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::TaskInfo;
use crate::config::State;
use crate::util::TaskId;

/// What a pool is running and what waits for it, from [`Pool::dump`](crate::Pool::dump).
///
/// It is displayed as a report that fits on a screen. Names and keys are quoted there, so they cannot
/// start a line of their own. The accessors have every task, and so does the serialized form, with the
/// feature `serde`. The [manual](crate::manual::operating#when-a-pool-is-stuck) shows how to read one.
///
/// ```
/// let pool = coremax::Pool::builder().name("db").max_threads(4).build()?;
/// let dump = pool.dump();
/// println!("{dump}");
/// assert!(dump.running().is_empty() && dump.waiting().is_empty());
/// # Ok::<(), coremax::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Dump {
    pub(crate) pool: Arc<str>,
    pub(crate) state: State,
    pub(crate) threads: usize,
    pub(crate) max_threads: usize,
    pub(crate) running: Vec<RunningTask>,
    pub(crate) waiting: Vec<WaitingTasks>,
}

impl Dump {
    /// The pool's name.
    pub fn pool_name(&self) -> &str {
        &self.pool
    }

    /// Where the pool is in its life.
    pub fn state(&self) -> State {
        self.state
    }

    /// How many workers it has, busy or idle.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many workers it may have.
    pub fn max_threads(&self) -> usize {
        self.max_threads
    }

    /// The running tasks, the oldest first.
    pub fn running(&self) -> &[RunningTask] {
        &self.running
    }

    /// The tasks that wait for a thread, a serial key or room, the largest group first. Scheduled
    /// tasks that are not yet due do not count. A batcher's items do, with the call that made the batcher.
    pub fn waiting(&self) -> &[WaitingTasks] {
        &self.waiting
    }
}

/// A task in a [`Dump`], with its thread. It is displayed as one line.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
/// let pool = coremax::Pool::fixed(1);
/// let inner = pool.clone();
/// let dump = pool.task(move || inner.dump()).name("look").run().await?;
/// assert_eq!(dump.running()[0].task().name(), Some("look"));
/// assert_eq!(dump.running()[0].thread_name(), "coremax-1");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RunningTask {
    pub(crate) thread_name: String,
    pub(crate) thread_id: Option<u32>,
    pub(crate) task: TaskInfo,
    pub(crate) waiting_for: Option<WaitingFor>,
}

impl RunningTask {
    /// The thread's name as `top` and gdb show it. Outside Linux, it is the worker's name.
    pub fn thread_name(&self) -> &str {
        &self.thread_name
    }

    /// Linux's number for the thread, which `top -H` shows as PID and gdb as LWP.
    pub fn thread_id(&self) -> Option<u32> {
        self.thread_id
    }

    /// The task's call site, name, span, tenant, key and run time.
    pub fn task(&self) -> &TaskInfo {
        &self.task
    }

    /// Whether the task has been cancelled, timed out or stopped, and is running all the same.
    pub fn is_cancelled(&self) -> bool {
        self.task.outcome.is_some()
    }

    /// What the task is blocked on. `None` if it is in its own code, as far as the pool knows.
    pub fn waiting_for(&self) -> Option<&WaitingFor> {
        self.waiting_for.as_ref()
    }
}

/// What a [`RunningTask`] is blocked on.
///
/// ```
/// use coremax::{Pool, WaitingFor};
///
/// for running in Pool::fixed(4).dump().running() {
///     if running.waiting_for() == Some(&WaitingFor::LeaseCaller) {
///         println!("the lease from {} is not being used", running.task().location());
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitingFor {
    /// The task is a [`Lease`](crate::Lease), whose holder has neither made a call nor ended it.
    LeaseCaller,
    /// The task is a [stream](crate::Pool::stream), whose reader has not taken the items that are ready.
    StreamReader,
    /// The task is in a call of a [`BlockingIo`](crate::BlockingIo).
    BlockingIo,
    /// The task waits for the result of another, of any pool.
    #[non_exhaustive]
    Task {
        /// The other task's id.
        id: TaskId,
        /// The name of its pool.
        pool: Arc<str>,
        /// The call that submitted it.
        location: &'static Location<'static>,
    },
}

/// The waiting tasks in a [`Dump`] that have one call site and one name.
///
/// ```
/// for group in coremax::Pool::fixed(4).dump().waiting() {
///     println!("{} from {}", group.count(), group.location());
/// }
/// ```
#[derive(Clone, Debug)]
pub struct WaitingTasks {
    pub(crate) location: &'static Location<'static>,
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) count: usize,
    pub(crate) longest_wait: Duration,
}

impl WaitingTasks {
    /// The call in your code that submitted them, or that reserves room for them.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }

    /// The name given with [`TaskBuilder::name`](crate::TaskBuilder::name).
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How long the oldest of them has waited.
    pub fn longest_wait(&self) -> Duration {
        self.longest_wait
    }
}
