//! Waiting for the pool to become idle or to terminate.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::Executor;
use crate::scheduler::{Milestone, Scheduler};
use crate::util::{Seq, unwind};

/// Resolves once the pool has reached a milestone since the first poll.
pub(crate) struct MilestoneWait {
    pub(crate) executor: Arc<Executor>,
    milestone: Milestone,
    waiting: Option<Seq>,
}

impl MilestoneWait {
    pub(crate) fn new(executor: &Arc<Executor>, milestone: Milestone) -> MilestoneWait {
        MilestoneWait {
            executor: Arc::clone(executor),
            milestone,
            waiting: None,
        }
    }
}

impl Future for MilestoneWait {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let milestone = self.milestone;
        let waiting = self.waiting;
        if milestone == Milestone::Idle && waiting.is_none() {
            self.executor.queue_due_tasks();
        }
        let mut waker = cx.waker().clone();
        let wait = |scheduler: &mut Scheduler| scheduler.wait_for(milestone, waiting, &mut waker);
        self.waiting = self.executor.step(wait);
        unwind::dispose(waker);
        if self.waiting.is_some() {
            return Poll::Pending;
        }
        self.executor.registry.wait_for_publishing();
        self.executor.milestones.fetch_add(1, Relaxed);
        Poll::Ready(())
    }
}

impl Drop for MilestoneWait {
    fn drop(&mut self) {
        if let Some(seq) = self.waiting {
            // The waker is user code, so it comes out of the step to be dropped.
            let pool = &self.executor;
            drop(pool.step(|scheduler| scheduler.stop_waiting(self.milestone, seq)));
        }
    }
}
