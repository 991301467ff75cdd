//! The pools that need no builder.

use super::{Builder, Pool};
use crate::config::{Growth, MAX_THREADS, Queue, ThreadPriority};

/// # Making a pool
impl Pool {
    /// A builder with the default settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// `threads` workers, started on demand, and an unbounded queue.
    ///
    /// ```
    /// # use coremax::{Pool};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = Pool::fixed(8);
    /// assert_eq!(pool.run(|| 6 * 7).await?, 42);
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If `threads` is 0 or above [`MAX_THREADS`].
    #[track_caller]
    #[doc(alias = "newFixedThreadPool", alias = "newScheduledThreadPool")]
    pub fn fixed(threads: usize) -> Pool {
        let builder = Pool::builder().core_threads(threads);
        builder.max_threads(threads).build_preset()
    }

    /// A thread for every task that finds no idle worker, up to [`MAX_THREADS`]. Each leaves after
    /// 60 seconds without work.
    #[doc(alias = "newCachedThreadPool")]
    pub fn cached() -> Pool {
        let builder = Pool::builder().core_threads(0).max_threads(MAX_THREADS);
        builder.queue(Queue::Rendezvous).build_preset()
    }

    /// A pool that finds its own size: [`Growth::Auto`] from the number of CPUs up to 512 threads,
    /// with an unbounded queue.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let pool = coremax::Pool::auto();
    /// pool.run(|| println!("computing, waiting, or both")).await?;
    /// println!("it allows {} threads just now", pool.metrics().thread_limit());
    /// # Ok(()) }
    /// ```
    pub fn auto() -> Pool {
        Pool::builder().growth(Growth::Auto).build_preset()
    }

    /// A pool for work that computes: one [low-priority](Builder::thread_priority) thread per CPU,
    /// an unbounded queue, and the name `compute`.
    ///
    /// The runtime's threads go first, so other requests stay quick while this pool fills the CPUs.
    /// Under a CPU quota that needs fewer threads; see [sizing](crate::manual::sizing#work-that-computes).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
    /// let hashing = coremax::Pool::compute();
    /// let hash = hashing.run(|| (1..=1_000_000_u64).fold(0, |hash, n| hash ^ n)).await?;
    /// assert_eq!(hash, 1_000_000);
    /// # Ok(()) }
    /// ```
    pub fn compute() -> Pool {
        let builder = Pool::builder().name("compute");
        builder.thread_priority(ThreadPriority::Low).build_preset()
    }

    /// One thread that runs tasks in order. [`resize`](Pool::resize) is refused.
    #[doc(alias("newSingleThreadExecutor", "newSingleThreadScheduledExecutor"))]
    pub fn single() -> Pool {
        Pool::builder().fix_size(1).build_preset()
    }
}

/// [`Growth::Auto`] from one thread per CPU up to 64, and an unbounded queue.
impl Default for Pool {
    fn default() -> Pool {
        Pool::builder().build_preset()
    }
}
