//! Carries out what the [`Scheduler`] decides. The executor owns the threads, reads the clock and
//! calls user code, all with the scheduler's lock released.

mod abort;
mod autosize;
mod backend;
mod dump;
mod events;
mod exit;
mod hooks;
mod host;
mod listeners;
mod lock;
mod milestone;
mod reconfigure;
mod recorder;
mod room;
mod runtime;
mod shutdown;
mod submit;
mod threads;
mod timer;
mod worker;

#[cfg(coremax_lock_time)]
mod lock_time;
#[cfg(test)]
mod testing;

use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::runtime::Handle;

#[cfg(feature = "rayon")]
pub(crate) use self::backend::RayonBackend;
pub(crate) use self::backend::{Backend, ThreadBackend, TokioBackend};
pub(crate) use self::listeners::Listener;
pub(crate) use self::milestone::MilestoneWait;
pub(crate) use self::room::InvokeGuard;
pub(crate) use self::runtime::{ClockWait, drop_at_shutdown, hold_clock_during};
pub use self::shutdown::ShutdownReport;
pub(crate) use self::submit::SubmitResult;
pub(crate) use self::threads::priority;
pub(crate) use self::timer::Sleep;
pub(crate) use self::worker::role::{WaitGuard, current_token, own_pool};
pub(crate) use self::worker::{Backoff, Spinner};
pub(crate) use crate::scheduler::{
    External, Milestone, OnFull, PermitRequest, RejectedTask, UserCode, When,
};

use self::autosize::Autosizer;
use self::events::Events;
use self::hooks::Hooks;
use self::listeners::Listeners;
use self::lock::SchedulerLock;
use self::recorder::Recorder;
use self::threads::{Helpers, Spawner, ThreadFactory, ThreadSet};
use self::timer::{Deadlines, QueueLimit, SlowTaskHook, Timer, Watchdog};
use self::worker::{WakeBatch, WorkerRegistry};
use crate::config::{Config, Cpus, Limits, State};
use crate::error::{RejectReason, Rejected};
use crate::metrics::Metrics;
use crate::raw_task::{Cleanup, PoolShard};
use crate::scheduler::{Action, Actions, Scheduler};
use crate::util::sync::CachePadded;
use crate::util::{Clock, WaitGroup, unwind};

/// What an [`Executor`] is made from: plain values, and the user's code.
pub(crate) struct Parts {
    pub(crate) name: Arc<str>,
    pub(crate) config: Config,
    pub(crate) limits: Limits,
    pub(crate) max_queue_wait: Duration,
    pub(crate) spin: bool,
    pub(crate) hooks: Hooks,
    pub(crate) on_slow_task: Vec<SlowTaskHook>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) thread_factory: Option<ThreadFactory>,
    pub(crate) clock: Clock,
}

impl Parts {
    /// The defaults, with one thread for each CPU.
    pub(crate) fn new() -> Parts {
        let cpus = Cpus::available();
        Parts {
            name: Arc::from("coremax"),
            config: Config::new(cpus),
            limits: Limits::new(cpus.0),
            max_queue_wait: Duration::MAX,
            spin: true,
            hooks: Hooks::default(),
            on_slow_task: Vec::new(),
            stack_size: None,
            thread_factory: None,
            clock: Clock::default(),
        }
    }
}

/// Joins a pool's parts. No part refers back to the executor, so each can be read on its own.
pub(crate) struct Executor {
    lock: SchedulerLock,
    pub(crate) name: Arc<str>,
    pub(crate) config: Config,
    pub(crate) clock: Clock,
    hooks: Hooks,
    /// The runtime that the pool was built in.
    home: Option<Handle>,
    /// The tasks that dropping the pool's last clone waits for.
    exit: Arc<WaitGroup>,
    listeners: Listeners,
    this: Weak<Executor>,

    // Threads.
    backend: Box<dyn Backend>,
    spawner: Spawner,
    registry: WorkerRegistry,
    pub(crate) spinner: Arc<Spinner>,
    wake_batch: Arc<WakeBatch>,

    // Time. Every submitter reads the queue limit, so what is written often is kept apart from it.
    queue_limit: QueueLimit,
    deadlines: CachePadded<Deadlines>,
    timer: CachePadded<Timer>,
    timer_thread: Arc<ThreadSet>,
    pub(crate) helpers: CachePadded<Helpers>,

    // Observers.
    recorder: Recorder,
    events: Arc<Events>,
    watchdog: Option<Watchdog>,
    autosizer: Autosizer,
    /// How often a wait for idleness or termination has ended.
    pub(crate) milestones: AtomicU64,
}

impl Executor {
    pub(crate) fn new(parts: Parts, backend: Box<dyn Backend>) -> Arc<Executor> {
        let Parts {
            name,
            config,
            limits,
            ..
        } = parts;
        let scheduler = Scheduler::new(
            Arc::clone(&name),
            limits,
            &config,
            backend.runtime().is_some(),
        );
        let events = Arc::new(Events::new(Arc::clone(&name)));
        let now = parts.clock.now();
        Arc::new_cyclic(|this| Executor {
            lock: SchedulerLock::new(scheduler),
            name,
            config,
            clock: parts.clock,
            hooks: parts.hooks,
            home: Handle::try_current().ok(),
            exit: Arc::default(),
            listeners: Listeners::default(),
            this: Weak::clone(this),
            backend,
            spawner: Spawner::new(parts.stack_size, parts.thread_factory),
            registry: WorkerRegistry::default(),
            spinner: Arc::new(Spinner::new(&config, parts.spin)),
            wake_batch: Arc::default(),
            queue_limit: QueueLimit::new(parts.max_queue_wait),
            deadlines: CachePadded::default(),
            timer: CachePadded::default(),
            timer_thread: Arc::default(),
            helpers: CachePadded::default(),
            recorder: Recorder::new(config.cpus),
            events: Arc::clone(&events),
            watchdog: Watchdog::new(parts.on_slow_task, events),
            autosizer: Autosizer::new(now),
            milestones: AtomicU64::new(0),
        })
    }

    /// The shards through which tasks reach this executor. Their number is a power of two.
    pub(crate) fn shards(&self) -> Box<[Arc<PoolShard>]> {
        let shard = |counters| PoolShard {
            host: self.arc(),
            pool_name: Arc::clone(&self.name),
            counters: Arc::clone(counters),
            names: Arc::clone(&self.recorder.names),
        };
        let counters = self.recorder.counters.iter();
        counters.map(shard).map(Arc::new).collect()
    }

    /// Whether the workers run on another pool's threads.
    pub(crate) fn borrows_threads(&self) -> bool {
        self.backend.runtime().is_some()
    }

    /// Refuses a pool whose threads, and so the values on them, are beyond its control.
    pub(crate) fn check_own_threads(&self) -> Result<(), Rejected> {
        if self.borrows_threads() {
            return Err(self.rejection(RejectReason::NoOwnThreads));
        }
        Ok(())
    }

    pub(crate) fn state(&self) -> State {
        self.lock.read(Scheduler::state)
    }

    pub(crate) fn max_waiters(&self) -> usize {
        self.lock.read(|scheduler| scheduler.limits().max_waiters)
    }

    pub(crate) fn max_queue_wait(&self) -> Option<Duration> {
        self.queue_limit.get()
    }

    /// A refusal with the pool's present counts.
    pub(crate) fn rejection(&self, reason: RejectReason) -> Rejected {
        self.lock.read(|scheduler| scheduler.rejection(reason))
    }

    pub(crate) fn metrics(&self) -> Metrics {
        let now = self.clock.now();
        self.recorder.snapshot(&self.lock, &self.registry, now)
    }

    /// How many tasks have panicked so far.
    pub(crate) fn panics(&self) -> u64 {
        self.recorder.panics(&self.registry)
    }

    pub(crate) fn arc(&self) -> Arc<Executor> {
        self.this.upgrade().expect("the caller holds the executor")
    }

    /// Takes one step, and applies its actions.
    fn step<R>(&self, f: impl FnOnce(&mut Scheduler) -> R) -> R {
        self.with_actions(|out| self.lock.step(out, f))
    }

    /// Calls `f`, and then applies the actions that it has left.
    fn with_actions<R>(&self, f: impl FnOnce(&mut Actions) -> R) -> R {
        let mut out = Actions::default();
        let result = f(&mut out);
        self.apply(&mut out);
        result
    }

    fn apply(&self, out: &mut Actions) {
        if !out.list.is_empty() {
            self.apply_then_clean_up(out, Vec::new());
        }
    }

    /// Applies every action, and only then runs the clean-ups, so that slow user code delays no
    /// wake-up. An action may add more, so a long run of spawn failures does not recurse.
    fn apply_then_clean_up(&self, out: &mut Actions, mut cleanups: Vec<Cleanup>) {
        let mut must_terminate = false;
        let mut calls = Vec::new();
        while !out.list.is_empty() {
            for action in mem::take(&mut out.list) {
                match action {
                    Action::Unpark(token) => self.backend.wake(self, token),
                    Action::Recheck(worker) => worker.unpark(),
                    Action::StartWorker(first) => calls.extend(self.start_worker(first, out)),
                    Action::Wake(waker) => unwind::wake(Some(waker)),
                    Action::Abort(task, why) => cleanups.push(self.abort_task(task, why, out)),
                    Action::ArmTimer(at) => {
                        if let Err(rejected) = self.start_timer(at) {
                            self.reject_timers(&rejected, out);
                        }
                    }
                    Action::RecheckTimer => self.timer.recheck(self.clock.now()),
                    Action::StartAutosizing => self.autosizer.start(self.clock.now(), out),
                    Action::LogState(state) => self.events.state_changed(state),
                    Action::Terminate => must_terminate = true,
                }
            }
        }
        for cleanup in cleanups {
            calls.extend(self.clean_up(cleanup, out));
        }
        self.defer(calls);
        if must_terminate {
            self.terminate_pool(out);
        }
    }
}
