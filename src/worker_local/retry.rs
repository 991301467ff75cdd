//! Builds a value again and again while its server is down, at a pace that all threads share.

use std::thread;
use std::time::Duration;

use crate::raw_task::CancelToken;
use crate::util::sync::Mutex;
use crate::util::{Clock, Timestamp};

/// The pause after the first failure. A waiting thread also looks this often whether it may go on.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// The pause doubles up to this, which bounds how late a server's return is noticed.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Retry {
    pub(super) limit: Duration,
    next: Mutex<NextAttempt>,
}

#[derive(Default)]
struct NextAttempt {
    at: Timestamp,
    /// The pause after that attempt. It is zero while `init` succeeds.
    pause: Duration,
}

impl Retry {
    /// Errors cannot be cloned, so a use that has never had its turn makes one attempt at its end.
    pub(super) fn run<V, E>(
        &self,
        init: impl Fn() -> Result<V, E>,
        token: Option<&CancelToken>,
    ) -> Result<V, E> {
        let clock = Clock::default();
        let give_up_at = clock.now().plus(self.limit);
        let mut error = None;
        loop {
            let now = clock.now();
            let is_over = give_up_at <= now || token.is_some_and(CancelToken::is_cancelled);
            if let Some(error) = error.take_if(|_| is_over) {
                return Err(error);
            } else if is_over || self.take_turn(now) {
                let result = init();
                self.record(result.is_ok(), clock.now());
                match result {
                    Ok(value) => return Ok(value),
                    Err(failure) => error = Some(failure),
                }
            } else {
                thread::sleep(FIRST_PAUSE.min(give_up_at.since(now)));
            }
        }
    }

    fn take_turn(&self, now: Timestamp) -> bool {
        let NextAttempt { at, pause } = &mut *self.next.lock();
        let is_due = *at <= now || pause.is_zero();
        if is_due {
            *at = now.plus(*pause);
        }
        is_due
    }

    fn record(&self, has_worked: bool, now: Timestamp) {
        let NextAttempt { at, pause } = &mut *self.next.lock();
        *pause = if has_worked {
            Duration::ZERO
        } else {
            (*pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE)
        };
        *at = now.plus(*pause);
    }
}
