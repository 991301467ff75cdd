//! The tasks that are waiting for a worker.
//!
//! A queued task first waits for its serial key, if it has one, and then for its tenant's turn. The
//! tasks that name no tenant share one, so a pool with no tenants and no keys is that tenant alone.
//! A task is *held* while its key is taken or its tenant is at `max_running`, and otherwise it is
//! *runnable*. [`room`] decides who may take a queue slot.

mod debts;
mod fair;
mod heap;
mod key_table;
mod listing;
mod ordered;
mod overload;
mod room;
mod serial;
mod survey;
mod tenant;

use std::collections::BTreeMap;
use std::mem;

use self::fair::{NO_TENANT, TenantId, Tenants};
use self::key_table::KeyTable;
pub(crate) use self::listing::QueueCursor;
use self::ordered::{SortKey, is_evictable};
use self::serial::{FirstWaiter, SerialQueue};
pub(crate) use self::survey::Survey;
use self::tenant::{Overhang, Tenant};
use crate::config::{Key, Order, TenantLimits};
use crate::raw_task::{Header, TaskRef};
use crate::util::{Seq, Timestamp, mark};

/// The number of a task that has not been stored yet, and so comes after all that have.
const NEWCOMER: Seq = Seq::MAX;

/// Whether a task's start is bound by its tenant's `max_running`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cap {
    Enforce,
    /// The task will run on a thread that its tenant already has.
    Ignore,
}

/// A task starts only through [`pop`](Self::pop), [`take`](Self::take) or
/// [`try_claim`](Self::try_claim). Each is followed by one [`on_finish`](Self::on_finish), even if
/// the task never ran, or else by [`unclaim`](Self::unclaim).
///
/// The fields keep their order, so that `tenants` begins on the cache line of the pool's lock.
#[derive(Default)]
#[repr(C)]
pub(super) struct RunQueue {
    tenants: Tenants,
    keys: KeyTable<SerialQueue>,
    /// The keys whose first waiter is [`FirstWaiter::Blocked`].
    blocked: BTreeMap<(usize, Seq), Key>,
    /// Whether a task with a serial key has ever had a priority. Until then, `DiscardOldest` need not
    /// look through all of a key's tasks for the lowest.
    has_keyed_priorities: bool,
}

impl RunQueue {
    pub(super) fn new(order: Order, tenant_defaults: TenantLimits) -> RunQueue {
        RunQueue {
            tenants: Tenants::new(order, tenant_defaults),
            ..RunQueue::default()
        }
    }

    pub(super) fn order(&self) -> Order {
        self.tenants.order
    }

    /// Readings may come slightly out of order, and the latest counts.
    pub(super) fn set_time(&mut self, now: Timestamp) {
        self.tenants.set_time(now);
    }

    /// The latest reading.
    pub(super) fn now(&self) -> Timestamp {
        self.tenants.now
    }

    /// How many queued tasks may start now.
    pub(super) fn runnable(&self) -> usize {
        self.tenants[NO_TENANT].queue.len() + self.tenants.named_runnable
    }

    /// How many queued tasks a serial key or a tenant's cap is holding back.
    pub(super) fn held(&self) -> usize {
        self.tenants[NO_TENANT].behind_keys + self.tenants.named_held
    }

    pub(super) fn overhang(&self) -> Overhang {
        self.tenants.overhang
    }

    /// `None` restores the defaults.
    pub(super) fn set_tenant(&mut self, key: &Key, limits: Option<TenantLimits>) {
        let defaults = self.tenants.defaults;
        let tenants = &mut self.tenants;
        let max_queued = limits.unwrap_or(defaults).max_queued;
        tenants.lowest_max_queued = tenants.lowest_max_queued.min(max_queued);
        tenants.update(Some(key), |tenant| tenant.set_limits(limits, defaults));
    }

    /// Whether a held task has become runnable since the last call. Such a task may need a worker.
    pub(super) fn take_released(&mut self) -> bool {
        // A needless write would take the cache line from the other threads.
        self.tenants.has_released && mem::take(&mut self.tenants.has_released)
    }

    #[inline]
    pub(super) fn push(&mut self, task: TaskRef) {
        if self.tenants.has_named() || task.header().options().has_tenant_or_key() {
            return self.push_keyed(task);
        }
        let now = self.tenants.now;
        self.tenants[NO_TENANT].queue.push(task, now);
    }

    /// `push` for a task with a serial key, or a pool with tenants.
    fn push_keyed(&mut self, task: TaskRef) {
        let header = task.header();
        let options = task.header().options();
        if let Some(serial) = options.serial_key() {
            if options.priority_or_default() != 0 {
                self.has_keyed_priorities = true;
            }
            let id = self.keys.id_or_insert(serial, SerialQueue::default);
            if !self.keys[id].try_own(&task, header.seq()) {
                self.tenants
                    .update(options.tenant_key(), |tenant| tenant.hold(header));
                self.keys[id].held.insert(header.seq(), task);
                return self.note_busy_key(id);
            }
        }
        self.push_to_tenant(task, |_, _| ());
    }

    /// Starts the next runnable task.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<TaskRef> {
        let tenant = self.tenants.next_to_start()?;
        let now = self.tenants.now;
        self.start(tenant, |tenant| tenant.queue.pop(now))
    }

    /// Starts a queued task out of order, if it may start.
    pub(super) fn take(&mut self, task: &Header, cap: Cap) -> Option<TaskRef> {
        let place = SortKey::of(task);
        self.start(self.tenants.id(task.options().tenant_key())?, |tenant| {
            if cap == Cap::Enforce && tenant.runnable() == 0 {
                return None;
            }
            tenant.queue.remove(place)
        })
    }

    /// Asks to start a task that is not in the queue.
    pub(super) fn try_claim(&mut self, task: &TaskRef, cap: Cap) -> bool {
        let header = task.header();
        let tenant_key = task.header().options().tenant_key();
        let tenant = self.tenants.get(tenant_key);
        if cap == Cap::Enforce && tenant.is_some_and(|tenant| !tenant.is_under_cap(0)) {
            return false;
        }
        let seq = header.stored_seq().unwrap_or(NEWCOMER);
        if self.update_key_of(header, |key| key.try_own(task, seq)) == Some(false) {
            return false;
        }
        self.tenants
            .update(tenant_key, |tenant| tenant.running += 1);
        true
    }

    /// Queues a claimed task that could not start after all. The task keeps its place and its key.
    pub(super) fn unclaim(&mut self, task: TaskRef) {
        self.push_to_tenant(task, |tenant, _| tenant.running -= 1);
    }

    /// Frees the serial key and the tenant's thread that `task` had.
    #[inline]
    pub(super) fn on_finish(&mut self, task: &Header) {
        // The key comes first, so that a tenant whose next task it releases is not idle in between.
        self.update_key_of(task, |key| key.owner = None);
        self.tenants.on_finish(task);
    }

    /// Removes a task that will not run.
    pub(super) fn remove(&mut self, task: &Header) -> Option<TaskRef> {
        let tenant = task.options().tenant_key();
        let place = SortKey::of(task);
        if let Some(Some(held)) = self.update_key_of(task, |key| key.held.remove(place.seq)) {
            self.tenants.update(tenant, |tenant| tenant.release(task));
            return Some(held);
        }
        let now = self.tenants.now;
        let removed = self.tenants.update(tenant, |tenant| {
            let removed = tenant.queue.remove(place);
            removed.inspect(|_| tenant.queue.note_if_failed(task, now))
        })?;
        self.update_key_of(task, |key| key.owner = None);
        Some(removed)
    }

    /// Removes the newest of the tasks that are last in their tenants' queues.
    pub(super) fn remove_last(&mut self) -> Option<TaskRef> {
        let lasts = self.tenants.all().filter_map(|tenant| tenant.queue.last());
        let newest = TaskRef::clone(lasts.max_by_key(|task| task.header().seq())?);
        self.remove(newest.header())
    }

    /// Removes every task, in the order in which they would have started as far as that is known.
    pub(super) fn drain(&mut self) -> Vec<TaskRef> {
        let mut tasks = Vec::new();
        while let Some(task) = self.pop() {
            self.on_finish(task.header());
            tasks.push(task);
        }
        let mut held = Vec::from_iter(self.tasks().cloned());
        held.sort_by_key(|task| task.header().seq());
        tasks.extend(held.iter().filter_map(|task| self.remove(task.header())));
        tasks
    }

    /// The task that `DiscardOldest` drops for `newcomer`. The victim has the newcomer's serial key
    /// if that key holds any slot, and otherwise the newcomer's tenant. Of the runnable tasks, all
    /// but the `unserved` are spared, because idle workers are about to take them.
    pub(super) fn victim_for(&self, newcomer: &Header, unserved: usize) -> Option<&TaskRef> {
        let options = newcomer.options();
        let (tenant, key) = self.entries_of(options);
        if let Some(key) = key {
            let owner = self.queued_owner(key).filter(|_| unserved > 0);
            let priority = |task: &Header| SortKey::of(task).priority;
            let mut candidates = owner.into_iter().chain(key.held.values()).filter(|task| {
                is_evictable(task)
                    && task.header().options().tenant_key() == options.tenant_key()
                    && priority(task.header()) >= priority(newcomer)
            });
            let victim = if self.has_keyed_priorities {
                candidates.min_by_key(|task| priority(task.header()).0)
            } else {
                candidates.next()
            };
            if victim.is_some() || self.slots_of_key(key, unserved) > 0 {
                return victim;
            }
        }
        if options.serial_key().is_some() && options.tenant_key().is_none() {
            return None;
        }
        let tenant = &self.tenants[tenant?];
        tenant.queue.victim_for(newcomer, tenant.served(unserved))
    }

    /// The line of the tasks that have the serial key of `task`.
    pub(super) fn key_of(&self, task: &Header) -> Option<&SerialQueue> {
        self.keys.get(task.options().serial_key()?)
    }

    /// Whether a runnable task that has no tenant is numbered `newest` or lower.
    pub(super) fn has_task_up_to(&self, newest: Seq) -> bool {
        let mut oldest = self.tenants[NO_TENANT].queue.oldest();
        oldest.any(|task| task.header().seq() <= newest)
    }

    /// Every queued task, in no order.
    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        let queued = self.tenants.all().flat_map(|tenant| tenant.queue.tasks());
        queued.chain(self.keys.iter().flat_map(|(_, key)| key.held.values()))
    }

    /// Counts the task that `take` removes from a tenant's queue as running.
    #[inline]
    fn start(
        &mut self,
        tenant: TenantId,
        take: impl FnOnce(&mut Tenant) -> Option<TaskRef>,
    ) -> Option<TaskRef> {
        let task = self.tenants.update_id(tenant, |tenant| {
            take(tenant).inspect(|_| tenant.running += 1)
        })?;
        // Reading the task is a cache miss under the lock, so that is done only if it can matter.
        if !self.blocked.is_empty() {
            // The task's key now holds one slot fewer, which may let a waiter in.
            self.update_key_of(task.header(), |_| ());
        }
        Some(task)
    }

    /// Queues a task that has its serial key, or needs none. `count` adjusts the tenant's counts in
    /// the same update, so that the tenant is never seen without the task.
    #[inline]
    fn push_to_tenant(&mut self, task: TaskRef, count: impl FnOnce(&mut Tenant, &Header)) {
        let now = self.tenants.now;
        let id = self
            .tenants
            .id_or_insert(task.header().options().tenant_key());
        self.tenants.update_id(id, |tenant| {
            count(tenant, task.header());
            tenant.queue.push(task, now);
        });
    }

    /// [`update_key`](Self::update_key), or `None` if `task` has no serial key.
    fn update_key_of<R>(
        &mut self,
        task: &Header,
        change: impl FnOnce(&mut SerialQueue) -> R,
    ) -> Option<R> {
        Some(self.update_key(task.options().serial_key()?, change))
    }

    /// Changes a serial key. It then passes the key's next task and its first waiter on to their
    /// tenants, and retires the key if it has nothing left.
    #[inline(never)]
    fn update_key<R>(&mut self, serial: &Key, change: impl FnOnce(&mut SerialQueue) -> R) -> R {
        let id = self.keys.id_or_insert(serial, SerialQueue::default);
        let key = &mut self.keys[id];
        let result = change(key);
        if let FirstWaiter::Blocked(slots, seq) = key.first_waiter {
            self.blocked.remove(&(slots, seq));
            key.first_waiter = FirstWaiter::Nowhere;
        }
        if let Some((seq, (tenant, place))) = key.waiters.oldest()
            && key.first_waiter != FirstWaiter::Listed(seq)
        {
            let serial = Some(serial.clone());
            let now = self.tenants.now;
            self.tenants.update(tenant.as_ref(), |tenant| {
                tenant.queue.add_waiter(*place, serial, now)
            });
            key.first_waiter = FirstWaiter::Listed(seq);
        }
        if let Some(next) = key.release() {
            mark("key passed on");
            self.tenants.has_released = true;
            self.push_to_tenant(next, Tenant::release);
            self.note_busy_key(id);
        } else if key.is_unused() {
            key.release_memory();
            self.keys.retire(id, |_, key| key.is_unused());
        } else if key.waiters.len() + usize::from(key.owner.is_some()) > 1 {
            self.note_busy_key(id);
        }
        result
    }

    /// Tells `Adaptive` that the owner and the first waiter of a key are part of a line.
    fn note_busy_key(&mut self, id: usize) {
        if self.order() != Order::Adaptive {
            return;
        }
        let key = &self.keys[id];
        let owner = key.owner.as_ref().map(|owner| owner.header());
        let owner = owner.map(|task| (task.options().tenant_key(), SortKey::of(task)));
        let waiter = key.waiters.oldest();
        let waiter = waiter.map(|(_, (tenant, place))| (tenant.as_ref(), *place));
        for (tenant, place) in owner.into_iter().chain(waiter) {
            if let Some(tenant) = self.tenants.id(tenant) {
                self.tenants[tenant].queue.note_busy_key(place);
            }
        }
    }
}

#[cfg(all(test, not(coremax_model)))]
mod tests {
    impl super::RunQueue {
        /// How many entries there are for tenants, keys and tasks.
        pub(crate) fn entries(&self) -> usize {
            let tenants = self
                .tenants
                .named
                .iter()
                .filter(|(_, each)| !each.is_unused());
            let keys = self.keys.iter().filter(|(_, key)| !key.is_unused());
            let tasks = self.runnable() + self.held();
            tenants.count() + keys.count() + self.blocked.len() + tasks
        }
    }
}
