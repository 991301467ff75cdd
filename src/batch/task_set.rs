//! A group of tasks whose results are taken as they finish.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;

use super::completions::Completions;
use crate::error::JoinError;
use crate::pool::Pool;
use crate::task::{CancelHandle, JoinHandle, Task};

/// Tasks whose results come out in completion order. It is also a [`Stream`] of them.
///
/// Dropping the set cancels the tasks that are in it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
/// let mut set = coremax::TaskSet::new(&coremax::Pool::fixed(2));
/// for n in 1..=4 {
///     set.submit(move || n * n);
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
}

impl<V: Send + 'static> TaskSet<V> {
    /// An empty set that submits to `pool`.
    pub fn new(pool: &Pool) -> Self {
        TaskSet {
            tasks: Completions::new(),
            pool: pool.clone(),
        }
    }

    /// Submits a task as [`Pool::submit`] does. A refusal comes out as that task's result.
    #[track_caller]
    pub fn submit(&mut self, task: impl Task<Output = V>) -> CancelHandle {
        let handle = self.pool.submit(task);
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
        self.tasks
            .poll_next(cx)
            .map(|next| next.map(|(_, outcome)| outcome))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}

impl<V> fmt::Debug for TaskSet<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskSet")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
