//! How the threads that run tasks start and end.

use std::io;
use std::sync::Arc;

use super::{WorkerSlot, role};
use crate::config::{State, ThreadPriority};
use crate::error::{RejectReason, Rejected};
use crate::executor::threads::priority::Starter;
use crate::executor::threads::{DeferredCall, SystemThread};
use crate::executor::{Executor, RejectedTask, hooks};
use crate::raw_task::{Nesting, TaskRef, Unstarted};
use crate::scheduler::{Actions, External, Scheduler};
use crate::util::{Seq, Timestamp};
use crate::worker_local::storage;

impl Executor {
    /// Starts the missing core workers, and returns how many that was.
    pub(crate) fn prestart(&self) -> io::Result<usize> {
        let shared = |error: Arc<io::Error>| io::Error::new(error.kind(), error);
        let started = self.start_idle_workers(|scheduler| scheduler.limits().core);
        started.map_err(|error| Arc::try_unwrap(error).unwrap_or_else(shared))
    }

    fn start_idle_workers(&self, target: fn(&Scheduler) -> usize) -> Result<usize, Arc<io::Error>> {
        let mut started = 0;
        // Workers may reach their keep-alive as fast as they start, so the pool may never be full.
        let most = self.lock.read(target);
        while started < most && self.step(|scheduler| scheduler.add_idle_worker(target(scheduler)))
        {
            if let Err(error) = self.backend.start_worker(self, None) {
                let error = Arc::new(error);
                self.with_actions(|out| self.undo_add_worker(None, &error, out));
                return Err(error);
            }
            started += 1;
        }
        Ok(started)
    }

    /// Starts workers up to the thread limit, and has each run a chore that `make` gives.
    pub(crate) fn run_on_each_worker(
        &self,
        mut make: impl FnMut() -> Unstarted,
    ) -> Result<(), Rejected> {
        let refuse = |reason, source| Rejected {
            source,
            ..self.rejection(reason)
        };
        let started = self.start_idle_workers(|scheduler| scheduler.load().limit);
        started.map_err(|error| refuse(RejectReason::SpawnFailed, Some(error)))?;
        if self.state() != State::Running {
            return Err(refuse(RejectReason::Shutdown, None));
        }
        for slot in self.registry.slots() {
            slot.add_chore(make());
        }
        self.backend.wake_all(self);
        Ok(())
    }

    /// Starts a worker that the scheduler has counted. The thread factory is user code, so this may
    /// instead return a call that does so.
    pub(crate) fn start_worker(
        &self,
        first: Option<Seq>,
        out: &mut Actions,
    ) -> Option<DeferredCall> {
        if out.defers_user_code() && self.spawner.has_factory() {
            let pool = self.arc();
            let start = move || _ = pool.with_actions(|out| pool.start_worker(first, out));
            return Some(DeferredCall::new(true, start));
        }
        let error = self.backend.start_worker(self, first).err()?;
        self.lose_worker(first, error, out);
        None
    }

    /// Stops counting a worker that did not start. Returns its first task, if no other worker can
    /// take that.
    pub(crate) fn undo_add_worker(
        &self,
        first: Option<Seq>,
        error: &Arc<io::Error>,
        out: &mut Actions,
    ) -> Option<RejectedTask> {
        if !self.borrows_threads() {
            self.events.spawn_failed(error);
        }
        self.lock
            .step(out, |scheduler| scheduler.undo_add_worker(first, error))
    }

    /// `undo_add_worker` for when no submitter is there to take the first task back.
    pub(crate) fn lose_worker(&self, first: Option<Seq>, error: io::Error, out: &mut Actions) {
        if let Some(refused) = self.undo_add_worker(first, &Arc::new(error), out) {
            out.abort(refused.task, refused.rejected);
        }
    }

    /// Starts a thread that has a slot and runs `body`. For `lost`, see `start_once`.
    pub(crate) fn spawn_worker(
        &self,
        body: impl FnOnce(&Executor, &WorkerSlot) + Send + 'static,
        lost: impl FnOnce(&Executor, io::Error) + Send + 'static,
    ) -> io::Result<()> {
        let name = self.spawner.next_name(&self.name);
        let (key, slot) = self.registry.add(name.clone());
        let pool = self.arc();
        let lost_pool = self.arc();
        let body = move || {
            // The hooks run as the worker too, so that its values can be cleared.
            role::set_worker(Some((&pool, &slot)));
            pool.with_thread_hooks(&slot.name, || {
                pool.as_worker(&slot, || body(&pool, &slot));
                pool.registry.remove(key);
            });
            pool.reap_if_refused();
        };
        let lost = move |error| {
            lost_pool.registry.remove(key);
            lost(&lost_pool, error);
        };
        let spawned = self.spawn_thread(name, body, lost);
        spawned.inspect_err(|_| self.registry.remove(key))
    }

    /// Calls `body` as the worker of `slot`.
    pub(crate) fn as_worker(&self, slot: &Arc<WorkerSlot>, body: impl FnOnce()) {
        role::set_worker(Some((self, slot)));
        if slot.thread.get().is_none()
            && let Some(thread) = SystemThread::current()
        {
            let _ = slot.thread.set(thread);
        }
        body();
        role::set_worker(None);
    }

    /// Starts a thread that runs tasks, at the pool's priority. For `lost`, see `start_once`.
    fn spawn_thread(
        &self,
        name: String,
        body: impl FnOnce() + Send + 'static,
        lost: impl FnOnce(io::Error) + Send + 'static,
    ) -> io::Result<()> {
        let is_low = self.config.thread_priority == ThreadPriority::Low;
        let starter = if is_low { Some(Starter::get()) } else { None };
        let events = Arc::clone(&self.events);
        let body = move || {
            let starter = starter.map(|starter| starter.and_then(Starter::lower_this_thread));
            if let Some(Err(error)) = &starter {
                events.priority_unchanged(error);
            }
            body();
        };
        self.spawner.spawn(name, body, lost)
    }

    /// Runs a task on a thread of its own, for `NewThread`.
    pub(crate) fn spawn_overflow(&self, task: TaskRef) -> Result<(), RejectedTask> {
        let name = self.spawner.next_name(&self.name);
        let pool = self.arc();
        let own_task = Arc::clone(&task);
        let own_name = name.clone();
        let body = move || {
            pool.with_thread_hooks(&own_name, || {
                pool.run_external(own_task, Nesting::Outermost)
            });
            pool.step(|scheduler| scheduler.end_external(External::Overflow));
        };
        let pool = self.arc();
        let lost_task = Arc::clone(&task);
        let lost = move |error| drop(pool.reject(pool.undo_overflow(lost_task, error)));
        let spawned = self.spawn_thread(name, body, lost);
        spawned.map_err(|error| self.undo_overflow(task, error))
    }

    /// Stops counting a task whose overflow thread did not start, and makes that its refusal.
    fn undo_overflow(&self, task: TaskRef, error: io::Error) -> RejectedTask {
        self.events.spawn_failed(&error);
        self.step(|scheduler| {
            scheduler.on_finish(task.header(), Timestamp::ZERO);
            scheduler.end_external(External::Overflow);
            let rejected = scheduler.on_spawn_failure(&Arc::new(error));
            RejectedTask { task, rejected }
        })
    }

    /// Calls `body` between the start and the stop hooks of a thread that runs tasks.
    pub(crate) fn with_thread_hooks(&self, name: &str, body: impl FnOnce()) {
        self.events.thread_started(name);
        hooks::call_all("an on_thread_start hook", &self.hooks.on_thread_start);
        body();
        hooks::call_all("an on_thread_stop hook", &self.hooks.on_thread_stop);
        // Now, while the thread-locals that their destructors may need still exist.
        storage::drop_all();
        self.events.thread_stopped(name);
    }
}
