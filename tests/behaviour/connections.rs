//! The options of a `WorkerLocal`. `examples/postgres` tests them against a real server.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use coremax::{JoinErrorKind, Pool, RejectionPolicy, WorkerLocal, WorkerLocalBuilder, cancellable};
use rusqlite::Connection;

use crate::support::*;

type Numbered = WorkerLocal<(usize, OnDrop), &'static str>;

/// Values that are numbered from 1, and a count of their drops.
fn numbered() -> (WorkerLocalBuilder<(usize, OnDrop), &'static str>, Counter) {
    let (builds, drops) = (Counter::default(), Counter::default());
    let counted = drops.clone();
    (
        WorkerLocal::builder(move || Ok((builds.add(), counted.drops()))).reset(|_| false),
        drops,
    )
}

fn number(local: &Numbered) -> usize {
    local.with(|value| Ok(value.0)).unwrap()
}

fn number_on(pool: &Pool, local: &Numbered) -> usize {
    let local = local.clone();
    join(pool.submit(move || number(&local))).unwrap()
}

fn pools(threads: usize) -> impl Iterator<Item = Pool> {
    let pools = [
        Pool::builder().max_threads(threads).build(),
        bounded(1, 8).max_threads(threads).build(),
        #[cfg(feature = "rayon")]
        Pool::builder().max_threads(threads).build_work_stealing(),
    ];
    pools.into_iter().map(Result::unwrap)
}

#[test]
fn a_value_that_fails_its_check_is_replaced_unnoticed() {
    let local = numbered().0.check(Duration::ZERO, |value| match value.0 {
        1 => false,
        2 => panic!("boom"),
        _ => true,
    });
    let local = local.build();
    assert_eq!([(); 4].map(|()| number(&local)), [1, 2, 3, 3]);

    let local = numbered().0.check(HOUR, |_| false).build();
    assert_eq!([(); 2].map(|()| number(&local)), [1, 1]);
}

#[test]
fn reset_decides_after_an_error_and_only_then() {
    let resets = Counter::default();
    let counted = resets.clone();
    let local = numbered().0.reset(move |_| match counted.add() {
        1 => true,
        2 => false,
        _ => panic!("boom"),
    });
    let local = local.build();
    let after_error = |()| (local.with(|_| Err::<(), _>("query")), number(&local)).1;
    assert_eq!([(); 3].map(after_error), [1, 2, 3]);
    assert_eq!(resets.get(), 3);
}

#[test]
fn reset_keeps_the_value_of_a_dropped_lease_but_not_after_a_panic() {
    let (pool, local) = (Pool::fixed(1), numbered().0.reset(|_| true).build());
    let lease = || resolve(pool.lease(&local)).unwrap().unwrap();
    resolve(lease().call(|_| ())).unwrap();
    assert_eq!(number_on(&pool, &local), 1);
    resolve(lease().call::<()>(|_| panic!("boom"))).unwrap_err();
    assert_eq!(number_on(&pool, &local), 2);
}

#[test]
fn a_value_that_no_closure_has_touched_is_kept() {
    let (pool, (local, drops)) = (Pool::fixed(1), numbered());
    let local = local.reset(|_| false).build();
    for _ in 0..200 {
        // One lease is dropped at some point on its way, and the other once it has the value.
        drop(tokio_test::task::spawn(pool.lease(&local)).poll());
        drop(resolve(pool.lease(&local)));
    }
    assert_eq!((number_on(&pool, &local), drops.get()), (1, 0));
}

#[test]
fn no_use_begins_on_a_value_past_its_age() {
    for (age, expected) in [(Duration::ZERO, [1, 2]), (Duration::MAX, [1, 1])] {
        let local = numbered().0.max_age(age).build();
        assert_eq!([(); 2].map(|()| number(&local)), expected);
    }
}

#[test]
fn an_interrupt_repeats_on_a_thread_of_its_own_until_the_use_ends() {
    for policy in [RejectionPolicy::Abort, RejectionPolicy::NewThread] {
        let (calls, gate) = (Journal::default(), Gate::default());
        let noted = calls.clone();
        let local = numbered().0.interrupt(move |_| {
            let noted = noted.clone();
            move || noted.push(thread_name())
        });
        let (local, pool) = (
            local.build(),
            bounded(1, 0).rejection(policy).build().unwrap(),
        );
        let _other = (policy == RejectionPolicy::NewThread).then(|| occupy(&pool, 1));
        let (own, wait) = (local.clone(), gate.wait());
        let handle = pool.submit(move || own.with(|value| Ok((wait(), value.0))));
        gate.await_arrivals(1);
        handle.cancel();
        until(|| calls.entries().len() >= 2);
        gate.open();
        resolve(handle.stopped());
        let at_the_end = calls.entries();
        // The interrupted value went to `reset`, which dropped it.
        assert_eq!(number_on(&pool, &local), 2);
        assert_eq!(calls.entries(), at_the_end);
        assert_eq!(at_the_end[0], "coremax-interrupt");
    }
}

#[test]
fn a_use_does_not_end_while_its_interrupt_is_under_way() {
    let (in_use, in_interrupt, order) = (Gate::default(), Gate::default(), Journal::default());
    let (wait, noted) = (in_interrupt.wait(), order.clone());
    let local = numbered().0.interrupt(move |_| {
        let (wait, noted) = (wait.clone(), noted.clone());
        move || (wait(), noted.push("interrupt")).1
    });
    let (local, pool, wait) = (local.build(), Pool::fixed(1), in_use.wait());
    let first = pool.submit(move || local.with(|value| Ok((wait(), value.0))));
    let next = pool.submit(order.note("next"));
    in_use.await_arrivals(1);
    first.cancel();
    in_interrupt.await_arrivals(1);
    in_use.open();
    let next = next.blocking_join_timeout(SOON).unwrap_err();
    in_interrupt.open();
    join(next).unwrap();
    assert_eq!(order.entries(), ["interrupt", "next"]);
}

#[test]
fn dropping_a_lease_interrupts_sqlite_and_rolls_back() {
    const ENDLESS: &str =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n";
    let db = WorkerLocal::builder(Connection::open_in_memory)
        .reset(|db| db.is_autocommit() || db.execute_batch("ROLLBACK").is_ok())
        .interrupt(|db| {
            let handle = db.get_interrupt_handle();
            move || handle.interrupt()
        });
    let (pool, db, (begin, begun)) = (Pool::fixed(1), db.build(), mpsc::channel());
    let mut lease = resolve(pool.lease(&db)).unwrap().unwrap();
    drop(pending(lease.call(move |db| {
        db.execute_batch("CREATE TABLE t (n); BEGIN; INSERT INTO t VALUES (1)")?;
        begin.send(()).unwrap();
        db.execute_batch(ENDLESS)
    })));
    begun.recv().unwrap();
    drop(lease);
    let count = move || db.with(|db| db.query_row("SELECT count(*) FROM t", [], |row| row.get(0)));
    assert_eq!(join(pool.submit(count)).unwrap(), Ok(0));
}

#[test]
fn uses_share_their_attempts_while_the_server_is_down() {
    const WORKERS: usize = 32;
    let (attempts, is_up) = (Counter::default(), Arc::new(AtomicBool::new(false)));
    let (counted, server) = (attempts.clone(), Arc::clone(&is_up));
    let local = WorkerLocal::builder(move || {
        (counted.add(), server.load(SeqCst))
            .1
            .then_some(())
            .ok_or("down")
    });
    let (local, pool, start) = (
        local.reset(|_| true).retry_for(HOUR).build(),
        Pool::fixed(WORKERS),
        Instant::now(),
    );
    let task = move || local.with(|()| Ok(()));
    let mut handles = vec![pool.submit(task.clone())];
    until(|| attempts.get() >= 2);
    handles.extend((1..200).map(|_| pool.submit(task.clone())));
    until(|| attempts.get() >= 5);
    // The shared pauses before the fifth attempt add up to this. Each worker's own would be none.
    assert!(start.elapsed() >= Duration::from_millis(10 + 20 + 40 + 80));
    is_up.store(true, SeqCst);
    handles
        .into_iter()
        .for_each(|handle| join(handle).unwrap().unwrap());
}

#[test]
fn retries_end_with_the_last_error_at_their_limit_or_at_a_cancel() {
    let failing = |limit, attempts: &Counter| {
        let attempts = attempts.clone();
        WorkerLocal::<(), _>::builder(move || Err(attempts.add()))
            .retry_for(limit)
            .reset(|_| true)
            .build()
    };
    let attempts = Counter::default();
    assert_eq!(
        failing(10 * SOON, &attempts).with(|()| Ok(())),
        Err(attempts.get())
    );

    let (pool, attempts) = (Pool::fixed(1), Counter::default());
    let local = failing(HOUR, &attempts);
    let handle = pool.submit(move || local.with(|()| Ok(())));
    until(|| attempts.get() >= 2);
    handle.cancel();
    resolve(handle.stopped());
}

#[test]
fn warm_up_builds_a_value_on_every_worker_and_clear_drops_them_all() {
    for pool in pools(3) {
        let (local, drops) = numbered();
        let local = local.build();
        for round in 1..=3 {
            resolve(local.warm_up(&pool)).unwrap().unwrap();
            assert_eq!(
                (pool.metrics().threads(), drops.get()),
                (3, 3 * (round - 1))
            );
            resolve(local.clear());
            assert_eq!(drops.get(), 3 * round);
        }
        resolve(local.warm_up(&pool)).unwrap().unwrap();
        drop(local);
        until_eq(|| drops.get(), 12);
        assert_eq!(finish(&pool).submitted(), 0);
    }
}

#[test]
fn warm_up_holds_no_worker_while_another_is_busy() {
    let (pool, local) = (Pool::fixed(2), numbered().0.build());
    let gate = occupy(&pool, 1);
    let warm_up = pending(local.warm_up(&pool));
    assert_eq!(number_on(&pool, &local), 1);
    gate.open();
    resolve(warm_up).unwrap().unwrap();
}

#[test]
fn warm_up_gives_an_error_a_panic_or_a_refusal() {
    let (pool, outage) = (Pool::fixed(2), Outage::default());
    let failing = WorkerLocal::<(), _>::new(|| Err("wrong password"), |_| true);
    assert_eq!(
        resolve(failing.warm_up(&pool)).unwrap(),
        Err("wrong password")
    );
    let panicking = WorkerLocal::<(), ()>::new(|| panic!("boom"), |_| true);
    assert_eq!(
        kind(resolve(panicking.warm_up(&pool))),
        JoinErrorKind::Panicked
    );
    finish(&pool);
    assert_eq!(
        kind(resolve(failing.warm_up(&pool))),
        JoinErrorKind::Shutdown
    );
    outage.set(true);
    let pool = outage.affect(Pool::builder()).build().unwrap();
    assert_eq!(
        kind(resolve(failing.warm_up(&pool))),
        JoinErrorKind::Rejected
    );
}

#[test]
fn clear_waits_for_a_value_in_use_but_not_for_other_threads() {
    let (pool, (local, drops)) = (Pool::fixed(1), numbered());
    let local = local.build();
    let lease = resolve(pool.lease(&local)).unwrap().unwrap();
    assert_eq!(number(&local), 2);
    let clear = std::thread::scope(|scope| scope.spawn(|| local.clear()).join().unwrap());
    let clear = pending(clear);
    resolve(lease.finish()).unwrap();
    woken(clear);
    assert_eq!((drops.get(), number(&local), drops.get()), (1, 3, 2));
}

#[tokio::test]
async fn a_task_can_wait_for_clear_after_it_has_used_the_value() {
    let (pool, (local, drops)) = (Pool::fixed(1), numbered());
    let local = local.build();
    let use_and_clear = move || (number(&local), resolve(local.clear()), drops.get());
    assert_eq!(pool.run(use_and_clear).await.unwrap(), (1, (), 1));
}

#[test]
fn a_full_pool_refuses_try_lease_and_try_stream() {
    let (pool, local) = (bounded(1, 0).build().unwrap(), numbered().0.build());
    let first_item = || {
        let stream = pool.try_stream(1, |sender| sender.send(7));
        resolve(futures::StreamExt::collect::<Vec<_>>(stream)).remove(0)
    };
    let lease = resolve(pool.try_lease(&local)).unwrap().unwrap();
    assert_eq!(
        kind(resolve(pool.try_lease(&local))),
        JoinErrorKind::Rejected
    );
    assert_eq!(kind(first_item()), JoinErrorKind::Rejected);
    resolve(lease.finish()).unwrap();
    assert_eq!(first_item().unwrap(), 7);
}

#[test]
fn a_consumer_that_takes_nothing_times_the_stream_out() {
    for buffer in [0, 1, 16] {
        let pool = Pool::fixed(1);
        let mut stream = pool.stream(buffer, |sender| {
            (0..).try_for_each(|n| sender.send_timeout(n, SOON))
        });
        let first = resolve(futures::StreamExt::next(&mut stream));
        resolve(pool.idle());
        let mut items = Vec::from_iter(first);
        items.extend(resolve(futures::StreamExt::collect::<Vec<_>>(stream)));
        assert_eq!(kind(items.pop().unwrap()), JoinErrorKind::TimedOut);
        assert!(items.len() <= buffer + 1 && items.iter().all(Result::is_ok));
    }
}

#[test]
fn a_task_that_awaits_its_token_ends_on_a_cancel() {
    let (pool, (report, reported)) = (Pool::fixed(1), mpsc::channel());
    let handle = pool.submit(cancellable(move |token| {
        let cancelled = pending(token.cancelled());
        report.send(()).unwrap();
        woken(cancelled);
        resolve(token.cancelled());
        report.send(()).unwrap();
    }));
    reported.recv().unwrap();
    handle.cancel();
    reported.recv().unwrap();
    let unused = join(pool.submit(cancellable(|token| token.cancelled()))).unwrap();
    drop(pending(unused));
}

#[test]
fn a_worker_that_is_dropping_a_value_misses_no_task_and_delays_none() {
    for threads in [1, 2] {
        let (pool, (open, closed), begun) = (
            Pool::fixed(threads),
            mpsc::channel::<()>(),
            Counter::default(),
        );
        let (closed, begin) = (std::sync::Mutex::new(Some(closed)), begun.calls());
        let local = WorkerLocal::new(
            move || {
                let closed = std::sync::Mutex::new(closed.lock().unwrap().take().unwrap());
                let begin = begin.clone();
                // This wait parks the thread, as the pool's own does.
                Ok::<_, ()>(OnDrop::new(move || {
                    _ = (begin(), closed.lock().unwrap().recv())
                }))
            },
            |_| true,
        );
        pool.prestart_all().unwrap();
        let own = local.clone();
        join(pool.submit(move || own.with(|_| Ok(()))))
            .unwrap()
            .unwrap();
        drop(local);
        until_eq(|| begun.get(), 1);
        let handle = pool.submit(|| ());
        until(|| threads == 1 || handle.is_finished());
        drop(open);
        join(handle).unwrap();
        finish(&pool);
    }
}

#[test]
fn a_value_that_is_cleared_during_its_check_is_not_lent() {
    let in_check = Gate::default();
    let wait = in_check.wait();
    let local = numbered()
        .0
        .check(Duration::ZERO, move |_| (wait(), true).1);
    let (pool, local) = (Pool::fixed(1), local.build());
    assert_eq!(number_on(&pool, &local), 1);
    let own = local.clone();
    let handle = pool.submit(move || number(&own));
    in_check.await_arrivals(1);
    drop(local.clear());
    in_check.open();
    assert_eq!(join(handle).unwrap(), 2);
}
