//! `Order::Adaptive` beside `Order::Fifo` and a hand-tuned bound, on seeded random loads.

use std::time::Duration;

use fastrand::Rng;

use super::sim::{Sim, Stage, WAIT, ms};
use crate::raw_task::Flag;
use crate::scheduler::OnFull;
use crate::tests::loads::{Load, Phase, Shape, Times, exponential, log_uniform, seeds};
use crate::util::Timestamp;
use crate::{Order, Queue, TaskOptions};

/// So many calls may fail, or be answered, by chance.
const CHANCE: f64 = 20.0;

/// A load whose callers give up after a while, on a pool with a thread for each CPU.
struct Case {
    load: Load,
    patience: Duration,
    seed: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Calls {
    answered: f64,
    failed: f64,
}

impl Calls {
    /// The failures among as many calls as `other` had. A closed loop makes more calls if they end sooner.
    fn failed_among(self, other: Calls) -> f64 {
        self.failed * (other.answered + other.failed) / (self.answered + self.failed).max(1.0)
    }
}

impl Case {
    fn random(seed: u64) -> Case {
        let mut load = Load::random(seed, |threads| 0.3 * threads..4.0 * threads);
        let random = &mut Rng::with_seed(seed).fork().fork();
        if load.is_closed {
            let callers_per_thread = log_uniform(random, 1.0..30.0);
            for phase in &mut load.cycle {
                phase.demand *= callers_per_thread;
            }
        }
        let mean = load
            .cycle
            .iter()
            .fold(0.0, |most, phase| phase.mean.max(most));
        Case {
            load,
            patience: Duration::from_secs_f64(mean * log_uniform(random, 2.0..50.0)),
            seed,
        }
    }

    fn play(&self, order: Order, queue: Queue) -> Calls {
        let mut player = Player {
            case: self,
            sim: Sim::fixed(self.load.cpus, queue, order),
            on_full: if queue == Queue::Unbounded {
                WAIT
            } else {
                OnFull::Reject
            },
            gaps: Rng::with_seed(self.seed),
            lengths: Rng::with_seed(self.seed).fork(),
            calls: Calls::default(),
            next_to_expire: 0,
            timed: 0,
        };
        // In the last phase no call begins, so that every one of them ends.
        let last = Phase {
            seconds: self.patience.as_secs_f64(),
            demand: 0.0,
            ..self.load.cycle[0]
        };
        for phase in self.load.phases().chain([last]) {
            player.play(phase);
        }
        player.calls
    }

    /// The answers of the best of several bounds on the queue, whose callers are refused at once.
    fn hand_tuned(&self) -> f64 {
        let tasks_in_time = self.patience.as_secs_f64() / self.load.cycle[0].mean;
        let bound = |share: f64| (share * tasks_in_time * self.load.cpus as f64) as usize;
        let answers = [0.0, 0.1, 0.25, 0.5, 0.75].map(|share| {
            self.play(Order::Fifo, Queue::Bounded(bound(share)))
                .answered
        });
        answers.into_iter().fold(0.0, f64::max)
    }
}

struct Player<'a> {
    case: &'a Case,
    sim: Sim,
    on_full: OnFull,
    gaps: Rng,
    lengths: Rng,
    calls: Calls,
    /// The oldest job whose caller may still be waiting.
    next_to_expire: usize,
    /// How many of the started jobs have been given their times.
    timed: usize,
}

impl Player<'_> {
    fn play(&mut self, phase: Phase) {
        let end = self.sim.now.plus(Duration::from_secs_f64(phase.seconds));
        let mut arrival = self.next_arrival(phase);
        while self.sim.now < end {
            while self.case.load.is_closed && self.open_calls() < phase.demand.ceil() {
                self.submit();
            }
            self.time_started_jobs(phase, end);
            let ends = self.sim.running.iter();
            let first = ends.map(|job| (self.sim.jobs[*job].ends_at(), *job)).min();
            let expiry = self.next_expiry();
            let finish = first.map_or(Timestamp::NEVER, |(at, _)| at);
            self.sim.now = end.min(arrival).min(expiry).min(finish);
            if self.sim.now == arrival {
                self.submit();
                arrival = self.next_arrival(phase);
            } else if let Some((_, job)) = first.filter(|_| self.sim.now == finish) {
                self.calls.answered += f64::from(!self.sim.jobs[job].task.header().is_aborted());
                self.sim.finish(job);
                self.sim.settle();
            } else if self.sim.now == expiry {
                self.expire();
            }
        }
    }

    fn open_calls(&self) -> f64 {
        self.sim.jobs.len() as f64 - self.calls.answered - self.calls.failed
    }

    fn next_arrival(&mut self, phase: Phase) -> Timestamp {
        if self.case.load.is_closed || phase.demand == 0.0 {
            return Timestamp::NEVER;
        }
        let gap = exponential(&mut self.gaps) / phase.rate();
        self.sim.now.plus(Duration::from_secs_f64(gap))
    }

    /// Submits a job whose length is a multiple of the mean, until it starts.
    fn submit(&mut self) {
        let length = Duration::from_secs_f64(self.case.load.times.draw(&mut self.lengths));
        let job = self.sim.offer(TaskOptions::new(), length, self.on_full);
        self.calls.failed += f64::from(self.sim.jobs[job].stage == Stage::Dropped);
    }

    /// A call takes as long as the server needs at the time that it starts.
    fn time_started_jobs(&mut self, phase: Phase, end: Timestamp) {
        for job in &self.sim.started[self.timed..] {
            let length = &mut self.sim.jobs[*job].length;
            *length = length.mul_f64(phase.mean);
            if phase.is_down {
                *length += end.since(self.sim.now);
            }
        }
        self.timed = self.sim.started.len();
    }

    fn next_expiry(&mut self) -> Timestamp {
        while let Some(job) = self.sim.jobs.get(self.next_to_expire) {
            if !matches!(job.stage, Stage::Finished | Stage::Dropped) {
                return job.ready_at().plus(self.case.patience);
            }
            self.next_to_expire += 1;
        }
        Timestamp::NEVER
    }

    fn expire(&mut self) {
        let job = &self.sim.jobs[self.next_to_expire];
        job.task.header().flags.set(Flag::Aborted);
        if job.stage == Stage::Stored {
            // A cancel does not tell the scheduler the time.
            self.sim.step(|scheduler, now| scheduler.tick(now));
            self.sim.cancel(self.next_to_expire);
        }
        self.calls.failed += 1.0;
        self.next_to_expire += 1;
    }
}

#[test]
fn a_turn_does_not_outlast_a_slow_half_second() {
    let phase = |mean: f64| Phase {
        seconds: 0.5,
        mean,
        computing: 0.0,
        demand: 300.0 * mean,
        is_down: false,
    };
    let load = Load {
        cpus: 8,
        times: Times::Constant,
        is_closed: false,
        shape: Shape::Flapping,
        cycle: vec![phase(0.01), phase(0.2)],
    };
    let case = Case {
        load,
        patience: ms(500),
        seed: 1,
    };
    let [fifo, adaptive] =
        [Order::Fifo, Order::Adaptive].map(|order| case.play(order, Queue::Unbounded).failed);
    assert!(adaptive <= 1.2 * fifo, "{adaptive} against {fifo}");
}

/// Nearly all the misses are closed loops. Their callers try again at once, so no order sheds any load.
#[test]
fn on_random_loads_it_fails_hardly_more_calls_than_fifo() {
    let mut misses = Vec::new();
    for case in seeds(30).map(Case::random) {
        let fifo = case.play(Order::Fifo, Queue::Unbounded);
        let adaptive = case.play(Order::Adaptive, Queue::Unbounded);
        let ratio = (adaptive.failed_among(fifo) - CHANCE) / fifo.failed;
        if ratio > 1.2 {
            misses.push((case.load.is_closed, ratio, case.seed, adaptive, fifo));
        }
    }
    misses.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (closed, open): (Vec<_>, Vec<_>) = misses.into_iter().partition(|miss| miss.0);
    println!(
        "{} closed loops miss, the worst {:.2?}",
        closed.len(),
        closed.first()
    );
    println!(
        "{} open loops miss, the worst {:.2?}",
        open.len(),
        open.first()
    );
    let count = seeds(30).count();
    assert!(open.len() <= count / 200 && closed.len() <= count / 25);
}

/// The misses have many threads whose tasks all end together, which looks like spare capacity.
#[test]
fn under_steady_random_overloads_it_answers_nearly_as_many_as_a_hand_tuned_bound() {
    let is_steady_overload = |case: &Case| {
        let Load { cpus, shape, .. } = case.load;
        let is_overload = case.load.cycle[0].demand > 1.2 * cpus as f64;
        shape == Shape::Steady && !case.load.is_closed && is_overload && case.patience < ms(1000)
    };
    let cases = seeds(100).map(Case::random).filter(is_steady_overload);
    let mut shares = Vec::from_iter(cases.map(|case| {
        let answered = case.play(Order::Adaptive, Queue::Unbounded).answered;
        ((answered + CHANCE) / case.hand_tuned(), case.seed)
    }));
    shares.sort_by(|a, b| a.0.total_cmp(&b.0));
    let misses = shares.partition_point(|(share, _)| *share < 0.95);
    println!(
        "{misses} of {} miss, the worst {:.2?}",
        shares.len(),
        shares[0]
    );
    assert!(misses <= shares.len() / 4 && shares[0].0 > 0.5);
}
