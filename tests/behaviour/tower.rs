//! `BlockingService` under tower's layers, and in axum.

use std::convert::Infallible;
use std::num::ParseIntError;

use axum::body::Body;
use axum::error_handling::HandleError;
use axum::http::{Request, StatusCode};
use coremax::tower::{BlockingService, BoxError};
use coremax::{JoinError, JoinErrorKind, Pool, Rejected};
use tokio_test::{assert_pending, assert_ready_ok, task};
use tower::load_shed::error::Overloaded;
use tower::timeout::error::Elapsed;
use tower::{Service, ServiceBuilder, ServiceExt};

use crate::support::{SOON, bounded, finish, occupy, thread_name, until};

fn parse(text: &'static str) -> Result<u32, ParseIntError> {
    assert_ne!(text, "panic");
    text.parse()
}

#[tokio::test]
async fn errors_keep_their_types() {
    let pool = Pool::fixed(1);
    let call = |text| BlockingService::new(&pool, parse).oneshot(text);
    assert_eq!(call("7").await.unwrap(), 7);
    assert!(call("x").await.unwrap_err().is::<ParseIntError>());
    assert!(
        call("panic")
            .await
            .unwrap_err()
            .downcast::<JoinError>()
            .unwrap()
            .is_panic()
    );
    pool.shutdown();
    assert!(call("7").await.unwrap_err().is::<Rejected>());
}

#[test]
fn readiness_holds_room_until_the_service_is_dropped() {
    let pool = bounded(1, 0).build().unwrap();
    let mut first = BlockingService::new(&pool, parse);
    let mut second = first.clone();
    assert_ready_ok!(task::spawn(first.ready()).poll());
    let mut ready = task::spawn(second.ready());
    assert_pending!(ready.poll());
    drop(first);
    assert!(ready.is_woken());
    assert_ready_ok!(ready.poll());
}

#[tokio::test]
async fn load_shed_sheds_only_while_the_pool_is_full() {
    let pool = bounded(1, 0).build().unwrap();
    let service = ServiceBuilder::new()
        .load_shed()
        .service(BlockingService::new(&pool, parse));
    let gate = occupy(&pool, 1);
    assert!(
        service
            .clone()
            .oneshot("1")
            .await
            .unwrap_err()
            .is::<Overloaded>()
    );
    gate.open();
    until(|| {
        pool.metrics().completed() == 1
            && pool
                .try_submit(|| ())
                .is_ok_and(|probe| probe.blocking_join().is_ok())
    });
    for _ in 0..300 {
        assert_eq!(service.clone().oneshot("1").await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_timeout_cancels_the_queued_call() {
    let pool = Pool::fixed(1);
    let gate = occupy(&pool, 1);
    let service = ServiceBuilder::new()
        .timeout(SOON)
        .service(BlockingService::new(&pool, parse));
    assert!(service.oneshot("1").await.unwrap_err().is::<Elapsed>());
    gate.open();
    let metrics = finish(&pool);
    assert_eq!(
        (
            metrics.failed(JoinErrorKind::Cancelled),
            metrics.completed()
        ),
        (1, 1)
    );
}

#[tokio::test]
async fn a_buffer_feeds_a_small_pool_with_no_refusal() {
    let pool = bounded(1, 1).build().unwrap();
    let mut service = ServiceBuilder::new()
        .buffer(64)
        .service(BlockingService::new(&pool, parse));
    let mut calls = Vec::new();
    for _ in 0..50 {
        calls.push(service.ready().await.unwrap().call("2"));
    }
    assert_eq!(futures::future::try_join_all(calls).await.unwrap(), [2; 50]);
}

#[tokio::test]
async fn it_serves_an_axum_route() {
    let pool = Pool::fixed(1);
    let handler =
        BlockingService::new(&pool, |_: Request<Body>| Ok::<_, Infallible>(thread_name()));
    let route = HandleError::new(handler, async |_: BoxError| StatusCode::SERVICE_UNAVAILABLE);
    let app = axum::Router::new().route_service("/", route);
    let get = async || {
        app.clone()
            .oneshot(Request::new(Body::empty()))
            .await
            .unwrap()
    };
    assert_eq!(
        axum::body::to_bytes(get().await.into_body(), 64)
            .await
            .unwrap(),
        "coremax-1"
    );
    pool.shutdown();
    assert_eq!(get().await.status(), StatusCode::SERVICE_UNAVAILABLE);
}

#[tokio::test]
async fn a_buffer_outlives_a_call_that_may_not_wait() {
    let reports = crate::support::Counter::default();
    let count = reports.calls();
    let pool = bounded(1, 0)
        .max_waiters(0)
        .on_reject(move |_| count())
        .build()
        .unwrap();
    let service = ServiceBuilder::new()
        .buffer(4)
        .service(BlockingService::new(&pool, parse));
    let all_the_room = pool.reserve().await.unwrap();
    assert!(
        service
            .clone()
            .oneshot("1")
            .await
            .unwrap_err()
            .is::<Rejected>()
    );
    drop(all_the_room);
    assert_eq!(service.oneshot("2").await.unwrap(), 2);
    assert_eq!(
        (finish(&pool).failed(JoinErrorKind::Rejected), reports.get()),
        (1, 1)
    );
}

#[tokio::test]
async fn a_draining_pool_does_not_wait_for_an_idle_service() {
    let pool = bounded(1, 2).drain_on_shutdown(true).build().unwrap();
    let mut services = [(); 2].map(|()| BlockingService::new(&pool, |()| Ok::<_, Infallible>(())));
    let gate = occupy(&pool, 1);
    for service in &mut services {
        service.ready().await.unwrap();
    }
    pool.shutdown();
    // A request that comes while the pool still drains is served.
    let response = services[0].call(());
    gate.open();
    response.await.unwrap();
    until(|| pool.is_terminated());
    assert!(services[1].call(()).await.is_err());
}

#[tokio::test]
async fn a_timeout_covers_the_wait_for_room_through_a_buffer() {
    let pool = bounded(1, 0).build().unwrap();
    let _gate = occupy(&pool, 1);
    let service = BlockingService::new(&pool, |()| Ok::<_, Infallible>(()));
    let service = ServiceBuilder::new()
        .timeout(SOON)
        .buffer(8)
        .service(service);
    assert!(service.oneshot(()).await.unwrap_err().is::<Elapsed>());
}
