//! Why an item has no output.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use crate::error::JoinError;

/// Why a [`Batcher`](crate::Batcher) has no output for an item.
///
/// ```
/// use coremax::BatchError;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = coremax::Pool::fixed(2);
/// let batcher = pool.batcher(|_: Vec<u32>| Err::<Vec<()>, _>("the disk is full")).build()?;
/// let Err(BatchError::Failed(error)) = batcher.run(7).await else { panic!() };
/// assert_eq!(*error, "the disk is full");
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum BatchError<E> {
    /// The batcher's function returned this for the item's batch.
    Failed(Arc<E>),
    /// The item was refused, timed out or was stopped by a shutdown. Or the function panicked, or
    /// returned the wrong number of outputs, which counts as a panic.
    /// [`started`](JoinError::started) is false only if the item was never given to the function.
    Join(JoinError),
}

impl<E> Clone for BatchError<E> {
    fn clone(&self) -> Self {
        match self {
            BatchError::Failed(error) => BatchError::Failed(Arc::clone(error)),
            BatchError::Join(error) => BatchError::Join(error.clone()),
        }
    }
}

impl<E: fmt::Display> fmt::Display for BatchError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            BatchError::Failed(error) => write!(f, "the batch failed: {error}"),
            BatchError::Join(error) => error.fmt(f),
        }
    }
}

impl<E: Error> Error for BatchError<E> {
    /// The message has that of the inner error, so the source is that error's source.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            BatchError::Failed(error) => error.source(),
            BatchError::Join(error) => error.source(),
        }
    }
}
