//! A task with its options, on its way to the engine.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::run::Run;
use crate::clock::Moment;
use crate::engine::Entry;
use crate::error::{Rejected, TrySubmitError};
use crate::pool::Pool;
use crate::task::{Cell, Header, JoinHandle, Options, Task, TaskRef};
use crate::task_id::TaskId;

impl Pool {
    /// Prepares a task that has a name, a priority, a timeout or a deadline.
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
#[must_use = "the task is not submitted until one of the builder's last methods is called"]
pub struct TaskBuilder<'a, T> {
    pool: &'a Pool,
    task: T,
    location: &'static Location<'static>,
    options: Option<Box<Options>>,
}

impl<'a, T: Task> TaskBuilder<'a, T> {
    pub(crate) fn new(pool: &'a Pool, task: T, location: &'static Location<'static>) -> Self {
        TaskBuilder {
            pool,
            task,
            location,
            options: None,
        }
    }

    /// A name for hooks, metrics and logs.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.options().name = Some(name.into());
        self
    }

    /// Higher starts first under [`Order::Priority`](crate::Order::Priority). Default 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options().priority = priority;
        self
    }

    /// Cancels the task this long after its submission (for `schedule`, after it is due), waiting
    /// included. Its handle then reports `TimedOut`, even when every worker is stuck.
    pub fn timeout(mut self, d: Duration) -> Self {
        self.options().timeout = Some(d);
        self
    }

    /// Like [`timeout`](Self::timeout), at a fixed time. If both are set, the earlier counts.
    pub fn deadline(mut self, at: Instant) -> Self {
        self.options().deadline = Some(self.pool.engine().clock.at(at));
        self
    }

    /// See [`Pool::submit`].
    #[must_use = "a refusal is reported through the handle"]
    #[inline]
    pub fn submit(self) -> JoinHandle<T::Output> {
        let engine = self.pool.engine();
        let (task, handle) = self.split();
        // A refusal has gone to the handle too.
        let _ = engine.submit(task);
        handle
    }

    /// See [`Pool::try_submit`].
    pub fn try_submit(self) -> Result<JoinHandle<T::Output>, TrySubmitError<T>> {
        let engine = self.pool.engine();
        let cell = self.allocate();
        let launched = engine.launch(Arc::clone(&cell) as TaskRef);
        if let Err(refusal) = launched.and_then(|task| engine.admit(task, Entry::Refuse)) {
            engine.report(&refusal);
            engine.disarm(refusal.task.header());
            // If it timed out meanwhile there is no task to hand back, and the handle says why.
            if let Some(task) = cell.take_back(refusal.rejected.clone().into()) {
                return Err(TrySubmitError {
                    rejected: refusal.rejected,
                    task,
                });
            }
        }
        Ok(JoinHandle::new(cell))
    }

    /// See [`Pool::run`]. A timeout starts at the first poll.
    pub fn run(self) -> Run<T::Output> {
        self.lazily(Entry::WaitUntil(Moment::NEVER))
    }

    /// See [`Pool::try_run`]. A timeout starts at the first poll.
    pub fn try_run(self) -> Run<T::Output> {
        self.lazily(Entry::Refuse)
    }

    /// See [`Pool::schedule`].
    pub fn schedule(self, delay: Duration) -> JoinHandle<T::Output> {
        let engine = self.pool.engine();
        let (task, handle) = self.split();
        let now = engine.clock.now();
        engine.schedule(task, engine.capture(), now, now.plus(delay), false);
        handle
    }

    fn lazily(self, entry: Entry) -> Run<T::Output> {
        let pool = self.pool.clone();
        let (task, handle) = self.split();
        Run::new(pool, task, entry, handle)
    }

    /// The task as the engine sees it, not yet launched, and its handle.
    #[inline]
    pub(crate) fn split(self) -> (TaskRef, JoinHandle<T::Output>) {
        let cell = self.allocate();
        (Arc::clone(&cell) as TaskRef, JoinHandle::new(cell))
    }

    /// Makes the task's one allocation. Nothing is counted or captured yet.
    #[inline]
    fn allocate(self) -> Arc<Cell<T>> {
        let header = Header::new(
            TaskId::next(),
            self.location,
            self.pool.link(),
            self.options,
        );
        Cell::new(header, self.task)
    }

    fn options(&mut self) -> &mut Options {
        self.options.get_or_insert_default()
    }
}

impl<T: Task<Output = ()>> TaskBuilder<'_, T> {
    /// See [`Pool::execute`].
    pub fn execute(self) -> Result<(), Rejected> {
        let engine = self.pool.engine();
        let (task, handle) = self.split();
        // First, so that a panic is logged where it happens, in the task's span.
        drop(handle);
        engine.submit(task)
    }
}

impl<T> fmt::Debug for TaskBuilder<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder")
            .field("location", self.location)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
