//! One tenant: its tasks, its limits, and the thread time that it has used.

use super::ordered::OrderedQueue;
use crate::config::{Order, TenantLimits};
use crate::task::Header;

/// What a new tenant's tasks are expected to take, in nanoseconds: a typical query.
const FIRST_ESTIMATE: u64 = 1_000_000;

/// Each finished task moves the estimate by this fraction, so one odd task counts for little.
const ESTIMATE_SMOOTHING: u64 = 4;

/// Virtual time is in units of this fraction of a nanosecond, so that dividing by a weight loses little.
const SCALE: u64 = 1 << 32;

/// What a tenant can be in line for.
#[derive(Clone, Copy)]
pub(super) enum Wants {
    /// The tenant has a runnable task.
    Start,
    /// The tenant has a waiter that a spare worker would let in.
    Worker,
    /// The tenant has a waiter that may take a queue slot. Tenants that hold the fewest come first.
    Slot,
}

/// A place in line. The lowest goes first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// The queue slots that the tenant holds. This is 0 except for [`Wants::Slot`].
    slots: usize,
    time: u128,
    turn: u64,
}

/// The fields keep their order, so that what each task writes is on few cache lines. `packed` keeps
/// the `u128` from padding them apart.
#[repr(C, packed(8))]
pub(super) struct Tenant {
    pub(super) running: usize,
    /// The tasks that no serial key is holding back, and the waiters likewise.
    pub(super) queue: OrderedQueue,
    /// How many queued tasks wait for their serial keys, and how many of those were scheduled.
    pub(super) behind_keys: usize,
    due_behind_keys: usize,
    /// The thread time that the tenant has used, divided by its weight.
    pub(super) virtual_time: u128,
    /// The reading of `Tenants::clock` up to which the running tasks are in `virtual_time`.
    charged_until: u64,
    /// How many nanoseconds the tenant's next task is expected to take.
    estimate: u64,
    /// When the tenant last came back or started a task. Of two equal tenants, the earlier is first.
    pub(super) turn: u64,
    pub(super) permits: usize,
    pub(super) waiters: usize,
    limits: TenantLimits,
    has_own_limits: bool,
    /// `SCALE` over the tenant's weight.
    time_per_nano: u64,
}

impl Tenant {
    pub(super) fn new(order: Order, defaults: TenantLimits) -> Tenant {
        Tenant {
            virtual_time: 0,
            charged_until: 0,
            estimate: FIRST_ESTIMATE,
            turn: 0,
            running: 0,
            behind_keys: 0,
            due_behind_keys: 0,
            queue: OrderedQueue::new(order),
            permits: 0,
            waiters: 0,
            limits: defaults,
            has_own_limits: false,
            time_per_nano: SCALE / u64::from(defaults.weight),
        }
    }

    pub(super) fn set_limits(&mut self, own: Option<TenantLimits>, defaults: TenantLimits) {
        self.limits = own.unwrap_or(defaults);
        self.has_own_limits = own.is_some();
        self.time_per_nano = SCALE / u64::from(self.limits.weight);
    }

    /// How many of the tenant's queued tasks may start now.
    pub(super) fn runnable(&self) -> usize {
        self.queue
            .len()
            .min(self.limits.max_running.saturating_sub(self.running))
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len() + self.behind_keys
    }

    /// How many of its queued tasks its cap or their serial keys are holding back.
    pub(super) fn held(&self) -> usize {
        self.queued() - self.runnable()
    }

    /// Counts a queued task that waits for its serial key.
    pub(super) fn hold(&mut self, task: &Header) {
        self.behind_keys += 1;
        self.due_behind_keys += usize::from(task.is_scheduled());
    }

    /// Undoes `hold`.
    pub(super) fn release(&mut self, task: &Header) {
        self.behind_keys -= 1;
        self.due_behind_keys -= usize::from(task.is_scheduled());
    }

    /// Whether one more task could start now, after `others` that have been promised a start.
    pub(super) fn is_under_cap(&self, others: usize) -> bool {
        self.running + self.queue.len() + others < self.limits.max_running
    }

    /// How many of the tenant's tasks are sure to have an idle worker, if `unserved` of the pool's have none.
    pub(super) fn served(&self, unserved: usize) -> usize {
        self.runnable().saturating_sub(unserved)
    }

    /// How many queue slots the tenant holds, or `usize::MAX` if it may take no more.
    pub(super) fn slots(&self, unserved: usize) -> usize {
        // Scheduled tasks are queued past the bound, so they do not count.
        let tasks = self.queue.submitted() + self.behind_keys - self.due_behind_keys;
        let slots = (tasks + self.permits).saturating_sub(self.served(unserved));
        if slots < self.limits.max_queued {
            slots
        } else {
            usize::MAX
        }
    }

    /// Moves the estimate of the next task's length towards that of one which has just ended.
    pub(super) fn record_run_time(&mut self, nanos: u64) {
        self.estimate -= self.estimate / ESTIMATE_SMOOTHING;
        self.estimate += nanos / ESTIMATE_SMOOTHING;
    }

    pub(super) fn has_tasks(&self) -> bool {
        self.running + self.queued() + self.waiters > 0 || self.queue.has_waiters()
    }

    /// Called when the tenant's last task has gone. Its next tasks may come much later, and differ.
    pub(super) fn forget_tasks(&mut self) {
        self.estimate = FIRST_ESTIMATE;
        self.queue.release_memory();
    }

    /// Whether there is nothing to remember about the tenant.
    pub(super) fn is_unused(&self) -> bool {
        !self.has_tasks() && self.permits == 0 && !self.has_own_limits
    }

    /// Whether the tenant would use another thread if it got one.
    pub(super) fn is_competing(&self) -> bool {
        self.running < self.limits.max_running && (self.queue.len() > 0 || self.queue.has_waiters())
    }

    /// The tenant's virtual time, with its running tasks charged up to `clock`.
    pub(super) fn virtual_time_at(&self, clock: u64) -> u128 {
        self.virtual_time + self.cost(clock - self.charged_until)
    }

    /// Adds the running tasks' time since the last charge to `virtual_time`.
    pub(super) fn charge(&mut self, clock: u64) {
        self.virtual_time = self.virtual_time_at(clock);
        self.charged_until = clock;
    }

    pub(super) fn is_charged(&self, clock: u64) -> bool {
        self.running == 0 || self.charged_until == clock
    }

    /// The tenant's place in the line for `wants`, if it is in that line.
    #[inline]
    pub(super) fn rank(&self, wants: Wants) -> Option<Rank> {
        let slots = match wants {
            Wants::Start if self.runnable() > 0 => 0,
            Wants::Worker if self.queue.has_waiters() && self.is_under_cap(self.permits) => 0,
            Wants::Slot if self.queue.has_waiters() => self.slots(usize::MAX),
            _ => return None,
        };
        // Running tasks are also charged in advance. Otherwise, when several workers are free at
        // once, one tenant would get them all.
        (slots != usize::MAX).then(|| Rank {
            slots,
            time: self.virtual_time + self.cost(self.estimate),
            turn: self.turn,
        })
    }

    /// `nanos` on each of the tenant's threads, in virtual time.
    fn cost(&self, nanos: u64) -> u128 {
        let per_nano = self.running as u64 * self.time_per_nano;
        u128::from(nanos) * u128::from(per_nano)
    }
}
