//! `max_queue_wait`: a timeout that only applies until its task starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::timeouts::TimeoutEntry;
use crate::error::Rejected;
use crate::executor::Executor;
use crate::task::{Header, TaskRef};
use crate::util::{Timestamp, nanos};

const NO_LIMIT: u64 = nanos(Duration::MAX);

/// The limit, in nanoseconds. Submitters read it without a lock.
pub(crate) struct MaxQueueWait(AtomicU64);

impl Default for MaxQueueWait {
    fn default() -> Self {
        MaxQueueWait(AtomicU64::new(NO_LIMIT))
    }
}

impl MaxQueueWait {
    #[inline]
    pub(crate) fn get(&self) -> Option<Duration> {
        let limit = self.0.load(Relaxed);
        (limit != NO_LIMIT).then(|| Duration::from_nanos(limit))
    }

    /// Returns whether that was a change.
    pub(crate) fn replace(&self, limit: Duration) -> bool {
        self.0.swap(nanos(limit), Relaxed) != nanos(limit)
    }
}

impl Executor {
    /// Times `task` out unless it starts within the limit of `since`, in place of any earlier
    /// limit. Fails if the timer thread cannot start.
    pub(crate) fn set_start_deadline(
        &self,
        task: &TaskRef,
        since: Timestamp,
    ) -> Result<(), Rejected> {
        let header = task.header();
        self.clear_start_deadline(header);
        let at = self
            .time
            .max_queue_wait
            .get()
            .map(|limit| since.plus(limit));
        let Some(at) = at.filter(|at| *at < header.expires_at().unwrap_or(Timestamp::NEVER)) else {
            return Ok(());
        };
        header.set_start_by(at);
        self.insert_timeout((at, header.id), TimeoutEntry::Start(Arc::clone(task)))?;
        // When the limit is changed, the task may have left the queue meanwhile.
        if header.has_started() || header.is_aborted() {
            self.remove_timeout((at, header.id), Some(header));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn clear_start_deadline(&self, task: &Header) {
        if task.start_by() != Timestamp::NEVER {
            self.remove_timeout((task.start_by(), task.id), Some(task));
            task.set_start_by(Timestamp::NEVER);
        }
    }
}
