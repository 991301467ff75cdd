//! The scheduler beside an ideal fair share, on seeded random loads.
//!
//! The ideal divides the threads at every moment between the tenants that have work, by weight, and
//! gives none more than it can use. Real tasks cannot be divided, so a tenant's *lag* is the thread
//! time that the ideal has given it, less the time that it has had.

use std::time::Duration;

use super::sim::{Sim, Stage, ms, tenant};
use crate::{Key, Order, Queue, TenantLimits};

const SEEDS: u64 = 30;
const MILLISECONDS: u64 = 3_000;
/// A tenant with a backlog keeps this many tasks in the pool. It is more than there are threads.
const BACKLOG: usize = 12;
/// The chance in each millisecond that a tenant comes or goes.
const CHANGE: f64 = 1.0 / 400.0;

/// The bounds on what `run` returns. `docs/sharing.md` states them.
const MAX_LAG: f64 = 4.0;
const MAX_WAIT: f64 = 2.0;

struct Tenant {
    key: Key,
    weight: f64,
    /// How many tasks it keeps in the pool while it is active.
    callers: usize,
    cap: usize,
    longest_task: u64,
    is_active: bool,
    jobs: Vec<usize>,
    /// In milliseconds, since the tenant last had no task waiting.
    lag: f64,
    /// For how many milliseconds it has had work, and no thread.
    waited: f64,
}

/// The threads that each tenant would have now, if threads could be divided.
fn ideal_shares(tenants: &[Tenant], threads: usize) -> Vec<f64> {
    let wanted = |n: usize| tenants[n].jobs.len().min(tenants[n].cap) as f64;
    let mut order = Vec::from_iter(0..tenants.len());
    order.sort_by(|a, b| {
        (wanted(*a) / tenants[*a].weight).total_cmp(&(wanted(*b) / tenants[*b].weight))
    });
    let mut weights: f64 = tenants.iter().map(|tenant| tenant.weight).sum();
    let (mut left, mut shares) = (threads as f64, vec![0.0; tenants.len()]);
    for n in order {
        shares[n] = wanted(n).min(left * tenants[n].weight / weights);
        left -= shares[n];
        weights -= tenants[n].weight;
    }
    shares
}

/// Returns the greatest lag, in longest tasks on every thread. Also returns the longest wait for a
/// first thread, in longest tasks times all the weights over the tenant's own.
fn run(seed: u64, queue: Queue) -> (f64, f64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let threads = random.usize(1..=6);
    let mut sim = Sim::fixed(threads, queue, Order::Fifo);
    let mut tenants = Vec::from_iter((0..random.usize(2..=10)).map(|n| Tenant {
        key: Key::from(n),
        weight: f64::from(random.choice([1, 1, 2, 5]).unwrap()),
        callers: random.choice([1, 2, BACKLOG, BACKLOG]).unwrap(),
        cap: random.choice([1, 2, usize::MAX, usize::MAX]).unwrap(),
        longest_task: random.choice([1, 3, 10, 40]).unwrap(),
        is_active: random.bool(),
        jobs: Vec::new(),
        lag: 0.0,
        waited: 0.0,
    }));
    for each in &tenants {
        let limits = TenantLimits::new()
            .weight(each.weight as u32)
            .max_running(each.cap);
        // A tenant with no limits of its own is forgotten whenever it has no task.
        sim.set_tenant(
            each.key.clone(),
            Some(limits).filter(|own| *own != TenantLimits::new()),
        );
    }
    let longest = tenants.iter().map(|each| each.longest_task).max().unwrap();
    let weights: f64 = tenants.iter().map(|each| each.weight).sum();
    let (mut most_lag, mut most_wait) = (0.0_f64, 0.0_f64);
    for _ in 0..MILLISECONDS {
        for each in &mut tenants {
            each.is_active ^= random.f64() < CHANGE;
            each.jobs
                .retain(|job| sim.jobs[*job].stage != Stage::Finished);
            if each.jobs.iter().all(|job| sim.running.contains(job)) {
                each.lag = 0.0;
            }
            while each.is_active && each.jobs.len() < each.callers {
                let length = Duration::from_millis(random.u64(1..=each.longest_task));
                each.jobs.push(sim.run(tenant(each.key.clone()), length));
            }
        }
        let shares = ideal_shares(&tenants, threads);
        for (each, ideal) in tenants.iter_mut().zip(shares) {
            let running = each
                .jobs
                .iter()
                .filter(|job| sim.running.contains(job))
                .count();
            assert!(running <= each.cap);
            // A tenant that has nothing waiting is owed nothing.
            let is_waiting = running < each.jobs.len().min(each.cap);
            each.lag = if is_waiting {
                each.lag + ideal - running as f64
            } else {
                0.0
            };
            each.waited = if running == 0 && is_waiting {
                each.waited + 1.0
            } else {
                0.0
            };
            most_lag = most_lag.max(each.lag);
            most_wait = most_wait.max(each.waited * each.weight / weights);
        }
        sim.pass(ms(1));
    }
    let longest = longest as f64;
    (most_lag / longest / threads as f64, most_wait / longest)
}

#[test]
fn no_tenant_falls_far_behind_an_ideal_fair_share() {
    for seed in 0..SEEDS {
        for queue in [Queue::Unbounded, Queue::Bounded(16), Queue::Rendezvous] {
            let (lag, wait) = run(seed, queue);
            assert!(
                lag <= MAX_LAG && wait <= MAX_WAIT,
                "seed {seed}, {queue:?}: {lag}, {wait}"
            );
        }
    }
}

#[test]
fn time_that_no_one_else_wanted_is_free() {
    for own_backlog in [1, 8] {
        let mut sim = Sim::fixed(4, Queue::Unbounded, Order::Fifo);
        sim.run(tenant("a"), ms(1_000_000));
        (0..own_backlog).for_each(|_| _ = sim.run(tenant("a"), ms(4_000)));
        sim.pass(ms(12_000));
        (0..1_000).for_each(|_| _ = sim.run(tenant("b"), ms(5)));
        sim.pass(ms(1));
        let next = sim.run(tenant("a"), ms(5));
        sim.pass(ms(10));
        assert!(sim.started.contains(&next), "after {own_backlog} tasks");
    }
}

#[test]
fn that_time_is_also_free_if_its_task_ends_during_a_flood() {
    let mut sim = Sim::fixed(4, Queue::Unbounded, Order::Fifo);
    sim.run(tenant("a"), ms(1_000_000));
    sim.run(tenant("a"), ms(4_000));
    sim.pass(ms(3_995));
    (0..1_000).for_each(|_| _ = sim.run(tenant("b"), ms(5)));
    sim.pass(ms(6));
    let next = sim.run(tenant("a"), ms(5));
    sim.pass(ms(20));
    assert!(sim.started.contains(&next));
}
