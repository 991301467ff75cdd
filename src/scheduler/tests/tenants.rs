//! How tenants share the threads and the queue.

use std::time::Duration;

use super::sim::{Sim, Stage, ms, tenant};
use crate::config::Limits;
use crate::raw_task::OnShutdown;
use crate::scheduler::{OnFull, When};
use crate::{Key, Order, Queue, TaskOptions, TenantLimits};

const THREADS: usize = 4;
/// The callers of a flood. Three floods overfill every bounded queue here.
const CALLERS: usize = 40;
/// Each flood's name, weight and task length in milliseconds.
const FLOODS: [(&str, u32, u64); 3] = [("a", 2, 3), ("b", 1, 25), ("c", 1, 1)];
const QUEUES: [Queue; 6] = [
    Queue::Unbounded,
    Queue::Bounded(64),
    Queue::Bounded(4),
    Queue::Bounded(2),
    Queue::Bounded(1),
    Queue::Rendezvous,
];
/// Five points of a share.
const TOLERANCE: f64 = 0.05;

fn flood(sim: &mut Sim, options: TaskOptions, length: Duration) {
    (0..CALLERS).for_each(|_| _ = sim.run(options.clone(), length));
}

fn three_floods(queue: Queue, order: Order) -> Sim {
    let mut sim = Sim::fixed(THREADS, queue, order);
    for (name, weight, length) in FLOODS {
        sim.set_tenant(name, Some(TenantLimits::new().weight(weight)));
        flood(&mut sim, tenant(name), ms(length));
    }
    sim
}

/// The caller of a finished job submits another.
fn again(sim: &mut Sim, job: usize) {
    sim.run(sim.jobs[job].options().clone(), sim.jobs[job].length);
}

/// The part of all the threads' time that `name` had during the `last` stretch.
fn share(sim: &Sim, name: &str, last: Duration) -> f64 {
    let (key, from) = (Key::from(name), sim.now.0 - last.as_nanos() as u64);
    let jobs = sim.started.iter().map(|job| &sim.jobs[*job]);
    let nanos = jobs
        .filter(|job| job.options().tenant_key() == Some(&key))
        .map(|job| {
            let end = job.ends_at().min(sim.now);
            end.0.saturating_sub(job.started_at().0.max(from))
        });
    nanos.sum::<u64>() as f64 / (last.as_nanos() as f64 * THREADS as f64)
}

#[track_caller]
fn assert_near(share: f64, expected: f64, case: impl std::fmt::Debug) {
    let error = (share - expected).abs();
    assert!(error <= TOLERANCE, "{case:?}: {share}, not {expected}");
}

#[test]
fn floods_share_the_time_by_weight() {
    for queue in QUEUES {
        for order in [Order::Fifo, Order::Adaptive] {
            let mut sim = three_floods(queue, order);
            sim.pass_with(ms(1200), again);
            for (name, weight, _) in FLOODS {
                let share = share(&sim, name, ms(1000));
                assert_near(share, f64::from(weight) / 4.0, (queue, order, name));
            }
        }
    }
}

#[test]
fn a_light_tenant_is_never_refused_and_waits_for_one_task_at_most() {
    for queue in [Queue::Unbounded, Queue::Bounded(64), Queue::Bounded(4)] {
        let mut sim = Sim::fixed(THREADS, queue, Order::Fifo);
        // The floods come together. One that is alone may take half of the slots.
        for (name, weight, length) in FLOODS.repeat(CALLERS) {
            sim.set_tenant(name, Some(TenantLimits::new().weight(weight)));
            sim.run(tenant(name), ms(length));
        }
        for round in 0..40 {
            let light = sim.offer(tenant("light"), ms(1), OnFull::Reject);
            sim.pass_with(ms(37), |sim, job| {
                if job != light {
                    again(sim, job);
                }
            });
            let light = &sim.jobs[light];
            assert_eq!(light.stage, Stage::Finished, "{queue:?}, round {round}");
            let wait = light.started_at().since(light.ready_at());
            assert!(wait <= ms(25), "{queue:?}, round {round}: {wait:?}");
        }
    }
}

#[test]
fn a_tenant_alone_gets_every_thread() {
    for queue in QUEUES {
        let mut sim = Sim::fixed(THREADS, queue, Order::Fifo);
        sim.set_tenant("absent", Some(TenantLimits::new().weight(100)));
        flood(&mut sim, tenant("alone"), ms(3));
        sim.pass_with(ms(100), again);
        assert_eq!(share(&sim, "alone", ms(100)), 1.0, "{queue:?}");
    }
}

#[test]
fn an_idle_tenant_saves_no_credit() {
    for queue in QUEUES {
        let mut sim = Sim::fixed(THREADS, queue, Order::Fifo);
        // With limits of its own, it is remembered while it is idle.
        sim.set_tenant("back", Some(TenantLimits::new()));
        flood(&mut sim, tenant("steady"), ms(5));
        sim.pass_with(ms(1000), again);
        flood(&mut sim, tenant("back"), ms(5));
        sim.pass_with(ms(200), again);
        assert_near(share(&sim, "steady", ms(200)), 0.5, queue);
    }
}

#[test]
fn no_credit_is_saved_while_very_long_tasks_run() {
    for has_backlog in [false, true] {
        let mut sim = Sim::fixed(THREADS, Queue::Unbounded, Order::Fifo);
        sim.set_tenant("back", Some(TenantLimits::new()));
        (0..THREADS).for_each(|_| _ = sim.run(tenant("steady"), ms(60_000)));
        if has_backlog {
            flood(&mut sim, tenant("steady"), ms(5));
        }
        sim.pass(ms(59_999));
        flood(&mut sim, tenant("steady"), ms(5));
        flood(&mut sim, tenant("back"), ms(5));
        sim.pass_with(ms(401), |sim, job| {
            if job >= THREADS {
                again(sim, job);
            }
        });
        assert_near(share(&sim, "steady", ms(400)), 0.5, has_backlog);
    }
}

#[test]
fn no_debt_is_kept_from_a_time_without_rivals() {
    let mut sim = Sim::fixed(THREADS, Queue::Unbounded, Order::Fifo);
    sim.set_tenant("back", Some(TenantLimits::new()));
    (0..THREADS).for_each(|_| _ = sim.run(tenant("back"), ms(10_000)));
    let gives_up = sim.run(tenant("back"), ms(1));
    sim.pass(ms(9000));
    sim.step(|scheduler, now| scheduler.tick(now));
    sim.cancel(gives_up);
    sim.pass(ms(1000));
    flood(&mut sim, tenant("new"), ms(5));
    flood(&mut sim, tenant("back"), ms(5));
    sim.pass_with(ms(400), again);
    assert_near(share(&sim, "back", ms(400)), 0.5, ());
}

#[test]
fn a_tenant_that_returns_is_not_judged_by_its_old_tasks() {
    for limits in [None, Some(TenantLimits::new())] {
        let mut sim = Sim::fixed(THREADS, Queue::Unbounded, Order::Fifo);
        sim.set_tenant("back", limits);
        sim.run(tenant("back"), ms(60_000));
        sim.pass(ms(60_000));
        flood(&mut sim, tenant("steady"), ms(500));
        flood(&mut sim, tenant("back"), ms(500));
        sim.pass_with(ms(2000), again);
        let share = share(&sim, "back", ms(1500));
        assert!(share >= 0.5 - TOLERANCE, "{limits:?}: {share}");
    }
}

#[test]
fn a_running_task_is_charged_before_it_ends() {
    let mut sim = Sim::fixed(THREADS, Queue::Unbounded, Order::Fifo);
    (0..THREADS / 2).for_each(|_| _ = sim.run(tenant("long"), ms(60_000)));
    flood(&mut sim, tenant("short"), ms(2));
    flood(&mut sim, tenant("long"), ms(2));
    sim.pass_with(ms(400), again);
    assert_near(share(&sim, "short", ms(400)), 0.5, ());
}

#[test]
fn one_off_tenants_do_not_starve_a_steady_one() {
    const ONE_OFFS: usize = 7;
    for queue in QUEUES {
        let mut sim = Sim::fixed(THREADS, queue, Order::Fifo);
        flood(&mut sim, tenant("steady"), ms(5));
        (0..ONE_OFFS).for_each(|n| _ = sim.run(tenant(n), ms(5)));
        sim.pass_with(ms(1000), |sim, job| {
            match sim.jobs[job].options().tenant_key() {
                Some(key) if *key == "steady".into() => again(sim, job),
                _ => _ = sim.run(tenant(sim.jobs.len()), ms(5)),
            }
        });
        let (share, fair) = (share(&sim, "steady", ms(500)), 1.0 / (ONE_OFFS + 1) as f64);
        assert!(share >= fair - TOLERANCE, "{queue:?}: {share}");
    }
}

#[test]
fn a_cap_holds_and_the_others_get_the_rest() {
    for queue in QUEUES {
        let mut sim = Sim::fixed(THREADS, queue, Order::Fifo);
        let limits = TenantLimits::new().weight(100).max_running(1);
        sim.set_tenant("capped", Some(limits));
        flood(&mut sim, tenant("capped"), ms(5));
        flood(&mut sim, tenant("free"), ms(3));
        sim.pass_with(ms(400), again);
        let [capped, free] = ["capped", "free"].map(|name| share(&sim, name, ms(400)));
        assert!(capped <= 0.25, "{queue:?}: {capped}");
        assert_near(capped, 0.25, queue);
        assert_near(free, 0.75, queue);
    }
}

#[test]
fn a_task_over_the_cap_neither_wakes_nor_starts_a_worker() {
    let mut sim = Sim::fixed(THREADS, Queue::Unbounded, Order::Fifo);
    (0..2).for_each(|_| _ = sim.run(TaskOptions::new(), ms(1)));
    sim.pass(ms(1));
    sim.set_tenant("capped", Some(TenantLimits::new().max_running(1)));
    sim.run(tenant("capped"), ms(1));
    let wakes = sim.wakes;
    flood(&mut sim, tenant("capped"), ms(1));
    sim.pass(ms(10));
    assert_eq!((sim.wakes, sim.running.len()), (wakes, 1));

    sim.set_tenant("capped", None);
    sim.settle();
    assert_eq!(sim.running.len(), THREADS);
}

#[test]
fn a_tenants_due_tasks_take_no_room_from_the_others() {
    for limits in [
        TenantLimits::new(),
        TenantLimits::new().max_queued(4).max_running(1),
    ] {
        let mut sim = Sim::fixed(THREADS, Queue::Bounded(64), Order::Fifo);
        sim.set_tenant("flood", Some(limits));
        for _ in 0..1_000 {
            sim.admit(
                tenant("flood"),
                ms(5),
                When::At(sim.now),
                OnShutdown::RunIfDue,
            );
        }
        sim.settle();
        let own = sim.offer(tenant("flood"), ms(1), OnFull::Reject);
        let others = [tenant("other"), TaskOptions::new()];
        let others = others.map(|options| sim.offer(options, ms(1), OnFull::Reject));
        sim.pass(ms(10));
        assert_eq!(sim.jobs[own].stage, Stage::Dropped);
        assert_eq!(others.map(|job| sim.jobs[job].stage), [Stage::Finished; 2]);
    }
}

#[test]
fn a_tenant_cannot_take_all_the_places_for_waiters() {
    let limits = Limits {
        core: 1,
        max: 1,
        queue: Queue::Rendezvous,
        max_waiters: 10,
        ..Limits::new(1)
    };
    let mut sim = Sim::new(limits, Order::Fifo, false);
    flood(&mut sim, tenant("flood"), ms(5));
    let waiting = sim.jobs.iter().filter(|job| job.stage == Stage::Stored);
    assert_eq!(waiting.count(), 5);
    let other = sim.run(tenant("other"), ms(1));
    sim.pass(ms(6));
    assert_eq!(sim.jobs[other].stage, Stage::Finished);
}

#[test]
fn a_newcomer_does_not_pay_for_anothers_long_task() {
    let mut sim = Sim::fixed(2, Queue::Unbounded, Order::Fifo);
    let export = sim.run(tenant("export"), ms(2000));
    flood(&mut sim, tenant("flood"), ms(1));
    (0..3).for_each(|_| flood(&mut sim, tenant("other flood"), ms(1)));
    sim.pass_with(ms(2001), |sim, job| {
        if job != export {
            again(sim, job);
        }
    });
    let (newcomer, started) = (sim.run(tenant("new"), ms(1)), sim.started.len());
    sim.pass(ms(10));
    assert!(sim.started[started..][..3].contains(&newcomer));
}

#[test]
fn one_long_task_at_a_time_gets_no_more_than_a_share() {
    for queue in QUEUES {
        let mut sim = Sim::fixed(THREADS, queue, Order::Fifo);
        (0..9).for_each(|n| flood(&mut sim, tenant(n), ms(2)));
        sim.run(tenant("long"), ms(100));
        sim.pass_with(ms(5000), again);
        let share = share(&sim, "long", ms(5000));
        assert!((0.08..0.12).contains(&share), "{queue:?}: {share}");
    }
}

#[test]
fn surveys_find_every_tenant_a_few_at_a_time() {
    let mut sim = Sim::fixed(1, Queue::Unbounded, Order::Fifo);
    (0..9).for_each(|n| _ = sim.run(tenant(n), ms(1)));
    let (mut found, mut rest) = (Vec::new(), usize::MAX);
    while rest > 0 {
        let survey = sim.scheduler.survey(rest);
        assert!(survey.tenants.len() <= 2);
        found.extend(survey.tenants.into_iter().map(|tenant| tenant.key));
        rest = survey.rest;
    }
    assert_eq!(found, Vec::from_iter((0..9).rev().map(Key::from)));
}
