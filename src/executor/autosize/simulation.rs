//! A simulated pool, machine and load, with noise, for the controller's tests.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use super::THREADS_PER_SAMPLE;
use super::controller::Controller;
use super::sample::{Finished, Sample};
use crate::tests::loads::{Load, Times, exponential};

/// Simulated time is in milliseconds.
const SAMPLE_INTERVAL: f64 = 10.0;
/// How late a sample can be.
const SAMPLE_DELAY: f64 = 3.0;
/// How far the speed of the whole machine is from its mean, at most.
const SPEED_NOISE: f64 = 0.15;
/// The chance at each sample that the speed changes. A speed lasts about one measurement.
const SPEED_CHANGE: f64 = 0.3;
/// The heaps count in integers, with this many to a millisecond. So a tick is a nanosecond.
const TICKS: f64 = 1e6;

/// A task computes, and then sleeps while it holds one of `slots`. The times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub(super) compute: f64,
    pub(super) sleep: f64,
    pub(super) slots: usize,
    pub(super) times: Times,
}

impl Work {
    pub(super) const fn new(compute: f64, sleep: f64, slots: usize) -> Work {
        Work {
            compute,
            sleep,
            slots,
            times: Times::Constant,
        }
    }
}

/// What happened during [`Simulation::run`].
#[derive(Debug, Default)]
pub(super) struct Outcome {
    /// Tasks a second.
    pub(super) throughput: f64,
    /// The threads that were running tasks, at each sample.
    pub(super) busy: Vec<usize>,
    pub(super) decisions: usize,
    /// How long each task waited, in milliseconds.
    pub(super) waits: Vec<f64>,
}

impl Outcome {
    pub(super) fn most_busy(&self) -> usize {
        self.busy.iter().copied().max().unwrap_or(0)
    }

    /// The wait that this `share` of the tasks stayed within.
    pub(super) fn wait(&mut self, share: f64) -> f64 {
        self.waits.sort_by(f64::total_cmp);
        self.waits[((self.waits.len() - 1) as f64 * share) as usize]
    }
}

/// A task that has not started. The times are in milliseconds.
pub(super) struct Queued {
    arrived: f64,
    compute: f64,
    sleep: f64,
}

/// When the present stage of a task ends, when the task started, and how long it sleeps.
type Stage = Reverse<(u64, u64, u64)>;

/// Callers in a closed loop, or arrivals in an open one, on a pool. A test may change the public fields between runs.
pub(super) struct Simulation {
    pub(super) work: Work,
    pub(super) callers: usize,
    pub(super) min: usize,
    pub(super) max: usize,
    /// The system refuses threads beyond this many.
    pub(super) allowed_threads: usize,
    /// Threads that compute for ever: outside the pool, and in it.
    pub(super) foreign_threads: usize,
    pub(super) endless_tasks: usize,
    /// Tasks in the pool that stay blocked.
    pub(super) blocked_tasks: usize,
    /// The share of the CPUs that the process may use.
    pub(super) quota: f64,
    /// Tasks a second that arrive at random, whatever the pool does.
    pub(super) arrival_rate: f64,
    pub(super) queue: VecDeque<Queued>,
    /// The milliseconds for which the CPUs were unused while tasks waited for a higher limit.
    time_lost: f64,
    /// Whether what the tasks wait for answers nothing.
    pub(super) is_down: bool,
    /// With this many calls at once, what the tasks wait for is at its best. More slow it down.
    pub(super) best_concurrency: f64,
    pub(super) has_thread_states: bool,
    pub(super) limit: usize,
    cpus: usize,
    controller: Controller,
    next_arrival: f64,
    waits: Vec<f64>,
    /// How many of the endless and the blocked tasks have started.
    lasting: usize,
    /// Each has its own numbers, so that every pool meets the same tasks at the same times.
    noise: Rng,
    arrivals: Rng,
    lengths: Rng,
    speed: f64,
    /// The machine's own time, which runs at `speed`.
    now: f64,
    /// The CPU time that a thread would have had if it had always been computing.
    cpu_clock: f64,
    computing: BinaryHeap<Stage>,
    waiting: VecDeque<(u64, u64)>,
    sleeping: BinaryHeap<Stage>,
}

impl Simulation {
    /// Like `Pool::auto()` with 200 callers.
    pub(super) fn new(cpus: usize, work: Work, seed: u64) -> Simulation {
        let mut random = Rng::with_seed(seed);
        Simulation {
            work,
            callers: 200,
            min: cpus,
            max: 512,
            allowed_threads: usize::MAX,
            foreign_threads: 0,
            endless_tasks: 0,
            blocked_tasks: 0,
            quota: 1.0,
            arrival_rate: 0.0,
            queue: VecDeque::new(),
            time_lost: 0.0,
            is_down: false,
            best_concurrency: f64::INFINITY,
            has_thread_states: true,
            limit: 0,
            cpus,
            controller: Controller::default(),
            next_arrival: 0.0,
            waits: Vec::new(),
            lasting: 0,
            noise: random.fork(),
            arrivals: random.fork(),
            lengths: random.fork(),
            speed: 1.0,
            now: 0.0,
            cpu_clock: 0.0,
            computing: BinaryHeap::new(),
            waiting: VecDeque::new(),
            sleeping: BinaryHeap::new(),
        }
    }

    pub(super) fn run(&mut self, seconds: f64) -> Outcome {
        let (mut outcome, mut elapsed, mut completed) = (Outcome::default(), 0.0, 0.0);
        while elapsed < seconds {
            self.limit = self.limit.clamp(self.min, self.max);
            let sample = self.next_sample();
            if let Some((limit, _)) = self.controller.update(&sample) {
                assert!((self.min..=self.max).contains(&limit));
                self.limit = limit;
                outcome.decisions += 1;
            }
            elapsed += sample.elapsed.as_secs_f64();
            completed += sample.finished.count;
            outcome.busy.push(sample.busy);
        }
        outcome.throughput = completed / elapsed;
        outcome.waits = std::mem::take(&mut self.waits);
        outcome
    }

    /// Plays a whole load, and returns how many tasks finished.
    pub(super) fn play(&mut self, load: &Load) -> f64 {
        let mut finished = 0.0;
        for phase in load.phases() {
            let millis = 1e3 * phase.mean;
            self.work.compute = millis * phase.computing;
            self.work.sleep = millis - self.work.compute;
            self.work.times = load.times;
            self.is_down = phase.is_down;
            if load.is_closed {
                self.callers = phase.demand.ceil() as usize;
            } else {
                self.callers = 0;
                self.arrival_rate = phase.rate();
                self.next_arrival = self.now + self.gap();
            }
            finished += self.run(phase.seconds).throughput * phase.seconds;
        }
        finished
    }

    /// The share of all CPU time that a higher limit could have used.
    pub(super) fn share_lost(&self) -> f64 {
        self.time_lost / self.now
    }

    /// Submits `count` tasks at once.
    pub(super) fn burst(&mut self, count: usize) {
        for _ in 0..count {
            let scale = self.work.times.draw(&mut self.lengths);
            self.queue.push_back(Queued {
                arrived: self.now,
                compute: self.work.compute * scale,
                sleep: self.work.sleep * scale,
            });
        }
    }

    fn next_sample(&mut self) -> Sample {
        if self.noise.f64() < SPEED_CHANGE {
            self.speed = 1.0 + SPEED_NOISE * (2.0 * self.noise.f64() - 1.0);
        }
        let elapsed = SAMPLE_INTERVAL + SAMPLE_DELAY * self.noise.f64();
        let end = self.now + elapsed * self.speed;
        let mut finished = Finished::default();
        loop {
            self.start_tasks();
            // Every thread that computes gets an equal share of the CPUs.
            let own = self.computing.len() + self.endless_tasks;
            let cpus = self.cpus as f64 * self.quota;
            let pace = (cpus / (own + self.foreign_threads) as f64).min(1.0);
            let computed = self.now + (first_end(&self.computing) - self.cpu_clock) / pace;
            let slept = first_end(&self.sleeping);
            let arrives = if self.arrival_rate > 0.0 {
                self.next_arrival.max(self.now)
            } else {
                f64::INFINITY
            };
            let next = computed.min(slept).min(arrives).min(end);
            self.cpu_clock += (next - self.now) * pace;
            if !self.queue.is_empty() && self.limit < self.max && !self.is_down {
                self.time_lost += (next - self.now) * (1.0 - own as f64 / cpus).max(0.0);
            }
            self.now = next;
            if next == end {
                break;
            } else if next == arrives {
                self.burst(1);
                self.next_arrival = next + self.gap();
            } else if next == computed {
                let Reverse((_, started, sleep)) = self.computing.pop().unwrap();
                self.waiting.push_back((started, sleep));
            } else {
                let Reverse((_, started, _)) = self.sleeping.pop().unwrap();
                let nanos = (next * TICKS - started as f64) / self.speed;
                finished.count += 1.0;
                finished.log_times += nanos.max(1.0).log2();
            }
        }
        let has_backlog = !self.queue.is_empty();
        let busy = self.running() + self.lasting;
        Sample {
            runnable: self.estimate_runnable(busy),
            elapsed: Duration::from_secs_f64(elapsed / 1e3),
            finished,
            cpus: self.cpus,
            has_backlog,
            busy,
            limit: self.limit,
            min: self.min,
            max: self.max,
        }
    }

    /// Reads the states of a few of the `busy` workers, as the pool does.
    fn estimate_runnable(&mut self, busy: usize) -> f64 {
        let runnable = self.computing.len() + self.endless_tasks.min(self.lasting);
        let mut found = 0;
        // This always takes as many random numbers, so that the noise is the same for every pool.
        for read in 0..THREADS_PER_SAMPLE {
            let chosen = self.noise.f64() * busy.saturating_sub(read) as f64;
            found += usize::from(read < busy && chosen < (runnable - found) as f64);
        }
        if !self.has_thread_states {
            return 0.0;
        }
        (found * busy) as f64 / busy.clamp(1, THREADS_PER_SAMPLE) as f64
    }

    /// The time until the next arrival.
    fn gap(&mut self) -> f64 {
        exponential(&mut self.arrivals) * 1e3 / self.arrival_rate
    }

    fn running(&self) -> usize {
        self.computing.len() + self.waiting.len() + self.sleeping.len()
    }

    fn start_tasks(&mut self) {
        let threads = self.limit.min(self.allowed_threads);
        let free = threads.saturating_sub(self.running());
        self.lasting = (self.endless_tasks + self.blocked_tasks).min(free.max(self.lasting));
        let room = threads.saturating_sub(self.lasting);
        let now = (self.now * TICKS) as u64;
        self.burst(
            self.callers
                .saturating_sub(self.running() + self.queue.len()),
        );
        while self.running() < room
            && let Some(task) = self.queue.pop_front()
        {
            self.waits.push(self.now - task.arrived);
            let sleep = (task.sleep * TICKS) as u64;
            if task.compute == 0.0 {
                self.waiting.push_back((now, sleep));
            } else {
                let end = (self.cpu_clock + task.compute) * TICKS;
                self.computing.push(Reverse((end as u64, now, sleep)));
            }
        }
        // Past its best, what the tasks wait for gets through less and less.
        let calls = (self.sleeping.len() + self.waiting.len()) as f64;
        let slowdown = (calls / self.best_concurrency).max(1.0).powi(2);
        while !self.is_down
            && self.sleeping.len() < self.work.slots
            && let Some((started, sleep)) = self.waiting.pop_front()
        {
            let end = now + (sleep as f64 * slowdown) as u64;
            self.sleeping.push(Reverse((end, started, 0)));
        }
    }
}

fn first_end(stages: &BinaryHeap<Stage>) -> f64 {
    (stages.peek()).map_or(f64::INFINITY, |Reverse((end, ..))| *end as f64 / TICKS)
}
