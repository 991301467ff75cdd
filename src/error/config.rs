use std::error::Error;
use std::fmt;

use crate::config::{Growth, Limits, MAX_THREADS, Order, Queue, RejectionPolicy};

/// A setting that cannot work. The message names the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pool: String,
    kind: ConfigErrorKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ConfigErrorKind {
    NulInName,
    NoThreads,
    TooManyThreads(usize),
    CoreAboveMax {
        core: usize,
        max: usize,
    },
    UnreachableMax {
        core: usize,
        max: usize,
    },
    NothingToDiscard,
    FixedSize,
    OrderChanged {
        current: Order,
        wanted: Order,
    },
    #[cfg(feature = "rayon")]
    ThreadsRefused(String),
    #[cfg(feature = "prometheus")]
    DuplicateName,
}

impl ConfigErrorKind {
    pub(crate) fn in_pool(self, pool: &str) -> ConfigError {
        ConfigError {
            pool: pool.to_owned(),
            kind: self,
        }
    }
}

/// The rules that building and reconfiguring share.
pub(crate) fn check_limits(limits: &Limits) -> Result<(), ConfigErrorKind> {
    let Limits { core, max, .. } = *limits;
    let never_grows = limits.queue == Queue::Unbounded && limits.growth == Growth::QueueFirst;
    if limits.rejection == Some(RejectionPolicy::DiscardOldest) && limits.queue.capacity() == 0 {
        Err(ConfigErrorKind::NothingToDiscard)
    } else if max == 0 {
        Err(ConfigErrorKind::NoThreads)
    } else if core.max(max) > MAX_THREADS {
        Err(ConfigErrorKind::TooManyThreads(core.max(max)))
    } else if core > max {
        Err(ConfigErrorKind::CoreAboveMax { core, max })
    } else if never_grows && max > core.max(1) {
        Err(ConfigErrorKind::UnreachableMax { core, max })
    } else {
        Ok(())
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool {:?}: ", self.pool)?;
        match &self.kind {
            ConfigErrorKind::NulInName => {
                f.write_str("the name has a NUL byte, which thread names cannot hold; remove it")
            }
            ConfigErrorKind::NoThreads => {
                f.write_str("max_threads is 0, so no task could run; set it to at least 1")
            }
            ConfigErrorKind::TooManyThreads(threads) => write!(
                f,
                "{threads} threads is more than MAX_THREADS; \
                 set core_threads and max_threads to at most {MAX_THREADS}"
            ),
            ConfigErrorKind::CoreAboveMax { core, max } => write!(
                f,
                "core_threads ({core}) is above max_threads ({max}); \
                 lower core_threads or raise max_threads"
            ),
            ConfigErrorKind::UnreachableMax { core, max } => write!(
                f,
                "max_threads ({max}) can never be reached from core_threads ({core}), because \
                 Growth::QueueFirst adds threads only when the queue is full and the queue is \
                 unbounded; use Queue::Bounded or Growth::ThreadsFirst, or make the sizes equal"
            ),
            ConfigErrorKind::NothingToDiscard => f.write_str(
                "DiscardOldest evicts a queued task, but a rendezvous queue holds none; \
                 use Queue::Bounded(1) or more, or RejectionPolicy::Discard",
            ),
            ConfigErrorKind::FixedSize => f.write_str(
                "single-thread and work-stealing pools cannot be resized; \
                 use Pool::fixed or Builder::build for a pool that can",
            ),
            ConfigErrorKind::OrderChanged { current, wanted } => write!(
                f,
                "order cannot change from {current:?} to {wanted:?} while the pool runs; \
                 leave it out of the settings, or build a new pool"
            ),
            #[cfg(feature = "rayon")]
            ConfigErrorKind::ThreadsRefused(error) => write!(
                f,
                "the work-stealing threads could not start ({error}); \
                 lower max_threads or stack_size, or raise the process's limits"
            ),
            #[cfg(feature = "prometheus")]
            ConfigErrorKind::DuplicateName => f.write_str(
                "the collector already has a pool of this name; \
                 give each pool its own with Builder::name",
            ),
        }
    }
}

impl Error for ConfigError {}
