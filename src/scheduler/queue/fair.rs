//! Shares the threads' time between tenants, by weight.
//!
//! Each tenant has a virtual time: the thread time that it has used, divided by its weight. The one
//! that is furthest behind goes next. A tenant that comes back is moved up to the others, so it has
//! saved no credit. Time is charged only while someone is waiting for a thread.

use std::collections::BTreeMap;
use std::mem;

use super::ordered::OrderedQueue;
use crate::config::{Order, TenantLimits};
use crate::key::{Key, KeyMap, remove_and_shrink};
use crate::util::Timestamp;

/// What a new tenant's tasks are expected to take, in nanoseconds: a typical query.
const FIRST_ESTIMATE: u64 = 1_000_000;

/// Each finished task moves the estimate by this fraction, so one odd task counts for little.
const ESTIMATE_SMOOTHING: u64 = 4;

/// Virtual time is in units of this fraction of a nanosecond, so that any weight divides it.
const SCALE: u64 = 1 << 32;

/// How many forgotten tenants are kept for reuse. A tenant with one task at a time comes and goes
/// with each, and would otherwise allocate under the pool's lock every time.
const SPARE_TENANTS: usize = 64;

/// The tenants that want something. Each list is sorted by [`Rank`].
#[derive(Clone, Copy)]
pub(super) enum Wants {
    /// It has a runnable task.
    Start,
    /// It has a waiter that a spare worker would let in.
    Worker,
    /// It has a waiter that may take a queue slot. Those that hold the fewest come first.
    Slot,
}

/// Slots held (only for [`Wants::Slot`]), virtual time, and a turn number that breaks ties.
type Rank = (usize, u128, u64);

pub(super) struct Tenant {
    /// Its tasks that no serial key is holding back, and its waiters likewise.
    pub(super) queue: OrderedQueue,
    pub(super) running: usize,
    /// Its queued tasks, those that a serial key is holding back included.
    pub(super) queued: usize,
    /// How many of those were scheduled. They are not bound by its share of the queue.
    pub(super) due: usize,
    pub(super) permits: usize,
    pub(super) waiters: usize,
    limits: TenantLimits,
    has_own_limits: bool,
    /// `SCALE` over its weight.
    time_per_nano: u64,
    virtual_time: u128,
    /// The reading of `Tenants::clock` up to which its running tasks are in `virtual_time`.
    charged_until: u64,
    estimate: u64,
    turn: u64,
    /// Where it is in each list of [`Wants`].
    ranks: [Option<Rank>; 3],
}

impl Tenant {
    /// How many of its queued tasks may start now.
    pub(super) fn runnable(&self) -> usize {
        self.queue
            .len()
            .min(self.limits.max_running.saturating_sub(self.running))
    }

    /// Whether one more task could start now, after `others` that have been promised a start.
    pub(super) fn is_under_cap(&self, others: usize) -> bool {
        self.running + self.queue.len() + others < self.limits.max_running
    }

    /// How many queue slots it holds, or `usize::MAX` if it may take no more. Of all the runnable
    /// tasks, `unserved` have no idle worker, and the rest take no slot.
    pub(super) fn slots(&self, unserved: usize) -> usize {
        let served = self.runnable().saturating_sub(unserved);
        let slots = (self.queued - self.due + self.permits).saturating_sub(served);
        if slots < self.limits.max_queued {
            slots
        } else {
            usize::MAX
        }
    }

    pub(super) fn record_run_time(&mut self, nanos: u64) {
        self.estimate -= self.estimate / ESTIMATE_SMOOTHING;
        self.estimate += nanos / ESTIMATE_SMOOTHING;
    }

    pub(super) fn has_tasks(&self) -> bool {
        self.running + self.queued + self.waiters > 0
    }

    /// `nanos` on each of its threads, in virtual time.
    fn cost(&self, nanos: u64) -> u128 {
        let per_nano = self.running as u64 * self.time_per_nano;
        u128::from(nanos) * u128::from(per_nano)
    }

    fn current_ranks(&self) -> [Option<Rank>; 3] {
        // Running tasks are also charged in advance. Otherwise, when several workers are free at
        // once, one tenant would get them all.
        let time = self.virtual_time + self.cost(self.estimate);
        let (has_waiters, slots) = (self.queue.has_waiters(), self.slots(usize::MAX));
        [
            (self.runnable() > 0).then_some((0, time, self.turn)),
            (has_waiters && self.is_under_cap(self.permits)).then_some((0, time, self.turn)),
            (has_waiters && slots != usize::MAX).then_some((slots, time, self.turn)),
        ]
    }

    /// Whether it would use another thread if it got one.
    fn is_competing(&self) -> bool {
        self.running < self.limits.max_running && (self.queue.len() > 0 || self.queue.has_waiters())
    }
}

pub(super) struct Tenants {
    tenants: KeyMap<Box<Tenant>>,
    #[expect(clippy::vec_box, reason = "it is the allocations that are reused")]
    spare: Vec<Box<Tenant>>,
    /// Indexed by [`Wants`].
    lists: [BTreeMap<Rank, Key>; 3],
    order: Order,
    defaults: TenantLimits,
    runnable: usize,
    /// The virtual time at which a tenant that comes back starts.
    floor: u128,
    /// The nanoseconds so far during which someone was waiting for a thread.
    clock: u64,
    last_turn: u64,
}

impl Tenants {
    pub(super) fn new(order: Order, defaults: TenantLimits) -> Tenants {
        let mut tenants = Tenants {
            tenants: KeyMap::default(),
            spare: Vec::new(),
            lists: Default::default(),
            order,
            defaults,
            runnable: 0,
            floor: 0,
            clock: 0,
            last_turn: 0,
        };
        // The default caps are meant for the tenants, and not for the pool's other tasks.
        tenants.set_limits(
            Key::NO_TENANT,
            Some(TenantLimits::new().weight(defaults.weight)),
        );
        tenants
    }

    pub(super) fn runnable(&self) -> usize {
        self.runnable
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Tenant> {
        self.tenants.get(key).map(|tenant| &**tenant)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &Tenant)> {
        self.tenants.iter().map(|(key, tenant)| (key, &**tenant))
    }

    /// What [`Tenant::slots`] is for a tenant that has nothing.
    pub(super) fn slots_of_new_tenant(&self) -> usize {
        if self.defaults.max_queued > 0 {
            0
        } else {
            usize::MAX
        }
    }

    pub(super) fn pass_time(&mut self, from: Timestamp, to: Timestamp) {
        if self.tenants.len() > 1 && self.lists.iter().any(|list| !list.is_empty()) {
            self.clock += to.nanos_since(from);
        }
    }

    /// `None` restores the defaults.
    pub(super) fn set_limits(&mut self, key: &Key, limits: Option<TenantLimits>) {
        let limits = (limits.unwrap_or(self.defaults), limits.is_some());
        self.update(key, |tenant| {
            (tenant.limits, tenant.has_own_limits) = limits;
            tenant.time_per_nano = SCALE / u64::from(tenant.limits.weight);
        });
    }

    /// The tenant whose turn it is.
    pub(super) fn first(&mut self, wants: Wants) -> Option<Key> {
        if let Some(tenant) = self.only_tenant() {
            return tenant.current_ranks()[wants as usize].map(|_| Key::NO_TENANT.clone());
        }
        loop {
            let list = &self.lists[wants as usize];
            let key = list.values().next()?.clone();
            // A rank only grows as tasks run, so one that is up to date is truly the first.
            let is_current =
                |tenant: &Tenant| tenant.running == 0 || tenant.charged_until == self.clock;
            if list.len() == 1 || is_current(&self.tenants[&key]) {
                return Some(key);
            }
            self.update(&key, |_| ());
        }
    }

    /// The tenant whose task starts next. The floor follows it.
    pub(super) fn next_to_start(&mut self) -> Option<Key> {
        if self.only_tenant().is_some() {
            return (self.runnable > 0).then(|| Key::NO_TENANT.clone());
        }
        let key = self.first(Wants::Start)?;
        self.raise_floor_to(&key);
        Some(key)
    }

    /// The only way to change a tenant. It makes the tenant if need be, charges it for its running
    /// tasks, keeps the lists in step, and forgets the tenant if it has nothing left.
    pub(super) fn update<R>(&mut self, key: &Key, change: impl FnOnce(&mut Tenant) -> R) -> R {
        if self.tenants.len() == 1 {
            if key == Key::NO_TENANT
                && let Some(tenant) = self.only_tenant()
            {
                let result = change(tenant);
                self.runnable = tenant.runnable();
                return result;
            }
            // The tasks with no tenant are about to have a rival, and start level with it.
            let floor = self.floor;
            self.update_and_rank(Key::NO_TENANT, |tenant| tenant.virtual_time = floor);
        }
        self.update_and_rank(key, change)
    }

    /// With no named tenant there is nothing to share. Then no rank is kept up to date, so a pool
    /// that has only serial keys does not pay for them.
    fn only_tenant(&mut self) -> Option<&mut Tenant> {
        (self.tenants.len() == 1).then(|| {
            self.tenants
                .get_mut(Key::NO_TENANT)
                .map(|tenant| &mut **tenant)
        })?
    }

    fn update_and_rank<R>(&mut self, key: &Key, change: impl FnOnce(&mut Tenant) -> R) -> R {
        let (clock, mut tenant) = match self.tenants.get_mut(key) {
            Some(tenant) => (self.clock, &mut **tenant),
            None => (self.clock, self.insert(key)),
        };
        tenant.virtual_time += tenant.cost(clock - tenant.charged_until);
        tenant.charged_until = clock;
        let (was_competing, was_running, was_runnable) =
            (tenant.is_competing(), tenant.running, tenant.runnable());
        let result = change(tenant);

        let has_come_back = !was_competing && tenant.is_competing();
        let takes_a_turn = has_come_back || tenant.running > was_running;
        let virtual_time = tenant.virtual_time;
        if has_come_back
            && let Some(next) = self
                .first(Wants::Start)
                .or_else(|| self.first(Wants::Worker))
        {
            self.raise_floor_to(&next);
        }
        tenant = self.tenants.get_mut(key).expect("it was there just now");
        if has_come_back {
            tenant.virtual_time = virtual_time.max(self.floor);
        }
        if takes_a_turn {
            self.last_turn += 1;
            tenant.turn = self.last_turn;
        }
        self.runnable = self.runnable + tenant.runnable() - was_runnable;

        let ranks = tenant.current_ranks();
        for ((list, old), new) in self.lists.iter_mut().zip(tenant.ranks).zip(ranks) {
            if old != new {
                let listed = old.and_then(|rank| list.remove(&rank));
                if let Some(rank) = new {
                    list.insert(rank, listed.unwrap_or_else(|| key.clone()));
                }
            }
        }
        tenant.ranks = ranks;
        if !tenant.has_tasks() && tenant.permits == 0 && !tenant.has_own_limits {
            self.forget(key, virtual_time);
        }
        result
    }

    fn insert(&mut self, key: &Key) -> &mut Tenant {
        self.last_turn += 1;
        let tenant = Tenant {
            queue: OrderedQueue::for_any_arrival(self.order),
            running: 0,
            queued: 0,
            due: 0,
            permits: 0,
            waiters: 0,
            limits: self.defaults,
            has_own_limits: false,
            time_per_nano: SCALE / u64::from(self.defaults.weight),
            virtual_time: self.floor,
            charged_until: self.clock,
            estimate: FIRST_ESTIMATE,
            turn: self.last_turn,
            ranks: [None; 3],
        };
        let tenant = match self.spare.pop() {
            Some(mut spare) => {
                let used = mem::replace(&mut *spare, tenant);
                spare.queue = used.queue;
                spare
            }
            None => Box::new(tenant),
        };
        self.tenants.entry(key.clone()).or_insert(tenant)
    }

    fn raise_floor_to(&mut self, key: &Key) {
        let tenant = &self.tenants[key];
        let uncharged = tenant.cost(self.clock - tenant.charged_until);
        self.floor = self.floor.max(tenant.virtual_time + uncharged);
    }

    /// A tenant that leaves takes its debt with it, so the floor rises by the others' part of that.
    /// Otherwise an endless stream of new tenants would always go before one that stays.
    fn forget(&mut self, key: &Key, virtual_time: u128) {
        let tenants = self.lists.iter().map(BTreeMap::len).max().unwrap_or(0) + 1;
        self.floor += virtual_time.saturating_sub(self.floor) / tenants as u128;
        let tenant = remove_and_shrink(&mut self.tenants, key);
        if self.spare.len() < SPARE_TENANTS {
            self.spare.extend(tenant);
        }
    }
}
