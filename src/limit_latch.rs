//! A limit that can be changed while it is in use.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::util::sync::Mutex;
use crate::util::{Seq, SeqQueue, budgeted, unwind};

/// Tomcat's connection limit: take a permit before `accept`, and keep it with the connection.
///
/// Waiters are served first come first served. Lowering the limit revokes nothing; raising it wakes
/// waiters. Clones share the limit.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let latch = coremax::LimitLatch::new(1);
/// let first = latch.acquire().await;
/// assert!(latch.try_acquire().is_none());
/// latch.set_limit(2);
/// assert!(latch.try_acquire().is_some());
/// # drop(first) }
/// ```
#[derive(Clone)]
pub struct LimitLatch {
    state: Arc<Mutex<LatchState>>,
}

#[derive(Default)]
struct LatchState {
    limit: usize,
    in_use: usize,
    /// Empty whenever `in_use < limit`, so a newcomer cannot overtake.
    waiters: SeqQueue<Waker>,
}

impl LatchState {
    fn take(&mut self) -> bool {
        let free = self.in_use < self.limit;
        self.in_use += usize::from(free);
        free
    }
}

impl LimitLatch {
    /// A latch that lets `limit` permits be out at once. With 0, everyone waits.
    pub fn new(limit: usize) -> Self {
        LimitLatch {
            state: Arc::new(Mutex::new(LatchState {
                limit,
                ..LatchState::default()
            })),
        }
    }

    /// Waits for a permit.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only its place in the line. A permit that it was given passes on.
    pub async fn acquire(&self) -> LatchPermit {
        let mut place = LatchWaiter {
            latch: self,
            seq: None,
        };
        poll_fn(|cx| budgeted(cx, |cx| place.poll(cx))).await;
        LatchPermit {
            latch: self.clone(),
        }
    }

    /// A permit, if one is free.
    pub fn try_acquire(&self) -> Option<LatchPermit> {
        let taken = self.state.lock().take();
        taken.then(|| LatchPermit {
            latch: self.clone(),
        })
    }

    /// Changes the limit. Permits that are out stay valid.
    pub fn set_limit(&self, limit: usize) {
        self.update(|state| state.limit = limit);
    }

    /// The limit.
    pub fn limit(&self) -> usize {
        self.state.lock().limit
    }

    /// How many permits are out. After the limit is lowered, this can be above it.
    pub fn in_use(&self) -> usize {
        self.state.lock().in_use
    }

    /// Makes a change, then gives out the permits that it has freed.
    fn update<R>(&self, change: impl FnOnce(&mut LatchState) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let mut served = Vec::new();
        while !state.waiters.is_empty() && state.take() {
            served.extend(state.waiters.pop_oldest());
        }
        drop(state);
        served.into_iter().map(Some).for_each(unwind::wake);
        result
    }
}

/// A caller of `acquire`. If it has waited and is no longer in the list, it has a permit.
struct LatchWaiter<'a> {
    latch: &'a LimitLatch,
    seq: Option<Seq>,
}

impl LatchWaiter<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut waker = cx.waker().clone();
        let mut state = self.latch.state.lock();
        if self.seq.is_some() || !state.take() {
            self.seq = state.waiters.register(self.seq, &mut waker);
        }
        drop(state);
        // A panic here would lose the permit.
        unwind::dispose(waker);
        match self.seq {
            Some(_) => Poll::Pending,
            None => Poll::Ready(()),
        }
    }
}

impl Drop for LatchWaiter<'_> {
    fn drop(&mut self) {
        let Some(seq) = self.seq else { return };
        self.latch.update(|state| {
            let waker = state.waiters.remove(seq);
            state.in_use -= usize::from(waker.is_none());
            waker
        });
    }
}

impl fmt::Debug for LimitLatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitLatch")
            .field("limit", &self.limit())
            .field("in_use", &self.in_use())
            .finish()
    }
}

/// One share of a [`LimitLatch`], given back on drop.
#[must_use = "dropping a permit gives it back"]
#[derive(Debug)]
pub struct LatchPermit {
    latch: LimitLatch,
}

impl Drop for LatchPermit {
    fn drop(&mut self) {
        self.latch.update(|state| state.in_use -= 1);
    }
}
