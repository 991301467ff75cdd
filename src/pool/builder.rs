//! Making a pool.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use crate::config::{
    Growth, Order, Queue, RejectionPolicy, Settings, TenantLimits, ThreadPriority, check_limits,
};
use crate::error::{ConfigError, Rejected};
use crate::executor::{Backend, Executor, Parts, ThreadBackend};
use crate::util::sync::thread;

/// The same as the limit of tokio's blocking pool.
const AUTO_MAX_THREADS: usize = 512;

/// The maximum of a pool that is given no size. It is plenty for everyday waiting, and below the 100
/// connections that PostgreSQL allows by default.
const DEFAULT_MAX_THREADS: usize = 64;

/// Configures a [`Pool`]. Hooks add up and run in the order given; a panic in one is logged.
///
/// ```
/// use std::time::Duration;
/// use coremax::{Growth, Pool, Queue};
///
/// let pool = Pool::builder()
///     .name("db")
///     .core_threads(2)
///     .max_threads(8)
///     .keep_alive(Duration::from_secs(30))
///     .queue(Queue::Bounded(64))
///     .growth(Growth::ThreadsFirst)
///     .build()?;
/// # Ok::<(), coremax::ConfigError>(())
/// ```
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder {
    core: Option<usize>,
    max: Option<usize>,
    growth: Option<Growth>,
    /// Its sizes and growth are filled in from the three above, whose defaults depend on the rest.
    pub(crate) parts: Parts,
}

impl Default for Builder {
    fn default() -> Self {
        Builder {
            core: None,
            max: None,
            growth: None,
            parts: Parts::new(),
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (core, max) = self.sizes();
        f.debug_struct("Builder")
            .field("name", &self.parts.name)
            .field("core_threads", &core)
            .field("max_threads", &max)
            .finish_non_exhaustive()
    }
}

impl Builder {
    /// The name in errors, events and metrics. Threads are named `<name>-<n>`, from 1.
    /// Default `coremax`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.parts.name = name.into().into();
        self
    }

    /// How many workers stay when there is no work. They start on demand.
    /// Default: the number of CPUs, or the maximum if that is smaller.
    #[doc(alias = "corePoolSize")]
    pub fn core_threads(mut self, n: usize) -> Self {
        self.core = Some(n);
        self
    }

    /// The most workers. If each holds a connection, set this to what the server allows.
    ///
    /// A pool that is given no size and no growth, at normal priority, has [`Growth::Auto`] from one
    /// thread per CPU up to 64, or up to the number of CPUs if that is more. If you set `Growth::Auto`
    /// yourself, the default is 512. Otherwise it is the core size (at least 1) if that is set, or else
    /// the number of CPUs.
    ///
    /// ```
    /// use coremax::{Growth, Pool};
    ///
    /// assert_eq!(Pool::builder().build()?.settings().growth, Some(Growth::Auto));
    /// assert_eq!(Pool::builder().max_threads(8).build()?.metrics().thread_limit(), 8);
    /// # Ok::<(), coremax::ConfigError>(())
    /// ```
    #[doc(alias = "maximumPoolSize", alias = "max_blocking_threads")]
    pub fn max_threads(mut self, n: usize) -> Self {
        self.max = Some(n);
        self
    }

    /// How long a worker beyond the core size stays without work. Default 60 seconds.
    pub fn keep_alive(mut self, d: Duration) -> Self {
        self.parts.limits.keep_alive = d;
        self
    }

    /// Whether the keep-alive applies to core workers too. Default false.
    #[doc(alias = "allowCoreThreadTimeOut")]
    pub fn allow_core_timeout(mut self, yes: bool) -> Self {
        self.parts.limits.core_timeout = yes;
        self
    }

    /// How many tasks may wait for a worker. Default [`Queue::Unbounded`].
    pub fn queue(mut self, queue: Queue) -> Self {
        self.parts.limits.queue = queue;
        self
    }

    /// The order in which queued tasks start, and in which callers that wait for room are served.
    /// Default [`Order::Fifo`].
    pub fn order(mut self, order: Order) -> Self {
        self.parts.config.order = order;
        self
    }

    /// When to go beyond the core size. The default is [`Growth::Auto`] for a pool that is given no
    /// size, at normal priority. It is the JDK's [`Growth::QueueFirst`] if
    /// [`core_threads`](Self::core_threads) is set and the queue is not unbounded. Otherwise it is
    /// [`Growth::ThreadsFirst`].
    pub fn growth(mut self, growth: Growth) -> Self {
        self.growth = Some(growth);
        self
    }

    /// What `submit` and `execute` do on a full pool. Default [`RejectionPolicy::Abort`].
    pub fn rejection(mut self, policy: RejectionPolicy) -> Self {
        self.parts.limits.rejection = Some(policy);
        self
    }

    /// Chooses a policy for each refusal, in place of [`rejection`](Self::rejection).
    /// If `f` panics, the task is refused.
    pub fn rejection_with(
        mut self,
        f: impl Fn(&Rejected) -> RejectionPolicy + Send + Sync + 'static,
    ) -> Self {
        self.parts.limits.rejection = None;
        self.parts.hooks.choose_policy = Some(Box::new(f));
        self
    }

    /// How many may wait for room; the next is refused as `Full`. Default 1,048,576.
    /// A tenant may take a place only while it holds fewer than are free.
    pub fn max_waiters(mut self, n: usize) -> Self {
        self.parts.limits.max_waiters = n;
        self
    }

    /// Ends a task as `TimedOut` if it has not started this long after its submission, or after
    /// coming due. That happens even while every worker is stuck. Default: no limit.
    ///
    /// It does not limit running time, or the wait for a permit. A periodic job loses only that run.
    /// Tasks from [`Pool::enqueue`] must not be lost, so only a
    /// [limit of their own](crate::TaskOptions::max_queue_wait) ends them.
    ///
    /// With zero, a task runs only if there is a worker for it when it is submitted. Scheduled tasks
    /// then have no limit.
    pub fn max_queue_wait(mut self, d: Duration) -> Self {
        self.parts.max_queue_wait = d;
        self
    }

    /// Sets each of the `settings` that is not `None`, as its own method would.
    pub fn settings(mut self, settings: &Settings) -> Self {
        settings.apply_to(&mut self.parts.limits);
        self.core = settings.core_threads.or(self.core);
        self.max = settings.max_threads.or(self.max);
        self.growth = settings.growth.or(self.growth);
        let config = &mut self.parts.config;
        config.order = settings.order.unwrap_or(config.order);
        config.thread_priority = settings.thread_priority.unwrap_or(config.thread_priority);
        self.parts.spin = settings.spin.unwrap_or(self.parts.spin);
        self.parts.max_queue_wait = settings.max_queue_wait.unwrap_or(self.parts.max_queue_wait);
        self
    }

    /// The limits of every [tenant](crate::TaskOptions::tenant) that has none of its own. Tasks with
    /// no tenant get this weight, but not these caps. Default [`TenantLimits::new`].
    pub fn tenant_defaults(mut self, limits: TenantLimits) -> Self {
        self.parts.config.tenant_defaults = limits;
        self
    }

    /// The size of each worker's stack. Default: the standard library's.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.parts.stack_size = Some(bytes);
        self
    }

    /// How the workers share the CPUs with other threads. Default [`ThreadPriority::Normal`].
    ///
    /// Use `Low` for work that computes, so that the runtime answers other requests first. Do not
    /// use it for tasks that hold a lock which async code needs, since a low thread may be kept off
    /// the CPU for a long time.
    ///
    /// Only the threads that run tasks are low. The pool's timer and helpers are not, and nor is a
    /// thread of any pool that starts because a low task submitted to it. For that, the process has
    /// one more thread while it has low workers, and [`thread_factory`](Self::thread_factory) may be
    /// called there. Any other thread that a low task starts is low too, also one of tokio's.
    ///
    /// ```
    /// use coremax::{Pool, Queue, ThreadPriority};
    ///
    /// let hashing = Pool::builder().thread_priority(ThreadPriority::Low).queue(Queue::Bounded(32));
    /// # hashing.build().unwrap();
    /// ```
    pub fn thread_priority(mut self, priority: ThreadPriority) -> Self {
        self.parts.config.thread_priority = priority;
        self
    }

    /// Starts the worker threads. `f` is given a builder with the name and stack size set, and
    /// must start a thread that calls the closure. An error or a panic counts as a refused thread.
    #[doc(alias = "ThreadFactory")]
    pub fn thread_factory(
        mut self,
        f: impl Fn(thread::Builder, Box<dyn FnOnce() + Send>) -> io::Result<thread::JoinHandle<()>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.parts.thread_factory = Some(Arc::new(f));
        self
    }

    /// Whether the end of the program waits for accepted work. Default true.
    ///
    /// It covers the tasks that outlive their caller, running or not, until they end or are cancelled
    /// or time out. Those are the tasks of [`enqueue`](Pool::enqueue), [`submit`](Pool::submit),
    /// [`try_submit`](Pool::try_submit), [`execute`](Pool::execute) and permits, and the items of
    /// [`Batcher::enqueue`](crate::Batcher::enqueue). Scheduled tasks and
    /// periodic jobs do not count.
    ///
    /// - Dropping a tokio runtime waits for those that were submitted from it, and for no others.
    ///   `Runtime::shutdown_timeout` and `shutdown_background` keep their meaning.
    /// - Dropping the pool's last clone waits for those that were submitted outside any runtime. That
    ///   drop never waits inside a runtime, on one of the pool's own threads, or during a panic.
    /// - [`shutdown_now`](Pool::shutdown_now), and the deadline of
    ///   [`shutdown_timeout`](Pool::shutdown_timeout), end the wait. `process::exit` waits for nothing.
    ///
    /// ```
    /// use std::sync::mpsc;
    ///
    /// let (write, written) = mpsc::channel();
    /// let (runtime, pool) = (tokio::runtime::Runtime::new()?, coremax::Pool::fixed(1));
    /// runtime.block_on(async { _ = pool.enqueue(move || write.send("saved")) });
    /// drop(runtime); // The end of `#[tokio::main]` does this.
    /// assert_eq!(written.try_recv(), Ok("saved"));
    ///
    /// // A task of this pool may be cut off.
    /// let cache_warmer = coremax::Pool::builder().wait_at_exit(false).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_at_exit(mut self, yes: bool) -> Self {
        self.parts.config.wait_at_exit = yes;
        self
    }

    /// Whether tokio's paused clock stands still while a test waits for this pool. Default true.
    ///
    /// A task holds its submitter's clock while it waits or runs, as with tokio's `spawn_blocking`. A
    /// lease or a stream holds it only while it is awaited, and a scheduled task does not. This costs
    /// nothing while the clock is not paused, and keeps one of tokio's threads while it is. It never
    /// delays dropping the runtime.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// // In a test of a timeout, let the clock jump.
    /// let pool = coremax::Pool::builder().hold_paused_clock(false).build()?;
    /// let stuck = pool.run(coremax::cancellable(|token| token.sleep(Duration::MAX)));
    /// assert!(tokio::time::timeout(Duration::from_secs(30), stuck).await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn hold_paused_clock(mut self, yes: bool) -> Self {
        self.parts.config.hold_paused_clock = yes;
        self
    }

    /// Whether threads may watch for what they need for a moment before they park. Default true.
    ///
    /// Parking and waking cost more than a short task does. So while tasks come quickly, an idle
    /// worker spins for up to 40 µs, and so does the thread of a lease or a stream. A caller does
    /// too; see [`spin_in_poll`](Self::spin_in_poll). A spinning worker yields the CPU between
    /// looks, and all of this stops by itself while the CPUs are full.
    ///
    /// With `false`, no caller, worker, lease or stream of this pool ever spins or yields.
    ///
    /// ```
    /// let frugal = coremax::Pool::builder().spin(false).build()?;
    /// assert_eq!(frugal.settings().spin, Some(false));
    /// # Ok::<(), coremax::ConfigError>(())
    /// ```
    pub fn spin(mut self, yes: bool) -> Self {
        self.parts.spin = yes;
        self
    }

    /// Whether a caller that awaits a short task keeps its runtime awake for it. Default true.
    ///
    /// That is cheaper than parking a tokio worker and waking it again. For up to 40 µs, the future
    /// asks to be polled again, as `tokio::task::yield_now` does, and the runtime runs its other tasks
    /// and its I/O in between. On a runtime with several workers, each of those polls also waits for 3 µs,
    /// if its thread has only one or two callers.
    ///
    /// It happens only on a lightly loaded pool whose tasks are short and come in quick succession, never
    /// on a single CPU, and more rarely after several misses. Leases and streams wait in the same way.
    ///
    /// If recent tasks were long, a submitter instead yields the CPU once, so that an idle worker can
    /// start. All of this rests while the CPUs are full.
    pub fn spin_in_poll(mut self, yes: bool) -> Self {
        self.parts.config.spin_in_poll = yes;
        self
    }

    /// Whether `shutdown` also finishes the work that is on its way in. Default false, as in the JDK.
    ///
    /// Callers that were already waiting for room keep their places, permits stay valid, and a group
    /// that has begun submits the rest of its tasks. The pool's running tasks may still submit in
    /// every way, and not only with `enqueue`.
    /// Termination waits for all of that. Any other submission is refused.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = coremax::Pool::builder().drain_on_shutdown(true).build()?;
    /// let inner = pool.clone();
    /// pool.enqueue(move || inner.execute(|| println!("the second step is not refused")));
    /// pool.shutdown().await;
    /// assert_eq!(pool.metrics().succeeded(), 2);
    /// # Ok(()) }
    /// ```
    pub fn drain_on_shutdown(mut self, yes: bool) -> Self {
        self.parts.config.drain_on_shutdown = yes;
        self
    }

    /// Whether scheduled tasks still run at their times after `shutdown`, which then waits for
    /// them. Default false: those not yet due resolve with `Shutdown`.
    #[doc(alias = "setExecuteExistingDelayedTasksAfterShutdownPolicy")]
    pub fn run_delayed_after_shutdown(mut self, yes: bool) -> Self {
        self.parts.config.delayed_after_shutdown = yes;
        self
    }

    /// Whether periodic jobs go on after `shutdown`, until they stop or are cancelled.
    /// Default false: they resolve with `Shutdown`, and a run that is due does not start.
    #[doc(alias = "setContinueExistingPeriodicTasksAfterShutdownPolicy")]
    pub fn run_periodic_after_shutdown(mut self, yes: bool) -> Self {
        self.parts.config.periodic_after_shutdown = yes;
        self
    }

    /// Makes the pool. No thread starts until there is work.
    ///
    /// # Errors
    ///
    /// A maximum of 0 or above [`MAX_THREADS`](crate::MAX_THREADS); a core size above the maximum; a maximum that can
    /// never be reached; `DiscardOldest` with no queue; a NUL in the name.
    pub fn build(self) -> Result<Pool, ConfigError> {
        self.build_executor(Box::new(ThreadBackend)).map(Pool::new)
    }

    #[track_caller]
    pub(crate) fn build_preset(self) -> Pool {
        match self.build() {
            Ok(pool) => pool,
            Err(error) => panic!("{error}"),
        }
    }

    /// Whether the default growth is `Auto`. A low priority is for computing, which needs no more
    /// threads than CPUs.
    fn sizes_itself(&self) -> bool {
        self.core.is_none()
            && self.max.is_none()
            && self.parts.config.thread_priority == ThreadPriority::Normal
    }

    /// The core and maximum sizes, with the defaults filled in.
    pub(crate) fn sizes(&self) -> (usize, usize) {
        let cpus = self.parts.config.cpus.0;
        let default_max = match self.growth {
            Some(Growth::Auto) => self.core.unwrap_or(0).max(AUTO_MAX_THREADS),
            None if self.sizes_itself() => cpus.max(DEFAULT_MAX_THREADS),
            _ => self.core.map_or(cpus, |core| core.max(1)),
        };
        let max = self.max.unwrap_or(default_max);
        (self.core.unwrap_or(max.min(cpus)), max)
    }

    /// Gives the pool exactly `threads` workers, for good.
    pub(crate) fn fix_size(mut self, threads: usize) -> Self {
        self.parts.config.fixed_size = true;
        self.parts.limits.core_timeout = false;
        self.core_threads(threads).max_threads(threads)
    }

    pub(crate) fn build_executor(
        mut self,
        backend: Box<dyn Backend>,
    ) -> Result<Arc<Executor>, ConfigError> {
        let name = Arc::clone(&self.parts.name);
        let sizes = self.sizes();
        let sizes_itself = self.sizes_itself();
        let limits = &mut self.parts.limits;
        (limits.core, limits.max) = sizes;
        limits.has_own_core = self.core.is_some();
        let follows_the_jdk = self.core.is_some() && limits.queue != Queue::Unbounded;
        limits.growth = match self.growth {
            Some(growth) => growth,
            None if sizes_itself => Growth::Auto,
            None if follows_the_jdk => Growth::QueueFirst,
            None => Growth::ThreadsFirst,
        };
        if name.contains('\0') {
            let message = "the name has a NUL byte, which thread names cannot hold; remove it";
            return Err(ConfigError::new(&name, message));
        }
        check_limits(&name, limits)?;
        Ok(Executor::new(self.parts, backend))
    }
}
