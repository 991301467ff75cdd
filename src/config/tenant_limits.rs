//! A tenant's weight and caps.

/// One tenant's share of a pool; see [`TaskOptions::tenant`](crate::TaskOptions::tenant).
///
/// ```
/// use coremax::{Pool, TenantLimits};
///
/// let limits = TenantLimits::new().max_running(4).max_queued(100);
/// let pool = Pool::builder().max_threads(16).tenant_defaults(limits).build()?;
/// pool.set_tenant("premium", limits.weight(3));
/// # Ok::<(), coremax::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "limits do nothing until they are given to a pool"]
pub struct TenantLimits {
    pub(crate) weight: u32,
    pub(crate) max_running: usize,
    pub(crate) max_queued: usize,
}

impl Default for TenantLimits {
    fn default() -> Self {
        TenantLimits::new()
    }
}

impl TenantLimits {
    /// Weight 1 and no caps.
    pub fn new() -> Self {
        TenantLimits {
            weight: 1,
            max_running: usize::MAX,
            max_queued: usize::MAX,
        }
    }

    /// Tenants that have work share the threads' time in proportion to their weights.
    ///
    /// # Panics
    ///
    /// If `weight` is 0.
    #[track_caller]
    pub fn weight(self, weight: u32) -> Self {
        assert!(
            weight > 0,
            "a tenant's weight is 0, so it would get no time; use at least 1"
        );
        TenantLimits { weight, ..self }
    }

    /// The most threads that the tenant may use at once, even if others are idle.
    ///
    /// # Panics
    ///
    /// If `threads` is 0.
    #[track_caller]
    pub fn max_running(mut self, threads: usize) -> Self {
        assert!(
            threads > 0,
            "a tenant's max_running is 0, so no task could run; use at least 1"
        );
        self.max_running = threads;
        self
    }

    /// The most queue slots that the tenant may hold. Beyond that, the pool is full for it. With 0,
    /// its tasks get in only when a worker is free for them.
    pub fn max_queued(mut self, tasks: usize) -> Self {
        self.max_queued = tasks;
        self
    }
}
