use std::error::Error;
use std::fmt;

use crate::config::{Growth, Limits, MAX_THREADS, Queue, RejectionPolicy};

/// A setting that cannot work. The message names the cause and the cure.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let error = Pool::builder().max_threads(0).build().unwrap_err();
/// assert!(error.to_string().contains("set it to at least 1"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConfigError {
    pool: String,
    message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool {:?}: {}", self.pool, self.message)
    }
}

impl Error for ConfigError {}

impl ConfigError {
    pub(crate) fn new(pool: &str, message: impl Into<String>) -> ConfigError {
        let (pool, message) = (pool.to_owned(), message.into());
        ConfigError { pool, message }
    }

    pub(crate) fn fixed_size(pool: &str) -> ConfigError {
        let message = "single-thread and work-stealing pools cannot be resized; \
                       use Pool::fixed or Builder::build for a pool that can";
        ConfigError::new(pool, message)
    }
}

/// The rules that building and reconfiguring share.
pub(crate) fn check_limits(pool: &str, limits: &Limits) -> Result<(), ConfigError> {
    let Limits { core, max, .. } = *limits;
    let never_grows = limits.queue == Queue::Unbounded && limits.growth == Growth::QueueFirst;
    let evicts = limits.rejection == Some(RejectionPolicy::DiscardOldest);
    let message = if evicts && limits.queue.capacity() == 0 {
        "DiscardOldest evicts a queued task, but a rendezvous queue holds none; \
         use Queue::Bounded(1) or more, or RejectionPolicy::Discard"
            .to_owned()
    } else if max == 0 {
        "max_threads is 0, so no task could run; set it to at least 1".to_owned()
    } else if core.max(max) > MAX_THREADS {
        format!(
            "{} threads is more than MAX_THREADS; \
             set core_threads and max_threads to at most {MAX_THREADS}",
            core.max(max)
        )
    } else if core > max {
        format!(
            "core_threads ({core}) is above max_threads ({max}); \
             lower core_threads or raise max_threads"
        )
    } else if never_grows && max > core.max(1) {
        format!(
            "max_threads ({max}) can never be reached from core_threads ({core}), because \
             Growth::QueueFirst adds threads only when the queue is full and the queue is \
             unbounded; use Queue::Bounded or Growth::ThreadsFirst, or make the sizes equal"
        )
    } else {
        return Ok(());
    };
    Err(ConfigError::new(pool, message))
}
