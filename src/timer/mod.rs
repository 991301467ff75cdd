//! The thread that sleeps until the next deadline. What is due then is its owner's business.

mod chores;

use std::time::Duration;

pub(crate) use chores::Chores;

use crate::clock::{Clock, Moment};
use crate::sync::{Mutex, Parker, Unparker};

/// How long an unneeded timer or chore thread stays. Long enough that steady traffic starts no
/// threads, short enough that a quiet pool soon has none.
const LINGER: Duration = Duration::from_millis(500);

pub(crate) struct Timer {
    plan: Mutex<Plan>,
}

struct Plan {
    next: Moment,
    keeper: Keeper,
}

enum Keeper {
    Absent,
    Starting,
    Present(Unparker),
    Dismissed,
}

#[must_use]
#[derive(PartialEq)]
pub(crate) enum Staffing {
    Covered,
    /// The caller owes a thread that calls [`Timer::keep`], or else a call of [`Timer::abandon`].
    StartThread,
}

impl Timer {
    pub(crate) fn new() -> Timer {
        Timer {
            plan: Mutex::new(Plan {
                next: Moment::NEVER,
                keeper: Keeper::Absent,
            }),
        }
    }

    /// Makes sure that the timer fires no later than `at`.
    pub(crate) fn fire_by(&self, at: Moment) -> Staffing {
        let mut plan = self.plan.lock();
        if at >= plan.next {
            return Staffing::Covered;
        }
        plan.next = at;
        match &plan.keeper {
            Keeper::Absent => {
                plan.keeper = Keeper::Starting;
                return Staffing::StartThread;
            }
            Keeper::Present(keeper) => {
                let keeper = keeper.clone();
                drop(plan);
                keeper.unpark();
            }
            Keeper::Starting | Keeper::Dismissed => {}
        }
        Staffing::Covered
    }

    /// Says that a far deadline may be gone, so that the thread does not stay for it.
    pub(crate) fn reconsider(&self, now: Moment) {
        let mut plan = self.plan.lock();
        let soon = now.plus(LINGER);
        if soon < plan.next && !matches!(plan.keeper, Keeper::Absent) {
            plan.next = soon;
            drop(plan);
            self.nudge();
        }
    }

    /// Has the thread read the clock and the plan again.
    pub(crate) fn nudge(&self) {
        let keeper = match &self.plan.lock().keeper {
            Keeper::Present(keeper) => keeper.clone(),
            _ => return,
        };
        keeper.unpark();
    }

    /// The thread could not start. The caller must fail every deadline that is set.
    pub(crate) fn abandon(&self) {
        let mut plan = self.plan.lock();
        if let Keeper::Starting = plan.keeper {
            *plan = Plan {
                next: Moment::NEVER,
                keeper: Keeper::Absent,
            };
        }
    }

    /// Ends the thread for good.
    pub(crate) fn dismiss(&self) {
        let keeper = std::mem::replace(&mut self.plan.lock().keeper, Keeper::Dismissed);
        if let Keeper::Present(keeper) = keeper {
            keeper.unpark();
        }
    }

    /// The thread's body. `fire` handles what is due and says when to call it next.
    pub(crate) fn keep(&self, clock: &Clock, fire: impl Fn(Moment) -> Moment) {
        let parker = Parker::new();
        let mut leave_at = Moment::ZERO;
        let mut requested = Moment::NEVER;
        loop {
            let mut plan = self.plan.lock();
            let now = clock.now();
            match plan.keeper {
                Keeper::Dismissed => return,
                Keeper::Starting => plan.keeper = Keeper::Present(parker.unparker()),
                Keeper::Absent | Keeper::Present(_) => {}
            }
            plan.next = plan.next.min(requested);
            if plan.next <= now {
                // Cleared first, so that a deadline set during `fire` is not lost.
                plan.next = Moment::NEVER;
                drop(plan);
                requested = fire(now);
                leave_at = now.plus(LINGER);
            } else if plan.next == Moment::NEVER && leave_at <= now {
                plan.keeper = Keeper::Absent;
                return;
            } else {
                let until = if plan.next == Moment::NEVER {
                    leave_at
                } else {
                    plan.next
                };
                drop(plan);
                parker.park(until.timeout_from(now));
            }
        }
    }
}
