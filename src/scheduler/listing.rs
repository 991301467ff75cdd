//! Lists everything that waits, for a dump, a few entries at a time.

use std::panic::Location;

use super::Scheduler;
use super::admission::Waiter;
use super::queue::QueueCursor;
use crate::raw_task::{TaskOptions, TaskRef};
use crate::util::{Seq, Timestamp};

/// How many entries are read under one hold of the pool's lock.
const ENTRIES_PER_PAGE: usize = if cfg!(test) { 2 } else { 256 };

/// A task that waits, or a caller that waits for room.
pub(crate) enum Waiting {
    Task(TaskRef),
    Caller {
        location: &'static Location<'static>,
        options: TaskOptions,
        since: Timestamp,
    },
}

/// Where the next page begins. The parts are read against the way that a task moves through them, so
/// a task that moves meanwhile may be missed, and is not listed twice.
pub(crate) enum Cursor {
    Queue(QueueCursor),
    Waiters(Seq),
}

impl Cursor {
    pub(crate) const START: Cursor = Cursor::Queue(QueueCursor::START);
}

impl Scheduler {
    /// Adds the entries at `cursor` to `page`. Returns the next cursor, unless that was the last page.
    pub(crate) fn list_waiting(&self, cursor: Cursor, page: &mut Vec<Waiting>) -> Option<Cursor> {
        match cursor {
            Cursor::Queue(cursor) => {
                let add = |task: &TaskRef| page.push(Waiting::Task(TaskRef::clone(task)));
                let next = self.queue.list(cursor, ENTRIES_PER_PAGE, add);
                Some(next.map_or(Cursor::Waiters(Seq::NONE), Cursor::Queue))
            }
            Cursor::Waiters(start) => {
                let [_, mut rest] = self.waiters.partition(|seq| seq < start);
                let waiters = rest.by_ref().take(ENTRIES_PER_PAGE);
                page.extend(waiters.map(|(_, waiter)| match waiter {
                    Waiter::Task { task, .. } => Waiting::Task(TaskRef::clone(task)),
                    Waiter::Caller {
                        location,
                        options,
                        since,
                        ..
                    } => Waiting::Caller {
                        location,
                        options: options.clone(),
                        since: *since,
                    },
                }));
                rest.next().map(|(seq, _)| Cursor::Waiters(seq))
            }
        }
    }
}
