//! A group of tasks whose results are taken as they finish.

use std::fmt;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};

use super::completions::Completions;
use crate::error::{AbortReason, JoinError};
use crate::pool::Pool;
use crate::raw_task::{CancelHandle, JoinHandle, Task};
use crate::util::TaskId;

/// Tasks whose results come out in completion order. It is also a [`Stream`] of them.
///
/// Dropping the set cancels the tasks that are in it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
/// let mut set = coremax::TaskSet::new(&coremax::Pool::fixed(2));
/// for n in 1..=4 {
///     set.enqueue(move || n * n);
/// }
/// let mut sum = 0;
/// while let Some(square) = set.join_next().await {
///     sum += square?;
/// }
/// assert_eq!(sum, 30);
/// # Ok(()) }
/// ```
#[doc(alias = "ExecutorCompletionService", alias = "JoinSet")]
pub struct TaskSet<V> {
    tasks: Completions<V>,
    pool: Pool,
    milestones_seen: u64,
}

impl<V> fmt::Debug for TaskSet<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskSet")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

impl<V: Send + 'static> TaskSet<V> {
    /// An empty set that submits to `pool`.
    pub fn new(pool: &Pool) -> Self {
        TaskSet {
            tasks: Completions::default(),
            pool: pool.clone(),
            milestones_seen: 0,
        }
    }

    /// Submits a task as [`Pool::submit`] does. A refusal comes out as that task's result.
    #[track_caller]
    pub fn submit(&mut self, task: impl Task<Output = V>) -> CancelHandle {
        self.adopt(self.pool.submit(task))
    }

    /// Submits a task as [`Pool::enqueue`] does, so it waits for room if the pool is full. This is
    /// the counterpart of `JoinSet::spawn_blocking`. Dropping the set still cancels the task.
    #[track_caller]
    #[doc(alias = "spawn_blocking")]
    pub fn enqueue(&mut self, task: impl Task<Output = V>) -> CancelHandle {
        self.adopt(self.pool.enqueue(task))
    }

    fn adopt(&mut self, handle: JoinHandle<V>) -> CancelHandle {
        let cancel = handle.cancel_handle();
        self.push(handle);
        cancel
    }

    /// Adopts a task that was submitted elsewhere, with its own options.
    pub fn push(&mut self, handle: JoinHandle<V>) {
        self.tasks.push(handle);
    }
}

impl<V> TaskSet<V> {
    /// The result of the next task to finish, or `None` if the set is empty.
    ///
    /// # Cancel safety
    ///
    /// A result leaves the set only when this returns it.
    pub async fn join_next(&mut self) -> Option<Result<V, JoinError>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// Every result, in the order in which the tasks finish. Dropping the future cancels the rest.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let mut set = coremax::TaskSet::new(&coremax::Pool::fixed(2));
    /// (1..=3).for_each(|n| _ = set.enqueue(move || n * n));
    /// assert_eq!(set.join_all().await.into_iter().sum::<Result<u32, _>>()?, 14);
    /// # Ok(()) }
    /// ```
    pub async fn join_all(mut self) -> Vec<Result<V, JoinError>> {
        let mut results = Vec::with_capacity(self.len());
        while let Some(result) = self.join_next().await {
            results.push(result);
        }
        results
    }

    /// [`join_next`](Self::join_next), with the id of the task. An error has it in [`JoinError::id`].
    pub async fn join_next_with_id(&mut self) -> Option<Result<(TaskId, V), JoinError>> {
        Some(poll_fn(|cx| self.tasks.poll_next(cx)).await?.1)
    }

    /// The result of a task that has finished, or `None` if there is none just now.
    pub fn try_join_next(&mut self) -> Option<Result<V, JoinError>> {
        Some(self.try_join_next_with_id()?.map(|(_, value)| value))
    }

    /// [`try_join_next`](Self::try_join_next), with the id of the task.
    pub fn try_join_next_with_id(&mut self) -> Option<Result<(TaskId, V), JoinError>> {
        // A task's waker is called just after its pool counts as idle. Looking at every handle
        // would be slow for each call, so that is done once after each wait for idleness.
        let milestones = self.pool.executor().milestones.load(Relaxed);
        if mem::replace(&mut self.milestones_seen, milestones) != milestones {
            self.tasks.catch_up();
        }
        Some(self.tasks.try_next()?.1)
    }

    /// Cancels every task in the set. Their results stay in it: `Cancelled` for each task that had
    /// not finished.
    ///
    /// A running task's result is there at once, and its value is dropped. After `JoinSet::abort_all`,
    /// tokio instead waits for such a task and gives its value. For that, keep each task's
    /// [`CancelHandle`] and call its `abort`.
    #[doc(alias = "abort_all")]
    pub fn cancel_all(&mut self) {
        self.tasks.cancel_all(&AbortReason::CANCELLED);
    }

    /// Cancels every task, empties the set, and waits until the running tasks have returned.
    ///
    /// That includes a task that timed out or was cancelled, and whose error was already taken.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let mut set = coremax::TaskSet::new(&coremax::Pool::fixed(2));
    /// for text in ["1", "two", "3"] {
    ///     set.enqueue(move || text.parse::<u32>());
    /// }
    /// while let Some(result) = set.join_next().await {
    ///     if result?.is_err() {
    ///         set.shutdown().await;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn shutdown(&mut self) {
        self.cancel_all();
        self.tasks.stopped().await;
        self.tasks = Completions::default();
    }

    /// How many results have yet to be taken.
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Whether every result has been taken.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<V> Stream for TaskSet<V> {
    type Item = Result<V, JoinError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.tasks.poll_next(cx));
        Poll::Ready(next.map(|(_, outcome)| outcome.map(|(_, value)| value)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}

/// An empty set counts as ended, until a task is added.
impl<V> FusedStream for TaskSet<V> {
    fn is_terminated(&self) -> bool {
        self.is_empty()
    }
}
