//! A count of unfinished work that one thread can wait for.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use super::sync;

/// `WaitGroup::counts` has the present holds in its low half, and all holds so far in its high half.
/// So taking a hold writes one word.
const PRESENT: u64 = 1;
const TAKEN: u64 = 1 << 32;

#[derive(Default)]
pub(crate) struct WaitGroup {
    counts: AtomicU64,
    /// Lets the last hold skip the lock while no one waits.
    is_awaited: AtomicBool,
    waiter: Mutex<Option<Waker>>,
}

/// Keeps a [`WaitGroup`] from being empty, until it is dropped.
pub(crate) struct Hold(Arc<WaitGroup>);

impl WaitGroup {
    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        self.counts.fetch_add(TAKEN + PRESENT, SeqCst);
        Hold(Arc::clone(self))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.counts.load(SeqCst).is_multiple_of(TAKEN)
    }

    /// How many holds have ever been taken. It wraps around.
    pub(crate) fn holds_taken(&self) -> u64 {
        self.counts.load(SeqCst) / TAKEN
    }

    /// Only the latest waker is woken, and it must not be user code.
    pub(crate) fn poll_empty(&self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_empty() {
            self.replace_waiter(Some(cx.waker().clone()));
            // The count is read again after this, so a hold that misses the flag is seen to be gone.
            self.is_awaited.store(true, SeqCst);
        }
        if self.is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Blocks until no hold is left.
    pub(crate) fn wait(&self) {
        if !self.is_empty() {
            sync::block_on(|cx| self.poll_empty(cx), || None);
        }
    }

    fn replace_waiter(&self, waker: Option<Waker>) -> Option<Waker> {
        let mut waiter = self.waiter.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut waiter, waker)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let group = &self.0;
        let was_last = group.counts.fetch_sub(PRESENT, SeqCst) % TAKEN == PRESENT;
        if was_last
            && group.is_awaited.load(SeqCst)
            && group.is_awaited.swap(false, SeqCst)
            && let Some(waiter) = group.replace_waiter(None)
        {
            waiter.wake();
        }
    }
}
