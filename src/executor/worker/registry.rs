//! The list of a pool's workers, and the totals of those that have exited.

use std::cmp::Reverse;
use std::sync::Arc;

use slab::Slab;

use super::WorkerSlot;
use crate::config::Key;
use crate::executor::threads::SystemThread;
use crate::metrics::{
    HighWater, LogSum, Metrics, NameMetrics, Outcomes, RunningTask, Timings, duration_from_nanos,
};
use crate::raw_task::TaskRef;
use crate::util::sync::Mutex;
use crate::util::{TaskId, Timestamp};

/// What the workers have done so far, and their threads.
#[derive(Default)]
pub(crate) struct Activity {
    /// How many tasks they have run to their end, and how long those took.
    pub(crate) completed: u64,
    pub(crate) log_times: LogSum,
    pub(crate) threads: Vec<SystemThread>,
}

#[derive(Default)]
pub(crate) struct WorkerRegistry {
    /// Shared by the tasks that run outside the workers.
    pub(crate) external_slot: Arc<WorkerSlot>,
    state: Mutex<RegistryState>,
    reported_busy_time: HighWater,
}

#[derive(Default)]
struct RegistryState {
    slots: Slab<Arc<WorkerSlot>>,
    exited_outcomes: Outcomes,
    exited_timings: Timings,
}

impl WorkerRegistry {
    /// Adds a slot, and returns the key that removes it.
    pub(crate) fn add(&self, name: String) -> (usize, Arc<WorkerSlot>) {
        let slot = Arc::new(WorkerSlot::new(name));
        (self.state.lock().slots.insert(Arc::clone(&slot)), slot)
    }

    pub(crate) fn remove(&self, key: usize) {
        let mut state = self.state.lock();
        let slot = state.slots.remove(key);
        state.exited_outcomes.add(&slot.counters);
        state.exited_timings.add(&slot.state.lock().timings);
    }

    /// Every task that has been taken and is not finished, each with its worker.
    pub(crate) fn tasks(&self) -> Vec<(TaskRef, Arc<WorkerSlot>)> {
        let mut tasks = Vec::new();
        self.for_each_slot(|slot| {
            let with_slot = |task| (Arc::clone(task), Arc::clone(slot));
            tasks.extend(slot.state.lock().tasks.iter().map(with_slot));
        });
        tasks
    }

    /// Describes every running task, the oldest first.
    pub(crate) fn running_tasks(&self, now: Timestamp) -> Vec<RunningTask> {
        let mut tasks = self.external_slot.running_tasks(now);
        for slot in self.slots() {
            tasks.extend(slot.running_tasks(now));
        }
        tasks.sort_by_key(|running| Reverse(running.task.run_time));
        tasks
    }

    /// How many tasks the workers have started so far.
    pub(crate) fn starts(&self) -> u64 {
        let state = self.state.lock();
        let mut starts = state.exited_timings.run_time.count();
        for (_, slot) in &state.slots {
            let slot = slot.state.lock();
            starts += slot.timings.run_time.count() + slot.tasks.len() as u64;
        }
        starts
    }

    /// The tenants of the tasks that wait for the worker of `slot`, through any chain of joins.
    pub(crate) fn tenants_waiting_for(&self, slot: &WorkerSlot) -> Vec<Key> {
        let mut joiners = Vec::new();
        self.for_each_slot(|other| {
            let state = other.state.lock();
            joiners.extend(state.joined.map(|joined| (joined, state.tasks.clone())));
        });
        let mut waiting = slot.state.lock().tasks.clone();
        let mut tenants = Vec::new();
        while let Some(task) = waiting.pop() {
            let task = task.header();
            tenants.extend(task.options().tenant_key().cloned());
            // The join of an aborted task has returned, although the task is still running.
            let waits = |(joined, _): &mut (TaskId, _)| *joined == task.id && !task.is_aborted();
            waiting.extend(joiners.extract_if(.., waits).flat_map(|(_, tasks)| tasks));
        }
        tenants
    }

    pub(crate) fn slots(&self) -> Vec<Arc<WorkerSlot>> {
        let state = self.state.lock();
        Vec::from_iter(state.slots.iter().map(|(_, slot)| Arc::clone(slot)))
    }

    fn for_each_slot(&self, mut f: impl FnMut(&Arc<WorkerSlot>)) {
        self.state.lock().slots.iter().for_each(|(_, slot)| f(slot));
        f(&self.external_slot);
    }

    /// Returns once every task that the scheduler has seen finish is published. That happens under
    /// the slot's lock.
    pub(crate) fn wait_for_publishing(&self) {
        self.for_each_slot(|slot| drop(slot.state.lock()));
    }

    /// The part of the metrics that the slots hold.
    pub(crate) fn snapshot(&self, now: Timestamp, by_name: Vec<NameMetrics>) -> Metrics {
        // Copied in one step, so that a worker that leaves meanwhile is counted exactly once.
        let state = self.state.lock();
        let slots = Vec::from_iter(state.slots.iter().map(|(_, slot)| Arc::clone(slot)));
        let mut metrics = Metrics {
            outcomes: state.exited_outcomes.clone(),
            timings: state.exited_timings.clone(),
            by_name,
            ..Metrics::default()
        };
        drop(state);
        self.external_slot.snapshot(now, &mut metrics);
        for slot in slots {
            let worker = slot.snapshot(now, &mut metrics);
            metrics.active += usize::from(worker.current_task.is_some());
            if !slot.is_away() {
                metrics.workers.push(worker);
            }
        }
        metrics.busy_time += duration_from_nanos(metrics.timings.busy_nanos);
        self.reported_busy_time.raise(&mut metrics.busy_time);
        metrics
    }

    /// The outcomes that the workers have counted.
    pub(crate) fn outcomes(&self) -> Outcomes {
        let state = self.state.lock();
        let mut outcomes = state.exited_outcomes.clone();
        outcomes.add(&self.external_slot.counters);
        for (_, slot) in &state.slots {
            outcomes.add(&slot.counters);
        }
        outcomes
    }

    pub(crate) fn activity(&self) -> Activity {
        let state = self.state.lock();
        let mut activity = Activity::default();
        activity.add(&state.exited_timings);
        for (_, slot) in &state.slots {
            activity.add(&slot.state.lock().timings);
            activity.threads.extend(slot.thread.get());
        }
        activity
    }
}

impl Activity {
    fn add(&mut self, timings: &Timings) {
        self.completed += timings.run_time.count();
        self.log_times.add(timings.log_run_times);
    }
}
