//! A `tower` service that runs a blocking function on a pool. Needs the feature `tower`.

use std::error::Error;
use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tower_service::Service;

use crate::pool::Pool;
use crate::pool::{Permit, Reserve};
use crate::task::CancelOnDrop;

/// The error of a [`BlockingService`], as tower's layers want it. Downcast it to the function's own
/// error, to [`JoinError`](crate::JoinError), or, from `poll_ready`, to
/// [`Rejected`](crate::Rejected).
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Runs a blocking `Fn(Request) -> Result<Response, E>` on a pool.
///
/// `poll_ready` waits for a [`Permit`], so `LoadShed` and `Buffer` see the pool's real state.
/// Dropping the response future cancels the task, so `Timeout` drops a call that has not started.
/// A clone starts with no permit.
///
/// Once `poll_ready` has been called, even if it was pending, the service gets room in its turn and
/// holds it until it is called or dropped. Under `LoadShed`, use a clone for each request, as axum
/// does.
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
    permit: Option<Permit>,
    reserve: Reserve,
    pool: Pool,
    function: Arc<F>,
    location: &'static Location<'static>,
}

impl<F> BlockingService<F> {
    /// A service that calls `function` on `pool`. Its tasks have this call as their location.
    #[track_caller]
    pub fn new(pool: &Pool, function: F) -> Self {
        Self::unready(pool, Arc::new(function), Location::caller())
    }

    fn unready(pool: &Pool, function: Arc<F>, location: &'static Location<'static>) -> Self {
        let (reserve, pool) = (pool.reserve(), pool.clone());
        BlockingService {
            permit: None,
            reserve,
            pool,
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
        if self.permit.is_none() {
            self.permit = Some(ready!(self.reserve.poll_unbudgeted(cx))?);
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let permit = self.permit.take().expect("call `poll_ready` before `call`");
        let function = Arc::clone(&self.function);
        let handle =
            permit.submit_from(self.location, move || function(request).map_err(Into::into));
        ResponseFuture {
            outcome: handle.cancel_on_drop(),
        }
    }
}

impl<F> Clone for BlockingService<F> {
    fn clone(&self) -> Self {
        Self::unready(&self.pool, Arc::clone(&self.function), self.location)
    }
}

impl<F> fmt::Debug for BlockingService<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingService")
            .field("pool", &self.pool)
            .field("ready", &self.permit.is_some())
            .finish_non_exhaustive()
    }
}

/// The future of a call to a [`BlockingService`]. Dropping it cancels the task.
#[must_use = "dropping it cancels the task"]
pub struct ResponseFuture<Response> {
    outcome: CancelOnDrop<Result<Response, BoxError>>,
}

impl<Response> Future for ResponseFuture<Response> {
    type Output = Result<Response, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(ready!(Pin::new(&mut self.outcome).poll(cx))?)
    }
}

impl<Response> fmt::Debug for ResponseFuture<Response> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ResponseFuture")
            .field(&self.outcome)
            .finish()
    }
}
