//! Workers that run as jobs of a rayon pool.
//!
//! A worker here has no thread of its own. The scheduler counts it like any other, but waking it
//! spawns a rayon job, and parking ends that job.

use std::io;
use std::sync::{Arc, PoisonError, RwLock, mpsc};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::executor::worker::role::slot_in;
use crate::executor::{Backend, Executor};
use crate::raw_task::Nesting;
use crate::scheduler::{AfterTask, WakeToken, WorkerCommand, WorkerEvent};
use crate::util::{Seq, unwind};

/// The lock is written only before the first job and after the last.
#[derive(Clone, Default)]
pub(crate) struct RayonBackend(Arc<RwLock<Option<ThreadPool>>>);

impl RayonBackend {
    /// Starts the `max` threads and the workers of `executor`, whose backend is a clone of this.
    pub(crate) fn start(&self, executor: &Executor, max: usize) -> io::Result<()> {
        let (report, reports) = mpsc::channel();
        let threads = ThreadPoolBuilder::new()
            .num_threads(max)
            .spawn_handler(|thread| {
                let started = report.clone();
                let lost = report.clone();
                executor.spawn_worker(
                    move |_, _| {
                        let _ = started.send(Ok(()));
                        thread.run();
                    },
                    move |_, error| _ = lost.send(Err(error)),
                )
            })
            // Without a handler, a panic in `rayon::spawn` aborts the process.
            .panic_handler(|payload| unwind::report("a job spawned on rayon", payload))
            .build()
            .map_err(io::Error::other)?;
        if threads.current_num_threads() < max {
            let message = format!("rayon allows {} here", threads.current_num_threads());
            return Err(io::Error::other(message));
        }
        // A thread that is lost cannot be replaced later, so wait until each has begun.
        let started: io::Result<()> = reports.iter().take(max).collect();
        started?;
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Some(threads);
        executor.prestart()?;
        Ok(())
    }

    fn spawn(&self, pool: &Executor, event: WorkerEvent) {
        let pool = pool.arc();
        let threads = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let threads = threads.as_ref().expect("a pool with a worker is open");
        threads.spawn(move || run_job(&pool, event));
    }
}

const GAVE_UP: WorkerEvent = WorkerEvent::Searched { gave_up: true };

impl Backend for RayonBackend {
    fn start_worker(&self, pool: &Executor, first: Option<Seq>) -> io::Result<()> {
        self.spawn(pool, WorkerEvent::Started(first));
        Ok(())
    }

    fn wake(&self, pool: &Executor, _: WakeToken) {
        self.spawn(pool, GAVE_UP);
    }

    fn wake_all(&self, pool: &Executor) {
        let pool = pool.arc();
        if let Some(threads) = &*self.0.read().unwrap_or_else(PoisonError::into_inner) {
            threads.spawn_broadcast(move |_| {
                if let Some(slot) = slot_in(&pool) {
                    slot.do_chores();
                }
            });
        }
    }

    fn close(&self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Runs at most one task. A job may be nested in a task that is waiting for its forks, and a loop
/// here would keep that task waiting for as long as the queue has work.
fn run_job(pool: &Executor, event: WorkerEvent) {
    let slot = slot_in(pool).expect("jobs run on the pool's threads");
    let next = |finished, event| {
        pool.next_task(&slot, finished, |scheduler| scheduler.next(event, || None))
    };
    let nesting = if slot.state.lock().tasks.is_empty() {
        Nesting::Outermost
    } else {
        Nesting::Nested
    };
    let command = match next(None, event) {
        WorkerCommand::Search => next(None, GAVE_UP),
        command => command,
    };
    if let WorkerCommand::Run(task) = command {
        slot.do_chores();
        let finished = pool.run_task(task, &slot, pool.clock.now(), nesting);
        let _ = next(Some(finished), WorkerEvent::Finished(AfterTask::Park));
    }
}
