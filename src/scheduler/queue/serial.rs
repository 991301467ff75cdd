//! The tasks of one serial key, which run one at a time in the order of their submission.

use super::sorted::SortKey;
use crate::key::Key;
use crate::task::TaskRef;
use crate::util::{Seq, SeqQueue};

#[derive(Default)]
#[repr(C)]
pub(super) struct SerialQueue {
    /// The task that has the key. It is in its tenant's queue, or has left that to be run.
    pub(super) owner: Option<TaskRef>,
    pub(super) is_owner_queued: bool,
    /// Queued tasks that wait for the key.
    pub(super) held: SeqQueue<TaskRef>,
    /// Those who wait for room, each with its tenant. Only the first can be let in.
    pub(super) waiters: SeqQueue<(Option<Key>, SortKey)>,
    pub(super) first_waiter: FirstWaiter,
    pub(super) permits: usize,
}

/// Where a key's first waiter can be found.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum FirstWaiter {
    #[default]
    Nowhere,
    /// Among its tenant's waiters.
    Listed(Seq),
    /// Set aside, so that it does not hold up those. It needs more than this many free slots.
    Blocked(usize, Seq),
}

impl SerialQueue {
    /// Whether the task numbered `seq` could have the key now.
    pub(super) fn is_free_for(&self, seq: Seq) -> bool {
        self.owner.is_none()
            && self.held.oldest().is_none_or(|(first, _)| seq <= first)
            && !self.has_waiter_before(seq)
    }

    pub(super) fn has_waiter_before(&self, seq: Seq) -> bool {
        self.waiters.oldest().is_some_and(|(first, _)| first < seq)
    }

    /// How many queue slots it holds. With no `unserved` task, an idle worker is taking its owner.
    pub(super) fn slots(&self, unserved: usize) -> usize {
        self.held.len() + self.permits + usize::from(self.is_owner_queued && unserved > 0)
    }

    /// If the key is free and a queued task is next, gives that task the key and returns it.
    pub(super) fn release(&mut self) -> Option<TaskRef> {
        let (next, _) = self.held.oldest()?;
        if !self.is_free_for(next) {
            return None;
        }
        self.owner = self.held.pop_oldest();
        self.is_owner_queued = true;
        self.owner.clone()
    }

    /// The queued tasks, in order.
    pub(super) fn queued(&self) -> impl Iterator<Item = &TaskRef> {
        let owner = self.owner.iter().filter(|_| self.is_owner_queued);
        owner.chain(self.held.values())
    }

    pub(super) fn release_memory(&mut self) {
        self.held.release_memory();
        self.waiters.release_memory();
    }

    pub(super) fn is_unused(&self) -> bool {
        self.owner.is_none() && self.held.len() + self.waiters.len() + self.permits == 0
    }
}
