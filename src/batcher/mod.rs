//! Many small calls as one.
//!
//! Items wait in a [`queue`], and ordinary tasks of the pool take them out in batches. Each caller
//! has a [`call`], which gets its outcome through a [`reply`].

mod batch;
mod call;
mod error;
mod queue;
mod reply;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use self::call::Call;
pub use self::error::BatchError;
use self::queue::{BatchFn, Mode, Shared, Sizes};
use crate::error::ConfigError;
use crate::pool::Pool;

/// Enough to share a commit widely, and few enough for one statement's parameters.
const DEFAULT_MAX_ITEMS: usize = 256;
/// Far more than a service has open requests, yet a bound on the memory that a flood can hold.
const DEFAULT_CAPACITY: usize = 65_536;

/// # Batching
impl Pool {
    /// Prepares a [`Batcher`], which does many small calls as one.
    ///
    /// `run` is given the items that have piled up, in order, and returns one output for each. An item
    /// that can fail by itself has a `Result` as its output. `Err` fails the whole batch. No item is
    /// ever given to `run` twice.
    ///
    /// Each batch is one task of this pool or view. A view's timeout and deadline apply to each item,
    /// from its own submission, and never to the batch. So does a `max_queue_wait`. A batch serves many
    /// callers, so it has no caller's span or task-locals.
    ///
    /// ```
    /// use std::convert::Infallible;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = coremax::Pool::fixed(2);
    /// let lengths = |texts: Vec<String>| Ok::<_, Infallible>(texts.iter().map(String::len).collect());
    /// let batcher = pool.batcher(lengths).max_items(64).build()?;
    /// assert_eq!(batcher.run("tea".into()).await?, 3);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn batcher<I: Send + 'static, O: Send + 'static, E: Send + Sync + 'static>(
        &self,
        run: impl Fn(Vec<I>) -> Result<Vec<O>, E> + Send + Sync + 'static,
    ) -> BatcherBuilder<I, O, E> {
        BatcherBuilder {
            pool: self.clone(),
            run: Box::new(run),
            location: Location::caller(),
            sizes: Sizes {
                max_items: DEFAULT_MAX_ITEMS,
                capacity: DEFAULT_CAPACITY,
                concurrency: 1,
            },
        }
    }
}

/// Configures a [`Batcher`]. It comes from [`Pool::batcher`].
///
/// ```
/// # let pool = coremax::Pool::fixed(2);
/// let builder = pool.batcher(|rows: Vec<u32>| Ok::<_, std::io::Error>(rows));
/// let batcher = builder.max_items(100).capacity(1_000).concurrency(2).build()?;
/// # Ok::<(), coremax::ConfigError>(())
/// ```
#[must_use = "a builder does nothing until `build` is called"]
pub struct BatcherBuilder<I, O, E> {
    pool: Pool,
    run: BatchFn<I, O, E>,
    location: &'static Location<'static>,
    sizes: Sizes,
}

impl<I, O, E> fmt::Debug for BatcherBuilder<I, O, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatcherBuilder")
            .field("max_items", &self.sizes.max_items)
            .field("capacity", &self.sizes.capacity)
            .field("concurrency", &self.sizes.concurrency)
            .finish_non_exhaustive()
    }
}

impl<I: Send + 'static, O: Send + 'static, E: Send + Sync + 'static> BatcherBuilder<I, O, E> {
    /// The most items in one batch. Default 256. A batch takes what is waiting when it starts, so an
    /// item that is alone waits for nothing.
    pub fn max_items(mut self, n: usize) -> Self {
        self.sizes.max_items = n;
        self
    }

    /// How many items may wait for a batch. Default 65,536. Callers that wait for a place are served
    /// in order, and the pool's [`max_waiters`](crate::Builder::max_waiters) limits their number.
    pub fn capacity(mut self, n: usize) -> Self {
        self.sizes.capacity = n;
        self
    }

    /// How many batches may run at once. Default 1, with which items are handled in the order of their
    /// submission.
    pub fn concurrency(mut self, n: usize) -> Self {
        self.sizes.concurrency = n;
        self
    }

    /// Makes the batcher. No task starts until there is an item.
    ///
    /// # Errors
    ///
    /// If a setting is 0. The error names it.
    pub fn build(self) -> Result<Batcher<I, O, E>, ConfigError> {
        let settings = [
            ("max_items", self.sizes.max_items),
            ("capacity", self.sizes.capacity),
            ("concurrency", self.sizes.concurrency),
        ];
        if let Some((name, _)) = settings.iter().find(|(_, value)| *value == 0) {
            let message =
                format!("a batcher's {name} is 0, so no item could run; set it to at least 1");
            return Err(ConfigError::new(self.pool.name(), message));
        }
        Ok(Batcher {
            shared: Shared::new(&self.pool, self.run, self.location, self.sizes),
            pool: self.pool,
        })
    }
}

/// Does many small calls as one, such as writes that share a commit. It comes from [`Pool::batcher`].
///
/// The three calls treat an item as the pool's calls of the same names treat a task:
///
/// | Call | Submits | If the batcher is full | If the future is dropped |
/// |---|---|---|---|
/// | [`run`](Self::run) | at the first poll | It waits for a place. | The item is left out, unless its batch has begun. |
/// | [`try_run`](Self::try_run) | at the first poll | It is refused. | The same. |
/// | [`enqueue`](Self::enqueue) | at the call | It waits for a place. | The item runs anyway. |
///
/// Clones share the batcher, and count as clones of its pool. The [manual](crate::manual::batching)
/// has recipes for a database and for a model.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = coremax::Pool::fixed(2);
/// let double = |numbers: Vec<u32>| Ok::<_, std::io::Error>(numbers.iter().map(|n| 2 * n).collect());
/// let batcher = pool.batcher(double).build()?;
/// let outputs = futures::future::try_join_all([1, 2, 3].map(|n| batcher.run(n))).await?;
/// assert_eq!(outputs, [2, 4, 6]);
/// # Ok(()) }
/// ```
pub struct Batcher<I, O, E> {
    shared: Arc<Shared<I, O, E>>,
    /// A batch holds only `shared`, so that it does not keep the pool's last clone from waiting for it.
    pool: Pool,
}

impl<I, O, E> Clone for Batcher<I, O, E> {
    fn clone(&self) -> Self {
        Batcher {
            shared: Arc::clone(&self.shared),
            pool: self.pool.clone(),
        }
    }
}

impl<I, O, E> fmt::Debug for Batcher<I, O, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher")
            .field("pool", &self.pool.name())
            .field("waiting", &self.shared.waiting())
            .finish_non_exhaustive()
    }
}

impl<I: Send + 'static, O: Send + 'static, E: Send + Sync + 'static> Batcher<I, O, E> {
    /// Has `item` handled in a batch, and waits for a place if the batcher is full.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future takes the item out, unless its batch has begun.
    ///
    /// # Errors
    ///
    /// If the item's batch fails, or the item is refused, times out or is stopped by a shutdown.
    pub fn run(
        &self,
        item: I,
    ) -> impl Future<Output = Result<O, BatchError<E>>> + Send + 'static + use<I, O, E> {
        Call::lazy(self.clone(), item, Mode::Run)
    }

    /// [`run`](Self::run) for handlers that shed load: it is refused at once if the batcher is full.
    ///
    /// ```
    /// use coremax::BatchError;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = coremax::Pool::fixed(2);
    /// # let batcher = pool.batcher(|rows: Vec<u32>| Ok::<_, std::io::Error>(rows)).build()?;
    /// let status = match batcher.try_run(7).await {
    ///     Ok(_) => 200,
    ///     Err(BatchError::Join(error)) if error.rejected().is_some() => 503,
    ///     Err(_) => 500,
    /// };
    /// assert_eq!(status, 200);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `run`.
    pub fn try_run(
        &self,
        item: I,
    ) -> impl Future<Output = Result<O, BatchError<E>>> + Send + 'static + use<I, O, E> {
        Call::lazy(self.clone(), item, Mode::TryRun)
    }

    /// Submits an item that must not be lost. It runs even if the future is dropped.
    /// [`Pool::shutdown`] runs it too, and the [end of the program](crate::Builder::wait_at_exit)
    /// waits for it.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = coremax::Pool::fixed(2);
    /// # let batcher = pool.batcher(|rows: Vec<u32>| Ok::<_, std::io::Error>(rows)).build()?;
    /// (0..1_000).for_each(|row| drop(batcher.enqueue(row)));
    /// pool.shutdown().await;
    /// assert_eq!(batcher.waiting(), 0);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn enqueue(
        &self,
        item: I,
    ) -> impl Future<Output = Result<O, BatchError<E>>> + Send + 'static + use<I, O, E> {
        Call::submitted(&self.shared, item, Mode::Enqueue)
    }

    /// The items that wait for a batch. Callers that wait for a place do not count.
    pub fn waiting(&self) -> usize {
        self.shared.waiting()
    }
}
