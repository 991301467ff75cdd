//! When a periodic job's next run is due.

use std::time::Duration;

use tokio::time::MissedTickBehavior;

use crate::util::Timestamp;

#[derive(Clone, Copy, Debug)]
pub(super) enum Schedule {
    Rate(Duration, MissedTickBehavior),
    Delay(Duration),
}

impl Schedule {
    pub(super) fn interval(self) -> Duration {
        match self {
            Schedule::Rate(interval, _) | Schedule::Delay(interval) => interval,
        }
    }

    /// The time of the run after one that was `due`, and ran from `started` to `ended`.
    ///
    /// As with tokio's `Interval`, a run whose time has passed happens at once, and it is the run
    /// after that late one that the behaviour moves.
    pub(super) fn next(self, due: Timestamp, started: Timestamp, ended: Timestamp) -> Timestamp {
        let (period, missed) = match self {
            Schedule::Delay(delay) => return ended.plus(delay),
            Schedule::Rate(period, missed) => (period, missed),
        };
        let lateness = started.since(due);
        match missed {
            MissedTickBehavior::Delay if lateness > JITTER.min(period) => started.plus(period),
            MissedTickBehavior::Skip => {
                let into_period = lateness.as_nanos() % period.as_nanos();
                started.plus(period - Duration::from_nanos(into_period as u64))
            }
            _ => due.plus(period),
        }
    }

    /// The first time after `now` for a run, when the one that was `due` could not start.
    pub(super) fn after_lost_run(self, due: Timestamp, now: Timestamp) -> Timestamp {
        match self {
            Schedule::Rate(period, _) => Schedule::Rate(period, MissedTickBehavior::Skip),
            Schedule::Delay(_) => self,
        }
        .next(due, now, now)
    }
}

/// A start that is this late is not a missed tick, or `Delay` would drift. tokio allows the same.
const JITTER: Duration = Duration::from_millis(5);
