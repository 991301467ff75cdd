//! Awaiting a task costs no more of tokio's cooperative budget than awaiting one of tokio's.

use std::convert::Infallible;

use coremax::{Pool, WorkerLocal};
use tokio::task::coop::has_budget_remaining;
use tower::{Service, ServiceBuilder, ServiceExt};

/// Enough short tasks that the pool expects the next to be short too.
const WARM_UP: usize = 200;

/// How many of a tokio task's 128 units of budget are left. It spends them.
fn budget_left() -> usize {
    let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
    let mut units = 0;
    while has_budget_remaining() {
        if let std::task::Poll::Ready(unit) = tokio::task::coop::poll_proceed(&mut cx) {
            unit.made_progress();
        }
        units += 1;
    }
    units
}

/// Awaits `call` again and again, each time with a whole budget.
async fn assert_costs_one_unit(mut call: impl AsyncFnMut()) {
    for _ in 0..WARM_UP {
        tokio::task::yield_now().await;
        call().await;
        assert!(budget_left() >= 127);
    }
}

#[tokio::test]
async fn a_handle_a_run_and_a_lease_call_each_cost_at_most_one_unit() {
    let pool = Pool::fixed(1);
    assert_costs_one_unit(async || pool.submit(|| ()).await.unwrap()).await;
    assert_costs_one_unit(async || pool.run(|| ()).await.unwrap()).await;
    assert_costs_one_unit(async || coremax::task::spawn_blocking(|| ()).await.unwrap()).await;
    let local = WorkerLocal::builder(|| Ok::<_, ()>(())).reset(|()| true);
    let mut lease = pool.lease(&local.build()).await.unwrap().unwrap();
    assert_costs_one_unit(async || lease.call(|()| ()).await.unwrap()).await;
}

#[tokio::test]
async fn another_executor_can_block_on_a_hundred_tasks_in_one_poll() {
    for _ in 0..20 {
        tokio::task::yield_now().await;
        for _ in 0..100 {
            // With no budget left, this executor would never be woken.
            assert!(has_budget_remaining());
            futures::executor::block_on(coremax::task::spawn_blocking(|| ())).unwrap();
        }
    }
}

#[tokio::test]
async fn an_idle_buffer_sheds_nothing_after_an_await() {
    let echo = tower::service_fn(async |n: usize| Ok::<_, Infallible>(n));
    let mut service = ServiceBuilder::new().load_shed().buffer(1000).service(echo);
    let pool = Pool::fixed(1);
    for n in 0..10 * WARM_UP {
        pool.run(|| ()).await.unwrap();
        assert_eq!(service.ready().await.unwrap().call(n).await.unwrap(), n);
    }
}
