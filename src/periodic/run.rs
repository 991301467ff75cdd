//! One run of a periodic job. Each is an ordinary scheduled task that owns the job and, when the
//! job has returned, passes it on to the next. So runs cannot overlap.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use super::job::PeriodicJob;
use super::schedule::Schedule;
use crate::error::{AbortReason, JoinError, JoinErrorKind, RejectReason};
use crate::executor::{Executor, Sleep, When};
use crate::pool::Pool;
use crate::raw_task::{
    Cancel, CancelOutcome, CancelToken, Header, JoinHandle, OnShutdown, PoolShard, Task,
    TaskContext, TaskKind, TaskOptions, new_task,
};
use crate::util::{Timestamp, unwind};

/// What a periodic job is given for each run.
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let job = pool.schedule_at_fixed_rate(Duration::ZERO, Duration::from_secs(1), |tick| tick.stop());
/// job.start().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Tick {
    token: CancelToken,
    stopped: AtomicBool,
}

impl Tick {
    /// This run's token. It is signalled by the run's timeout, by cancelling the job, and by
    /// `shutdown_now`.
    pub fn token(&self) -> &CancelToken {
        &self.token
    }

    /// Makes this run the last. The handle resolves `Ok` when it returns.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }
}

#[derive(Debug)]
pub(super) struct PeriodicOptions {
    /// The delay before the first run.
    pub(super) initial: Duration,
    pub(super) schedule: Schedule,
    pub(super) location: &'static Location<'static>,
    /// The options of each run.
    pub(super) task: TaskOptions,
    pub(super) timeout: Option<Duration>,
    pub(super) continue_after_panic: bool,
}

type JobFn = Box<dyn FnMut(&Tick) + Send>;

pub(super) fn start(pool: &Pool, mut options: PeriodicOptions, body: JobFn) -> JoinHandle<()> {
    let job = Arc::new(PeriodicJob::new());
    let executor = pool.executor();
    let settings = options.task.settings_mut();
    settings.timeout = settings.timeout.filter(|_| options.timeout.is_none());
    settings.job = Some(Arc::clone(&job) as _);
    let at = settings.deadline.unwrap_or(Timestamp::NEVER);
    let mut first = PeriodicRun {
        body,
        options,
        job: Arc::clone(&job),
        executor: Arc::clone(executor),
        deadline: Sleep::until(executor, at.min(Timestamp::FAR)),
        shard: pool.shard(),
        context: pool.current_context(),
    };
    first.set_deadline();
    let due = executor.clock.now().plus(first.options.initial);
    first.submit(When::At(due));
    JoinHandle::new(job)
}

/// What one run passes on to the next. If a run drops this instead, the job ends with that run.
struct PeriodicRun {
    body: JobFn,
    options: PeriodicOptions,
    job: Arc<PeriodicJob>,
    executor: Arc<Executor>,
    /// A job with no deadline gets a far one. That keeps the timer thread from exiting, so the job
    /// does not depend on a new one starting.
    deadline: Sleep,
    shard: Arc<PoolShard>,
    /// The context of whoever started the job. A run's own would include what the hooks entered.
    context: TaskContext,
}

impl PeriodicRun {
    /// Returns false if the system refuses the timer thread.
    fn set_deadline(&mut self) -> bool {
        let waker = match self.options.task.settings().and_then(|set| set.deadline) {
            Some(_) => Arc::clone(&self.job).into(),
            None => Waker::noop().clone(),
        };
        let has_timer = self.executor.arm_timer(self.executor.clock.now());
        if has_timer {
            // If the time has passed already, the next run times out before it starts.
            let _ = self.deadline.poll(&mut Context::from_waker(&waker));
        }
        has_timer
    }

    fn submit(self, when: When) {
        let executor = Arc::clone(&self.executor);
        let job = Arc::clone(&self.job);
        let shard = Arc::clone(&self.shard);
        let options = self.options.task.clone();
        let kind = TaskKind::Scheduled(if executor.config.periodic_after_shutdown {
            OnShutdown::Keep
        } else {
            OnShutdown::Cancel
        });
        let header = Header::new(job.id(), kind, self.options.location, shard, options);
        let context = self.context.duplicate();
        let (run, _) = new_task(header, PendingRun(Some(self)));
        if job.advance_to(&run) {
            // A refusal ends the run, and so reaches the job.
            let _ = executor.submit(run, when, context, executor.clock.now());
        } else {
            run.cancel(AbortReason::CANCELLED);
        }
    }

    fn run(mut self, token: &CancelToken) {
        if !self.job.begin_run() {
            return;
        }
        let run = &token.task;
        let header = token.task.header();
        if let Some(timeout) = self.options.timeout {
            let at = header.started_at().plus(timeout);
            self.executor.limit_run_time(run, at);
        }
        let tick = Tick {
            token: token.clone(),
            stopped: AtomicBool::new(false),
        };
        let result = unwind::catch(|| (self.body)(&tick));
        self.executor.limit_run_time(run, Timestamp::NEVER);
        if let Err(payload) = result {
            header.log_panic(&payload, "a periodic job panicked");
            let panicked = AbortReason::Plain(JoinErrorKind::Panicked);
            if Arc::clone(run).cancel(panicked) == CancelOutcome::AlreadyFinished {
                header.shard.counters.count_panic_after_cancel();
            }
            if !self.options.continue_after_panic {
                return self.end(Err(JoinError::panicked(header.id, payload)));
            }
            unwind::discard(payload);
        }
        if tick.stopped.into_inner() {
            return self.end(Ok(()));
        }
        let schedule = self.options.schedule;
        let now = self.executor.clock.now();
        let due = schedule.next(header.ready_at(), header.started_at(), now);
        self.submit(When::Again(due));
    }

    /// Drops the job's captures before its handle can resolve (P4).
    fn end(self, outcome: Result<(), JoinError>) {
        unwind::dispose(self.body);
        unwind::dispose(self.context);
        self.job.end(|_| outcome);
    }

    /// Deals with a run that never started. If it only lacked a worker, the job goes on.
    fn skip(mut self) {
        let Some(run) = self.job.live_run() else {
            return;
        };
        let schedule = self.options.schedule;
        let now = self.executor.clock.now();
        let deadline = self.options.task.settings().and_then(|set| set.deadline);
        let goes_on = match run.abort_reason() {
            Some(AbortReason::Rejected(rejected)) => rejected.reason() == RejectReason::SpawnFailed,
            Some(AbortReason::Plain(JoinErrorKind::TimedOut)) => deadline.is_none_or(|at| now < at),
            _ => false,
        };
        if goes_on && self.set_deadline() {
            let due = schedule.after_lost_run(run.header().ready_at(), now);
            self.submit(When::Again(due));
        }
    }
}

/// The task of one run. If it is dropped unstarted, that run is skipped.
struct PendingRun(Option<PeriodicRun>);

impl Task for PendingRun {
    type Output = ();

    fn run(mut self, token: &CancelToken) {
        if let Some(run) = self.0.take() {
            run.run(token);
        }
    }
}

impl Drop for PendingRun {
    fn drop(&mut self) {
        if let Some(run) = self.0.take() {
            run.skip();
        }
    }
}
