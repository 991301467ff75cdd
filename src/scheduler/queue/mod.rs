//! The tasks that are waiting for a worker. The queue decides which of them may start, and which
//! waiter gets room next.

mod fair;
mod heap;
mod key_table;
mod ordered;
mod serial;
mod shared;
#[path = "../../util/sorted.rs"]
mod sorted;
mod tenant;

use self::ordered::{OrderedQueue, sort_key};
use self::shared::SharedQueue;
use super::capacity::Room;
use crate::config::{Order, TenantLimits};
use crate::key::Key;
use crate::metrics::TenantMetrics;
use crate::task::{Header, TaskOptions, TaskRef};
use crate::util::{Seq, Timestamp};

/// Whether a task's start is bound by its tenant's `max_running`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cap {
    Enforce,
    /// For a thread that the tenant already has.
    Ignore,
}

/// Who has a serial key, or is next in line for it.
pub(super) enum FirstOfKey<'a> {
    Owner(&'a TaskRef),
    Waiter(Seq),
}

/// A task starts only through [`pop`](Self::pop), [`take`](Self::take) or
/// [`try_claim`](Self::try_claim). Each is followed by one [`on_finish`](Self::on_finish), even if
/// the task never ran, or else by [`unclaim`](Self::unclaim).
#[repr(C)]
pub(super) struct RunQueue {
    /// Tasks of `plain` that have started and not finished.
    running: usize,
    plain: OrderedQueue,
    /// Takes over from `plain` at the first tenant or serial key, so other pools do not pay for it.
    shared: Option<Box<SharedQueue>>,
    /// A task that was held back has become runnable.
    released: bool,
    /// The time of `plain`, if its order needs one.
    now: Timestamp,
    tenant_defaults: TenantLimits,
}

impl RunQueue {
    pub(super) fn new(order: Order, tenant_defaults: TenantLimits) -> RunQueue {
        RunQueue {
            running: 0,
            plain: OrderedQueue::new(order),
            shared: None,
            released: false,
            now: Timestamp::ZERO,
            tenant_defaults,
        }
    }

    pub(super) fn order(&self) -> Order {
        self.plain.order()
    }

    /// Readings may come slightly out of order, and the latest counts.
    #[inline]
    pub(super) fn set_time(&mut self, now: Timestamp) {
        match &mut self.shared {
            Some(shared) => shared.set_time(now),
            None if self.plain.order() == Order::Adaptive => self.now = self.now.max(now),
            None => {}
        }
    }

    /// Must be called before any other method is given these options.
    #[inline]
    pub(super) fn prepare_for(&mut self, options: &TaskOptions) {
        if self.shared.is_none() && options.is_shared() {
            self.share();
        }
    }

    #[inline]
    fn share(&mut self) -> &mut SharedQueue {
        let (running, defaults) = (self.running, self.tenant_defaults);
        self.shared
            .get_or_insert_with(|| SharedQueue::new(&mut self.plain, running, defaults, self.now))
    }

    /// How many queued tasks may start now.
    #[inline]
    pub(super) fn runnable(&self) -> usize {
        self.shared
            .as_ref()
            .map_or_else(|| self.plain.len(), |shared| shared.runnable())
    }

    /// How many queued tasks a serial key or a tenant's cap is holding back.
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.shared
            .as_ref()
            .map_or(0, |shared| shared.len() - shared.runnable())
    }

    /// Whether a held task has become runnable since the last call.
    pub(super) fn take_released(&mut self) -> bool {
        std::mem::take(&mut self.released)
    }

    #[inline]
    pub(super) fn has_released(&self) -> bool {
        self.released
    }

    /// Changes the shared queue in a way that may release held tasks.
    fn releasing<R>(&mut self, change: impl FnOnce(&mut SharedQueue) -> R) -> R {
        let held = self.held();
        let result = change(self.share());
        // A needless write would take the cache line from the other threads.
        if self.held() < held && !self.released {
            self.released = true;
        }
        result
    }

    #[inline]
    pub(super) fn push(&mut self, task: TaskRef) {
        match &mut self.shared {
            None => self.plain.push(task, self.now),
            Some(shared) => shared.push(task),
        }
    }

    /// Starts the next runnable task.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<TaskRef> {
        match &mut self.shared {
            None => {
                let task = self.plain.pop(self.now)?;
                self.running += 1;
                Some(task)
            }
            Some(shared) => shared.pop(),
        }
    }

    /// Starts a queued task out of order, if it may start.
    pub(super) fn take(&mut self, task: &Header, cap: Cap) -> Option<TaskRef> {
        match &mut self.shared {
            None => {
                let task = self.plain.remove(task)?;
                self.running += 1;
                Some(task)
            }
            Some(shared) => shared.take(task, cap),
        }
    }

    /// Asks to start a task that is not in the queue.
    pub(super) fn try_claim(&mut self, task: &TaskRef, cap: Cap) -> bool {
        match &mut self.shared {
            None => {
                self.running += 1;
                true
            }
            Some(shared) => shared.try_claim(task, cap),
        }
    }

    /// Queues a claimed task that could not start after all. It keeps its place.
    pub(super) fn unclaim(&mut self, task: TaskRef) {
        match &mut self.shared {
            None => {
                self.running -= 1;
                self.plain.push(task, self.now);
            }
            Some(_) => self.releasing(|shared| shared.unclaim(task)),
        }
    }

    #[inline]
    pub(super) fn on_finish(&mut self, task: &Header) {
        match self.shared {
            None => self.running -= 1,
            Some(_) => self.releasing(|shared| shared.on_finish(task)),
        }
    }

    /// Removes a task that will not run.
    pub(super) fn remove(&mut self, task: &Header) -> Option<TaskRef> {
        match self.shared {
            None => self.plain.remove(task),
            Some(_) => self.releasing(|shared| shared.remove(task)),
        }
    }

    /// Removes the task that `DiscardOldest` drops for `newcomer`. Of the runnable tasks, it spares
    /// all but the `unserved`, because idle workers are about to take them.
    pub(super) fn evict_for(&mut self, newcomer: &Header, unserved: usize) -> Option<TaskRef> {
        let victim = match &self.shared {
            None => self.plain.victim_for(newcomer, self.plain.len() - unserved),
            Some(shared) => shared.victim_for(newcomer, unserved),
        };
        let victim = TaskRef::clone(victim?);
        self.remove(victim.header())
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

    /// Every queued task, in no order.
    pub(super) fn tasks(&self) -> impl Iterator<Item = &TaskRef> {
        let shared = self.shared.iter().flat_map(|shared| shared.tasks());
        self.plain.tasks().chain(shared)
    }

    /// A few tasks, among which is the one that has been queued for longest.
    pub(super) fn oldest(&self) -> impl Iterator<Item = &TaskRef> {
        let shared = self.shared.iter().flat_map(|shared| shared.oldest());
        self.plain.oldest().chain(shared)
    }

    pub(super) fn first_of_key(&self, task: &Header) -> Option<FirstOfKey<'_>> {
        self.shared.as_ref()?.first_of_key(task)
    }

    /// `None` restores the defaults.
    pub(super) fn set_tenant(&mut self, tenant: &Key, limits: Option<TenantLimits>) {
        self.releasing(|shared| shared.set_limits(tenant, limits));
    }

    pub(super) fn tenant_metrics(&self, unserved: usize) -> Vec<TenantMetrics> {
        self.shared
            .as_ref()
            .map_or_else(Vec::new, |shared| shared.tenant_metrics(unserved))
    }

    /// How many entries there are for tenants, keys and tasks.
    #[cfg(all(test, not(coremax_model)))]
    pub(super) fn entries(&self) -> usize {
        self.shared.as_ref().map_or(0, |shared| shared.entries())
    }

    // Room.

    /// Whether a newcomer fits whatever its options, if `reserved` slots are taken as well. This is
    /// quick, and may say no when there is room.
    #[inline]
    pub(super) fn has_slot_for_any(&self, reserved: usize, capacity: usize) -> bool {
        match &self.shared {
            None => self.plain.len() + reserved < capacity,
            Some(shared) => shared.has_slot_for_any(reserved, capacity),
        }
    }

    /// Whether a newcomer fits. It never overtakes a waiter that it competes with.
    #[inline]
    pub(super) fn has_room(&self, options: &TaskOptions, room: Room) -> bool {
        match &self.shared {
            None => room.exists() && !self.plain.has_waiters(),
            Some(shared) => shared.has_room(options, room),
        }
    }

    #[inline]
    pub(super) fn may_take_slot(&self, options: &TaskOptions, room: Room) -> bool {
        room.free_slots > 0
            && self
                .shared
                .as_ref()
                .is_none_or(|shared| shared.may_take_slot(options, room))
    }

    /// The waiter that gets room next, if there is room for any.
    #[inline]
    pub(super) fn next_waiter(&mut self, room: Room) -> Option<Seq> {
        match &mut self.shared {
            _ if !room.exists() => None,
            None => self
                .plain
                .first_waiter(self.now)
                .map(|(place, _)| place.seq),
            Some(shared) => shared.next_waiter(room),
        }
    }

    /// How many due tasks there are, if they all come after the waiters, of which `oldest` is one.
    #[inline]
    pub(super) fn due_after_waiters(&self, oldest: Seq) -> usize {
        match &self.shared {
            None => self.plain.due_after_first_waiter(),
            Some(shared) => shared.due_after(oldest),
        }
    }

    #[inline]
    pub(super) fn add_waiter(&mut self, seq: Seq, options: &TaskOptions) {
        match &mut self.shared {
            None => {
                self.plain
                    .add_waiter(sort_key(self.plain.order(), options, seq), None, self.now)
            }
            Some(shared) => shared.add_waiter(seq, options),
        }
    }

    #[inline]
    pub(super) fn remove_waiter(&mut self, seq: Seq, options: &TaskOptions) {
        match self.shared {
            None => self
                .plain
                .remove_waiter(sort_key(self.order(), options, seq)),
            Some(_) => self.releasing(|shared| shared.remove_waiter(seq, options)),
        }
    }

    pub(super) fn change_permits(&mut self, options: &TaskOptions, change: fn(usize) -> usize) {
        if let Some(shared) = &mut self.shared {
            shared.change_permits(options, change);
        }
    }

    pub(super) fn void_permits(&mut self) {
        if let Some(shared) = &mut self.shared {
            shared.void_permits();
        }
    }
}
