//! What one worker is running and has run, on cache lines that only it writes.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::key_index::KeyIndex;
use crate::executor::threads::SystemThread;
use crate::metrics::{Counters, Metrics, RunningTask, TaskInfo, Timings, WaitingFor, WorkerInfo};
use crate::raw_task::{FinishedTask, TaskRef, Unstarted};
use crate::util::sync::Mutex;
use crate::util::{TaskId, Timestamp};
use crate::worker_local::storage;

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
    /// Whether the thread is one of tokio's, and is not a worker just now.
    is_away: AtomicBool,
    /// Only this worker's joins use it.
    pub(super) keys: Mutex<KeyIndex>,
}

#[derive(Default)]
pub(crate) struct SlotState {
    /// The tasks taken here and not yet finished, outermost first.
    pub(crate) tasks: Vec<TaskRef>,
    /// The task that this worker last waited for in `blocking_join`.
    pub(crate) joined: Option<TaskId>,
    pub(super) timings: Timings,
    /// How many of the tasks have stayed since `update_keys`.
    indexed: usize,
    /// Few tasks have one.
    notes: Vec<TaskNote>,
}

/// What a dump says of a running task, beyond what the task itself knows.
#[derive(Clone)]
pub(super) struct TaskNote {
    task: TaskId,
    /// Set in the external slot, whose tasks run on any thread.
    pub(super) thread: Option<SystemThread>,
    pub(super) waiting_for: Option<WaitingFor>,
}

impl SlotState {
    pub(super) fn note_mut(&mut self, task: TaskId) -> &mut TaskNote {
        let known = self.notes.iter().rposition(|note| note.task == task);
        let index = known.unwrap_or_else(|| {
            self.notes.push(TaskNote {
                task,
                thread: None,
                waiting_for: None,
            });
            self.notes.len() - 1
        });
        &mut self.notes[index]
    }

    /// Removes a task, and records its times if it ran.
    pub(crate) fn remove(&mut self, finished: &FinishedTask, is_external: bool) {
        let is_it = |task: &TaskRef| Arc::ptr_eq(task, &finished.task);
        if let Some(index) = self.tasks.iter().rposition(is_it) {
            self.tasks.remove(index);
            self.indexed = self.indexed.min(index);
        }
        if !self.notes.is_empty() {
            self.notes
                .retain(|note| note.task != finished.task.header().id);
        }
        if let Some(record) = &finished.record {
            self.timings.queue_wait.record(record.queue_wait_nanos);
            self.timings.run_time.record(record.run_nanos);
            self.timings.log_run_times.record(record.run_nanos);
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

impl WorkerSlot {
    pub(super) fn new(name: String) -> WorkerSlot {
        WorkerSlot {
            name,
            ..WorkerSlot::default()
        }
    }

    pub(crate) fn set_away(&self, is_away: bool) {
        self.is_away.store(is_away, Relaxed);
    }

    pub(super) fn is_away(&self) -> bool {
        self.is_away.load(Relaxed)
    }

    /// Makes `keys` those of the tasks that this worker is in the middle of.
    pub(super) fn update_keys(&self) {
        let mut state = self.state.lock();
        self.keys.lock().update(&state.tasks, state.indexed);
        state.indexed = state.tasks.len();
    }

    pub(crate) fn add_chore(&self, chore: Unstarted) {
        self.chores.lock().push(chore);
        self.has_chores.store(true, SeqCst);
    }

    pub(crate) fn has_chores(&self) -> bool {
        self.has_chores.load(SeqCst) || storage::has_orphans()
    }

    /// The worker calls this before each task, and instead of parking.
    pub(crate) fn do_chores(&self) {
        storage::drop_orphans();
        if self.has_chores.load(SeqCst) && self.has_chores.swap(false, SeqCst) {
            let chores = mem::take(&mut *self.chores.lock());
            chores.into_iter().for_each(Unstarted::run);
        }
    }

    pub(super) fn snapshot(&self, now: Timestamp, metrics: &mut Metrics) -> WorkerInfo {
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
            let index = task.header().name_index();
            let names = &mut metrics.by_name;
            if let Ok(at) = names.binary_search_by_key(&index, |name| Some(name.index)) {
                names[at].busy_time += run_time;
            }
        }
        self.describe(tasks.last(), now)
    }

    /// Describes this worker, with `task` as its current one.
    pub(crate) fn describe(&self, task: Option<&TaskRef>, now: Timestamp) -> WorkerInfo {
        let current_task = task.map(|task| info_so_far(task, now));
        WorkerInfo {
            name: self.name.clone(),
            completed: self.state.lock().timings.run_time.count(),
            current_task,
        }
    }

    /// Describes the tasks that are running here, outermost first.
    pub(crate) fn running_tasks(&self, now: Timestamp) -> Vec<RunningTask> {
        let mut tasks = self.state.lock().tasks.clone();
        tasks.retain(|task| task.header().has_started());
        let mut running = Vec::from_iter(tasks.iter().map(|task| self.describe_running(task, now)));
        if !self.is_external() {
            // A task cannot go on before the one that runs inside it has ended.
            for (outer, inner) in running.iter_mut().zip(tasks.iter().skip(1)) {
                outer.waiting_for = Some(inner.header().as_awaited());
            }
        }
        running
    }

    pub(crate) fn describe_running(&self, task: &TaskRef, now: Timestamp) -> RunningTask {
        let is_its = |note: &&TaskNote| note.task == task.header().id;
        let note = self.state.lock().notes.iter().find(is_its).cloned();
        let thread = self.thread.get().copied().or_else(|| note.as_ref()?.thread);
        let shown_name = thread.and_then(SystemThread::name);
        RunningTask {
            thread_name: shown_name.unwrap_or_else(|| self.name.clone()),
            thread_id: thread.map(SystemThread::id),
            task: info_so_far(task, now),
            waiting_for: note.and_then(|note| note.waiting_for),
        }
    }

    /// Whether this is the slot that tasks outside the workers share. It alone has no name.
    pub(crate) fn is_external(&self) -> bool {
        self.name.is_empty()
    }
}

fn info_so_far(task: &TaskRef, now: Timestamp) -> TaskInfo {
    TaskInfo {
        run_time: Some(now.since(task.header().started_at())),
        outcome: task.abort_reason().map(|reason| Err(reason.kind())),
        ..task.info()
    }
}
