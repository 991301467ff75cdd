//! `Order::Adaptive` beside `Order::Fifo`, on the same seeded loads.

use std::time::Duration;

use super::sim::{Sim, Stage, ms, serial, tenant};
use crate::raw_task::Flag;
use crate::util::Timestamp;
use crate::{Order, Queue, TaskOptions};

const THREADS: usize = 2;
/// The mean length of a task, so the pool can do `CAPACITY` a second.
const LENGTH: Duration = ms(5);
const CAPACITY: f64 = 400.0;
const SECONDS: u64 = 10;
/// With these, the tasks wait in the queue, for room, or both.
const QUEUES: [Queue; 3] = [Queue::Unbounded, Queue::Bounded(8), Queue::Rendezvous];

#[derive(Clone, Copy, Debug)]
enum Arrivals {
    /// So many callers each send one request after another.
    Closed(usize),
    /// Requests come at random, at this multiple of the capacity.
    Open(f64),
    /// So many come at once, every second.
    Bursts(usize),
}

#[derive(Clone, Copy, Debug)]
enum Patience {
    /// `max_queue_wait`.
    ToStart(Duration),
    /// A timeout.
    ToFinish(Duration),
}

#[derive(Clone, Copy, Debug)]
struct Load {
    arrivals: Arrivals,
    patience: Patience,
    queue: Queue,
    /// A request is so many tasks, one after another.
    steps: usize,
    /// The options of a task, from the numbers of its request and its step.
    options: fn(usize, usize) -> TaskOptions,
}

/// Plays the callers of a load.
struct Callers {
    load: Load,
    sim: Sim,
    random: fastrand::Rng,
    /// The request and the step of each job.
    steps: Vec<(usize, usize)>,
    /// When each request began, and whether it was answered, once it is over.
    requests: Vec<(Timestamp, Option<bool>)>,
    open_jobs: Vec<usize>,
    is_over: bool,
}

impl Callers {
    fn begin_request(&mut self) {
        self.requests.push((self.sim.now, None));
        self.submit(self.requests.len() - 1, 0);
    }

    fn submit(&mut self, request: usize, step: usize) {
        let length = LENGTH.mul_f64(0.5 + self.random.f64());
        let job = self.sim.run((self.load.options)(request, step), length);
        self.steps.push((request, step));
        self.open_jobs.push(job);
    }

    fn end_request(&mut self, request: usize, is_answered: bool) {
        self.requests[request].1 = Some(is_answered);
        if matches!(self.load.arrivals, Arrivals::Closed(_)) && !self.is_over {
            self.begin_request();
        }
    }

    /// Goes on after a job that has finished, and gives up on one that is late.
    fn look_at(&mut self, job: usize) {
        let ((request, step), stage) = (self.steps[job], self.sim.jobs[job].stage);
        let is_late = match self.load.patience {
            Patience::ToStart(limit) => {
                stage == Stage::Stored && self.sim.now.since(self.sim.jobs[job].ready_at()) >= limit
            }
            Patience::ToFinish(limit) => self.sim.now.since(self.requests[request].0) >= limit,
        };
        let was_skipped = self.sim.jobs[job].task.header().flags.has(Flag::TooLate);
        match stage {
            _ if was_skipped => self.end_request(request, false),
            Stage::Finished if step + 1 < self.load.steps => self.submit(request, step + 1),
            Stage::Finished => self.end_request(request, true),
            _ if is_late => {
                let flags = &self.sim.jobs[job].task.header().flags;
                flags.set(Flag::Aborted);
                if let Patience::ToStart(_) = self.load.patience {
                    flags.set(Flag::Forbidden);
                }
                if stage == Stage::Stored {
                    self.sim.cancel(job);
                    self.sim.settle();
                }
                self.end_request(request, false);
            }
            _ => self.open_jobs.push(job),
        }
    }
}

impl Load {
    fn new(arrivals: Arrivals, patience: Patience) -> Load {
        Load {
            arrivals,
            patience,
            queue: Queue::Unbounded,
            steps: 1,
            options: |_, _| TaskOptions::new(),
        }
    }

    /// Whether each request was answered, if it is over.
    fn run(self, order: Order) -> Vec<Option<bool>> {
        let mut callers = Callers {
            load: self,
            sim: Sim::fixed(THREADS, self.queue, order),
            random: fastrand::Rng::with_seed(1),
            steps: Vec::new(),
            requests: Vec::new(),
            open_jobs: Vec::new(),
            is_over: false,
        };
        let mut chance = fastrand::Rng::with_seed(2);
        for milli in 0..(SECONDS + 1) * 1_000 {
            // In the last second no more requests begin, so that every one of them ends.
            callers.is_over = milli >= SECONDS * 1_000;
            let arrivals = match self.arrivals {
                _ if callers.is_over => 0,
                Arrivals::Closed(count) if milli == 0 => count,
                Arrivals::Bursts(count) if milli % 1_000 == 0 => count,
                Arrivals::Open(load) => {
                    let mean = load * CAPACITY / 1e3 / self.steps as f64;
                    (0..16).filter(|_| chance.f64() < mean / 16.0).count()
                }
                _ => 0,
            };
            (0..arrivals).for_each(|_| callers.begin_request());
            callers.sim.pass(ms(1));
            callers.sim.step(|scheduler, now| scheduler.tick(now));
            for job in std::mem::take(&mut callers.open_jobs) {
                callers.look_at(job);
            }
        }
        Vec::from_iter(callers.requests.iter().map(|(_, outcome)| *outcome))
    }

    fn count(self, order: Order, outcome: bool) -> usize {
        let outcomes = self.run(order).into_iter();
        outcomes.filter(|each| *each == Some(outcome)).count()
    }

    /// The part of the pool's capacity that went to requests which were answered.
    fn useful_share(self) -> f64 {
        (self.count(Order::Adaptive, true) * self.steps) as f64 / (CAPACITY * SECONDS as f64)
    }
}

#[test]
fn a_queue_that_is_answered_in_time_keeps_its_order() {
    use Arrivals::{Bursts, Closed, Open};
    for arrivals in [Closed(16), Closed(200), Open(0.95), Bursts(300)] {
        for patience in [Patience::ToStart(ms(1000)), Patience::ToFinish(ms(1000))] {
            for queue in QUEUES {
                let load = Load {
                    queue,
                    ..Load::new(arrivals, patience)
                };
                assert_eq!(load.count(Order::Adaptive, false), 0, "{load:?}");
            }
        }
    }
}

#[test]
fn it_fails_no_more_requests_than_fifo() {
    use Arrivals::{Bursts, Closed, Open};
    /// Where a few callers give up under both orders, the part of the requests that may differ.
    const CHANCE: f64 = 0.02;
    let loads = [Closed(40), Closed(100), Open(1.0), Open(1.2), Open(3.0)];
    for arrivals in loads.into_iter().chain([Bursts(100), Bursts(600)]) {
        for limit in [ms(50), ms(110), ms(500)] {
            for patience in [Patience::ToStart(limit), Patience::ToFinish(limit)] {
                let load = Load::new(arrivals, patience);
                let [fifo, adaptive] = [Order::Fifo, Order::Adaptive].map(|o| load.count(o, false));
                let slack = match patience {
                    Patience::ToStart(_) => 0.0,
                    Patience::ToFinish(_) => CHANCE * load.run(Order::Fifo).len() as f64,
                };
                assert!(
                    adaptive <= fifo + slack as usize,
                    "{load:?}: {adaptive} against {fifo}"
                );
            }
        }
    }
}

#[test]
fn under_overload_nearly_all_the_work_is_useful() {
    let with_tenants = |request, _| tenant(request % 3);
    for factor in [1.2, 2.0, 10.0] {
        for queue in QUEUES {
            for options in [|_, _| TaskOptions::new(), with_tenants] {
                let load = Load {
                    queue,
                    options,
                    ..Load::new(Arrivals::Open(factor), Patience::ToFinish(ms(70)))
                };
                let share = load.useful_share();
                assert!(share > 0.9, "{load:?}: {share}");
            }
        }
    }
}

#[test]
fn an_overload_does_not_shut_a_serial_key_out() {
    /// One request in this many has the key.
    const KEYED: usize = 10;
    for queue in QUEUES {
        for patience in [Patience::ToStart(ms(200)), Patience::ToFinish(ms(200))] {
            let load = Load {
                queue,
                options: |request, _| match request % KEYED {
                    0 => serial(1),
                    _ => TaskOptions::new(),
                },
                ..Load::new(Arrivals::Open(2.0), patience)
            };
            let keyed = Vec::from_iter(load.run(Order::Adaptive).into_iter().step_by(KEYED));
            let answered = keyed.iter().filter(|each| **each == Some(true)).count();
            assert!(answered * 5 > keyed.len() * 2, "{load:?}: {answered}");
        }
    }
}

#[test]
fn a_serial_key_with_more_tasks_than_it_can_run_still_finishes_many() {
    /// The key gets twice as many tasks as one thread can run.
    const KEYED: usize = 2;
    for queue in QUEUES {
        let load = Load {
            queue,
            options: |request, _| match request % KEYED {
                0 => serial(1).timeout(ms(200)),
                _ => TaskOptions::new(),
            },
            ..Load::new(Arrivals::Open(2.0), Patience::ToFinish(ms(200)))
        };
        let keyed = Vec::from_iter(load.run(Order::Adaptive).into_iter().step_by(KEYED));
        let answered = keyed.iter().filter(|each| **each == Some(true)).count();
        let share = load.useful_share();
        assert!(
            answered * 4 > keyed.len() && share > 0.85,
            "{load:?}: {answered}, {share}"
        );
    }
}

#[test]
fn a_higher_priority_for_later_steps_gets_more_long_requests_answered() {
    let plain = Load {
        steps: 4,
        ..Load::new(Arrivals::Open(2.0), Patience::ToFinish(ms(200)))
    };
    let options = |_, step| TaskOptions::new().priority(step as i32);
    let [plain, ranked] = [plain, Load { options, ..plain }].map(Load::useful_share);
    assert!(plain > 0.4 && ranked > 0.8, "{plain} and {ranked}");
}

#[test]
fn a_task_with_no_time_limit_starts_while_the_overload_lasts() {
    let mut sim = Sim::fixed(1, Queue::Unbounded, Order::Adaptive);
    let (mut patient, mut next_to_expire) = (None, 0);
    for milli in 0..1_000 {
        let job = sim.run(TaskOptions::new(), ms(2));
        patient = patient.or((milli == 500).then_some(job));
        sim.pass(ms(1));
        while sim.now.since(sim.jobs[next_to_expire].ready_at()) >= ms(100) {
            if sim.jobs[next_to_expire].stage == Stage::Stored && patient != Some(next_to_expire) {
                sim.cancel(next_to_expire);
            }
            next_to_expire += 1;
        }
    }
    assert_eq!(sim.jobs[patient.unwrap()].stage, Stage::Finished);
}
