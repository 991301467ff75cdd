//! Results in completion order.

use coremax::{JoinErrorKind, Pool, TaskSet};
use futures::StreamExt;
use futures::executor::block_on;
use tokio_test::{assert_pending, assert_ready, task};

use crate::support::{
    Counter, Gate, HOUR, bounded, finish, kind, occupy, pending, resolve, until, woken,
};

#[test]
fn results_come_in_completion_order_with_a_wake_up_for_each() {
    let (mut set, gates) = (
        TaskSet::new(&Pool::fixed(3)),
        [(); 3].map(|()| Gate::default()),
    );
    for (n, wait) in gates.iter().map(Gate::wait).enumerate() {
        set.submit(move || (wait(), n).1);
    }
    for n in [2, 0, 1] {
        assert_pending!(
            task::spawn(set.join_next()).poll(),
            "a dropped wait loses nothing"
        );
        let mut next = task::spawn(set.join_next());
        assert_pending!(next.poll());
        gates[n].open();
        until(|| next.is_woken());
        assert_eq!(block_on(next).unwrap().unwrap(), n);
    }
    assert!(set.is_empty() && assert_ready!(task::spawn(set.join_next()).poll()).is_none());
}

#[test]
fn tasks_that_finished_while_no_one_looked_come_in_completion_order_too() {
    let pool = Pool::builder().core_threads(1).build().unwrap();
    let (gate, mut set) = (occupy(&pool, 1), TaskSet::new(&pool));
    for priority in [2, 1, 3] {
        set.push(pool.task(move || priority).priority(priority).submit());
    }
    gate.open();
    finish(&pool);
    assert_eq!(
        block_on(set.map(Result::unwrap).collect::<Vec<_>>()),
        [3, 2, 1]
    );
}

#[test]
fn failures_are_delivered_under_the_id_that_went_in() {
    let pool = Pool::fixed(1);
    let mut set = TaskSet::new(&pool);
    let panics = set.submit(|| panic!("boom")).id();
    assert_eq!(block_on(set.next()).unwrap().unwrap_err().id(), panics);

    let adopted = pool.schedule(HOUR, || ());
    let cancel = adopted.cancel_handle();
    set.push(adopted);
    assert_eq!(set.len(), 1);
    cancel.cancel();
    assert_eq!(block_on(set.next()).unwrap().unwrap_err().id(), cancel.id());
}

#[test]
fn dropping_the_set_cancels_its_tasks() {
    let pool = Pool::fixed(1);
    let (gate, mut set) = (occupy(&pool, 1), TaskSet::new(&pool));
    (0..5).for_each(|_| _ = set.submit(|| ()));
    drop((set, gate));
    assert_eq!(finish(&pool).failed(JoinErrorKind::Cancelled), 5);
}

#[test]
fn enqueue_loses_none_of_a_burst_on_a_bounded_pool() {
    let pool = bounded(8, 64).build().unwrap();
    let (gate, mut set) = (occupy(&pool, 8), TaskSet::new(&pool));
    (0..200).for_each(|n| _ = set.enqueue(move || n));
    gate.open();
    let mut results = resolve(set.map(Result::unwrap).collect::<Vec<_>>());
    results.sort_unstable();
    assert_eq!(results, Vec::from_iter(0..200));
}

#[test]
fn dropping_the_set_cancels_tasks_that_wait_for_room() {
    let pool = bounded(1, 1).build().unwrap();
    let (gate, mut set) = (occupy(&pool, 1), TaskSet::new(&pool));
    (0..5).for_each(|_| _ = set.enqueue(|| ()));
    drop((set, gate));
    assert_eq!(finish(&pool).failed(JoinErrorKind::Cancelled), 5);
}

#[test]
fn results_can_come_with_their_ids() {
    let mut set = TaskSet::new(&Pool::fixed(1));
    let ids = [set.enqueue(|| 1).id(), set.enqueue(|| panic!("boom")).id()];
    let mut next = || resolve(set.join_next_with_id());
    assert_eq!(next().unwrap().unwrap(), (ids[0], 1));
    assert_eq!(next().unwrap().unwrap_err().id(), ids[1]);
    assert!(next().is_none());
}

#[test]
fn try_join_next_takes_only_what_has_finished() {
    let pool = Pool::fixed(1);
    let (gate, mut set) = (occupy(&pool, 1), TaskSet::new(&pool));
    assert!(set.try_join_next().is_none());
    let [_, second] = [1, 2].map(|n| set.enqueue(move || n).id());
    assert!(set.try_join_next().is_none() && set.len() == 2);
    gate.open();
    finish(&pool);
    assert_eq!(set.try_join_next().unwrap().unwrap(), 1);
    assert_eq!(set.try_join_next_with_id().unwrap().unwrap(), (second, 2));
    assert!(set.try_join_next_with_id().is_none() && set.is_empty());
}

#[test]
fn cancel_all_keeps_every_result_and_the_set_stays_usable() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let mut set = TaskSet::new(&pool);
    set.enqueue(|| ());
    (0..2).for_each(|_| _ = set.enqueue(gate.wait()));
    gate.await_arrivals(1);
    set.cancel_all();
    set.try_join_next().unwrap().unwrap();
    for _ in 0..2 {
        assert_eq!(kind(set.try_join_next().unwrap()), JoinErrorKind::Cancelled);
    }
    gate.open();
    set.enqueue(|| ());
    resolve(set.join_next()).unwrap().unwrap();
    assert_eq!(gate.arrived(), 1);
}

#[test]
fn shutdown_starts_nothing_more_and_waits_for_the_running_tasks() {
    let (pool, gate, returned) = (Pool::fixed(2), Gate::default(), Counter::default());
    let mut set = TaskSet::new(&pool);
    for _ in 0..5 {
        let (wait, count) = (gate.wait(), returned.calls());
        set.enqueue(move || (wait(), count()).1);
    }
    gate.await_arrivals(2);
    drop(pending(set.shutdown()));
    let shutdown = pending(set.shutdown());
    gate.open();
    woken(shutdown);
    assert_eq!((returned.get(), set.len()), (2, 0));
    set.enqueue(|| ());
    resolve(set.join_next()).unwrap().unwrap();
}

#[test]
fn shutdown_waits_for_a_running_task_whose_error_was_already_taken() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let mut set = TaskSet::new(&pool);
    let task = set.enqueue(gate.wait());
    gate.await_arrivals(1);
    task.cancel();
    assert!(set.try_join_next().unwrap().is_err());
    let mut shutdown = tokio_test::task::spawn(set.shutdown());
    assert!(shutdown.poll().is_pending());
    gate.open();
    futures::executor::block_on(shutdown);
}

#[test]
fn try_join_next_finds_every_result_after_idle() {
    use crate::support::{Gate, occupy, resolve};

    struct HoldsUp<F>(F);

    impl<F: Fn()> std::task::Wake for HoldsUp<F> {
        fn wake(self: std::sync::Arc<Self>) {
            self.0();
        }
    }

    let (pool, held_up) = (Pool::fixed(1), Gate::default());
    let (start, mut set) = (occupy(&pool, 1), TaskSet::new(&pool));
    // The worker wakes this watcher first, and so is held up before it tells the set.
    let mut stopped = Box::pin(set.enqueue(|| 7).stopped());
    let waker = std::sync::Arc::new(HoldsUp(held_up.wait())).into();
    assert_pending!(
        stopped
            .as_mut()
            .poll(&mut std::task::Context::from_waker(&waker))
    );
    start.open();
    held_up.await_arrivals(1);
    resolve(pool.idle());
    assert_eq!(set.try_join_next().unwrap().unwrap(), 7);
    held_up.open();
    set.enqueue(|| 8);
    assert_eq!(block_on(set.join_next()).unwrap().unwrap(), 8);
}
