//! Shares the threads' time between tenants, by weight.
//!
//! Each tenant has a virtual time: the thread time that it has used, divided by its weight. The one
//! that is furthest behind goes next. A tenant that comes back is moved up to the others, so it has
//! saved no credit. Time is charged only while someone is waiting for a thread.

use std::ops::Index;

use super::heap::IndexedHeap;
use super::key_table::{Id, KeyTable};
use super::tenant::{Rank, Tenant, Wants};
use crate::config::{Order, TenantLimits};
use crate::key::Key;
use crate::util::Timestamp;

/// The tasks that name no tenant share as one. It is the first to be made, and is never unused.
pub(super) const NO_TENANT: Id = Id(0);

/// The fields keep their order, so that what each task writes is on few cache lines.
#[repr(C)]
pub(super) struct Tenants {
    /// The virtual time at which a tenant that comes back starts.
    floor: u128,
    /// The nanoseconds so far during which someone was waiting for a thread.
    clock: u64,
    last_turn: u64,
    runnable: usize,
    /// Indexed by [`Wants`].
    lines: [IndexedHeap<Rank>; 3],
    tenants: KeyTable<Tenant>,
    order: Order,
    defaults: TenantLimits,
    /// No tenant has, or has had, a lower `max_queued`.
    lowest_max_queued: usize,
}

impl Tenants {
    pub(super) fn new(order: Order, defaults: TenantLimits) -> Tenants {
        let (mut tenants, mut no_tenant) = (KeyTable::default(), Tenant::new(order, defaults));
        // The default caps are meant for the tenants, and not for the pool's other tasks.
        no_tenant.set_limits(Some(TenantLimits::new().weight(defaults.weight)), defaults);
        tenants.insert(Key::NO_TENANT, no_tenant);
        Tenants {
            floor: 0,
            clock: 0,
            last_turn: 0,
            runnable: 0,
            lines: Default::default(),
            tenants,
            order,
            defaults,
            lowest_max_queued: defaults.max_queued,
        }
    }

    pub(super) fn runnable(&self) -> usize {
        self.runnable
    }

    pub(super) fn lowest_max_queued(&self) -> usize {
        self.lowest_max_queued
    }

    #[inline]
    pub(super) fn id(&self, key: Option<&Key>) -> Option<Id> {
        key.map_or(Some(NO_TENANT), |key| self.tenants.id(key))
    }

    /// A tenant that this makes must be updated next, or it would never be retired.
    #[inline]
    pub(super) fn id_or_insert(&mut self, key: Option<&Key>) -> Id {
        key.map_or(NO_TENANT, |key| {
            self.tenants.id(key).unwrap_or_else(|| self.insert(key))
        })
    }

    #[inline]
    pub(super) fn get(&self, key: Option<&Key>) -> Option<&Tenant> {
        Some(&self.tenants[self.id(key)?])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &Tenant)> {
        self.tenants.iter()
    }

    /// What [`Tenant::slots`] is for a tenant that has nothing.
    pub(super) fn slots_of_new_tenant(&self) -> usize {
        if self.defaults.max_queued > 0 {
            0
        } else {
            usize::MAX
        }
    }

    #[inline]
    pub(super) fn pass_time(&mut self, from: Timestamp, to: Timestamp) {
        if self.is_ranked() && self.longest_line() > 0 {
            self.clock += to.nanos_since(from);
        }
    }

    /// `None` restores the defaults.
    pub(super) fn set_limits(&mut self, key: &Key, limits: Option<TenantLimits>) {
        let defaults = self.defaults;
        self.lowest_max_queued = self
            .lowest_max_queued
            .min(limits.unwrap_or(defaults).max_queued);
        self.update(Some(key), |tenant| tenant.set_limits(limits, defaults));
    }

    /// The tenant whose turn it is.
    #[inline]
    pub(super) fn first(&mut self, wants: Wants) -> Option<Id> {
        if !self.is_ranked() {
            return self[NO_TENANT].rank(wants).map(|_| NO_TENANT);
        }
        loop {
            let line = &self.lines[wants as usize];
            let id = line.first()?;
            // A rank only grows as tasks run, so one that is up to date is truly the first.
            if line.len() == 1 || self[id].is_charged(self.clock) {
                return Some(id);
            }
            self.tenants[id].charge(self.clock);
            self.rank(id);
        }
    }

    /// The tenant whose task starts next. The floor follows it.
    #[inline]
    pub(super) fn next_to_start(&mut self) -> Option<Id> {
        if !self.is_ranked() {
            return (self.runnable > 0).then_some(NO_TENANT);
        }
        let id = self.first(Wants::Start)?;
        self.raise_floor_to(id);
        Some(id)
    }

    /// [`update_id`](Self::update_id), which first makes the tenant if need be.
    #[inline]
    pub(super) fn update<R>(
        &mut self,
        key: Option<&Key>,
        change: impl FnOnce(&mut Tenant) -> R,
    ) -> R {
        let id = self.id_or_insert(key);
        self.update_id(id, change)
    }

    /// The only way to change a tenant. It charges the tenant for its running tasks, keeps its
    /// places in line up to date, and retires it if it has nothing left.
    #[inline]
    pub(super) fn update_id<R>(&mut self, id: Id, change: impl FnOnce(&mut Tenant) -> R) -> R {
        let is_ranked = self.is_ranked();
        let tenant = &mut self.tenants[id];
        if !is_ranked {
            let result = change(tenant);
            self.runnable = tenant.runnable();
            return result;
        }
        tenant.charge(self.clock);
        if tenant.is_unused() {
            tenant.virtual_time = self.floor;
        }
        let (was_competing, was_running, was_runnable) =
            (tenant.is_competing(), tenant.running, tenant.runnable());
        let result = change(tenant);
        self.runnable = self.runnable + tenant.runnable() - was_runnable;

        let has_come_back = !was_competing && tenant.is_competing();
        if has_come_back || tenant.running > was_running {
            self.last_turn += 1;
            tenant.turn = self.last_turn;
        }
        if has_come_back {
            self.move_up_to_others(id);
        }
        self.rank(id);
        if was_competing && self.longest_line() == 0 {
            // No one is left to owe anything to.
            self.raise_floor_to(id);
        }
        if !self[id].has_tasks() {
            self.retire(id);
        }
        result
    }

    /// Until there is a named tenant there is nothing to share. Then no rank is kept up to date, so
    /// a pool that has only serial keys does not pay for them.
    #[inline]
    fn is_ranked(&self) -> bool {
        self.tenants.len() > 1
    }

    #[inline]
    fn rank(&mut self, id: Id) {
        let (tenant, [start, worker, slot]) = (&self.tenants[id], &mut self.lines);
        start.set(id, tenant.rank(Wants::Start));
        worker.set(id, tenant.rank(Wants::Worker));
        slot.set(id, tenant.rank(Wants::Slot));
    }

    fn longest_line(&self) -> usize {
        self.lines.iter().map(IndexedHeap::len).max().unwrap_or(0)
    }

    fn insert(&mut self, key: &Key) -> Id {
        if !self.is_ranked() {
            self.rank(NO_TENANT);
        }
        self.tenants
            .insert(key, Tenant::new(self.order, self.defaults))
    }

    fn move_up_to_others(&mut self, id: Id) {
        if let Some(next) = self
            .first(Wants::Start)
            .or_else(|| self.first(Wants::Worker))
        {
            self.raise_floor_to(next);
        }
        let tenant = &mut self.tenants[id];
        tenant.virtual_time = tenant.virtual_time.max(self.floor);
    }

    fn raise_floor_to(&mut self, id: Id) {
        self.floor = self.floor.max(self[id].virtual_time_at(self.clock));
    }

    /// For a tenant that has no tasks.
    fn retire(&mut self, id: Id) {
        self.tenants[id].forget_tasks();
        if !self[id].is_unused() {
            return;
        }
        // It takes its debt with it, so the floor rises by the others' part of that. Otherwise an
        // endless stream of new tenants would always go before one that stays.
        let debt = self[id].virtual_time.saturating_sub(self.floor);
        self.floor += debt / (self.longest_line() as u128 + 1);
        if self.tenants.retire(id, Tenant::is_unused) {
            self.lines = Default::default();
            for id in Vec::from_iter(self.tenants.ids()) {
                self.rank(id);
            }
        }
    }
}

impl Index<Id> for Tenants {
    type Output = Tenant;

    #[inline]
    fn index(&self, id: Id) -> &Tenant {
        &self.tenants[id]
    }
}
