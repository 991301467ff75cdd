//! What the current thread is doing for which pool.

use std::cell::RefCell;
use std::ptr;
use std::sync::{Arc, Weak};

use super::WorkerSlot;
use crate::executor::Executor;
use crate::executor::threads::SystemThread;
use crate::metrics::WaitingFor;
use crate::raw_task::{CancelToken, Header, TaskHost, TaskRef};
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
    external: Vec<(TaskRef, Arc<WorkerSlot>)>,
    /// Whether this worker must join its pool's other threads when it ends.
    pub(crate) must_reap: bool,
}

/// `None` only in the destructor of a thread-local.
#[inline]
pub(crate) fn with<R>(f: impl FnOnce(&mut Role) -> R) -> Option<R> {
    ROLE.try_with(|role| f(&mut role.borrow_mut())).ok()
}

pub(crate) fn set_worker(worker: Option<(&Executor, &Arc<WorkerSlot>)>) {
    let worker = worker.map(|(pool, slot)| (Weak::clone(&pool.this), Arc::clone(slot)));
    with(|role| role.worker = worker);
}

/// Calls `run`, during which this thread counts as running `task` outside its pool's workers.
pub(crate) fn as_external(task: TaskRef, slot: &Arc<WorkerSlot>, run: impl FnOnce()) {
    if let Some(thread) = SystemThread::current() {
        slot.state.lock().note_mut(task.header().id).thread = Some(thread);
    }
    with(|role| role.external.push((task, Arc::clone(slot))));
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
    with_innermost(|task, _| CancelToken { task })
}

/// Calls `f` with the innermost task that this thread is running, for any pool, and with its slot.
#[inline]
fn with_innermost<R>(f: impl FnOnce(TaskRef, &WorkerSlot) -> R) -> Option<R> {
    with(|role| {
        // Most callers are async threads, which pay only for this test.
        if role.worker.is_none() && role.external.is_empty() {
            return None;
        }
        role.with_innermost(f)
    })?
}

impl Role {
    #[inline(never)]
    fn with_innermost<R>(&self, f: impl FnOnce(TaskRef, &WorkerSlot) -> R) -> Option<R> {
        let on_worker = self.worker.as_ref().and_then(|(_, slot)| {
            let task = slot.state.lock().tasks.last().cloned()?;
            Some((task, &**slot))
        });
        let external = (self.external.last()).map(|(task, slot)| (Arc::clone(task), &**slot));
        let tasks = on_worker.into_iter().chain(external);
        let (task, slot) = tasks.max_by_key(|(task, _)| task.header().started_at())?;
        Some(f(task, slot))
    }
}

/// Notes for a dump what this thread's task is waiting for. Returns whether there is such a task.
#[inline]
pub(crate) fn begin_wait(wait: impl FnOnce() -> WaitingFor) -> bool {
    let note = |task: TaskRef, slot: &WorkerSlot| {
        slot.state.lock().note_mut(task.header().id).waiting_for = Some(wait());
    };
    with_innermost(note).is_some()
}

/// Undoes `begin_wait`, unless the task has begun to wait for something else.
pub(crate) fn end_wait(is_it: impl FnOnce(&WaitingFor) -> bool) {
    with_innermost(|task, slot| {
        let mut state = slot.state.lock();
        let note = state.note_mut(task.header().id);
        note.waiting_for.take_if(|wait| is_it(wait));
    });
}

/// While this lives, a dump shows what this thread's task is waiting for.
pub(crate) struct WaitGuard(());

impl WaitGuard {
    pub(crate) fn new(wait: WaitingFor) -> WaitGuard {
        begin_wait(|| wait);
        WaitGuard(())
    }
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        end_wait(|_| true);
    }
}

/// Whether this thread is running such a task of `pool` outside that pool's workers.
pub(crate) fn has_external_task(pool: &Executor, is_such: impl Fn(&Header) -> bool) -> bool {
    let is_it = |task: &Header| ptr::addr_eq(&*task.shard.host, pool) && is_such(task);
    with(|role| role.external.iter().any(|(task, _)| is_it(task.header()))) == Some(true)
}
