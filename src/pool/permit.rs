//! Room that is claimed before there is a task for it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::error::Rejected;
use crate::executor::{OnFull, PermitRequest};
use crate::pool::Pool;
use crate::raw_task::{JoinHandle, NewTask, Task, TaskKind};
use crate::util::budgeted;

/// # Reserving room
impl Pool {
    /// Waits for room for one task. Callers are served in the pool's [`Order`](crate::Order).
    ///
    /// It fails at shutdown, or at once if [`max_waiters`](crate::Builder::max_waiters) are waiting.
    /// That counts as a refused task in the metrics, and calls the `on_reject` hooks.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = coremax::Pool::fixed(1);
    /// let permit = pool.reserve().await?;
    /// let body = vec![0_u8; 1 << 20]; // Read only once there is room for it.
    /// assert_eq!(permit.submit(move || body.len()).await?, 1 << 20);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only its place in the line. Room that it was given passes on.
    #[track_caller]
    pub fn reserve(&self) -> Reserve {
        let pool = self.clone();
        let request = PermitRequest::new(self.options.clone());
        Reserve { pool, request }
    }
}

/// The future of [`Pool::reserve`].
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let permit = tokio::time::timeout(Duration::from_secs(1), pool.reserve()).await??;
/// # Ok(()) }
/// ```
#[must_use = "no room is reserved until this is polled"]
pub struct Reserve {
    pub(crate) request: PermitRequest,
    pub(crate) pool: Pool,
}

impl fmt::Debug for Reserve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reserve")
            .field("pool", &self.pool.name())
            .finish_non_exhaustive()
    }
}

impl Reserve {
    /// See `Executor::poll_reserve`. After it is ready, the next poll starts a new wait.
    pub(crate) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>> {
        self.pool.executor().poll_reserve(&mut self.request, cx)
    }

    /// Ignores tokio's budget, since a load shedder would take `Pending` for overload. After it is
    /// ready, the next poll starts a new wait. The caller must report a refusal.
    pub(crate) fn poll_unbudgeted(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Permit, Rejected>> {
        let granted = ready!(self.poll_room(cx));
        Poll::Ready(granted.map(|()| Permit {
            pool: self.pool.clone(),
            used: false,
        }))
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        self.pool.executor().unreserve(&self.request);
    }
}

impl Future for Reserve {
    type Output = Result<Permit, Rejected>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(budgeted(cx, |cx| self.poll_unbudgeted(cx)));
        let executor = self.pool.executor();
        Poll::Ready(result.inspect_err(|rejected| executor.reject_reservation(rejected)))
    }
}

/// Room for one task that no one else can take, given back on drop.
///
/// It survives [`resize`](Pool::resize) and does not hold up termination. After a shutdown its task
/// is refused. With [`drain_on_shutdown`](crate::Builder::drain_on_shutdown) it stays valid instead,
/// and termination waits until it is used or dropped.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let permit = pool.reserve().await?;
/// assert_eq!(permit.submit(|| 7).await?, 7);
/// # Ok(()) }
/// ```
#[must_use = "dropping a permit gives its room back"]
#[derive(Debug)]
pub struct Permit {
    pool: Pool,
    used: bool,
}

impl Permit {
    /// Submits a task into the reserved room.
    #[track_caller]
    pub fn submit<T: Task>(self, task: T) -> JoinHandle<T::Output> {
        let task = self.pool.new_task(task, TaskKind::Submitted);
        self.submit_new(task)
    }

    pub(crate) fn submit_new<V>(mut self, task: NewTask<V>) -> JoinHandle<V> {
        self.used = true;
        self.pool.submit_new(task, OnFull::UsePermit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.used {
            self.pool.executor().release_permit(&self.pool.options);
        }
    }
}
