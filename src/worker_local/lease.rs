//! Holding one worker and its [`WorkerLocal`] value for a series of calls.

use std::fmt;
use std::future::poll_fn;
use std::panic;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::sync::oneshot;

use super::WorkerLocal;
use super::loan::{Ending, Loan};
use crate::channel::Channel;
use crate::error::JoinError;
use crate::executor::{Backoff, OnFull, hold_clock_during};
use crate::pool::{Pool, Run};
use crate::raw_task::{CancelToken, Nesting, TaskKind, Watch, cancellable};
use crate::util::unwind;

/// # Leases
impl Pool {
    /// Holds one worker and its value of `local` for a series of calls, such as a transaction that
    /// spans awaits. `V` need not be `Send`.
    ///
    /// It waits for room as [`run`](Pool::run) does. The whole lease is one task: it takes its
    /// options from [`with`](Pool::with), counts once in the metrics, and a graceful shutdown waits
    /// for it.
    ///
    /// While you hold a lease, do not await other work of the same pool: if leases hold every
    /// worker, that work never starts. On a work-stealing pool a lease blocks one of rayon's
    /// threads, and any task that is waiting for its forks on that thread.
    ///
    /// Like any task, a lease that has not started is handed back by `shutdown_now`. Running it then
    /// blocks that thread until the lease ends.
    ///
    /// ```
    /// use coremax::{Pool, WorkerLocal};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = Pool::fixed(4);
    /// let db = WorkerLocal::new(rusqlite::Connection::open_in_memory, |db| {
    ///     db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok()
    /// });
    ///
    /// let mut lease = pool.lease(&db).await??;
    /// lease.call(|db| db.execute_batch("BEGIN; CREATE TABLE t (n)")).await??;
    /// tokio::task::yield_now().await; // No other task can use this connection meanwhile.
    /// lease.call(|db| db.execute_batch("COMMIT")).await??;
    /// lease.finish().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the task.
    ///
    /// # Errors
    ///
    /// The outer error is a refusal, a timeout or a panic. The inner one is that of `local`'s `init`.
    /// [`task::pool`](crate::task::pool) refuses every lease, since it has no threads of its own.
    #[track_caller]
    pub fn lease<V: 'static, E: Send + 'static>(
        &self,
        local: &WorkerLocal<V, E>,
    ) -> impl Future<Output = Result<Result<Lease<V>, E>, JoinError>> + Send + use<V, E> {
        self.lease_or(local, OnFull::WAIT)
    }

    /// [`lease`](Pool::lease), but refused at once by a full pool, as [`try_run`](Pool::try_run) is.
    ///
    /// ```
    /// # use coremax::{Pool};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = Pool::fixed(2);
    /// # let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory, |_| true);
    /// let lease = pool.try_lease(&db).await??; // The outer error is the refusal.
    /// lease.finish().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `lease`, and at once if the pool is full.
    #[track_caller]
    pub fn try_lease<V: 'static, E: Send + 'static>(
        &self,
        local: &WorkerLocal<V, E>,
    ) -> impl Future<Output = Result<Result<Lease<V>, E>, JoinError>> + Send + use<V, E> {
        self.lease_or(local, OnFull::Reject)
    }

    #[track_caller]
    fn lease_or<V: 'static, E: Send + 'static>(
        &self,
        local: &WorkerLocal<V, E>,
        on_full: OnFull,
    ) -> impl Future<Output = Result<Result<Lease<V>, E>, JoinError>> + Send + use<V, E> {
        let (report, built) = oneshot::channel();
        let requests = Channel::new(usize::MAX, &self.executor().spinner);
        let local = local.clone();
        let received = Arc::clone(&requests);
        let task = cancellable(move |token| serve(&local, report, &received, token));
        let mut lease = Lease {
            run: Run::new(self, self.new_task(task, TaskKind::Interactive), on_full),
            error: None,
            requests,
            backoff: Backoff::default(),
        };
        async move {
            lease.run.pool.executor().check_own_threads()?;
            let built = lease.reply(built).await?;
            if built.is_err() {
                // The task is about to return. Waiting for that frees its worker first (P5).
                let _ = lease.task_outcome().await;
            }
            Ok(built.map(|()| lease))
        }
    }
}

/// One worker and its value, from [`Pool::lease`].
///
/// End it with [`finish`](Self::finish). However it ends, the value then goes to its
/// [`reset`](crate::WorkerLocalBuilder::reset) hook, so no one inherits a half-done transaction. After
/// a panic in a call the value is dropped instead. If no call has begun, it is kept as it is.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// # let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory, |_| true);
/// let mut lease = pool.lease(&db).await??;
/// lease.call(|db| db.execute_batch("BEGIN")).await??;
/// lease.call(|db| db.execute_batch("COMMIT")).await??;
/// lease.finish().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping a lease ends it"]
pub struct Lease<V: 'static> {
    run: Run<()>,
    /// Why the task ended early, once a call has reported that.
    error: Option<JoinError>,
    requests: Arc<Channel<Request<V>>>,
    backoff: Backoff,
}

impl<V> fmt::Debug for Lease<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("task", &self.run)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl<V> Lease<V> {
    /// Calls `f` with the value, on the lease's worker and in the caller's span.
    ///
    /// # Errors
    ///
    /// If `f` panics, or the lease times out or is stopped. Later calls fail in the same way.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped after its first poll, `f` still runs, and ends before the next call
    /// starts. If the lease is dropped too, a call that has not begun never does.
    pub fn call<R: Send + 'static>(
        &mut self,
        f: impl FnOnce(&mut V) -> R + Send + 'static,
    ) -> impl Future<Output = Result<R, JoinError>> {
        // Boxed at once, so that a large closure is not copied from one stack frame to the next.
        self.call_boxed(Box::new(f))
    }

    async fn call_boxed<R: Send + 'static>(
        &mut self,
        f: Box<impl FnOnce(&mut V) -> R + Send + 'static>,
    ) -> Result<R, JoinError> {
        let (reply, result) = oneshot::channel();
        if self.error.is_none() {
            let context = self.run.pool.current_context();
            self.send(Request::Call(Box::new(move |value| {
                let returned = context.run(Nesting::Nested, || unwind::catch(|| f(value)))?;
                unwind::dispose(reply.send(returned));
                Ok(())
            })));
        }
        self.reply(result).await
    }

    /// Resets the value, and gives the worker back to the pool.
    ///
    /// # Errors
    ///
    /// If the lease had already ended in another way.
    pub async fn finish(mut self) -> Result<(), JoinError> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        self.send(Request::Finish);
        self.task_outcome().await
    }

    async fn task_outcome(&mut self) -> Result<(), JoinError> {
        hold_clock_during(self.holds_paused_clock(), &mut self.run).await
    }

    fn holds_paused_clock(&self) -> bool {
        self.run.pool.executor().config.hold_paused_clock
    }

    /// The channel refuses a request only once the task has ended, and `run` reports why.
    fn send(&self, request: Request<V>) {
        unwind::dispose(self.requests.send(request, Duration::MAX));
    }

    /// Drops the calls that will never run. One at a time, since each destructor may panic (P3).
    fn drop_requests(&self) {
        for request in self.requests.take_all() {
            unwind::dispose(request);
        }
    }

    /// Waits for the worker's reply, or for the task to end without one.
    async fn reply<R>(&mut self, mut reply: oneshot::Receiver<R>) -> Result<R, JoinError> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        let should_hold = self.holds_paused_clock();
        let mut watch = Watch::default();
        if self.run.is_submitted() {
            watch = self.run.pool.executor().spinner.begin_watch(&self.backoff);
        }
        let poll_reply = poll_fn(|cx| {
            // A reply comes first, even after a timeout, because the call has had its effect.
            if !reply.is_terminated()
                && let Poll::Ready(Ok(value)) = Pin::new(&mut reply).poll(cx)
            {
                self.backoff.end_watch(&mut watch);
                return Poll::Ready(Ok(value));
            }
            if self.run.poll_finished(cx).is_pending() {
                ready!(
                    self.backoff
                        .continue_watch(&mut watch, cx, || !reply.is_empty())
                );
                self.backoff.end_watch(&mut watch);
            }
            Poll::Ready(reply.try_recv().map_err(|_| {
                let outcome = self.run.take_outcome();
                let error = outcome.expect_err("only `finish` ends a lease well");
                self.error = Some(error.clone());
                self.drop_requests();
                error
            }))
        });
        hold_clock_during(should_hold, poll_reply).await
    }
}

impl<V> Drop for Lease<V> {
    fn drop(&mut self) {
        self.drop_requests();
    }
}

/// The lease's task.
fn serve<V: 'static, E: 'static>(
    local: &WorkerLocal<V, E>,
    report: oneshot::Sender<Result<(), E>>,
    requests: &Arc<Channel<Request<V>>>,
    token: &CancelToken,
) {
    let mut loan = match Loan::take(&local.shared, Some(token)) {
        Ok(loan) => loan,
        Err(error) => return drop(report.send(Err(error))),
    };
    let on_cancel = Arc::clone(requests);
    let _wake = token.wake_on_cancel(move || on_cancel.close());
    let _ = report.send(Ok(()));
    while let Some(request) = requests.receive() {
        match request {
            _ if token.is_cancelled() => {
                unwind::dispose(request);
                break;
            }
            Request::Finish => break,
            Request::Call(call) => {
                if let Err(payload) = loan.call(call) {
                    drop(loan);
                    panic::resume_unwind(payload);
                }
            }
        }
    }
    loan.end(Ending::Lease);
}

type Call<V> = Box<dyn FnOnce(&mut V) -> Result<(), unwind::PanicPayload> + Send>;

enum Request<V> {
    Call(Call<V>),
    Finish,
}
