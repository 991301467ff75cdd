//! A task with its options, before it is submitted.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::time::{Duration, Instant};

use super::Pool;
use super::run::Run;
use crate::config::Key;
use crate::error::{Rejected, TrySubmitError};
use crate::executor::OnFull;
use crate::raw_task::{Header, JoinHandle, NewTask, Task, TaskKind, TaskOptions, new_boxed_task};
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
        TaskBuilder {
            pool: self,
            task: Box::new(task),
            location: Location::caller(),
            options: self.options.clone(),
        }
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
#[must_use = "the task is not submitted until one of the builder's last methods is called"]
pub struct TaskBuilder<'a, T> {
    pool: &'a Pool,
    /// Boxed, or each method would copy a large closure on the stack.
    task: Box<T>,
    location: &'static Location<'static>,
    options: TaskOptions,
}

impl<T> fmt::Debug for TaskBuilder<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder")
            .field("location", &self.location)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl<T: Task> TaskBuilder<'_, T> {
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

    /// See [`TaskOptions::max_queue_wait`].
    pub fn max_queue_wait(mut self, limit: Duration) -> Self {
        self.options = self.options.max_queue_wait(limit);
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
        self.pool
            .submit_new(self.build(TaskKind::Enqueued), OnFull::WAIT)
    }

    /// See [`Pool::submit`].
    #[must_use = "a refusal is reported through the handle"]
    pub fn submit(self) -> JoinHandle<T::Output> {
        self.pool
            .submit_new(self.build(TaskKind::Submitted), OnFull::Policy)
    }

    /// See [`Pool::try_submit`].
    ///
    /// # Errors
    ///
    /// As for `Pool::try_submit`.
    pub fn try_submit(self) -> Result<JoinHandle<T::Output>, TrySubmitError<T>> {
        self.pool.try_submit_new(self.build(TaskKind::Submitted))
    }

    /// See [`Pool::run`]. A timeout starts at the first poll.
    pub fn run(self) -> Run<T::Output> {
        Run::new(self.pool, self.build(TaskKind::Awaited), OnFull::WAIT)
    }

    /// See [`Pool::try_run`]. A timeout starts at the first poll.
    pub fn try_run(self) -> Run<T::Output> {
        Run::new(self.pool, self.build(TaskKind::Awaited), OnFull::Reject)
    }

    /// See [`Pool::schedule`].
    pub fn schedule(self, delay: Duration) -> JoinHandle<T::Output> {
        let pool = self.pool;
        pool.schedule_new(self.build(pool.delayed_kind()), delay)
    }

    pub(crate) fn build(self, kind: TaskKind) -> NewTask<T::Output> {
        let id = TaskId::next();
        let shard = self.pool.shard();
        let header = Header::new(id, kind, self.location, shard, self.options);
        new_boxed_task(header, self.task)
    }
}

impl<T: Task<Output = ()>> TaskBuilder<'_, T> {
    /// See [`Pool::execute`].
    ///
    /// # Errors
    ///
    /// As for `Pool::execute`.
    pub fn execute(self) -> Result<(), Rejected> {
        self.pool.execute_new(self.build(TaskKind::Submitted))
    }
}
