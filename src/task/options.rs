//! Settings of a single task.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::error::AbortReason;
use crate::key::Key;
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
    pub(crate) tenant: Option<Key>,
    pub(crate) serial: Option<Key>,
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

    /// The tenant that a task works for.
    ///
    /// Tenants that have work share the threads' *time* by [weight](crate::TenantLimits), however
    /// long or many their tasks are. A running task is charged as it runs, and an idle tenant saves
    /// up no credit. The pool's [`Order`](crate::Order) applies within a tenant. Tasks with no tenant
    /// share as one. A tenant with no tasks and no limits of its own is forgotten, so memory does not
    /// grow with their number. The pool keeps the last 256 of those entries for reuse.
    ///
    /// No tenant can fill a bounded queue: it may take a slot only while it holds fewer than are
    /// free. Its callers then wait, or meet the rejection policy, without holding up the others.
    /// `DiscardOldest` evicts only its own tasks. Tasks with no tenant can still fill the queue.
    ///
    /// ```
    /// use coremax::{Pool, TaskOptions};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// # let (pool, customer) = (Pool::fixed(4), "acme");
    /// let theirs = pool.with(TaskOptions::new().tenant(customer));
    /// theirs.run(|| println!("this waits behind no other customer's backlog")).await?;
    /// # Ok(()) }
    /// ```
    pub fn tenant(mut self, key: impl Into<Key>) -> Self {
        self.tenant = Some(key.into());
        self
    }

    /// Tasks with the same key run one at a time, in the order of their submission.
    ///
    /// That holds whatever their priority, their tenant or the pool's order. Those that wait hold no
    /// thread. A cancelled task keeps the key until its closure returns. A scheduled task takes its
    /// place when it is due, and a permit's task when it is submitted.
    ///
    /// No rejection policy or inline join breaks the order: where `CallerRuns` or `NewThread` would,
    /// the task is refused. Like a [tenant](Self::tenant), no key can fill a bounded queue.
    ///
    /// A task that waits for a later task of its own key can never finish. If it waits with
    /// [`blocking_join`](crate::JoinHandle::blocking_join), the later task is cancelled and the join
    /// returns an error that says so. The pool cannot see other ways of waiting.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// # let (pool, account) = (coremax::Pool::fixed(4), 42);
    /// pool.task(|| println!("deposit")).serial(account).enqueue();
    /// pool.task(|| println!("withdraw, after the deposit")).serial(account).run().await?;
    /// # Ok(()) }
    /// ```
    pub fn serial(mut self, key: impl Into<Key>) -> Self {
        self.serial = Some(key.into());
        self
    }

    /// Whether a task has a tenant or a serial key.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.tenant.is_some() || self.serial.is_some()
    }

    #[inline]
    pub(crate) fn or_default(options: &Option<Arc<TaskOptions>>) -> &TaskOptions {
        static NONE: TaskOptions = TaskOptions {
            name: None,
            priority: None,
            timeout: None,
            deadline: None,
            detached: false,
            tenant: None,
            serial: None,
            listener: None,
        };
        options.as_deref().unwrap_or(&NONE)
    }

    /// These options, with `base`'s in place of those that are not set.
    pub(crate) fn or(self, base: &TaskOptions) -> TaskOptions {
        TaskOptions {
            name: self.name.or_else(|| base.name.clone()),
            priority: self.priority.or(base.priority),
            timeout: self.timeout.or(base.timeout),
            deadline: self.deadline.or(base.deadline),
            detached: self.detached || base.detached,
            tenant: self.tenant.or_else(|| base.tenant.clone()),
            serial: self.serial.or_else(|| base.serial.clone()),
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
            .field("tenant", &self.tenant)
            .field("serial", &self.serial)
            .finish_non_exhaustive()
    }
}

/// The owner of a task that is part of something larger. `shutdown_now` does not hand such a task
/// back. It tells the listener, and then aborts the task.
pub(crate) trait AbortListener: Send + Sync {
    fn on_abort(&self, reason: AbortReason);
}
