//! Waiting for the pool to become idle or to terminate.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::Executor;
use crate::scheduler::Milestone;
use crate::util::{Seq, unwind};

/// Resolves once the pool has reached a milestone since the first poll.
pub(crate) struct MilestoneWait {
    pub(crate) executor: Arc<Executor>,
    milestone: Milestone,
    waiting: Option<Seq>,
}

impl MilestoneWait {
    pub(crate) fn new(executor: Arc<Executor>, milestone: Milestone) -> MilestoneWait {
        MilestoneWait {
            executor,
            milestone,
            waiting: None,
        }
    }
}

impl Future for MilestoneWait {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.milestone == Milestone::Idle && self.waiting.is_none() {
            self.executor.queue_due_tasks();
        }
        let mut waker = cx.waker().clone();
        let waiting =
            self.executor
                .scheduler
                .lock()
                .wait_for(self.milestone, self.waiting, &mut waker);
        self.waiting = waiting;
        unwind::dispose(waker);
        if waiting.is_some() {
            return Poll::Pending;
        }
        self.executor.registry.wait_for_publishing();
        Poll::Ready(())
    }
}

impl Drop for MilestoneWait {
    fn drop(&mut self) {
        if let Some(seq) = self.waiting {
            let waker = self
                .executor
                .scheduler
                .lock()
                .stop_waiting(self.milestone, seq);
            drop(waker);
        }
    }
}
