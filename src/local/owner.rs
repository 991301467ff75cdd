//! Tells the threads that hold a value when the last clone of its `WorkerLocal` is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::Sender;

use slab::Slab;

use super::table;
use crate::util::sync::Mutex;

/// Names a `WorkerLocal` and its clones. It is never reused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LocalId(u64);

/// A channel to each thread that holds a value.
type Holders = Arc<Mutex<Slab<Sender<LocalId>>>>;

pub(super) struct Owner {
    pub(super) id: LocalId,
    holders: Holders,
}

impl Owner {
    pub(super) fn new() -> Owner {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Owner {
            id: LocalId(NEXT_ID.fetch_add(1, Relaxed)),
            holders: Holders::default(),
        }
    }

    /// Has the owner send its id to `holder` when it is dropped, if the result still lives then.
    pub(super) fn watch(&self, holder: &Sender<LocalId>) -> Watch {
        Watch {
            index: self.holders.lock().insert(holder.clone()),
            holders: Arc::clone(&self.holders),
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        for (_, holder) in &*self.holders.lock() {
            // An error means that the thread has exited.
            let _ = holder.send(self.id);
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
