//! A `tower` service that runs a blocking function on a pool. Needs the feature `tower`.

use std::error::Error;
use std::fmt;
use std::mem;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tower_service::Service;

use crate::error::{RejectReason, Rejected};
use crate::executor::OnFull;
use crate::pool::{Permit, Pool, Reserve};
use crate::raw_task::{CancelOnDrop, JoinHandle, TaskKind, new_task};

/// The error of a [`BlockingService`], as tower's layers want it. Downcast it to the function's own
/// error, to [`JoinError`](crate::JoinError), or to [`Rejected`].
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Runs a blocking `Fn(Request) -> Result<Response, E>` on a pool.
///
/// `poll_ready` waits for a [`Permit`], so `LoadShed` and `Buffer` see the pool's real state.
/// Dropping the response future cancels the task, so `Timeout` drops a call that has not started.
/// A clone starts with no permit.
///
/// tower's `Timeout` starts at `call`, so it does not cover the wait for room. To limit that too, put
/// `LoadShed` or `Buffer` inside the `Timeout`, or a timeout around the whole request.
///
/// `poll_ready` fails only after a shutdown, because tower takes that as the end of the service. If
/// [`max_waiters`](crate::Builder::max_waiters) are already waiting, it succeeds and the call fails.
///
/// Once `poll_ready` has been called, even if it was pending, the service gets room in its turn and
/// holds it until it is called or dropped. Under `LoadShed`, use a clone for each request, as axum
/// does. A draining pool does not wait for a service that was ready before the shutdown.
///
/// ```
/// use coremax::{Pool, Queue, tower::BlockingService};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main] async fn main() -> Result<(), coremax::tower::BoxError> {
/// let pool = Pool::builder().max_threads(4).queue(Queue::Bounded(16)).build()?;
/// let parse = ServiceBuilder::new()
///     .load_shed()
///     .timeout(std::time::Duration::from_secs(5))
///     .service(BlockingService::new(&pool, |text: String| text.parse::<u32>()));
/// assert_eq!(parse.oneshot("42".into()).await?, 42);
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// `call` panics unless `poll_ready` has returned `Ok` since the last call.
pub struct BlockingService<F> {
    readiness: Readiness,
    reserve: Reserve,
    function: Arc<F>,
    location: &'static Location<'static>,
}

impl<F> fmt::Debug for BlockingService<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingService")
            .field("pool", &self.reserve.pool.name())
            .field("readiness", &self.readiness)
            .finish_non_exhaustive()
    }
}

#[derive(Debug)]
enum Readiness {
    Unknown,
    Reserved(Permit),
    /// It could not wait for room, so the next call is refused unless there is room by then.
    Overloaded,
}

impl<F> BlockingService<F> {
    /// A service that calls `function` on `pool`. Its tasks have this call as their location.
    #[track_caller]
    pub fn new(pool: &Pool, function: F) -> Self {
        let mut pool = pool.clone();
        pool.options.settings_mut().is_service = true;
        Self::unready(&pool, Arc::new(function), Location::caller())
    }

    fn unready(pool: &Pool, function: Arc<F>, location: &'static Location<'static>) -> Self {
        let mut reserve = pool.reserve();
        reserve.request.location = location;
        BlockingService {
            readiness: Readiness::Unknown,
            reserve,
            function,
            location,
        }
    }
}

impl<F, Request, Response, E> Service<Request> for BlockingService<F>
where
    F: Fn(Request) -> Result<Response, E> + Send + Sync + 'static,
    Request: Send + 'static,
    Response: Send + 'static,
    E: Into<BoxError>,
{
    type Response = Response;
    type Error = BoxError;
    type Future = ResponseFuture<Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if let Readiness::Unknown = self.readiness {
            self.readiness = match ready!(self.reserve.poll_unbudgeted(cx)) {
                Ok(permit) => Readiness::Reserved(permit),
                Err(rejected) if rejected.reason() == RejectReason::Full => Readiness::Overloaded,
                Err(rejected) => {
                    self.reserve.pool.executor().reject_reservation(&rejected);
                    return Poll::Ready(Err(rejected.into()));
                }
            };
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let function = Arc::clone(&self.function);
        let readiness = mem::replace(&mut self.readiness, Readiness::Unknown);
        let pool = &self.reserve.pool;
        let header = pool.new_header(TaskKind::Awaited, self.location);
        let task = new_task(header, move || function(request).map_err(Into::into));
        let outcome = match readiness {
            Readiness::Reserved(permit) => Ok(permit.submit_new(task)),
            Readiness::Overloaded => {
                let (task, handle) = task;
                match pool.submit_task(task, OnFull::Reject) {
                    Ok(()) => Ok(handle),
                    Err(refusal) => {
                        // The caller is told, so the task is not lost.
                        drop(handle.task.take_outcome());
                        Err(refusal.0)
                    }
                }
            }
            Readiness::Unknown => panic!("call `poll_ready` before `call`"),
        };
        let outcome = outcome.map(JoinHandle::cancel_on_drop);
        ResponseFuture { outcome }
    }
}

impl<F> Clone for BlockingService<F> {
    fn clone(&self) -> Self {
        Self::unready(
            &self.reserve.pool,
            Arc::clone(&self.function),
            self.location,
        )
    }
}

/// The future of a call to a [`BlockingService`]. Dropping it cancels the task.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// use tower::{Service, ServiceExt};
///
/// let mut parse = coremax::tower::BlockingService::new(&pool, |text: &str| text.parse::<u8>());
/// let response = parse.ready().await.unwrap().call("7");
/// assert_eq!(response.await.unwrap(), 7);
/// # Ok(()) }
/// ```
#[must_use = "dropping it cancels the task"]
pub struct ResponseFuture<Response> {
    outcome: Result<CancelOnDrop<Result<Response, BoxError>>, Rejected>,
}

impl<Response> fmt::Debug for ResponseFuture<Response> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture")
            .field("outcome", &self.outcome)
            .finish()
    }
}

impl<Response> Future for ResponseFuture<Response> {
    type Output = Result<Response, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let task = self.outcome.as_mut().map_err(|rejected| rejected.clone())?;
        Poll::Ready(ready!(Pin::new(task).poll(cx))?)
    }
}
