//! The ways to give a pool one task.

use std::time::Duration;

use super::{Pool, Run};
use crate::error::{Rejected, TrySubmitError};
use crate::executor::{OnFull, SubmitResult, When};
use crate::task::{JoinHandle, Task, TaskRef};

/// # Running a task
impl Pool {
    /// Runs a task for a request handler, waiting its turn if the pool is full.
    ///
    /// The future is lazy: it submits, and captures the caller's context, at its first poll.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let pool = coremax::Pool::fixed(2);
    /// let length = pool.run(|| "some blocking work".len()).await?;
    /// assert_eq!(length, 18);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the task: one that has not started never will, and a running one
    /// has its token signalled. To keep the task across a `select!`, poll `&mut run`.
    #[track_caller]
    #[doc(alias = "spawn_blocking")]
    pub fn run<T: Task>(&self, task: T) -> Run<T::Output> {
        self.task(task).run()
    }

    /// [`run`](Pool::run) for handlers that shed load: it is refused at once if there is no room.
    ///
    /// ```
    /// use coremax::{JoinErrorKind, Pool, Queue};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = Pool::builder().max_threads(1).queue(Queue::Rendezvous).build()?;
    /// let _all_the_room = pool.reserve().await?;
    /// assert_eq!(pool.try_run(|| ()).await.unwrap_err().kind(), JoinErrorKind::Rejected);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`run`](Pool::run).
    #[track_caller]
    pub fn try_run<T: Task>(&self, task: T) -> Run<T::Output> {
        self.task(task).try_run()
    }

    /// Submits a task that must not be lost, such as a write.
    ///
    /// If the pool is full, the task waits for room, whatever the rejection policy. Only its own
    /// timeout or the pool's `max_queue_wait` limits that wait.
    ///
    /// It runs even if the handle is dropped, and [`shutdown`](Pool::shutdown) runs it too.
    /// Once it is in the queue, `DiscardOldest` does not evict it. It is refused by a pool that
    /// is shut down, has [`max_waiters`](crate::Builder::max_waiters) waiting, or has no thread and
    /// cannot start one.
    ///
    /// ```
    /// use coremax::{Pool, Queue};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), coremax::ConfigError> {
    /// let pool = Pool::builder().max_threads(1).queue(Queue::Bounded(2)).build()?;
    /// (0..20).for_each(|n| _ = pool.enqueue(move || println!("write {n}")));
    /// pool.shutdown().await;
    /// assert_eq!(pool.metrics().succeeded(), 20);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn enqueue<T: Task>(&self, task: T) -> JoinHandle<T::Output> {
        self.task(task).enqueue()
    }

    /// Runs a task after `delay`, and never early. Equal times keep their order of submission.
    ///
    /// Until it is due the task takes no queue slot. Then it is queued even past the bound, and is
    /// never evicted. `Duration::MAX` means never.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let (pool, start) = (coremax::Pool::single(), Instant::now());
    /// let waited = pool.schedule(Duration::from_millis(5), move || start.elapsed()).await?;
    /// assert!(waited >= Duration::from_millis(5));
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn schedule<T: Task>(&self, delay: Duration, task: T) -> JoinHandle<T::Output> {
        self.task(task).schedule(delay)
    }

    /// Submits a task now, in the caller's context. See `Executor::submit`.
    #[inline]
    pub(crate) fn submit_task(&self, task: TaskRef, on_full: OnFull) -> SubmitResult {
        let executor = self.executor();
        let context = executor.current_context(task.header().options());
        executor.submit(task, When::Now(on_full), context, executor.clock.now())
    }
}

/// # Submitting as in the JDK
///
/// These never wait for room. They suit code that is not async, and code that comes from Java.
impl Pool {
    /// Submits a task now, under the rejection policy. A refusal is an already resolved handle.
    ///
    /// Dropping the handle lets the task carry on. In a request handler, prefer [`run`](Pool::run).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let pool = coremax::Pool::fixed(2);
    /// let (a, b) = (pool.submit(|| 6), pool.submit(|| 7));
    /// assert_eq!(a.await? * b.await?, 42);
    /// # Ok(()) }
    /// ```
    #[must_use = "a refusal is reported through the handle; use `execute` if there is no result"]
    #[track_caller]
    #[doc(alias = "spawn_blocking", alias = "spawn")]
    pub fn submit<T: Task>(&self, task: T) -> JoinHandle<T::Output> {
        self.task(task).submit()
    }

    /// [`submit`](Pool::submit) with no handle. A panic in the task is logged.
    ///
    /// `Ok` means that the task was accepted, or was disposed of or kept waiting by the policy.
    ///
    /// ```
    /// # use coremax::{Pool};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = Pool::fixed(2);
    /// pool.execute(|| println!("no one awaits this"))?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the pool is shut down, cannot start a thread, or is full and its policy refuses the task.
    #[track_caller]
    pub fn execute<T: Task<Output = ()>>(&self, task: T) -> Result<(), Rejected> {
        self.task(task).execute()
    }

    /// Submits a task if there is room, whatever the policy. A refusal hands the task back.
    ///
    /// # Errors
    ///
    /// If the pool is full, is shut down, or cannot start a thread.
    #[track_caller]
    pub fn try_submit<T: Task>(&self, task: T) -> Result<JoinHandle<T::Output>, TrySubmitError<T>> {
        self.task(task).try_submit()
    }
}
