//! Who gets room in the queue.
//!
//! A task gets in if a spare worker can start it now. Otherwise it needs a slot, and its tenant and
//! its key must each hold fewer slots than are free. So no tenant and no key can fill the queue.
//! Tasks with neither may take any free slot.

use super::fair::{NO_TENANT, TenantId};
use super::ordered::SortKey;
use super::serial::{FirstWaiter, SerialQueue};
use super::tenant::Wants;
use super::{NEWCOMER, RunQueue};
use crate::config::Key;
use crate::raw_task::{TaskOptions, TaskRef};
use crate::scheduler::admission::{Room, Waiter};
use crate::util::Seq;

/// Whether there is room for a task.
#[derive(PartialEq)]
enum Fit {
    Fits,
    /// The task needs more free slots than this.
    NeedsMoreThan(usize),
}

impl RunQueue {
    /// Whether a newcomer is sure of a slot, if `reserved` slots are taken as well as the queue's
    /// own. This looks up no tenant and no key, and so may say no when there is room.
    pub(crate) fn has_ample_room(&self, task: &TaskOptions, reserved: usize, slots: usize) -> bool {
        let taken = self.runnable() + self.held() + reserved;
        if task.has_tenant_or_key() {
            // The tenant or the key could take another slot even if it held all that are taken.
            return taken < slots / 2 && taken < self.tenants.lowest_max_queued;
        }
        taken < slots
    }

    /// Whether a newcomer fits. It does not overtake a waiter of its own tenant or key.
    #[inline]
    pub(crate) fn has_room(&self, options: &TaskOptions, room: Room) -> bool {
        let (tenant, key) = self.entries_of(options);
        tenant.is_none_or(|tenant| !self.tenants[tenant].queue.has_waiters())
            && key.is_none_or(|key| key.waiters.is_empty())
            && self.fits(tenant, key, NEWCOMER, room) == Fit::Fits
    }

    /// Whether a newcomer would fit if there were no spare worker.
    pub(crate) fn may_take_slot(&self, options: &TaskOptions, mut room: Room) -> bool {
        room.spare_workers = 0;
        let (tenant, key) = self.entries_of(options);
        self.fits(tenant, key, NEWCOMER, room) == Fit::Fits
    }

    /// The tenant and the serial key that `options` name, unless they are new.
    #[inline]
    pub(super) fn entries_of(
        &self,
        options: &TaskOptions,
    ) -> (Option<TenantId>, Option<&SerialQueue>) {
        let key = options.serial_key().and_then(|key| self.keys.get(key));
        (self.tenants.id(options.tenant_key()), key)
    }

    /// The waiter that gets room next, if there is room for any.
    #[inline]
    pub(crate) fn next_waiter(&mut self, room: Room) -> Option<Seq> {
        if room.spare_workers == 0 && room.free_slots == 0 {
            return None;
        }
        loop {
            let Some(tenant) = self.next_waiting_tenant(room) else {
                let (&(slots, _), serial) = self.blocked.first_key_value()?;
                if slots >= room.free_slots {
                    return None;
                }
                // Any update of a key lists its first waiter with the tenant again.
                self.update_key(&serial.clone(), |_| ());
                continue;
            };
            let (place, waiter) = self.tenants[tenant].queue.next_waiter(self.tenants.now)?;
            let Some(serial) = waiter.serial.clone() else {
                return Some(place.seq);
            };
            let key = self.keys.id(&serial)?;
            let Fit::NeedsMoreThan(slots) =
                self.fits(Some(tenant), Some(&self.keys[key]), place.seq, room)
            else {
                return Some(place.seq);
            };
            // This waiter leaves its tenant's list, so that the tenant's other waiters can pass.
            self.tenants
                .update_id(tenant, |tenant| tenant.queue.remove_waiter(place));
            self.keys[key].first_waiter = FirstWaiter::Blocked(slots, place.seq);
            self.blocked.insert((slots, place.seq), serial);
        }
    }

    /// A tenant whose next waiter gets in, unless that waiter's serial key stops it.
    #[inline]
    fn next_waiting_tenant(&mut self, room: Room) -> Option<TenantId> {
        if !self.tenants.has_named() {
            let has_waiters = self.tenants[NO_TENANT].queue.has_waiters();
            return has_waiters.then_some(NO_TENANT);
        }
        if room.spare_workers > 0
            && let Some(tenant) = self.tenants.first(Wants::Worker)
        {
            return Some(tenant);
        }
        if room.free_slots == 0 {
            return None;
        }
        let first = self.tenants.first(Wants::Slot)?;
        // Tasks with no tenant may fill the queue, so they can get in when the first may not.
        [first, NO_TENANT].into_iter().find(|tenant| {
            self.tenants[*tenant].queue.has_waiters()
                && self.fits(Some(*tenant), None, NEWCOMER, room) == Fit::Fits
        })
    }

    /// Whether the task numbered `seq` fits. Its tenant is `None` if the tenant is new.
    fn fits(&self, id: Option<TenantId>, key: Option<&SerialQueue>, seq: Seq, room: Room) -> Fit {
        let (may_take_worker, tenant_slots) = match id {
            Some(NO_TENANT) => (true, 0),
            Some(id) => {
                let tenant = &self.tenants[id];
                (tenant.may_take_worker(), tenant.slots(room.unserved))
            }
            None if self.tenants.defaults.max_queued == 0 => (true, usize::MAX),
            None => (true, 0),
        };
        let busy_key = key.filter(|key| key.permits > 0 || !key.is_free_for(seq));
        let slots =
            tenant_slots.max(busy_key.map_or(0, |key| self.slots_of_key(key, room.unserved)));
        let would_run = may_take_worker && busy_key.is_none();
        let fits = (would_run && room.spare_workers > 0) || slots < room.free_slots;
        if fits {
            Fit::Fits
        } else {
            Fit::NeedsMoreThan(slots)
        }
    }

    /// The task that has `key`, unless that task has left the queue.
    pub(super) fn queued_owner<'a>(&self, key: &'a SerialQueue) -> Option<&'a TaskRef> {
        let owner = key.owner.as_ref()?;
        let tenant = self.tenants.get(owner.header().options().tenant_key())?;
        let is_queued = tenant.queue.contains(SortKey::of(owner.header()));
        is_queued.then_some(owner)
    }

    /// How many queue slots `key` holds. With no `unserved` task, an idle worker is taking its owner.
    pub(super) fn slots_of_key(&self, key: &SerialQueue, unserved: usize) -> usize {
        let owner = unserved > 0 && self.queued_owner(key).is_some();
        key.held.len() + key.permits + usize::from(owner)
    }

    /// How many due tasks with no tenant there are, if they came later than a waiter or rank below
    /// one. `seq` and `options` are those of the oldest waiter.
    pub(crate) fn due_after_waiters(&self, seq: Seq, options: &TaskOptions) -> usize {
        let queue = &self.tenants[NO_TENANT].queue;
        match queue.due() {
            due @ 1.. if queue.is_due_behind(SortKey::new(options, seq)) => due,
            _ => 0,
        }
    }

    #[inline]
    pub(crate) fn add_waiter(&mut self, seq: Seq, options: &TaskOptions) {
        let tenant = options.tenant_key();
        let now = self.tenants.now;
        let place = SortKey::new(options, seq);
        self.tenants.update(tenant, |tenant| {
            tenant.waiters += usize::from(options.tenant_key().is_some());
            if options.serial_key().is_none() {
                tenant.queue.add_waiter(place, None, now);
            }
        });
        if let Some(serial) = options.serial_key() {
            self.update_key(serial, |key| {
                key.waiters.insert(seq, (tenant.cloned(), place))
            });
        }
    }

    #[inline]
    pub(crate) fn remove_waiter(&mut self, seq: Seq, options: &TaskOptions) {
        if let Some(serial) = options.serial_key() {
            self.update_key(serial, |key| key.waiters.remove(seq));
        }
        let place = SortKey::new(options, seq);
        self.tenants.update(options.tenant_key(), |tenant| {
            tenant.waiters -= usize::from(options.tenant_key().is_some());
            tenant.queue.remove_waiter(place);
        });
    }

    /// Notes that a waiter has failed. It is removed next.
    pub(crate) fn note_failed_waiter(&mut self, seq: Seq, waiter: &Waiter) {
        let options = waiter.options();
        let now = self.tenants.now;
        let place = SortKey::new(options, seq);
        if let Some(id) = self.tenants.id(options.tenant_key()) {
            self.tenants[id].queue.note_gave_up(place, waiter, now);
        }
    }

    /// How many of the places for waiters a named tenant holds.
    pub(crate) fn waiters_of(&self, options: &TaskOptions) -> usize {
        let tenant = self.tenants.get(options.tenant_key());
        tenant.map_or(0, |tenant| tenant.waiters + tenant.overhang().cleanups)
    }

    /// A clean-up counts as a slot of its tenant.
    pub(crate) fn change_cleanups(&mut self, tenant: Option<&Key>, change: fn(usize) -> usize) {
        if tenant.is_some() {
            self.tenants
                .update(tenant, |tenant| tenant.cleanups = change(tenant.cleanups));
        }
    }

    /// A permit counts as a slot of its tenant and of its key.
    pub(crate) fn change_permits(&mut self, options: &TaskOptions, change: fn(usize) -> usize) {
        if let Some(tenant) = options.tenant_key() {
            self.tenants.update(Some(tenant), |tenant| {
                tenant.permits = change(tenant.permits)
            });
        }
        if let Some(serial) = options.serial_key() {
            self.update_key(serial, |key| key.permits = change(key.permits));
        }
    }

    pub(crate) fn void_permits(&mut self) {
        let tenants = self.tenants.named.iter().filter(|(_, of)| of.permits > 0);
        for tenant in Vec::from_iter(tenants.map(|(key, _)| key.clone())) {
            self.tenants
                .update(Some(&tenant), |tenant| tenant.permits = 0);
        }
        let keys = self.keys.iter().filter(|(_, key)| key.permits > 0);
        for serial in Vec::from_iter(keys.map(|(serial, _)| serial.clone())) {
            self.update_key(&serial, |key| key.permits = 0);
        }
    }
}
