//! `invoke_all`.

use std::collections::VecDeque;
use std::fmt;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::submitter::GroupSubmitter;
use crate::error::JoinError;
use crate::pool::Pool;
use crate::raw_task::{JoinHandle, Task};

/// # Groups of tasks
impl Pool {
    /// Runs every task, and gives their results in input order. One failure does not stop the rest.
    ///
    /// The iterator is collected at the call. The future is lazy, and waits for room one task at a
    /// time, so a group of any size fits a bounded pool.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let pool = coremax::Pool::fixed(2);
    /// let results = pool.invoke_all((1..=3).map(|n| move || n * 10)).await;
    /// assert_eq!(results.into_iter().collect::<Result<Vec<_>, _>>()?, [10, 20, 30]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the unfinished tasks and drops the results so far.
    #[track_caller]
    #[doc(alias = "invokeAll")]
    pub fn invoke_all<T: Task>(&self, tasks: impl IntoIterator<Item = T>) -> InvokeAll<T::Output> {
        InvokeAll::new(GroupSubmitter::new(self, tasks, None))
    }

    /// [`invoke_all`](Pool::invoke_all) with a time limit that starts at the first poll. Finished
    /// tasks keep their values; the rest are cancelled and report `TimedOut`. Their captures are
    /// dropped before the future resolves, so slow destructors delay it. The limit replaces a
    /// timeout from [`with`](Pool::with).
    #[track_caller]
    pub fn invoke_all_timeout<T: Task>(
        &self,
        tasks: impl IntoIterator<Item = T>,
        timeout: Duration,
    ) -> InvokeAll<T::Output> {
        InvokeAll::new(GroupSubmitter::new(self, tasks, Some(timeout)))
    }
}

pin_project! {
    /// The future of [`Pool::invoke_all`] and [`Pool::invoke_all_timeout`].
    ///
    /// ```
    /// # use coremax::{Pool};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = Pool::fixed(2);
    /// let group = pool.invoke_all([|| 7; 3]); // Nothing runs yet.
    /// assert_eq!(group.await.len(), 3);
    /// # Ok(()) }
    /// ```
    #[must_use = "no task is submitted until this is polled"]
    pub struct InvokeAll<T> {
        results: Vec<Result<T, JoinError>>,
        // The tasks that come after the results, and before those in the submitter.
        submitted: VecDeque<JoinHandle<T>>,
        submitter: GroupSubmitter<T>,
    }

    impl<T> PinnedDrop for InvokeAll<T> {
        fn drop(this: Pin<&mut Self>) {
            // The newest is cancelled first, so that freeing a worker does not start a later task.
            this.submitted.iter().rev().for_each(|handle| _ = handle.cancel());
        }
    }
}

impl<T> fmt::Debug for InvokeAll<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeAll")
            .field("unsubmitted", &self.submitter.len())
            .finish_non_exhaustive()
    }
}

impl<T> InvokeAll<T> {
    fn new(submitter: GroupSubmitter<T>) -> Self {
        let results = Vec::with_capacity(submitter.len());
        InvokeAll {
            results,
            submitted: VecDeque::new(),
            submitter,
        }
    }
}

impl<T> Future for InvokeAll<T> {
    type Output = Vec<Result<T, JoinError>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        while let Some(handle) = ready!(this.submitter.poll_next(cx)) {
            this.submitted.push_back(handle);
        }
        while let Some(oldest) = this.submitted.front_mut() {
            this.results.push(ready!(Pin::new(oldest).poll(cx)));
            this.submitted.pop_front();
        }
        Poll::Ready(mem::take(this.results))
    }
}
