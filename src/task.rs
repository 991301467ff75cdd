//! A replacement for `tokio::task::spawn_blocking`.
//!
//! Replace `tokio::task::` with `coremax::task::` in front of [`spawn_blocking`], and of the
//! [`JoinHandle`], [`AbortHandle`] and [`JoinError`] that come from it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{LazyLock, Weak};
use std::time::Duration;

use tokio::runtime::{Handle, Id};

use crate::config::MAX_THREADS;
use crate::executor::{OnFull, TokioBackend, drop_at_shutdown};
use crate::pool::{Pool, PoolInner};
use crate::raw_task::{CancelHandle, Flag, TaskKind};
use crate::util::sync::Mutex;

#[doc(no_inline)]
pub use crate::{error::JoinError, raw_task::JoinHandle};

/// [`CancelHandle`], under tokio's name.
pub type AbortHandle = CancelHandle;

/// An idle worker holds up its runtime's drop and paused clock, so it soon gives its thread back.
const KEEP_ALIVE: Duration = Duration::from_millis(1);

static POOLS: LazyLock<Mutex<HashMap<Id, Pool>>> = LazyLock::new(Mutex::default);

thread_local! {
    /// The pool that this thread used last, so that a submit takes no global lock.
    static LAST: RefCell<Option<(Id, Weak<PoolInner>)>> = const { RefCell::new(None) };
}

/// Runs `f` on the current runtime's [`pool`], in place of `tokio::task::spawn_blocking`.
///
/// As with tokio's function:
///
/// - The task is submitted now, and runs even if its handle is dropped.
/// - Dropping the runtime waits for the tasks that have begun, and a paused clock waits for them.
/// - The runtime's `max_blocking_threads`, `thread_stack_size` and thread hooks apply.
/// - An error is a panic, or else [`is_cancelled`](crate::JoinError::is_cancelled), whatever its kind.
///
/// The [manual](crate::manual::from_spawn_blocking) lists what differs.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), coremax::task::JoinError> {
/// assert_eq!(coremax::task::spawn_blocking(|| 6 * 7).await?, 42);
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime.
#[track_caller]
pub fn spawn_blocking<F: FnOnce() -> R + Send + 'static, R: Send + 'static>(f: F) -> JoinHandle<R> {
    let pool = pool();
    let (task, handle) = pool.new_task(f, TaskKind::Enqueued);
    task.header().flags.set(Flag::LikeTokio);
    // A refusal goes to the handle.
    let _ = pool.submit_task(task, OnFull::WAIT);
    handle
}

/// The current runtime's pool: for its metrics, for `reconfigure`, and for tasks with options.
///
/// It is named `tokio`, and its workers borrow the runtime's blocking threads. It has no limit of its
/// own, so `max_blocking_threads` decides. To bound its queue, set its `max_threads` too. Once the
/// runtime is gone, its tasks fail with `Shutdown`.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), coremax::JoinError> {
/// coremax::task::spawn_blocking(|| ()).await?;
/// assert_eq!(coremax::task::pool().metrics().succeeded(), 1);
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime.
#[track_caller]
pub fn pool() -> Pool {
    let runtime = Handle::current();
    let id = runtime.id();
    let last = LAST.try_with(|last| match &*last.borrow() {
        Some((of, pool)) if *of == id => pool.upgrade(),
        _ => None,
    });
    if let Ok(Some(inner)) = last {
        return Pool::from_inner(inner);
    }
    let pool = find_or_build(runtime);
    let _ = LAST.try_with(|last| last.replace(Some((id, pool.downgrade()))));
    pool
}

#[cold]
fn find_or_build(runtime: Handle) -> Pool {
    let mut pools = POOLS.lock();
    if let Some(pool) = pools.get(&runtime.id()) {
        return pool.clone();
    }
    // The workers are tokio's own jobs, so the runtime and its paused clock wait for them anyway.
    let builder = Pool::builder().name("tokio").wait_at_exit(false);
    let builder = builder.hold_paused_clock(false);
    let builder = builder.core_threads(0).max_threads(MAX_THREADS);
    let builder = builder.keep_alive(KEEP_ALIVE).allow_core_timeout(true);
    let executor = builder.build_executor(Box::new(TokioBackend::new(runtime.clone())));
    let pool = Pool::new(executor.expect("these settings are valid"));
    pools.insert(runtime.id(), pool.clone());
    drop(pools);
    drop_at_shutdown(&runtime, Registration(runtime.id()));
    pool
}

/// Removes a runtime's pool from the list when it is dropped.
struct Registration(Id);

impl Drop for Registration {
    fn drop(&mut self) {
        // The pool is dropped after the lock is released, since its shutdown may run user code.
        let _pool = POOLS.lock().remove(&self.0);
    }
}
