//! Running a task on a thread that is in the middle of something else: an inline join, or a submit
//! under `CallerRuns`.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::{WorkerSlot, role};
use crate::config::Key;
use crate::executor::{Executor, RejectedTask};
use crate::raw_task::{FinishedTask, Header, Nesting, TaskOptions, TaskRef};
use crate::scheduler::{Scheduler, WorkerCommand};
use crate::util::TaskId;
use crate::util::stack::{self, Link};
use crate::worker_local::storage;

/// How often a worker that has joined a task looks whether it may run that task by now. The task's
/// key or cap may have been freed, or a periodic job may have a new run.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

impl Executor {
    /// See [`TaskHost::run_inline`](crate::raw_task::TaskHost::run_inline).
    pub(crate) fn join_inline(&self, task: &Header) -> Option<Duration> {
        let slot = role::slot_in(self)?;
        let now = self.clock.now();
        if task.is_waiting() && task.ready_at() > now {
            return task.ready_at().timeout_from(now);
        }
        let run_for = |is_waiting: &dyn Fn(&Key) -> bool| {
            let claim = |scheduler: &mut Scheduler| scheduler.claim(task, is_waiting, now);
            while task.is_waiting() {
                if task.options().has_tenant_or_key() {
                    slot.update_keys();
                }
                if !self.run_one(&slot, Nesting::Nested, task.id, claim) {
                    break;
                }
            }
            task.options().has_tenant_or_key() && task.is_waiting()
        };
        let is_held = run_for(&|tenant| slot.keys.lock().has_tenant(tenant)) && {
            let waiting = self.registry.tenants_waiting_for(&slot);
            run_for(&|tenant| waiting.contains(tenant))
        };
        slot.state.lock().joined = Some(task.id);
        (is_held || task.job().is_some()).then_some(LOOK_AGAIN)
    }

    /// Runs a task that `CallerRuns` or `NewThread` has given to this thread.
    pub(crate) fn run_external(&self, task: TaskRef, nesting: Nesting) {
        let slot = &self.registry.external_slot;
        role::as_external(Arc::clone(&task), slot, || {
            let id = task.header().id;
            let claim = |scheduler: &mut Scheduler| Some(scheduler.claim_external(task));
            self.run_one(slot, nesting, id, claim);
        });
    }

    /// Whether this thread is running one of the pool's tasks.
    pub(crate) fn is_running_task(&self) -> bool {
        role::slot_in(self).is_some() || role::has_external_task(self, |_| true)
    }

    /// Whether this thread is running one of the pool's tasks that has this serial key.
    pub(crate) fn is_running_key(&self, key: &Key) -> bool {
        let is_on_worker = role::slot_in(self).is_some_and(|slot| {
            slot.update_keys();
            slot.keys.lock().has_serial_key(key)
        });
        is_on_worker
            || role::has_external_task(self, |task| task.options().serial_key() == Some(key))
    }

    /// Runs the task that `take` gives, if any, without changing the counts of workers. Returns
    /// whether there was one. That is the `wanted` task, or one that is before it on its serial key.
    fn run_one(
        &self,
        slot: &WorkerSlot,
        nesting: Nesting,
        wanted: TaskId,
        take: impl FnOnce(&mut Scheduler) -> Option<TaskRef>,
    ) -> bool {
        let command = self.next_task(slot, None, |scheduler| {
            take(scheduler).map_or(WorkerCommand::Exit, WorkerCommand::Run)
        });
        let WorkerCommand::Run(task) = command else {
            return false;
        };
        let link = Link::enter();
        // Another caller's task may need the `WorkerLocal` that this thread is using.
        let needs_own_values = task.header().id != wanted && storage::has_loans();
        let finished = if link.is_too_deep || needs_own_values {
            self.run_on_new_stack(task, slot)
        } else {
            self.run_task(task, slot, self.clock.now(), nesting)
        };
        let _ = self.next_task(slot, Some(finished), |_| WorkerCommand::Exit);
        true
    }

    /// Runs a nested task on a new thread, which takes over this thread's
    /// role and context while this one waits. If the system refuses the thread, the task is refused.
    #[cold]
    fn run_on_new_stack(&self, task: TaskRef, slot: &WorkerSlot) -> FinishedTask {
        let own_role = role::with(|role| role.clone()).unwrap_or_default();
        let context = self.current_context(&TaskOptions::new());
        let mut finished = None;
        let run = || self.run_task(Arc::clone(&task), slot, self.clock.now(), Nesting::Nested);
        let spawned = stack::on_new_thread(|| {
            role::with(|role| *role = own_role);
            self.with_thread_hooks(&slot.name, || {
                finished = Some(context.run(Nesting::Outermost, run));
                role::with(mem::take);
            });
        });
        if let Err(error) = spawned {
            self.events.spawn_failed(&error);
            let rejected = self.count_spawn_failure(error);
            let task = Arc::clone(&task);
            drop(self.reject(RejectedTask { task, rejected }));
        }
        finished.unwrap_or(FinishedTask { task, record: None })
    }
}
