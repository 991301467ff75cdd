//! Reads the tenants and the serial keys for the metrics, a few at a time.

use super::RunQueue;
use super::fair::NO_TENANT;
use crate::metrics::TenantMetrics;
use crate::util::Timestamp;

/// How many tenants, and how many keys, are read under one hold of the pool's lock.
const ENTRIES_PER_SURVEY: usize = if cfg!(test) { 2 } else { 1024 };

/// What some of the tenants and keys hold.
pub(crate) struct Survey {
    /// An earlier survey may have had some of these too.
    pub(crate) tenants: Vec<TenantMetrics>,
    /// When the oldest of their queued tasks was ready, or `NEVER`.
    pub(crate) oldest: Timestamp,
    /// How many entries are left for the next survey.
    pub(crate) rest: usize,
}

impl RunQueue {
    /// Reads the last of the `rest` entries that are left.
    pub(crate) fn survey(&self, rest: usize, unserved: usize) -> Survey {
        let end = rest.min(self.tenants.named.len().max(self.keys.len()));
        let ids = end.saturating_sub(ENTRIES_PER_SURVEY)..end;
        let named = || self.tenants.named.range(ids.clone());
        let active = named().filter(|(_, tenant)| tenant.has_tasks());
        let tenants = active.map(|(key, tenant)| TenantMetrics {
            key: key.clone(),
            running: tenant.running,
            queued: tenant.queued() - tenant.served(unserved),
        });
        let queued = named().flat_map(|(_, tenant)| tenant.queue.oldest());
        let keys = self.keys.range(ids.clone());
        let held = keys.filter_map(|(_, key)| key.held.values().next());
        let tasks = self.tenants[NO_TENANT].queue.oldest().chain(queued);
        let oldest = tasks.chain(held).map(|task| task.header().ready_at());
        Survey {
            tenants: tenants.collect(),
            oldest: oldest.fold(Timestamp::NEVER, Timestamp::min),
            rest: ids.start,
        }
    }
}
