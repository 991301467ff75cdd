//! One run of a periodic job. Each is an ordinary scheduled task that owns the job and, when the
//! job has returned, passes it on to the next. So runs cannot overlap.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use super::rhythm::Rhythm;
use super::series::{Series, Verdict};
use crate::clock::Moment;
use crate::engine::Engine;
use crate::error::{Cause, JoinErrorKind};
use crate::pool::Pool;
use crate::task::{
    self, CancelToken, Cell, Control, Header, Join, JoinHandle, Link, Options, Task, TaskRef,
};
use crate::unwind::{self, Payload};

/// What a periodic job is given for each run.
#[derive(Debug)]
pub struct Tick {
    token: CancelToken,
    stopped: AtomicBool,
}

impl Tick {
    /// This run's token. It is signalled by the run's timeout, by cancelling the series, and by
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
pub(super) struct Plan {
    pub(super) rhythm: Rhythm,
    pub(super) location: &'static Location<'static>,
    pub(super) name: Option<Cow<'static, str>>,
    pub(super) timeout: Option<Duration>,
    pub(super) survives_panic: bool,
}

type Job = Box<dyn FnMut(&Tick) + Send>;

pub(super) fn start(pool: &Pool, initial: Duration, plan: Plan, job: Job) -> JoinHandle<()> {
    let series = Arc::new(Series::new());
    let (engine, link) = (Arc::clone(pool.engine()), pool.link());
    let due = engine.clock.now().plus(initial);
    let (context, ending) = (engine.capture(), Ending(Arc::clone(&series)));
    Turn {
        job,
        plan,
        engine,
        link,
        context,
        ending,
    }
    .schedule(due, false);
    JoinHandle::new(series)
}

struct Turn {
    job: Job,
    plan: Plan,
    engine: Arc<Engine>,
    link: Arc<Link>,
    /// The starter's. A run's own would include whatever the hooks have entered.
    context: task::Context,
    /// Last, so that the job's captures are gone before the handle resolves (P4).
    ending: Ending,
}

/// Resolves the series when it is dropped: with a run that is dropped unrun, or as the last run's
/// output, once that is published.
struct Ending(Arc<Series>);

impl Drop for Ending {
    fn drop(&mut self) {
        let cause = self.0.current_run().and_then(|run| run.cause());
        self.0
            .decide(Verdict::Ended(cause.unwrap_or(Cause::SHUTDOWN)));
        self.0.finish();
    }
}

/// A run's waker, which owns its handle. So the output is dropped when the run is published, by
/// which time its worker is free (P5).
struct UntilPublished {
    _handle: JoinHandle<Option<Ending>>,
}

impl Wake for UntilPublished {
    fn wake(self: Arc<Self>) {}
}

impl Turn {
    fn schedule(self, due: Moment, continues: bool) {
        let (engine, series) = (Arc::clone(&self.engine), Arc::clone(&self.ending.0));
        let options = Options {
            name: self.plan.name.clone(),
            parent: Some(Arc::downgrade(&series) as _),
            ..Options::default()
        };
        let (link, context) = (Arc::clone(&self.link), self.context.duplicate());
        let header = Header::new(
            series.id(),
            self.plan.location,
            link,
            Some(Box::new(options)),
        );
        let cell = Cell::new(header, self);
        let _handle = JoinHandle::new(Arc::clone(&cell) as _);
        let waker = Waker::from(Arc::new(UntilPublished { _handle }));
        let _ = cell.poll_finished(&mut Context::from_waker(&waker));
        drop(waker);
        let run: TaskRef = cell;
        if series.advance_to(Arc::clone(&run)) {
            engine.schedule(run, context, engine.clock.now(), due, continues);
        } else {
            run.cancel(Cause::CANCELLED);
        }
    }

    /// Calls the job under the run's timeout, and says whether it asked to stop.
    fn call(&mut self, run: &TaskRef, token: &CancelToken) -> (Result<(), Payload>, bool) {
        let started = run.header().started_at();
        let limit = self.plan.timeout.map(|timeout| started.plus(timeout));
        if let Some(at) = limit
            && let Err(rejected) = self.engine.arm(run, at)
        {
            run.cancel(rejected.into());
        }
        let tick = Tick {
            token: token.clone(),
            stopped: AtomicBool::new(false),
        };
        let result = unwind::catch(|| (self.job)(&tick));
        if let Some(at) = limit {
            self.engine.clear_alarm((at, run.id()));
        }
        (result, tick.stopped.into_inner())
    }

    fn end(self, verdict: Verdict) -> Option<Ending> {
        let Turn {
            job,
            context,
            ending,
            ..
        } = self;
        unwind::dispose(job);
        unwind::dispose(context);
        ending.0.decide(verdict);
        Some(ending)
    }
}

impl Task for Turn {
    type Output = Option<Ending>;

    fn run(mut self, token: &CancelToken) -> Option<Ending> {
        let run = self.ending.0.begin_run()?;
        let (result, stopped) = self.call(&run, token);
        if let Err(payload) = result {
            run.header().log_panic(&payload, "a periodic job panicked");
            run.cancel(Cause::Plain(JoinErrorKind::Panicked));
            if !self.plan.survives_panic {
                return self.end(Verdict::Panicked(payload));
            }
            unwind::discard(payload);
        }
        if stopped {
            return self.end(Verdict::Stopped);
        }
        let (header, now) = (run.header(), self.engine.clock.now());
        let due = self
            .plan
            .rhythm
            .next(header.ready_at(), header.started_at(), now);
        self.schedule(due, true);
        None
    }
}
