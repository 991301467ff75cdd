//! Submits a group one task at a time, as there is room and until its time is up.

use std::collections::VecDeque;
use std::panic::Location;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::error::{AbortReason, RejectReason};
use crate::executor::{External, InvokeGuard, OnFull, RejectedTask, When};
use crate::pool::{Pool, Reserve};
use crate::raw_task::{
    Flag, JoinHandle, Task, TaskContext, TaskKind, TaskOptions, TaskRef, new_task,
};
use crate::util::{Timestamp, budgeted};

/// A group needs no timer of its own. Each task has the group's timeout, and whenever the group is
/// pending, it is waiting for one of its tasks.
pub(super) struct GroupSubmitter<T> {
    /// The tasks that the pool has yet to take, in input order.
    pending: VecDeque<(TaskRef, JoinHandle<T>)>,
    /// Set while the first of them is prepared and waiting for room. It waits for a permit and not
    /// as a task, so that it cannot start before `invoke_any` has seen an earlier success.
    waiter: Option<Reserve>,
    /// When the first poll was, and its context.
    origin: Option<(Timestamp, TaskContext)>,
    timeout: Option<Duration>,
    has_ended: bool,
    /// These two are held until the last task is submitted.
    draining: Option<InvokeGuard>,
    waiting: Option<InvokeGuard>,
    pool: Pool,
}

impl<T> GroupSubmitter<T> {
    #[track_caller]
    pub(super) fn new<K: Task<Output = T>>(
        pool: &Pool,
        tasks: impl IntoIterator<Item = K>,
        timeout: Option<Duration>,
    ) -> Self {
        let location = Location::caller();
        let options = timeout.map(|limit| TaskOptions::new().timeout(limit));
        let pool = pool.with(options.unwrap_or_default());
        let prepare = |task| new_task(pool.new_header(TaskKind::InGroup, location), task);
        GroupSubmitter {
            pending: tasks.into_iter().map(prepare).collect(),
            waiter: None,
            origin: None,
            timeout,
            has_ended: false,
            draining: None,
            waiting: None,
            pool,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    /// Submits the next task and returns its handle. After `cancel_all` it submits nothing.
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<JoinHandle<T>>> {
        let executor = self.pool.executor();
        if self.origin.is_none() && !self.pending.is_empty() {
            self.origin = Some((executor.clock.now(), self.pool.current_context()));
            if executor.config.drain_on_shutdown {
                self.draining = executor.begin_invoke(External::DrainingGroup);
            }
        }
        budgeted(cx, |cx| {
            if let Err(refusal) = ready!(self.poll_submit(cx)) {
                drop(self.pool.executor().reject(refusal));
            }
            let next = self.pending.pop_front();
            if self.pending.is_empty() {
                self.draining = None;
                self.waiting = None;
            }
            Poll::Ready(next.map(|(_, handle)| handle))
        })
    }

    fn poll_submit(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), RejectedTask>> {
        let (Some((task, handle)), Some((start, context)), false) =
            (self.pending.front(), &self.origin, self.has_ended)
        else {
            return Poll::Ready(Ok(()));
        };
        let executor = self.pool.executor();
        let has_passed = |limit| start.plus(limit) <= executor.clock.now();
        if self.timeout.is_some_and(has_passed) {
            // The timer ends the submitted tasks, so that their callbacks do not run in this poll.
            self.cancel_all(&AbortReason::TIMED_OUT);
            return Poll::Ready(Ok(()));
        }
        let admit = |on_full| executor.admit(TaskRef::clone(task), When::Now(on_full), *start);
        let refuse = |rejected| RejectedTask {
            task: TaskRef::clone(task),
            rejected,
        };
        let mut waiter = match self.waiter.take() {
            Some(waiter) => waiter,
            None => {
                let is_follow_up =
                    self.draining.is_some() && task.header().flags.set(Flag::FollowUp);
                let prepared = executor.prepare(task, context.duplicate(), *start);
                prepared.map_err(refuse)?;
                match admit(OnFull::Reject) {
                    Err(full) if full.rejected.reason() == RejectReason::Full => {}
                    admitted => return Poll::Ready(admitted),
                }
                if self.waiting.is_none() {
                    self.waiting = executor.begin_invoke(External::WaitingGroup);
                }
                let mut waiter = self.pool.reserve();
                waiter.request.is_follow_up = is_follow_up;
                waiter
            }
        };
        // The task may time out while it waits.
        let header = task.header();
        let can_expire = header.next_deadline.get() != Timestamp::NEVER || header.is_aborted();
        if can_expire && handle.task.poll_finished(cx).is_ready() {
            return Poll::Ready(Ok(()));
        }
        let Poll::Ready(granted) = waiter.poll_room(cx) else {
            self.waiter = Some(waiter);
            return Poll::Pending;
        };
        granted.map_err(refuse)?;
        Poll::Ready(admit(OnFull::UsePermit))
    }

    /// Ends the tasks that the pool has yet to take.
    pub(super) fn cancel_all(&mut self, reason: &AbortReason) {
        self.waiter = None;
        self.draining = None;
        self.waiting = None;
        self.has_ended = true;
        for (_, handle) in &self.pending {
            handle.cancel_with(reason);
        }
    }
}

impl<T> Drop for GroupSubmitter<T> {
    fn drop(&mut self) {
        self.cancel_all(&AbortReason::CANCELLED);
    }
}
