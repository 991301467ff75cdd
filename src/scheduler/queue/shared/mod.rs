//! The queue of a pool that has tenants or serial keys.
//!
//! A queued task first waits for its serial key, if it has one, and then for its tenant's turn. Who
//! gets room is decided in [`room`].

#[path = "../room.rs"]
mod room;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::fair::{NO_TENANT, Tenants};
use super::key_table::{Id, KeyTable};
use super::ordered::{OrderedQueue, is_evictable, sort_key};
use super::serial::{FirstWaiter, SerialQueue};
use super::tenant::Tenant;
use super::{Cap, FirstOfKey};
use crate::config::{Order, TenantLimits};
use crate::key::Key;
use crate::metrics::TenantMetrics;
use crate::task::{Header, TaskRef};
use crate::util::{Seq, Timestamp};

/// The number of a task that has not been stored yet, and so comes after all that have.
const NEWCOMER: Seq = Seq::MAX;

/// The fields keep their order, so that what each task writes is on few cache lines.
#[repr(C, align(64))]
pub(super) struct SharedQueue {
    len: usize,
    now: Timestamp,
    tenants: Tenants,
    keys: KeyTable<SerialQueue>,
    /// The keys whose first waiter is [`FirstWaiter::Blocked`].
    blocked: BTreeMap<(usize, Seq), Key>,
    /// The scheduled tasks that are in the tenants' queues.
    due: BTreeSet<Seq>,
    order: Order,
}

impl SharedQueue {
    /// Takes over from a plain `queue`, of whose tasks `running` have started.
    #[cold]
    pub(super) fn new(
        queue: &mut OrderedQueue,
        running: usize,
        defaults: TenantLimits,
        now: Timestamp,
    ) -> Box<SharedQueue> {
        let due = queue
            .tasks()
            .map(|task| task.header())
            .filter(|task| task.is_scheduled());
        let mut shared = SharedQueue {
            tenants: Tenants::new(queue.order(), defaults),
            keys: KeyTable::default(),
            blocked: BTreeMap::new(),
            due: due.map(Header::seq).collect(),
            len: queue.len(),
            order: queue.order(),
            now,
        };
        shared.tenants.update_id(NO_TENANT, |tenant| {
            tenant.running = running;
            tenant.queued = shared.len;
            tenant.due = shared.due.len();
            tenant.queue = mem::replace(queue, OrderedQueue::new(shared.order));
        });
        Box::new(shared)
    }

    #[inline]
    pub(super) fn set_time(&mut self, now: Timestamp) {
        self.tenants.pass_time(self.now, now);
        self.now = self.now.max(now);
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn runnable(&self) -> usize {
        self.tenants.runnable()
    }

    pub(super) fn set_limits(&mut self, tenant: &Key, limits: Option<TenantLimits>) {
        self.tenants.set_limits(tenant, limits);
    }

    pub(super) fn push(&mut self, task: TaskRef) {
        self.len += 1;
        let (header, options) = (task.header(), task.header().options());
        if let Some(serial) = options.serial_key() {
            let (id, seq) = (self.key_id(serial), header.seq());
            let key = &mut self.keys[id];
            if !key.try_own(&task, seq) {
                self.tenants
                    .update(options.tenant_key(), |tenant| count_in(tenant, header));
                return key.held.insert(seq, task);
            }
        }
        self.push_to_tenant(task, count_in);
    }

    pub(super) fn pop(&mut self) -> Option<TaskRef> {
        let (tenant, now) = (self.tenants.next_to_start()?, self.now);
        self.start(tenant, |tenant| tenant.queue.pop(now))
    }

    pub(super) fn take(&mut self, task: &Header, cap: Cap) -> Option<TaskRef> {
        self.start(self.tenants.id(task.options().tenant_key())?, |tenant| {
            if cap == Cap::Enforce && tenant.runnable() == 0 {
                return None;
            }
            tenant.queue.remove(task)
        })
    }

    pub(super) fn try_claim(&mut self, task: &TaskRef, cap: Cap) -> bool {
        let options = task.header().options();
        let tenant = self.tenants.get(options.tenant_key());
        let may_start = (cap == Cap::Ignore || tenant.is_none_or(|tenant| tenant.is_under_cap(0)))
            && options
                .serial_key()
                .is_none_or(|serial| self.take_key(serial, task));
        if may_start {
            self.tenants
                .update(options.tenant_key(), |tenant| tenant.running += 1);
        }
        may_start
    }

    pub(super) fn unclaim(&mut self, task: TaskRef) {
        self.len += 1;
        self.push_to_tenant(task, |tenant, task| {
            tenant.running -= 1;
            count_in(tenant, task);
        });
    }

    pub(super) fn on_finish(&mut self, task: &Header) {
        // The key comes first, so that a tenant whose next task it releases is not idle in between.
        self.update_key_of(task, |key| key.owner = None);
        let run_time = task
            .has_started()
            .then(|| self.now.nanos_since(task.started_at()));
        self.tenants.update(task.options().tenant_key(), |tenant| {
            tenant.running -= 1;
            if let Some(nanos) = run_time {
                tenant.record_run_time(nanos);
            }
        });
    }

    pub(super) fn remove(&mut self, task: &Header) -> Option<TaskRef> {
        let held = self
            .update_key_of(task, |key| key.held.remove(task.seq()))
            .flatten();
        let was_held = held.is_some();
        let removed = self.tenants.update(task.options().tenant_key(), |tenant| {
            let removed = held.or_else(|| tenant.queue.remove(task))?;
            count_out(tenant, task);
            Some(removed)
        })?;
        self.len -= 1;
        if !was_held {
            self.due.remove(&task.seq());
            self.update_key_of(task, |key| key.owner = None);
        }
        Some(removed)
    }

    /// The task that `DiscardOldest` drops for `newcomer`. It is one of the newcomer's own serial
    /// key if that has any, and otherwise one of its own tenant.
    pub(super) fn victim_for(&self, newcomer: &Header, unserved: usize) -> Option<&TaskRef> {
        let options = newcomer.options();
        if let Some(key) = options
            .serial_key()
            .and_then(|serial| self.keys.get(serial))
        {
            let owner = self.queued_owner(key).filter(|_| unserved > 0);
            let priority =
                |task: &Header| sort_key(self.order, task.options(), task.seq()).priority;
            let mut candidates = owner.into_iter().chain(key.held.values()).filter(|task| {
                let task = task.header();
                is_evictable(task)
                    && task.options().tenant_key() == options.tenant_key()
                    && priority(task) >= priority(newcomer)
            });
            let victim = match self.order {
                Order::Fifo => candidates.next(),
                _ => candidates.min_by_key(|task| task.header().priority()),
            };
            if victim.is_some() || self.slots_of_key(key, unserved) > 0 {
                return victim;
            }
        }
        if options.serial_key().is_some() && options.tenant_key().is_none() {
            return None;
        }
        let tenant = self.tenants.get(options.tenant_key())?;
        tenant.queue.victim_for(newcomer, tenant.served(unserved))
    }

    pub(super) fn first_of_key(&self, task: &Header) -> Option<FirstOfKey<'_>> {
        let key = self.keys.get(task.options().serial_key()?)?;
        match &key.owner {
            Some(owner) => Some(FirstOfKey::Owner(owner)),
            None => key.waiters.oldest().map(|(seq, _)| FirstOfKey::Waiter(seq)),
        }
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        let queued = self
            .tenants
            .iter()
            .flat_map(|(_, tenant)| tenant.queue.tasks());
        queued.chain(self.keys.iter().flat_map(|(_, key)| key.held.values()))
    }

    /// A few tasks, among which is the one that has been queued for longest.
    pub(super) fn oldest(&self) -> impl Iterator<Item = &TaskRef> {
        let queued = self
            .tenants
            .iter()
            .flat_map(|(_, tenant)| tenant.queue.oldest());
        queued.chain(
            self.keys
                .iter()
                .filter_map(|(_, key)| key.held.values().next()),
        )
    }

    pub(super) fn tenant_metrics(&self, unserved: usize) -> Vec<TenantMetrics> {
        let is_listed =
            |(key, tenant): &(&Key, &Tenant)| *key != Key::NO_TENANT && tenant.has_tasks();
        let metrics = |(key, tenant): (&Key, &Tenant)| TenantMetrics {
            key: key.clone(),
            running: tenant.running,
            queued: tenant.queued - tenant.served(unserved),
        };
        self.tenants.iter().filter(is_listed).map(metrics).collect()
    }

    #[cfg(all(test, not(coremax_model)))]
    pub(super) fn entries(&self) -> usize {
        let tenants = self
            .tenants
            .iter()
            .filter(|(key, tenant)| *key != Key::NO_TENANT && !tenant.is_unused());
        let keys = self.keys.iter().filter(|(_, key)| !key.is_unused());
        tenants.count() + keys.count() + self.blocked.len() + self.due.len() + self.len
    }

    /// Counts the task that `take` removes from a tenant's queue as running.
    #[inline]
    fn start(
        &mut self,
        tenant: Id,
        take: impl FnOnce(&mut Tenant) -> Option<TaskRef>,
    ) -> Option<TaskRef> {
        // Reading the task is a cache miss under the lock, so that is done only if it can matter.
        let mut is_due =
            |task: &TaskRef| !self.due.is_empty() && self.due.remove(&task.header().seq());
        let task = self.tenants.update_id(tenant, |tenant| {
            let task = take(tenant)?;
            tenant.due -= usize::from(is_due(&task));
            tenant.queued -= 1;
            tenant.running += 1;
            Some(task)
        })?;
        self.len -= 1;
        if !self.blocked.is_empty() {
            // Its key now holds one slot fewer, which may let a waiter in.
            self.update_key_of(task.header(), |_| ());
        }
        Some(task)
    }

    #[inline]
    fn push_to_tenant(&mut self, task: TaskRef, count: impl FnOnce(&mut Tenant, &Header)) {
        let (header, now) = (task.header(), self.now);
        if header.is_scheduled() {
            self.due.insert(header.seq());
        }
        let id = self.tenants.id_or_insert(header.options().tenant_key());
        self.tenants.update_id(id, |tenant| {
            count(tenant, task.header());
            tenant.queue.push(task, now);
        });
    }

    /// Gives `task` its serial key if that is free for it.
    fn take_key(&mut self, serial: &Key, task: &TaskRef) -> bool {
        let seq = if task.header().has_seq() {
            task.header().seq()
        } else {
            NEWCOMER
        };
        self.update_key(serial, |key| key.try_own(task, seq))
    }

    /// The task that has `key`, unless it has left the queue.
    fn queued_owner<'a>(&self, key: &'a SerialQueue) -> Option<&'a TaskRef> {
        let owner = key.owner.as_ref()?;
        let tenant = self.tenants.get(owner.header().options().tenant_key())?;
        tenant.queue.contains(owner.header()).then_some(owner)
    }

    /// How many queue slots `key` holds. With no `unserved` task, an idle worker is taking its owner.
    fn slots_of_key(&self, key: &SerialQueue, unserved: usize) -> usize {
        let owner = unserved > 0 && self.queued_owner(key).is_some();
        key.held.len() + key.permits + usize::from(owner)
    }

    /// Makes the key's entry if need be.
    #[inline]
    fn key_id(&mut self, serial: &Key) -> Id {
        self.keys
            .id(serial)
            .unwrap_or_else(|| self.keys.insert(serial, SerialQueue::default()))
    }

    #[inline]
    fn update_key_of<R>(
        &mut self,
        task: &Header,
        change: impl FnOnce(&mut SerialQueue) -> R,
    ) -> Option<R> {
        Some(self.update_key(task.options().serial_key()?, change))
    }

    /// Changes a serial key. It then passes the key's next task and its first waiter on to their
    /// tenants, and retires the key if it has nothing left. Only `next_waiter` goes around this.
    fn update_key<R>(&mut self, serial: &Key, change: impl FnOnce(&mut SerialQueue) -> R) -> R {
        let id = self.key_id(serial);
        let key = &mut self.keys[id];
        let result = change(key);
        if let FirstWaiter::Blocked(slots, seq) = key.first_waiter {
            self.blocked.remove(&(slots, seq));
            key.first_waiter = FirstWaiter::Nowhere;
        }
        if let Some((seq, (tenant, place))) = key.waiters.oldest()
            && key.first_waiter != FirstWaiter::Listed(seq)
        {
            let (serial, now) = (Some(serial.clone()), self.now);
            self.tenants.update(tenant.as_ref(), |tenant| {
                tenant.queue.add_waiter(*place, serial, now)
            });
            key.first_waiter = FirstWaiter::Listed(seq);
        }
        if let Some(next) = key.release() {
            self.push_to_tenant(next, |_, _| ());
        } else if key.is_unused() {
            key.release_memory();
            self.keys.retire(id, SerialQueue::is_unused);
        }
        result
    }
}

fn count_in(tenant: &mut Tenant, task: &Header) {
    tenant.queued += 1;
    tenant.due += usize::from(task.is_scheduled());
}

fn count_out(tenant: &mut Tenant, task: &Header) {
    tenant.queued -= 1;
    tenant.due -= usize::from(task.is_scheduled());
}
