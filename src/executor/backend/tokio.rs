//! Workers that run as jobs of a tokio runtime's blocking pool.
//!
//! tokio has no way to read a runtime's stack size, thread hooks or thread limit, or to hold up its
//! drop and its paused clock. A worker on one of its threads gets all of that.
//!
//! A task that finds no idle worker asks for one job, just as it would without this pool. So it has a
//! thread whenever it would have had one, even if the runtime is dropped next.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::runtime::Handle;

use crate::executor::threads::start_once;
use crate::executor::{Backend, Executor};
use crate::util::{Seq, unwind};

/// How long a worker keeps its thread, so that `tokio::fs` gets its turn under a small
/// `max_blocking_threads`. Borrowing a thread again takes about a hundredth of this.
const TURN: Duration = Duration::from_millis(5);

pub(crate) struct TokioBackend {
    runtime: Handle,
    /// The jobs that tokio has yet to start.
    unstarted: Arc<AtomicU32>,
}

impl TokioBackend {
    pub(crate) fn new(runtime: Handle) -> TokioBackend {
        TokioBackend {
            runtime,
            unstarted: Arc::default(),
        }
    }
}

impl Backend for TokioBackend {
    fn borrows_threads(&self) -> bool {
        true
    }

    fn start_worker(&self, pool: &Executor, _: Option<Seq>) -> io::Result<()> {
        let lost_pool = pool.arc();
        let pool = pool.arc();
        let unstarted = Arc::clone(&self.unstarted);
        unstarted.fetch_add(1, Relaxed);
        let body = move || {
            unstarted.fetch_sub(1, Relaxed);
            let start = pool.clock.now();
            // The unstarted jobs are ahead of any other in tokio's queue, so they share one turn.
            let leave_at = || start.plus(TURN / (1 + unstarted.load(Relaxed)));
            let (key, slot) = pool.registry.add(pool.spawner.next_name(&pool.name));
            pool.as_worker(key, &slot, || pool.worker_loop(&slot, None, leave_at));
            pool.reap_if_refused();
        };
        // tokio drops a job unrun once its runtime is shutting down.
        let lost =
            move |error| lost_pool.with_actions(|out| lost_pool.lose_worker(None, error, out));
        start_once(body, lost, |job| {
            let spawned = unwind::contain("tokio", || drop(self.runtime.spawn_blocking(job)));
            spawned.ok_or_else(|| io::Error::other("tokio could not start a thread"))
        })
    }
}
