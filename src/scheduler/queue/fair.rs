//! Shares the threads' time between tenants, by weight.
//!
//! Each tenant has a virtual time: the thread time that it has used, divided by its weight. The one
//! that is furthest behind goes next. A tenant that comes back is moved up to the others, so it has
//! saved no credit, but it keeps any debt. Time is charged only while someone is waiting for a
//! thread, and all debts end when no one is. Nor does time that no other tenant wanted count towards
//! the estimate by which running tasks are charged in advance.
//!
//! Until a task names a tenant there is nothing to share, and none of this is kept up to date. So a
//! pool with no tenants does not pay for them.

use std::iter;
use std::ops::{Index, IndexMut};

use super::debts::Debts;
use super::heap::IndexedHeap;
use super::key_table::KeyTable;
use super::tenant::{Overhang, Rank, Tenant, Wants};
use crate::config::{Key, Order, TenantLimits};
use crate::raw_task::Header;
use crate::util::{Timestamp, mark};

/// A named tenant's index in the table plus one, or [`NO_TENANT`].
#[derive(Clone, Copy, PartialEq)]
pub(super) struct TenantId(usize);

/// The tenant of the tasks that name none.
pub(super) const NO_TENANT: TenantId = TenantId(0);

/// The fields keep their order. The first two are all that a task with no tenant writes, and they
/// share the cache line of the pool's lock. What tenants write is on as few more lines as can be.
#[derive(Default)]
#[repr(C, packed(8))]
pub(super) struct Tenants {
    pub(super) now: Timestamp,
    no_tenant: Tenant,
    pub(super) order: Order,
    pub(super) defaults: TenantLimits,
    /// No tenant has, or has had, a lower `max_queued`.
    pub(super) lowest_max_queued: usize,
    /// Only `update` and `update_id` may change these.
    pub(super) named: KeyTable<Tenant>,
    /// The virtual time at which a tenant that comes back starts.
    floor: u128,
    /// No tenant has a later virtual time.
    latest: u128,
    /// The nanoseconds so far during which someone was waiting for a thread.
    clock: u64,
    last_turn: u64,
    /// How many tenants have tasks.
    active: usize,
    /// The last time at which no tenant was waiting for another.
    uncontended_at: Timestamp,
    /// The runnable and the held tasks of the named tenants.
    pub(super) named_runnable: usize,
    pub(super) named_held: usize,
    /// Set when a held task becomes runnable.
    pub(super) has_released: bool,
    /// Indexed by [`Wants`].
    lines: [IndexedHeap<Rank>; 3],
    /// The floor as `charge_newcomers` left it. No tenant keeps credit from before that.
    lifted_to: u128,
    pub(super) overhang: Overhang,
    debts: Debts,
}

impl Tenants {
    pub(super) fn new(order: Order, defaults: TenantLimits) -> Tenants {
        let mut no_tenant = Tenant::new(order, defaults);
        // The default caps are meant for the tenants, and not for the pool's other tasks.
        no_tenant.set_limits(Some(TenantLimits::new().weight(defaults.weight)), defaults);
        no_tenant.is_named = false;
        Tenants {
            no_tenant,
            order,
            defaults,
            lowest_max_queued: defaults.max_queued,
            ..Tenants::default()
        }
    }

    /// Whether a task has ever named a tenant. The table keeps the entries that it retired last.
    pub(super) fn has_named(&self) -> bool {
        self.named.len() > 0
    }

    pub(super) fn id(&self, key: Option<&Key>) -> Option<TenantId> {
        let named = |key| Some(TenantId(self.named.id(key)? + 1));
        key.map_or(Some(NO_TENANT), named)
    }

    /// A tenant that this makes must be updated next, or it would never be retired.
    #[inline]
    pub(super) fn id_or_insert(&mut self, key: Option<&Key>) -> TenantId {
        key.map_or(NO_TENANT, |key| self.named_id_or_insert(key))
    }

    fn named_id_or_insert(&mut self, key: &Key) -> TenantId {
        if !self.has_named() {
            self.active = usize::from(self.no_tenant.has_tasks());
            self.uncontended_at = self.now;
            self.rank(NO_TENANT);
        }
        let order = self.order;
        let defaults = self.defaults;
        let debts = &mut self.debts;
        let new = || {
            let mut tenant = Tenant::new(order, defaults);
            tenant.virtual_time = debts.take(key);
            tenant
        };
        TenantId(self.named.id_or_insert(key, new) + 1)
    }

    pub(super) fn get(&self, key: Option<&Key>) -> Option<&Tenant> {
        Some(&self[self.id(key)?])
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Tenant> {
        iter::once(&self.no_tenant).chain(self.named.iter().map(|(_, tenant)| tenant))
    }

    pub(super) fn set_time(&mut self, now: Timestamp) {
        let elapsed = now.nanos_since(self.now);
        self.now = self.now.max(now);
        if !self.has_named() {
            return;
        }
        let is_wanted = self.longest_line() > 0;
        if is_wanted {
            self.clock += elapsed;
        }
        if !is_wanted || self.active < 2 {
            self.uncontended_at = self.now;
        }
    }

    /// The tenant whose turn it is. There must be a named tenant.
    #[inline]
    pub(super) fn first(&mut self, wants: Wants) -> Option<TenantId> {
        loop {
            let line = &self.lines[wants as usize];
            let clock = self.clock;
            let id = TenantId(line.first()?);
            // A rank only grows as tasks run, so one that is up to date is truly the first.
            if line.len() == 1 || self[id].is_charged(clock) {
                return Some(id);
            }
            self[id].charge(clock);
            self.rank(id);
        }
    }

    /// The tenant whose task starts next, if any tenant has a runnable task.
    #[inline]
    pub(super) fn next_to_start(&mut self) -> Option<TenantId> {
        if !self.has_named() {
            return Some(NO_TENANT);
        }
        let id = self.first(Wants::Start)?;
        self.raise_floor_to(id);
        let credit = self.lifted_to.saturating_sub(self[id].expected_time());
        self[id].virtual_time += credit;
        Some(id)
    }

    /// Counts one running task fewer for `task`'s tenant, which learns how long its tasks take.
    #[inline]
    pub(super) fn on_finish(&mut self, task: &Header) {
        let run_time = (self.has_named() && task.has_started()).then(|| {
            self.now
                .nanos_since(task.started_at().max(self.uncontended_at))
        });
        let now = self.now;
        self.update(task.options().tenant_key(), |tenant| {
            tenant.running -= 1;
            tenant.queue.note_if_failed(task, now);
            if let Some(nanos) = run_time {
                tenant.record_run_time(nanos, now);
            }
        });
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

    /// The only way to change a tenant.
    #[inline]
    pub(super) fn update_id<R>(
        &mut self,
        id: TenantId,
        change: impl FnOnce(&mut Tenant) -> R,
    ) -> R {
        if self.has_named() {
            return self.update_ranked(id, change);
        }
        change(&mut self.no_tenant)
    }

    /// Charges a tenant for its running tasks and changes it. Then it updates the tenant's places
    /// in line, and retires the tenant if it has nothing left.
    #[inline(never)]
    fn update_ranked<R>(&mut self, id: TenantId, change: impl FnOnce(&mut Tenant) -> R) -> R {
        let clock = self.clock;
        let floor = self.floor;
        let next_turn = self.last_turn + 1;
        let uncontended_at = self.uncontended_at;
        let tenant = &mut self[id];
        tenant.charge(clock);
        tenant.forget_estimate_until(uncontended_at);
        let had_tasks = tenant.has_tasks();
        if !had_tasks {
            tenant.came_without_debt = tenant.virtual_time <= floor;
            tenant.virtual_time = tenant.virtual_time.max(floor);
        }
        let was_competing = tenant.is_competing();
        let was_running = tenant.running;
        let was_runnable = tenant.runnable();
        let was_held = tenant.held();
        let old_overhang = tenant.overhang();
        let result = change(tenant);
        let runnable = tenant.runnable();
        let held = tenant.held();
        let overhang = tenant.overhang();

        let has_come_back = !was_competing && tenant.is_competing();
        if has_come_back || tenant.running > was_running {
            tenant.turn = next_turn;
            self.last_turn = next_turn;
        }
        self.active = self.active + usize::from(self[id].has_tasks()) - usize::from(had_tasks);
        if id != NO_TENANT {
            self.named_runnable = self.named_runnable + runnable - was_runnable;
            self.named_held = self.named_held + held - was_held;
            if held < was_held {
                mark("held task released");
                self.has_released = true;
            }
            if overhang != old_overhang {
                self.overhang.replace_part(old_overhang, overhang);
            }
        }
        if has_come_back {
            self.move_up_to_others(id);
        }
        self.rank(id);
        self.latest = self.latest.max(self[id].virtual_time);
        if self.longest_line() == 0 {
            // No one is left to owe anything to.
            self.floor = self.floor.max(self.latest);
        }
        if !self[id].has_tasks() {
            if had_tasks && self[id].came_without_debt {
                self.charge_newcomers(id);
            }
            self.retire(id);
        }
        result
    }

    /// Moves a tenant to its place in each line.
    fn rank(&mut self, id: TenantId) {
        // The compiler does not always unroll a loop here, which costs a tenant's task 5%.
        self.lines[Wants::Start as usize].set(id.0, self[id].rank(Wants::Start));
        self.lines[Wants::Worker as usize].set(id.0, self[id].rank(Wants::Worker));
        self.lines[Wants::Slot as usize].set(id.0, self[id].rank(Wants::Slot));
    }

    fn longest_line(&self) -> usize {
        self.lines.iter().map(IndexedHeap::len).max().unwrap_or(0)
    }

    fn move_up_to_others(&mut self, id: TenantId) {
        let next = self.first(Wants::Start);
        if let Some(next) = next.or_else(|| self.first(Wants::Worker)) {
            self.raise_floor_to(next);
        }
        self[id].virtual_time = self[id].virtual_time.max(self.floor);
    }

    fn raise_floor_to(&mut self, id: TenantId) {
        self.floor = self.floor.max(self[id].virtual_time_at(self.clock));
    }

    /// Raises the floor by the others' part of the debt that a passing tenant leaves with. Otherwise
    /// an endless stream of new tenants would always go before one that stays.
    ///
    /// The tenants that are behind follow the floor at their next start, or a newcomer would wait
    /// while they caught up. The leaver rises as far as they do, so its debt to them stands.
    fn charge_newcomers(&mut self, leaver: TenantId) {
        let debt = self[leaver].virtual_time.saturating_sub(self.floor);
        let rise = debt / (self.longest_line() as u128 + 1);
        if rise > 0 {
            self.floor += rise;
            self.lifted_to = self.floor;
            self[leaver].virtual_time += rise;
            self.latest = self.latest.max(self[leaver].virtual_time);
        }
    }

    /// Forgets what it can about a tenant that has no tasks.
    fn retire(&mut self, id: TenantId) {
        self[id].forget_tasks();
        if !self[id].is_unused() {
            return;
        }
        let last = self.named.len();
        let capacity = self.named.capacity();
        let debts = &mut self.debts;
        let floor = self.floor;
        let may_remove = |key: &Key, tenant: &Tenant| {
            if tenant.is_unused() {
                debts.insert(key, tenant.virtual_time, floor);
            }
            tenant.is_unused()
        };
        if let Some(moved_to) = self.named.retire(id.0 - 1, may_remove) {
            self.lines.iter_mut().for_each(|line| line.set(last, None));
            self.rank(TenantId(moved_to + 1));
        }
        if self.named.capacity() < capacity / 2 {
            // The table has given memory back, and new lines do the same.
            self.lines = Default::default();
            for id in 0..=self.named.len() {
                self.rank(TenantId(id));
            }
        }
    }
}

impl Index<TenantId> for Tenants {
    type Output = Tenant;

    fn index(&self, id: TenantId) -> &Tenant {
        match id {
            NO_TENANT => &self.no_tenant,
            TenantId(id) => &self.named[id - 1],
        }
    }
}

impl IndexMut<TenantId> for Tenants {
    fn index_mut(&mut self, id: TenantId) -> &mut Tenant {
        match id {
            NO_TENANT => &mut self.no_tenant,
            TenantId(id) => &mut self.named[id - 1],
        }
    }
}
