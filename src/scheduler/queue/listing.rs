//! Goes through the queued tasks in steps, between which the queue may change.

use super::RunQueue;
use super::fair::NO_TENANT;
use super::ordered::SortKey;
use crate::raw_task::TaskRef;
use crate::util::Seq;

/// The next task to list. Tenants and keys are known by their places in their tables.
#[derive(Clone, Copy)]
pub(crate) struct QueueCursor(Place);

#[derive(Clone, Copy)]
enum Place {
    NoTenant(SortKey),
    Tenant(usize, SortKey),
    Key(usize, Seq),
}

impl QueueCursor {
    pub(crate) const START: QueueCursor = QueueCursor(Place::NoTenant(SortKey::FIRST));
}

impl RunQueue {
    /// Calls `add` for the tasks from `cursor` on, until it has read `budget` tasks, tenants and keys.
    /// Returns where to go on, unless it has reached the end.
    pub(crate) fn list(
        &self,
        cursor: QueueCursor,
        mut budget: usize,
        mut add: impl FnMut(&TaskRef),
    ) -> Option<QueueCursor> {
        let mut place = cursor.0;
        while budget > 0 {
            place = match place {
                Place::NoTenant(start) => {
                    let tasks = self.tenants[NO_TENANT].queue.tasks_from(start);
                    let next = list_some(tasks, &mut budget, &mut add);
                    next.map_or(Place::Tenant(0, SortKey::FIRST), Place::NoTenant)
                }
                Place::Tenant(id, _) if id >= self.tenants.named.len() => Place::Key(0, Seq::NONE),
                Place::Tenant(id, start) => {
                    let tasks = self.tenants.named[id].queue.tasks_from(start);
                    match list_some(tasks, &mut budget, &mut add) {
                        Some(next) => Place::Tenant(id, next),
                        None => Place::Tenant(id + 1, SortKey::FIRST),
                    }
                }
                Place::Key(id, _) if id >= self.keys.len() => return None,
                Place::Key(id, start) => {
                    let [_, tasks] = self.keys[id].held.partition(|seq| seq < start);
                    match list_some(tasks, &mut budget, &mut add) {
                        Some(next) => Place::Key(id, next),
                        None => Place::Key(id + 1, Seq::NONE),
                    }
                }
            };
            budget = budget.saturating_sub(1);
        }
        Some(QueueCursor(place))
    }
}

/// Adds tasks while the budget lasts, and returns the key of the first that is left.
fn list_some<'a, K>(
    tasks: impl Iterator<Item = (K, &'a TaskRef)>,
    budget: &mut usize,
    add: &mut impl FnMut(&TaskRef),
) -> Option<K> {
    for (key, task) in tasks {
        if *budget == 0 {
            return Some(key);
        }
        *budget -= 1;
        add(task);
    }
    None
}
