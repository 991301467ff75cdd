//! The lazy future behind `run` and `try_run`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::error::JoinError;
use crate::executor::{OnFull, When};
use crate::pool::Pool;
use crate::raw_task::{CancelOnDrop, NewTask, TaskContext, TaskRef};

/// The future of [`Pool::run`] and [`Pool::try_run`]. Dropping it cancels the task.
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// tokio::select! {
///     result = pool.run(|| 7) => assert_eq!(result?, 7),
///     () = tokio::time::sleep(Duration::from_secs(3600)) => println!("the task is cancelled"),
/// }
/// # Ok(()) }
/// ```
#[must_use = "the task is not submitted until this is polled"]
pub struct Run<T> {
    unsubmitted: Option<(TaskRef, OnFull)>,
    outcome: CancelOnDrop<T>,
    /// Last, so that the task is cancelled before the pool can shut down.
    pub(crate) pool: Pool,
}

impl<T> fmt::Debug for Run<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("id", &self.outcome.handle.id())
            .field("is_submitted", &self.is_submitted())
            .finish_non_exhaustive()
    }
}

impl<T> Run<T> {
    #[inline]
    pub(crate) fn new(pool: &Pool, (task, handle): NewTask<T>, on_full: OnFull) -> Run<T> {
        Run {
            unsubmitted: Some((task, on_full)),
            outcome: handle.cancel_on_drop(),
            pool: pool.clone(),
        }
    }

    pub(crate) fn is_submitted(&self) -> bool {
        self.unsubmitted.is_none()
    }

    /// Like `poll`, for a caller that is also waiting for something else. It does not spin, spend
    /// budget or take the outcome.
    pub(crate) fn poll_finished(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_submitted() {
            self.submit(TaskContext::default());
        }
        self.outcome.handle.task.poll_finished(cx)
    }

    pub(crate) fn take_outcome(&mut self) -> Result<T, JoinError> {
        self.outcome.handle.task.take_outcome()
    }

    /// Submits the task, unless that has happened. This thread's context fills the gaps in `context`.
    #[inline]
    pub(crate) fn submit(&mut self, context: TaskContext) {
        if let Some((task, on_full)) = self.unsubmitted.take() {
            let executor = self.pool.executor();
            let context = executor.complete_context(context, task.header().options());
            // A refusal goes to the handle.
            let _ = executor.submit(task, When::Now(on_full), context, executor.clock.now());
        }
    }
}

impl<T> Future for Run<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.is_submitted() {
            self.submit(TaskContext::default());
        }
        Pin::new(&mut self.outcome).poll(cx)
    }
}
