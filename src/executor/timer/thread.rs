//! The thread that sleeps until the next deadline. It knows nothing of what is due then.

use std::io;

use crate::executor::threads::LINGER;
use crate::util::sync::{self, Condvar, Mutex, MutexGuard};
use crate::util::{Clock, Timestamp};

#[derive(Default)]
pub(crate) struct Timer {
    state: Mutex<TimerState>,
    changed: Condvar,
}

#[derive(Default)]
struct TimerState {
    /// When to tick next. This means nothing while there is no thread.
    next: Timestamp,
    thread: TimerThread,
}

#[derive(Default, PartialEq)]
enum TimerThread {
    #[default]
    Absent,
    Running,
    Closed,
}

impl Timer {
    /// Makes the timer fire no later than `at`. If it has no thread, `start` must start one that
    /// calls [`run`](Self::run). If that fails, the caller must refuse everything that needs it.
    pub(crate) fn arm(
        &self,
        at: Timestamp,
        start: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        if at == Timestamp::NEVER || state.thread != TimerThread::Absent {
            self.bring_forward(state, at);
            return Ok(());
        }
        state.next = at;
        state.thread = TimerThread::Running;
        drop(state);
        start().inspect_err(|_| {
            let mut state = self.state.lock();
            if state.thread == TimerThread::Running {
                *state = TimerState::default();
            }
        })
    }

    /// Notes that a far deadline may be gone, so that the thread does not stay for it.
    pub(crate) fn recheck(&self, now: Timestamp) {
        self.bring_forward(self.state.lock(), now.plus(LINGER));
    }

    fn bring_forward(&self, mut state: MutexGuard<'_, TimerState>, at: Timestamp) {
        if at < state.next {
            state.next = at;
            drop(state);
            self.changed.notify_one();
        }
    }

    /// Undoes `close`, once the thread has been joined.
    pub(crate) fn reopen(&self) {
        *self.state.lock() = TimerState::default();
    }

    /// Ends the thread, and lets no other start.
    pub(crate) fn close(&self) {
        self.state.lock().thread = TimerThread::Closed;
        self.changed.notify_all();
    }

    /// The thread's body. `tick` handles what is due, and returns when to call it next.
    pub(crate) fn run(&self, clock: &Clock, tick: impl Fn(Timestamp) -> Timestamp) {
        let mut state = self.state.lock();
        let mut exit_at = Timestamp::ZERO;
        while state.thread != TimerThread::Closed {
            let now = clock.now();
            let is_idle = state.next == Timestamp::NEVER;
            if state.next <= now {
                // Cleared first, so that a deadline set during the tick is not lost.
                state.next = Timestamp::NEVER;
                drop(state);
                let requested = tick(now);
                state = self.state.lock();
                state.next = state.next.min(requested);
                exit_at = now.plus(LINGER);
            } else if is_idle && exit_at <= now {
                state.thread = TimerThread::Absent;
                return;
            } else {
                let until = if is_idle { exit_at } else { state.next };
                state = sync::wait_timeout(&self.changed, state, until.since(now));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    impl super::Timer {
        /// Has the thread read a manual clock again.
        pub(crate) fn unpark(&self) {
            drop(self.state.lock());
            self.changed.notify_one();
        }
    }
}
