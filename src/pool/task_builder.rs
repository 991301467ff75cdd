//! A task with its options, before it is submitted.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::run::Run;
use crate::error::{Rejected, TrySubmitError};
use crate::executor::{OnFull, When};
use crate::key::Key;
use crate::pool::Pool;
use crate::task::{Header, JoinHandle, OnShutdown, Task, TaskCell, TaskKind, TaskOptions, TaskRef};
use crate::util::TaskId;

/// # A task with options
impl Pool {
    /// Prepares a task that has [options](TaskOptions) of its own, such as a name or a timeout.
    ///
    /// ```
    /// use std::time::Duration;
    /// use coremax::{JoinErrorKind, Pool, cancellable};
    ///
    /// # #[tokio::main] async fn main() {
    /// let pool = Pool::fixed(2);
    /// let slow = cancellable(|token| token.sleep(Duration::from_secs(60)));
    /// let result = pool.task(slow).name("report").timeout(Duration::from_millis(5)).run().await;
    /// assert_eq!(result.unwrap_err().kind(), JoinErrorKind::TimedOut);
    /// # }
    /// ```
    #[track_caller]
    pub fn task<T: Task>(&self, task: T) -> TaskBuilder<'_, T> {
        TaskBuilder::new(self, task, Location::caller())
    }
}

/// A task and its options, from [`Pool::task`].
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let task = pool.task(|| 7).name("report").tenant("acme");
/// assert_eq!(task.timeout(Duration::from_secs(60)).run().await?, 7);
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug)]
#[debug("TaskBuilder {{ location: {location:?}, options: {options:?}, .. }}")]
#[must_use = "the task is not submitted until one of the builder's last methods is called"]
pub struct TaskBuilder<'a, T> {
    pool: &'a Pool,
    task: T,
    location: &'static Location<'static>,
    options: TaskOptions,
}

impl<'a, T: Task> TaskBuilder<'a, T> {
    pub(crate) fn new(pool: &'a Pool, task: T, location: &'static Location<'static>) -> Self {
        TaskBuilder {
            pool,
            task,
            location,
            options: pool.options.clone(),
        }
    }

    /// A name for hooks, metrics and logs.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.options = self.options.name(name);
        self
    }

    /// See [`TaskOptions::priority`].
    pub fn priority(mut self, priority: i32) -> Self {
        self.options = self.options.priority(priority);
        self
    }

    /// Cancels the task this long after its submission (for `schedule`, after it is due), waiting
    /// included. Its handle then reports `TimedOut`, even when every worker is stuck.
    pub fn timeout(mut self, d: Duration) -> Self {
        self.options = self.options.timeout(d);
        self
    }

    /// Like [`timeout`](Self::timeout), at a fixed time. If both are set, the earlier counts.
    pub fn deadline(mut self, at: Instant) -> Self {
        self.options = self.options.deadline(at);
        self
    }

    /// See [`TaskOptions::tenant`].
    pub fn tenant(mut self, key: impl Into<Key>) -> Self {
        self.options = self.options.tenant(key);
        self
    }

    /// See [`TaskOptions::serial`].
    pub fn serial(mut self, key: impl Into<Key>) -> Self {
        self.options = self.options.serial(key);
        self
    }

    /// See [`TaskOptions::detached`].
    pub fn detached(mut self) -> Self {
        self.options = self.options.detached();
        self
    }

    /// See [`Pool::enqueue`].
    pub fn enqueue(self) -> JoinHandle<T::Output> {
        self.submit_with(TaskKind::Enqueued, OnFull::WAIT)
    }

    /// See [`Pool::submit`].
    #[must_use = "a refusal is reported through the handle"]
    pub fn submit(self) -> JoinHandle<T::Output> {
        self.submit_with(TaskKind::Plain, OnFull::Policy)
    }

    /// See [`Pool::try_submit`].
    ///
    /// # Errors
    ///
    /// As for `Pool::try_submit`.
    pub fn try_submit(self) -> Result<JoinHandle<T::Output>, TrySubmitError<T>> {
        let pool = self.pool;
        let (task, handle) = self.split(TaskKind::Plain);
        let Err(refusal) = pool.submit_task(task, OnFull::Reject) else {
            return Ok(handle);
        };
        let (rejected, cleanup) = *refusal;
        // If it timed out meanwhile there is no task to hand back, and the handle says why.
        let task = cleanup.into_task();
        if task.is_some() {
            // The caller is told, so the task is not lost.
            drop(handle.task.take_outcome());
        }
        task.map_or(Ok(handle), |task| Err(TrySubmitError { rejected, task }))
    }

    /// See [`Pool::run`]. A timeout starts at the first poll.
    pub fn run(self) -> Run<T::Output> {
        self.lazily(OnFull::WAIT)
    }

    /// See [`Pool::try_run`]. A timeout starts at the first poll.
    pub fn try_run(self) -> Run<T::Output> {
        self.lazily(OnFull::Reject)
    }

    /// See [`Pool::schedule`].
    pub fn schedule(self, delay: Duration) -> JoinHandle<T::Output> {
        let executor = self.pool.executor();
        let on_shutdown = if executor.config.delayed_after_shutdown {
            OnShutdown::Keep
        } else {
            OnShutdown::RunIfDue
        };
        let (task, handle) = self.split(TaskKind::Scheduled(on_shutdown));
        let now = executor.clock.now();
        let context = executor.current_context(task.header().options());
        // A refusal goes to the handle.
        let _ = executor.submit(task, When::At(now.plus(delay)), context, now);
        handle
    }

    /// Submits the task now. A refusal goes to the handle.
    #[inline]
    pub(crate) fn submit_with(self, kind: TaskKind, on_full: OnFull) -> JoinHandle<T::Output> {
        let pool = self.pool;
        let (task, handle) = self.split(kind);
        let _ = pool.submit_task(task, on_full);
        handle
    }

    pub(crate) fn lazily(self, on_full: OnFull) -> Run<T::Output> {
        let pool = self.pool.clone();
        let (task, handle) = self.split(TaskKind::Plain);
        Run {
            unsubmitted: Some((task, on_full)),
            outcome: handle.cancel_on_drop(),
            pool,
        }
    }

    /// Makes the task's one allocation, and its handle. Nothing is counted or captured yet.
    #[inline]
    pub(crate) fn split(self, kind: TaskKind) -> (TaskRef, JoinHandle<T::Output>) {
        let (id, shard) = (TaskId::next(), self.pool.shard());
        let header = Header::new(id, kind, self.location, shard, self.options);
        let cell = TaskCell::new(header, self.task);
        (Arc::clone(&cell) as TaskRef, JoinHandle { task: cell })
    }
}

impl<T: Task<Output = ()>> TaskBuilder<'_, T> {
    /// See [`Pool::execute`].
    ///
    /// # Errors
    ///
    /// As for `Pool::execute`.
    pub fn execute(self) -> Result<(), Rejected> {
        let pool = self.pool;
        let (task, handle) = self.split(TaskKind::Plain);
        // Dropped first, so that a panic is logged where it happens, in the task's span.
        drop(handle);
        let submitted = pool.submit_task(task, OnFull::Policy);
        submitted.map_err(|refusal| refusal.0)
    }
}
