//! What each worker is running and has run, on cache lines that only it writes.

use std::sync::Arc;

use slab::Slab;

use crate::clock::Moment;
use crate::metrics::{Counters, Metrics, Outcomes, TaskInfo, Timings, WorkerInfo};
use crate::sync::Mutex;
use crate::task::{Ran, TaskRef};

/// Locks are taken in this order: roster, desk, pool. A task's own lock is never held with another.
#[derive(Default)]
pub(super) struct Desk {
    pub(super) name: String,
    pub(super) counters: Counters,
    pub(super) log: Mutex<Log>,
}

#[derive(Default)]
pub(super) struct Log {
    /// The tasks taken here and not yet finished, outermost first.
    pub(super) tasks: Vec<TaskRef>,
    timings: Timings,
}

impl Log {
    #[inline]
    pub(super) fn record(&mut self, ran: Option<&Ran>) {
        if let Some(ran) = ran {
            self.timings.queue_wait.record(ran.queue_wait_nanos);
            self.timings.run_time.record(ran.run_nanos);
        }
    }
}

#[derive(Default)]
pub(super) struct Roster {
    /// Shared by the tasks that run outside the workers.
    pub(super) guest_desk: Desk,
    staff: Mutex<Staff>,
}

#[derive(Default)]
struct Staff {
    desks: Slab<Arc<Desk>>,
    departed_outcomes: Outcomes,
    departed_timings: Timings,
}

impl Roster {
    /// Adds a desk, and returns the key that removes it.
    pub(super) fn add(&self, name: String) -> (usize, Arc<Desk>) {
        let desk = Arc::new(Desk {
            name,
            ..Desk::default()
        });
        (self.staff.lock().desks.insert(Arc::clone(&desk)), desk)
    }

    pub(super) fn remove(&self, key: usize) {
        let mut staff = self.staff.lock();
        let desk = staff.desks.remove(key);
        staff.departed_outcomes.add(&desk.counters);
        staff.departed_timings.add(&desk.log.lock().timings);
    }

    /// Every task that has been taken and is not finished.
    pub(super) fn tasks(&self) -> Vec<TaskRef> {
        let staff = self.staff.lock();
        let desks = staff
            .desks
            .iter()
            .map(|(_, desk)| &**desk)
            .chain([&self.guest_desk]);
        desks
            .flat_map(|desk| desk.log.lock().tasks.clone())
            .collect()
    }

    /// The part of a snapshot that the desks hold.
    pub(super) fn survey(&self, now: Moment) -> Metrics {
        // Copied in one step, so that a worker that leaves meanwhile is counted exactly once.
        let staff = self.staff.lock();
        let desks: Vec<Arc<Desk>> = staff
            .desks
            .iter()
            .map(|(_, desk)| Arc::clone(desk))
            .collect();
        let (outcomes, timings) = (
            staff.departed_outcomes.clone(),
            staff.departed_timings.clone(),
        );
        drop(staff);

        let mut metrics = Metrics {
            outcomes,
            timings,
            ..Metrics::default()
        };
        self.guest_desk.survey(now, &mut metrics);
        for desk in desks {
            let worker = desk.survey(now, &mut metrics);
            metrics.active += usize::from(worker.current_task.is_some());
            metrics.workers.push(worker);
        }
        metrics
    }
}

impl Desk {
    fn survey(&self, now: Moment, metrics: &mut Metrics) -> WorkerInfo {
        metrics.outcomes.add(&self.counters);
        let log = self.log.lock();
        metrics.timings.add(&log.timings);
        let (mut tasks, completed) = (log.tasks.clone(), log.timings.run_time.count());
        drop(log);

        tasks.retain(|task| task.header().has_started());
        metrics.running_cancelled += tasks
            .iter()
            .filter(|task| task.header().is_aborted())
            .count();
        let current_task = tasks.last().map(|task| TaskInfo {
            run_time: Some(now.since(task.header().started_at())),
            outcome: task.cause().map(|cause| Err(cause.kind())),
            ..task.header().info()
        });
        WorkerInfo {
            name: self.name.clone(),
            completed,
            current_task,
        }
    }
}
