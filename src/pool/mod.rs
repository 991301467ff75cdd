//! The handle to a pool: its sizes, its state and its metrics.

// The API documentation follows this order.
mod presets;

mod submit;
mod task_builder;

mod all;
mod builder;
mod hooks;
mod permit;
mod run;
mod shutdown;
mod tenants;

use std::fmt;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

#[cfg(feature = "prometheus")]
pub(crate) use self::all::all_executors;
pub use self::builder::Builder;
pub use self::permit::{Permit, Reserve};
pub use self::run::Run;
pub use self::shutdown::{ShutdownTimeout, Termination, TerminationTimeout};
pub use self::task_builder::TaskBuilder;

use self::all::Listing;
use crate::config::{Settings, State};
use crate::error::ConfigError;
use crate::executor::{Executor, Milestone, MilestoneWait, UserCode};
use crate::metrics::{Dump, Metrics};
use crate::raw_task::{PoolShard, TaskContext, TaskOptions};

/// A pool of threads for blocking work. Clones are cheap and share the pool.
///
/// Dropping the last clone is [`shutdown`](Pool::shutdown). In async code it never waits, and elsewhere
/// it [waits for the accepted work](crate::Builder::wait_at_exit). Lazy futures, permits
/// and task sets count as clones; task handles and [`Termination`](crate::Termination) do not.
///
/// ```
/// # use coremax::{Pool, Queue};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory, |_| true);
/// let pool = Pool::builder().name("db").max_threads(8).queue(Queue::Bounded(64)).build()?;
/// assert_eq!(pool.run(|| 6 * 7).await?, 42);
/// pool.shutdown().await;
/// # Ok(()) }
/// ```
///
/// Most programs need only [`run`](Pool::run), [`try_run`](Pool::try_run), [`enqueue`](Pool::enqueue),
/// [`lease`](Pool::lease) and [`stream`](Pool::stream). [Concepts](crate::manual::concepts) says how to
/// choose, and defines the words that these pages use.
#[derive(Clone)]
#[doc(alias = "ThreadPoolExecutor", alias = "ExecutorService")]
pub struct Pool {
    inner: Arc<PoolInner>,
    /// The options of a view, from `with`.
    pub(crate) options: TaskOptions,
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gauges = self.executor().gauges();
        f.debug_struct("Pool")
            .field("name", &self.name())
            .field("state", &self.state())
            .field("threads", &gauges.threads)
            .field("max_threads", &gauges.max_threads)
            .field("queued", &gauges.queued)
            .field("waiting_for_room", &gauges.waiting_for_room)
            .finish_non_exhaustive()
    }
}

// A panic cannot leave a pool half changed, because no user code runs under its locks (P3).
impl UnwindSafe for Pool {}
impl RefUnwindSafe for Pool {}

/// What the clones share. Tasks and threads hold the executor, but not this.
pub(crate) struct PoolInner {
    executor: Arc<Executor>,
    shards: Box<[Arc<PoolShard>]>,
    _listing: Listing,
}

impl Drop for PoolInner {
    fn drop(&mut self) {
        self.executor.shutdown(UserCode::OnThisThread);
        self.executor.wait_at_exit();
    }
}

/// # Views, settings and metrics
impl Pool {
    /// A view of this pool: a clone whose tasks have these options.
    ///
    /// They apply to every way of submitting: permits, `invoke_all`, task sets, leases, streams, periodic
    /// jobs and tower services. An option that is set later, on a view of this view or on one task,
    /// replaces that option alone.
    ///
    /// ```
    /// use std::time::Duration;
    /// use coremax::{Pool, TaskOptions};
    ///
    /// # #[tokio::main] async fn main() {
    /// let db = Pool::fixed(4).with(TaskOptions::new().timeout(Duration::from_secs(5)));
    /// // These tasks have both the name and the timeout.
    /// let exports = db.with(TaskOptions::new().name("export"));
    /// assert_eq!(exports.invoke_all([|| (); 3]).await.len(), 3);
    /// # }
    /// ```
    #[must_use = "this returns a view, and does not change the pool"]
    pub fn with(&self, options: TaskOptions) -> Pool {
        Pool {
            inner: Arc::clone(&self.inner),
            options: options.or(&self.options),
        }
    }

    /// Resolves at a moment when nothing is queued, waiting for room or running. Scheduled tasks
    /// that are not yet due do not count. The pool stays open.
    ///
    /// A task that waits for its own pool to be idle waits for ever.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// let pool = coremax::Pool::fixed(2);
    /// (0..10).for_each(|n| _ = pool.enqueue(move || println!("saved {n}")));
    /// pool.idle().await;
    /// assert_eq!(pool.metrics().succeeded(), 10);
    /// # }
    /// ```
    pub fn idle(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        MilestoneWait::new(self.executor(), Milestone::Idle)
    }

    /// The name given to [`Builder::name`](crate::Builder::name).
    pub fn name(&self) -> &str {
        &self.executor().name
    }

    /// Where the pool is in its life.
    pub fn state(&self) -> State {
        self.executor().state()
    }

    /// Whether the pool has stopped accepting tasks.
    pub fn is_shutdown(&self) -> bool {
        self.state() > State::Running
    }

    /// Whether every thread is gone; see [`await_termination`](Pool::await_termination).
    pub fn is_terminated(&self) -> bool {
        self.state() == State::Terminated
    }

    /// Sets both sizes in one validated step, or neither.
    ///
    /// Workers above the new maximum leave as soon as they are free. Workers start for a backlog:
    /// up to `core`, or up to `max` under [`Growth::ThreadsFirst`](crate::Growth::ThreadsFirst).
    ///
    /// ```
    /// let pool = coremax::Pool::fixed(2);
    /// pool.resize(4, 16)?;
    /// assert!(pool.resize(8, 4).is_err());
    /// assert_eq!(pool.metrics().max_threads(), 16);
    /// # Ok::<(), coremax::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If [`Builder::build`] would refuse these sizes, or the pool cannot be resized.
    #[doc(alias = "setCorePoolSize", alias = "setMaximumPoolSize")]
    pub fn resize(&self, core: usize, max: usize) -> Result<(), ConfigError> {
        if self.executor().config.fixed_size {
            return Err(ConfigError::fixed_size(self.name()));
        }
        self.reconfigure(&Settings {
            core_threads: Some(core),
            max_threads: Some(max),
            ..Settings::default()
        })
    }

    /// The present settings. `rejection` is `None` if a `rejection_with` hook chooses the policy,
    /// and giving this value back to `reconfigure` puts that hook in charge again. `max_queue_wait` is
    /// `Duration::MAX` if there is no limit.
    pub fn settings(&self) -> Settings {
        self.executor().settings()
    }

    /// Changes the settings that are not `None`: all of them, or none if the result is invalid.
    ///
    /// A smaller queue drops no task, and a larger one lets waiters in at once. Sizes change as with
    /// [`resize`](Pool::resize). A new `max_queue_wait` also applies to the tasks that are waiting.
    ///
    /// ```
    /// use coremax::{Pool, Queue, Settings};
    ///
    /// let pool = Pool::fixed(4);
    /// let mut change = Settings::default();
    /// change.queue = Some(Queue::Bounded(100));
    /// pool.reconfigure(&change)?;
    /// # Ok::<(), coremax::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`]; also a different `order` or `thread_priority`, or other sizes for
    /// a pool that cannot be resized.
    pub fn reconfigure(&self, settings: &Settings) -> Result<(), ConfigError> {
        self.executor().reconfigure(settings)
    }

    /// Changes the keep-alive, also for the workers that are idle now.
    #[doc(alias = "setKeepAliveTime")]
    pub fn set_keep_alive(&self, keep_alive: Duration) {
        // Every keep-alive is valid.
        let _ = self.reconfigure(&Settings {
            keep_alive: Some(keep_alive),
            ..Settings::default()
        });
    }

    /// Starts the missing core threads and says how many. After an error, those started stay.
    ///
    /// # Errors
    ///
    /// If the system refuses a thread.
    #[doc(alias = "prestartAllCoreThreads")]
    pub fn prestart_all(&self) -> io::Result<usize> {
        self.executor().prestart()
    }

    /// A snapshot of the pool's metrics. Its cost grows with the number of workers.
    ///
    /// ```
    /// # use coremax::{Pool};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = Pool::fixed(2);
    /// println!("{} tasks are queued", pool.metrics().queued());
    /// # Ok(()) }
    /// ```
    pub fn metrics(&self) -> Metrics {
        self.executor().metrics()
    }

    /// What runs and what waits, like a thread dump in Java.
    ///
    /// It holds the pool's lock for no longer with a million tasks than with a thousand, because it
    /// reads the queue in short steps. So it may miss a task that moves meanwhile.
    ///
    /// ```
    /// let pool = coremax::Pool::fixed(2);
    /// println!("{}", pool.dump());
    /// ```
    #[doc(alias = "jstack")]
    pub fn dump(&self) -> Dump {
        self.executor().dump()
    }

    pub(crate) fn new(executor: Arc<Executor>) -> Pool {
        Pool::from_inner(Arc::new_cyclic(|clones| PoolInner {
            _listing: Listing::new(clones, &executor),
            shards: executor.shards(),
            executor,
        }))
    }

    pub(crate) fn from_inner(inner: Arc<PoolInner>) -> Pool {
        let options = TaskOptions::new();
        Pool { inner, options }
    }

    pub(crate) fn executor(&self) -> &Arc<Executor> {
        &self.inner.executor
    }

    /// Has a strong count for as long as any clone of the pool lives.
    pub(crate) fn downgrade(&self) -> Weak<PoolInner> {
        Arc::downgrade(&self.inner)
    }

    /// The calling thread's context, for a task that has this view's options.
    pub(crate) fn current_context(&self) -> TaskContext {
        self.executor().current_context(&self.options)
    }

    /// The calling thread's shard of the pool.
    #[inline]
    pub(crate) fn shard(&self) -> Arc<PoolShard> {
        static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS_SEEN.fetch_add(1, Relaxed));

        let shards = &self.inner.shards;
        Arc::clone(&shards[THREAD.with(|thread| *thread) & (shards.len() - 1)])
    }
}
