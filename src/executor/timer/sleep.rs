//! A timeout for the pool's own futures.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use super::WakerKey;
use crate::executor::Executor;
use crate::util::{TaskId, Timestamp};

/// How long a poll blocks if the timer thread cannot start. It is long enough that waiting takes
/// little CPU time, and short enough that the runtime's other tasks still get their turns.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A delay that runs on real time and needs no runtime (P8, P9).
pub(crate) struct Sleep {
    executor: Arc<Executor>,
    key: WakerKey,
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep")
            .field("left", &self.key.0.timeout_from(self.executor.clock.now()))
            .finish_non_exhaustive()
    }
}

impl Sleep {
    pub(crate) fn new(executor: &Arc<Executor>, duration: Duration) -> Sleep {
        Sleep::until(executor, executor.clock.now().plus(duration))
    }

    pub(crate) fn until(executor: &Arc<Executor>, at: Timestamp) -> Sleep {
        let executor = Arc::clone(executor);
        let key = (at, TaskId::next());
        Sleep { executor, key }
    }

    /// A delay that wakes `waker` without being polled. If the timer thread cannot start, it does so early.
    pub(crate) fn waking(executor: &Arc<Executor>, at: Timestamp, waker: Waker) -> Sleep {
        let sleep = Sleep::until(executor, at);
        if executor.deadlines.set_waker(sleep.key, waker) {
            executor.arm_timer(at);
        }
        sleep
    }

    pub(crate) fn is_elapsed(&self) -> bool {
        self.key.0 <= self.executor.clock.now()
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_elapsed() {
            return Poll::Ready(());
        }
        let pool = &self.executor;
        let at = self.key.0;
        if at != Timestamp::NEVER
            && pool.deadlines.set_waker(self.key, cx.waker().clone())
            && !pool.arm_timer(at)
        {
            // With no timer thread, being polled again is the only way to see the time pass. The
            // refusal has woken this future already.
            thread::sleep(at.since(pool.clock.now()).min(POLL_INTERVAL));
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if self.executor.deadlines.clear_waker(self.key) {
            self.executor.timer.recheck(self.executor.clock.now());
        }
    }
}
