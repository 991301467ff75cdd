//! The ways to give a pool one task.

use std::panic::Location;
use std::time::Duration;

use super::{Pool, Run};
use crate::error::{Rejected, TrySubmitError};
use crate::executor::{OnFull, SubmitResult, When};
use crate::raw_task::{Header, JoinHandle, NewTask, OnShutdown, Task, TaskKind, TaskRef, new_task};
use crate::util::TaskId;

/// # Running a task
impl Pool {
    /// Runs a task for a request handler, waiting its turn if the pool is full.
    ///
    /// The future is lazy: it submits, and captures the caller's context, at its first poll. A closure
    /// that wants its [`CancelToken`](crate::CancelToken) goes in [`cancellable`](crate::cancellable).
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
        Run::new(self, self.new_task(task, TaskKind::Awaited), OnFull::WAIT)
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
        Run::new(self, self.new_task(task, TaskKind::Awaited), OnFull::Reject)
    }

    /// Submits a task that must not be lost, such as a write.
    ///
    /// If the pool is full, the task waits for room, whatever the rejection policy. Only a time limit
    /// on the task or on its view ends that wait.
    ///
    /// It runs even if the handle is dropped. [`shutdown`](Pool::shutdown) runs it too, and the
    /// [end of the program](crate::Builder::wait_at_exit) waits for it. `DiscardOldest` does not
    /// evict it.
    ///
    /// It is refused by a pool that has [`max_waiters`](crate::Builder::max_waiters) waiting, or has
    /// no thread and cannot start one. After `shutdown`, only the pool's own running tasks may
    /// enqueue, so that work with several steps can finish.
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
        self.submit_new(self.new_task(task, TaskKind::Enqueued), OnFull::WAIT)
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
        self.schedule_new(self.new_task(task, self.delayed_kind()), delay)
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
        self.submit_new(self.new_task(task, TaskKind::Submitted), OnFull::Policy)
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
        self.execute_new(self.new_task(task, TaskKind::Submitted))
    }

    /// Submits a task if there is room, whatever the policy. A refusal hands the task back.
    ///
    /// # Errors
    ///
    /// If the pool is full, is shut down, or cannot start a thread.
    #[track_caller]
    pub fn try_submit<T: Task>(&self, task: T) -> Result<JoinHandle<T::Output>, TrySubmitError<T>> {
        self.try_submit_new(self.new_task(task, TaskKind::Submitted))
    }
}

/// The steps that the calls above share with [`TaskBuilder`](super::TaskBuilder).
impl Pool {
    /// Makes a task that has this view's options.
    #[inline]
    #[track_caller]
    pub(crate) fn new_task<T: Task>(&self, task: T, kind: TaskKind) -> NewTask<T::Output> {
        new_task(self.new_header(kind, Location::caller()), task)
    }

    #[inline]
    pub(crate) fn new_header(
        &self,
        kind: TaskKind,
        location: &'static Location<'static>,
    ) -> Header {
        Header::new(
            TaskId::next(),
            kind,
            location,
            self.shard(),
            self.options.clone(),
        )
    }

    /// Submits a task now, in the caller's context. See `Executor::submit`.
    #[inline]
    pub(crate) fn submit_task(&self, task: TaskRef, on_full: OnFull) -> SubmitResult {
        let executor = self.executor();
        let context = executor.current_context(task.header().options());
        executor.submit(task, When::Now(on_full), context, executor.clock.now())
    }

    /// Submits a task now. A refusal goes to the handle.
    #[inline]
    pub(crate) fn submit_new<V>(
        &self,
        (task, handle): NewTask<V>,
        on_full: OnFull,
    ) -> JoinHandle<V> {
        let _ = self.submit_task(task, on_full);
        handle
    }

    pub(super) fn execute_new(&self, (task, handle): NewTask<()>) -> Result<(), Rejected> {
        // Dropped first, so that a panic is logged where it happens, in the task's span.
        drop(handle);
        let submitted = self.submit_task(task, OnFull::Policy);
        submitted.map_err(|refusal| refusal.0)
    }

    pub(crate) fn try_submit_new<T: Task>(
        &self,
        (task, handle): NewTask<T::Output>,
    ) -> Result<JoinHandle<T::Output>, TrySubmitError<T>> {
        let Err(refusal) = self.submit_task(task, OnFull::Reject) else {
            return Ok(handle);
        };
        let (rejected, cleanup) = *refusal;
        // If it timed out meanwhile there is no task to hand back, and the handle says why.
        let Some(task) = cleanup.into_task() else {
            return Ok(handle);
        };
        // The caller is told, so the task is not lost.
        drop(handle.task.take_outcome());
        Err(TrySubmitError { rejected, task })
    }

    pub(super) fn delayed_kind(&self) -> TaskKind {
        TaskKind::Scheduled(if self.executor().config.delayed_after_shutdown {
            OnShutdown::Keep
        } else {
            OnShutdown::RunIfDue
        })
    }

    pub(super) fn schedule_new<V>(
        &self,
        (task, handle): NewTask<V>,
        delay: Duration,
    ) -> JoinHandle<V> {
        let executor = self.executor();
        let now = executor.clock.now();
        let context = executor.current_context(task.header().options());
        // A refusal goes to the handle.
        let _ = executor.submit(task, When::At(now.plus(delay)), context, now);
        handle
    }
}
