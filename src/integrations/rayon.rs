//! Pools whose tasks run inside rayon, for fork/join.
//!
//! A worker here has no thread of its own. The scheduler counts it like any other, but waking it
//! spawns a rayon job, and parking ends that job.

use std::error::Error;
use std::io;
use std::sync::{Arc, PoisonError, RwLock, mpsc};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::config::Growth;
use crate::error::ConfigError;
use crate::executor::{Backend, Executor, slot_in};
use crate::pool::{Builder, Pool};
use crate::raw_task::Nesting;
use crate::scheduler::{WakeToken, WorkerCommand, WorkerEvent};
use crate::util::{Seq, unwind};

/// # Work stealing
impl Pool {
    /// [`Builder::build_work_stealing`] with one thread per CPU. Needs the feature `rayon`.
    ///
    /// ```
    /// use rayon::prelude::*;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = coremax::Pool::work_stealing()?;
    /// let sum = pool.run(|| (1..=1000_u64).into_par_iter().sum::<u64>()).await?;
    /// assert_eq!(sum, 500_500);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If a thread cannot start.
    #[doc(alias = "newWorkStealingPool", alias = "ForkJoinPool")]
    pub fn work_stealing() -> Result<Pool, ConfigError> {
        Pool::builder().build_work_stealing()
    }
}

impl Builder {
    /// Makes a pool whose tasks run inside a rayon pool that it owns, so that `rayon::join`,
    /// `scope` and `par_iter` use its threads. Needs the feature `rayon`.
    ///
    /// All `max_threads` threads start now and stay until shutdown, and [`Pool::resize`] is refused.
    /// A task that waits in rayon may run another task first, which then sees any context that it
    /// lacks itself. If that task in turn waits for the first, neither can finish.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), or if a thread cannot start.
    pub fn build_work_stealing(self) -> Result<Pool, ConfigError> {
        // This pool never grows, so `Growth::Auto` must not give it that growth's maximum.
        let builder = self.growth(Growth::ThreadsFirst);
        let (core, max) = builder.sizes();
        let backend = RayonBackend::default();
        // A core size above the maximum is still an error.
        let builder = builder.fix_size(max).core_threads(core.max(max));
        let executor = builder.build_executor(Box::new(backend.clone()))?;
        let refused = |error: &dyn Error| {
            let message = format!(
                "the work-stealing threads could not start ({error}); \
                 lower max_threads or stack_size, or raise the process's limits"
            );
            ConfigError::new(&executor.name, message)
        };
        let (report, reports) = mpsc::channel();
        let threads = ThreadPoolBuilder::new()
            .num_threads(max)
            .spawn_handler(|thread| {
                let (started, lost) = (report.clone(), report.clone());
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
            .map_err(|error| refused(&error))?;
        if threads.current_num_threads() < max {
            let message = format!("rayon allows {} here", threads.current_num_threads());
            return Err(refused(&io::Error::other(message)));
        }
        // A thread that is lost cannot be replaced later, so wait until each has begun.
        let started: io::Result<()> = reports.iter().take(max).collect();
        started.map_err(|error| refused(&error))?;
        *backend.0.write().unwrap_or_else(PoisonError::into_inner) = Some(threads);
        executor.prestart().map_err(|error| refused(&error))?;
        Ok(Pool::new(executor))
    }
}

/// The lock is written only before the first job and after the last.
#[derive(Clone, Default)]
struct RayonBackend(Arc<RwLock<Option<ThreadPool>>>);

impl RayonBackend {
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
            threads
                .spawn_broadcast(move |_| slot_in(&pool).iter().for_each(|slot| slot.do_chores()));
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
        let _ = next(Some(finished), WorkerEvent::Finished { park: true });
    }
}
