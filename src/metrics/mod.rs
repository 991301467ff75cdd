//! A pool's metrics. They are kept per thread, and summed when someone asks.

mod by_name;
mod counters;
mod dump;
mod histogram;
mod info;
mod report;

pub use by_name::NameMetrics;
pub(crate) use by_name::{HighWater, NameEntry, NameIndex, NameTable};
pub(crate) use counters::{Counters, Outcomes};
pub use dump::{Dump, RunningTask, WaitingFor, WaitingTasks};
pub use histogram::Histogram;
pub(crate) use histogram::{LogSum, duration_from_nanos};
pub use info::{TaskInfo, TenantMetrics, WorkerInfo};

use std::time::Duration;

use crate::error::JoinErrorKind;

/// A snapshot of a pool, from [`Pool::metrics`](crate::Pool::metrics).
///
/// Each task counts once, by its first outcome, and a periodic job once per run. With nothing
/// pending, [`submitted`](Self::submitted) equals [`succeeded`](Self::succeeded) plus the sum of
/// [`failed`](Self::failed) over all kinds. An outcome is counted before its handle resolves.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// pool.run(|| ()).await?;
/// let metrics = pool.metrics();
/// assert_eq!((metrics.succeeded(), metrics.queued()), (1, 0));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    // The fields up to `longest_waiting` are read in one step, under the pool's lock.
    pub(crate) core_threads: usize,
    pub(crate) max_threads: usize,
    pub(crate) thread_limit: usize,
    pub(crate) threads: usize,
    pub(crate) largest_threads: usize,
    pub(crate) overflow_threads: usize,
    pub(crate) queued: usize,
    pub(crate) waiting_for_room: usize,
    pub(crate) scheduled: usize,
    pub(crate) spawn_failures: u64,
    pub(crate) longest_waiting: Duration,
    pub(crate) active: usize,
    pub(crate) running_cancelled: usize,
    pub(crate) submitted: u64,
    pub(crate) busy_time: Duration,
    pub(crate) longest_running: Duration,
    pub(crate) outcomes: Outcomes,
    pub(crate) timings: Timings,
    pub(crate) abandoned_wait: Histogram,
    pub(crate) by_name: Vec<NameMetrics>,
    pub(crate) tenants: Vec<TenantMetrics>,
    pub(crate) workers: Vec<WorkerInfo>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Timings {
    pub(crate) queue_wait: Histogram,
    pub(crate) run_time: Histogram,
    pub(crate) log_run_times: LogSum,
    pub(crate) busy_nanos: u128,
}

impl Timings {
    pub(crate) fn add(&mut self, other: &Timings) {
        self.queue_wait.add(&other.queue_wait);
        self.run_time.add(&other.run_time);
        self.log_run_times.add(other.log_run_times);
        self.busy_nanos += other.busy_nanos;
    }
}

impl Metrics {
    /// The core size.
    pub fn core_threads(&self) -> usize {
        self.core_threads
    }

    /// The maximum size.
    pub fn max_threads(&self) -> usize {
        self.max_threads
    }

    /// How many workers the pool allows itself just now. It is the maximum size, except under
    /// [`Growth::Auto`](crate::Growth::Auto).
    pub fn thread_limit(&self) -> usize {
        self.thread_limit
    }

    /// Workers, busy or idle, including any that are starting.
    #[doc(alias = "getPoolSize")]
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The most workers that the pool has had at once.
    pub fn largest_threads(&self) -> usize {
        self.largest_threads
    }

    /// Threads that [`NewThread`](crate::RejectionPolicy::NewThread) is running beyond the maximum.
    /// They are not workers.
    pub fn overflow_threads(&self) -> usize {
        self.overflow_threads
    }

    /// Tasks in the queue, not counting those that an idle worker is about to take.
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Callers and tasks that are waiting for room.
    pub fn waiting_for_room(&self) -> usize {
        self.waiting_for_room
    }

    /// Scheduled tasks and periodic runs that are not yet due.
    pub fn scheduled(&self) -> usize {
        self.scheduled
    }

    /// Threads that the operating system or the thread factory refused.
    pub fn spawn_failures(&self) -> u64 {
        self.spawn_failures
    }

    /// How long the longest-waiting task or caller has waited, for room or for a worker. Zero if
    /// none is waiting.
    pub fn longest_waiting(&self) -> Duration {
        self.longest_waiting
    }

    /// Workers that are running a task.
    #[doc(alias = "getActiveCount")]
    pub fn active(&self) -> usize {
        self.active
    }

    /// Tasks that were cancelled or timed out, and still hold their threads.
    pub fn running_cancelled(&self) -> usize {
        self.running_cancelled
    }

    /// Tasks offered to the pool, including those that it refused.
    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    /// Thread time spent in tasks, those still running included. Its rate of increase, over the
    /// number of threads, is the pool's utilisation.
    pub fn busy_time(&self) -> Duration {
        self.busy_time
    }

    /// How long the longest-running task has run. Zero if none is running.
    pub fn longest_running(&self) -> Duration {
        self.longest_running
    }

    /// Tasks that returned before anything else ended them.
    pub fn succeeded(&self) -> u64 {
        self.outcomes.succeeded
    }

    /// Tasks whose first outcome was `kind`.
    pub fn failed(&self, kind: JoinErrorKind) -> u64 {
        self.outcomes.failed[kind as usize]
    }

    /// Tasks that panicked after a cancel, a timeout or `shutdown_now` had ended them. They count under
    /// that first outcome in [`failed`](Self::failed), and their panics are logged.
    pub fn panicked_after_cancel(&self) -> u64 {
        self.outcomes.panicked_after_cancel
    }

    /// Task bodies that have ended, however they did.
    #[doc(alias = "getCompletedTaskCount")]
    pub fn completed(&self) -> u64 {
        self.timings.run_time.count()
    }

    /// [`TaskInfo::queue_wait`] of each completed task.
    pub fn queue_wait(&self) -> &Histogram {
        &self.timings.queue_wait
    }

    /// [`TaskInfo::run_time`] of each completed task.
    pub fn run_time(&self) -> &Histogram {
        &self.timings.run_time
    }

    /// How long tasks had waited when they ended without starting: when they timed out, were
    /// cancelled or evicted, or were dropped by a shutdown. A refusal on arrival is no wait.
    pub fn abandoned_wait(&self) -> &Histogram {
        &self.abandoned_wait
    }

    /// One entry for each of the first 256 [task names](crate::TaskOptions::name). Later names share
    /// one more, and tasks with no name have none.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let pool = coremax::Pool::fixed(2);
    /// pool.task(|| ()).name("export").run().await?;
    /// for tasks in pool.metrics().by_name() {
    ///     println!("{}: {} done in {:?}", tasks.name(), tasks.succeeded(), tasks.busy_time());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn by_name(&self) -> &[NameMetrics] {
        &self.by_name
    }

    /// The tenants that have tasks now, in no particular order.
    pub fn tenants(&self) -> &[TenantMetrics] {
        &self.tenants
    }

    /// The workers, and what each is doing.
    pub fn workers(&self) -> &[WorkerInfo] {
        &self.workers
    }
}
