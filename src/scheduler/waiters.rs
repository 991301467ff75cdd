//! Callers and tasks that are waiting for room.

use std::task::Waker;

use crate::task::TaskRef;
use crate::util::{SeqQueue, Timestamp};

pub(super) enum Waiter {
    /// A caller of `reserve`. It is given a permit and woken.
    Caller(Waker),
    /// A submitted task. It is admitted without waking its submitter, or refused at `until`.
    Task { task: TaskRef, until: Timestamp },
}

/// Served first come, first served.
pub(super) type Waiters = SeqQueue<Waiter>;

impl Waiter {
    pub(super) fn into_task(self) -> Option<TaskRef> {
        match self {
            Waiter::Caller(_) => None,
            Waiter::Task { task, .. } => Some(task),
        }
    }
}
