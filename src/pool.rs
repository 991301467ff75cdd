//! The handle to a pool: its sizes, its state and its figures.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use crate::config::State;
use crate::engine::Engine;
use crate::error::{ConfigError, Problem, check_sizes};
use crate::metrics::Metrics;
use crate::task::Link;

/// A pool of threads for blocking work. Clones are cheap and share the pool.
///
/// Dropping the last clone is [`shutdown`](Pool::shutdown), and never waits. Lazy futures, permits
/// and task sets count as clones; task handles and [`Termination`](crate::Termination) do not.
///
/// | Call | Submits | When the pool is full | When its result is dropped |
/// |---|---|---|---|
/// | [`run`](Pool::run) | at the first poll | waits its turn | cancels |
/// | [`try_run`](Pool::try_run) | at the first poll | is refused | cancels |
/// | [`submit`](Pool::submit), [`execute`](Pool::execute) | now | follows the policy | carries on |
/// | [`try_submit`](Pool::try_submit) | now | hands the task back | carries on |
#[derive(Clone)]
#[doc(alias = "ThreadPoolExecutor", alias = "ExecutorService")]
pub struct Pool {
    owner: Arc<Owner>,
}

/// What the clones share. Tasks and threads hold the engine, but not this.
struct Owner {
    engine: Arc<Engine>,
    links: Box<[Arc<Link>]>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.engine.shutdown();
    }
}

impl Pool {
    /// The name given to [`Builder::name`](crate::Builder::name).
    pub fn name(&self) -> &str {
        &self.engine().name
    }

    /// Where the pool is in its life.
    pub fn state(&self) -> State {
        self.engine().state()
    }

    /// Whether the pool has stopped accepting tasks.
    pub fn is_shutdown(&self) -> bool {
        self.state() > State::Running
    }

    /// Whether every thread is gone; see [`await_termination`](Pool::await_termination).
    pub fn is_terminated(&self) -> bool {
        self.state() == State::Terminated
    }

    /// Sets both sizes in one validated step, or neither.
    ///
    /// Workers above the new maximum leave as soon as they are free. Workers start for a backlog:
    /// up to `core`, or up to `max` under [`Growth::ThreadsFirst`](crate::Growth::ThreadsFirst).
    ///
    /// ```
    /// let pool = coremax::Pool::fixed(2);
    /// pool.resize(4, 16)?;
    /// assert!(pool.resize(8, 4).is_err());
    /// assert_eq!(pool.metrics().max_threads(), 16);
    /// # Ok::<(), coremax::ConfigError>(())
    /// ```
    #[doc(alias = "setCorePoolSize", alias = "setMaximumPoolSize")]
    pub fn resize(&self, core: usize, max: usize) -> Result<(), ConfigError> {
        let config = &self.engine().config;
        let valid = if config.resizable {
            check_sizes(config, core, max)
        } else {
            Err(Problem::FixedSize)
        };
        valid.map_err(|problem| problem.in_pool(self.name()))?;
        self.engine().resize(core, max);
        Ok(())
    }

    /// Changes the keep-alive, also for the workers that are idle now.
    #[doc(alias = "setKeepAliveTime")]
    pub fn set_keep_alive(&self, keep_alive: Duration) {
        self.engine().set_keep_alive(keep_alive);
    }

    /// Starts the missing core threads and says how many. After an error, those started stay.
    #[doc(alias = "prestartAllCoreThreads")]
    pub fn prestart_all(&self) -> io::Result<usize> {
        self.engine().prestart()
    }

    /// A snapshot of the pool's figures. Its cost grows with the number of workers.
    pub fn metrics(&self) -> Metrics {
        self.engine().metrics()
    }

    pub(crate) fn new(engine: Arc<Engine>) -> Pool {
        Pool {
            owner: Arc::new(Owner {
                links: engine.links(),
                engine,
            }),
        }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.owner.engine
    }

    /// The calling thread's link to the engine.
    #[inline]
    pub(crate) fn link(&self) -> Arc<Link> {
        static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS_SEEN.fetch_add(1, Relaxed));

        let links = &self.owner.links;
        Arc::clone(&links[THREAD.with(|thread| *thread) & (links.len() - 1)])
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.name())
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}
