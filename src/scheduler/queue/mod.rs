//! The tasks that are waiting for a worker. The queue decides which of them may start.

mod ready;

use std::{iter, mem};

pub(super) use self::ready::SortKey;

use self::ready::ReadyQueue;
use crate::config::Order;
use crate::task::{Header, TaskRef};
use crate::util::Seq;

/// A rule that holds some tasks back until others have ended.
pub(crate) trait StartRule: Send + Sync {
    /// Whether `task` may start now.
    fn allows(&self, task: &Header) -> bool;

    /// Notes that an allowed task has become runnable. `release` follows exactly once.
    fn acquire(&mut self, task: &Header);

    /// Notes that `task` has ended, and returns a held task that has acquired its place.
    fn release(&mut self, task: &Header) -> Option<TaskRef>;

    /// The tasks that were not allowed, oldest first.
    fn held(&mut self) -> &mut Vec<TaskRef>;

    fn held_len(&self) -> usize;
}

/// A task starts only through [`pop`](Self::pop), [`take`](Self::take) or
/// [`try_claim`](Self::try_claim). Each is followed by one [`on_finish`](Self::on_finish), even if
/// the task never ran, or else by [`unclaim`](Self::unclaim).
#[repr(C)]
pub(crate) struct RunQueue {
    ready: ReadyQueue,
    pub(crate) rule: Option<Box<dyn StartRule>>,
    released: bool,
}

impl Default for RunQueue {
    fn default() -> RunQueue {
        RunQueue::new(Order::Fifo)
    }
}

impl RunQueue {
    pub(crate) fn new(order: Order) -> RunQueue {
        RunQueue {
            ready: ReadyQueue::new(order),
            rule: None,
            released: false,
        }
    }

    /// How many queued tasks may start now.
    #[inline]
    pub(super) fn runnable(&self) -> usize {
        self.ready.len()
    }

    /// How many queued tasks may not start yet.
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.rule.as_ref().map_or(0, |rule| rule.held_len())
    }

    pub(super) fn sort_key(&self, priority: i32, seq: Seq) -> SortKey {
        self.ready.sort_key(priority, seq)
    }

    /// See [`ReadyQueue::due_after`].
    pub(super) fn due_after(&self, key: SortKey) -> usize {
        self.ready.due_after(key)
    }

    /// The scheduled tasks that have come due.
    pub(super) fn due(&self) -> impl Iterator<Item = &TaskRef> {
        self.ready.due()
    }

    /// Whether `task` would be runnable if it were pushed now.
    #[inline]
    pub(super) fn would_run(&self, task: &Header) -> bool {
        self.rule.as_ref().is_none_or(|rule| rule.allows(task))
    }

    #[inline]
    pub(super) fn push(&mut self, task: TaskRef) {
        match (self.try_claim(task.header()), &mut self.rule) {
            (false, Some(rule)) => rule.held().push(task),
            _ => self.ready.push(task),
        }
    }

    /// Starts the next runnable task.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<TaskRef> {
        self.ready.pop()
    }

    /// Starts a queued task out of order, if it is runnable.
    pub(super) fn take(&mut self, task: &Header) -> Option<TaskRef> {
        self.ready.remove(task)
    }

    /// Asks to start a task that is not in the queue.
    #[inline]
    pub(super) fn try_claim(&mut self, task: &Header) -> bool {
        let allowed = self.would_run(task);
        if let Some(rule) = self.rule.as_mut().filter(|_| allowed) {
            rule.acquire(task);
        }
        allowed
    }

    /// Queues a claimed task that could not start after all. It keeps its place.
    pub(super) fn unclaim(&mut self, task: TaskRef) {
        self.ready.push(task);
    }

    #[inline]
    pub(super) fn on_finish(&mut self, task: &Header) {
        if let Some(next) = self.rule.as_mut().and_then(|rule| rule.release(task)) {
            self.ready.push(next);
            self.released = true;
        }
    }

    /// Whether a held task has become runnable since the last call.
    #[inline]
    pub(super) fn take_released(&mut self) -> bool {
        self.released && mem::take(&mut self.released)
    }

    /// Removes a task that will not run.
    pub(super) fn remove(&mut self, task: &Header) -> Option<TaskRef> {
        let ready = self.take(task).inspect(|_| self.on_finish(task));
        ready.or_else(|| {
            let held = self.rule.as_mut()?.held();
            let index = held.iter().position(|held| held.id() == task.id)?;
            Some(held.remove(index))
        })
    }

    /// Removes the task that `DiscardOldest` drops for `newcomer`; see [`ReadyQueue::evict_for`].
    pub(super) fn evict_for(&mut self, newcomer: &Header, spared: usize) -> Option<TaskRef> {
        let victim = self.ready.evict_for(newcomer, spared);
        victim.inspect(|victim| self.on_finish(victim.header()))
    }

    /// Removes every task, in the order in which they would have started.
    pub(super) fn drain(&mut self) -> Vec<TaskRef> {
        let pop = || self.pop().inspect(|task| self.on_finish(task.header()));
        let mut tasks: Vec<TaskRef> = iter::from_fn(pop).collect();
        if let Some(rule) = &mut self.rule {
            tasks.append(rule.held());
        }
        tasks
    }
}
