//! `Batcher`. The recipes of the manual are doctests, and `tests/service.rs` has one behind HTTP.

use std::convert::Infallible;
use std::fmt::Debug;
use std::thread;
use std::time::Duration;

use coremax::{
    BatchError, Batcher, BatcherBuilder, JoinError, JoinErrorKind, Pool, RejectReason, TaskOptions,
};
use tokio::runtime::Runtime;

use crate::support::*;

/// An item that holds its batch at the gate.
const BLOCK: u32 = 0;
const FAIL: u32 = 1_000_001;
const PANIC: u32 = 1_000_002;
/// An item that gets no output.
const SKIP: u32 = 1_000_003;

type Doubler = Batcher<u32, u32, &'static str>;

/// A function that doubles its items, and what it has been given.
#[derive(Default)]
struct Probe {
    gate: Gate,
    batches: Journal<Vec<u32>>,
}

impl Probe {
    fn on(&self, pool: &Pool) -> BatcherBuilder<u32, u32, &'static str> {
        let (wait, batches) = (self.gate.wait(), self.batches.clone());
        pool.batcher(move |items: Vec<u32>| {
            batches.push(items.clone());
            if items.contains(&BLOCK) {
                wait();
            }
            assert!(!items.contains(&PANIC), "a bad item");
            if items.contains(&FAIL) {
                return Err("the disk is full");
            }
            let kept = items.iter().filter(|item| **item != SKIP);
            Ok(kept.map(|item| 2 * item).collect())
        })
    }

    /// Builds the batcher, and has its first batch wait at the gate.
    fn blocked(&self, builder: BatcherBuilder<u32, u32, &'static str>) -> Doubler {
        let batcher = builder.build().unwrap();
        drop(batcher.enqueue(BLOCK));
        self.gate.await_arrivals(1);
        batcher
    }

    /// The batches after the first.
    fn later_batches(&self) -> Vec<Vec<u32>> {
        self.batches.entries().split_off(1)
    }
}

#[track_caller]
fn join_error<O: Debug, E: Debug>(outcome: Result<O, BatchError<E>>) -> JoinError {
    match outcome {
        Err(BatchError::Join(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn refusal<O: Debug, E: Debug>(outcome: Result<O, BatchError<E>>) -> RejectReason {
    join_error(outcome).rejected().unwrap().reason()
}

#[test]
fn a_batch_takes_what_has_piled_up_in_order() {
    let (pool, probe) = (Pool::fixed(4), Probe::default());
    let batcher = probe.blocked(probe.on(&pool).max_items(3));
    let calls = Vec::from_iter((1..=5).map(|item| pending(batcher.run(item))));
    assert_eq!(batcher.waiting(), 5);
    probe.gate.open();
    let outputs = Vec::from_iter(calls.into_iter().map(|call| woken(call).unwrap()));
    assert_eq!(outputs, [2, 4, 6, 8, 10]);
    assert_eq!(probe.later_batches(), [vec![1, 2, 3], vec![4, 5]]);
    assert_eq!(finish(&pool).succeeded(), 3);
}

#[cfg(target_os = "linux")]
#[test]
fn a_lone_caller_waits_for_no_timer() {
    let (builder, probe) = (
        Pool::builder()
            .name("lone")
            .max_threads(1)
            .warn_when_stalled(std::time::Duration::MAX),
        Probe::default(),
    );
    let batcher = probe.on(&builder.build().unwrap()).build().unwrap();
    for item in 1..=100 {
        assert_eq!(resolve(batcher.run(item)).unwrap(), 2 * item);
    }
    assert_eq!(threads_named("lone-timer"), 0);
}

#[test]
fn p18_an_item_whose_caller_has_left_runs_only_if_it_was_enqueued() {
    let (pool, probe) = (Pool::fixed(1), Probe::default());
    let batcher = probe.blocked(probe.on(&pool));
    drop(batcher.run(1));
    drop(pending(batcher.run(2)));
    drop(pending(batcher.try_run(3)));
    drop(batcher.enqueue(4));
    assert_eq!(batcher.waiting(), 1);
    probe.gate.open();
    finish(&pool);
    assert_eq!(probe.later_batches(), [[4]]);
}

#[test]
fn an_error_a_panic_or_a_missing_output_fails_one_batch() {
    for bad in [FAIL, PANIC, SKIP] {
        let (pool, probe) = (Pool::fixed(1), Probe::default());
        let batcher = probe.blocked(probe.on(&pool).max_items(2));
        let [first, second, later] = [1, bad, 3].map(|item| batcher.enqueue(item));
        probe.gate.open();
        for outcome in [first, second].map(resolve) {
            let message = outcome.as_ref().unwrap_err().to_string();
            match bad {
                FAIL => assert_eq!(message, "the batch failed: the disk is full"),
                PANIC => assert!(message.contains("a bad item"), "{message}"),
                _ => assert!(message.contains("1 outputs for 2 items"), "{message}"),
            }
            assert!(bad == FAIL || join_error(outcome).is_panic());
        }
        assert_eq!(resolve(later).unwrap(), 6);
        let panics = finish(&pool).failed(JoinErrorKind::Panicked);
        assert_eq!(panics, u64::from(bad != FAIL));
        assert_eq!(probe.later_batches(), [vec![1, bad], vec![3]]);
    }
}

#[test]
fn an_items_timeout_neither_ends_its_batch_nor_waits_for_it() {
    let (pool, probe) = (Pool::fixed(1), Probe::default());
    let view = pool.with(TaskOptions::new().timeout(10 * SOON));
    let batcher = probe.on(&view).build().unwrap();
    // On a slow machine an item can time out before its batch begins.
    while !join_error(resolve(batcher.run(BLOCK))).started() {}
    let waiting = join_error(resolve(batcher.run(1)));
    assert!(waiting.kind() == JoinErrorKind::TimedOut && !waiting.started());
    drop(batcher.enqueue(2));
    until_eq(|| batcher.waiting(), 0);
    probe.gate.open();
    assert_eq!(finish(&pool).failed(JoinErrorKind::TimedOut), 0);
    assert_eq!(probe.batches.entries(), [[BLOCK]]);
}

#[test]
fn the_pools_limit_on_the_wait_spares_enqueued_and_running_items() {
    for limit in [SOON, Duration::ZERO] {
        let pool = Pool::builder().max_threads(1).max_queue_wait(limit);
        let (pool, probe) = (pool.build().unwrap(), Probe::default());
        let batcher = probe.blocked(probe.on(&pool));
        let kept = batcher.enqueue(1);
        let late = join_error(resolve(batcher.run(2)));
        assert_eq!(late.kind(), JoinErrorKind::TimedOut);
        probe.gate.open();
        assert_eq!(resolve(kept).unwrap(), 2);
    }
}

#[test]
fn a_full_batcher_refuses_or_serves_its_callers_in_order_up_to_a_limit() {
    let pool = Pool::builder().max_threads(1).max_waiters(3).build();
    let (pool, probe) = (pool.unwrap(), Probe::default());
    let batcher = probe.blocked(probe.on(&pool).capacity(2));
    let placed = [1, 2].map(|item| pending(batcher.try_run(item)));
    assert_eq!(refusal(resolve(batcher.try_run(9))), RejectReason::Full);
    let waiting = [3, 4].map(|item| pending(batcher.run(item)));
    drop(batcher.enqueue(5));
    assert_eq!(refusal(resolve(batcher.enqueue(9))), RejectReason::Full);
    assert_eq!(refusal(resolve(batcher.run(9))), RejectReason::Full);
    assert_eq!(batcher.waiting(), 2);
    probe.gate.open();
    assert_eq!(placed.map(|call| woken(call).unwrap()), [2, 4]);
    assert_eq!(waiting.map(|call| woken(call).unwrap()), [6, 8]);
    assert_eq!(finish(&pool).failed(JoinErrorKind::Rejected), 3);
    assert_eq!(probe.later_batches(), [vec![1, 2], vec![3, 4], vec![5]]);
}

#[test]
fn callers_that_come_and_go_leave_no_memory_behind() {
    let (pool, probe) = (Pool::fixed(1), Probe::default());
    let batcher = probe.blocked(probe.on(&pool.with(TaskOptions::new().timeout(HOUR))));
    let _oldest = pending(batcher.run(1));
    let come_and_go = || (0..10_000).for_each(|_| drop(pending(batcher.run(2))));
    let used = allocation_counter::measure(come_and_go);
    assert!(used.bytes_max < 20_000, "{used:?}");
    probe.gate.open();
}

#[test]
fn p18_shutdown_finishes_the_items_and_refuses_those_that_only_wait_for_a_place() {
    for drains in [false, true] {
        let pool = Pool::builder().max_threads(1).drain_on_shutdown(drains);
        let (pool, probe) = (pool.build().unwrap(), Probe::default());
        let batcher = probe.blocked(probe.on(&pool).capacity(1));
        let [placed, waiting] = [1, 2].map(|item| pending(batcher.run(item)));
        drop(batcher.enqueue(3));
        let inner = batcher.clone();
        pool.enqueue(move || drop(inner.enqueue(4)));
        pool.shutdown();
        assert_eq!(refusal(resolve(batcher.enqueue(9))), RejectReason::Shutdown);
        assert_eq!(waiting.is_woken(), !drains);
        probe.gate.open();
        finish(&pool);
        assert_eq!(woken(placed).unwrap(), 2);
        assert_eq!(woken(waiting).is_ok(), drains);
        let expected: &[u32] = if drains { &[1, 2, 3, 4] } else { &[1, 3, 4] };
        assert_eq!(probe.later_batches().concat(), expected);
    }
}

#[test]
fn a_batcher_that_is_built_after_the_shutdown_refuses_its_items() {
    let (pool, probe) = (Pool::fixed(1), Probe::default());
    pool.shutdown();
    let batcher = probe.on(&pool).build().unwrap();
    assert_eq!(refusal(resolve(batcher.run(1))), RejectReason::Shutdown);
}

#[test]
fn p18_stopping_the_pool_resolves_every_caller() {
    let stops: [fn(&Pool) -> Vec<coremax::Unstarted>; 2] = [Pool::shutdown_now, |pool| {
        resolve(pool.shutdown_timeout(SOON));
        Vec::new()
    }];
    for stop in stops {
        let (pool, probe) = (Pool::fixed(1), Probe::default());
        let batcher = probe.on(&pool).concurrency(2).build().unwrap();
        let running = pending(batcher.run(BLOCK));
        probe.gate.await_arrivals(1);
        let queued = pending(batcher.enqueue(1));
        let _still_held = stop(&pool);
        let errors = [join_error(woken(running)), join_error(woken(queued))];
        assert_eq!(
            errors.map(|error| (error.kind(), error.started())),
            [true, false].map(|started| (JoinErrorKind::Shutdown, started))
        );
        probe.gate.open();
    }
}

#[test]
fn items_fail_as_their_batch_does_if_no_thread_can_start() {
    let (outage, probe) = (Outage::default(), Probe::default());
    let pool = outage.affect(Pool::builder().max_threads(1)).build();
    let batcher = probe.on(&pool.unwrap()).build().unwrap();
    outage.set(true);
    assert_eq!(refusal(resolve(batcher.run(1))), RejectReason::SpawnFailed);
    outage.set(false);
    assert_eq!(resolve(batcher.run(2)).unwrap(), 4);
}

#[test]
fn a_batcher_that_is_never_empty_lets_other_tasks_run() {
    let (pool, probe) = (Pool::fixed(1), Probe::default());
    let batcher = probe.blocked(probe.on(&pool).max_items(1));
    (1..=100).for_each(|item| drop(batcher.enqueue(item)));
    let other = pool.submit(move || batcher.waiting());
    probe.gate.open();
    assert_eq!(join(other).unwrap(), 100);
}

#[test]
fn no_more_batches_run_at_once_than_the_concurrency() {
    let (pool, probe) = (Pool::fixed(8), Probe::default());
    let batcher = probe.on(&pool).max_items(1).concurrency(3).build().unwrap();
    let calls = [BLOCK; 5].map(|item| batcher.enqueue(item));
    probe.gate.await_arrivals(3);
    until_eq(|| (pool.metrics().active(), batcher.waiting()), (3, 2));
    probe.gate.open();
    assert_eq!(calls.map(|call| resolve(call).unwrap()), [0; 5]);
}

#[test]
fn p18_racing_callers_each_get_their_own_output_once() {
    let (pool, probe) = (Pool::fixed(3), Probe::default());
    let batcher = probe.on(&pool).capacity(4).concurrency(2).build().unwrap();
    let call_many = |items: std::ops::Range<u32>| {
        items.for_each(|item| assert_eq!(resolve(batcher.run(item)).unwrap(), 2 * item));
    };
    thread::scope(|scope| {
        for caller in 0..8 {
            scope.spawn(move || call_many(200 * caller + 1..200 * caller + 201));
        }
    });
    let mut items = probe.batches.entries().concat();
    items.sort();
    assert_eq!(items, Vec::from_iter(1..=1_600));
}

#[test]
fn a_runtime_waits_neither_for_run_nor_for_an_item_that_has_timed_out() {
    let (pool, probe) = (Pool::fixed(1), Probe::default());
    let view = pool.with(TaskOptions::new().timeout(SOON));
    let [plain, limited] = [&pool, &view].map(|pool| probe.on(pool).build().unwrap());
    let runtime = Runtime::new().unwrap();
    let entered = runtime.enter();
    let _running = pending(plain.run(BLOCK));
    probe.gate.await_arrivals(1);
    drop(limited.enqueue(1));
    drop(entered);
    let dropper = thread::spawn(move || drop(runtime));
    until(|| dropper.is_finished());
}

#[test]
fn an_enqueued_item_that_is_lost_unheard_is_logged() {
    let (logs, pool, probe) = (Logs::default(), Pool::fixed(1), Probe::default());
    let _guard = logs.install();
    let batcher = probe.blocked(probe.on(&pool));
    drop(batcher.enqueue(1));
    pool.shutdown_now();
    assert_eq!(logs.lines_with("ended without running").len(), 1);
}

#[test]
fn p3_an_item_or_an_output_whose_destructor_panics_harms_no_other() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let busy = pool.submit(gate.wait());
    let batcher = pool.batcher(Ok::<Vec<OnDrop>, Infallible>).build().unwrap();
    drop(pending(batcher.run(bomb())));
    drop(batcher.enqueue(bomb()));
    let last = batcher.enqueue(OnDrop::new(|| ()));
    gate.open();
    join(busy).unwrap();
    assert!(resolve(last).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_waits_for_a_batch() {
    let slowly = |items: Vec<()>| Ok::<_, Infallible>((thread::sleep(SOON), items).1);
    let batcher = Pool::fixed(1).batcher(slowly).max_items(1).build().unwrap();
    let calls = futures::future::try_join_all([(); 3].map(|()| batcher.run(())));
    tokio::time::timeout(SOON, calls).await.unwrap().unwrap();
}

#[test]
fn a_zero_is_an_error_that_names_its_setting() {
    let builder = || Probe::default().on(&Pool::fixed(1));
    for (name, builder) in [
        ("max_items", builder().max_items(0)),
        ("capacity", builder().capacity(0)),
        ("concurrency", builder().concurrency(0)),
    ] {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(name) && message.contains("at least 1"));
    }
}

#[test]
fn a_pool_with_no_place_to_wait_loses_no_accepted_item() {
    let (pool, probe) = (
        bounded(1, 0).max_waiters(0).build().unwrap(),
        Probe::default(),
    );
    let batcher = probe.blocked(probe.on(&pool).max_items(7));
    let items = Vec::from_iter((1..=100).map(|item| batcher.enqueue(item)));
    probe.gate.open();
    assert_eq!(
        resolve(futures::future::try_join_all(items)).unwrap().len(),
        100
    );
}

#[test]
fn a_queue_limit_of_zero_holds_while_other_tasks_have_the_workers() {
    let (pool, probe) = (Pool::fixed(1), Probe::default());
    let view = pool.with(TaskOptions::new().max_queue_wait(Duration::ZERO));
    let (batcher, _busy) = (probe.on(&view).build().unwrap(), occupy(&pool, 1));
    let error = resolve(batcher.run(1)).unwrap_err();
    assert!(matches!(error, BatchError::Join(error) if error.kind() == JoinErrorKind::TimedOut));
}

#[test]
fn a_stuck_batch_is_logged_with_the_items_behind_it() {
    let logs = Logs::default();
    let _subscriber = logs.install();
    let pool = Pool::builder().max_threads(4).warn_when_stalled(SOON);
    let (pool, probe) = (pool.build().unwrap(), Probe::default());
    let batcher = probe.blocked(probe.on(&pool));
    drop(batcher.enqueue(1));
    until(|| !logs.lines_with(&format!("  1 from {}", file!())).is_empty());
    (2..1_000).for_each(|item| drop(batcher.enqueue(item)));
    assert_eq!(pool.dump().waiting()[0].count(), 999);
    probe.gate.open();
}
