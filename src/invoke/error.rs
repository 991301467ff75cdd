use std::error::Error;
use std::fmt;

use crate::error::JoinError;

/// Why [`invoke_any`](crate::Pool::invoke_any) has no value.
///
/// ```
/// # use coremax::{InvokeAnyErrorKind, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let error = pool.invoke_any([|| "x".parse::<u8>()]).await.unwrap_err();
/// assert_eq!(error.kind(), InvokeAnyErrorKind::AllFailed);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InvokeAnyErrorKind {
    /// There were no tasks.
    Empty,
    /// Every task failed.
    AllFailed,
    /// The time ran out before any task succeeded.
    TimedOut,
}

impl fmt::Display for InvokeAnyErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            InvokeAnyErrorKind::Empty => "empty",
            InvokeAnyErrorKind::AllFailed => "all_failed",
            InvokeAnyErrorKind::TimedOut => "timed_out",
        })
    }
}

/// How one task of an [`invoke_any`](crate::Pool::invoke_any) failed.
///
/// ```
/// # use coremax::{Failure, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let error = pool.invoke_any([|| "x".parse::<u8>()]).await.unwrap_err();
/// assert!(matches!(error.into_failures()[0], Failure::Returned(_)));
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum Failure<E> {
    /// It returned this error.
    Returned(E),
    /// It did not return: it panicked, timed out, or was refused.
    Join(JoinError),
}

impl<E: fmt::Display> fmt::Display for Failure<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Returned(error) => error.fmt(f),
            Failure::Join(error) => error.fmt(f),
        }
    }
}

/// The error of [`invoke_any`](crate::Pool::invoke_any), with every task's failure.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let error = pool.invoke_any([|| "x".parse::<u8>()]).await.unwrap_err();
/// error.into_failures().iter().for_each(|failure| eprintln!("{failure}"));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct InvokeAnyError<E> {
    pub(super) kind: InvokeAnyErrorKind,
    pub(super) failures: Vec<Failure<E>>,
}

impl<E> InvokeAnyError<E> {
    /// Why there is no value.
    pub fn kind(&self) -> InvokeAnyErrorKind {
        self.kind
    }

    /// One failure per task, in input order.
    pub fn into_failures(self) -> Vec<Failure<E>> {
        self.failures
    }
}

impl<E> fmt::Display for InvokeAnyError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.failures.len();
        match self.kind {
            InvokeAnyErrorKind::Empty => f.write_str("invoke_any was given no tasks"),
            InvokeAnyErrorKind::AllFailed => write!(f, "all {tasks} tasks failed"),
            InvokeAnyErrorKind::TimedOut => write!(f, "none of {tasks} tasks succeeded in time"),
        }
    }
}

impl<E: fmt::Debug> Error for InvokeAnyError<E> {}

impl<E: fmt::Debug + fmt::Display> Error for Failure<E> {}
