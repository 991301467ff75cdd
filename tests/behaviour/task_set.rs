//! Results in completion order.

use coremax::{JoinErrorKind, Order, Pool, TaskSet};
use futures::StreamExt;
use futures::executor::block_on;
use tokio_test::{assert_pending, assert_ready, task};

use crate::support::{Gate, HOUR, finish, occupy, until};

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
    let pool = Pool::builder()
        .core_threads(1)
        .order(Order::Priority)
        .build()
        .unwrap();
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
