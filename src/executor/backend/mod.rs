//! What a worker runs on.

#[cfg(feature = "rayon")]
mod rayon;
mod tokio;

use std::io;

#[cfg(feature = "rayon")]
pub(crate) use self::rayon::RayonBackend;
pub(crate) use self::tokio::TokioBackend;
use super::Executor;
use crate::scheduler::{Scheduler, WakeToken};
use crate::util::{Seq, Timestamp};

pub(crate) trait Backend: Send + Sync {
    /// Starts a worker that the scheduler has counted. Its first task, if any, is `first`.
    fn start_worker(&self, pool: &Executor, first: Option<Seq>) -> io::Result<()>;

    /// Whether the workers are jobs of another pool, which may hold them back or drop them.
    fn borrows_threads(&self) -> bool {
        false
    }

    /// Wakes the worker that parked with `token`.
    fn wake(&self, _: &Executor, token: WakeToken) {
        if let Some(thread) = token {
            thread.unpark();
        }
    }

    /// Has every worker call `do_chores` soon.
    fn wake_all(&self, pool: &Executor) {
        pool.step(Scheduler::recheck_parked);
    }

    /// Called once no worker is left.
    fn close(&self) {}
}

/// Gives each worker a thread of its own.
pub(crate) struct ThreadBackend;

impl Backend for ThreadBackend {
    fn start_worker(&self, pool: &Executor, first: Option<Seq>) -> io::Result<()> {
        let lost = move |pool: &Executor, error| {
            pool.with_actions(|out| pool.lose_worker(first, error, out));
        };
        let never = || Timestamp::NEVER;
        pool.spawn_worker(move |pool, slot| pool.worker_loop(slot, first, never), lost)
    }
}
