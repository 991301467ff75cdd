//! The channel between a task's thread and its async caller, for leases and streams.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use crate::executor::{Spinner, WaitGuard};
use crate::metrics::WaitingFor;
use crate::util::sync::{self, Condvar, Mutex, MutexGuard};
use crate::util::{Clock, Timestamp, mark, unwind};

/// A sender that finds the channel full waits until it is half empty, or for this long. If it went
/// on at the first free place, the two threads would take turns, or fight for the lock, at every item.
///
/// Linux's timer interrupt comes at least this often on a busy CPU. With a delay of 1 ms, a stream
/// on full CPUs is 60% slower in a virtual machine, probably because each wait sets the hardware timer.
const REFILL_DELAY: Duration = Duration::from_millis(10);

/// A bounded queue of which one end may block, and the other is async.
///
/// A stream's thread sends, and its caller polls. A lease's caller sends, which never blocks since
/// that channel has no bound, and its thread receives.
pub(crate) struct Channel<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    spinner: Arc<Spinner>,
}

struct State<T> {
    items: VecDeque<T>,
    capacity: usize,
    sent: u64,
    /// Set while an async receiver is waiting for an item.
    receiver: Option<Waker>,
    /// What the blocked threads are waiting for, if any has blocked since the last notification.
    awaited: Option<Condition<T>>,
    is_closed: bool,
}

type Locked<'a, T> = MutexGuard<'a, State<T>>;
type Condition<T> = fn(&State<T>) -> bool;

impl<T> State<T> {
    /// A receiver that is waiting takes an item even if the capacity is 0.
    fn may_send(&self) -> bool {
        self.items.len() < self.capacity || self.receiver.is_some() || self.is_closed
    }

    fn is_half_empty(&self) -> bool {
        self.may_send() && (self.items.len() <= self.capacity / 2 || self.is_closed)
    }

    fn may_receive(&self) -> bool {
        !self.items.is_empty() || self.is_closed
    }
}

impl<T> Channel<T> {
    pub(crate) fn new(capacity: usize, spinner: &Arc<Spinner>) -> Arc<Channel<T>> {
        let state = Mutex::new(State {
            items: VecDeque::new(),
            capacity,
            sent: 0,
            receiver: None,
            awaited: None,
            is_closed: false,
        });
        Arc::new(Channel {
            state,
            changed: Condvar::new(),
            spinner: Arc::clone(spinner),
        })
    }

    /// Blocks while the channel is full, until nothing has moved for `limit`. Then it gives the item
    /// back, as a closed channel does.
    pub(crate) fn send(&self, item: T, limit: Duration) -> Result<(), T> {
        let mut state = self.state.lock();
        let mut seen = None;
        // If another sender has taken the room, the receiver has not stalled, and the time starts again.
        while !state.may_send() && seen.replace(state.sent) != Some(state.sent) {
            state = self.wait_for_room(state, Clock::default().now().plus(limit));
        }
        if state.is_closed || !state.may_send() {
            return Err(item);
        }
        state.items.push_back(item);
        state.sent += 1;
        let receiver = state.receiver.take();
        self.unlock(state);
        unwind::wake(receiver);
        Ok(())
    }

    /// Blocks while the channel is empty and open.
    pub(crate) fn receive(&self) -> Option<T> {
        let state = self.spin_until(self.state.lock(), State::may_receive);
        let must_block = !state.may_receive();
        let _wait = must_block.then(|| WaitGuard::new(WaitingFor::LeaseCaller));
        let mut state = self.block_until(state, State::may_receive, Timestamp::NEVER);
        state.items.pop_front()
    }

    pub(crate) fn has_items(&self) -> bool {
        !self.state.lock().items.is_empty()
    }

    pub(crate) fn try_receive(&self) -> Option<T> {
        self.update(|state| state.items.pop_front())
    }

    /// If this returns `None`, the next item wakes `cx`.
    pub(crate) fn receive_or_register(&self, cx: &mut Context<'_>) -> Option<T> {
        self.try_receive().or_else(|| {
            // A waker is user code, so it is cloned and dropped outside the lock.
            let waker = cx.waker().clone();
            let (item, _unused_waker) = self.update(|state| match state.items.pop_front() {
                Some(item) => (Some(item), Some(waker)),
                None => (None, state.receiver.replace(waker)),
            });
            item
        })
    }

    /// Makes every later `send` fail, and ends every blocked call. The items stay.
    pub(crate) fn close(&self) {
        self.update(|state| state.is_closed = true);
    }

    pub(crate) fn take_all(&self) -> VecDeque<T> {
        self.update(|state| mem::take(&mut state.items))
    }

    fn update<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.unlock(state);
        result
    }

    fn wait_for_room<'a>(&'a self, state: Locked<'a, T>, until: Timestamp) -> Locked<'a, T> {
        let mut state = self.spin_until(state, State::is_half_empty);
        let must_block = !state.is_half_empty();
        let _wait = must_block.then(|| WaitGuard::new(WaitingFor::StreamReader));
        // A smaller channel is half empty as soon as it has any room.
        if state.capacity > 2 && must_block {
            // Another sender may be waiting for any room, which comes first.
            state.awaited.get_or_insert(State::is_half_empty);
            let delay = REFILL_DELAY.min(until.since(Clock::default().now()));
            state = sync::wait_timeout(&self.changed, state, delay);
        }
        self.block_until(state, State::may_send, until)
    }

    fn spin_until<'a>(&'a self, state: Locked<'a, T>, is_met: Condition<T>) -> Locked<'a, T> {
        if is_met(&state) {
            return state;
        }
        drop(state);
        self.spinner.wait_for_caller(|| is_met(&self.state.lock()));
        self.state.lock()
    }

    fn block_until<'a>(
        &self,
        mut state: Locked<'a, T>,
        is_met: Condition<T>,
        until: Timestamp,
    ) -> Locked<'a, T> {
        while !is_met(&state) {
            mark("blocked");
            state.awaited = Some(is_met);
            state = match until.timeout_from(Clock::default().now()) {
                None => sync::wait(&self.changed, state),
                Some(Duration::ZERO) => break,
                Some(left) => sync::wait_timeout(&self.changed, state, left),
            };
        }
        state
    }

    /// Releases the lock, and then wakes the blocked threads if they may go on.
    #[inline]
    fn unlock(&self, mut state: Locked<'_, T>) {
        if state.awaited.is_some_and(|is_met| is_met(&state)) {
            state.awaited = None;
            drop(state);
            self.changed.notify_all();
        }
    }
}
