//! The machine behind a [`Pool`](crate::Pool). The [`ledger`] decides, under one lock; the other
//! modules carry out its decisions with that lock released.

mod admission;
mod deadlines;
mod desk;
mod hooks;
#[cfg(feature = "rayon")]
mod jobs;
mod ledger;
mod rejection;
mod spawn;
mod spin;
mod termination;
mod worker;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tracing::Dispatch;

pub(crate) use self::admission::{Refusal, Turn};
pub(crate) use self::deadlines::Sleep;
pub(crate) use self::hooks::{Hooks, Policy};
#[cfg(feature = "rayon")]
pub(crate) use self::jobs::JobRunner;
pub(crate) use self::ledger::Entry;

use self::deadlines::Deadlines;
use self::desk::Roster;
use self::ledger::{Bell, Duties, Duty, Ledger};
use crate::clock::Clock;
use crate::config::{CPUS, Config, State};
use crate::error::Cause;
use crate::metrics::{Counters, Metrics};
use crate::sync::{AtomicBool, Mutex, Padded};
use crate::task::{Header, Host, Link, TaskRef, has_subscriber};
use crate::threads::Threads;
use crate::unwind;

pub(crate) struct Engine {
    ledger: Padded<Mutex<Ledger>>,
    /// Whether the queue holds a task. Searchers poll this and leave the lock alone. It is only a
    /// hint: a searcher always looks under the lock before it sleeps.
    has_work: Padded<AtomicBool>,
    deadlines: Padded<Deadlines>,
    roster: Roster,
    /// Workers, overflow threads and the timer's helpers.
    threads: Arc<Threads>,
    threads_named: AtomicUsize,
    next_report: AtomicU64,
    /// One for each [`Link`].
    counters: Box<[Arc<Counters>]>,
    #[cfg(feature = "rayon")]
    job_runner: std::sync::OnceLock<Box<dyn JobRunner>>,
    /// The builder's dispatcher, for events on threads that have none.
    dispatch: Option<Dispatch>,
    hooks: Hooks,
    this: Weak<Engine>,
    pub(crate) name: Arc<str>,
    pub(crate) config: Config,
    pub(crate) clock: Clock,
}

impl Engine {
    pub(crate) fn new(name: &str, config: Config, hooks: Hooks, clock: Clock) -> Arc<Engine> {
        let name: Arc<str> = name.into();
        Arc::new_cyclic(|this| Engine {
            ledger: Padded(Mutex::new(Ledger::new(Arc::clone(&name), config))),
            has_work: Padded(AtomicBool::new(false)),
            deadlines: Padded(Deadlines::new()),
            roster: Roster::default(),
            threads: Arc::default(),
            threads_named: AtomicUsize::new(0),
            next_report: AtomicU64::new(0),
            // Twice the CPUs, so that a runtime's threads seldom share one.
            counters: (0..(2 * *CPUS).next_power_of_two())
                .map(|_| Arc::default())
                .collect(),
            #[cfg(feature = "rayon")]
            job_runner: std::sync::OnceLock::new(),
            dispatch: has_subscriber().then(Dispatch::default),
            hooks,
            this: Weak::clone(this),
            name,
            config,
            clock,
        })
    }

    /// A power-of-two number of links to this engine.
    pub(crate) fn links(&self) -> Box<[Arc<Link>]> {
        let link = |counters| Link {
            host: self.arc(),
            counters: Arc::clone(counters),
        };
        self.counters.iter().map(link).map(Arc::new).collect()
    }

    pub(crate) fn state(&self) -> State {
        self.ledger.lock().state()
    }

    pub(crate) fn resize(&self, core: usize, max: usize) {
        self.transact(|ledger, duties| ledger.resize(core, max, duties));
    }

    pub(crate) fn set_keep_alive(&self, keep_alive: Duration) {
        self.transact(|ledger, duties| ledger.set_keep_alive(keep_alive, duties));
    }

    pub(crate) fn metrics(&self) -> Metrics {
        let mut metrics = self.roster.survey(self.clock.now());
        self.counters
            .iter()
            .for_each(|counters| metrics.outcomes.add(counters));
        // After the outcomes, so that they never outnumber the submissions.
        metrics.submitted = self
            .counters
            .iter()
            .map(|counters| counters.submitted())
            .sum();
        metrics.gauges = self.ledger.lock().gauges();
        metrics
    }

    /// Ends a task that the ledger does not hold.
    pub(crate) fn fail(&self, task: &TaskRef, cause: Cause) {
        let (_, remains) = task.abort(cause);
        self.disarm(task.header());
        task.bury(remains);
    }

    fn arc(&self) -> Arc<Engine> {
        self.this.upgrade().expect("the caller holds the engine")
    }

    /// One step under the lock, whose duties are left to the caller.
    #[inline]
    fn decide<R>(
        &self,
        duties: &mut Duties,
        step: impl FnOnce(&mut Ledger, &mut Duties) -> R,
    ) -> R {
        let mut ledger = self.ledger.lock();
        let had_work = ledger.has_queued_task();
        let result = step(&mut ledger, duties);
        ledger.restore(duties);
        if ledger.has_queued_task() != had_work {
            self.has_work.store(!had_work, Relaxed);
        }
        result
    }

    /// One step under the lock, and then its duties.
    #[inline]
    fn transact<R>(&self, step: impl FnOnce(&mut Ledger, &mut Duties) -> R) -> R {
        let mut duties = Duties::default();
        let result = self.decide(&mut duties, step);
        self.discharge(&mut duties);
        result
    }

    #[inline]
    fn discharge(&self, duties: &mut Duties) {
        if !duties.is_empty() {
            self.discharge_all(duties);
        }
    }

    /// A duty may add more to the list, so a run of spawn failures is a loop and not a recursion.
    fn discharge_all(&self, duties: &mut Duties) {
        while let Some(duty) = duties.pop() {
            match duty {
                Duty::Ring(Bell::Thread(worker)) => worker.unpark(),
                #[cfg(feature = "rayon")]
                Duty::Ring(Bell::Job) => self.start_job(),
                Duty::StartWorker(first) => {
                    if let Err(failure) = self.start_worker(first, duties) {
                        failure
                            .refusal
                            .into_iter()
                            .for_each(|refusal| self.refuse(refusal));
                    }
                }
                Duty::Wake(waker) => unwind::wake(waker),
                Duty::Refuse(task, rejected) => self.refuse(Refusal { task, rejected }),
                Duty::Fail(task, cause) => self.fail(&task, cause),
                Duty::Watch(at) => {
                    if let Err(rejected) = self.watch(at) {
                        self.abandon_timers(&rejected, duties);
                    }
                }
                Duty::Unwatch => self.unwatch(),
                Duty::Announce(state) => {
                    self.emit(|pool| tracing::debug!(pool, ?state, "pool state changed"));
                }
                Duty::Terminate => self.terminate(),
            }
        }
    }

    /// Emits one of the pool's own events. `event` is given the pool's name.
    fn emit(&self, event: impl FnOnce(&str)) {
        let event = || event(&self.name);
        unwind::log(|| match &self.dispatch {
            Some(dispatch) if !has_subscriber() => {
                tracing::dispatcher::with_default(dispatch, event)
            }
            _ => event(),
        });
    }
}

impl Host for Engine {
    fn name(&self) -> &str {
        &self.name
    }

    fn withdraw(&self, task: &Header) {
        self.disarm(task);
        if !task.has_started() {
            self.transact(|ledger, duties| ledger.remove(task, duties));
        }
    }

    fn is_on_worker(&self) -> bool {
        self.current_desk().is_some()
    }

    fn run_inline(&self, task: &Header) -> Option<Duration> {
        self.help_with(task)
    }
}

#[cfg(test)]
impl Engine {
    /// Moves a manual clock on, and fires the timeout of every thread that is parked on it.
    pub(crate) fn advance(&self, by: Duration) {
        self.clock.advance(by);
        self.transact(|ledger, duties| ledger.nudge_sleepers(duties));
        self.deadlines.timer.nudge();
    }

    /// Whether every worker is asleep and no scheduled task is due.
    #[cfg(not(coremax_model))]
    pub(crate) fn is_at_rest(&self) -> bool {
        let ledger = self.ledger.lock();
        ledger.is_at_rest(self.clock.now())
    }
}
