//! Random steps, in which keys keep their order, caps hold, and nothing is stranded or left behind.

use std::sync::Arc;
use std::task::{Poll, Waker};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::sim::{Runner, Sim, Stage, WAIT, ms};
use crate::config::Limits;
use crate::raw_task::OnShutdown;
use crate::scheduler::{External, OnFull, PermitRequest, When, WorkerEvent};
use crate::util::Timestamp;
use crate::{Growth, Key, Order, Queue, State, TaskOptions, TenantLimits};

/// Few tenants and keys, so that tasks often share one.
const NAMES: u8 = 3;
/// Delays and pauses in milliseconds. Some reach the switch of `Order::Adaptive`.
const MILLIS: std::ops::Range<u64> = 1..120;

#[derive(Clone, Debug)]
enum Step {
    Offer(TaskOptions, OnFull, OnShutdown),
    WaitFor(TaskOptions, u64),
    Schedule(TaskOptions, u64, OnShutdown),
    Reserve(TaskOptions),
    /// A caller takes its permit, if it has one, and uses it or drops it.
    Poll(Index, bool),
    Unreserve(Index),
    MoveWorker(Index),
    RefuseThread(Index),
    Settle,
    Finish(Index),
    Cancel(Index),
    Join(Index, Index),
    Pass(u64),
    SetTenant(u8, Option<TenantLimits>),
    SetLimits(Limits),
    Shutdown,
    Stop,
}

fn limits() -> impl Strategy<Value = Limits> {
    let queue =
        prop_oneof![1 => Just(Queue::Unbounded), 5 => (0..6_usize).prop_map(Queue::Bounded)];
    let growth = select(&[Growth::QueueFirst, Growth::ThreadsFirst, Growth::Auto][..]);
    let limits = |(core, max, queue, growth, max_waiters): (usize, _, _, _, _)| Limits {
        core: core.min(max),
        max,
        queue,
        growth,
        max_waiters,
        ..Limits::new(1)
    };
    (0..=3_usize, 1..=4_usize, queue, growth, 0..12_usize).prop_map(limits)
}

fn options() -> impl Strategy<Value = TaskOptions> {
    let name = || prop::option::weighted(0.6, 0..NAMES);
    (name(), name(), -1..=1).prop_map(|(tenant, serial, priority)| {
        let options = TaskOptions::new().priority(priority);
        let options = tenant.into_iter().fold(options, TaskOptions::tenant);
        serial.into_iter().fold(options, TaskOptions::serial)
    })
}

fn step() -> impl Strategy<Value = Step> {
    use OnShutdown::*;
    let [caller, overflow] = [External::Caller, External::Overflow].map(OnFull::RunExternal);
    let on_full = select(vec![
        WAIT,
        WAIT,
        WAIT,
        OnFull::Reject,
        OnFull::Evict,
        caller,
        overflow,
    ]);
    let on_shutdown = || select(&[RunIfDue, RunIfDue, Keep][..]);
    let cap = |least| select(vec![least, least + 1, usize::MAX]);
    let tenant = (1..4_u32, cap(1), cap(0)).prop_map(|(weight, running, queued)| {
        TenantLimits::new()
            .weight(weight)
            .max_running(running)
            .max_queued(queued)
    });
    let index = any::<Index>;
    prop_oneof![
        60 => (options(), on_full, on_shutdown()).prop_map(|(a, b, c)| Step::Offer(a, b, c)),
        6 => (options(), MILLIS).prop_map(|(a, b)| Step::WaitFor(a, b)),
        12 => (options(), MILLIS, select(&[RunIfDue, Keep, Cancel][..]))
            .prop_map(|(a, b, c)| Step::Schedule(a, b, c)),
        12 => options().prop_map(Step::Reserve),
        14 => (index(), any::<bool>()).prop_map(|(a, b)| Step::Poll(a, b)),
        4 => index().prop_map(Step::Unreserve),
        20 => index().prop_map(Step::MoveWorker),
        8 => index().prop_map(Step::RefuseThread),
        12 => Just(Step::Settle),
        40 => index().prop_map(Step::Finish),
        10 => index().prop_map(Step::Cancel),
        10 => (index(), index()).prop_map(|(a, b)| Step::Join(a, b)),
        12 => MILLIS.prop_map(Step::Pass),
        12 => (0..NAMES, prop::option::weighted(0.8, tenant)).prop_map(|(a, b)| Step::SetTenant(a, b)),
        5 => limits().prop_map(Step::SetLimits),
        1 => Just(Step::Shutdown),
        1 => Just(Step::Stop),
    ]
}

fn pick<T: Copy>(index: Index, items: &[T]) -> Option<T> {
    (!items.is_empty()).then(|| *index.get(items))
}

struct Checker {
    sim: Sim,
    /// Those who wait for a permit, or have one.
    callers: Vec<PermitRequest>,
    caps: [usize; NAMES as usize],
    /// For each job, the highest cap since its submission. It may have been given a thread then.
    job_caps: Vec<usize>,
    /// The jobs that run on a thread which their tenant had already.
    on_own_thread: Vec<usize>,
    checked_starts: usize,
}

impl Checker {
    fn take(&mut self, step: Step) {
        let sim = &mut self.sim;
        match step {
            Step::Offer(options, on_full, on_shutdown) => {
                sim.admit(options, ms(0), When::Now(on_full), on_shutdown);
            }
            Step::WaitFor(options, millis) => {
                let when = When::Now(OnFull::WaitUntil(sim.now.plus(ms(millis))));
                sim.admit(options, ms(0), when, OnShutdown::RunIfDue);
            }
            Step::Schedule(options, millis, on_shutdown) => {
                sim.admit(
                    options,
                    ms(0),
                    When::At(sim.now.plus(ms(millis))),
                    on_shutdown,
                );
            }
            Step::Reserve(options) => {
                let request = PermitRequest {
                    options,
                    ..PermitRequest::new(TaskOptions::new())
                };
                self.callers.extend(ask(sim, request));
            }
            Step::Poll(index, is_used) if !self.callers.is_empty() => {
                let caller = self.callers.swap_remove(index.index(self.callers.len()));
                let caller = match caller.waiting {
                    Some(_) => ask(sim, caller),
                    None => Some(caller),
                };
                match caller {
                    Some(permit) if permit.waiting.is_none() && is_used => {
                        let when = When::Now(OnFull::UsePermit);
                        sim.admit(permit.options, ms(0), when, OnShutdown::RunIfDue);
                    }
                    Some(permit) if permit.waiting.is_none() => give_up(sim, permit),
                    waiting => self.callers.extend(waiting),
                }
            }
            Step::Unreserve(index) if !self.callers.is_empty() => {
                give_up(
                    sim,
                    self.callers.swap_remove(index.index(self.callers.len())),
                );
            }
            Step::MoveWorker(index) | Step::RefuseThread(index) if !sim.pending.is_empty() => {
                match (
                    sim.pending.remove(index.index(sim.pending.len())).unwrap(),
                    step,
                ) {
                    (WorkerEvent::Started(first), Step::RefuseThread(_)) => {
                        sim.refuse_thread(first)
                    }
                    (event, _) => sim.move_worker(event),
                }
            }
            Step::Settle => sim.settle(),
            Step::Finish(index) => {
                // A task that has joined another cannot finish before it.
                let is_joined =
                    |job: &usize| sim.jobs[*job].stage == Stage::Running(Runner::Joiner);
                let joined = sim.running.iter().copied().rfind(is_joined);
                joined
                    .or(pick(index, &sim.running))
                    .into_iter()
                    .for_each(|job| sim.finish(job));
            }
            Step::Cancel(index) => {
                let job = pick(index, &self.stored());
                job.into_iter().for_each(|job| self.sim.cancel(job));
            }
            Step::Join(joiner, joined) => self.join(joiner, joined),
            Step::Pass(millis) => {
                sim.now = sim.now.plus(ms(millis));
                sim.step(|scheduler, now| scheduler.tick(now));
            }
            Step::SetTenant(name, limits) => {
                self.caps[usize::from(name)] = limits.unwrap_or_default().max_running;
                sim.set_tenant(name, limits);
            }
            Step::SetLimits(limits) => sim.step(|scheduler, _| scheduler.set_limits(limits)),
            Step::Shutdown => {
                if sim.step(|scheduler, now| scheduler.shutdown(now)) {
                    sim.step(|scheduler, _| scheduler.end_external(External::Caller));
                }
            }
            Step::Stop => {
                let jobs = sim.stop();
                for (at, job) in jobs.iter().enumerate() {
                    let is_late = |later: &usize| self.must_precede(*later, *job);
                    assert!(!jobs[at..].iter().any(is_late), "handed back out of order");
                }
            }
            Step::Poll(..) | Step::Unreserve(_) | Step::MoveWorker(_) | Step::RefuseThread(_) => {}
        }
        self.check();
    }

    fn join(&mut self, joiner: Index, joined: Index) {
        let (mut stored, mut workers) = (self.stored(), self.sim.running.clone());
        let sim = &mut self.sim;
        stored.retain(|job| sim.jobs[*job].ready_at() <= sim.now);
        workers.retain(|job| sim.jobs[*job].stage == Stage::Running(Runner::Worker));
        let (Some(joiner), Some(joined)) = (pick(joiner, &workers), pick(joined, &stored)) else {
            return;
        };
        let tenant = sim.jobs[joiner].options().tenant_key().cloned();
        let task = Arc::clone(&sim.jobs[joined].task);
        let claimed = sim.step(|scheduler, now| {
            scheduler.claim(task.header(), |key| tenant.as_ref() == Some(key), now)
        });
        if let Some(task) = claimed {
            sim.start(&task, Runner::Joiner);
            if task.header().options().tenant_key() == tenant.as_ref() {
                self.on_own_thread.extend(sim.started.last());
            }
        }
    }

    fn stored(&self) -> Vec<usize> {
        let jobs = &self.sim.jobs;
        Vec::from_iter((0..jobs.len()).filter(|job| jobs[*job].stage == Stage::Stored))
    }

    fn share_a_key(&self, a: usize, b: usize) -> bool {
        let [a, b] = [a, b].map(|job| self.sim.jobs[job].options().serial_key());
        a.is_some() && a == b
    }

    fn must_precede(&self, a: usize, b: usize) -> bool {
        let place = |job: usize| (self.sim.jobs[job].ready_at(), job);
        self.share_a_key(a, b) && place(a) < place(b)
    }

    fn check(&mut self) {
        let (sim, stored) = (&self.sim, self.stored());
        self.job_caps.resize(sim.jobs.len(), 0);
        let names = Vec::from_iter((0..NAMES).map(|name| Some(Key::from(name))));
        for job in stored.iter().chain(&sim.started[self.checked_starts..]) {
            let tenant = sim.jobs[*job].options().tenant_key();
            let name = names.iter().position(|name| name.as_ref() == tenant);
            let cap = name.map_or(usize::MAX, |name| self.caps[name]);
            self.job_caps[*job] = self.job_caps[*job].max(cap);
        }
        for &job in &sim.started[self.checked_starts..] {
            let overlaps = |other: &usize| *other != job && self.share_a_key(*other, job);
            assert!(!sim.running.iter().any(overlaps), "{job} overlaps");
            let is_overtaken = |other: &usize| self.must_precede(*other, job);
            assert!(!stored.iter().any(is_overtaken), "{job} overtakes");

            let tenant = sim.jobs[job].options().tenant_key();
            let threads = Vec::from_iter(sim.running.iter().filter(|other| {
                sim.jobs[**other].options().tenant_key() == tenant
                    && !self.on_own_thread.contains(other)
            }));
            // The last of them to be given a thread was within its cap.
            let cap = threads.iter().map(|job| self.job_caps[**job]).max();
            assert!(threads.len() <= cap.unwrap_or(0), "{job} passes its cap");
        }
        self.checked_starts = sim.started.len();
        if sim.running.len() + sim.pending.len() + self.callers.len() == 0 {
            let is_due = |job: &usize| sim.jobs[*job].ready_at() <= sim.now;
            assert!(!stored.iter().any(is_due), "stranded: {stored:?}");
        }
    }

    fn drain(&mut self) {
        for caller in std::mem::take(&mut self.callers) {
            give_up(&mut self.sim, caller);
        }
        self.take(Step::Pass(MILLIS.end));
        self.take(Step::Settle);
        while let Some(&job) = self.sim.running.last() {
            self.sim.finish(job);
            self.take(Step::Settle);
        }
    }
}

/// Asks for a permit. Returns the caller, unless it is refused.
fn ask(sim: &mut Sim, mut request: PermitRequest) -> Option<PermitRequest> {
    let mut waker = Waker::noop().clone();
    match sim.step(|scheduler, now| scheduler.reserve(&mut request, &mut waker, now)) {
        Poll::Ready(Err(_)) => None,
        _ => Some(request),
    }
}

fn give_up(sim: &mut Sim, caller: PermitRequest) {
    sim.step(|scheduler, _| match caller.waiting {
        Some(_) => _ = scheduler.unreserve(&caller),
        None => scheduler.release_permit(&caller.options),
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn keys_and_caps_hold_and_nothing_is_left(
        limits in limits(),
        order in select(&[Order::Fifo, Order::Adaptive][..]),
        drain in any::<bool>(),
        steps in prop::collection::vec(step(), 1..150),
    ) {
        let mut checker = Checker {
            sim: Sim::new(limits, order, drain),
            callers: Vec::new(),
            caps: [usize::MAX; NAMES as usize],
            job_caps: Vec::new(),
            on_own_thread: Vec::new(),
            checked_starts: 0,
        };
        steps.into_iter().for_each(|step| checker.take(step));
        checker.drain();
        (0..NAMES).for_each(|name| checker.take(Step::SetTenant(name, None)));
        prop_assert!(checker.stored().is_empty());
        prop_assert_eq!(checker.sim.scheduler.queue.entries(), 0);
        prop_assert_eq!(checker.sim.scheduler.next_deadline(), Timestamp::NEVER);
        checker.take(Step::Shutdown);
        checker.take(Step::Settle);
        prop_assert_eq!(checker.sim.scheduler.state(), State::Tidying);
    }
}
