//! Carries out what the [`Scheduler`] decides. The executor owns the threads, reads the clock and
//! calls user code, all with the scheduler's lock released.

// The parts, each of which owns its state.
#[path = "../autosize/mod.rs"]
mod autosize;
mod backend;
mod batch_guard;
#[path = "../observe/events.rs"]
mod events;
mod hooks;
mod milestone;
mod permit_waiter;
#[path = "../wait/poll_spin.rs"]
mod poll_spin;
#[path = "../observe/registry.rs"]
mod registry;
mod spawner;
#[path = "../wait/spin.rs"]
mod spin;
#[path = "timer.rs"]
mod time;
#[path = "../wait/wake_batch.rs"]
mod wake_batch;
#[path = "../observe/watchdog.rs"]
mod watchdog;

// A task's way through the pool, and what acts on the whole pool.
mod execute;
mod reconfigure;
mod shutdown;
mod submit;
mod terminate;
mod worker;

#[cfg(test)]
mod testing;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use self::backend::{Backend, ThreadBackend};
pub(crate) use self::batch_guard::BatchGuard;
pub(crate) use self::milestone::MilestoneWait;
pub(crate) use self::permit_waiter::PermitWaiter;
pub(crate) use self::poll_spin::PollSpin;
pub(crate) use self::spin::Spinner;
pub(crate) use self::submit::{Refusal, SubmitResult};
pub(crate) use self::time::{Sleep, TimerGuard};
pub(crate) use crate::scheduler::{Milestone, OnFull, RejectedTask, When};

use self::autosize::Autosizer;
use self::events::Events;
use self::hooks::Hooks;
use self::registry::WorkerRegistry;
use self::spawner::Spawner;
use self::time::{HelperJob, Time};
use self::wake_batch::WakeBatch;
use self::watchdog::Watchdog;
use crate::config::{CPUS, Config, Limits, Order, State, TenantLimits};
use crate::metrics::{Counters, Histogram, Metrics, NameTable};
use crate::scheduler::{Action, Actions, Scheduler, ShutdownRules};
use crate::task::{Cleanup, PoolShard};
use crate::util::sync::{AtomicBool, CachePadded, Mutex};
use crate::util::{Clock, unwind};

/// What an [`Executor`] is made from.
#[derive(Default)]
pub(crate) struct Parts {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) config: Config,
    pub(crate) limits: Limits,
    pub(crate) order: Option<Order>,
    pub(crate) tenant_defaults: TenantLimits,
    pub(crate) max_queue_wait: Option<Duration>,
    pub(crate) hooks: Hooks,
    pub(crate) spawner: Spawner,
    pub(crate) clock: Clock,
}

impl Parts {
    pub(crate) fn name(&self) -> Arc<str> {
        self.name.clone().unwrap_or_else(|| "coremax".into())
    }
}

pub(crate) struct Executor {
    scheduler: CachePadded<Mutex<Scheduler>>,
    /// Whether a task is runnable. Searching workers poll this instead of taking the lock. It is
    /// only a hint, since a worker always looks under the lock before it parks.
    has_work: CachePadded<AtomicBool>,
    poll_spin: CachePadded<PollSpin>,
    wake_batch: CachePadded<WakeBatch>,
    time: CachePadded<Time>,
    autosizer: Autosizer,
    watchdog: Watchdog,
    registry: WorkerRegistry,
    spawner: Spawner,
    backend: Box<dyn Backend>,
    events: Events,
    hooks: Hooks,
    /// One for each [`PoolShard`].
    counters: Box<[Arc<Counters>]>,
    names: Arc<NameTable>,
    abandoned_wait: Mutex<Histogram>,
    this: Weak<Executor>,
    pub(crate) name: Arc<str>,
    pub(crate) config: Config,
    pub(crate) clock: Clock,
}

/// Which thread runs the user code that a step sets off: destructors, callbacks and hooks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UserCode {
    Here,
    /// For a thread that must not be delayed.
    OnHelper,
}

impl Executor {
    pub(crate) fn new(parts: Parts, backend: Box<dyn Backend>) -> Arc<Executor> {
        let (name, config) = (parts.name(), parts.config);
        let rules = ShutdownRules {
            follow_ups: config.periodic_after_shutdown || config.drain_on_shutdown,
            drain: config.drain_on_shutdown,
        };
        let scheduler = Scheduler::new(
            Arc::clone(&name),
            parts.limits,
            parts.order.unwrap_or(Order::Fifo),
            parts.tenant_defaults,
            rules,
        );
        // Twice the CPUs, so that a runtime's threads seldom share one.
        let shards = (2 * *CPUS).next_power_of_two();
        Arc::new_cyclic(|this| Executor {
            scheduler: CachePadded(Mutex::new(scheduler)),
            has_work: CachePadded(AtomicBool::new(false)),
            poll_spin: CachePadded::default(),
            wake_batch: CachePadded::default(),
            time: CachePadded(Time::new(parts.max_queue_wait)),
            autosizer: Autosizer::default(),
            watchdog: Watchdog::default(),
            registry: WorkerRegistry::default(),
            spawner: parts.spawner,
            backend,
            events: Events::new(Arc::clone(&name)),
            hooks: parts.hooks,
            counters: (0..shards).map(|_| Arc::default()).collect(),
            names: Arc::default(),
            abandoned_wait: Mutex::default(),
            this: Weak::clone(this),
            name,
            config,
            clock: parts.clock,
        })
    }

    /// The shards through which tasks reach this executor. Their number is a power of two.
    pub(crate) fn shards(&self) -> Box<[Arc<PoolShard>]> {
        let shard = |counters| PoolShard {
            host: self.arc(),
            counters: Arc::clone(counters),
            names: Arc::clone(&self.names),
        };
        self.counters.iter().map(shard).map(Arc::new).collect()
    }

    pub(crate) fn state(&self) -> State {
        self.scheduler.lock().state()
    }

    pub(crate) fn metrics(&self) -> Metrics {
        // Read before the slots, so that a task that ends meanwhile is not counted twice.
        let by_name = self.names.snapshot();
        let now = self.clock.now();
        let mut metrics = self.registry.snapshot(now, by_name);
        for name in &mut metrics.by_name {
            self.names
                .entry(name.index)
                .reported_busy_time
                .raise(&mut name.busy_time);
        }
        for counters in &self.counters {
            metrics.outcomes.add(counters);
        }
        // Read after the outcomes, so that those never outnumber the submissions.
        metrics.submitted = self.counters.iter().map(|shard| shard.submitted()).sum();
        metrics.abandoned_wait = self.abandoned_wait.lock().clone();
        metrics.gauges = self.scheduler.lock().gauges(now);
        metrics
    }

    pub(crate) fn arc(&self) -> Arc<Executor> {
        self.this.upgrade().expect("the caller holds the executor")
    }

    /// Takes one step under the lock. The caller must apply the actions.
    #[inline]
    fn step<R>(&self, out: &mut Actions, f: impl FnOnce(&mut Scheduler) -> R) -> R {
        let mut scheduler = self.scheduler.lock();
        let result = f(&mut scheduler);
        if let Some(has_work) = scheduler.rebalance(out) {
            self.has_work.store(has_work, Relaxed);
        }
        result
    }

    #[inline]
    pub(crate) fn step_and_apply<R>(&self, f: impl FnOnce(&mut Scheduler) -> R) -> R {
        self.with_actions(|out| self.step(out, f))
    }

    /// Calls `f`, and then applies the actions that it has left.
    #[inline]
    fn with_actions<R>(&self, f: impl FnOnce(&mut Actions) -> R) -> R {
        let mut out = Actions::default();
        let result = f(&mut out);
        self.apply(&mut out);
        result
    }

    #[inline]
    fn apply(&self, out: &mut Actions) {
        if !out.is_empty() {
            self.apply_with(out, Vec::new(), UserCode::Here);
        }
    }

    /// Applies every action, and only then runs the clean-ups, so that slow user code delays no
    /// wake-up. An action may add more, so a long run of spawn failures does not recurse.
    fn apply_with(&self, out: &mut Actions, mut cleanups: Vec<Cleanup>, user_code: UserCode) {
        let (mut terminate, mut jobs) = (false, Vec::<HelperJob>::new());
        while let Some(action) = out.pop() {
            match action {
                Action::Unpark(token) => self.backend.wake(self, token),
                Action::Recheck(worker) => worker.unpark(),
                Action::StartWorker(_)
                    if user_code == UserCode::OnHelper && self.spawner.has_factory() =>
                {
                    let pool = self.arc();
                    let run = Box::new(move || pool.with_actions(|out| out.push(action)));
                    jobs.push(HelperJob {
                        is_urgent: true,
                        run,
                    });
                }
                Action::StartWorker(first) => {
                    if let Err(failure) = self.start_worker(first, out) {
                        failure.abort_task(out);
                    }
                }
                Action::Wake(waker) => unwind::wake(Some(waker)),
                Action::Abort(task, reason) => {
                    cleanups.push(self.terminate_task(task, reason, user_code, out));
                }
                Action::ArmTimer(at) => _ = self.arm_timer(at, out),
                Action::RecheckTimer => self.time.timer.recheck(self.clock.now()),
                Action::StartAutosizing => self.start_autosizing(out),
                Action::LogState(state) => self.events.state_changed(state),
                Action::Terminate => terminate = true,
            }
        }
        for cleanup in cleanups {
            jobs.extend(self.clean_up(cleanup, user_code));
        }
        if !jobs.is_empty() {
            self.run_on_helpers(jobs);
        }
        if terminate {
            self.terminate_pool(user_code);
        }
    }
}
