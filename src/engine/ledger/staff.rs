//! The steps by which workers start, take tasks, sleep and leave.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::duties::{Bell, Duties, Duty};
use super::{Handoff, Ledger};
use crate::error::{RejectReason, Rejected};
use crate::line::Ticket;
use crate::task::TaskRef;

/// What a worker was doing before it came to the lock.
#[derive(Clone, Copy)]
pub(crate) enum Was {
    /// Its first task, if it was given one, is under this ticket.
    Starting(Option<Ticket>),
    Running,
    /// Only a worker that has given up goes to sleep.
    Searching {
        gave_up: bool,
    },
    Asleep {
        bed: Ticket,
        idle_for: Duration,
    },
}

/// What it does next.
#[must_use]
pub(crate) enum Step {
    Run(TaskRef),
    /// Watch for a task for a moment, then look again.
    Search,
    Sleep {
        bed: Ticket,
        keep_alive: Option<Duration>,
    },
    Leave,
}

impl Ledger {
    /// One look at the queue. `bell` is called if the worker is to sleep.
    #[inline]
    pub(crate) fn look(
        &mut self,
        was: Was,
        bell: impl FnOnce() -> Bell,
        duties: &mut Duties,
    ) -> Step {
        let mut expired = false;
        match was {
            Was::Running => {
                // The same as below, without writing counts that would end up unchanged.
                if self.waiters.is_empty()
                    && self.control.excess() == 0
                    && let Some(task) = self.queue.pop()
                {
                    return Step::Run(task);
                }
                self.control.become_idle();
                self.control.start_search();
                self.serve_waiters(duties);
            }
            Was::Searching { .. } => {}
            Was::Starting(first) => match first.and_then(|ticket| self.handoffs.remove(ticket)) {
                Some(Handoff { task, .. }) => return Step::Run(task),
                None => self.control.start_search(),
            },
            // A sleeper that was called is out of the line, and already counts as searching.
            Was::Asleep { bed, .. } if self.sleepers.get_mut(bed).is_none() => {}
            Was::Asleep { bed, idle_for } => {
                let keep_alive = self.control.keep_alive();
                if keep_alive.is_none_or(|limit| idle_for < limit) {
                    return Step::Sleep { bed, keep_alive };
                }
                self.sleepers.remove(bed);
                self.control.start_search();
                expired = true;
            }
        }

        let surplus = self.control.excess() > 0;
        if !surplus && let Some(task) = self.queue.pop() {
            self.control.take_task();
            Step::Run(task)
        } else if surplus || expired || self.is_drained() {
            self.control.leave();
            Step::Leave
        } else if let Was::Searching { gave_up: true } = was {
            Step::Sleep {
                bed: self.put_to_bed(bell()),
                keep_alive: self.control.keep_alive(),
            }
        } else {
            Step::Search
        }
    }

    /// A job has run its one task. It sleeps at once, and is called again if there is more.
    #[cfg(feature = "rayon")]
    pub(crate) fn end_job(&mut self) {
        self.control.become_idle();
        self.control.start_search();
        self.put_to_bed(Bell::Job);
    }

    /// Counts the workers of a work-stealing pool, which need no start.
    #[cfg(feature = "rayon")]
    pub(crate) fn hire_jobs(&mut self, duties: &mut Duties) {
        while self.control.lacks_core_thread() {
            self.hire(duties);
            self.end_job();
        }
    }

    fn put_to_bed(&mut self, bell: Bell) -> Ticket {
        self.control.fall_asleep();
        let bed = self.tickets.issue();
        self.sleepers.push(bed, bell);
        bed
    }

    /// Wakes the newest sleeper, which counts as searching from now on. False if there is none.
    #[inline]
    pub(super) fn call_sleeper(&mut self, duties: &mut Duties) -> bool {
        let Some(bell) = self.sleepers.pop_newest() else {
            return false;
        };
        self.control.start_search();
        duties.push(Duty::Ring(bell));
        true
    }

    /// Has every sleeper work out its timeout again, without losing its place.
    pub(crate) fn nudge_sleepers(&self, duties: &mut Duties) {
        let threads = self
            .sleepers
            .iter()
            .filter(|bell| matches!(bell, Bell::Thread(_)));
        threads.for_each(|bell| duties.push(Duty::Ring(bell.clone())));
    }

    pub(super) fn hire(&mut self, duties: &mut Duties) {
        if self.control.hire() {
            // They fell asleep within the core size, and so with no timeout (P7).
            self.nudge_sleepers(duties);
        }
    }

    /// Counts one more idle core worker, whose thread the caller must start. False if none is missing.
    pub(crate) fn hire_core_worker(&mut self, duties: &mut Duties) -> bool {
        let missing = self.control.lacks_core_thread();
        if missing {
            self.hire(duties);
            self.control.become_idle();
        }
        missing
    }

    pub(crate) fn resize(&mut self, core: usize, max: usize, duties: &mut Duties) {
        self.control.resize(core, max);
        for _ in 0..self.control.excess() {
            self.call_sleeper(duties);
        }
        self.nudge_sleepers(duties);
        for _ in 0..self.control.shortfall(self.queue.len()) {
            self.hire(duties);
            self.control.become_idle();
            duties.push(Duty::StartWorker(None));
        }
    }

    pub(crate) fn set_keep_alive(&mut self, keep_alive: Duration, duties: &mut Duties) {
        self.control.set_keep_alive(keep_alive);
        self.nudge_sleepers(duties);
    }

    /// Takes back a worker whose thread did not start. Returns its first task, if that cannot be
    /// queued for the workers that remain.
    pub(crate) fn unhire(
        &mut self,
        first: Option<Ticket>,
        error: &Arc<io::Error>,
        duties: &mut Duties,
    ) -> Option<(TaskRef, Rejected)> {
        let handoff = first.and_then(|ticket| self.handoffs.remove(ticket));
        if handoff.is_some() {
            self.control.become_idle();
        }
        self.control.unhire();
        let rejected = self.spawn_failed(error);
        if self.control.threads() == 0 {
            // These were accepted on the strength of a worker that never came (I10).
            self.queue
                .drain()
                .for_each(|task| duties.push(Duty::Refuse(task, rejected.clone())));
            return Some((handoff?.task, rejected));
        }
        let Handoff { task, promised } = handoff?;
        if self.control.vacancies(self.queue.len()) == 0 && !promised {
            return Some((task, rejected));
        }
        self.stamp(&task);
        self.queue.push(task);
        None
    }

    pub(crate) fn spawn_failed(&mut self, error: &Arc<io::Error>) -> Rejected {
        self.spawn_failures += 1;
        Rejected {
            source: Some(Arc::clone(error)),
            ..self.refusal(RejectReason::SpawnFailed)
        }
    }
}
