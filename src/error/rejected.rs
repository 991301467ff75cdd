use std::error::Error;
use std::fmt;
use std::io;
use std::sync::Arc;

use super::join::JoinErrorKind;

/// Why a pool refused a task.
///
/// ```
/// # use coremax::{RejectReason, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// pool.shutdown();
/// assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Shutdown);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectReason {
    /// There was no room for the task, or no room to wait for it.
    Full,
    /// The pool had been shut down.
    Shutdown,
    /// The operating system refused a thread, and no live worker could take the task.
    SpawnFailed,
    /// The call was `lease` or `warm_up` on [`task::pool`](crate::task::pool), which has no threads of
    /// its own to keep connections on.
    NoOwnThreads,
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            RejectReason::Full => "full",
            RejectReason::Shutdown => "shutdown",
            RejectReason::SpawnFailed => "spawn_failed",
            RejectReason::NoOwnThreads => "no_own_threads",
        })
    }
}

/// A refusal, with the pool's counts at the moment of the decision.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let builder = Pool::builder().on_reject(|rejected| {
///     eprintln!("{} refused a task, with {} queued", rejected.pool_name(), rejected.queued());
/// });
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "RejectedExecutionException")]
pub struct Rejected {
    pub(crate) reason: RejectReason,
    pub(crate) pool: Arc<str>,
    pub(crate) threads: usize,
    pub(crate) queued: usize,
    pub(crate) waiting_for_room: usize,
    pub(crate) source: Option<Arc<io::Error>>,
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.reason {
            RejectReason::Full => "is full",
            RejectReason::Shutdown => "is shut down",
            RejectReason::SpawnFailed => "could not start a thread",
            RejectReason::NoOwnThreads => {
                "borrows tokio's threads, so it can neither bound nor close connections; \
                 give those a pool of their own, such as Pool::fixed(8)"
            }
        };
        write!(
            f,
            "pool {:?} {why} (threads: {}, queued: {}, waiting for room: {})",
            self.pool, self.threads, self.queued, self.waiting_for_room
        )
    }
}

impl Rejected {
    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        self.reason
    }

    /// How many workers the pool had.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many tasks were queued.
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// How many callers were waiting for room.
    pub fn waiting_for_room(&self) -> usize {
        self.waiting_for_room
    }

    /// The name of the pool that refused.
    pub fn pool_name(&self) -> &str {
        &self.pool
    }

    pub(crate) fn kind(&self) -> JoinErrorKind {
        match self.reason {
            RejectReason::Shutdown => JoinErrorKind::Shutdown,
            RejectReason::Full | RejectReason::SpawnFailed | RejectReason::NoOwnThreads => {
                JoinErrorKind::Rejected
            }
        }
    }
}

impl Error for Rejected {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

/// A refusal from [`try_submit`](crate::Pool::try_submit), which holds the task.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// pool.shutdown();
/// let task = pool.try_submit(|| 7).unwrap_err().into_task();
/// assert_eq!(task(), 7);
/// # Ok(()) }
/// ```
pub struct TrySubmitError<T> {
    pub(crate) rejected: Rejected,
    pub(crate) task: Box<T>,
}

impl<T> fmt::Display for TrySubmitError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.rejected, f)
    }
}

impl<T> fmt::Debug for TrySubmitError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrySubmitError")
            .field("rejected", &self.rejected)
            .finish_non_exhaustive()
    }
}

impl<T> TrySubmitError<T> {
    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        self.rejected.reason
    }

    /// Takes the task back.
    pub fn into_task(self) -> T {
        *self.task
    }
}

impl<T> From<TrySubmitError<T>> for Rejected {
    fn from(error: TrySubmitError<T>) -> Rejected {
        error.rejected
    }
}

impl<T> Error for TrySubmitError<T> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.rejected.source()
    }
}
