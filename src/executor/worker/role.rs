//! What the current thread is doing for which pool.

use std::cell::RefCell;
use std::ptr;
use std::sync::{Arc, Weak};

use super::WorkerSlot;
use crate::executor::Executor;
use crate::raw_task::{CancelToken, TaskHost, TaskRef};
use crate::util::sync::thread_local;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "the model checkers' macros lack it")]
    static ROLE: RefCell<Role> = RefCell::default();
}

#[derive(Clone, Default)]
pub(crate) struct Role {
    /// The pool that this thread is a worker of, and its slot there.
    worker: Option<(Weak<Executor>, Arc<WorkerSlot>)>,
    /// The tasks that this thread is running under `CallerRuns` or `NewThread`, outermost first.
    external: Vec<TaskRef>,
    /// Whether this worker must join its pool's other threads when it ends.
    pub(crate) must_reap: bool,
}

/// `None` only in the destructor of a thread-local.
pub(crate) fn with<R>(f: impl FnOnce(&mut Role) -> R) -> Option<R> {
    ROLE.try_with(|role| f(&mut role.borrow_mut())).ok()
}

pub(crate) fn set_worker(worker: Option<(&Executor, &Arc<WorkerSlot>)>) {
    let worker = worker.map(|(pool, slot)| (Weak::clone(&pool.this), Arc::clone(slot)));
    with(|role| role.worker = worker);
}

/// Calls `run`, during which this thread counts as running `task` outside its pool's workers.
pub(crate) fn as_external(task: TaskRef, run: impl FnOnce()) {
    with(|role| role.external.push(task));
    run();
    with(|role| role.external.pop());
}

/// This thread's slot, if the thread is one of the workers of `pool`.
pub(crate) fn slot_in(pool: &Executor) -> Option<Arc<WorkerSlot>> {
    with(|role| match &role.worker {
        Some((own, slot)) if own.ptr_eq(&pool.this) => Some(Arc::clone(slot)),
        _ => None,
    })?
}

/// The pool that owns this thread, if this is one of its workers.
pub(crate) fn own_pool() -> Option<Weak<dyn TaskHost>> {
    let pool = with(|role| role.worker.as_ref()?.0.upgrade())??;
    (!pool.borrows_threads()).then(|| Arc::downgrade(&pool) as _)
}

/// The token of the innermost task that this thread is running, for any pool.
pub(crate) fn current_token() -> Option<CancelToken> {
    with(|role| {
        let on_worker =
            (role.worker.as_ref()).and_then(|(_, slot)| slot.state.lock().tasks.last().cloned());
        let external = role.external.last().cloned();
        let tasks = on_worker.into_iter().chain(external);
        let task = tasks.max_by_key(|task| task.header().started_at())?;
        Some(CancelToken { task })
    })?
}

/// The tasks of `pool` that this thread is in the middle of.
pub(crate) fn tasks_of(pool: &Executor) -> Vec<TaskRef> {
    let mut tasks = slot_in(pool).map_or_else(Vec::new, |slot| slot.state.lock().tasks.clone());
    let is_of_pool = |task: &&TaskRef| ptr::addr_eq(&*task.header().shard.host, pool);
    with(|role| tasks.extend(role.external.iter().filter(is_of_pool).cloned()));
    tasks
}
