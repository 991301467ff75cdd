//! Real time, as eight-byte readings.

use std::time::{Duration, Instant};

#[cfg(test)]
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Nanoseconds since a [`Clock`] was made. Half the size of an `Instant`, and it saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub(crate) u64);

impl Moment {
    pub(crate) const ZERO: Moment = Moment(0);
    /// What any sum that is too large becomes (P9).
    pub(crate) const NEVER: Moment = Moment(u64::MAX);

    pub(crate) fn plus(self, duration: Duration) -> Moment {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Moment(self.0.saturating_add(nanos))
    }

    pub(crate) fn nanos_since(self, earlier: Moment) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    pub(crate) fn since(self, earlier: Moment) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    /// How long to sleep from `now` to reach this moment; `None` for ever.
    pub(crate) fn timeout_from(self, now: Moment) -> Option<Duration> {
        (self != Moment::NEVER).then(|| self.since(now))
    }
}

/// A pool's monotonic clock. It ignores tokio's paused time.
pub(crate) struct Clock {
    origin: Instant,
    #[cfg(test)]
    manual: Option<AtomicU64>,
}

impl Clock {
    pub(crate) fn real() -> Clock {
        Clock {
            origin: Instant::now(),
            #[cfg(test)]
            manual: None,
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Moment {
        #[cfg(test)]
        if let Some(nanos) = &self.manual {
            return Moment(nanos.load(SeqCst));
        }
        self.at(Instant::now())
    }

    /// Whether time stands still unless a test moves it.
    pub(crate) fn is_manual(&self) -> bool {
        #[cfg(test)]
        if self.manual.is_some() {
            return true;
        }
        false
    }

    #[inline]
    pub(crate) fn at(&self, instant: Instant) -> Moment {
        Moment::ZERO.plus(instant.saturating_duration_since(self.origin))
    }
}

#[cfg(test)]
impl Clock {
    /// A clock that stands still until it is advanced.
    pub(crate) fn manual() -> Clock {
        Clock {
            manual: Some(AtomicU64::new(0)),
            ..Clock::real()
        }
    }

    pub(crate) fn advance(&self, by: Duration) {
        let nanos = self.manual.as_ref().expect("a manual clock");
        nanos.fetch_add(Moment::ZERO.plus(by).0, SeqCst);
    }
}
