//! What each worker is running and has run, on cache lines that only it writes.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use slab::Slab;

use crate::key::Key;
use crate::local;
use crate::metrics::{
    Counters, HighWater, Metrics, NameMetrics, Outcomes, TaskInfo, Timings, WorkerInfo,
    duration_from_nanos,
};
use crate::raw_task::{FinishedTask, TaskRef, Unstarted};
use crate::util::sync::Mutex;
use crate::util::system_thread::SystemThread;
use crate::util::{TaskId, Timestamp};

/// One worker's tasks and statistics.
///
/// Locks are taken in this order: registry, slot, and then the scheduler's or a task's.
#[derive(Default)]
pub(crate) struct WorkerSlot {
    pub(crate) name: String,
    pub(crate) counters: Counters,
    /// The system's id of the worker's thread, where the system has a use for one.
    pub(crate) thread: OnceLock<SystemThread>,
    pub(crate) state: Mutex<SlotState>,
    /// Work that must run on this very thread, and whether there is any.
    chores: Mutex<Vec<Unstarted>>,
    has_chores: AtomicBool,
}

#[derive(Default)]
pub(crate) struct SlotState {
    /// The tasks taken here and not yet finished, outermost first.
    pub(crate) tasks: Vec<TaskRef>,
    /// The task that this worker last waited for in `blocking_join`.
    pub(crate) joined: Option<TaskId>,
    timings: Timings,
}

impl SlotState {
    /// The tenants of the tasks that this worker is in the middle of.
    pub(crate) fn tenants(&self) -> impl Iterator<Item = Key> {
        let tenant = |task: &TaskRef| task.header().options().tenant_key().cloned();
        self.tasks.iter().filter_map(tenant)
    }

    /// Removes a task, and records its times if it ran.
    pub(crate) fn remove(&mut self, finished: &FinishedTask, is_external: bool) {
        let is_it = |task: &TaskRef| Arc::ptr_eq(task, &finished.task);
        if let Some(index) = self.tasks.iter().rposition(is_it) {
            self.tasks.remove(index);
        }
        if let Some(record) = &finished.record {
            self.timings.queue_wait.record(record.queue_wait_nanos);
            self.timings.run_time.record(record.run_nanos);
            // The time of a task that ran inside another is part of that other's.
            if is_external || self.tasks.is_empty() {
                self.timings.busy_nanos += u128::from(record.run_nanos);
            }
            if let Some(name) = finished.task.header().name_entry() {
                *name.busy_time.lock() += Duration::from_nanos(record.run_nanos);
            }
        }
    }
}

/// What the workers have done so far, and what they are doing.
#[derive(Default)]
pub(crate) struct Activity {
    /// How many tasks they have run to their end, and how long those took in all.
    pub(crate) completed: u64,
    pub(crate) run_time: Duration,
    /// When each busy worker began its task.
    pub(crate) starts: Vec<Timestamp>,
    pub(crate) busy_threads: Vec<SystemThread>,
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
        let slot = Arc::new(WorkerSlot {
            name,
            ..WorkerSlot::default()
        });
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

    /// The tenants of the tasks that wait for the worker of `slot`, through any chain of joins.
    pub(crate) fn tenants_waiting_for(&self, slot: &WorkerSlot) -> Vec<Key> {
        let mut joiners = Vec::new();
        self.for_each_slot(|other| {
            let state = other.state.lock();
            joiners.extend(state.joined.map(|joined| (joined, state.tasks.clone())));
        });
        let (mut waiting, mut tenants) = (slot.state.lock().tasks.clone(), Vec::new());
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
            metrics.workers.push(worker);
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
            let state = slot.state.lock();
            activity.add(&state.timings);
            let task = state.tasks.first().map(|task| task.header());
            if let Some(task) = task.filter(|task| task.has_started()) {
                activity.starts.push(task.started_at());
                activity.busy_threads.extend(slot.thread.get());
            }
        }
        activity
    }
}

impl Activity {
    fn add(&mut self, timings: &Timings) {
        self.completed += timings.run_time.count();
        self.run_time = self.run_time.saturating_add(timings.run_time.sum());
    }
}

impl WorkerSlot {
    pub(crate) fn add_chore(&self, chore: Unstarted) {
        self.chores.lock().push(chore);
        self.has_chores.store(true, SeqCst);
    }

    pub(crate) fn has_chores(&self) -> bool {
        self.has_chores.load(SeqCst) || local::has_orphans()
    }

    /// The worker calls this before each task, and instead of parking.
    pub(crate) fn do_chores(&self) {
        local::drop_orphans();
        if self.has_chores.load(SeqCst) && self.has_chores.swap(false, SeqCst) {
            let chores = mem::take(&mut *self.chores.lock());
            chores.into_iter().for_each(Unstarted::run);
        }
    }

    fn snapshot(&self, now: Timestamp, metrics: &mut Metrics) -> WorkerInfo {
        metrics.outcomes.add(&self.counters);
        let state = self.state.lock();
        metrics.timings.add(&state.timings);
        let mut tasks = state.tasks.clone();
        drop(state);

        tasks.retain(|task| task.header().has_started());
        for (depth, task) in tasks.iter().enumerate() {
            metrics.running_cancelled += usize::from(task.header().is_aborted());
            let run_time = now.since(task.header().started_at());
            metrics.longest_running = metrics.longest_running.max(run_time);
            if depth == 0 || self.is_external() {
                metrics.busy_time += run_time;
            }
            let (index, names) = (task.header().name_index(), &mut metrics.by_name);
            if let Ok(at) = names.binary_search_by_key(&index, |name| Some(name.index)) {
                names[at].busy_time += run_time;
            }
        }
        self.describe(tasks.last(), now)
    }

    /// Describes this worker, with `task` as its current one.
    pub(crate) fn describe(&self, task: Option<&TaskRef>, now: Timestamp) -> WorkerInfo {
        let current_task = task.map(|task| TaskInfo {
            run_time: Some(now.since(task.header().started_at())),
            outcome: task.abort_reason().map(|reason| Err(reason.kind())),
            ..task.header().info()
        });
        WorkerInfo {
            name: self.name.clone(),
            completed: self.state.lock().timings.run_time.count(),
            current_task,
        }
    }

    /// Whether this is the slot that tasks outside the workers share. It alone has no name.
    pub(crate) fn is_external(&self) -> bool {
        self.name.is_empty()
    }
}
