//! A limit that can be changed while it is in use.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use crate::budget::budgeted;
use crate::line::{Line, Ticket};
use crate::sync::Mutex;
use crate::unwind;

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
    shares: Arc<Mutex<Shares>>,
}

#[derive(Default)]
struct Shares {
    limit: usize,
    in_use: usize,
    /// Empty whenever `in_use < limit`, so a newcomer cannot overtake.
    waiters: Line<Waker>,
    tickets: Ticket,
}

impl Shares {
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
            shares: Arc::new(Mutex::new(Shares {
                limit,
                ..Shares::default()
            })),
        }
    }

    /// Waits for a permit.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only its place in the line. A permit that it was given passes on.
    pub async fn acquire(&self) -> LatchPermit {
        let mut place = Place {
            latch: self,
            ticket: None,
        };
        poll_fn(|cx| budgeted(cx, |cx| place.poll(cx))).await;
        LatchPermit {
            latch: self.clone(),
        }
    }

    /// A permit, if one is free.
    pub fn try_acquire(&self) -> Option<LatchPermit> {
        let taken = self.shares.lock().take();
        taken.then(|| LatchPermit {
            latch: self.clone(),
        })
    }

    /// Changes the limit. Permits that are out stay valid.
    pub fn set_limit(&self, limit: usize) {
        self.update(|shares| shares.limit = limit);
    }

    /// The limit.
    pub fn limit(&self) -> usize {
        self.shares.lock().limit
    }

    /// How many permits are out. After the limit is lowered, this can be above it.
    pub fn in_use(&self) -> usize {
        self.shares.lock().in_use
    }

    /// Makes a change, then gives out the permits that it has freed.
    fn update<R>(&self, change: impl FnOnce(&mut Shares) -> R) -> R {
        let mut shares = self.shares.lock();
        let result = change(&mut shares);
        let mut served = Vec::new();
        while !shares.waiters.is_empty() && shares.take() {
            served.extend(shares.waiters.pop_oldest());
        }
        drop(shares);
        served.into_iter().for_each(unwind::wake);
        result
    }
}

/// A waiter. If its ticket is no longer in the line, it has been given a permit.
struct Place<'a> {
    latch: &'a LimitLatch,
    ticket: Option<Ticket>,
}

impl Place<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut waker = cx.waker().clone();
        let mut shares = self.latch.shares.lock();
        match self.ticket {
            Some(ticket) => {
                if let Some(stored) = shares.waiters.get_mut(ticket) {
                    mem::swap(stored, &mut waker);
                    return Poll::Pending;
                }
            }
            None if shares.take() => {}
            None => {
                let ticket = *self.ticket.insert(shares.tickets.issue());
                shares.waiters.push(ticket, waker);
                return Poll::Pending;
            }
        }
        self.ticket = None;
        Poll::Ready(())
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        self.latch.update(|shares| {
            let waker = shares.waiters.remove(ticket);
            shares.in_use -= usize::from(waker.is_none());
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
        self.latch.update(|shares| shares.in_use -= 1);
    }
}
