//! One lazily built value per thread.

mod builder;
mod interrupt;
mod lease;
mod loan;
mod retry;
mod shared;
pub(crate) mod storage;
mod warm_up;

use std::fmt;
use std::sync::Arc;

use tokio::runtime::Handle;

pub use self::builder::WorkerLocalBuilder;
pub use self::lease::Lease;
use self::loan::{Ending, Loan};
use self::shared::Shared;
use self::storage::Clearing;
use crate::executor::{hold_clock_during, own_pool};
use crate::raw_task::wait_until_stopped;

/// One lazily built value per thread, such as a database connection.
///
/// The value need not be `Send`. It is rebuilt after a failed `init`, a panic in
/// [`with`](Self::with), or [`discard`](Self::discard). Clones share the values. For
/// connections that can break, use [`builder`](Self::builder).
///
/// ```
/// use coremax::{Pool, WorkerLocal};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = Pool::fixed(4);
/// let db = WorkerLocal::new(rusqlite::Connection::open_in_memory, |db| {
///     db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok()
/// });
/// let sum: i64 = pool
///     .run(move || db.with(|db| db.query_row("SELECT 1 + 2", [], |row| row.get(0))))
///     .await??;
/// assert_eq!(sum, 3);
/// # Ok(()) }
/// ```
///
/// # When values are dropped
///
/// A value is dropped on its own thread, inside the tokio runtime that was current at `init`. A
/// pool's thread does that as it exits, after its `on_thread_stop` hooks, and the destructor may
/// log or call `Handle::block_on`. Any other thread does it in a thread-local's destructor. Other
/// thread-locals may be gone by then, a subscriber's too, so its `tracing` events are left out. If the
/// destructor must log or needs a thread-local, call `discard` before the thread ends.
///
/// When the last clone is dropped, the thread that drops it drops its value at once, and each
/// worker as soon as it is free. Other threads do when they next use any `WorkerLocal`. A value that
/// was built outside any runtime waits for a use outside one, since its destructor may block.
///
/// # Limits
///
/// Used only from a pool's tasks, there is one value for each worker. That is not a hard bound: a
/// worker that is exiting may still hold its value when its replacement builds one, and under
/// `CallerRuns` or `NewThread` every thread that runs a task builds its own. If the bound must
/// hold, have `init` take a permit from a semaphore, and keep that in the value.
///
/// It cannot be re-entered, not even through an inline join: inside `with`, do not `blocking_join`
/// a task that uses the same `WorkerLocal`, since that task may run on this thread. Earlier tasks
/// of the joined task's serial key are safe: they get a thread, and a value, of their own.
pub struct WorkerLocal<V, E> {
    shared: Arc<Shared<V, E>>,
}

impl<V, E> fmt::Debug for WorkerLocal<V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerLocal").finish_non_exhaustive()
    }
}

impl<V: 'static, E: 'static> WorkerLocal<V, E> {
    /// `init` builds a thread's value when that thread first needs it.
    ///
    /// `reset` makes the value fit for the next caller. It runs after a use that returned `Err` or was
    /// interrupted, and after every lease that was used, finished or not. `true` keeps the value, and
    /// `false` drops it. For a connection, roll back any open transaction. For a value that an error
    /// cannot leave half changed, pass `|_| true`.
    ///
    /// ```
    /// let buffer = coremax::WorkerLocal::new(|| Ok::<_, ()>(Vec::<u8>::new()), |buffer| {
    ///     buffer.clear();
    ///     true
    /// });
    /// assert!(buffer.with(|buffer| Err::<(), _>(buffer.push(1))).is_err());
    /// assert_eq!(buffer.with(|buffer| Ok(buffer.len())), Ok(0));
    /// ```
    pub fn new(
        init: impl Fn() -> Result<V, E> + Send + Sync + 'static,
        reset: impl Fn(&mut V) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::builder(init).reset(reset).build()
    }

    /// Calls `f` with this thread's value. After an error from `f`, the value goes to the
    /// [`reset`](WorkerLocalBuilder::reset) hook. On a thread
    /// that is exiting and has dropped its values, one is built for this call alone.
    ///
    /// ```
    /// # use coremax::{Pool};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = Pool::fixed(2);
    /// # let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory, |_| true);
    /// pool.run(move || db.with(|db| db.execute_batch("CREATE TABLE t (n)"))).await??;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If it is re-entered on the same thread, from `f` or from `init`.
    ///
    /// # Errors
    ///
    /// The error of `init`, or of `f`.
    #[track_caller]
    pub fn with<R>(&self, f: impl FnOnce(&mut V) -> Result<R, E>) -> Result<R, E> {
        self.try_with(f)
    }

    /// Like [`with`](Self::with), but `f` has its own error type, to which an error from `init` is
    /// converted.
    ///
    /// ```
    /// use std::error::Error;
    ///
    /// let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory, |db| {
    ///     db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok()
    /// });
    /// let port = db.try_with(|db| -> Result<u16, Box<dyn Error>> {
    ///     let text: String = db.query_row("SELECT '8080'", [], |row| row.get(0))?;
    ///     Ok(text.parse()?)
    /// })?;
    /// assert_eq!(port, 8080);
    /// # Ok::<(), Box<dyn Error>>(())
    /// ```
    ///
    /// # Panics
    ///
    /// As for `with`.
    ///
    /// # Errors
    ///
    /// As for `with`.
    #[track_caller]
    pub fn try_with<R, E2: From<E>>(
        &self,
        f: impl FnOnce(&mut V) -> Result<R, E2>,
    ) -> Result<R, E2> {
        let mut loan = Loan::take(&self.shared, None)?;
        let result = loan.call(f);
        loan.end(result.as_ref().map_or(Ending::Failed, |_| Ending::Done));
        result
    }

    /// Drops this thread's value, if it has one, so that the next use builds another. Inside
    /// [`with`](Self::with), it is dropped when the closure returns.
    ///
    /// ```
    /// let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory, |db| {
    ///     db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok()
    /// });
    /// let result = db.with(|connection| {
    ///     connection.execute_batch("not SQL").inspect_err(|_| db.discard())
    /// });
    /// assert!(result.is_err());
    /// ```
    pub fn discard(&self) {
        storage::discard(self.shared.owner.id);
    }

    /// Makes sure that no value which exists now is lent again, as after a change of password.
    ///
    /// It takes effect at the call. The future resolves once every pool's worker has dropped its
    /// value, parked workers too. A busy worker does that after its task, so a task must not wait for
    /// this while it uses the value.
    ///
    /// It does not wait for any other thread, such as one of tokio's, also under
    /// [`task::pool`](crate::task::pool). Such a thread drops its value when it next uses any
    /// `WorkerLocal`, or exits. Async code drops no value here, since a destructor may block.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory, |db| {
    ///     db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok()
    /// });
    /// db.clear().await; // The workers have closed their connections.
    /// # }
    /// ```
    pub fn clear(&self) -> impl Future<Output = ()> + Send + 'static + use<V, E> {
        let Clearing {
            signals,
            holds_paused_clock,
        } = self.shared.owner.clear();
        let may_be_async = Handle::try_current().is_ok() && own_pool().is_none();
        if !may_be_async {
            storage::drop_orphans();
        }
        hold_clock_during(holds_paused_clock, wait_until_stopped(signals))
    }
}

impl<V, E> Clone for WorkerLocal<V, E> {
    fn clone(&self) -> Self {
        let shared = Arc::clone(&self.shared);
        WorkerLocal { shared }
    }
}
