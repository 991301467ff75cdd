//! A timeout for the pool's own futures.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, thread};

use super::timeouts::{TimeoutEntry, TimeoutKey};
use crate::executor::Executor;
use crate::util::{TaskId, Timestamp};

/// How long a poll blocks if the timer thread cannot start. It is long enough that waiting takes
/// little CPU time, and short enough that the runtime's other tasks still get their turns.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// It runs on real time and needs no runtime (P8, P9).
pub(crate) struct Sleep {
    executor: Arc<Executor>,
    key: TimeoutKey,
    armed: bool,
}

impl Sleep {
    pub(crate) fn new(executor: Arc<Executor>, duration: Duration) -> Sleep {
        Sleep {
            key: (executor.clock.now().plus(duration), TaskId::next()),
            executor,
            armed: false,
        }
    }

    pub(crate) fn is_elapsed(&self) -> bool {
        self.key.0 <= self.executor.clock.now()
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_elapsed() {
            return Poll::Ready(());
        }
        if self.key.0 != Timestamp::NEVER {
            self.armed = true;
            let entry = TimeoutEntry::Wake(cx.waker().clone());
            if self.executor.insert_timeout(self.key, entry).is_err() {
                // With no timer thread, being polled again is the only way to see the time pass.
                thread::sleep(
                    self.key
                        .0
                        .since(self.executor.clock.now())
                        .min(POLL_INTERVAL),
                );
                cx.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if self.armed {
            self.executor.clear_timeout(self.key);
        }
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let left = self.key.0.timeout_from(self.executor.clock.now());
        f.debug_tuple("Sleep").field(&left).finish()
    }
}
