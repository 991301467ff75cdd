//! Pools whose tasks run inside rayon, for fork/join.

use crate::config::Growth;
use crate::error::ConfigError;
use crate::executor::RayonBackend;
use crate::pool::{Builder, Pool};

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
        if let Err(error) = backend.start(&executor, max) {
            let message = format!(
                "the work-stealing threads could not start ({error}); \
                 lower max_threads or stack_size, or raise the process's limits"
            );
            return Err(ConfigError::new(&executor.name, message));
        }
        Ok(Pool::new(executor))
    }
}
