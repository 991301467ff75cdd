//! Keeps a pool waiting for the rest of a batch.

use std::sync::Arc;

use super::Executor;
use crate::scheduler::External;

/// Tells the pool of a batch that has more tasks to submit.
pub(crate) struct BatchGuard(Arc<Executor>, External);

impl BatchGuard {
    /// `None` if the pool is already shut down.
    pub(crate) fn new(pool: &Arc<Executor>, kind: External) -> Option<BatchGuard> {
        let has_begun = pool.step(|scheduler| scheduler.begin_batch(kind));
        has_begun.then(|| BatchGuard(Arc::clone(pool), kind))
    }
}

impl Drop for BatchGuard {
    fn drop(&mut self) {
        self.0.step(|scheduler| scheduler.end_external(self.1));
    }
}
