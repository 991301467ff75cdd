//! Limits on memory and threads. The counts are the whole process's, so the tests take turns.

mod support;

use std::alloc::System;
use std::sync::{Mutex, MutexGuard, PoisonError};

use coremax::{CancelOutcome, JoinError, Order, Pool, TaskOptions, WorkerLocal};
use futures::{FutureExt, StreamExt};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
#[cfg(target_os = "linux")]
use support::threads_named;
use support::{HOUR, SOON, finish, occupy, resolve, until, until_eq};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MEGABYTE: isize = 1_000_000;

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn held(region: &Region<'_, System>) -> isize {
    let change = region.change();
    change.bytes_allocated as isize - change.bytes_deallocated as isize
}

#[test]
fn a_queued_task_is_one_small_allocation() {
    const TASKS: usize = 100_000;
    let (_turn, pool) = (take_turn(), Pool::fixed(1));
    let (gate, mut handles) = (occupy(&pool, 1), Vec::with_capacity(TASKS));
    let region = Region::new(ALLOCATOR);
    handles.extend((0..TASKS).map(|n| pool.submit(move || n)));
    assert_eq!(region.change().allocations / TASKS, 1);
    assert!(
        held(&region) <= 228 * TASKS as isize,
        "{} bytes",
        held(&region)
    );
    gate.open();
    finish(&pool);
}

#[test]
fn a_task_allocates_its_own_keys_and_shares_the_options_of_its_view() {
    const TASKS: usize = 100_000;
    let (_turn, pool) = (take_turn(), Pool::fixed(1));
    let view = pool.with(TaskOptions::new().name(String::from("export")).tenant("a"));
    let gate = occupy(&pool, 1);
    let mut region = Region::new(ALLOCATOR);
    (0..TASKS).for_each(|_| drop(view.submit(|| ())));
    assert_eq!(region.change().allocations / TASKS, 1);
    region.reset();
    (0..TASKS).for_each(|_| drop(view.task(|| ()).serial(7).submit()));
    assert_eq!(region.change().allocations / TASKS, 2);
    assert!(
        held(&region) <= 300 * TASKS as isize,
        "{} bytes",
        held(&region)
    );
    gate.open();
    finish(&pool);
}

#[test]
fn p4_cancelled_tasks_and_their_timeouts_hold_nothing() {
    let _turn = take_turn();
    for order in [Order::Fifo, Order::Adaptive] {
        let pool = Pool::builder()
            .core_threads(2)
            .order(order)
            .build()
            .unwrap();
        let (gate, region) = (occupy(&pool, 2), Region::new(ALLOCATOR));
        let submit = || pool.task(|| ()).timeout(HOUR).submit();
        // Each is cancelled between two that stay, which is the worst place for it.
        let (_first, mut previous) = (pool.submit(|| ()), submit());
        for _ in 0..300_000 {
            std::mem::replace(&mut previous, submit()).cancel();
            assert!(held(&region) < MEGABYTE);
        }
        gate.open();
        finish(&pool);
    }
}

#[test]
fn p4_a_million_tasks_cancelled_in_random_order_give_their_memory_back() {
    let (_turn, pool) = (take_turn(), Pool::fixed(1));
    let (gate, region) = (occupy(&pool, 1), Region::new(ALLOCATOR));
    let mut handles = Vec::from_iter((0..1_000_000).map(|_| pool.submit(|| ())));
    fastrand::shuffle(&mut handles);
    assert!(
        handles
            .into_iter()
            .all(|handle| handle.cancel() == CancelOutcome::BeforeStart)
    );
    assert!(held(&region) < MEGABYTE, "{} bytes", held(&region));
    gate.open();
    finish(&pool);
}

#[test]
fn a_stream_of_a_million_rows_runs_in_flat_memory() {
    const ROWS: usize = 1_000_000;
    let (_turn, pool) = (take_turn(), Pool::fixed(1));
    let region = Region::new(ALLOCATOR);
    let mut rows = pool.stream(256, |sender| {
        (0..ROWS).try_for_each(|n| sender.send(Box::new(n)))
    });
    resolve(async {
        for n in 0..ROWS {
            assert_eq!(*rows.next().await.unwrap().unwrap(), n);
            assert!(held(&region) < MEGABYTE);
        }
        assert!(rows.next().await.is_none());
    });
    finish(&pool);
}

#[test]
fn abandoned_waits_and_finished_calls_hold_nothing() {
    let (_turn, pool) = (take_turn(), Pool::fixed(1));
    let local = WorkerLocal::new(|| Ok::<_, JoinError>(()), |_| true);
    let mut lease = resolve(pool.lease(&local)).unwrap().unwrap();
    let (queued, region) = (pool.enqueue(|| ()), Region::new(ALLOCATOR));
    for _ in 0..20_000 {
        assert!(pool.idle().now_or_never().is_none());
        assert!(queued.stopped().now_or_never().is_none());
        resolve(lease.call(|()| ())).unwrap();
    }
    assert!(held(&region) < MEGABYTE / 10, "{} bytes", held(&region));
    drop(lease);
    finish(&pool);
}

#[cfg(target_os = "linux")]
#[test]
fn a_cancelled_timeout_leaves_no_timer_thread() {
    let _turn = take_turn();
    let pool = Pool::builder()
        .name("far")
        .core_threads(0)
        .keep_alive(SOON)
        .build()
        .unwrap();
    let handle = pool.task(|| ()).timeout(HOUR).schedule(HOUR);
    until_eq(|| threads_named("far-timer"), 1);
    handle.cancel();
    until_eq(|| threads_named("far"), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_pool_with_a_far_timer_is_asleep() {
    let _turn = take_turn();
    let pool = Pool::builder()
        .name("idle")
        .core_threads(4)
        .build()
        .unwrap();
    (0..1_000).for_each(|_| pool.submit(|| ()).blocking_join().unwrap());
    pool.schedule(HOUR, || ());
    let is_asleep = |stat: &String| stat.contains("(idle-") && stat.contains(") S ");
    let asleep = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let stats =
            threads.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("stat")).ok());
        stats.filter(is_asleep).count()
    };
    until_eq(asleep, 5);
    // A thread that wakes up goes to sleep again, and the system counts that.
    let sleeps = || -> u64 {
        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let read = threads
            .filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
        let count = |status: String| {
            let (_, rest) = status
                .split_once("\tidle-")?
                .1
                .split_once("\nvoluntary_ctxt_switches:")?;
            rest.split_whitespace().next()?.parse::<u64>().ok()
        };
        read.filter_map(count).sum()
    };
    let before = sleeps();
    Pool::single()
        .schedule(100 * SOON, || ())
        .blocking_join()
        .unwrap();
    // Each thread may have been waiting for a lock, on its way to its long sleep.
    assert!(
        before > 0 && sleeps() <= before + 2 * 5,
        "{before}, then {}",
        sleeps()
    );
    finish(&pool);
}

#[test]
fn a_chain_of_inline_joins_does_the_same_work_at_any_depth() {
    let bytes_per_link = |links: usize| {
        let pool = Pool::fixed(1);
        let inner = pool.clone();
        let region = Region::new(ALLOCATOR);
        let root = pool.submit(move || {
            let link = |previous: coremax::JoinHandle<()>, n: usize| {
                let link = inner.task(|| previous.blocking_join().unwrap());
                link.tenant(n).serial(n).submit()
            };
            (0..links).fold(inner.submit(|| ()), link).blocking_join()
        });
        root.blocking_join().unwrap().unwrap();
        finish(&pool);
        region.change().bytes_allocated / links
    };
    let _turn = take_turn();
    let (shallow, deep) = (bytes_per_link(1_000), bytes_per_link(10_000));
    assert!(deep < 2 * shallow, "{shallow} and {deep} bytes");
}

#[test]
fn ten_thousand_pools_leak_no_thread_and_no_memory() {
    let (_turn, region) = (take_turn(), Region::new(ALLOCATOR));
    for n in 0..10_000 {
        let pool = Pool::builder().name("brief").build().unwrap();
        pool.task(|| ())
            .timeout(HOUR)
            .submit()
            .blocking_join()
            .unwrap();
        if n % 10 == 0 {
            pool.schedule_at_fixed_rate(HOUR, HOUR, |_| ()).start();
        }
    }
    // Under three bytes a pool. The test harness allocates a little meanwhile.
    until(|| held(&region) < 30_000);
    #[cfg(target_os = "linux")]
    until_eq(|| threads_named("brief"), 0);
}

#[test]
fn a_cached_pool_holds_five_thousand_blocked_tasks_and_returns_to_no_threads() {
    let (_turn, pool) = (take_turn(), Pool::cached());
    let gate = occupy(&pool, 5_000);
    assert_eq!(pool.metrics().threads(), 5_000);
    gate.open();
    pool.set_keep_alive(SOON);
    until_eq(|| pool.metrics().threads(), 0);
    #[cfg(target_os = "linux")]
    until_eq(|| threads_named("coremax"), 0);
    assert_eq!(finish(&pool).succeeded(), 5_000);
}

#[test]
fn past_max_threads_the_refusal_is_immediate() {
    use coremax::{MAX_THREADS, Queue, RejectReason, RejectionPolicy};
    let _turn = take_turn();
    let pool = Pool::builder()
        .core_threads(0)
        .max_threads(MAX_THREADS - 1)
        .queue(Queue::Rendezvous);
    let pool = pool.rejection(RejectionPolicy::NewThread).build().unwrap();
    // Permits stand in for the workers, since not every machine can start that many.
    let reserve = |_| futures::executor::block_on(pool.reserve()).unwrap();
    let _permits = Vec::from_iter((1..MAX_THREADS).map(reserve));
    let gate = occupy(&pool, 1);
    assert_eq!(
        pool.execute(|| ()).unwrap_err().reason(),
        RejectReason::Full
    );
    gate.open();
    finish(&pool);
}
