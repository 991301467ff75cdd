//! Submits a batch one task at a time, as there is room and until its time is up.

use std::collections::VecDeque;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::error::{AbortReason, RejectReason};
use crate::executor::{BatchGuard, OnFull, PermitWaiter, RejectedTask, Sleep, When};
use crate::pool::{Pool, TaskBuilder};
use crate::task::{Flag, JoinHandle, Task, TaskContext, TaskKind, TaskRef};
use crate::util::{Timestamp, budgeted};

pub(super) struct BatchSubmitter<T> {
    /// The tasks that the pool has yet to take, in input order.
    pending: VecDeque<(TaskRef, JoinHandle<T>)>,
    /// Set while the first of them is prepared and waiting for room.
    waiter: Option<PermitWaiter>,
    /// When the first poll was, and its context.
    origin: Option<(Timestamp, TaskContext)>,
    /// Each task has this timeout too, so that it also fires between polls.
    timeout: Option<Duration>,
    sleep: Option<Sleep>,
    ended: bool,
    /// These two are held until the last task is submitted.
    draining: Option<BatchGuard>,
    waiting: Option<BatchGuard>,
    pool: Pool,
}

impl<T> BatchSubmitter<T> {
    #[track_caller]
    pub(super) fn new<K: Task<Output = T>>(
        pool: &Pool,
        tasks: impl IntoIterator<Item = K>,
        timeout: Option<Duration>,
    ) -> Self {
        let location = Location::caller();
        let prepare = |task| {
            let mut builder = TaskBuilder::new(pool, task, location);
            if let Some(timeout) = timeout {
                builder = builder.timeout(timeout);
            }
            builder.split(TaskKind::InBatch)
        };
        let pending = tasks.into_iter().map(prepare).collect();
        BatchSubmitter {
            pending,
            waiter: None,
            origin: None,
            timeout,
            sleep: None,
            ended: false,
            draining: None,
            waiting: None,
            pool: pool.clone(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    /// Ready once, when the time is up. The first call starts the clock and takes the context.
    pub(super) fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.origin.is_none() {
            let executor = self.pool.executor();
            self.sleep = self
                .timeout
                .map(|timeout| Sleep::new(Arc::clone(executor), timeout));
            self.origin = Some((executor.clock.now(), self.pool.current_context()));
            self.draining = BatchGuard::draining(executor);
        }
        let Some(sleep) = &mut self.sleep else {
            return Poll::Pending;
        };
        ready!(sleep.poll(cx));
        self.sleep = None;
        Poll::Ready(())
    }

    /// Submits the next task and returns its handle. After `cancel_all` it submits nothing.
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<JoinHandle<T>>> {
        budgeted(cx, |cx| self.poll_next_unbudgeted(cx))
    }

    fn poll_next_unbudgeted(&mut self, cx: &mut Context<'_>) -> Poll<Option<JoinHandle<T>>> {
        let Some((task, _)) = self.pending.front() else {
            self.release_guards();
            return Poll::Ready(None);
        };
        if self.sleep.as_ref().is_some_and(Sleep::is_elapsed) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if !self.ended
            && let Err(refusal) = ready!(self.poll_submit(Arc::clone(task), cx))
        {
            drop(self.pool.executor().reject(refusal));
        }
        let next = self.pending.pop_front();
        if self.pending.is_empty() {
            self.release_guards();
        }
        Poll::Ready(next.map(|(_, handle)| handle))
    }

    fn poll_submit(
        &mut self,
        task: TaskRef,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), RejectedTask>> {
        let executor = self.pool.executor();
        let (start, context) = self.origin.as_ref().expect("`poll_timeout` comes first");
        let admit = |task, on_full| executor.admit(task, When::Now(on_full), *start);
        let waiter = match &mut self.waiter {
            Some(waiter) => waiter,
            None => {
                if self.draining.is_some() {
                    task.header().flags.set(Flag::FollowUp);
                }
                if let Err(rejected) = executor.prepare(&task, context.duplicate(), *start) {
                    return Poll::Ready(Err(RejectedTask { task, rejected }));
                }
                match admit(Arc::clone(&task), OnFull::Reject) {
                    Err(full) if full.rejected.reason() == RejectReason::Full => {
                        if self.waiting.is_none() {
                            self.waiting = BatchGuard::waiting(executor);
                        }
                        let mut waiter =
                            PermitWaiter::new(Arc::clone(executor), self.pool.options.clone());
                        if task.header().flags.has(Flag::FollowUp) {
                            waiter.mark_follow_up();
                        }
                        self.waiter.insert(waiter)
                    }
                    admitted => return Poll::Ready(admitted),
                }
            }
        };
        // The task may time out while it waits.
        let can_expire = task.header().next_deadline.get() != Timestamp::NEVER;
        if (can_expire || task.header().is_aborted())
            && self.pending[0].1.task.poll_finished(cx).is_ready()
        {
            self.waiter = None;
            return Poll::Ready(Ok(()));
        }
        let granted = ready!(waiter.poll(cx));
        self.waiter = None;
        Poll::Ready(match granted {
            Ok(()) => admit(task, OnFull::UsePermit),
            Err(rejected) => Err(RejectedTask { task, rejected }),
        })
    }

    fn release_guards(&mut self) {
        self.draining = None;
        self.waiting = None;
    }

    /// Ends the tasks that the pool has yet to take.
    pub(super) fn cancel_all(&mut self, reason: &AbortReason) {
        self.waiter = None;
        self.ended = true;
        self.release_guards();
        for (_, handle) in &self.pending {
            handle.cancel_with(reason);
        }
    }
}

impl<T> Drop for BatchSubmitter<T> {
    fn drop(&mut self) {
        self.cancel_all(&AbortReason::CANCELLED);
    }
}
