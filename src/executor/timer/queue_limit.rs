//! `max_queue_wait`: a timeout that only applies until its task starts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::DeadlineKind;
use crate::raw_task::{Header, TaskKind};
use crate::util::{Timestamp, nanos};

const NO_LIMIT: u64 = nanos(Duration::MAX);

/// The limit, in nanoseconds. Submitters read it without a lock.
pub(crate) struct QueueLimit(AtomicU64);

impl QueueLimit {
    pub(crate) fn new(limit: Duration) -> QueueLimit {
        QueueLimit(AtomicU64::new(nanos(limit)))
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Duration> {
        let limit = self.0.load(Relaxed);
        (limit != NO_LIMIT).then(|| Duration::from_nanos(limit))
    }

    /// Whether the pool's limit counts for `task`. A task from `enqueue` must not be lost, so only a
    /// limit of its own can end it.
    pub(crate) fn applies_to(task: &Header) -> bool {
        task.kind != TaskKind::Enqueued && task.options().own_max_queue_wait().is_none()
    }

    /// The limit of `task`: its own, or the pool's.
    #[inline]
    pub(crate) fn of(&self, task: &Header) -> Option<Duration> {
        if self.0.load(Relaxed) == NO_LIMIT && task.options().settings().is_none() {
            return None;
        }
        let limit = if QueueLimit::applies_to(task) {
            self.get()
        } else {
            task.options().own_max_queue_wait()
        };
        // A scheduled task is always a moment late.
        limit.filter(|limit| !limit.is_zero() || !task.is_scheduled())
    }

    /// Returns whether that was a change. `None` changes nothing.
    pub(crate) fn update(&self, limit: Option<Duration>) -> bool {
        limit.is_some_and(|limit| self.0.swap(nanos(limit), Relaxed) != nanos(limit))
    }

    /// The first deadline of a task that has not started: this limit, or the task's own timeout.
    /// `since` gives the time from which this limit counts.
    #[inline]
    pub(crate) fn first_deadline(
        &self,
        task: &Header,
        since: impl FnOnce() -> Timestamp,
    ) -> (Timestamp, DeadlineKind) {
        match self.of(task).map(|limit| since().plus(limit)) {
            Some(at) if at < task.expires_at() => (at, DeadlineKind::Start),
            _ => (task.expires_at(), DeadlineKind::End),
        }
    }

    /// When a new limit begins to count for `task`, which was submitted under `old_limit`. A group's
    /// task is ready long before it is submitted, and a new limit must not hold that against it.
    pub(crate) fn counts_from(
        task: &Header,
        old_limit: Option<Duration>,
        now: Timestamp,
    ) -> Timestamp {
        let deadline = task.next_deadline.get();
        match old_limit {
            _ if task.kind != TaskKind::InGroup => task.ready_at(),
            Some(limit) if deadline < task.expires_at() => deadline.minus(limit),
            _ => now,
        }
    }
}
