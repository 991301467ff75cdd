//! The order of the tasks of one serial key.

use std::sync::Arc;

use super::sim::{Sim, WAIT, ms, serial};
use crate::raw_task::OnShutdown;
use crate::scheduler::When;
use crate::{Order, Queue, TaskOptions};

#[test]
fn a_task_that_waits_for_its_key_neither_wakes_nor_starts_a_worker() {
    for queue in [Queue::Unbounded, Queue::Bounded(2), Queue::Rendezvous] {
        let mut sim = Sim::fixed(4, queue, Order::Fifo);
        (0..2).for_each(|_| _ = sim.run(TaskOptions::new(), ms(1)));
        sim.pass(ms(1));
        sim.run(serial(1), ms(1));
        let wakes = sim.wakes;
        (0..10).for_each(|_| _ = sim.run(serial(1), ms(1)));
        assert_eq!(sim.wakes, wakes, "{queue:?}");
        sim.pass(ms(11));
        assert_eq!(sim.started, Vec::from_iter(0..13), "{queue:?}");
        // The worker that frees the key takes the next task. But one that comes from the waiters
        // is new to the pool, so it gets a new worker while the pool is below its core size.
        assert!(sim.wakes == wakes || queue == Queue::Rendezvous);
    }
}

#[test]
fn stop_hands_back_the_tasks_of_a_key_in_order() {
    let mut sim = Sim::fixed(1, Queue::Rendezvous, Order::Fifo);
    sim.run(TaskOptions::new(), ms(1));
    let waiting = sim.admit(serial(1), ms(1), When::Now(WAIT), OnShutdown::Keep);
    // It is queued past the bound, while the earlier task still waits for room.
    let due = sim.admit(serial(1), ms(1), When::At(sim.now), OnShutdown::Keep);
    assert_eq!(sim.stop(), [waiting, due]);
}

#[test]
fn a_join_does_not_overtake_a_task_that_came_due_first() {
    let mut sim = Sim::fixed(1, Queue::Unbounded, Order::Fifo);
    sim.run(TaskOptions::new(), ms(10));
    let [first, second] = [1, 2].map(|delay| {
        let due = When::At(sim.now.plus(ms(delay)));
        let job = sim.admit(serial(1), ms(1), due, OnShutdown::RunIfDue);
        Arc::clone(&sim.jobs[job].task)
    });
    // The timer has not noticed yet.
    sim.pass(ms(2));
    let claimed = sim.step(|scheduler, now| scheduler.claim(second.header(), |_| false, now));
    assert_eq!(claimed.map(|task| task.id()), Some(first.id()));
}
