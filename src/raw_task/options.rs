//! Settings of a single task.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::header::Header;
use crate::config::Key;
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
    // Each part is allocated when it is first set, and shared until it is changed. So a task pays
    // only for the part that it uses, and the tasks of a view allocate neither.
    settings: Option<Arc<TaskSettings>>,
    keys: Option<Arc<Keys>>,
}

impl fmt::Debug for TaskOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = self.settings().cloned().unwrap_or_default();
        f.debug_struct("TaskOptions")
            .field("name", &settings.name)
            .field("priority", &settings.priority)
            .field("timeout", &settings.timeout)
            .field("has_deadline", &settings.deadline.is_some())
            .field("max_queue_wait", &settings.max_queue_wait)
            .field("detached", &settings.detached)
            .field("tenant", &self.tenant_key())
            .field("serial", &self.serial_key())
            .finish()
    }
}

/// Every option but the keys.
#[derive(Clone, Default)]
pub(crate) struct TaskSettings {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) priority: Option<i32>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) max_queue_wait: Option<Duration>,
    pub(crate) detached: bool,
    /// Whether a permit is a tower service's, which may hold one with no request in sight.
    pub(crate) is_service: bool,
    /// Whether the task is a batch, whose items hold up the exit in its place.
    pub(crate) is_batch: bool,
    pub(crate) job: Option<Arc<dyn JobListener>>,
}

#[derive(Clone, Default)]
struct Keys {
    tenant: Option<Key>,
    serial: Option<Key>,
}

impl TaskOptions {
    /// Options that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// A name for hooks, metrics and logs.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.settings_mut().name = Some(name.into());
        self
    }

    /// A higher priority starts first. Tasks of one priority keep the pool's [`Order`](crate::Order).
    /// Default 0.
    #[doc(alias = "PriorityBlockingQueue")]
    pub fn priority(mut self, priority: i32) -> Self {
        self.settings_mut().priority = Some(priority);
        self
    }

    /// Cancels a task this long after its submission, waiting included. Its handle then reports
    /// `TimedOut`, even when every worker is stuck.
    ///
    /// For a scheduled task or a periodic run, the time counts from when it is due. For the tasks of
    /// `invoke_all` and `invoke_any`, it counts from their first poll. It does not limit the wait for a permit.
    pub fn timeout(mut self, d: Duration) -> Self {
        self.settings_mut().timeout = Some(d);
        self
    }

    /// Like [`timeout`](Self::timeout), at a fixed time. If both are set, the earlier counts. It
    /// ends a periodic job for good.
    pub fn deadline(mut self, at: Instant) -> Self {
        self.settings_mut().deadline = Some(at.into());
        self
    }

    /// Ends a task as `TimedOut` if it has not started this long after its submission. It replaces
    /// the [pool's limit](crate::Builder::max_queue_wait), and unlike that it also applies to
    /// [`enqueue`](crate::Pool::enqueue). `Duration::MAX` is no limit.
    ///
    /// ```
    /// use std::time::Duration;
    /// use coremax::{Pool, TaskOptions};
    ///
    /// let pool = Pool::builder().max_queue_wait(Duration::from_millis(100)).build()?;
    /// let reports = pool.with(TaskOptions::new().max_queue_wait(Duration::from_secs(5)));
    /// # Ok::<(), coremax::ConfigError>(())
    /// ```
    pub fn max_queue_wait(mut self, limit: Duration) -> Self {
        self.settings_mut().max_queue_wait = Some(limit);
        self
    }

    /// A task takes no span and no task-locals from its submitter. It keeps the runtime and the
    /// dispatcher. Use this for background work that should not keep a request's span open.
    pub fn detached(mut self) -> Self {
        self.settings_mut().detached = true;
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
        self.keys_mut().tenant = Some(key.into());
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
        self.keys_mut().serial = Some(key.into());
        self
    }

    /// The options for the batches of a view. Its time limits are for the items.
    pub(crate) fn for_batches(mut self) -> Self {
        let settings = self.settings_mut();
        settings.timeout = None;
        settings.deadline = None;
        settings.max_queue_wait = None;
        settings.detached = true;
        settings.is_batch = true;
        self
    }

    /// The earlier of the timeout and the deadline of work that is ready at that time, or `NEVER`.
    #[inline]
    pub(crate) fn expires_at(&self, ready_at: Timestamp) -> Timestamp {
        let Some(settings) = self.settings() else {
            return Timestamp::NEVER;
        };
        let timeout = settings.timeout.map(|limit| ready_at.plus(limit));
        let limits = timeout.into_iter().chain(settings.deadline);
        limits.fold(Timestamp::NEVER, Timestamp::min)
    }

    pub(crate) fn priority_or_default(&self) -> i32 {
        self.settings().and_then(|set| set.priority).unwrap_or(0)
    }

    pub(crate) fn own_max_queue_wait(&self) -> Option<Duration> {
        self.settings()?.max_queue_wait
    }

    /// Whether a task has a tenant or a serial key.
    pub(crate) fn has_tenant_or_key(&self) -> bool {
        self.keys.is_some()
    }

    pub(crate) fn tenant_key(&self) -> Option<&Key> {
        self.keys.as_ref()?.tenant.as_ref()
    }

    pub(crate) fn serial_key(&self) -> Option<&Key> {
        self.keys.as_ref()?.serial.as_ref()
    }

    /// `None` if none of them is set.
    pub(crate) fn settings(&self) -> Option<&TaskSettings> {
        self.settings.as_deref()
    }

    pub(crate) fn settings_mut(&mut self) -> &mut TaskSettings {
        Arc::make_mut(self.settings.get_or_insert_default())
    }

    fn keys_mut(&mut self) -> &mut Keys {
        Arc::make_mut(self.keys.get_or_insert_default())
    }

    /// These options, with `base`'s in place of those that are not set.
    pub(crate) fn or(self, base: &TaskOptions) -> TaskOptions {
        TaskOptions {
            settings: merge(self.settings, &base.settings, TaskSettings::fill_from),
            keys: merge(self.keys, &base.keys, Keys::fill_from),
        }
    }
}

fn merge<T: Clone>(
    own: Option<Arc<T>>,
    base: &Option<Arc<T>>,
    fill_from: fn(&mut T, &T),
) -> Option<Arc<T>> {
    let Some(mut own) = own else {
        return base.clone();
    };
    if let Some(base) = base {
        fill_from(Arc::make_mut(&mut own), base);
    }
    Some(own)
}

impl TaskSettings {
    fn fill_from(&mut self, base: &TaskSettings) {
        self.name = self.name.take().or_else(|| base.name.clone());
        self.priority = self.priority.or(base.priority);
        self.timeout = self.timeout.or(base.timeout);
        self.deadline = self.deadline.or(base.deadline);
        self.max_queue_wait = self.max_queue_wait.or(base.max_queue_wait);
        self.detached |= base.detached;
    }
}

impl Keys {
    fn fill_from(&mut self, base: &Keys) {
        self.tenant = self.tenant.take().or_else(|| base.tenant.clone());
        self.serial = self.serial.take().or_else(|| base.serial.clone());
    }
}

/// A periodic job, as one of its runs sees it.
pub(crate) trait JobListener: Send + Sync {
    /// `shutdown_now` calls this and then aborts the run, instead of handing the run back.
    fn interrupt(&self, reason: AbortReason);

    /// Called once a run has stopped, whether or not it ran. Its worker is free by then (P5).
    fn on_end(&self, run: &Header);
}
