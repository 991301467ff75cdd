//! A stream that either side may cut short. It ends cleanly only if it is complete.

use coremax::Pool;
use fastrand::Rng;
use futures::StreamExt;

use crate::support::Counter;
use crate::{Books, panic_quietly};

pub async fn consume(pool: &Pool, mut rng: Rng, books: &Books) {
    let (length, wanted, panics) = (rng.usize(..12), rng.usize(..24), rng.u8(..6) == 0);
    let (buffer, sent) = (rng.usize(..4), Counter::default());
    let (items, count) = (
        Vec::from_iter((0..length).map(|n| (n, books.capture()))),
        sent.calls(),
    );
    let mut stream = pool.stream(buffer, move |sender| {
        for item in items {
            sender.send(item)?;
            count();
        }
        panics.then(panic_quietly);
        Ok::<_, coremax::JoinError>(())
    });
    for taken in 0..wanted {
        assert!(sent.get() <= taken + buffer, "the producer ran ahead");
        match stream.next().await {
            Some(Ok((n, _))) => assert_eq!(n, taken),
            Some(Err(_)) => return assert!(sent.get() <= taken, "an item was lost"),
            None => return assert!(taken == length && !panics, "a false clean end"),
        }
    }
}
