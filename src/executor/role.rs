//! What the current thread is doing for which pool.

use std::cell::RefCell;
use std::ptr;
use std::sync::Arc;

use super::Executor;
use crate::observe::WorkerSlot;
use crate::task::TaskRef;
use crate::util::sync::thread_local;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "the model checkers' macros lack it")]
    static ROLE: RefCell<Role> = RefCell::default();
}

/// Pools are named by their addresses.
#[derive(Clone, Default)]
pub(super) struct Role {
    /// The pool that this thread is a worker of, and its slot there.
    worker: Option<(usize, Arc<WorkerSlot>)>,
    /// The tasks that this thread is running under `CallerRuns` or `NewThread`, outermost first.
    external: Vec<(usize, TaskRef)>,
}

/// `None` only in the destructor of a thread-local.
pub(super) fn with<R>(f: impl FnOnce(&mut Role) -> R) -> Option<R> {
    ROLE.try_with(|role| f(&mut role.borrow_mut())).ok()
}

pub(super) fn set_worker(worker: Option<(&Executor, &Arc<WorkerSlot>)>) {
    with(|role| role.worker = worker.map(|(pool, slot)| (address(pool), Arc::clone(slot))));
}

/// Calls `run`, during which this thread counts as running `task` outside the workers of `pool`.
pub(super) fn as_external(pool: &Executor, task: TaskRef, run: impl FnOnce()) {
    with(|role| role.external.push((address(pool), task)));
    run();
    with(|role| role.external.pop());
}

/// This thread's slot, if the thread is one of the workers of `pool`.
pub(crate) fn slot_in(pool: &Executor) -> Option<Arc<WorkerSlot>> {
    let (own_pool, slot) = with(|role| role.worker.clone())??;
    (own_pool == address(pool)).then_some(slot)
}

/// The tasks of `pool` that this thread is in the middle of.
pub(super) fn tasks_of(pool: &Executor) -> Vec<TaskRef> {
    let mut tasks = slot_in(pool).map_or_else(Vec::new, |slot| slot.state.lock().tasks.clone());
    with(|role| {
        let own = role.external.iter().filter(|(of, _)| *of == address(pool));
        tasks.extend(own.map(|(_, task)| Arc::clone(task)));
    });
    tasks
}

fn address(pool: &Executor) -> usize {
    ptr::from_ref(pool).addr()
}
