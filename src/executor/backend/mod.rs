//! What a worker runs on.

#[cfg(feature = "rayon")]
mod rayon;
mod tokio;

use std::io;

use ::tokio::runtime::Handle;

#[cfg(feature = "rayon")]
pub(crate) use self::rayon::RayonBackend;
pub(crate) use self::tokio::TokioBackend;
use super::Executor;
use crate::scheduler::{Scheduler, WakeToken, WorkerEvent};
use crate::util::{Seq, Timestamp};

pub(crate) trait Backend: Send + Sync {
    /// Starts a worker that the scheduler has counted. For `first`, see `Action::StartWorker`.
    fn start_worker(&self, pool: &Executor, first: Option<Seq>) -> io::Result<()>;

    /// The runtime whose blocking jobs the workers are, if they have no threads of their own.
    fn runtime(&self) -> Option<&Handle> {
        None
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
        let first = WorkerEvent::Started(first);
        let never = || Timestamp::NEVER;
        pool.spawn_worker(move |pool, slot| pool.worker_loop(slot, first, never), lost)
    }
}
