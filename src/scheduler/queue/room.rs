//! Who gets room in a queue that tenants or serial keys share.
//!
//! A task gets in if a spare worker can start it now. Otherwise it needs a slot, and its tenant and
//! its key must each hold fewer slots than are free. So none of them can fill the queue.

use super::{NEWCOMER, SharedQueue};
use crate::scheduler::capacity::Room;
use crate::scheduler::queue::fair::NO_TENANT;
use crate::scheduler::queue::key_table::Id;
use crate::scheduler::queue::ordered::sort_key;
use crate::scheduler::queue::serial::{FirstWaiter, SerialQueue};
use crate::scheduler::queue::tenant::Wants;
use crate::task::TaskOptions;
use crate::util::Seq;

#[derive(PartialEq)]
enum Fit {
    Yes,
    NeedsMoreSlotsThan(usize),
}

impl SharedQueue {
    /// Whether a tenant or a key could take another slot even if it held all that are taken.
    #[inline]
    pub(crate) fn has_slot_for_any(&self, reserved: usize, capacity: usize) -> bool {
        let taken = self.len + reserved;
        taken < capacity / 2 && taken < self.tenants.lowest_max_queued()
    }

    /// Whether a newcomer fits. It does not overtake a waiter of its own tenant or key.
    pub(crate) fn has_room(&self, options: &TaskOptions, room: Room) -> bool {
        let (tenant, key) = self.entries_of(options);
        tenant.is_none_or(|tenant| !self.tenants[tenant].queue.has_waiters())
            && key.is_none_or(|key| key.waiters.is_empty())
            && self.fits(tenant, key, NEWCOMER, room) == Fit::Yes
    }

    pub(crate) fn may_take_slot(&self, options: &TaskOptions, room: Room) -> bool {
        let only_slots = Room {
            spare_workers: 0,
            ..room
        };
        let (tenant, key) = self.entries_of(options);
        self.fits(tenant, key, NEWCOMER, only_slots) == Fit::Yes
    }

    /// The tenant and the serial key that `options` name, unless they are new.
    #[inline]
    fn entries_of(&self, options: &TaskOptions) -> (Option<Id>, Option<&SerialQueue>) {
        let key = options
            .serial_key()
            .and_then(|serial| self.keys.get(serial));
        (self.tenants.id(options.tenant_key()), key)
    }

    /// The waiter that gets room next, if there is room for any.
    pub(crate) fn next_waiter(&mut self, room: Room) -> Option<Seq> {
        loop {
            let Some(tenant) = self.next_waiting_tenant(room) else {
                let (&(slots, _), serial) = self.blocked.first_key_value()?;
                if slots >= room.free_slots {
                    return None;
                }
                // This lists the key's first waiter again.
                self.update_key(&serial.clone(), |_| ());
                continue;
            };
            let (place, serial) = self.tenants[tenant].queue.first_waiter(self.now)?;
            let Some(serial) = serial.clone() else {
                return Some(place.seq);
            };
            let key = self.keys.id(&serial)?;
            let Fit::NeedsMoreSlotsThan(slots) =
                self.fits(Some(tenant), Some(&self.keys[key]), place.seq, room)
            else {
                return Some(place.seq);
            };
            self.tenants
                .update_id(tenant, |tenant| tenant.queue.remove_waiter(place));
            self.keys[key].first_waiter = FirstWaiter::Blocked(slots, place.seq);
            self.blocked.insert((slots, place.seq), serial);
        }
    }

    /// A tenant whose first waiter gets in, unless its serial key stops it.
    fn next_waiting_tenant(&mut self, room: Room) -> Option<Id> {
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
                && self.fits(Some(*tenant), None, NEWCOMER, room) == Fit::Yes
        })
    }

    /// Whether the task numbered `seq` fits.
    fn fits(&self, tenant: Option<Id>, key: Option<&SerialQueue>, seq: Seq, room: Room) -> Fit {
        let (is_under_cap, tenant_slots) = match tenant {
            Some(NO_TENANT) => (true, 0),
            Some(id) => {
                let tenant = &self.tenants[id];
                (
                    tenant.is_under_cap(tenant.permits),
                    tenant.slots(room.unserved),
                )
            }
            None => (true, self.tenants.slots_of_new_tenant()),
        };
        let busy_key = key.filter(|key| key.permits > 0 || !key.is_free_for(seq));
        let slots =
            tenant_slots.max(busy_key.map_or(0, |key| self.slots_of_key(key, room.unserved)));
        let would_run = is_under_cap && busy_key.is_none();
        if (would_run && room.spare_workers > 0) || slots < room.free_slots {
            return Fit::Yes;
        }
        Fit::NeedsMoreSlotsThan(slots)
    }

    /// How many due tasks there are, if they all came after the waiter numbered `oldest`.
    pub(crate) fn due_after(&self, oldest: Seq) -> usize {
        self.due
            .first()
            .filter(|due| oldest < **due)
            .map_or(0, |_| self.due.len())
    }

    pub(crate) fn add_waiter(&mut self, seq: Seq, options: &TaskOptions) {
        let (tenant, now) = (options.tenant_key(), self.now);
        let place = sort_key(self.order, options, seq);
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

    pub(crate) fn remove_waiter(&mut self, seq: Seq, options: &TaskOptions) {
        if let Some(serial) = options.serial_key() {
            self.update_key(serial, |key| key.waiters.remove(seq));
        }
        let place = sort_key(self.order, options, seq);
        self.tenants.update(options.tenant_key(), |tenant| {
            tenant.waiters -= usize::from(options.tenant_key().is_some());
            tenant.queue.remove_waiter(place);
        });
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
        let tenants = self.tenants.iter().filter(|(_, tenant)| tenant.permits > 0);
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
