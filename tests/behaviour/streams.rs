//! A task whose items reach an async consumer.

use std::{io, thread};

use coremax::{JoinError, JoinErrorKind, Pool, Sender, TaskOptions};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};

use crate::support::*;

/// Sends 1,000 rows and counts those that went through. It notes a failure, and then hides it.
fn rows(
    sent: &Counter,
    failures: &Journal<JoinErrorKind>,
) -> impl FnOnce(&Sender<usize>) -> Result<(), JoinError> + use<> {
    let (sent, failures) = (sent.clone(), failures.clone());
    move |sender| {
        if let Err(error) = (0..1_000).try_for_each(|n| sender.send(n).map(|()| _ = sent.add())) {
            assert!(sender.token().is_cancelled());
            failures.push(error.kind());
        }
        Ok(())
    }
}

/// How many rows come, in order, and the error that must follow them and end the stream.
#[track_caller]
fn rows_then_error<E>(stream: impl Stream<Item = Result<usize, E>>) -> (usize, E) {
    let mut items = resolve(stream.collect::<Vec<_>>());
    let error = items.pop().and_then(Result::err).expect("a clean end");
    let count = items.len();
    assert!(items.into_iter().map(Result::ok).eq((0..count).map(Some)));
    (count, error)
}

#[test]
fn every_item_arrives_in_order_and_then_the_stream_stays_ended() {
    let pools = [
        bounded(1, 0).build(),
        #[cfg(feature = "rayon")]
        bounded(1, 0).build_work_stealing(),
    ];
    for pool in pools.map(Result::unwrap) {
        for buffer in [0, 1, 16, usize::MAX] {
            let mut stream = pool.stream(buffer, rows(&Counter::default(), &Journal::default()));
            let items: Vec<_> = resolve((&mut stream).try_collect()).unwrap();
            assert_eq!(items, Vec::from_iter(0..1_000));
            assert!(resolve(stream.next()).is_none());
            resolve(pool.try_run(|| ())).expect("P5");
        }
        assert_eq!(finish(&pool).succeeded(), 8);
    }
}

#[test]
fn the_producer_is_at_most_the_buffer_ahead() {
    for buffer in [0, 1, 16] {
        let (pool, sent) = (Pool::fixed(1), Counter::default());
        let mut stream = pool.stream(buffer, rows(&sent, &Journal::default()));
        for taken in 1..=100 {
            resolve(stream.next()).unwrap().unwrap();
            until_eq(|| sent.get(), taken + buffer);
        }
        drop(stream);
        finish(&pool);
        assert_eq!(sent.get(), 100 + buffer);
    }
}

#[test]
fn it_waits_for_room_from_its_first_poll_and_a_drop_gives_up_the_place() {
    let (pool, drops) = (bounded(1, 0).build().unwrap(), Counter::default());
    let gate = occupy(&pool, 1);
    let [unpolled, mut dropped, mut kept] = [(); 3].map(|()| {
        let capture = drops.drops();
        pool.stream(1, move |sender| sender.send(capture))
    });
    drop(pending(dropped.next()));
    let next = pending(kept.next());
    assert_eq!(pool.metrics().waiting_for_room(), 2);
    drop((unpolled, dropped));
    assert_eq!((drops.get(), pool.metrics().waiting_for_room()), (2, 1));
    gate.open();
    woken(next).unwrap().unwrap();
}

#[test]
fn an_error_or_a_panic_comes_after_the_items() {
    let pool = Pool::fixed(1);
    for buffer in [0, 8] {
        let three_then = |end: fn() -> io::Result<()>| {
            rows_then_error(pool.stream(buffer, move |sender| {
                (0..3).try_for_each(|n| sender.send(n))?;
                end()
            }))
        };
        let (count, error) = three_then(|| Err(io::ErrorKind::InvalidData.into()));
        assert_eq!((count, error.kind()), (3, io::ErrorKind::InvalidData));
        let (count, error) = three_then(|| panic!("boom"));
        assert!(count == 3 && error.downcast::<JoinError>().unwrap().is_panic());
    }
}

#[test]
fn a_refusal_is_the_only_item() {
    let pool = bounded(1, 0).max_waiters(0).build().unwrap();
    let _gate = occupy(&pool, 1);
    for expected in [JoinErrorKind::Rejected, JoinErrorKind::Shutdown] {
        let (count, error) = rows_then_error(pool.stream(1, |sender| sender.send(0)));
        assert_eq!((count, error.kind()), (0, expected));
        pool.shutdown();
    }
}

#[test]
fn a_stalled_consumer_loses_the_worker_at_the_timeout_and_sees_no_clean_end() {
    let (pool, failures) = (Pool::fixed(1), Journal::default());
    // The limit grows until the buffer fills within it.
    for n in 0.. {
        let (view, sent) = (
            pool.with(TaskOptions::new().timeout(SOON * 2_u32.pow(n))),
            Counter::default(),
        );
        let mut stream = view.stream(16, rows(&sent, &failures)).peekable();
        resolve(std::pin::Pin::new(&mut stream).peek());
        resolve(pool.idle());
        let (count, error) = rows_then_error(stream);
        assert_eq!((count, error.kind()), (sent.get(), JoinErrorKind::TimedOut));
        if count == 17 {
            break;
        }
    }
    assert_eq!(failures.entries().pop(), Some(JoinErrorKind::TimedOut));
}

#[test]
fn shutdown_now_fails_a_blocked_send_and_the_stream() {
    let (pool, sent, failures) = (Pool::fixed(1), Counter::default(), Journal::default());
    let mut stream = pool.stream(4, rows(&sent, &failures)).peekable();
    resolve(std::pin::Pin::new(&mut stream).peek());
    until_eq(|| sent.get(), 5);
    drop(pool.shutdown_now());
    finish(&pool);
    assert_eq!(failures.entries(), [JoinErrorKind::Shutdown]);
    let (count, error) = rows_then_error(stream);
    assert_eq!((count, error.kind()), (5, JoinErrorKind::Shutdown));
}

#[test]
fn a_graceful_shutdown_lets_the_stream_complete() {
    let pool = Pool::fixed(1);
    let mut stream = pool.stream(4, rows(&Counter::default(), &Journal::default()));
    resolve(stream.next()).unwrap().unwrap();
    let termination = pending(pool.shutdown());
    assert_eq!(resolve(stream.try_collect::<Vec<_>>()).unwrap().len(), 999);
    woken(termination);
}

#[test]
fn dropping_the_stream_fails_a_blocked_send() {
    let (pool, sent, failures) = (Pool::fixed(1), Counter::default(), Journal::default());
    let mut stream = pool.stream(4, rows(&sent, &failures));
    resolve(stream.next());
    until_eq(|| sent.get(), 5);
    drop(stream);
    assert_eq!(finish(&pool).failed(JoinErrorKind::Cancelled), 1);
    assert_eq!(failures.entries(), [JoinErrorKind::Cancelled]);
}

#[test]
fn the_error_does_not_wait_for_a_stuck_producer_whose_next_send_fails_despite_room() {
    let (pool, gate, sends) = (Pool::fixed(1), Gate::default(), Journal::default());
    let (wait, journal) = (gate.wait(), sends.clone());
    let mut stream = pool.stream(4, move |sender| {
        wait();
        journal.push(sender.send(()).is_ok());
        Ok(())
    });
    let next = pending(stream.next());
    gate.await_arrivals(1);
    drop(pool.shutdown_now());
    assert_eq!(kind(woken(next).unwrap()), JoinErrorKind::Shutdown);
    gate.open();
    finish(&pool);
    assert!(sends.entries() == [false] && resolve(stream.next()).is_none());
}

#[test]
fn a_producer_that_has_finished_is_not_cut_short_by_a_later_shutdown_now() {
    let pool = Pool::fixed(1);
    let mut stream = pool.stream(1_000, rows(&Counter::default(), &Journal::default()));
    resolve(stream.next());
    resolve(pool.idle());
    drop(pool.shutdown_now());
    assert_eq!(resolve(stream.try_collect::<Vec<_>>()).unwrap().len(), 999);
}

#[test]
fn dropping_a_call_of_next_loses_no_item() {
    let mut stream = Pool::fixed(1).stream(0, rows(&Counter::default(), &Journal::default()));
    for n in 0..100 {
        until_eq(
            || stream.next().now_or_never().flatten().map(Result::unwrap),
            Some(n),
        );
    }
}

#[test]
fn several_threads_can_share_the_sender() {
    for buffer in [0, 2] {
        let stream = Pool::fixed(1).stream(buffer, |sender| {
            let send = || (0..100).try_for_each(|n| sender.send(n));
            thread::scope(|scope| {
                let threads = [(); 3].map(|()| scope.spawn(send));
                threads
                    .into_iter()
                    .try_for_each(|thread| thread.join().unwrap())
            })
        });
        assert_eq!(resolve(stream.try_collect::<Vec<_>>()).unwrap().len(), 300);
    }
}

#[tokio::test]
async fn a_full_buffer_does_not_starve_other_tasks() {
    let pool = Pool::fixed(1);
    let mut stream = pool.stream(1_000, rows(&Counter::default(), &Journal::default()));
    stream.next().await;
    pool.idle().await;
    let neighbour = tokio::spawn(async {});
    assert_eq!(stream.count().await, 999);
    assert!(neighbour.is_finished());
}
