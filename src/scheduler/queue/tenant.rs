//! One tenant: its tasks, its limits, and the thread time that it has used.

use super::ordered::OrderedQueue;
use crate::config::{Order, TenantLimits};
use crate::raw_task::Header;
use crate::util::Timestamp;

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

/// What named tenants make the pool hold past the queue's bound. Each pays for that with its own
/// room, so it is left out when the others' room is worked out.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Overhang {
    /// The scheduled tasks that have come due.
    pub(crate) runnable: usize,
    pub(crate) held: usize,
    /// The clean-ups, but for one of each tenant. So the bound still limits the tenants that have any.
    pub(crate) cleanups: usize,
}

impl Overhang {
    /// Updates this sum after one tenant's part of it has changed.
    pub(super) fn replace_part(&mut self, old: Overhang, new: Overhang) {
        self.runnable = self.runnable + new.runnable - old.runnable;
        self.held = self.held + new.held - old.held;
        self.cleanups = self.cleanups + new.cleanups - old.cleanups;
    }
}

/// The fields keep their order, so that what each task writes is on few cache lines. `packed` keeps
/// the `u128` from padding them apart.
#[derive(Default)]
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
    /// When the estimate last moved.
    estimated_at: Timestamp,
    /// When the tenant last came back or started a task. Of two equal tenants, the earlier is first.
    pub(super) turn: u64,
    pub(super) permits: usize,
    pub(super) waiters: usize,
    /// The tenant's tasks that ended unstarted, and whose captures have yet to be dropped.
    pub(super) cleanups: usize,
    /// Whether the tenant had no debt when it last came with work.
    pub(super) came_without_debt: bool,
    limits: TenantLimits,
    has_own_limits: bool,
    pub(super) is_named: bool,
    /// `SCALE` over the tenant's weight.
    time_per_nano: u64,
}

impl Tenant {
    pub(super) fn new(order: Order, defaults: TenantLimits) -> Tenant {
        Tenant {
            queue: OrderedQueue::new(order),
            estimate: FIRST_ESTIMATE,
            came_without_debt: true,
            limits: defaults,
            is_named: true,
            time_per_nano: SCALE / u64::from(defaults.weight),
            ..Tenant::default()
        }
    }

    pub(super) fn set_limits(&mut self, own: Option<TenantLimits>, defaults: TenantLimits) {
        self.limits = own.unwrap_or(defaults);
        self.has_own_limits = own.is_some();
        self.time_per_nano = SCALE / u64::from(self.limits.weight);
    }

    /// How many of the tenant's queued tasks may start now.
    pub(super) fn runnable(&self) -> usize {
        let below_cap = self.limits.max_running.saturating_sub(self.running);
        self.queue.len().min(below_cap)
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

    /// Whether a spare worker would take the tenant's next waiter or newcomer.
    pub(super) fn may_take_worker(&self) -> bool {
        self.is_under_cap(self.permits) && self.due_ahead() == 0
    }

    pub(super) fn overhang(&self) -> Overhang {
        let runnable = self.queue.due().min(self.runnable());
        Overhang {
            runnable,
            held: self.due() - runnable,
            cleanups: self.cleanups.saturating_sub(1),
        }
    }

    fn due(&self) -> usize {
        self.queue.due() + self.due_behind_keys
    }

    /// The due tasks that count against the tenant's next waiter or newcomer. If later ones counted
    /// against a waiter, periodic jobs that overrun would keep it out for ever.
    fn due_ahead(&self) -> usize {
        match self.due() {
            due if due > 0 && self.is_named && !self.queue.has_waiter_before_due() => due,
            _ => 0,
        }
    }

    /// How many of the tenant's tasks are sure to have an idle worker, if `unserved` of the pool's have none.
    pub(super) fn served(&self, unserved: usize) -> usize {
        self.runnable().saturating_sub(unserved)
    }

    /// How many queue slots the tenant holds, or `usize::MAX` if it may take no more.
    pub(super) fn slots(&self, unserved: usize) -> usize {
        let tasks = self.queued() - self.due() + self.due_ahead() + self.cleanups;
        let slots = (tasks + self.permits).saturating_sub(self.served(unserved));
        if slots < self.limits.max_queued {
            slots
        } else {
            usize::MAX
        }
    }

    /// Moves the estimate of the next task's length towards that of one which has just ended.
    pub(super) fn record_run_time(&mut self, nanos: u64, now: Timestamp) {
        self.estimate -= self.estimate / ESTIMATE_SMOOTHING;
        self.estimate += nanos / ESTIMATE_SMOOTHING;
        self.estimated_at = now;
    }

    /// Forgets an estimate that is from `time` or before.
    pub(super) fn forget_estimate_until(&mut self, time: Timestamp) {
        if self.estimated_at <= time {
            self.estimate = FIRST_ESTIMATE;
        }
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
        !self.has_tasks() && self.permits + self.cleanups == 0 && !self.has_own_limits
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
    #[inline(always)]
    pub(super) fn rank(&self, wants: Wants) -> Option<Rank> {
        let slots = match wants {
            Wants::Start if self.runnable() > 0 => 0,
            Wants::Worker if self.queue.has_waiters() && self.may_take_worker() => 0,
            Wants::Slot if self.queue.has_waiters() => self.slots(usize::MAX),
            _ => return None,
        };
        (slots != usize::MAX).then(|| Rank {
            slots,
            time: self.expected_time(),
            turn: self.turn,
        })
    }

    /// The virtual time, with the running tasks also charged in advance. Otherwise, when several
    /// workers are free at once, one tenant would get them all.
    pub(super) fn expected_time(&self) -> u128 {
        self.virtual_time + self.cost(self.estimate)
    }

    /// `nanos` on each of the tenant's threads, in virtual time.
    fn cost(&self, nanos: u64) -> u128 {
        let per_nano = self.running as u64 * self.time_per_nano;
        u128::from(nanos) * u128::from(per_nano)
    }
}
