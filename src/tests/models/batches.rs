//! A batcher's callers against each other, and against the end of the pool.

use super::*;
use crate::{BatchError, Batcher};

/// A batcher that returns its items, and how many it has been given.
fn echo(pool: &Pool) -> (Batcher<u8, u8, ()>, Arc<AtomicUsize>) {
    let given = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&given);
    let run = move |items: Vec<u8>| {
        saw(format_args!("a batch of {}", items.len()));
        count.fetch_add(items.len(), SeqCst);
        Ok(items)
    };
    (pool.batcher(run).build().unwrap(), given)
}

#[test]
fn p18_an_item_that_comes_as_a_batch_ends_is_not_left_behind() {
    check(workers::<1>, &["a batch of 1", "a batch of 2"], |pool| {
        let (batcher, given) = echo(pool);
        let calls = [1, 2].map(|item| batcher.enqueue(item));
        assert_eq!(calls.map(|call| wait(call).unwrap()), [1, 2]);
        assert_eq!(given.load(SeqCst), 2);
    });
}

/// The rival's task may be refused after this thread's `enqueue` has returned.
#[test]
#[cfg_attr(coremax_model = "loom", ignore = "slow")]
fn p18_an_item_that_was_enqueued_before_the_shutdown_runs() {
    check(
        workers::<1>,
        &["a batch of 2", "batch not needed"],
        |pool| {
            let (batcher, _) = echo(pool);
            let other = batcher.clone();
            let rival = race(pool, move |_| wait(other.enqueue(1)));
            let own = batcher.enqueue(2);
            pool.shutdown();
            assert_eq!(wait(own).unwrap(), 2);
            assert!(rival.join().unwrap().ok().is_none_or(|output| output == 1));
        },
    );
}

#[test]
#[cfg_attr(coremax_model = "loom", ignore = "slow")]
fn p18_shutdown_now_resolves_every_caller() {
    let cases = [
        "ok",
        "shutdown running",
        "shutdown unstarted",
        "batch refused",
    ];
    check(workers::<1>, &cases, |pool| {
        let (batcher, given) = echo(pool);
        let rival = race(pool, |pool| drop(pool.shutdown_now()));
        let outcome = wait(batcher.run(1)).map_err(|error| match error {
            BatchError::Join(error) => error,
            BatchError::Failed(_) => unreachable!(),
        });
        saw_outcome(&outcome);
        rival.join().unwrap();
        pool.await_termination().blocking_wait();
        let has_started = outcome.err().is_none_or(|error| error.started());
        assert_eq!(given.load(SeqCst), usize::from(has_started));
    });
}
