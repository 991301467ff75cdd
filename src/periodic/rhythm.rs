//! When a periodic job's next run is due.

use std::time::Duration;

use tokio::time::MissedTickBehavior;

use crate::clock::Moment;

#[derive(Clone, Copy, Debug)]
pub(super) enum Rhythm {
    Rate(Duration, MissedTickBehavior),
    Delay(Duration),
}

impl Rhythm {
    pub(super) fn interval(self) -> Duration {
        match self {
            Rhythm::Rate(interval, _) | Rhythm::Delay(interval) => interval,
        }
    }

    /// The time of the run after one that was `due`, and ran from `started` to `ended`.
    ///
    /// As with tokio's `Interval`, a run whose time has passed happens at once, and it is the run
    /// after that late one that the behaviour moves.
    pub(super) fn next(self, due: Moment, started: Moment, ended: Moment) -> Moment {
        let (period, missed) = match self {
            Rhythm::Delay(delay) => return ended.plus(delay),
            Rhythm::Rate(period, missed) => (period, missed),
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
}

/// A start that is this late is not a missed tick, or `Delay` would drift. tokio allows the same.
const JITTER: Duration = Duration::from_millis(5);
