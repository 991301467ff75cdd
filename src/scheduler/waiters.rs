//! Callers and tasks that are waiting for room.

use std::collections::BTreeSet;
use std::task::Waker;

use super::queue::SortKey;
use crate::task::TaskRef;
use crate::util::{Seq, SeqQueue, Timestamp};

pub(super) enum Waiter {
    /// A caller of `reserve`. It is given a permit and woken.
    Caller(Waker),
    /// A submitted task. It is admitted without waking its submitter, or refused at `until`.
    Task { task: TaskRef, until: Timestamp },
}

impl Waiter {
    pub(super) fn into_task(self) -> Option<TaskRef> {
        match self {
            Waiter::Caller(_) => None,
            Waiter::Task { task, .. } => Some(task),
        }
    }
}

/// Waiters are served in the pool's order.
#[derive(Default)]
pub(super) struct Waiters {
    entries: SeqQueue<(SortKey, Waiter)>,
    order: BTreeSet<SortKey>,
}

impl Waiters {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn insert(&mut self, key: SortKey, waiter: Waiter) {
        self.order.insert(key);
        self.entries.insert(key.1, (key, waiter));
    }

    pub(super) fn first(&self) -> Option<&(SortKey, Waiter)> {
        let (_, seq) = self.order.first()?;
        Some(self.entries.iter_from(*seq).next()?.1)
    }

    pub(super) fn get_mut(&mut self, seq: Seq) -> Option<&mut Waiter> {
        Some(&mut self.entries.get_mut(seq)?.1)
    }

    pub(super) fn remove(&mut self, seq: Seq) -> Option<Waiter> {
        let (key, waiter) = self.entries.remove(seq)?;
        self.order.remove(&key);
        Some(waiter)
    }

    /// The waiters, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Seq, &Waiter)> {
        self.entries
            .iter_from(Seq::default())
            .map(|(seq, (_, waiter))| (seq, waiter))
    }
}
