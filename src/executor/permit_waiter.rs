//! Waiting for a permit.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::Executor;
use crate::error::Rejected;
use crate::scheduler::PermitRequest;
use crate::task::TaskOptions;
use crate::util::unwind;

/// A caller's wait for a permit. Dropping it passes its place, or its permit, to the next waiter.
pub(crate) struct PermitWaiter {
    executor: Arc<Executor>,
    request: PermitRequest,
}

impl PermitWaiter {
    /// A draining pool still lets a caller wait if its task `is_follow_up` to accepted work.
    pub(crate) fn new(pool: &Arc<Executor>, options: TaskOptions, is_follow_up: bool) -> Self {
        let request = PermitRequest {
            options,
            is_follow_up,
            waiting: None,
        };
        let executor = Arc::clone(pool);
        PermitWaiter { executor, request }
    }

    /// After `Ready(Ok)` the caller owns a permit, for [`OnFull::UsePermit`] or
    /// `Scheduler::release_permit`. Polling again then starts a new wait.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>> {
        // The waker's `clone` and `drop` may panic, which must not lose a place or a permit.
        let mut waker = cx.waker().clone();
        let (pool, request) = (&self.executor, &mut self.request);
        request.is_follow_up |= pool.may_follow_up();
        let now = pool.clock.now();
        let result = pool.step(|scheduler| scheduler.reserve(request, &mut waker, now));
        unwind::dispose(waker);
        result
    }
}

impl Drop for PermitWaiter {
    fn drop(&mut self) {
        if self.request.waiting.is_some() {
            self.executor
                .step(|scheduler| scheduler.unreserve(&self.request));
        }
    }
}
