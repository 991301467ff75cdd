//! A simulated pool, machine and load, with noise, for the controller's tests.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use super::controller::Controller;
use super::sample::Sample;

/// Simulated time is in milliseconds.
const SAMPLE_INTERVAL: f64 = 10.0;
/// How late a sample can be.
const SAMPLE_DELAY: f64 = 3.0;
/// How far a task's times are from their mean, at most.
const TASK_NOISE: f64 = 0.3;
/// How far the speed of the whole machine is from its mean, at most.
const SPEED_NOISE: f64 = 0.15;
/// The chance at each sample that the speed changes. A speed lasts about one measurement.
const SPEED_CHANGE: f64 = 0.3;
/// The heaps count in integers, with this many to a millisecond.
const TICKS: f64 = 1e6;

/// A task computes, and then sleeps while it holds one of `slots`. The times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub(super) compute: f64,
    pub(super) sleep: f64,
    pub(super) slots: usize,
    /// The share of the tasks that are longer, and by what factor.
    pub(super) long: (f64, f64),
}

impl Work {
    pub(super) const fn new(compute: f64, sleep: f64, slots: usize) -> Work {
        Work {
            compute,
            sleep,
            slots,
            long: (0.0, 1.0),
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
    /// How long each task of the open loop waited, in milliseconds.
    pub(super) waits: Vec<f64>,
}

impl Outcome {
    pub(super) fn mean_busy(&self) -> f64 {
        self.busy.iter().sum::<usize>() as f64 / self.busy.len() as f64
    }

    pub(super) fn most_busy(&self) -> usize {
        self.busy.iter().copied().max().unwrap_or(0)
    }

    /// The wait that this `share` of the tasks stayed within.
    pub(super) fn wait(&mut self, share: f64) -> f64 {
        self.waits.sort_by(f64::total_cmp);
        self.waits[((self.waits.len() - 1) as f64 * share) as usize]
    }

    pub(super) fn share_above(&self, threads: usize) -> f64 {
        self.busy.iter().filter(|busy| **busy > threads).count() as f64 / self.busy.len() as f64
    }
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
    /// Threads that compute for ever: in another process, elsewhere in this one, and in the pool.
    pub(super) foreign_threads: usize,
    pub(super) sibling_threads: usize,
    pub(super) endless_tasks: usize,
    /// Tasks in the pool that stay blocked.
    pub(super) blocked_tasks: usize,
    /// The share of the CPUs that the process may use.
    pub(super) quota: f64,
    /// Tasks a second that arrive at random, whatever the pool does.
    pub(super) arrival_rate: f64,
    /// When each task of the open loop that has not started arrived.
    pub(super) queue: VecDeque<f64>,
    /// Whether what the tasks wait for answers nothing.
    pub(super) is_down: bool,
    /// With this many calls at once, what the tasks wait for is at its best. More slow it down.
    pub(super) best_concurrency: f64,
    pub(super) has_cpu_clock: bool,
    pub(super) has_thread_states: bool,
    /// The chance that a free slot goes to the newest task, as it does with a real mutex.
    pub(super) unfairness: f64,
    pub(super) limit: usize,
    cpus: usize,
    controller: Controller,
    next_arrival: f64,
    waits: Vec<f64>,
    /// When each of the endless and the blocked tasks started.
    lasting: Vec<f64>,
    random: u64,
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
        Simulation {
            work,
            callers: 200,
            min: cpus,
            max: 512,
            allowed_threads: usize::MAX,
            foreign_threads: 0,
            sibling_threads: 0,
            endless_tasks: 0,
            blocked_tasks: 0,
            quota: 1.0,
            arrival_rate: 0.0,
            queue: VecDeque::new(),
            is_down: false,
            best_concurrency: f64::INFINITY,
            has_cpu_clock: true,
            has_thread_states: true,
            unfairness: 0.0,
            limit: 0,
            cpus,
            controller: Controller::default(),
            next_arrival: 0.0,
            waits: Vec::new(),
            lasting: Vec::new(),
            random: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            speed: 1.0,
            now: 0.0,
            cpu_clock: 0.0,
            computing: BinaryHeap::new(),
            waiting: VecDeque::new(),
            sleeping: BinaryHeap::new(),
        }
    }

    pub(super) fn run(&mut self, seconds: f64) -> Outcome {
        let (mut outcome, mut elapsed, mut completed) = (Outcome::default(), 0.0, 0);
        while elapsed < seconds {
            self.limit = self.limit.clamp(self.min, self.max);
            let sample = self.next_sample();
            if let Some((limit, _)) = self.controller.update(&sample, &self.ages()) {
                assert!((self.min..=self.max).contains(&limit));
                self.limit = limit;
                outcome.decisions += 1;
            }
            elapsed += sample.elapsed.as_secs_f64();
            completed += sample.completed;
            outcome.busy.push(sample.busy);
        }
        outcome.throughput = completed as f64 / elapsed;
        outcome.waits = std::mem::take(&mut self.waits);
        outcome
    }

    /// Sets whether the system tells of its CPU time and of its threads' states.
    pub(super) fn set_signals(&mut self, has_signals: bool) {
        (self.has_cpu_clock, self.has_thread_states) = (has_signals, has_signals);
    }

    /// Adds `count` tasks to the open loop at once.
    pub(super) fn burst(&mut self, count: usize) {
        self.queue.extend(vec![self.now; count]);
    }

    fn ages(&self) -> Vec<Duration> {
        let staged = self.computing.iter().chain(&self.sleeping);
        let starts = (staged.map(|Reverse((_, started, _))| started))
            .chain(self.waiting.iter().map(|(started, _)| started))
            .map(|started| *started as f64 / TICKS)
            .chain(self.lasting.iter().copied());
        let age = |start: f64| Duration::from_secs_f64((self.now - start).max(0.0) / 1e3);
        starts.map(age).collect()
    }

    fn next_sample(&mut self) -> Sample {
        if self.uniform() < SPEED_CHANGE {
            self.speed = self.vary(SPEED_NOISE);
        }
        let elapsed = SAMPLE_INTERVAL + SAMPLE_DELAY * self.uniform();
        let (start, end) = (self.now, self.now + elapsed * self.speed);
        let (mut completed, mut run_time, mut cpu_time) = (0, 0.0, 0.0);
        loop {
            self.start_tasks();
            // Every thread that computes gets an equal share of the CPUs.
            let own = self.computing.len() + self.endless_tasks + self.sibling_threads;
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
            cpu_time += (next - self.now) * pace * own as f64;
            self.now = next;
            if next == end {
                break;
            } else if next == arrives {
                self.queue.push_back(next);
                self.next_arrival = next - (1.0 - self.uniform()).ln() * 1e3 / self.arrival_rate;
            } else if next == computed {
                let Reverse((_, started, sleep)) = self.computing.pop().unwrap();
                self.waiting.push_back((started, sleep));
            } else {
                let Reverse((_, started, _)) = self.sleeping.pop().unwrap();
                completed += 1;
                run_time += (next - started as f64 / TICKS).max(0.0) / self.speed;
            }
        }
        let has_backlog = self.running() < self.callers || !self.queue.is_empty();
        let runnable = self.computing.len() + self.endless_tasks;
        Sample {
            runnable: (self.has_thread_states && has_backlog).then_some(runnable as f64),
            elapsed: Duration::from_secs_f64(elapsed / 1e3),
            completed,
            run_time: Duration::from_secs_f64(run_time / 1e3),
            cpu_share: (self.has_cpu_clock).then(|| cpu_time / (end - start) / self.cpus as f64),
            cpus: self.cpus,
            has_backlog,
            busy: self.running() + self.lasting.len(),
            limit: self.limit,
            min: self.min,
            max: self.max,
        }
    }

    fn running(&self) -> usize {
        self.computing.len() + self.waiting.len() + self.sleeping.len()
    }

    fn start_tasks(&mut self) {
        let threads = self.limit.min(self.allowed_threads);
        let free = threads.saturating_sub(self.running());
        let lasting = (self.endless_tasks + self.blocked_tasks).min(free.max(self.lasting.len()));
        self.lasting.resize(lasting, self.now);
        let room = threads.saturating_sub(lasting);
        let now = (self.now * TICKS) as u64;
        while self.running() < room {
            if self.running() >= self.callers {
                let Some(arrived) = self.queue.pop_front() else {
                    break;
                };
                self.waits.push(self.now - arrived);
            }
            let (share, factor) = self.work.long;
            let length = if self.uniform() < share { factor } else { 1.0 };
            let scale = length * self.vary(TASK_NOISE) * TICKS;
            let sleep = (self.work.sleep * scale) as u64;
            if self.work.compute == 0.0 {
                self.waiting.push_back((now, sleep));
            } else {
                let end = self.cpu_clock * TICKS + self.work.compute * scale;
                self.computing.push(Reverse((end as u64, now, sleep)));
            }
        }
        // Past its best, what the tasks wait for gets through less and less.
        let calls = (self.sleeping.len() + self.waiting.len()) as f64;
        let slowdown = (calls / self.best_concurrency).max(1.0).powi(2);
        while !self.is_down
            && self.sleeping.len() < self.work.slots
            && let Some((started, sleep)) = self.next_waiting()
        {
            let end = now + (sleep as f64 * slowdown) as u64;
            self.sleeping.push(Reverse((end, started, 0)));
        }
    }

    fn next_waiting(&mut self) -> Option<(u64, u64)> {
        if self.unfairness > 0.0 && self.uniform() < self.unfairness {
            self.waiting.pop_back()
        } else {
            self.waiting.pop_front()
        }
    }

    /// From 0 to 1, by a linear congruential generator, so that a seed always gives the same run.
    fn uniform(&mut self) -> f64 {
        self.random = (self.random.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1);
        (self.random >> 32) as f64 / (1u64 << 32) as f64
    }

    fn vary(&mut self, noise: f64) -> f64 {
        1.0 + noise * (2.0 * self.uniform() - 1.0)
    }
}

fn first_end(stages: &BinaryHeap<Stage>) -> f64 {
    (stages.peek()).map_or(f64::INFINITY, |Reverse((end, ..))| *end as f64 / TICKS)
}
