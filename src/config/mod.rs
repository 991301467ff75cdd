//! The plain data that describes a pool.

mod cpus;
mod key;
mod limits;
mod settings;
mod tenant_limits;

use std::fmt;
use std::time::Duration;

pub(crate) use self::cpus::Cpus;
pub use self::key::Key;
pub(crate) use self::key::KeyMap;
pub(crate) use self::limits::{Limits, check_limits};
pub use self::settings::Settings;
pub use self::tenant_limits::TenantLimits;

/// The most threads that one pool may run. A larger size is a [`ConfigError`](crate::ConfigError).
///
/// A thread takes four memory mappings, and Linux gives a process 65,530 by default.
pub const MAX_THREADS: usize = 10_000;

/// The default of `warn_when_stalled`. By then a caller has noticed, and most have not yet given up.
const STALL_LIMIT: Duration = Duration::from_secs(5);

/// Where a pool is in its life. It only moves forward.
///
/// ```
/// # use coremax::{State, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// assert_eq!(pool.state(), State::Running);
/// pool.shutdown().await;
/// assert_eq!(pool.state(), State::Terminated);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum State {
    /// Accepting and running tasks.
    Running,
    /// Refusing new tasks and finishing the accepted ones.
    Shutdown,
    /// Refusing new tasks; the running ones are cancelled and the queue has been handed back.
    Stop,
    /// No task is left. Threads are being joined and `on_terminated` is being run.
    Tidying,
    /// Every thread is gone.
    Terminated,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            State::Running => "running",
            State::Shutdown => "shutdown",
            State::Stop => "stop",
            State::Tidying => "tidying",
            State::Terminated => "terminated",
        })
    }
}

/// How many tasks may wait for a worker.
///
/// ```
/// # use coremax::{Pool, Queue};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = Pool::builder().queue(Queue::Bounded(64)).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Queue {
    /// Any number, so the pool is never full.
    #[doc(alias = "LinkedBlockingQueue")]
    #[default]
    Unbounded,
    /// At most this many. `Bounded(0)` is `Rendezvous`.
    #[doc(alias = "ArrayBlockingQueue")]
    Bounded(usize),
    /// None: a task needs an idle worker or a new thread.
    #[doc(alias = "SynchronousQueue")]
    Rendezvous,
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self {
            Queue::Unbounded => "unbounded",
            Queue::Rendezvous => "rendezvous",
            Queue::Bounded(slots) => &format!("bounded({slots})"),
        };
        f.pad(words)
    }
}

impl Queue {
    pub(crate) fn capacity(self) -> usize {
        match self {
            Queue::Unbounded => usize::MAX,
            Queue::Bounded(capacity) => capacity,
            Queue::Rendezvous => 0,
        }
    }
}

/// The order in which queued tasks of one [priority](crate::TaskOptions::priority) start. A higher
/// priority starts first under every order.
///
/// ```
/// # use coremax::{Order, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = Pool::builder().order(Order::Adaptive).build()?;
/// pool.task(|| println!("urgent")).priority(10).run().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Order {
    /// First in, first out.
    #[default]
    Fifo,
    /// Oldest first, but newest first while callers keep giving up: by a timeout, a cancel or a
    /// dropped future.
    ///
    /// Under overload, first in, first out starts every task just as its caller gives up. This
    /// order keeps answering the recent callers in time, and turns back as soon as the pool is catching
    /// up. Callers that wait for room follow it too.
    /// A long queue alone does not turn it, and nor does
    /// [`max_queue_wait`](crate::Builder::max_queue_wait). Tasks with no time limit or with a busy
    /// serial key still get turns. A keyed task that can no longer finish in time fails as `TimedOut` a
    /// little early, so that the next one can succeed.
    ///
    /// ```
    /// use std::time::Duration;
    /// use coremax::{Order, Pool, TaskOptions};
    ///
    /// let pool = Pool::builder().order(Order::Adaptive).build()?;
    /// let requests = pool.with(TaskOptions::new().timeout(Duration::from_secs(5)));
    /// # Ok::<(), coremax::ConfigError>(())
    /// ```
    Adaptive,
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Order::Fifo => "fifo",
            Order::Adaptive => "adaptive",
        })
    }
}

/// When a pool starts threads beyond its core size.
///
/// ```
/// # use coremax::{Growth, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = Pool::builder().growth(Growth::Auto).max_threads(32).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Growth {
    /// As in the JDK: core thread, queue, extra thread, reject.
    QueueFirst,
    /// As in Tomcat: core thread, idle worker, extra thread, queue, reject.
    #[default]
    ThreadsFirst,
    /// Beyond the core size, the pool adds threads while tasks wait and a CPU is unused. It gives back
    /// those that only crowd the CPUs, or that lower its throughput. If tasks are queued and none has
    /// finished for a while it adds threads anyway, so tasks that wait for each other never deadlock
    /// below the maximum. See [sizing](crate::manual::sizing).
    Auto,
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Growth::QueueFirst => "queue_first",
            Growth::ThreadsFirst => "threads_first",
            Growth::Auto => "auto",
        })
    }
}

/// What [`submit`](crate::Pool::submit) and [`execute`](crate::Pool::execute) do on a full pool.
///
/// A pool that is shut down, or cannot start a thread, refuses whatever its policy.
///
/// ```
/// # use coremax::{Pool, Queue, RejectionPolicy};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let builder = Pool::builder().queue(Queue::Bounded(64));
/// let pool = builder.rejection(RejectionPolicy::DiscardOldest).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "RejectedExecutionHandler")]
pub enum RejectionPolicy {
    /// Refuses the task.
    #[default]
    Abort,
    /// Runs the task on the submitting thread. From async code, this stalls the executor.
    CallerRuns,
    /// Drops the task. Its handle reports `Discarded`.
    Discard,
    /// Evicts the longest-waiting task of the lowest priority, or drops the newcomer if there is
    /// none or it ranks below them all. The loser's handle reports `Discarded`.
    DiscardOldest,
    /// Gives the task a thread of its own, beyond the maximum but within [`MAX_THREADS`].
    /// Termination waits for that thread.
    NewThread,
    /// Lets the task wait this long for room, then refuses it. The caller does not block.
    Wait(Duration),
}

impl fmt::Display for RejectionPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self {
            RejectionPolicy::Abort => "abort",
            RejectionPolicy::CallerRuns => "caller_runs",
            RejectionPolicy::Discard => "discard",
            RejectionPolicy::DiscardOldest => "discard_oldest",
            RejectionPolicy::NewThread => "new_thread",
            RejectionPolicy::Wait(limit) => &format!("wait({limit:?})"),
        };
        f.pad(words)
    }
}

/// How a pool's workers share the CPUs with the program's other threads; see
/// [`Builder::thread_priority`](crate::Builder::thread_priority).
///
/// ```
/// # use coremax::{Pool, ThreadPriority};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let hashing = Pool::builder().thread_priority(ThreadPriority::Low).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ThreadPriority {
    /// The same as the process's main thread.
    #[default]
    Normal,
    /// The workers give way to the runtime's threads, and still use all the CPU time that is left.
    ///
    /// On Linux and Android this is 10 nice levels down, and needs no privilege. On other systems,
    /// or if the system refuses, the pool works as usual and logs one warning.
    Low,
}

impl fmt::Display for ThreadPriority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            ThreadPriority::Normal => "normal",
            ThreadPriority::Low => "low",
        })
    }
}

/// The settings that never change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub(crate) order: Order,
    pub(crate) tenant_defaults: TenantLimits,
    pub(crate) fixed_size: bool,
    pub(crate) cpus: Cpus,
    pub(crate) spin_in_poll: bool,
    pub(crate) thread_priority: ThreadPriority,

    pub(crate) report_interval: Option<Duration>,
    pub(crate) warn_when_stalled: Duration,
    pub(crate) delayed_after_shutdown: bool,
    pub(crate) periodic_after_shutdown: bool,
    pub(crate) drain_on_shutdown: bool,
    pub(crate) wait_at_exit: bool,
    pub(crate) hold_paused_clock: bool,
}

impl Config {
    /// The defaults.
    pub(crate) fn new(cpus: Cpus) -> Config {
        Config {
            order: Order::Fifo,
            tenant_defaults: TenantLimits::new(),
            fixed_size: false,
            cpus,
            spin_in_poll: true,
            thread_priority: ThreadPriority::Normal,
            report_interval: None,
            warn_when_stalled: STALL_LIMIT,
            delayed_after_shutdown: false,
            periodic_after_shutdown: false,
            drain_on_shutdown: false,
            wait_at_exit: true,
            hold_paused_clock: true,
        }
    }
}
