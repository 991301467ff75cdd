//! `invoke_any`.

use std::collections::BTreeMap;
use std::fmt;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::completions::Completions;
use super::error::{Failure, InvokeAnyError, InvokeAnyErrorKind};
use super::submitter::GroupSubmitter;
use crate::error::{AbortReason, JoinErrorKind};
use crate::pool::Pool;
use crate::raw_task::Task;

impl Pool {
    /// Runs the tasks until one returns `Ok`, and cancels the rest. An `Err` or a panic is a failure.
    ///
    /// The iterator is collected at the call. The future is lazy, and waits for room one task at a
    /// time, so after a quick success the later tasks may never be submitted.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// let pool = coremax::Pool::fixed(2);
    /// let attempts = ["x", "42", "y"].map(|text| move || text.parse::<u32>());
    /// assert_eq!(pool.invoke_any(attempts).await.unwrap(), 42);
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the unfinished tasks.
    #[track_caller]
    #[doc(alias = "invokeAny")]
    pub fn invoke_any<T: Task<Output = Result<V, E>>, V: Send + 'static, E: Send + 'static>(
        &self,
        tasks: impl IntoIterator<Item = T>,
    ) -> InvokeAny<V, E> {
        InvokeAny::new(GroupSubmitter::new(self, tasks, None))
    }

    /// [`invoke_any`](Pool::invoke_any) with a time limit that starts at the first poll.
    #[track_caller]
    pub fn invoke_any_timeout<
        T: Task<Output = Result<V, E>>,
        V: Send + 'static,
        E: Send + 'static,
    >(
        &self,
        tasks: impl IntoIterator<Item = T>,
        timeout: Duration,
    ) -> InvokeAny<V, E> {
        InvokeAny::new(GroupSubmitter::new(self, tasks, Some(timeout)))
    }
}

pin_project! {
    /// The future of [`Pool::invoke_any`] and [`Pool::invoke_any_timeout`].
    ///
    /// ```
    /// # use coremax::{Pool};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = Pool::fixed(2);
    /// let first = pool.invoke_any([|| "7".parse::<u8>()]); // Nothing runs yet.
    /// assert_eq!(first.await?, 7);
    /// # Ok(()) }
    /// ```
    #[must_use = "no task is submitted until this is polled"]
    pub struct InvokeAny<V, E> {
        // The failures, by their tasks' places in the input.
        failures: BTreeMap<usize, Failure<E>>,
        submitted: Completions<Result<V, E>>,
        submitter: GroupSubmitter<Result<V, E>>,
    }
}

impl<V, E> fmt::Debug for InvokeAny<V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeAny")
            .field("failed", &self.failures.len())
            .finish_non_exhaustive()
    }
}

impl<V, E> InvokeAny<V, E> {
    fn new(submitter: GroupSubmitter<Result<V, E>>) -> Self {
        InvokeAny {
            failures: BTreeMap::new(),
            submitted: Completions::default(),
            submitter,
        }
    }
}

impl<V, E> Future for InvokeAny<V, E> {
    type Output = Result<V, InvokeAnyError<E>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        loop {
            // Results come first, so that nothing is submitted after a success.
            match this.submitted.poll_next(cx) {
                Poll::Ready(Some((number, outcome))) => match outcome {
                    Ok((_, Ok(value))) => {
                        this.submitter.cancel_all(&AbortReason::CANCELLED);
                        this.submitted.cancel_all(&AbortReason::CANCELLED);
                        return Poll::Ready(Ok(value));
                    }
                    Ok((_, Err(error))) => {
                        _ = this.failures.insert(number, Failure::Returned(error))
                    }
                    Err(error) => _ = this.failures.insert(number, Failure::Join(error)),
                },
                idle => match ready!(this.submitter.poll_next(cx)) {
                    Some(handle) => this.submitted.push(handle),
                    None if idle.is_pending() => return Poll::Pending,
                    None => break,
                },
            }
        }

        let failures = Vec::from_iter(mem::take(this.failures).into_values());
        let kind = if failures.is_empty() {
            InvokeAnyErrorKind::Empty
        } else if failures.iter().any(is_timeout) {
            InvokeAnyErrorKind::TimedOut
        } else {
            InvokeAnyErrorKind::AllFailed
        };
        Poll::Ready(Err(InvokeAnyError { kind, failures }))
    }
}

fn is_timeout<E>(failure: &Failure<E>) -> bool {
    matches!(failure, Failure::Join(error) if error.kind() == JoinErrorKind::TimedOut)
}
