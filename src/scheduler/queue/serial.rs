//! The tasks of one serial key, which run one at a time in the order of their submission.

use super::ordered::SortKey;
use crate::config::Key;
use crate::raw_task::TaskRef;
use crate::util::{Seq, SeqQueue};

#[derive(Default)]
#[repr(C)]
pub(crate) struct SerialQueue {
    /// The task that has the key. It is in its tenant's queue, or has left that to be run.
    pub(crate) owner: Option<TaskRef>,
    /// Queued tasks that wait for the key.
    pub(super) held: SeqQueue<TaskRef>,
    /// The waiters that have this key, each with its tenant. Only the first can be let in.
    pub(super) waiters: SeqQueue<(Option<Key>, SortKey)>,
    pub(super) first_waiter: FirstWaiter,
    pub(super) permits: usize,
}

/// Where a key's first waiter can be found.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum FirstWaiter {
    #[default]
    Nowhere,
    /// On its tenant's list of waiters.
    Listed(Seq),
    /// Taken off its tenant's list, so that the tenant's other waiters can pass. The waiter needs
    /// more than this many free slots.
    Blocked(usize, Seq),
}

impl SerialQueue {
    /// Whether the task numbered `seq` could have the key now.
    pub(super) fn is_free_for(&self, seq: Seq) -> bool {
        self.owner.is_none()
            && self.held.oldest().is_none_or(|(first, _)| seq <= first)
            && !self.has_waiter_before(seq)
    }

    /// The waiter that is next in line for the key, if no task has the key.
    pub(crate) fn next_waiter(&self) -> Option<Seq> {
        if self.owner.is_some() {
            return None;
        }
        self.waiters.oldest().map(|(seq, _)| seq)
    }

    /// Gives the key to `task`, which is numbered `seq`, if it is free for it.
    pub(super) fn try_own(&mut self, task: &TaskRef, seq: Seq) -> bool {
        let is_free = self.is_free_for(seq);
        if is_free {
            self.owner = Some(TaskRef::clone(task));
        }
        is_free
    }

    pub(crate) fn has_waiter_before(&self, seq: Seq) -> bool {
        self.waiters.oldest().is_some_and(|(first, _)| first < seq)
    }

    /// If the key is free and a queued task is next, gives that task the key and returns it.
    pub(super) fn release(&mut self) -> Option<TaskRef> {
        let (next, _) = self.held.oldest()?;
        if !self.is_free_for(next) {
            return None;
        }
        self.owner = self.held.pop_oldest();
        self.owner.clone()
    }

    pub(super) fn release_memory(&mut self) {
        self.held.release_memory();
        self.waiters.release_memory();
    }

    pub(super) fn is_unused(&self) -> bool {
        self.owner.is_none() && self.held.len() + self.waiters.len() + self.permits == 0
    }
}
