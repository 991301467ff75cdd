//! The options that make a `WorkerLocal` a connection pool.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::WorkerLocal;
use super::retry::Retry;
use super::shared::Shared;
use super::storage::Owner;

impl<V: 'static, E: 'static> WorkerLocal<V, E> {
    /// A builder for values that can go bad, such as connections to a server. It needs a
    /// [`reset`](WorkerLocalBuilder::reset) hook, and with only that it builds what [`new`](Self::new) does.
    pub fn builder(
        init: impl Fn() -> Result<V, E> + Send + Sync + 'static,
    ) -> WorkerLocalBuilder<V, E, false> {
        WorkerLocalBuilder(Shared {
            owner: Owner::new(),
            init: Box::new(init),
            check: None,
            // `build` does not compile until this has been replaced.
            reset: Box::new(|_| false),
            is_intact: None,
            interrupt: None,
            max_age: None,
            retry: Retry::default(),
        })
    }

    /// A builder for any driver that has an r2d2 manager. Needs the feature `r2d2`.
    ///
    /// The manager's `connect` builds a value, and its `is_valid` is the
    /// [`check`](WorkerLocalBuilder::check), every 500 ms. A value that `has_broken` after a use
    /// is dropped.
    ///
    /// A value is also checked after a use that returned an error. You must still give a
    /// [`reset`](WorkerLocalBuilder::reset) hook, because `has_broken` need not notice an open transaction.
    /// The [manual](crate::manual::database#postgresql) has an example.
    #[cfg(feature = "r2d2")]
    pub fn managed<M>(manager: M) -> WorkerLocalBuilder<V, E, false>
    where
        M: r2d2::ManageConnection<Connection = V, Error = E>,
    {
        /// A busy service hardly notices two checks a second, and a server takes longer to restart.
        const INTERVAL: Duration = Duration::from_millis(500);
        let manager = Arc::new(manager);
        let connects = Arc::clone(&manager);
        let checks = Arc::clone(&manager);
        let mut builder = Self::builder(move || connects.connect());
        builder.0.is_intact = Some(Box::new(move |value| !manager.has_broken(value)));
        builder.check(INTERVAL, move |value| checks.is_valid(value).is_ok())
    }
}

/// Configures a [`WorkerLocal`].
///
/// A *use* is one `with` or `try_with`, or one whole lease. A hook that panics drops the value. A value
/// that no closure of yours has been given is always kept, whatever is cancelled.
///
/// ```
/// use std::time::Duration;
/// use rusqlite::Connection;
///
/// let db = coremax::WorkerLocal::builder(Connection::open_in_memory)
///     .check(Duration::from_secs(1), |db| db.execute_batch("SELECT 1").is_ok())
///     .reset(|db| db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok())
///     .interrupt(|db| {
///         let handle = db.get_interrupt_handle();
///         move || handle.interrupt()
///     })
///     .max_age(Duration::from_secs(1800))
///     .retry_for(Duration::from_secs(5))
///     .build();
///
/// assert!(db.with(|db| db.execute_batch("BEGIN; not SQL")).is_err());
/// assert!(db.with(|db| Ok(db.is_autocommit()))?); // The transaction was rolled back.
/// # Ok::<(), rusqlite::Error>(())
/// ```
///
/// `HAS_RESET` tells whether [`reset`](Self::reset) has been called. Until then, `build` does not compile:
///
/// ```compile_fail,E0277
/// let db = coremax::WorkerLocal::builder(rusqlite::Connection::open_in_memory).build();
/// ```
#[must_use = "a builder does nothing until `build` is called"]
pub struct WorkerLocalBuilder<V, E, const HAS_RESET: bool = true>(Shared<V, E>);

impl<V, E, const HAS_RESET: bool> fmt::Debug for WorkerLocalBuilder<V, E, HAS_RESET> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerLocalBuilder").finish_non_exhaustive()
    }
}

/// A builder that has been given a `reset` hook. The trait exists for its error message.
#[diagnostic::on_unimplemented(
    message = "a `WorkerLocal` needs a `reset` hook",
    label = "call `.reset(..)` before `.build()`",
    note = "for a connection, roll back any open transaction, and return whether that worked",
    note = "for a value that an error cannot leave half changed, write `.reset(|_| true)`"
)]
pub trait HasReset {}

#[diagnostic::do_not_recommend]
impl<V, E> HasReset for WorkerLocalBuilder<V, E> {}

impl<V: 'static, E: 'static, const HAS_RESET: bool> WorkerLocalBuilder<V, E, HAS_RESET> {
    /// Calls `is_usable` before a use, if the value was built or last checked `interval` ago or more.
    /// With `false`, another value is built, and the caller never knows.
    pub fn check(
        mut self,
        interval: Duration,
        is_usable: impl Fn(&mut V) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.0.check = Some((interval, Box::new(is_usable)));
        self
    }

    /// Calls `reset` after a use that returned `Err` or was interrupted, and after every lease that was
    /// used, finished or not. With `true` the value is kept, and with `false` it is dropped. After a
    /// panic it is always dropped.
    ///
    /// There is no default, because none is safe. Keeping a connection after an error can leak its
    /// transaction to the next caller, and dropping one can lose an in-memory database.
    pub fn reset(
        mut self,
        reset: impl Fn(&mut V) -> bool + Send + Sync + 'static,
    ) -> WorkerLocalBuilder<V, E> {
        self.0.reset = Box::new(reset);
        WorkerLocalBuilder(self.0)
    }

    /// Says how to stop the driver. `prepare` is called at the start of each use in a pool's task.
    ///
    /// If the task is cancelled or times out, and your closure still has the value 40 ms later, the
    /// function that `prepare` gave is called on a new thread, where it may block. It is called again
    /// every 100 ms until the closure returns, and never for a later use. A request to a server may
    /// arrive after the function has returned, so the value rests for 40 ms before it is reset.
    ///
    /// Do not use the value in a rayon fork, whose thread may be in the middle of another task.
    pub fn interrupt<I: FnMut() + Send + 'static>(
        mut self,
        prepare: impl Fn(&V) -> I + Send + Sync + 'static,
    ) -> Self {
        self.0.interrupt = Some(Box::new(move |value| Box::new(prepare(value))));
        self
    }

    /// No use begins on an older value. Values are retired up to a tenth early, so that they do not
    /// all go at once. An old value that is not used stays until its thread exits.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.0.max_age = Some(age);
        self
    }

    /// If `init` fails, a use keeps trying for this long, or until its task is cancelled. Then it
    /// gives the last error.
    ///
    /// The pauses grow from 10 ms to half a second, and all the threads share them, so a server that
    /// is down is not flooded. A use that has had no turn makes one attempt at its end, to have an
    /// error to return. After a cancel, it first waits for a turn for up to half a second.
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.0.retry.limit = limit;
        self
    }

    /// Makes the `WorkerLocal`. No value is built yet.
    pub fn build(self) -> WorkerLocal<V, E>
    where
        Self: HasReset,
    {
        let shared = Arc::new(self.0);
        WorkerLocal { shared }
    }
}
