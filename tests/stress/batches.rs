//! A batcher whose callers come in each way, and may leave. No item runs twice or gets another's output.

use coremax::{BatchError, JoinErrorKind, Pool};
use fastrand::Rng;
use futures::FutureExt;

use crate::support::{Counter, OnDrop, resolve};
use crate::{Books, panic_quietly};

const ITEMS: usize = 12;

pub fn race(pool: &Pool, mut rng: Rng, books: &Books) {
    let (failing, panicking) = (rng.usize(..3 * ITEMS), rng.usize(..3 * ITEMS));
    let run = move |items: Vec<(usize, Counter, OnDrop)>| {
        let numbers = Vec::from_iter(items.iter().map(|(number, ..)| *number));
        assert!(items.iter().all(|(_, runs, _)| runs.add() == 1) && numbers.is_sorted());
        if numbers.contains(&panicking) {
            panic_quietly();
        }
        if numbers.contains(&failing) {
            Err(())
        } else {
            Ok(numbers)
        }
    };
    let builder = pool.batcher(run).max_items(rng.usize(1..5));
    let builder = builder
        .capacity(rng.usize(1..8))
        .concurrency(rng.usize(1..3));
    let batcher = builder.build().unwrap();

    let mut calls = Vec::new();
    for number in 0..ITEMS {
        let runs = Counter::default();
        let item = (number, runs.clone(), books.capture());
        let mut call = match rng.u8(..3) {
            0 => batcher.run(item).boxed(),
            1 => batcher.try_run(item).boxed(),
            _ => batcher.enqueue(item).boxed(),
        };
        if let Some(outcome) = (&mut call).now_or_never() {
            call = std::future::ready(outcome).boxed();
        }
        if rng.u8(..4) > 0 {
            calls.push((number, runs, call));
        }
    }
    for (number, runs, call) in calls {
        match resolve(call) {
            Ok(output) => assert_eq!((output, runs.get()), (number, 1)),
            Err(BatchError::Join(error)) if error.kind() == JoinErrorKind::Panicked => {
                assert!(!error.to_string().contains("assertion"), "{error}");
            }
            Err(BatchError::Join(error)) => assert!(error.started() || runs.get() == 0),
            Err(_) => assert_eq!(runs.get(), 1),
        }
    }
}
