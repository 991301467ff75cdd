//! Tells the threads that hold a value when the last clone of its `WorkerLocal` is dropped.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use slab::Slab;

use super::table;
use crate::util::sync::Mutex;

/// Names a `WorkerLocal` and its clones. It is never reused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LocalId(u64);

type Holders = Arc<Mutex<Slab<Arc<Orphans>>>>;

pub(super) struct Owner {
    key: LocalId,
    holders: Holders,
}

impl Owner {
    pub(super) fn new() -> Owner {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        Owner {
            key: LocalId(NEXT_KEY.fetch_add(1, Relaxed)),
            holders: Holders::default(),
        }
    }

    pub(super) fn key(&self) -> LocalId {
        self.key
    }

    /// Has the owner add its key to `orphans` when it is dropped, if the result still lives then.
    pub(super) fn watch(&self, orphans: &Arc<Orphans>) -> Watch {
        Watch {
            index: self.holders.lock().insert(Arc::clone(orphans)),
            holders: Arc::clone(&self.holders),
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        for (_, orphans) in &*self.holders.lock() {
            orphans.push(self.key);
        }
        table::drop_orphans();
    }
}

pub(super) struct Watch {
    holders: Holders,
    index: usize,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.holders.lock().remove(self.index);
    }
}

/// The keys of one thread's values whose owners are gone.
#[derive(Default)]
pub(super) struct Orphans {
    keys: Mutex<Vec<LocalId>>,
    /// Whether there are any, so that a worker can look before each task without the lock.
    any: AtomicBool,
}

impl Orphans {
    fn push(&self, key: LocalId) {
        let mut keys = self.keys.lock();
        keys.push(key);
        self.any.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub(super) fn take(&self) -> Vec<LocalId> {
        let mut keys = self.keys.lock();
        self.any.store(false, Relaxed);
        mem::take(&mut keys)
    }
}
