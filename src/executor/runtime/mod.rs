//! What the pools know of each tokio runtime that submits to them, and how they hold it up.
//!
//! tokio has no way to ask whether a runtime is shutting down, or to delay that. But a runtime drops
//! its async tasks when it shuts down, and then waits for its blocking jobs. So one idle async task
//! reports the shutdown, and one blocking job delays it.

mod job;
mod paused_clock;

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Weak};

use tokio::runtime::{Handle, Id};

use self::job::JobSlot;
pub(crate) use self::paused_clock::{ClockWait, hold_clock_during, hold_paused_clock};
use crate::util::sync::Mutex;
use crate::util::{Hold, WaitGroup};

static RUNTIMES: LazyLock<Mutex<HashMap<Id, Weak<RuntimeState>>>> = LazyLock::new(Mutex::default);

thread_local! {
    /// The runtimes that this thread has met, so that a task takes no global lock.
    static KNOWN: RefCell<Vec<Arc<RuntimeState>>> = const { RefCell::new(Vec::new()) };

    static THREAD_EXIT: WaitOnDrop = WaitOnDrop(Arc::default());
}

/// One runtime, shared by all pools. It has no `Handle`, which would keep the runtime's files open.
struct RuntimeState {
    id: Id,
    is_shutting_down: AtomicBool,
    /// The tasks that dropping the runtime waits for.
    exit: Arc<WaitGroup>,
    /// The tasks and futures that keep its paused clock still.
    clock: Arc<WaitGroup>,
    job: JobSlot,
}

/// Makes dropping `runtime` wait until the hold is gone. `None` if it is too late for that.
pub(crate) fn hold_exit(runtime: &Handle) -> Option<Hold> {
    let by_job = with_state(runtime, |state| {
        let hold = state.exit.hold();
        state.ensure_job(runtime).then_some(hold)
    });
    by_job.or_else(hold_this_thread)
}

/// Holds up the exit of this thread, if it is running or dropping one of tokio's tasks.
///
/// A runtime that is shutting down takes no job, but its tasks can still submit, as from their
/// destructors. The runtime joins their threads.
#[cold]
fn hold_this_thread() -> Option<Hold> {
    tokio::task::try_id()?;
    THREAD_EXIT.try_with(|exit| exit.0.hold()).ok()
}

struct WaitOnDrop(Arc<WaitGroup>);

impl Drop for WaitOnDrop {
    fn drop(&mut self) {
        self.0.wait();
    }
}

/// Whether `runtime` has begun to shut down, so that its timers and I/O no longer work.
pub(crate) fn is_shutting_down(runtime: &Handle) -> bool {
    with_state(runtime, |state| state.is_shutting_down())
}

/// Drops `value` when `runtime` shuts down, or at once if it has.
pub(crate) fn drop_at_shutdown(runtime: &Handle, value: impl Send + 'static) {
    runtime.spawn(async move {
        let _value = value;
        pending::<()>().await;
    });
}

#[inline]
fn with_state<R>(runtime: &Handle, f: impl Fn(&Arc<RuntimeState>) -> R) -> R {
    let id = runtime.id();
    let known = KNOWN.try_with(|known| known.borrow().iter().find(|state| state.id == id).map(&f));
    match known {
        Ok(Some(result)) => result,
        _ => f(&find_or_add(runtime)),
    }
}

#[cold]
fn find_or_add(runtime: &Handle) -> Arc<RuntimeState> {
    let mut runtimes = RUNTIMES.lock();
    let state = match runtimes.get(&runtime.id()).and_then(Weak::upgrade) {
        Some(state) => {
            drop(runtimes);
            state
        }
        None => {
            let state = Arc::new(RuntimeState::new(runtime.id()));
            runtimes.insert(runtime.id(), Arc::downgrade(&state));
            drop(runtimes);
            drop_at_shutdown(runtime, ShutdownSignal(Arc::clone(&state), runtime.clone()));
            state
        }
    };
    let _ = KNOWN.try_with(|known| {
        // The list is in use if tokio has called user code while it started a job for us.
        if let Ok(mut known) = known.try_borrow_mut() {
            known.retain(|state| !state.is_shutting_down());
            known.push(Arc::clone(&state));
        }
    });
    state
}

impl RuntimeState {
    fn new(id: Id) -> RuntimeState {
        RuntimeState {
            id,
            is_shutting_down: AtomicBool::new(false),
            exit: Arc::default(),
            clock: Arc::default(),
            job: JobSlot::default(),
        }
    }

    fn is_shutting_down(&self) -> bool {
        self.is_shutting_down.load(SeqCst)
    }

    fn note_shutdown(&self) {
        self.is_shutting_down.store(true, SeqCst);
        self.job.wake();
    }
}

impl Drop for RuntimeState {
    fn drop(&mut self) {
        let mut runtimes = RUNTIMES.lock();
        // Another thread may have found this one gone already, and added a new one.
        if runtimes
            .get(&self.id)
            .is_some_and(|state| state.strong_count() == 0)
        {
            runtimes.remove(&self.id);
        }
    }
}

/// Is dropped when the runtime shuts down.
struct ShutdownSignal(Arc<RuntimeState>, Handle);

impl Drop for ShutdownSignal {
    fn drop(&mut self) {
        let ShutdownSignal(state, runtime) = self;
        state.note_shutdown();
        // A paused runtime has had no job for the tasks that let its clock move.
        if !state.exit.is_empty() {
            state.ensure_job(runtime);
        }
    }
}
