//! Pools whose tasks run inside rayon, for fork/join.

use std::error::Error;
use std::sync::{PoisonError, RwLock};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::builder::Builder;
use crate::engine::JobRunner;
use crate::error::{ConfigError, Problem};
use crate::pool::Pool;
use crate::unwind;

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
        let (core, max) = self.sizes();
        // A core size above the maximum is still an error.
        let engine = self
            .fix_size(max)
            .core_threads(core.max(max))
            .build_engine()?;
        let refused =
            |error: &dyn Error| Problem::ThreadsRefused(error.to_string()).in_pool(&engine.name);
        let mut starting = Vec::new();
        let threads = ThreadPoolBuilder::new()
            .num_threads(max)
            .spawn_handler(|thread| {
                starting.push(engine.start_job_thread(Box::new(|| thread.run()))?);
                Ok(())
            })
            // Without a handler, a panic in `rayon::spawn` aborts the process.
            .panic_handler(|payload| unwind::report("a job spawned on rayon", payload))
            .build()
            .map_err(|error| refused(&error))?;
        starting
            .into_iter()
            .try_for_each(|begun| begun())
            .map_err(|error| refused(&error))?;
        engine.run_on(Box::new(Rayon(RwLock::new(Some(threads)))));
        Ok(Pool::new(engine))
    }
}

/// The lock is written once, when no job is left to be spawned.
struct Rayon(RwLock<Option<ThreadPool>>);

impl JobRunner for Rayon {
    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        let threads = self.0.read().unwrap_or_else(PoisonError::into_inner);
        threads
            .as_ref()
            .expect("a pool that has a worker is not closed")
            .spawn(job);
    }

    fn close(&self) {
        self.0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
    }
}
