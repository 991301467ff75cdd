//! Changing a tenant's limits while the pool runs.

use super::Pool;
use crate::config::{Key, TenantLimits};

/// # Tenants
impl Pool {
    /// Replaces one tenant's limits, at once. Lower caps stop no running task and drop no queued one.
    ///
    /// The pool remembers the tenant until [`reset_tenant`](Pool::reset_tenant).
    ///
    /// ```
    /// use coremax::{Pool, TenantLimits};
    ///
    /// let pool = Pool::fixed(8);
    /// pool.set_tenant("premium", TenantLimits::new().weight(4));
    /// pool.set_tenant("crawler", TenantLimits::new().max_running(1).max_queued(10));
    /// ```
    pub fn set_tenant(&self, key: impl Into<Key>, limits: TenantLimits) {
        self.executor().set_tenant(&key.into(), Some(limits));
    }

    /// Gives a tenant the [default limits](crate::Builder::tenant_defaults) again.
    pub fn reset_tenant(&self, key: impl Into<Key>) {
        self.executor().set_tenant(&key.into(), None);
    }
}
