//! A pool with random settings, whose threads are counted and may fail to start.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

use coremax::{Growth, Order, Pool, Queue, RejectionPolicy, TenantLimits};
use fastrand::Rng;

use crate::sharing::random_queue_wait;
use crate::support::OnDrop;
use crate::{Books, MAX_WORKERS, brief};

thread_local!(static THREAD_ENDS: RefCell<Option<OnDrop>> = const { RefCell::new(None) });

pub fn random_pool(rng: &mut Rng, books: &Arc<Books>) -> Pool {
    use RejectionPolicy::*;
    let policy = [
        Abort,
        CallerRuns,
        Discard,
        DiscardOldest,
        NewThread,
        Wait(brief(rng)),
    ][rng.usize(..6)];
    let (max, failure_rate) = (rng.usize(1..=MAX_WORKERS), [0.0, 0.0, 0.4][rng.usize(..3)]);
    let books = Arc::clone(books);
    let builder = Pool::builder()
        .core_threads(rng.usize(..=max))
        .max_threads(max)
        .keep_alive(brief(rng))
        .allow_core_timeout(rng.bool())
        .queue(Queue::Bounded([0, 1, 4, 1_000][rng.usize(..4)]))
        .growth([Growth::QueueFirst, Growth::ThreadsFirst, Growth::Auto][rng.usize(..3)])
        .order([Order::Fifo, Order::Adaptive][rng.usize(..2)])
        .max_queue_wait(random_queue_wait(rng))
        .tenant_defaults(TenantLimits::new().max_running(1))
        .max_waiters(rng.usize(..20))
        .run_delayed_after_shutdown(rng.bool())
        .run_periodic_after_shutdown(rng.bool())
        .drain_on_shutdown(rng.bool())
        .rejection_with(move |_| policy);
    #[cfg(feature = "rayon")]
    let steals = failure_rate == 0.0 && rng.u8(..4) == 0;
    let builder = builder.thread_factory(move |thread, main| {
        if fastrand::f64() < failure_rate {
            return Err(io::Error::other("stress"));
        }
        books.threads_started.add();
        let ends = books.threads_ended.drops();
        thread.spawn(move || (THREAD_ENDS.set(Some(ends)), main()).1)
    });
    #[cfg(feature = "rayon")]
    if steals {
        return builder.build_work_stealing().unwrap();
    }
    builder.build().unwrap()
}
