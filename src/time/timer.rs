//! The thread that sleeps until the next deadline. It knows nothing of what is due then.

use std::{io, mem};

use super::LINGER;
use crate::util::sync::{Mutex, MutexGuard, Parker, Unparker};
use crate::util::{Clock, Timestamp};

#[derive(Default)]
pub(crate) struct Timer(Mutex<TimerState>);

#[derive(Default)]
struct TimerState {
    /// When to tick next. This means nothing while there is no thread.
    next: Timestamp,
    thread: TimerThread,
}

#[derive(Default)]
enum TimerThread {
    #[default]
    Absent,
    Starting,
    Running(Unparker),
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
        let mut state = self.0.lock();
        if at == Timestamp::NEVER || !matches!(state.thread, TimerThread::Absent) {
            Self::bring_forward(state, at);
            return Ok(());
        }
        state.next = at;
        state.thread = TimerThread::Starting;
        drop(state);
        start().inspect_err(|_| {
            let mut state = self.0.lock();
            if let TimerThread::Starting = state.thread {
                *state = TimerState::default();
            }
        })
    }

    /// Notes that a far deadline may be gone, so that the thread does not stay for it.
    pub(crate) fn recheck(&self, now: Timestamp) {
        Self::bring_forward(self.0.lock(), now.plus(LINGER));
    }

    fn bring_forward(mut state: MutexGuard<'_, TimerState>, at: Timestamp) {
        let is_sooner = at < state.next;
        state.next = state.next.min(at);
        if is_sooner && let TimerThread::Running(thread) = &state.thread {
            let thread = thread.clone();
            drop(state);
            thread.unpark();
        }
    }

    /// Undoes `close`, once the thread has been joined.
    pub(crate) fn reopen(&self) {
        *self.0.lock() = TimerState::default();
    }

    /// Ends the thread, and lets no other start.
    pub(crate) fn close(&self) {
        let thread = mem::replace(&mut self.0.lock().thread, TimerThread::Closed);
        if let TimerThread::Running(thread) = thread {
            thread.unpark();
        }
    }

    /// The thread's body. `tick` handles what is due, and returns when to call it next.
    pub(crate) fn run(&self, clock: &Clock, tick: impl Fn(Timestamp) -> Timestamp) {
        let parker = Parker::new();
        let (mut exit_at, mut requested) = (Timestamp::ZERO, Timestamp::NEVER);
        loop {
            let mut state = self.0.lock();
            let now = clock.now();
            match state.thread {
                TimerThread::Closed => return,
                TimerThread::Starting => state.thread = TimerThread::Running(parker.unparker()),
                TimerThread::Absent | TimerThread::Running(_) => {}
            }
            state.next = state.next.min(requested);
            let is_idle = state.next == Timestamp::NEVER;
            if state.next <= now {
                // Cleared first, so that a deadline set during the tick is not lost.
                state.next = Timestamp::NEVER;
                drop(state);
                requested = tick(now);
                exit_at = now.plus(LINGER);
            } else if is_idle && exit_at <= now {
                state.thread = TimerThread::Absent;
                return;
            } else {
                let until = if is_idle { exit_at } else { state.next };
                drop(state);
                parker.park(until.timeout_from(now));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    impl super::Timer {
        /// Has the thread read a manual clock again.
        pub(crate) fn unpark(&self) {
            let thread = match &self.0.lock().thread {
                super::TimerThread::Running(thread) => thread.clone(),
                _ => return,
            };
            thread.unpark();
        }
    }
}
