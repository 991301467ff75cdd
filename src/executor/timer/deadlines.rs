//! The deadlines of tasks and of the pool's own futures.

use std::ptr;
use std::sync::Arc;
use std::task::Waker;

use crate::error::AbortReason;
use crate::raw_task::{Header, TaskRef};
use crate::scheduler::{Action, Actions};
use crate::util::sync::Mutex;
use crate::util::{DeadlineQueue, TaskId, Timestamp};

/// What a task's deadline is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DeadlineKind {
    /// The task must have ended by then.
    End,
    /// The task must have started by then, because of `max_queue_wait`.
    Start,
}

enum Entry {
    Task(TaskRef, DeadlineKind),
    Wake(Waker),
}

/// Tells equal deadlines apart. The runs of a periodic job share an id, so a task adds its address.
type Owner = (TaskId, usize);

/// Names the deadline of a future, which has an id of its own.
pub(crate) type WakerKey = (Timestamp, TaskId);

/// These have a lock of their own, so that they add nothing to the scheduler's steps. A task has at
/// most one entry, for whichever of its limits comes next.
///
/// A method that adds an entry returns whether that is now the earliest. If so, the caller must arm
/// the timer. A method that removes one returns whether that was the last.
#[derive(Default)]
pub(crate) struct Deadlines(Mutex<DeadlineQueue<Owner, Entry>>);

impl Deadlines {
    /// Replaces the entry of `task`, unless the task is past the stage that `limit` applies to.
    pub(crate) fn set(&self, task: &TaskRef, at: Timestamp, limit: DeadlineKind) -> bool {
        let header = task.header();
        let mut entries = self.0.lock();
        let is_past =
            || header.is_aborted() || (limit == DeadlineKind::Start && header.has_started());
        if is_past() {
            return false;
        }
        // The time is written before the stage is read again, and `clear` comes after a change of
        // stage. So either this sees the new stage, or `clear` sees that there is an entry.
        let previous = header.next_deadline.replace(at);
        if at != Timestamp::NEVER && is_past() {
            header.next_deadline.replace(previous);
            return false;
        }
        entries.remove((previous, owner(header)));
        let is_earliest = at < entries.next_deadline();
        if at != Timestamp::NEVER {
            entries.insert((at, owner(header)), Entry::Task(Arc::clone(task), limit));
        }
        is_earliest
    }

    pub(crate) fn clear(&self, task: &Header) -> bool {
        let mut entries = self.0.lock();
        let at = task.next_deadline.replace(Timestamp::NEVER);
        entries.remove((at, owner(task))).is_some() && entries.len() == 0
    }

    /// Adds or replaces the entry of a future.
    pub(crate) fn set_waker(&self, (at, id): WakerKey, waker: Waker) -> bool {
        let mut entries = self.0.lock();
        let _replaced = entries.remove((at, (id, 0)));
        let is_earliest = at < entries.next_deadline();
        entries.insert((at, (id, 0)), Entry::Wake(waker));
        // A waker's destructor is user code.
        drop(entries);
        is_earliest
    }

    pub(crate) fn clear_waker(&self, (at, id): WakerKey) -> bool {
        let mut entries = self.0.lock();
        let removed = entries.remove((at, (id, 0)));
        let is_empty = entries.len() == 0;
        drop(entries);
        removed.is_some() && is_empty
    }

    /// Has the tasks that are due aborted with `reason`, and the futures woken.
    pub(crate) fn expire(&self, now: Timestamp, reason: &AbortReason, out: &mut Actions) {
        loop {
            // The lock is released after each entry, so that many at once hold up no submitter.
            let mut entries = self.0.lock();
            match entries.pop_due(now) {
                None => return,
                Some(Entry::Wake(waker)) => out.push(Action::Wake(waker)),
                // The task has started just in time, so only its timeout is left.
                Some(Entry::Task(task, DeadlineKind::Start)) if !task.forbid_start() => {
                    let header = task.header();
                    let at = task.header().expires_at();
                    header.next_deadline.replace(at);
                    if at != Timestamp::NEVER {
                        let entry = Entry::Task(Arc::clone(&task), DeadlineKind::End);
                        entries.insert((at, owner(header)), entry);
                    }
                }
                Some(Entry::Task(task, _)) => out.abort(task, reason.clone()),
            }
        }
    }

    pub(crate) fn next(&self) -> Timestamp {
        self.0.lock().next_deadline()
    }
}

fn owner(task: &Header) -> Owner {
    (task.id, ptr::from_ref(task).addr())
}
