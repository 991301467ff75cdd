//! One lazily built value per thread.

mod loan;
mod owner;
mod table;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::loan::Loan;
use self::owner::Owner;
pub(crate) use self::table::{drop_all, drop_orphans, has_loans};

/// One lazily built value per thread, such as a database connection.
///
/// The value need not be `Send`. It is rebuilt after a failed `init`, a panic in
/// [`with`](Self::with), or [`discard`](Self::discard). Clones share the values.
///
/// ```
/// use coremax::{Pool, WorkerLocal};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = Pool::fixed(4);
/// let db = WorkerLocal::new(rusqlite::Connection::open_in_memory);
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
/// log or call `Handle::block_on`. Any other thread does it in a thread-local's destructor, when
/// the thread-locals that it began to use after its first value, such as a logger's, are gone. If
/// the destructor needs those, call `discard` before such a thread ends.
///
/// When the last clone is dropped, the thread that drops it drops its value at once, and each
/// worker by its next task. Other threads do when they next use any `WorkerLocal`.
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

struct Shared<V, E> {
    owner: Owner,
    init: Box<dyn Fn() -> Result<V, E> + Send + Sync>,
}

impl<V: 'static, E: 'static> WorkerLocal<V, E> {
    /// `init` builds a thread's value when that thread first needs it.
    pub fn new(init: impl Fn() -> Result<V, E> + Send + Sync + 'static) -> Self {
        let (owner, init) = (Owner::new(), Box::new(init));
        WorkerLocal {
            shared: Arc::new(Shared { owner, init }),
        }
    }

    /// Calls `f` with this thread's value. An error from `f` leaves the value in place. On a
    /// thread that is exiting and has dropped its values, one is built for this call alone.
    ///
    /// # Panics
    ///
    /// If it is re-entered on the same thread, from `f` or from `init`.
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
    /// let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory);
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
    #[track_caller]
    pub fn try_with<R, E2: From<E>>(
        &self,
        f: impl FnOnce(&mut V) -> Result<R, E2>,
    ) -> Result<R, E2> {
        let mut loan = self.borrow()?;
        let result = f(&mut loan);
        loan.give_back();
        result
    }

    /// Drops this thread's value, if it has one, so that the next use builds another. Inside
    /// [`with`](Self::with), it is dropped when the closure returns.
    ///
    /// ```
    /// let db = coremax::WorkerLocal::new(rusqlite::Connection::open_in_memory);
    /// let result = db.with(|connection| {
    ///     connection.execute_batch("not SQL").inspect_err(|_| db.discard())
    /// });
    /// assert!(result.is_err());
    /// ```
    pub fn discard(&self) {
        table::discard(self.shared.owner.id);
    }

    /// Takes this thread's value, building it if need be. Panics if it is on loan already.
    #[track_caller]
    pub(crate) fn borrow(&self) -> Result<Loan<V>, E> {
        Loan::take(&self.shared.owner, &self.shared.init)
    }
}

impl<V, E> Clone for WorkerLocal<V, E> {
    fn clone(&self) -> Self {
        WorkerLocal {
            shared: Arc::clone(&self.shared),
        }
    }
}

impl<V, E> fmt::Debug for WorkerLocal<V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerLocal").finish_non_exhaustive()
    }
}
