use std::any::Any;
use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use super::rejected::Rejected;
use crate::util::{PanicPayload, TaskId, unwind};

/// Why a task gave no value.
///
/// ```
/// # use coremax::{JoinErrorKind, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let status = match pool.try_run(|| ()).await.map_err(|error| error.kind()) {
///     Ok(()) => 200,
///     Err(JoinErrorKind::Rejected | JoinErrorKind::Shutdown) => 503,
///     Err(JoinErrorKind::TimedOut) => 504,
///     Err(_) => 500,
/// };
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinErrorKind {
    /// The task panicked.
    Panicked,
    /// It was cancelled.
    Cancelled,
    /// Its timeout or deadline passed.
    TimedOut,
    /// `Discard` or `DiscardOldest` dropped it.
    Discarded,
    /// It was refused, for a reason other than shutdown.
    Rejected,
    /// It was refused after a shutdown, or dropped or cancelled by one.
    Shutdown,
}

impl fmt::Display for JoinErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            JoinErrorKind::Panicked => "panicked",
            JoinErrorKind::Cancelled => "cancelled",
            JoinErrorKind::TimedOut => "timed_out",
            JoinErrorKind::Discarded => "discarded",
            JoinErrorKind::Rejected => "rejected",
            JoinErrorKind::Shutdown => "shutdown",
        })
    }
}

impl JoinErrorKind {
    /// In the order of their discriminants, which index the counters.
    pub(crate) const ALL: [JoinErrorKind; 6] = [
        Self::Panicked,
        Self::Cancelled,
        Self::TimedOut,
        Self::Discarded,
        Self::Rejected,
        Self::Shutdown,
    ];
}

/// Why a task was ended before it could return.
#[derive(Clone, Debug)]
pub(crate) enum AbortReason {
    Plain(JoinErrorKind),
    Rejected(Box<Rejected>),
    /// A running task with the same serial key waited for it.
    JoinedByOwnKey,
}

impl From<Rejected> for AbortReason {
    fn from(rejected: Rejected) -> AbortReason {
        AbortReason::Rejected(Box::new(rejected))
    }
}

impl AbortReason {
    pub(crate) const CANCELLED: AbortReason = AbortReason::Plain(JoinErrorKind::Cancelled);
    pub(crate) const TIMED_OUT: AbortReason = AbortReason::Plain(JoinErrorKind::TimedOut);
    pub(crate) const DISCARDED: AbortReason = AbortReason::Plain(JoinErrorKind::Discarded);
    pub(crate) const SHUTDOWN: AbortReason = AbortReason::Plain(JoinErrorKind::Shutdown);

    pub(crate) fn kind(&self) -> JoinErrorKind {
        match self {
            AbortReason::Plain(kind) => *kind,
            AbortReason::JoinedByOwnKey => JoinErrorKind::Cancelled,
            AbortReason::Rejected(rejected) => rejected.kind(),
        }
    }
}

/// The reason that a task's handle resolved without a value.
///
/// ```
/// # use coremax::{JoinErrorKind, Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let error = pool.task(|| ()).timeout(Duration::ZERO).run().await.unwrap_err();
/// assert_eq!(error.kind(), JoinErrorKind::TimedOut);
/// assert!(!error.started()); // So it is safe to try again.
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct JoinError {
    id: TaskId,
    started: bool,
    pub(crate) counts_as_cancel: bool,
    detail: Detail,
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinError")
            .field("id", &self.id)
            .field("kind", &self.kind())
            .field("message", &self.to_string())
            .field("source", &self.source())
            .finish_non_exhaustive()
    }
}

#[derive(Clone)]
enum Detail {
    Aborted(AbortReason),
    Panicked(Arc<Panic>),
}

/// What the clones of an error share.
struct Panic {
    message: Option<String>,
    /// `None` once a clone has taken it.
    payload: Mutex<Option<PanicPayload>>,
}

impl JoinError {
    /// The task that failed.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// False means that the task never began, and so is safe to retry.
    pub fn started(&self) -> bool {
        self.started
    }

    pub(crate) fn aborted(id: TaskId, started: bool, reason: AbortReason) -> JoinError {
        JoinError::new(id, started, Detail::Aborted(reason))
    }

    pub(crate) fn panicked(id: TaskId, payload: PanicPayload) -> JoinError {
        let panic = Panic {
            message: unwind::message(&payload).map(str::to_owned),
            payload: Mutex::new(Some(payload)),
        };
        JoinError::new(id, true, Detail::Panicked(Arc::new(panic)))
    }

    fn new(id: TaskId, started: bool, detail: Detail) -> JoinError {
        JoinError {
            id,
            started,
            counts_as_cancel: false,
            detail,
        }
    }

    /// What happened to the task.
    pub fn kind(&self) -> JoinErrorKind {
        match &self.detail {
            Detail::Aborted(reason) => reason.kind(),
            Detail::Panicked(_) => JoinErrorKind::Panicked,
        }
    }

    /// The refusal, if the pool refused the task.
    pub fn rejected(&self) -> Option<&Rejected> {
        match &self.detail {
            Detail::Aborted(AbortReason::Rejected(rejected)) => Some(rejected),
            _ => None,
        }
    }

    /// Whether the kind is [`JoinErrorKind::Panicked`].
    pub fn is_panic(&self) -> bool {
        self.kind() == JoinErrorKind::Panicked
    }

    /// Whether the kind is [`JoinErrorKind::Cancelled`]. For a task from
    /// [`task::spawn_blocking`](crate::task::spawn_blocking), it is true for every error but a panic.
    pub fn is_cancelled(&self) -> bool {
        self.counts_as_cancel || self.kind() == JoinErrorKind::Cancelled
    }

    /// The panic's payload, for [`std::panic::resume_unwind`].
    ///
    /// A payload cannot be copied. So of an error's clones the first to ask gets it, and the others
    /// get its message as a `String`, or `()` if it had none.
    ///
    /// # Panics
    ///
    /// If the task did not panic.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send + 'static> {
        self.try_into_panic()
            .expect("`into_panic` needs a task that panicked")
    }

    /// The panic's payload, or this error again if the task did not panic.
    ///
    /// # Errors
    ///
    /// If the task did not panic.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send + 'static>, JoinError> {
        let Detail::Panicked(panic) = &self.detail else {
            return Err(self);
        };
        let payload = panic
            .payload
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        Ok(payload.unwrap_or_else(|| match &panic.message {
            Some(message) => Box::new(message.clone()),
            None => Box::new(()),
        }))
    }

    fn panic_message(&self) -> Option<&str> {
        match &self.detail {
            Detail::Panicked(panic) => panic.message.as_deref(),
            Detail::Aborted(_) => None,
        }
    }
}

const JOINED_BY_OWN_KEY: &str = "was cancelled, because a running task with the same serial key \
    joined it, which would deadlock; do the work in that task, or do not wait for it there";

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {} ", self.id)?;
        if let Some(rejected) = self.rejected() {
            return write!(f, "was refused: {rejected}");
        }
        if let Some(message) = self.panic_message() {
            return write!(f, "panicked with message {message:?}");
        }
        if let Detail::Aborted(AbortReason::JoinedByOwnKey) = self.detail {
            return f.write_str(JOINED_BY_OWN_KEY);
        }
        f.write_str(match self.kind() {
            JoinErrorKind::Panicked => "panicked",
            JoinErrorKind::Cancelled => "was cancelled",
            JoinErrorKind::TimedOut => "timed out",
            JoinErrorKind::Discarded => "was discarded by a full pool",
            JoinErrorKind::Rejected => "was refused",
            JoinErrorKind::Shutdown => "was ended by a shutdown",
        })?;
        if !self.started {
            f.write_str(" before it started")?;
        }
        Ok(())
    }
}

impl Error for JoinError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.rejected()?.source()
    }
}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> io::Error {
        let kind = match error.kind() {
            JoinErrorKind::TimedOut => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

impl From<Rejected> for JoinError {
    /// A refusal has no task, so the error has an id of its own.
    fn from(rejected: Rejected) -> JoinError {
        JoinError::aborted(TaskId::next(), false, rejected.into())
    }
}

impl From<Rejected> for io::Error {
    fn from(rejected: Rejected) -> io::Error {
        io::Error::other(rejected)
    }
}
