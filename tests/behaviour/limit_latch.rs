//! The connection limit.

use coremax::LimitLatch;
use tokio_test::{assert_pending, assert_ready, task};

#[test]
fn permits_go_to_waiters_in_order_and_a_dropped_one_passes_its_turn_on() {
    let latch = LimitLatch::new(1);
    let held = latch.try_acquire().unwrap();
    let mut waiters = [(); 3].map(|()| task::spawn(latch.acquire()));
    waiters
        .iter_mut()
        .for_each(|waiter| assert_pending!(waiter.poll()));
    let [first, mut second, third] = waiters;
    drop(held);
    assert!(first.is_woken() && !second.is_woken() && latch.try_acquire().is_none());
    drop(first);
    assert!(second.is_woken() && !third.is_woken());
    drop(third);
    drop(assert_ready!(second.poll()));
    assert_eq!(latch.in_use(), 0);
}

#[test]
fn lowering_the_limit_revokes_nothing_and_raising_it_wakes_waiters() {
    let latch = LimitLatch::new(2);
    let [first, _second] = [(); 2].map(|()| latch.try_acquire().unwrap());
    latch.set_limit(1);
    assert_eq!((latch.in_use(), latch.limit()), (2, 1));
    let mut waiter = task::spawn(latch.acquire());
    assert_pending!(waiter.poll());
    drop(first);
    assert!(!waiter.is_woken());
    latch.set_limit(2);
    assert!(waiter.is_woken());
    let _third = assert_ready!(waiter.poll());
    assert_eq!(latch.in_use(), 2);
}
