//! Holding one worker and its [`WorkerLocal`] value for a series of calls.

use std::future::poll_fn;
use std::panic;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::sync::oneshot;

use super::WorkerLocal;
use super::loan::{Ending, Loan};
use crate::error::JoinError;
use crate::executor::OnFull;
use crate::pool::{Pool, Run};
use crate::task::{CancelToken, Nesting, cancellable};
use crate::util::{spend_budget, unwind};
use crate::wait::{Backoff, Channel};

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
    /// blocks that thread until the lease ends. Under
    /// [`hold_paused_clock`](crate::Builder::hold_paused_clock) the clock stands still for the whole
    /// lease, so a `sleep` between two calls needs `tokio::time::advance`.
    ///
    /// ```
    /// use coremax::{Pool, WorkerLocal};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = Pool::fixed(4);
    /// let db = WorkerLocal::new(rusqlite::Connection::open_in_memory);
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
    /// # let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory);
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
        let (local, received) = (local.clone(), Arc::clone(&requests));
        let task = cancellable(move |token| serve(&local, report, &received, token));
        let mut lease = Lease {
            run: self.task(task).lazily(on_full),
            error: None,
            requests,
            backoff: Backoff::default(),
        };
        async move {
            let built = lease.reply(built).await?;
            if built.is_err() {
                // The task is about to return. Waiting for that frees its worker first (P5).
                let _ = (&mut lease.run).await;
            }
            Ok(built.map(|()| lease))
        }
    }
}

/// One worker and its value, from [`Pool::lease`].
///
/// End it with [`finish`](Self::finish). After a drop, a timeout or `shutdown_now`, the value goes
/// to its [`reset`](crate::WorkerLocalBuilder::reset) hook. With no such hook, or after a panic in a
/// call, it is dropped and rebuilt for the next user. So no one inherits a half-done transaction. If no
/// call has begun, the value is kept as it is.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// # let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory);
/// let mut lease = pool.lease(&db).await??;
/// lease.call(|db| db.execute_batch("BEGIN")).await??;
/// lease.call(|db| db.execute_batch("COMMIT")).await??;
/// lease.finish().await?;
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug)]
#[debug("Lease({run:?})")]
#[must_use = "dropping a lease resets or discards its value"]
pub struct Lease<V: 'static> {
    run: Run<()>,
    /// Why the task ended early, once a call has reported that.
    error: Option<JoinError>,
    requests: Arc<Channel<Request<V>>>,
    backoff: Backoff,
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
    pub async fn call<R: Send + 'static>(
        &mut self,
        f: impl FnOnce(&mut V) -> R + Send + 'static,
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

    /// Gives the worker back to the pool, and the value back to its thread.
    ///
    /// # Errors
    ///
    /// If the lease had already ended in another way.
    pub async fn finish(mut self) -> Result<(), JoinError> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        self.send(Request::Finish);
        (&mut self.run).await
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
            return Err(error.duplicate());
        }
        let spinner = &self.run.pool.executor().spinner;
        let spin = || spinner.wait_in_poll(&self.backoff, || !reply.is_empty());
        let mut waited = self.run.is_submitted().then(spin);
        poll_fn(|cx| {
            // A reply comes first, even after a timeout, because the call has had its effect.
            if !reply.is_terminated()
                && let Poll::Ready(Ok(value)) = Pin::new(&mut reply).poll(cx)
            {
                spend_budget(cx, waited.take().unwrap_or_default());
                return Poll::Ready(Ok(value));
            }
            ready!(self.run.poll_finished(cx));
            Poll::Ready(reply.try_recv().map_err(|_| {
                let outcome = self.run.take_outcome();
                let error = outcome.expect_err("only `finish` ends a lease well");
                self.error = Some(error.duplicate());
                self.drop_requests();
                error
            }))
        })
        .await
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
            Request::Finish => return loan.end(Ending::Done),
            Request::Call(call) => {
                if let Err(payload) = loan.call(call) {
                    drop(loan);
                    panic::resume_unwind(payload);
                }
            }
        }
    }
    loan.end(Ending::Unfinished);
}

type Call<V> = Box<dyn FnOnce(&mut V) -> Result<(), unwind::PanicPayload> + Send>;

enum Request<V> {
    Call(Call<V>),
    Finish,
}
