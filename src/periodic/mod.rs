//! Jobs that run again and again.

mod job;
mod run;
mod schedule;

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use tokio::time::MissedTickBehavior;

pub use self::run::Tick;

use self::run::PeriodicOptions;
use self::schedule::Schedule;
use crate::pool::Pool;
use crate::raw_task::JoinHandle;

/// # Periodic jobs
impl Pool {
    /// Prepares a job that is due after `initial`, and then every `period`, without drift.
    /// Runs never overlap. Nothing is scheduled before [`Periodic::start`].
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let pool = coremax::Pool::single();
    /// let mut runs = 0;
    /// let job = pool.schedule_at_fixed_rate(Duration::ZERO, Duration::from_millis(2), move |tick| {
    ///     runs += 1;
    ///     if runs == 3 {
    ///         tick.stop();
    ///     }
    /// });
    /// job.name("sweep").start().await?;
    /// assert_eq!(pool.metrics().succeeded(), 3);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    #[doc(alias = "scheduleAtFixedRate", alias = "interval")]
    pub fn schedule_at_fixed_rate<F: FnMut(&Tick) + Send + 'static>(
        &self,
        initial: Duration,
        period: Duration,
        job: F,
    ) -> Periodic<'_, F> {
        let schedule = Schedule::Rate(period, MissedTickBehavior::Burst);
        Periodic::new(self, initial, schedule, job)
    }

    /// Prepares a job that is due after `initial`, and then `delay` after the end of each run.
    /// Nothing is scheduled before [`Periodic::start`].
    #[track_caller]
    #[doc(alias = "scheduleWithFixedDelay")]
    pub fn schedule_with_fixed_delay<F: FnMut(&Tick) + Send + 'static>(
        &self,
        initial: Duration,
        delay: Duration,
        job: F,
    ) -> Periodic<'_, F> {
        Periodic::new(self, initial, Schedule::Delay(delay), job)
    }
}

/// A periodic job that has not been started.
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let minute = Duration::from_secs(60);
/// let job = pool.schedule_with_fixed_delay(minute, minute, |_| println!("sweeping"));
/// let handle = job.name("sweep").timeout(minute).start();
/// handle.cancel();
/// # Ok(()) }
/// ```
#[must_use = "nothing is scheduled until `start` is called"]
pub struct Periodic<'a, F> {
    pool: &'a Pool,
    options: PeriodicOptions,
    job: F,
}

impl<F> fmt::Debug for Periodic<'_, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Periodic")
            .field("pool", &self.pool.name())
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl<'a, F: FnMut(&Tick) + Send + 'static> Periodic<'a, F> {
    #[track_caller]
    fn new(pool: &'a Pool, initial: Duration, schedule: Schedule, job: F) -> Self {
        let options = PeriodicOptions {
            initial,
            schedule,
            location: Location::caller(),
            task: pool.options.clone(),
            timeout: None,
            continue_after_panic: false,
        };
        Periodic { pool, options, job }
    }

    /// A name for hooks, metrics and logs.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.options.task = self.options.task.name(name);
        self
    }

    /// Signals each run's token this long after that run's start. The job goes on.
    pub fn timeout(mut self, d: Duration) -> Self {
        self.options.timeout = Some(d);
        self
    }

    /// When a fixed rate's next run is due after one that started late. Default `Burst`, as in the
    /// JDK and tokio. A fixed delay ignores it.
    pub fn missed_ticks(mut self, behavior: MissedTickBehavior) -> Self {
        if let Schedule::Rate(_, missed) = &mut self.options.schedule {
            *missed = behavior;
        }
        self
    }

    /// By default a panic ends the job and resolves the handle. Either way it is logged and
    /// counted.
    pub fn continue_after_panic(mut self, yes: bool) -> Self {
        self.options.continue_after_panic = yes;
        self
    }

    /// Schedules the first run. The handle resolves `Ok` after [`Tick::stop`], and otherwise with
    /// the reason that the job ended. Dropping it lets the job go on.
    ///
    /// # Panics
    ///
    /// If the period or delay is zero.
    #[track_caller]
    pub fn start(self) -> JoinHandle<()> {
        assert!(
            !self.options.schedule.interval().is_zero(),
            "a periodic job with a period or delay of zero would never rest; give it a longer one"
        );
        run::start(self.pool, self.options, Box::new(self.job))
    }
}
