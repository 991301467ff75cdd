//! The settings that an operator can read from a file, and change while the pool runs.

use std::time::Duration;

use super::{Growth, Limits, Order, Queue, RejectionPolicy, ThreadPriority};

/// A pool's settings as plain data. `None` leaves a setting as it is.
///
/// Give them to [`Builder::settings`](crate::Builder::settings) or
/// [`Pool::reconfigure`](crate::Pool::reconfigure), and read them with
/// [`Pool::settings`](crate::Pool::settings).
///
/// ```
/// use coremax::{Pool, Queue, Settings};
///
/// let mut settings = Settings::default();
/// settings.max_threads = Some(8);
/// settings.queue = Some(Queue::Bounded(64));
/// let pool = Pool::builder().name("db").settings(&settings).build()?;
/// assert_eq!(pool.settings().queue, Some(Queue::Bounded(64)));
/// # Ok::<(), coremax::ConfigError>(())
/// ```
///
/// With the feature `serde` it reads and writes TOML, JSON and other self-describing formats:
///
/// ```toml
/// max_threads = 8
/// queue = 64 # or "unbounded"
/// keep_alive = "30s"
/// order = "adaptive"
/// ```
///
/// An unknown field or value is an error that lists the known ones. The
/// [manual](crate::manual::operating) has every field's values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// See [`Builder::core_threads`](crate::Builder::core_threads).
    pub core_threads: Option<usize>,
    /// See [`Builder::max_threads`](crate::Builder::max_threads).
    pub max_threads: Option<usize>,
    /// See [`Builder::keep_alive`](crate::Builder::keep_alive).
    pub keep_alive: Option<Duration>,
    /// See [`Builder::queue`](crate::Builder::queue).
    pub queue: Option<Queue>,
    /// See [`Builder::order`](crate::Builder::order). It cannot change once the pool is built.
    pub order: Option<Order>,
    /// See [`Builder::growth`](crate::Builder::growth).
    pub growth: Option<Growth>,
    /// See [`Builder::rejection`](crate::Builder::rejection). It replaces a `rejection_with` hook.
    pub rejection: Option<RejectionPolicy>,
    /// See [`Builder::max_waiters`](crate::Builder::max_waiters).
    pub max_waiters: Option<usize>,
    /// See [`Builder::max_queue_wait`](crate::Builder::max_queue_wait). `Duration::MAX` lifts it.
    pub max_queue_wait: Option<Duration>,
    /// See [`Builder::thread_priority`](crate::Builder::thread_priority). It cannot change once the
    /// pool is built.
    pub thread_priority: Option<ThreadPriority>,
    /// See [`Builder::spin`](crate::Builder::spin).
    pub spin: Option<bool>,
    /// Set in the settings of a pool whose `rejection_with` hook is in charge, so that they restore it.
    pub(crate) has_rejection_hook: bool,
}

impl Settings {
    /// Copies into `limits` those of its settings that are set here.
    pub(crate) fn apply_to(&self, limits: &mut Limits) {
        limits.core = self.core_threads.unwrap_or(limits.core);
        limits.has_own_core |= self.core_threads.is_some();
        limits.max = self.max_threads.unwrap_or(limits.max);
        limits.keep_alive = self.keep_alive.unwrap_or(limits.keep_alive);
        limits.queue = self.queue.unwrap_or(limits.queue);
        limits.growth = self.growth.unwrap_or(limits.growth);
        limits.rejection = self.rejection.or(limits.rejection);
        limits.max_waiters = self.max_waiters.unwrap_or(limits.max_waiters);
    }
}
