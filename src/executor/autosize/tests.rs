//! The controller against simulated loads. Each run has a fixed seed, so it always ends the same.

use super::simulation::{Outcome, Simulation, Work};

const CPU_COUNTS: [usize; 3] = [1, 2, 64];
const UNLIMITED: usize = usize::MAX;
const COMPUTING: Work = Work::new(1.0, 0.0, UNLIMITED);
const SLEEPING: Work = Work::new(0.0, 8.0, UNLIMITED);
const BOTH: Work = Work::new(0.3, 3.0, UNLIMITED);
const MUTEX: Work = Work::new(0.0, 1.0, 1);
const CONNECTIONS: Work = Work::new(0.0, 4.0, 12);
/// Tasks that meet at a barrier look like this until the last has started.
const BLOCKED: Work = Work::new(0.0, 1e9, UNLIMITED);

/// The least share of the best throughput.
const TARGET: f64 = 0.9;
/// The most of the time that a trial may take the threads past their bound.
const TIME_PAST_BOUND: f64 = 0.1;

/// The five kinds of work, each with the threads that are enough for it.
fn kinds(cpus: usize) -> [(Work, usize); 5] {
    [
        (COMPUTING, cpus),
        (SLEEPING, 200),
        (BOTH, 200.min(16 * cpus)),
        (MUTEX, 2),
        (CONNECTIONS, 12),
    ]
}

/// What no size can beat: the tightest of the limits set by the callers, the CPUs and the slots.
fn best_throughput(work: Work, cpus: usize) -> f64 {
    let (share, factor) = work.long;
    let by_callers = 200.0 / (work.compute + work.sleep);
    let by_resources = (cpus as f64 / work.compute).min(work.slots as f64 / work.sleep);
    1e3 * by_callers.min(by_resources) / (1.0 + share * (factor - 1.0))
}

/// The pool never goes below its core size, so that counts as enough too.
fn bound(enough: usize, cpus: usize) -> usize {
    2 * enough.max(cpus) + 4
}

#[track_caller]
fn assert_fits(outcome: &Outcome, (work, enough): (Work, usize), cpus: usize, case: &str) {
    let share = outcome.throughput / best_throughput(work, cpus);
    let (bound, busy) = (bound(enough, cpus), outcome.mean_busy());
    let past = outcome.share_above(bound);
    assert!(
        share >= TARGET && busy <= bound as f64 && past <= TIME_PAST_BOUND,
        "{case}, {work:?} on {cpus} CPUs: {share:.2} of the best, with {busy:.1} threads, \
         and more than {bound} for {past:.2} of the time"
    );
}

fn check_cold_starts(has_signals: bool) {
    for cpus in CPU_COUNTS {
        for (seed, kind) in (1..).zip(kinds(cpus)) {
            let mut simulation = Simulation::new(cpus, kind.0, seed);
            simulation.set_signals(has_signals);
            simulation.run(1.0);
            assert_fits(&simulation.run(2.0), kind, cpus, "cold");
        }
    }
}

fn check_changes(cpus: usize, has_signals: bool) {
    let kinds = kinds(cpus);
    let mut simulation = Simulation::new(cpus, kinds[0].0, 1);
    simulation.set_signals(has_signals);
    simulation.run(1.0);
    // Five steps of each stride lead back to the start, and together they make all 20 changes.
    for stride in 1..kinds.len() {
        for step in 1..=kinds.len() {
            let kind = kinds[step * stride % kinds.len()];
            let case = format!("after {:?}", simulation.work);
            simulation.work = kind.0;
            simulation.run(3.0);
            assert_fits(&simulation.run(2.0), kind, cpus, &case);
        }
    }
}

/// A pool on 2 CPUs whose tasks come only from the open loop.
fn open_loop(work: Work, arrival_rate: f64, seed: u64) -> Simulation {
    let mut simulation = Simulation::new(2, work, seed);
    (simulation.callers, simulation.arrival_rate) = (0, arrival_rate);
    simulation
}

#[test]
fn finds_the_size_within_a_second_from_cold() {
    check_cold_starts(true);
}

#[test]
fn follows_every_change_within_three_seconds_on_1_cpu() {
    check_changes(1, true);
}

#[test]
fn follows_every_change_within_three_seconds_on_2_cpus() {
    check_changes(2, true);
}

#[test]
fn follows_every_change_within_three_seconds_on_64_cpus() {
    check_changes(64, true);
}

#[test]
fn copes_without_a_cpu_clock() {
    check_cold_starts(false);
    check_changes(2, false);
}

#[test]
fn goes_below_the_number_of_cpus_if_the_core_size_allows() {
    let mut simulation = Simulation::new(64, COMPUTING, 1);
    simulation.min = 1;
    simulation.run(1.0);
    assert_fits(&simulation.run(1.0), (COMPUTING, 64), 64, "cold");
    simulation.work = MUTEX;
    simulation.run(3.0);
    assert_fits(&simulation.run(2.0), (MUTEX, 2), 1, "after computing");
}

#[test]
fn an_unfair_lock_does_not_delay_giving_threads_back() {
    let mut simulation = Simulation::new(2, SLEEPING, 1);
    simulation.run(2.0);
    (simulation.work, simulation.unfairness) = (MUTEX, 0.9);
    simulation.run(3.0);
    assert_fits(&simulation.run(2.0), (MUTEX, 2), 2, "unfair");
}

#[test]
fn sizes_for_a_mix_of_short_and_long_tasks() {
    let mixed = |work| Work {
        long: (0.1, 100.0),
        ..work
    };
    for cpus in CPU_COUNTS {
        let sleeping = Work::new(0.0, 1.0, UNLIMITED);
        for kind in [(mixed(COMPUTING), cpus), (mixed(sleeping), 200)] {
            let mut simulation = Simulation::new(cpus, kind.0, 1);
            simulation.run(8.0);
            // Few tasks finish on few CPUs, so it takes longer for chance to even out.
            let seconds = if kind.1 <= 2 { 200.0 } else { 10.0 };
            assert_fits(&simulation.run(seconds), kind, cpus, "mixed");
        }
    }
}

#[test]
fn sizes_for_tasks_of_several_seconds() {
    for cpus in CPU_COUNTS {
        // Until a task finishes, a wait for a connection looks like a deadlock. The threads that
        // this adds take many tasks to give back.
        for (kind, seconds_to_settle) in [
            ((Work::new(3e3, 0.0, UNLIMITED), cpus), 0.0),
            ((Work::new(0.0, 3e3, UNLIMITED), 200), 3.0),
            ((Work::new(0.0, 3e3, 12), 12), 400.0),
        ] {
            let mut simulation = Simulation::new(cpus, kind.0, 1);
            simulation.run(seconds_to_settle);
            assert_fits(&simulation.run(300.0), kind, cpus, "slow");
        }
    }
}

#[test]
fn gives_back_what_long_computations_add_without_a_cpu_clock() {
    let work = Work::new(1e3, 0.0, UNLIMITED);
    let mut simulation = Simulation::new(2, work, 1);
    simulation.set_signals(false);
    simulation.run(1000.0);
    assert_fits(&simulation.run(100.0), (work, 2), 2, "slow");
}

#[test]
fn keeps_its_size_for_a_load_that_comes_and_goes() {
    for cpus in CPU_COUNTS {
        for kind in kinds(cpus) {
            let mut simulation = Simulation::new(cpus, kind.0, 1);
            let mut burst = || {
                simulation.callers = 0;
                simulation.run(0.5);
                simulation.callers = 200;
                simulation.run(0.3)
            };
            (0..5).for_each(|_| drop(burst()));
            let bursts = Vec::from_iter((0..8).map(|_| burst()));
            let total: f64 = bursts.iter().map(|burst| burst.throughput).sum();
            let outcome = Outcome {
                throughput: total / bursts.len() as f64,
                busy: bursts.into_iter().flat_map(|burst| burst.busy).collect(),
                ..Outcome::default()
            };
            assert_fits(&outcome, kind, cpus, "in bursts");
        }
    }
}

#[test]
fn shares_the_cpus_with_another_process() {
    for cpus in CPU_COUNTS {
        for (work, enough) in kinds(cpus) {
            let run = |min, max| {
                let mut simulation = Simulation::new(cpus, work, 1);
                (simulation.min, simulation.max) = (min, max);
                simulation.foreign_threads = cpus;
                simulation.run(1.0);
                simulation.run(2.0)
            };
            // Here more threads do win more CPU time, without end. The pool must not race for it.
            let (auto, fixed) = (run(cpus, 512), run(enough, enough));
            let case = format!("{work:?} on {cpus} CPUs");
            assert!(auto.throughput >= TARGET * fixed.throughput, "{case}");
            assert!(auto.mean_busy() <= bound(enough, 2 * cpus) as f64, "{case}");
        }
    }
}

#[test]
fn grows_for_waiting_work_while_the_rest_of_the_process_fills_the_cpus() {
    let mut simulation = Simulation::new(2, SLEEPING, 1);
    simulation.sibling_threads = 2;
    simulation.run(1.0);
    assert_fits(&simulation.run(3.0), (SLEEPING, 200), 2, "cold");
}

#[test]
fn a_barrier_of_100_fills_within_two_seconds() {
    for cpus in CPU_COUNTS {
        for has_signals in [true, false] {
            let mut simulation = Simulation::new(cpus, BLOCKED, 1);
            simulation.callers = 100;
            simulation.set_signals(has_signals);
            assert_eq!(simulation.run(1.7).busy.last(), Some(&100));
        }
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
        let busy = simulation.run(10.0).mean_busy();
        assert!(busy <= bound(2 * cpus, cpus) as f64, "{busy} on {cpus}");
    }
}

#[test]
fn endless_computations_gain_threads_ever_more_slowly() {
    let mut simulation = Simulation::new(2, Work::new(1e9, 0.0, UNLIMITED), 1);
    simulation.run(600.0);
    assert!((10..30).contains(&simulation.limit), "{}", simulation.limit);
}

#[test]
fn leaves_a_load_alone_that_has_all_the_threads_it_needs() {
    let mut simulation = Simulation::new(2, SLEEPING, 1);
    simulation.callers = 20;
    simulation.run(3.0);
    assert_eq!(simulation.run(20.0).decisions, 0);
}

#[test]
fn follows_new_bounds() {
    let mut simulation = Simulation::new(2, SLEEPING, 1);
    for (min, max) in [(2, 10), (2, 50), (4, 5), (30, 100)] {
        (simulation.min, simulation.max) = (min, max);
        simulation.run(3.0);
        let busy = simulation.run(3.0).mean_busy();
        assert!(busy >= TARGET * max as f64, "{busy} of {max}");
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

#[test]
fn computations_get_few_threads_under_a_quota_or_beside_busy_processes() {
    for cpus in CPU_COUNTS {
        for millis in [1.0, 30.0, 300.0, 1000.0] {
            for (quota, foreign_threads) in [(0.25, 0), (1.0, 1), (1.0, 4 * cpus)] {
                let mut simulation = Simulation::new(cpus, Work::new(millis, 0.0, UNLIMITED), 1);
                (simulation.quota, simulation.foreign_threads) = (quota, foreign_threads);
                let most = simulation.run(30.0).most_busy();
                let case = (cpus, millis, quota, foreign_threads);
                assert!(most <= bound(cpus, cpus), "{case:?}: {most} threads");
            }
        }
    }
}

#[test]
fn slow_blocking_arrivals_hardly_wait() {
    for (seed, (millis, rate)) in (1..).zip([(1000.0, 100.0), (100.0, 1000.0), (5000.0, 20.0)]) {
        let mut simulation = open_loop(Work::new(0.0, millis, UNLIMITED), rate, seed);
        let wait = simulation.run(60.0).wait(0.99);
        assert!(wait < 50.0, "tasks of {millis} ms waited {wait} ms");
    }
}

#[test]
fn slow_arrivals_get_their_threads_after_quick_ones() {
    let mut simulation = open_loop(Work::new(0.0, 1.0, UNLIMITED), 100.0, 1);
    simulation.run(1.0);
    simulation.work.sleep = 1000.0;
    simulation.run(4.0);
    let wait = simulation.run(20.0).wait(0.5);
    assert!(wait < 50.0, "{wait} ms");
}

#[test]
fn a_burst_of_blocking_tasks_gets_its_threads_at_once() {
    let mut simulation = open_loop(Work::new(0.0, 100.0, UNLIMITED), 0.0, 1);
    simulation.burst(400);
    assert_eq!(simulation.run(0.4).waits.len(), 400);
}

#[test]
fn quick_tasks_do_not_wait_beside_tasks_that_stay_blocked() {
    for rate in [100.0, 1500.0, 20_000.0] {
        let mut simulation = open_loop(Work::new(0.0, 1.0, UNLIMITED), rate, 1);
        simulation.blocked_tasks = 12;
        simulation.run(2.0);
        let wait = simulation.run(30.0).wait(1.0);
        assert!(wait < 100.0, "at {rate} a second: {wait} ms");
    }
}

#[test]
fn one_slow_task_does_not_make_the_pool_patient() {
    for quick_tasks in [0, 3, 1000] {
        let mut simulation = open_loop(Work::new(0.0, 1.0, UNLIMITED), 0.0, 1);
        for (count, sleep) in [(quick_tasks, 1.0), (1, 2500.0)] {
            simulation.work.sleep = sleep;
            simulation.burst(count);
            simulation.run(4.0);
        }
        simulation.blocked_tasks = simulation.limit;
        simulation.burst(1);
        assert_eq!(simulation.run(1.0).waits.len(), 1, "after {quick_tasks}");
    }
}

#[test]
fn an_outage_does_not_outlast_its_cause() {
    for (seed, (millis, concurrency)) in (1..).zip([(5.0, 8.0), (10.0, 16.0), (50.0, 16.0)]) {
        // Half of what the downstream can take.
        let rate = 0.5 * concurrency * 1e3 / millis;
        let mut simulation = open_loop(Work::new(0.0, millis, UNLIMITED), rate, seed);
        simulation.best_concurrency = concurrency;
        simulation.run(5.0);
        simulation.is_down = true;
        simulation.run(2.0);
        simulation.is_down = false;
        // Slower calls take longer to measure.
        simulation.run(6.0_f64.max(millis / 4.0));
        let after = simulation.run(2.0);
        let (throughput, threads) = (after.throughput, after.most_busy());
        let case = format!("calls of {millis} ms: {throughput} of {rate}, {threads} threads");
        assert!(throughput >= TARGET * rate, "{case}");
        assert!(threads as f64 <= 4.0 * concurrency, "{case}");
    }
}
