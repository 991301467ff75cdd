//! A limit that can be changed while it is in use.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::task::coop;

use crate::util::sync::Mutex;
use crate::util::{Seq, SeqQueue, unwind};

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

impl fmt::Debug for LimitLatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitLatch")
            .field("limit", &self.limit())
            .field("in_use", &self.in_use())
            .finish()
    }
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
        let state = Arc::<Mutex<LatchState>>::default();
        state.lock().limit = limit;
        LimitLatch { state }
    }

    /// Waits for a permit.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only its place in the line. A permit that it was given passes on.
    pub async fn acquire(&self) -> LatchPermit {
        coop::cooperative(async {
            let place = self.update(|state| {
                if state.take() {
                    return None;
                }
                Some(state.waiters.push(Waker::noop().clone()))
            });
            let mut permit = self.permit(place);
            poll_fn(|cx| permit.poll_granted(cx)).await;
            permit
        })
        .await
    }

    /// A permit, if one is free.
    pub fn try_acquire(&self) -> Option<LatchPermit> {
        self.update(LatchState::take).then(|| self.permit(None))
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

    fn permit(&self, waiting: Option<Seq>) -> LatchPermit {
        let latch = self.clone();
        LatchPermit { latch, waiting }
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

/// One share of a [`LimitLatch`], given back on drop.
///
/// ```
/// # use coremax::{LimitLatch, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let latch = LimitLatch::new(100);
/// let permit = latch.acquire().await;
/// drop(permit); // When the connection closes.
/// assert_eq!(latch.in_use(), 0);
/// # Ok(()) }
/// ```
#[must_use = "dropping a permit gives it back"]
#[derive(Debug)]
pub struct LatchPermit {
    latch: LimitLatch,
    /// The place in line, while `acquire` waits. A permit that has left the line is granted.
    waiting: Option<Seq>,
}

impl LatchPermit {
    fn poll_granted(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.waiting.is_some() {
            let mut waker = cx.waker().clone();
            let state = &self.latch.state;
            self.waiting = state.lock().waiters.register(self.waiting, &mut waker);
            unwind::dispose(waker);
        }
        self.waiting.map_or(Poll::Ready(()), |_| Poll::Pending)
    }
}

impl Drop for LatchPermit {
    fn drop(&mut self) {
        self.latch.update(|state| {
            let waker = self.waiting.and_then(|seq| state.waiters.remove(seq));
            state.in_use -= usize::from(waker.is_none());
            waker
        });
    }
}
