//! When `Order::Adaptive` turns to the newest task, and when it turns back.

use std::time::Duration;

use super::sim::{Sim, ms, serial, tenant};
use crate::{Order, Queue, TaskOptions};

const OVERLOAD: Duration = ms(100);
const NANO: Duration = Duration::from_nanos(1);
/// With these, the tasks wait in the queue, for room, or both.
const QUEUES: [Queue; 3] = [Queue::Unbounded, Queue::Bounded(2), Queue::Rendezvous];

/// The order in which `tasks` start, after waiting for `wait` behind another on the only thread.
fn order_after(sim: &mut Sim, wait: Duration, tasks: &[TaskOptions]) -> Vec<usize> {
    let first = sim.run(TaskOptions::new(), wait) + 1;
    for options in tasks {
        sim.run(options.clone(), Duration::ZERO);
    }
    sim.pass(wait);
    sim.started[first..].iter().map(|job| job - first).collect()
}

#[test]
fn it_switches_after_exactly_100_ms_and_back_once_none_waits() {
    for queue in QUEUES {
        for options in [TaskOptions::new(), tenant("a")] {
            let (mut sim, tasks) = (Sim::fixed(1, queue, Order::Adaptive), vec![options; 4]);
            for _ in 0..2 {
                let burst = order_after(&mut sim, OVERLOAD - NANO, &tasks);
                assert_eq!(burst, [0, 1, 2, 3], "{queue:?}");
                let overload = order_after(&mut sim, OVERLOAD, &tasks);
                assert_eq!(overload, [3, 2, 1, 0], "{queue:?}");
            }
        }
    }
}

#[test]
fn it_is_the_backlog_that_must_last_and_not_one_task() {
    let mut sim = Sim::fixed(1, Queue::Unbounded, Order::Adaptive);
    (0..3).for_each(|_| _ = sim.run(TaskOptions::new(), ms(10)));
    sim.pass_with(OVERLOAD, |sim, _| _ = sim.run(TaskOptions::new(), ms(10)));
    assert_eq!(sim.started, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11]);
}

#[test]
fn priority_still_comes_first() {
    let tasks = [0, 1, 0, 1].map(|priority| TaskOptions::new().priority(priority));
    for queue in [Queue::Unbounded, Queue::Rendezvous] {
        let mut sim = Sim::fixed(1, queue, Order::Adaptive);
        assert_eq!(order_after(&mut sim, ms(1), &tasks), [1, 3, 0, 2]);
        assert_eq!(order_after(&mut sim, OVERLOAD, &tasks), [3, 1, 2, 0]);
    }
}

#[test]
fn one_tenants_overload_leaves_anothers_order_alone() {
    let mut sim = Sim::fixed(1, Queue::Unbounded, Order::Adaptive);
    sim.run(TaskOptions::new(), OVERLOAD);
    let early = [(); 3].map(|()| sim.run(tenant("early"), ms(1)));
    sim.pass(OVERLOAD - ms(1));
    let late = [(); 3].map(|()| sim.run(tenant("late"), ms(1)));
    sim.pass(ms(10));
    let order = |jobs: [usize; 3]| {
        let started = sim.started.iter().filter(|job| jobs.contains(job));
        Vec::from_iter(started.map(|job| job - jobs[0]))
    };
    assert_eq!([order(early), order(late)], [[2, 1, 0], [0, 1, 2]]);
}

#[test]
fn the_newest_key_goes_first_but_each_keeps_its_order() {
    let tasks = [1, 1, 1, 2, 2, 2].map(serial);
    for queue in [Queue::Unbounded, Queue::Rendezvous] {
        let mut sim = Sim::fixed(1, queue, Order::Adaptive);
        let order = order_after(&mut sim, OVERLOAD, &tasks);
        assert_eq!(order, [3, 4, 5, 0, 1, 2], "{queue:?}");
    }
}
