//! One run of a periodic job. Each is an ordinary scheduled task that owns the job and, when the
//! job has returned, passes it on to the next. So runs cannot overlap.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake};
use std::time::Duration;

use super::job::{PeriodicJob, StopReason};
use super::schedule::Schedule;
use crate::error::{AbortReason, JoinErrorKind, RejectReason};
use crate::executor::{Executor, Sleep, TimerGuard, When};
use crate::pool::Pool;
use crate::task::{
    AbortListener, Cancel, CancelToken, Header, JoinHandle, Joinable, OnShutdown, PoolShard, Task,
    TaskCell, TaskContext, TaskOptions, TaskRef,
};
use crate::util::{PanicPayload, Timestamp, unwind};

/// What a periodic job is given for each run.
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
    pub(super) schedule: Schedule,
    pub(super) location: &'static Location<'static>,
    pub(super) name: Option<Cow<'static, str>>,
    pub(super) timeout: Option<Duration>,
    pub(super) continue_after_panic: bool,
}

type JobFn = Box<dyn FnMut(&Tick) + Send>;

pub(super) fn start(
    pool: &Pool,
    initial: Duration,
    options: PeriodicOptions,
    body: JobFn,
) -> JoinHandle<()> {
    let (job, executor) = (Arc::new(PeriodicJob::new()), pool.executor());
    let mut task_options = pool.options.clone();
    let settings = task_options.settings_mut();
    settings.name = options.name.clone().or(settings.name.take());
    settings.timeout = settings.timeout.filter(|_| options.timeout.is_none());
    settings.listener = Some(Arc::downgrade(&job) as _);
    let timer = TimerGuard::new(Arc::clone(executor));
    let has_timer = timer.start();
    let deadline = settings.deadline.filter(|_| has_timer);
    let first = PeriodicRun {
        body,
        task_options,
        options,
        executor: Arc::clone(executor),
        timer,
        _deadline: deadline.map(|at| Deadline::set(&job, executor, at)),
        shard: pool.shard(),
        context: pool.current_context(),
        guard: FinishGuard(Arc::clone(&job)),
    };
    let due = executor.clock.now().plus(initial);

    first.submit(When::At(due));
    JoinHandle::new(job)
}

struct PeriodicRun {
    body: JobFn,
    options: PeriodicOptions,
    task_options: TaskOptions,
    executor: Arc<Executor>,
    timer: TimerGuard,
    _deadline: Option<Sleep>,
    shard: Arc<PoolShard>,
    /// The context of whoever started the job. A run's own would include what the hooks entered.
    context: TaskContext,
    /// Last, so that the job's captures are dropped before the handle resolves (P4).
    guard: FinishGuard,
}

/// Resolves the job's handle when it is dropped. That happens with a run that never started, or as
/// the last run's output once that is published.
struct FinishGuard(Arc<PeriodicJob>);

impl Drop for FinishGuard {
    fn drop(&mut self) {
        let reason = self.0.current_run().and_then(|run| run.abort_reason());
        let reason = reason.unwrap_or(AbortReason::SHUTDOWN);
        self.0.stop(StopReason::Aborted(reason));
        self.0.publish();
        self.0.set_stopped();
    }
}

/// Ends a job at its deadline. The run's own timeout would end it only once the run has returned.
struct Deadline(Weak<PeriodicJob>);

impl Deadline {
    /// Dropping the result removes the deadline.
    fn set(job: &Arc<PeriodicJob>, executor: &Arc<Executor>, at: Timestamp) -> Sleep {
        let mut sleep = Sleep::new(Arc::clone(executor), at.since(executor.clock.now()));
        let waker = Arc::new(Deadline(Arc::downgrade(job))).into();
        // If the time has passed already, the first run times out before it starts.
        let _ = sleep.poll(&mut Context::from_waker(&waker));
        sleep
    }
}

impl Wake for Deadline {
    fn wake(self: Arc<Self>) {
        if let Some(job) = self.0.upgrade() {
            job.on_abort(AbortReason::TIMED_OUT);
        }
    }
}

/// A waker that owns a run's handle. So the run's output is dropped when it is published, by which
/// time its worker is free (P5).
struct HandleHolder {
    _handle: JoinHandle<Option<FinishGuard>>,
}

impl Wake for HandleHolder {
    fn wake(self: Arc<Self>) {}
}

impl PeriodicRun {
    fn submit(self, when: When) {
        let (executor, job) = (Arc::clone(&self.executor), Arc::clone(&self.guard.0));
        let (shard, options) = (Arc::clone(&self.shard), self.task_options.clone());
        let header = Header::new(job.id(), self.options.location, shard, options);
        header.mark_scheduled(if executor.config.periodic_after_shutdown {
            OnShutdown::Keep
        } else {
            OnShutdown::Cancel
        });
        let context = self.context.duplicate();
        let cell = TaskCell::new(header, PendingRun(Some(self)));
        let _handle = JoinHandle::new(Arc::clone(&cell) as _);
        let holder = Arc::new(HandleHolder { _handle });
        let _ = cell.poll_finished(&mut Context::from_waker(&holder.into()));
        let run: TaskRef = cell;
        if job.advance_to(&run) {
            // A refusal drops the run, and with it the guard that resolves the handle.
            let _ = executor.submit(run, when, context, executor.clock.now());
        } else {
            run.cancel(AbortReason::CANCELLED);
        }
    }

    /// Calls the job under the run's timeout. Also returns whether it asked to stop.
    fn call(&mut self, token: &CancelToken) -> (Result<(), PanicPayload>, bool) {
        let (run, started) = (&token.task, token.task.header().started_at());
        let limit = self.options.timeout.map(|timeout| started.plus(timeout));
        if let Some(at) = limit
            && let Err(rejected) = self.executor.set_timeout(run, at)
        {
            Arc::clone(run).cancel(rejected.into());
        }
        let tick = Tick {
            token: token.clone(),
            stopped: AtomicBool::new(false),
        };
        let result = unwind::catch(|| (self.body)(&tick));
        if let Some(at) = limit {
            self.executor.clear_timeout((at, run.id()));
        }
        (result, tick.stopped.into_inner())
    }

    fn stop(self, reason: StopReason) -> Option<FinishGuard> {
        unwind::dispose(self.body);
        unwind::dispose(self.context);
        self.guard.0.stop(reason);
        Some(self.guard)
    }
}

/// The task that a run is submitted as.
struct PendingRun(Option<PeriodicRun>);

impl Task for PendingRun {
    type Output = Option<FinishGuard>;

    fn run(mut self, token: &CancelToken) -> Option<FinishGuard> {
        self.0.take()?.run(token)
    }
}

impl Drop for PendingRun {
    fn drop(&mut self) {
        if let Some(run) = self.0.take() {
            run.skip();
        }
    }
}

impl PeriodicRun {
    /// Deals with a run that never started. If it only lacked a worker, the job goes on.
    fn skip(self) {
        let Some(run) = self
            .guard
            .0
            .current_run()
            .filter(|_| self.guard.0.is_live())
        else {
            return;
        };
        let (schedule, now) = (self.options.schedule, self.executor.clock.now());
        let goes_on = match run.abort_reason() {
            Some(AbortReason::Rejected(rejected)) => rejected.reason() == RejectReason::SpawnFailed,
            Some(AbortReason::Plain(JoinErrorKind::TimedOut)) => self
                .task_options
                .settings()
                .deadline
                .is_none_or(|deadline| now < deadline),
            _ => false,
        };
        if goes_on && self.timer.start() {
            self.submit(When::Again(
                schedule.after_lost_run(run.header().ready_at(), now),
            ));
        }
    }

    fn run(mut self, token: &CancelToken) -> Option<FinishGuard> {
        if !self.guard.0.begin_run() {
            return None;
        }
        let header = token.task.header();
        let (result, stopped) = self.call(token);
        if let Err(payload) = result {
            header.log_panic(&payload, "a periodic job panicked");
            Arc::clone(&token.task).cancel(AbortReason::Plain(JoinErrorKind::Panicked));
            if !self.options.continue_after_panic {
                return self.stop(StopReason::Panicked(payload));
            }
            unwind::discard(payload);
        }
        if stopped {
            return self.stop(StopReason::Stopped);
        }
        let (schedule, now) = (self.options.schedule, self.executor.clock.now());
        let due = schedule.next(header.ready_at(), header.started_at(), now);
        self.submit(When::Again(due));
        None
    }
}
