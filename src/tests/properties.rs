//! Random steps on a real pool and on the [`Reference`], which must agree after each.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::reference::{Call, Reference, Settings, Status, View};
use super::support::{Counter, Gate, WATCHDOG, finish};
use crate::{
    Growth, JoinError, JoinErrorKind, Permit, Pool, Queue, RejectionPolicy, Reserve, TaskOptions,
    TenantLimits,
};

/// Whole seconds. Deadlines differ in their milliseconds, so that none ties with another or this.
const PATIENCE: Duration = Duration::from_secs(2);

/// Once a case has failed, the attempts to shrink it wait only this long for the pool to settle.
const SHRINKING_WATCHDOG: Duration = Duration::from_millis(100);

const MAX_STEPS: usize = 100;

/// A tenant or a key may take half of a queue, so this one has room for a task at every step.
const ROOMY: usize = 2 * MAX_STEPS;

const TENANT: &str = "tenant";

#[derive(Clone, Debug)]
enum Step {
    Offer {
        call: Call,
        priority: i32,
        key: Option<u8>,
        seconds: Option<u64>,
    },
    Reserve,
    DropPermit,
    DropFirstCaller,
    Finish(Index),
    Cancel(Index),
    Advance,
    Resize((usize, usize)),
    SetCap(usize),
    Shutdown,
}

fn sizes() -> impl Strategy<Value = (usize, usize)> {
    (0..=2_usize, 1..=3_usize).prop_map(|(core, max)| (core.min(max), max))
}

fn settings() -> impl Strategy<Value = Settings> {
    use RejectionPolicy::*;
    let policy = select(
        &[
            Abort,
            CallerRuns,
            Discard,
            DiscardOldest,
            NewThread,
            Wait(PATIENCE),
        ][..],
    );
    let growth = select(&[Growth::QueueFirst, Growth::ThreadsFirst][..]);
    (sizes(), 0..=3_usize, 0..=4_usize, growth, policy).prop_map(
        |((core, max), capacity, max_waiters, growth, policy)| Settings {
            core,
            max,
            capacity,
            max_waiters,
            growth,
            policy,
            cap: None,
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let call = select(
        &[
            Call::Submit,
            Call::Submit,
            Call::Run,
            Call::TryRun,
            Call::WithPermit,
        ][..],
    );
    let offer = (call, -1..=1, prop::option::weighted(0.4, 1..4_u64));
    prop_oneof![
        60 => offer.prop_map(|(call, priority, seconds)| Step::Offer { call, priority, key: None, seconds }),
        12 => Just(Step::Reserve),
        4 => Just(Step::DropPermit),
        4 => Just(Step::DropFirstCaller),
        20 => any::<Index>().prop_map(Step::Finish),
        8 => any::<Index>().prop_map(Step::Cancel),
        10 => Just(Step::Advance),
        6 => sizes().prop_map(Step::Resize),
        1 => Just(Step::Shutdown),
    ]
}

fn shared_settings() -> impl Strategy<Value = Settings> {
    (settings(), prop::option::of(1..=3_usize)).prop_map(|(settings, cap)| Settings {
        capacity: ROOMY,
        cap,
        ..settings
    })
}

fn shared_step() -> impl Strategy<Value = Step> {
    let keyed = (step(), prop::option::weighted(0.7, 0..3_u8)).prop_map(|(mut step, serial)| {
        if let Step::Offer { key, .. } = &mut step {
            *key = serial;
        }
        step
    });
    prop_oneof![
        16 => keyed,
        4 => any::<Index>().prop_map(Step::Finish),
        1 => (1..=3_usize).prop_map(Step::SetCap),
    ]
}

struct Tracked {
    gate: Gate,
    starts: Counter,
    /// Cancels the task when it is dropped.
    future: Option<BoxFuture<'static, Result<(), JoinError>>>,
    outcome: Option<Result<(), JoinErrorKind>>,
}

impl Tracked {
    fn status(&mut self) -> Status {
        if let Some(outcome) = self.future.as_mut().and_then(FutureExt::now_or_never) {
            (self.future, self.outcome) = (None, Some(outcome.map_err(|error| error.kind())));
        }
        assert!(self.starts.get() <= 1, "a task ran twice");
        Status {
            started: self.starts.get() == 1,
            outcome: self.outcome,
        }
    }
}

struct Real {
    pool: Pool,
    tasks: Vec<Tracked>,
    callers: VecDeque<Reserve>,
    permits: Vec<Permit>,
}

impl Real {
    fn new(settings: Settings) -> Real {
        let builder = Pool::builder()
            .core_threads(settings.core)
            .max_threads(settings.max)
            .keep_alive(Duration::MAX)
            .queue(Queue::Bounded(settings.capacity))
            .max_waiters(settings.max_waiters)
            .growth(settings.growth)
            .rejection_with(move |_| settings.policy);
        let mut pool = builder.manual_clock().build().unwrap();
        if let Some(cap) = settings.cap {
            pool.set_tenant(TENANT, TenantLimits::new().max_running(cap));
            pool = pool.with(TaskOptions::new().tenant(TENANT));
        }
        Real {
            pool,
            tasks: Vec::new(),
            callers: VecDeque::new(),
            permits: Vec::new(),
        }
    }

    fn offer(&mut self, call: Call, priority: i32, key: Option<u8>, timeout: Option<Duration>) {
        let (gate, starts, caller) = (Gate::default(), Counter::default(), thread::current().id());
        let (wait, count) = (gate.wait(), starts.calls());
        let body = move || {
            count();
            if thread::current().id() != caller {
                wait();
            }
        };
        let task = self.pool.task(body.clone()).priority(priority);
        let mut task = task.timeout(timeout.unwrap_or(Duration::MAX));
        if let Some(key) = key {
            task = task.serial(key);
        }
        let future = match call {
            Call::Submit => task.submit().cancel_on_drop().boxed(),
            Call::Run => task.run().boxed(),
            Call::TryRun => task.try_run().boxed(),
            Call::WithPermit => self.permits.remove(0).submit(body).cancel_on_drop().boxed(),
        };
        self.tasks.push(Tracked {
            gate,
            starts,
            future: Some(future),
            outcome: None,
        });
    }

    /// The view once it equals `expected`, or the last one if it never does.
    fn settled_view(&mut self, expected: &View) -> View {
        static SHRINKING: AtomicBool = AtomicBool::new(false);
        let patience = if SHRINKING.load(Relaxed) {
            SHRINKING_WATCHDOG
        } else {
            WATCHDOG
        };
        let start = Instant::now();
        loop {
            let view = self.view();
            if view == *expected {
                return view;
            }
            if start.elapsed() > patience {
                SHRINKING.store(true, Relaxed);
                return view;
            }
            thread::yield_now();
        }
    }

    /// Polls every future, so it also makes the first poll of a new one.
    fn view(&mut self) -> View {
        let answered = |caller: &mut Reserve| caller.now_or_never().map(|permit| permit.ok());
        self.callers.retain_mut(|caller| {
            answered(caller)
                .map(|permit| self.permits.extend(permit))
                .is_none()
        });
        let tasks = self.tasks.iter_mut().map(Tracked::status).collect();
        let metrics = self.pool.metrics();
        View {
            tasks,
            threads: metrics.threads(),
            active: metrics.active(),
            overflow: metrics.overflow_threads(),
            queued: metrics.queued(),
            waiting: metrics.waiting_for_room(),
            permits: self.permits.len(),
        }
    }
}

fn take(step: &Step, real: &mut Real, reference: &mut Reference) {
    match *step {
        Step::Offer {
            call: Call::WithPermit,
            ..
        }
        | Step::DropPermit
            if real.permits.is_empty() => {}
        Step::Offer {
            call,
            mut priority,
            mut key,
            mut seconds,
        } => {
            if let Call::WithPermit = call {
                (priority, key, seconds) = (0, None, None);
            }
            let unique = Duration::from_millis(real.tasks.len() as u64 + 1);
            let deadline =
                |seconds| Duration::from_secs(reference.now.as_secs() + seconds) + unique;
            let timeout = seconds.map(|seconds| deadline(seconds) - reference.now);
            real.offer(call, priority, key, timeout);
            reference.offer(call, priority, key, timeout);
        }
        Step::Reserve => {
            real.callers.push_back(real.pool.reserve());
            reference.reserve();
        }
        Step::DropPermit => {
            drop(real.permits.pop());
            reference.drop_permit();
        }
        Step::DropFirstCaller if real.callers.pop_front().is_some() => {
            reference.drop_first_caller()
        }
        Step::Finish(index) if !reference.unfinished().is_empty() => {
            let id = *index.get(&reference.unfinished());
            real.tasks[id].gate.open();
            reference.finish(id);
        }
        Step::Cancel(index) if !real.tasks.is_empty() => {
            let id = index.index(real.tasks.len());
            real.tasks[id].future = None;
            real.tasks[id]
                .outcome
                .get_or_insert(Err(JoinErrorKind::Cancelled));
            reference.end(id, JoinErrorKind::Cancelled);
        }
        Step::Advance => real.pool.executor().advance(reference.advance()),
        Step::Resize((core, max)) => {
            real.pool.resize(core, max).unwrap();
            reference.resize(core, max);
        }
        Step::SetCap(cap) => {
            real.pool
                .set_tenant(TENANT, TenantLimits::new().max_running(cap));
            reference.set_cap(cap);
        }
        Step::Shutdown => {
            real.pool.shutdown();
            reference.shut_down();
        }
        Step::DropFirstCaller | Step::Finish(_) | Step::Cancel(_) => {}
    }
    reference.settle();
}

fn compare(settings: Settings, steps: &[Step]) -> Result<(), TestCaseError> {
    let (mut real, mut reference) = (Real::new(settings), Reference::new(settings));
    for (index, step) in steps.iter().enumerate() {
        take(step, &mut real, &mut reference);
        let expected = reference.view();
        prop_assert_eq!(real.settled_view(&expected), expected, "at step {}", index);
    }
    real.tasks.clear();
    finish(&real.pool);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_pool_agrees_with_the_reference(settings in settings(), steps in prop::collection::vec(step(), 1..MAX_STEPS)) {
        compare(settings, &steps)?;
    }

    #[test]
    fn so_does_a_pool_with_keys_and_a_cap(settings in shared_settings(), steps in prop::collection::vec(shared_step(), 1..MAX_STEPS)) {
        compare(settings, &steps)?;
    }
}
