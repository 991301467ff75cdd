//! The controller against simulated loads. Each run has a fixed seed, so it always ends the same.

use super::simulation::{Simulation, Work};
use crate::tests::loads::{Load, Times, seeds};

const CPU_COUNTS: [usize; 3] = [1, 2, 64];
const UNLIMITED: usize = usize::MAX;
const COMPUTING: Work = Work::new(1.0, 0.0, UNLIMITED);
const SLEEPING: Work = Work::new(0.0, 8.0, UNLIMITED);
/// Tasks that meet at a barrier look like this until the last has started.
const BLOCKED: Work = Work::new(0.0, 1e9, UNLIMITED);

const fn sleeping(millis: f64) -> Work {
    Work::new(0.0, millis, UNLIMITED)
}

/// The most threads that count as near one for each CPU.
fn near(cpus: usize) -> usize {
    2 * cpus + 4
}

/// A pool on 2 CPUs whose tasks come only from the open loop.
fn open_loop(work: Work, arrival_rate: f64, seed: u64) -> Simulation {
    let mut simulation = Simulation::new(2, work, seed);
    simulation.callers = 0;
    simulation.arrival_rate = arrival_rate;
    simulation
}

/// How the automatic pool does on a random load.
#[derive(Debug)]
struct Score {
    /// The tasks that it finishes, over those of the better fixed pool.
    tasks: f64,
    /// The share of the CPU time that it did not leave unused for want of threads.
    cpus: f64,
}

impl Score {
    fn of(seed: u64) -> Score {
        let load = Load::random(seed, |_| 1.0..1_000.0);
        // The default maximum, and that of `Pool::auto`.
        let max = if seed.is_multiple_of(2) { 64 } else { 512 };
        let play = |min, max| {
            let mut simulation = Simulation::new(load.cpus, SLEEPING, seed);
            simulation.min = min;
            simulation.max = max;
            // One more, since the slowest loads finish no task at all.
            (simulation.play(&load) + 1.0, simulation.share_lost())
        };
        let (finished, lost) = play(load.cpus, max);
        let best = play(load.cpus, load.cpus).0.max(play(max, max).0);
        Score {
            tasks: finished / best,
            cpus: 1.0 - lost,
        }
    }

    /// On CPUs that cannot keep up, a thread for each task lets the short tasks pass the long ones.
    /// That finishes more tasks and no more work, so there it is enough to keep the CPUs busy.
    fn best(&self) -> f64 {
        self.tasks.max(self.cpus)
    }
}

/// The few misses are loads whose tasks keep changing, between quick and slow or between computing
/// and waiting, about as fast as the pool can follow. In others, slow tasks take all the threads at
/// once, which looks like a server that hangs.
#[test]
fn on_random_loads_it_finishes_nearly_as_much_as_the_better_fixed_pool() {
    const BOUND: f64 = 0.85;
    let mut scores = Vec::from_iter(seeds(30).map(|seed| (seed, Score::of(seed))));
    scores.sort_by(|a, b| a.1.best().total_cmp(&b.1.best()));
    let misses = scores.partition_point(|(_, score)| score.best() < BOUND);
    let fewer_tasks = scores.iter().filter(|(_, score)| score.tasks < BOUND);
    let fewer_tasks = fewer_tasks.count();
    println!("{fewer_tasks} loads finish too few tasks, and {misses} of those leave CPUs unused");
    for (seed, score) in &scores[..misses] {
        let shape = Load::random(*seed, |_| 1.0..1_000.0).shape;
        println!("seed {seed}, {shape:?}: {score:.2?}");
    }
    assert!(misses <= scores.len() / 100, "{:?}", scores[0]);
}

#[test]
fn a_hang_adds_as_few_threads_to_a_large_pool_as_to_a_small_one() {
    let mut simulation = open_loop(sleeping(10.0), 6_000.0, 0);
    simulation.run(2.0);
    simulation.is_down = true;
    let before = simulation.run(0.5).most_busy();
    let added = simulation.run(2.0).most_busy() - before;
    assert!(
        before > 64 && (1..=40).contains(&added),
        "{before} and {added}"
    );
}

#[test]
fn it_grows_for_threads_that_compute_in_step_and_does_not_drain_for_ever() {
    // In the first two, a CPU is never unused for long. In the third, stalls keep adding threads.
    for seed in [6426, 9050, 931] {
        let score = Score::of(seed);
        assert!(score.best() > 0.85, "seed {seed}: {score:?}");
    }
}

#[test]
fn it_keeps_up_when_every_twentieth_call_is_slow() {
    let times = Times::TwoPeaks {
        share: 0.05,
        factor: 2_000.0,
    };
    for seed in 0..20 {
        let work = Work {
            times,
            ..sleeping(101.0)
        };
        let mut outcome = open_loop(work, 200.0, seed).run(10.0);
        let started = outcome.waits.len();
        let wait = outcome.wait(0.9);
        assert!(started > 1_850 && wait < 300.0, "{started}, {wait} ms");
    }
}

#[test]
fn calls_that_become_slow_wait_for_about_one_of_them() {
    for seed in 0..20 {
        let mut simulation = open_loop(sleeping(50.0), 50.0, seed);
        simulation.run(5.0);
        simulation.work = sleeping(1_000.0);
        let wait = simulation.run(10.0).wait(1.0);
        assert!(wait < 1_500.0, "{wait} ms");
    }
}

#[test]
fn a_burst_of_blocking_tasks_gets_its_threads_at_once_even_after_a_quick_task() {
    let mut simulation = open_loop(sleeping(1.0), 0.0, 1);
    simulation.burst(1);
    simulation.run(0.01);
    simulation.work = sleeping(3_000.0);
    simulation.burst(256);
    assert_eq!(simulation.run(0.2).waits.len(), 256);
}

#[test]
fn slow_blocking_arrivals_hardly_wait() {
    for (seed, (millis, rate)) in (1..).zip([(1000.0, 100.0), (100.0, 1000.0), (5000.0, 20.0)]) {
        let wait = open_loop(sleeping(millis), rate, seed).run(60.0).wait(0.99);
        assert!(wait < 50.0, "tasks of {millis} ms waited {wait} ms");
    }
}

#[test]
fn tasks_that_queue_for_something_scarce_lose_no_throughput() {
    for (seed, slots) in (1..).zip([1, 12]) {
        let mut simulation = Simulation::new(2, Work::new(0.0, 4.0, slots), seed);
        let share = simulation.run(10.0).throughput / (250.0 * slots as f64);
        assert!(share > 0.9, "{share} with {slots} slots");
    }
}

#[test]
fn computations_get_few_threads_also_under_a_quota_or_beside_busy_processes() {
    for cpus in CPU_COUNTS {
        for millis in [10.0, 300.0, 1000.0] {
            for (quota, foreign_threads) in [(1.0, 0), (0.25, 0), (1.0, 4 * cpus)] {
                let mut simulation = Simulation::new(cpus, Work::new(millis, 0.0, UNLIMITED), 1);
                simulation.quota = quota;
                simulation.foreign_threads = foreign_threads;
                let most = simulation.run(30.0).most_busy();
                let case = (cpus, millis, quota, foreign_threads);
                assert!(most <= near(cpus) + cpus, "{case:?}: {most} threads");
            }
        }
    }
}

#[test]
fn it_gives_threads_back_within_ten_seconds_once_the_work_computes() {
    for cpus in [1, 2, 8] {
        let mut simulation = Simulation::new(cpus, SLEEPING, 1);
        assert_eq!(simulation.run(0.5).most_busy(), 200);
        simulation.work = COMPUTING;
        simulation.run(10.0);
        let most = simulation.run(2.0).most_busy();
        assert!(most <= near(cpus), "{most} threads on {cpus} CPUs");
    }
}

#[test]
fn it_grows_for_waiting_work_while_other_threads_fill_the_cpus() {
    let mut simulation = Simulation::new(2, SLEEPING, 1);
    simulation.foreign_threads = 8;
    assert_eq!(simulation.run(0.5).most_busy(), 200);
}

#[test]
fn it_grows_where_the_system_does_not_show_which_threads_compute() {
    let mut simulation = Simulation::new(2, SLEEPING, 1);
    simulation.has_thread_states = false;
    assert_eq!(simulation.run(0.5).most_busy(), 200);
}

#[test]
fn a_barrier_of_100_fills_even_after_many_quick_tasks() {
    for cpus in CPU_COUNTS {
        let mut simulation = Simulation::new(cpus, SLEEPING, 1);
        simulation.callers = 1;
        simulation.run(1.0);
        simulation.callers = 100;
        simulation.work = BLOCKED;
        assert_eq!(simulation.run(7.0).busy.last(), Some(&100));
    }
}

#[test]
fn short_tasks_keep_getting_past_endless_computations() {
    for cpus in CPU_COUNTS {
        let mut simulation = Simulation::new(cpus, Work::new(10.0, 0.0, UNLIMITED), 1);
        simulation.endless_tasks = cpus;
        for _ in 0..60 {
            assert!(simulation.run(0.5).throughput > 0.0);
        }
        let busy = simulation.run(10.0).most_busy();
        assert!(busy <= near(cpus), "{busy} on {cpus}");
    }
}

#[test]
fn endless_computations_gain_threads_ever_more_slowly() {
    let mut simulation = Simulation::new(2, Work::new(1e9, 0.0, UNLIMITED), 1);
    simulation.run(600.0);
    assert!((10..30).contains(&simulation.limit), "{}", simulation.limit);
}

#[test]
fn quick_tasks_do_not_wait_beside_tasks_that_stay_blocked() {
    for rate in [100.0, 1500.0] {
        let mut simulation = open_loop(sleeping(1.0), rate, 1);
        simulation.blocked_tasks = 12;
        simulation.run(2.0);
        let wait = simulation.run(30.0).wait(1.0);
        assert!(wait < 100.0, "at {rate} a second: {wait} ms");
    }
}

#[test]
fn it_leaves_a_load_alone_that_has_all_the_threads_it_needs() {
    let mut simulation = Simulation::new(2, SLEEPING, 1);
    simulation.callers = 20;
    simulation.run(1.0);
    assert_eq!(simulation.run(20.0).decisions, 0);
}

#[test]
fn it_follows_new_bounds() {
    let mut simulation = Simulation::new(2, SLEEPING, 1);
    for (min, max) in [(2, 10), (2, 50), (4, 5), (30, 100)] {
        simulation.min = min;
        simulation.max = max;
        simulation.run(2.0);
        assert_eq!(simulation.run(1.0).most_busy(), max);
    }
}

#[test]
fn refused_threads_do_not_drive_the_limit_up() {
    for work in [SLEEPING, BLOCKED] {
        let mut simulation = Simulation::new(2, work, 1);
        simulation.allowed_threads = 10;
        simulation.run(10.0);
        assert!((5..=20).contains(&simulation.limit), "{}", simulation.limit);
        simulation.allowed_threads = UNLIMITED;
        assert!(simulation.run(3.0).busy.contains(&200));
    }
}

/// The server here gets through less and less once it has too many calls, so a flood would keep it down.
#[test]
fn an_outage_does_not_outlast_its_cause() {
    let mut misses = Vec::new();
    for seed in 0..8 {
        for (millis, concurrency) in [(5.0, 8.0), (10.0, 16.0), (50.0, 16.0)] {
            // Half of what the server can take.
            let rate = 0.5 * concurrency * 1e3 / millis;
            let mut simulation = open_loop(sleeping(millis), rate, seed);
            simulation.work.times = Times::HeavyTail([0.2, 0.7][seed as usize % 2]);
            simulation.best_concurrency = concurrency;
            simulation.run(5.0);
            simulation.is_down = true;
            simulation.run(2.0);
            simulation.is_down = false;
            simulation.run(15.0);
            let share = simulation.run(10.0).throughput / rate;
            if share < 0.9 {
                misses.push((seed, millis, share));
            }
        }
    }
    // In about one run of 25, chance hides the harm of a doubling, and the server stays flooded.
    assert!(misses.len() <= 2, "{misses:?}");
}
