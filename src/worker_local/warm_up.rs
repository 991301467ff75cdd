//! Building a value on every worker before the first task needs one.

use std::future::poll_fn;
use std::panic;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use futures_core::Stream;

use super::loan::{Ending, Loan};
use super::{WorkerLocal, storage};
use crate::config::State;
use crate::error::{AbortReason, JoinError, JoinErrorKind};
use crate::executor::{Listener, Sleep, hold_clock_during};
use crate::invoke::TaskSet;
use crate::pool::Pool;
use crate::raw_task::{Nesting, Task, TaskKind, TaskRef, Unstarted, cancellable};
use crate::util::{TaskId, unwind};

impl<V: 'static, E: 'static> WorkerLocal<V, E> {
    /// Starts workers up to the pool's [thread limit](crate::Metrics::thread_limit), and builds a
    /// value on each. A busy worker does that after its task.
    ///
    /// The inner result is the first error from `init`, so that a service with a wrong password fails
    /// at its start. If `pool` is a view with a timeout or a deadline, that limits the whole call. This is
    /// not a task, so the other options, the hooks and the metrics do not apply.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = coremax::Pool::fixed(4);
    /// let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory, |db| {
    ///     db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok()
    /// });
    /// db.warm_up(&pool).await??;
    /// assert_eq!(pool.metrics().threads(), 4);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the time is up, the pool is shut down, a thread cannot start, or `init` panics.
    /// [`task::pool`](crate::task::pool) refuses, since it has no threads of its own.
    pub fn warm_up(
        &self,
        pool: &Pool,
    ) -> impl Future<Output = Result<Result<(), E>, JoinError>> + Send + use<V, E>
    where
        E: Send,
    {
        let should_hold = pool.executor().config.hold_paused_clock;
        hold_clock_during(should_hold, self.clone().build_everywhere(pool.clone()))
    }

    async fn build_everywhere(self, pool: Pool) -> Result<Result<(), E>, JoinError>
    where
        E: Send,
    {
        let executor = pool.executor();
        executor.check_own_threads()?;
        let mut limit = Sleep::until(executor, pool.options.expires_at(executor.clock.now()));
        let mut results = TaskSet::new(&pool);
        let mut builds = Vec::new();
        executor.run_on_each_worker(|| {
            let (task, handle) = pool.new_task(self.build_here(&pool), TaskKind::Awaited);
            results.push(handle);
            task.mark_returned();
            builds.push(Arc::clone(&task));
            Unstarted { task }
        })?;
        let builds = Arc::new(Builds(builds));
        executor.add_listener(Arc::downgrade(&builds) as _);
        if executor.state() >= State::Stop {
            builds.stop();
        }
        poll_fn(|cx| {
            while let Poll::Ready(built) = Pin::new(&mut results).poll_next(cx) {
                match built {
                    None => return Poll::Ready(Ok(Ok(()))),
                    Some(Ok(Ok(()))) => {}
                    // That worker has exited, and needs no value.
                    Some(Err(error))
                        if error.kind() == JoinErrorKind::Shutdown && !pool.is_shutdown() => {}
                    Some(failure) => return Poll::Ready(failure),
                }
            }
            ready!(limit.poll(cx));
            Poll::Ready(Err(JoinError::aborted(
                TaskId::next(),
                true,
                AbortReason::TIMED_OUT,
            )))
        })
        .await
    }

    /// A task that builds the value of the thread that it runs on.
    fn build_here(&self, pool: &Pool) -> impl Task<Output = Result<(), E>> + use<V, E>
    where
        E: Send,
    {
        let local = self.clone();
        let context = pool.current_context();
        cancellable(move |token| {
            // On a work-stealing pool this may run inside a task that is using the value.
            if storage::has_loans() {
                return Ok(());
            }
            let build =
                || Loan::take(&local.shared, Some(token)).map(|loan| loan.end(Ending::Done));
            let built = context.run(Nesting::Outermost, || unwind::catch(build));
            built.unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }
}

/// The builds are chores and not the pool's tasks, so `shutdown_now` would not find them.
struct Builds(Vec<TaskRef>);

impl Builds {
    fn stop(&self) {
        for build in &self.0 {
            Arc::clone(build).cancel(AbortReason::SHUTDOWN);
        }
    }
}

impl Listener for Builds {
    fn close(self: Arc<Self>, state: State) -> Option<Box<dyn FnOnce() + Send>> {
        if state < State::Stop {
            return None;
        }
        Some(Box::new(move || self.stop()))
    }
}
