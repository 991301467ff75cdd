//! Permits, tenants' limits, and callers that have more tasks to submit.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::Executor;
use crate::config::{Key, TenantLimits};
use crate::error::Rejected;
use crate::raw_task::TaskOptions;
use crate::scheduler::{External, PermitRequest};
use crate::util::unwind;

impl Executor {
    /// Asks for a permit, or asks again. After `Ready(Ok)` the caller owns the room, for
    /// `OnFull::UsePermit` or for [`release_permit`](Self::release_permit).
    pub(crate) fn poll_reserve(
        &self,
        request: &mut PermitRequest,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Rejected>> {
        // The waker's `clone` and `drop` may panic, which must not lose a place or a permit.
        let mut waker = cx.waker().clone();
        request.is_follow_up |= self.config.drain_on_shutdown && self.is_running_task();
        let now = self.clock.now();
        let result = self.step(|scheduler| scheduler.reserve(request, &mut waker, now));
        unwind::dispose(waker);
        result
    }

    /// Passes the place of a caller that has left, or the permit that it has become, to the next waiter.
    pub(crate) fn unreserve(&self, request: &PermitRequest) {
        if request.waiting.is_some() {
            // The waker is user code, so it comes out of the step to be dropped.
            drop(self.step(|scheduler| scheduler.unreserve(request)));
        }
    }

    pub(crate) fn release_permit(&self, options: &TaskOptions) {
        self.step(|scheduler| scheduler.release_permit(options));
    }

    /// `None` restores the defaults.
    pub(crate) fn set_tenant(&self, key: &Key, limits: Option<TenantLimits>) {
        let now = self.clock.now();
        self.step(|scheduler| scheduler.set_tenant(key, limits, now));
    }

    /// Tells the pool of an `invoke_all` or `invoke_any` that has more tasks to submit. `None` if the
    /// pool is already shut down.
    pub(crate) fn begin_invoke(&self, kind: External) -> Option<InvokeGuard> {
        let has_begun = self.step(|scheduler| scheduler.begin_invoke(kind));
        has_begun.then(|| InvokeGuard {
            executor: self.arc(),
            kind,
        })
    }
}

/// Holds up termination, or idleness, until the last task has been submitted.
pub(crate) struct InvokeGuard {
    executor: Arc<Executor>,
    kind: External,
}

impl Drop for InvokeGuard {
    fn drop(&mut self) {
        self.executor
            .step(|scheduler| scheduler.end_external(self.kind));
    }
}
