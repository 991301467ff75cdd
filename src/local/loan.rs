//! A thread's value while it is in use.

use std::marker::PhantomData;
use std::mem;
use std::ops::{Deref, DerefMut};

use tokio::runtime::Handle;

use super::owner::{LocalId, Owner};
use super::table;
use crate::task::runtime_locals_are_gone;
use crate::util::unwind;

/// A value that is out of its thread's table. Unless it is given back, it is discarded.
pub(crate) struct Loan<V> {
    /// First, so that the value's destructor finds its slot free.
    slot: LentSlot,
    value: Box<Value<V>>,
}

impl<V: 'static> Loan<V> {
    #[track_caller]
    pub(super) fn take<E>(owner: &Owner, init: impl FnOnce() -> Result<V, E>) -> Result<Self, E> {
        table::drop_orphans();
        let stored = table::lend(owner);
        let slot = LentSlot(owner.id, PhantomData);
        let value = match stored {
            Some(value) => value.downcast().expect("a slot holds its owner's type"),
            None => Box::new(Value {
                runtime: Handle::try_current().ok(),
                value: Some(init()?),
            }),
        };
        Ok(Loan { slot, value })
    }

    /// Keeps the value for the next use, unless it was discarded meanwhile.
    pub(crate) fn give_back(self) {
        let key = self.slot.0;
        mem::forget(self.slot);
        table::give_back(key, self.value);
    }
}

impl<V> Deref for Loan<V> {
    type Target = V;

    fn deref(&self) -> &V {
        self.value.value.as_ref().expect("only `drop` takes it")
    }
}

impl<V> DerefMut for Loan<V> {
    fn deref_mut(&mut self) -> &mut V {
        self.value.value.as_mut().expect("only `drop` takes it")
    }
}

/// Removes the slot when it is dropped. It is not `Send`, because the slot is this thread's.
struct LentSlot(LocalId, PhantomData<*const ()>);

impl Drop for LentSlot {
    fn drop(&mut self) {
        table::remove(self.0);
    }
}

/// Drops a value in the runtime that it was built in, and contains a panic (P3).
struct Value<V> {
    value: Option<V>,
    runtime: Option<Handle>,
}

impl<V> Drop for Value<V> {
    fn drop(&mut self) {
        unwind::contain("a destructor", || {
            let runtime = self.runtime.as_ref().filter(|_| !runtime_locals_are_gone());
            let _runtime = runtime.map(Handle::enter);
            drop(self.value.take());
        });
    }
}
