//! The waits, tested with no timing: the policy on a simulated clock, and which spins a pool makes.

use std::sync::Mutex;
use std::time::Duration;

use futures::{FutureExt, StreamExt};

use super::policy::{self, CALLER, Move, SUBMITTER, Seen, Spin, WORKER, Watchers};
use super::{Backoff, Rest};
use crate::config::Cpus;
use crate::raw_task::Watch;
use crate::tests::support::{Gate, finish, join, pending, resolve, until};
use crate::util::{Clock, Timestamp};
use crate::{Builder, JoinError, Pool, Settings, WorkerLocal};

const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

/// What one look at a flag or a clock takes, and a yield on an idle machine.
const LOOK: Duration = Duration::from_nanos(50);
const QUICK_YIELD: Duration = Duration::from_nanos(500);
const TIME_SLICE: Duration = us(3_000);

/// The spins that a pool's threads have begun.
#[derive(Default)]
pub(super) struct Log(Mutex<Vec<Spin>>);

impl Log {
    pub(super) fn push(&self, spin: Spin) {
        self.0.lock().unwrap().push(spin);
    }
}

/// A machine on which nothing that is waited for ever comes.
struct Machine {
    now: Timestamp,
    rest: Rest,
    cpus: usize,
    yield_takes: Duration,
}

impl Machine {
    fn new(yield_takes: Duration) -> Machine {
        Machine {
            now: Timestamp::ZERO.plus(Duration::from_secs(1)),
            rest: Rest::new(),
            cpus: 2,
            yield_takes,
        }
    }

    /// Makes one spin, and returns what the thread had seen when it gave up.
    fn spin(&mut self, spin: Spin) -> Seen {
        let (start, mut yields) = (self.now, 0);
        loop {
            let seen = Seen {
                waited: self.now.since(start),
                yields,
                cpus: self.cpus,
                is_resting: self.now < self.rest.until.get(),
            };
            let before = self.now;
            match spin.next_move(seen) {
                Move::GiveUp => return seen,
                Move::KeepCpu => self.now = before.plus(LOOK),
                Move::Yield => {
                    (self.now, yields) = (before.plus(self.yield_takes), yields + 1);
                    self.rest.after_yield(before, self.now, Timestamp::ZERO);
                }
            }
        }
    }

    /// Spins once after each `pause` for `period`, and returns the time spent in spins.
    fn spin_for(&mut self, spin: Spin, period: Duration, pause: Duration) -> Duration {
        let (end, mut spent) = (self.now.plus(period), Duration::ZERO);
        while self.now < end {
            spent += self.spin(spin).waited;
            self.now = self.now.plus(pause);
        }
        spent
    }
}

#[test]
fn a_caller_and_a_worker_each_spin_for_40_microseconds() {
    for (spin, limit) in [(CALLER, us(40)), (WORKER, us(40))] {
        let waited = Machine::new(QUICK_YIELD).spin(spin).waited;
        assert!(
            limit <= waited && waited <= limit + QUICK_YIELD,
            "{waited:?}"
        );
    }
    let seen = Machine::new(QUICK_YIELD).spin(SUBMITTER);
    assert_eq!((seen.yields, seen.waited), (1, QUICK_YIELD));
}

#[test]
fn on_one_cpu_a_worker_yields_from_the_start() {
    let mut machine = Machine::new(QUICK_YIELD);
    machine.cpus = 1;
    let seen = machine.spin(WORKER);
    assert_eq!(seen.waited, QUICK_YIELD * seen.yields);
}

#[test]
fn one_slow_yield_ends_a_spin_and_every_other_for_as_long_as_it_took() {
    for first in [WORKER, SUBMITTER] {
        let mut machine = Machine::new(TIME_SLICE);
        assert_eq!(machine.spin(first).yields, 1);
        machine.yield_takes = QUICK_YIELD;
        machine.now = machine.now.plus(TIME_SLICE - LOOK);
        for spin in [CALLER, WORKER, SUBMITTER] {
            assert_eq!(machine.spin(spin).waited, Duration::ZERO);
        }
        machine.now = machine.now.plus(LOOK);
        assert!(machine.spin(WORKER).yields > 1);
    }
}

#[test]
fn on_cpus_that_stay_full_yields_lose_under_a_hundredth_of_the_time() {
    let period = Duration::from_secs(10);
    for pause in [us(10), us(2_000), us(100_000)] {
        let lost = Machine::new(TIME_SLICE).spin_for(WORKER, period, pause);
        assert!(lost < period / 100, "{lost:?} with pauses of {pause:?}");
    }
}

#[test]
fn spinning_comes_back_within_a_second_and_the_rests_start_short_again() {
    let mut machine = Machine::new(Duration::from_secs(60));
    machine.spin(WORKER);
    machine.yield_takes = QUICK_YIELD;
    machine.now = machine.now.plus(Duration::from_secs(1));
    assert!(machine.spin_for(WORKER, us(10_000), LOOK) > us(9_000));
    machine.yield_takes = TIME_SLICE;
    machine.spin(WORKER);
    assert_eq!(machine.rest.until.get(), machine.now.plus(TIME_SLICE));
}

#[test]
fn threads_that_meet_the_same_rival_make_one_rest() {
    let (rest, start) = (Rest::new(), Timestamp::ZERO);
    let end = start.plus(TIME_SLICE);
    (0..8).for_each(|_| rest.after_yield(start, end, start));
    assert_eq!(rest.until.get(), end.plus(TIME_SLICE));
}

#[test]
fn a_long_yield_is_not_slow_while_other_workers_finish_tasks() {
    assert!(!policy::is_slow_yield(TIME_SLICE, us(500)));
    assert!(policy::is_slow_yield(TIME_SLICE, TIME_SLICE));
    assert!(!policy::is_slow_yield(us(100), TIME_SLICE));
}

#[test]
fn after_three_misses_each_doubles_the_spins_that_are_skipped_until_a_hit() {
    let backoff = Backoff::default();
    let skips_after = |is_miss| {
        backoff.record(is_miss);
        (0..).take_while(|_| backoff.take_skip()).count()
    };
    assert_eq!([true; 6].map(skips_after), [0, 0, 0, 1, 2, 4]);
    assert_eq!([false, true].map(skips_after), [0, 0]);
    assert_eq!([true; 20].map(skips_after)[19], 1024);
}

/// Whether each kind of caller has begun a spin, and whether the pool's threads have.
#[derive(Debug, PartialEq)]
struct Spins {
    poll: bool,
    submit: bool,
    lease_call: bool,
    threads: bool,
}

fn count(pool: &Pool, spin: Spin) -> usize {
    let log = pool.executor().spinner.log.0.lock().unwrap();
    log.iter().filter(|logged| **logged == spin).count()
}

/// Runs a task that takes `length` on the pool's clock, and waits until the worker has parked.
fn run_for(pool: &Pool, length: Duration) {
    let inner = pool.clone();
    join(pool.submit(move || inner.executor().clock.advance(length))).unwrap();
    until(|| pool.executor().is_at_rest());
}

/// After enough short tasks for a watch, and then a `pause`, whether the caller of a task watches for it.
fn caller_watches_after(pool: &Pool, pause: Duration) -> bool {
    (0..8).for_each(|_| run_for(pool, Duration::ZERO));
    // An earlier yield may have been slow, which would have the next spins skipped.
    while pool.executor().spinner.backoff.take_skip() {}
    pool.executor().clock.advance(pause);
    let before = count(pool, CALLER);
    let gate = Gate::default();
    let blocked = pending(pool.submit(gate.wait()));
    gate.open();
    resolve(blocked).unwrap();
    count(pool, CALLER) > before
}

/// Waits once in each way, on a pool whose tasks have been short or long enough for a spin.
fn spins_of(builder: Builder, change: Option<bool>) -> Spins {
    let pool = builder.max_threads(1).build().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let _entered = runtime.enter();
    let settings = Settings {
        spin: change,
        ..Settings::default()
    };
    pool.reconfigure(&settings).unwrap();

    (0..5).for_each(|_| run_for(&pool, us(1_000)));
    let submit = count(&pool, SUBMITTER) > 0;
    let poll = caller_watches_after(&pool, Duration::ZERO);
    let polls = count(&pool, CALLER);

    let mut lease = resolve(pool.lease(&WorkerLocal::new(|| Ok::<_, ()>(()), |_| true)))
        .unwrap()
        .unwrap();
    resolve(lease.call(|()| ())).unwrap();
    let lease_call = count(&pool, CALLER) > polls;
    drop(lease);
    let mut stream = pool.stream::<_, JoinError>(0, |out| (0..3).try_for_each(|n| out.send(n)));
    let _ = stream.next().now_or_never();
    resolve(stream.count());
    finish(&pool);
    let threads = count(&pool, WORKER) > 0;
    Spins {
        poll,
        submit,
        lease_call,
        threads,
    }
}

#[test]
fn each_switch_turns_off_the_spins_that_it_names() {
    let builder = || Pool::builder().manual_clock().spin(true);
    let spins = |by_callers, threads| Spins {
        poll: by_callers,
        submit: by_callers,
        lease_call: by_callers,
        threads,
    };
    let by_callers = Cpus::available().0 > 1;
    assert_eq!(spins_of(builder(), None), spins(by_callers, true));
    assert_eq!(
        spins_of(builder().spin_in_poll(false), None),
        spins(false, true)
    );
    assert_eq!(spins_of(builder().spin(false), None), spins(false, false));
    assert_eq!(spins_of(builder(), Some(false)), spins(false, false));
    assert_eq!(
        spins_of(builder().spin(false), Some(true)),
        spins(by_callers, true)
    );
}

#[test]
fn a_watch_asks_for_another_poll_until_its_time_is_up() {
    let poll = |since| {
        let mut watch = Watch {
            since: Some(since),
            ..Watch::default()
        };
        let backoff = Backoff::default();
        let watching = std::future::poll_fn(|cx| backoff.continue_watch(&mut watch, cx, || false));
        let is_woken = pending(watching).is_woken();
        (is_woken, watch.since.is_some())
    };
    // Another test's slow yield may have begun a rest.
    until(|| poll(Timestamp::NEVER) == (true, true));
    until(|| Clock::default().now().since(Timestamp::ZERO) > CALLER.limit);
    assert_eq!(poll(Timestamp::ZERO), (false, false));
}

#[tokio::test]
async fn a_caller_that_keeps_missing_skips_its_next_watch() {
    let pool = Pool::builder().spin(true).build().unwrap();
    let (spinner, backoff) = (&pool.executor().spinner, Backoff::default());
    (0..4).for_each(|_| backoff.record(true));
    let watches = [(); 2].map(|()| spinner.begin_watch(&backoff).since.is_some());
    assert_eq!(watches, [false, Cpus::available().0 > 1]);
}

#[test]
fn an_outcome_that_is_collected_late_counts_as_a_miss() {
    until(|| Clock::default().now().since(Timestamp::ZERO) > CALLER.limit);
    let skips_after_four = |since| {
        let backoff = Backoff::default();
        for _ in 0..4 {
            backoff.end_watch(&mut Watch {
                since: Some(since),
                ..Watch::default()
            });
        }
        backoff.take_skip()
    };
    assert!(skips_after_four(Timestamp::ZERO));
    assert!(!skips_after_four(Timestamp::NEVER));
}

#[test]
fn a_caller_does_not_watch_under_a_trickle() {
    let builder = Pool::builder().manual_clock().spin(true);
    let pool = builder.max_threads(1).build().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let _entered = runtime.enter();
    let watches_after = |pause| caller_watches_after(&pool, pause);
    assert!(!watches_after(us(1_000)));
    assert_eq!(watches_after(us(50)), Cpus::available().0 > 1);
}

#[test]
fn a_poll_waits_only_on_a_thread_that_has_one_or_two_callers() {
    let looks = |callers: &str| {
        let watchers = callers.chars().fold(Watchers::new(' '), Watchers::after);
        !watchers.look(2).is_zero()
    };
    for few in ["aaaaa", "ababab", "abcbbccb"] {
        assert!(looks(few), "{few}");
    }
    for many in ["aaaa", "abcabcabcabc", "aaabbbcccddd", "aaaaaaaab"] {
        assert!(!looks(many), "{many}");
    }
}

#[test]
fn a_poll_waits_only_on_a_runtime_that_has_several_workers() {
    let pool = Pool::builder().spin(true).build().unwrap();
    let looks = move || {
        let watch = pool.executor().spinner.begin_watch(&Backoff::default());
        !watch.look.is_zero()
    };
    let callers = |runtime: &mut tokio::runtime::Builder| {
        let runtime = runtime.build().unwrap();
        [(); 2].map(|()| {
            let looks = looks.clone();
            let caller = runtime.spawn(async move { [(); 6].map(|()| looks()) });
            runtime.block_on(caller).unwrap()
        })
    };
    let has_cpus = Cpus::available().0 > 1;
    assert_eq!(
        callers(tokio::runtime::Builder::new_multi_thread().worker_threads(2)),
        [[false, false, false, false, has_cpus, has_cpus]; 2]
    );
    assert_eq!(
        callers(tokio::runtime::Builder::new_multi_thread().worker_threads(1)),
        [[false; 6]; 2]
    );
    assert_eq!(
        callers(&mut tokio::runtime::Builder::new_current_thread()),
        [[false; 6]; 2]
    );
}
