//! One lazily built value per thread.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, Weak};

use crate::util::unwind;

/// One lazily built value per thread, such as a database connection.
///
/// The value need not be `Send`. It is dropped on its own thread when that exits, and is rebuilt
/// after a failed `init` or a panic in [`with`](Self::with). Used only from a pool's tasks, there
/// are never more values than the pool has threads. Clones share the values.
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
pub struct WorkerLocal<V, E> {
    init: Arc<Init<V, E>>,
}

struct Init<V, E>(Box<dyn Fn() -> Result<V, E> + Send + Sync>);

thread_local! {
    /// A list, since a thread seldom has more than a few.
    static SLOTS: RefCell<Vec<Slot>> = const { RefCell::new(Vec::new()) };
}

struct Slot {
    /// Keeps the owner's address from being reused, so that address can be the key.
    owner: Weak<dyn Any>,
    /// `None` while a call of `with` has it.
    value: Option<Value>,
}

/// A panic in a thread-local's destructor would abort the process (P3).
struct Value(Option<Box<dyn Any>>);

impl Drop for Value {
    fn drop(&mut self) {
        unwind::dispose(self.0.take());
    }
}

/// A value that is out of its slot. Unless it is given back, the slot is removed.
struct Loan {
    owner: Weak<dyn Any>,
    returned: Option<Value>,
}

impl Loan {
    #[track_caller]
    fn take(owner: Weak<dyn Any>) -> (Loan, Option<Value>) {
        let (value, _orphans) = SLOTS.with_borrow_mut(|slots| {
            if let Some(slot) = slots.iter_mut().find(|slot| slot.owner.ptr_eq(&owner)) {
                return (slot.value.take().map(Some), Vec::new());
            }
            let orphans = slots
                .extract_if(.., |slot| slot.owner.strong_count() == 0)
                .collect();
            slots.push(Slot {
                owner: Weak::clone(&owner),
                value: None,
            });
            (Some(None), orphans)
        });
        let value = value.expect("`WorkerLocal::with` was re-entered; pass the value down instead");
        (
            Loan {
                owner,
                returned: None,
            },
            value,
        )
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        SLOTS.with_borrow_mut(|slots| {
            let index = slots.iter().position(|slot| slot.owner.ptr_eq(&self.owner));
            let index = index.expect("a slot stays while it is on loan");
            match self.returned.take() {
                Some(value) => slots[index].value = Some(value),
                None => drop(slots.swap_remove(index)),
            }
        });
    }
}

impl<V: 'static, E: 'static> WorkerLocal<V, E> {
    /// `init` builds a thread's value when that thread first needs it.
    pub fn new(init: impl Fn() -> Result<V, E> + Send + Sync + 'static) -> Self {
        WorkerLocal {
            init: Arc::new(Init(Box::new(init))),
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
        if SLOTS.try_with(|_| ()).is_err() {
            return f(&mut (self.init.0)()?);
        }
        let (mut loan, value) = Loan::take(Arc::downgrade(&self.init) as Weak<dyn Any>);
        let mut value = match value {
            Some(value) => value,
            None => Value(Some(Box::new((self.init.0)()?))),
        };
        let typed = value.0.as_mut().and_then(|value| value.downcast_mut());
        let result = f(typed.expect("a slot holds its owner's type"));
        loan.returned = Some(value);
        result
    }
}

impl<V, E> Clone for WorkerLocal<V, E> {
    fn clone(&self) -> Self {
        WorkerLocal {
            init: Arc::clone(&self.init),
        }
    }
}

impl<V, E> fmt::Debug for WorkerLocal<V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerLocal").finish_non_exhaustive()
    }
}
