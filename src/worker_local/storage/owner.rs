//! Tells the threads that hold a value to drop it, after `clear` or when its `WorkerLocal` is gone.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};

use slab::Slab;
use tokio::sync::watch;

use super::table;
use crate::raw_task::{StopSignal, TaskHost};
use crate::util::sync::Mutex;
use crate::util::unwind;

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// Names a `WorkerLocal` and its clones. It is never reused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LocalId(u64);

/// The pool that a thread is a worker of, if any.
pub(crate) type OwnPool = Option<Weak<dyn TaskHost>>;

/// A thread that holds a value.
struct Holder {
    thread: Sender<LocalId>,
    pool: OwnPool,
    /// Dropped after the value.
    dropped: watch::Sender<()>,
}

/// The workers that have been told to drop their values.
pub(crate) struct Clearing {
    /// Each closes when one worker has done so.
    pub(crate) signals: Vec<StopSignal>,
    /// Whether the pool of any of them holds a paused clock.
    pub(crate) holds_paused_clock: bool,
}

pub(crate) struct Owner {
    pub(crate) id: LocalId,
    generation: AtomicU64,
    holders: Arc<Mutex<Slab<Holder>>>,
}

impl Owner {
    pub(crate) fn new() -> Owner {
        Owner {
            id: LocalId(NEXT_ID.fetch_add(1, Relaxed)),
            generation: AtomicU64::new(0),
            holders: Arc::default(),
        }
    }

    /// How often `clear` has been called. A thread may read this before its message has arrived.
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Has `clear` send this owner's id to `thread`, for as long as the result lives.
    pub(super) fn register(&self, thread: &Sender<LocalId>, pool: OwnPool) -> Registration {
        let holder = Holder {
            thread: thread.clone(),
            pool,
            dropped: watch::Sender::new(()),
        };
        let index = self.holders.lock().insert(holder);
        Registration {
            holders: Arc::clone(&self.holders),
            index,
        }
    }

    /// Tells every thread to drop its value.
    pub(crate) fn clear(&self) -> Clearing {
        self.generation.fetch_add(1, Relaxed);
        let mut signals = Vec::new();
        let mut pools = Vec::<Weak<dyn TaskHost>>::new();
        for (_, holder) in &*self.holders.lock() {
            // An error means that the thread has exited.
            let _ = holder.thread.send(self.id);
            if let Some(pool) = &holder.pool {
                signals.push(holder.dropped.subscribe());
                if !pools.iter().any(|known| known.ptr_eq(pool)) {
                    pools.push(Weak::clone(pool));
                }
            }
        }
        let mut holds_paused_clock = false;
        for pool in pools.iter().filter_map(Weak::upgrade) {
            holds_paused_clock |= pool.holds_paused_clock();
            pool.wake_workers();
        }
        Clearing {
            signals,
            holds_paused_clock,
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.clear();
        table::drop_orphans();
    }
}

/// Keeps a thread on its owner's list of holders.
pub(super) struct Registration {
    holders: Arc<Mutex<Slab<Holder>>>,
    index: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let holder = self.holders.lock().remove(self.index);
        // This wakes whoever awaits `clear`, and a waker is user code.
        unwind::dispose(holder);
    }
}
