//! A pool's sizes and bounds, and the rules that they must keep.

use std::time::Duration;

use super::{Growth, MAX_THREADS, Queue, RejectionPolicy};
use crate::error::ConfigError;

/// As in the JDK's cached pool and in Tomcat.
const DEFAULT_KEEP_ALIVE: Duration = Duration::from_secs(60);

/// More than any service has open requests, yet a bound on the memory that a flood can hold.
const DEFAULT_MAX_WAITERS: usize = 1 << 20;

/// The settings that decide between a thread, the queue and a refusal. A pool's only copy is in its
/// scheduler, so that a change takes effect in one step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) core: usize,
    /// Whether the user chose the core size. If not, it follows a lower maximum down.
    pub(crate) has_own_core: bool,
    pub(crate) max: usize,
    pub(crate) keep_alive: Duration,
    pub(crate) core_timeout: bool,
    pub(crate) queue: Queue,
    pub(crate) growth: Growth,
    pub(crate) max_waiters: usize,
    /// `None` if the `rejection_with` hook chooses.
    pub(crate) rejection: Option<RejectionPolicy>,
}

impl Limits {
    /// The defaults, for a pool of so many threads.
    pub(crate) fn new(threads: usize) -> Limits {
        Limits {
            core: threads,
            has_own_core: false,
            max: threads,
            keep_alive: DEFAULT_KEEP_ALIVE,
            core_timeout: false,
            queue: Queue::Unbounded,
            growth: Growth::ThreadsFirst,
            max_waiters: DEFAULT_MAX_WAITERS,
            rejection: Some(RejectionPolicy::Abort),
        }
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
