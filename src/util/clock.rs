//! Real time, as eight-byte readings.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds since the process first read a clock. It is half the size of an `Instant`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    pub(crate) const ZERO: Timestamp = Timestamp(0);
    /// A sum that is too large saturates to this (P9).
    pub(crate) const NEVER: Timestamp = Timestamp(u64::MAX);
    /// The last time that a timer waits for. It is 584 years away.
    pub(crate) const FAR: Timestamp = Timestamp(u64::MAX - 1);

    pub(crate) fn plus(self, duration: Duration) -> Timestamp {
        Timestamp(self.0.saturating_add(nanos(duration)))
    }

    pub(crate) fn minus(self, duration: Duration) -> Timestamp {
        Timestamp(self.0.saturating_sub(nanos(duration)))
    }

    pub(crate) fn nanos_since(self, earlier: Timestamp) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    pub(crate) fn since(self, earlier: Timestamp) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    /// How long to sleep from `now` to reach this time. `None` means for ever.
    pub(crate) fn timeout_from(self, now: Timestamp) -> Option<Duration> {
        (self != Timestamp::NEVER).then(|| self.since(now))
    }
}

/// The duration in nanoseconds, or `u64::MAX` if it is longer. Hot paths compare these.
pub(crate) const fn nanos(duration: Duration) -> u64 {
    let whole = duration.as_secs().saturating_mul(1_000_000_000);
    whole.saturating_add(duration.subsec_nanos() as u64)
}

impl From<Instant> for Timestamp {
    #[inline]
    fn from(instant: Instant) -> Timestamp {
        Timestamp::ZERO.plus(instant.saturating_duration_since(*ORIGIN))
    }
}

/// A time that threads share. Access is `SeqCst`.
#[derive(Default)]
pub(crate) struct AtomicTimestamp(AtomicU64);

impl AtomicTimestamp {
    pub(crate) const fn new(at: Timestamp) -> AtomicTimestamp {
        AtomicTimestamp(AtomicU64::new(at.0))
    }

    pub(crate) fn get(&self) -> Timestamp {
        Timestamp(self.0.load(SeqCst))
    }

    pub(crate) fn replace(&self, at: Timestamp) -> Timestamp {
        Timestamp(self.0.swap(at.0, SeqCst))
    }
}

/// A pool's monotonic clock. It ignores tokio's paused time.
#[derive(Default)]
pub(crate) struct Clock {
    #[cfg(test)]
    manual: Option<AtomicU64>,
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        #[cfg(test)]
        if let Some(nanos) = &self.manual {
            return Timestamp(nanos.load(SeqCst));
        }
        Instant::now().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Clock {
        /// A clock that stands still until it is advanced.
        pub(crate) fn manual() -> Clock {
            let manual = Some(AtomicU64::new(0));
            Clock { manual }
        }

        pub(crate) fn advance(&self, by: Duration) {
            let nanos = self.manual.as_ref().expect("a manual clock");
            nanos.fetch_add(Timestamp::ZERO.plus(by).0, SeqCst);
        }
    }
}
