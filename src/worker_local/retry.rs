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
    /// When the pause was last made longer.
    failed_at: Timestamp,
}

impl Retry {
    /// Errors cannot be cloned, so a use that has never had its turn makes one attempt at its end.
    pub(super) fn run<V, E>(
        &self,
        init: impl Fn() -> Result<V, E>,
        token: Option<&CancelToken>,
    ) -> Result<V, E> {
        let clock = Clock::default();
        let start = clock.now();
        let give_up_at = start.plus(self.limit);
        let mut error = None;
        loop {
            let now = clock.now();
            let is_cancelled = token.is_some_and(CancelToken::is_cancelled);
            if let Some(error) = error.take_if(|_| is_cancelled || give_up_at <= now) {
                return Err(error);
            }
            // In a backlog every task is cancelled just after its start. If each then made its
            // attempt at once, the server would get one for every query.
            let mut last_chance = give_up_at;
            if is_cancelled {
                last_chance = give_up_at.min(start.plus(LONGEST_PAUSE));
            }
            if last_chance <= now || self.take_turn(now) {
                let result = init();
                self.record(result.is_ok(), now, clock.now());
                match result {
                    Ok(value) => return Ok(value),
                    Err(failure) => error = Some(failure),
                }
            } else {
                thread::sleep(FIRST_PAUSE.min(last_chance.since(now)));
            }
        }
    }

    fn take_turn(&self, now: Timestamp) -> bool {
        let mut next = self.next.lock();
        let is_due = next.at <= now || next.pause.is_zero();
        if is_due {
            next.at = now.plus(next.pause);
        }
        is_due
    }

    fn record(&self, has_worked: bool, began: Timestamp, now: Timestamp) {
        let mut next = self.next.lock();
        if has_worked {
            next.pause = Duration::ZERO;
        } else if next.failed_at <= began {
            // Attempts that were under way together have met one failure, and count as one.
            next.pause = (next.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            next.at = now.plus(next.pause);
            next.failed_at = now;
        }
    }
}
