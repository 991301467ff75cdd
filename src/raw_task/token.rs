//! How a running task learns that its result is no longer wanted.

use std::fmt;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::raw::TaskRef;
use crate::util::sync::{self, Condvar, Mutex, thread};
use crate::util::{Seq, stack, unwind};

/// Tells a running task that it was cancelled, timed out or stopped by `shutdown_now`.
///
/// Once it is signalled the handle has its reason, and any value that the task returns is dropped.
/// Get one with [`cancellable`](crate::cancellable).
///
/// ```
/// # use coremax::{cancellable, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let search = pool.enqueue(cancellable(|token| while !token.is_cancelled() {}));
/// search.cancel();
/// search.stopped().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "interrupt")]
pub struct CancelToken {
    pub(crate) task: TaskRef,
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken")
            .field("task", &self.task.id())
            .field("is_cancelled", &self.is_cancelled())
            .finish()
    }
}

impl CancelToken {
    /// Whether the token has been signalled. One atomic load, so it can be called in a hot loop.
    pub fn is_cancelled(&self) -> bool {
        self.task.header().is_aborted()
    }

    /// [`is_cancelled`](Self::is_cancelled) for use with `?`.
    ///
    /// # Errors
    ///
    /// If the token has been signalled.
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.is_cancelled() {
            return Err(Cancelled);
        }
        Ok(())
    }

    /// Blocks this thread for `d`, or until the token is signalled.
    ///
    /// # Errors
    ///
    /// If the token has been signalled.
    pub fn sleep(&self, d: Duration) -> Result<(), Cancelled> {
        // Under `CallerRuns` this thread may be in a tokio task that has used up its budget.
        let mut cancelled = pin!(tokio::task::unconstrained(self.cancelled()));
        sync::block_for(d, |cx| cancelled.as_mut().poll(cx));
        self.check()
    }

    /// Resolves when the token is signalled, for a task that blocks on async I/O. If the task ends
    /// first, it never resolves.
    ///
    /// ```
    /// use tokio::{runtime::Handle, select};
    ///
    /// let download = coremax::cancellable(|token| {
    ///     Handle::current().block_on(async {
    ///         select! {
    ///             body = async { "from the network" } => Some(body),
    ///             () = token.cancelled() => None,
    ///         }
    ///     })
    /// });
    /// ```
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        let (signal, signalled) = tokio::sync::oneshot::channel();
        let guard = self.wake_on_cancel(move || _ = signal.send(()));
        async move {
            // The guard owns the sender, so the channel does not close for any other reason.
            let _guard = guard;
            let _ = signalled.await;
        }
    }

    /// Calls `f` when the token is signalled, to interrupt a call that cannot poll it.
    ///
    /// `f` runs on the cancelling thread (for a timeout, a helper thread of the pool), or here and
    /// now if the token is already signalled. Dropping the guard removes `f`, or waits for it if
    /// it is under way, so it cannot hit the worker's next task.
    ///
    /// That thread may be running async code, so `f` must not block. To stop a database query, use
    /// [`WorkerLocalBuilder::interrupt`](crate::WorkerLocalBuilder::interrupt).
    ///
    /// ```
    /// use std::{sync::mpsc, time::Duration};
    /// use coremax::{JoinErrorKind, Pool, cancellable};
    ///
    /// # #[tokio::main] async fn main() {
    /// let pool = Pool::fixed(1);
    /// let stuck = cancellable(|token| {
    ///     let (interrupt, call) = mpsc::channel();
    ///     let _guard = token.on_cancel(move || drop(interrupt.send("interrupted")));
    ///     call.recv()
    /// });
    /// let result = pool.task(stuck).timeout(Duration::from_millis(10)).run().await;
    /// assert_eq!(result.unwrap_err().kind(), JoinErrorKind::TimedOut);
    /// pool.shutdown().await;
    /// # }
    /// ```
    pub fn on_cancel(&self, f: impl FnOnce() + Send + 'static) -> OnCancel {
        self.register(Box::new(f), false)
    }

    /// `on_cancel` for the crate's own waits. `wake` must be quick, and is called with the signal.
    pub(crate) fn wake_on_cancel(&self, wake: impl FnOnce() + Send + 'static) -> OnCancel {
        self.register(Box::new(wake), true)
    }

    fn register(&self, f: Box<dyn FnOnce() + Send>, only_wakes: bool) -> OnCancel {
        let callback = Arc::new(CancelCallback {
            only_wakes,
            state: Mutex::new(CallbackState::Waiting(f)),
            done: Condvar::new(),
        });
        let seq = self.task.add_callback(&callback);
        if seq.is_none() && self.is_cancelled() {
            Arc::clone(&callback).call();
        }
        OnCancel {
            task: Arc::clone(&self.task),
            callback,
            seq,
        }
    }
}

/// The error of [`CancelToken::check`] and [`CancelToken::sleep`].
///
/// ```
/// # use coremax::{Cancelled, cancellable, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let step = cancellable(|token| -> Result<u8, Cancelled> {
///     token.check()?;
///     Ok(7)
/// });
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cancelled;

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the task was cancelled")
    }
}

impl std::error::Error for Cancelled {}

impl From<Cancelled> for std::io::Error {
    /// Not `Interrupted`, which readers and writers retry.
    fn from(cancelled: Cancelled) -> Self {
        std::io::Error::other(cancelled)
    }
}

pub(crate) struct CancelCallback {
    /// Whether this only wakes the task, and so is called at once instead of behind the user's callbacks.
    pub(super) only_wakes: bool,
    state: Mutex<CallbackState>,
    done: Condvar,
}

enum CallbackState {
    Waiting(Box<dyn FnOnce() + Send>),
    RunningOn(thread::ThreadId),
    Done,
}

impl CancelCallback {
    pub(super) fn call(self: Arc<Self>) {
        if self.only_wakes {
            self.call_now();
        } else {
            // A callback may cancel a task whose callback does the same, and so on.
            stack::call_flat(move || self.call_now());
        }
    }

    fn call_now(&self) {
        let running = CallbackState::RunningOn(thread::current().id());
        let previous = mem::replace(&mut *self.state.lock(), running);
        if let CallbackState::Waiting(f) = previous {
            unwind::contain("an on_cancel callback", f);
        }
        *self.state.lock() = CallbackState::Done;
        self.done.notify_all();
    }
}

/// Keeps a [`CancelToken::on_cancel`] callback registered.
///
/// ```
/// # use coremax::{cancellable, Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let task = cancellable(|token| {
///     let _guard = token.on_cancel(|| println!("cancelled"));
///     // The callback is registered until the end of this block.
/// });
/// # Ok(()) }
/// ```
#[must_use = "dropping the guard removes the callback"]
pub struct OnCancel {
    task: TaskRef,
    callback: Arc<CancelCallback>,
    seq: Option<Seq>,
}

impl fmt::Debug for OnCancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnCancel")
            .field("task", &self.task.id())
            .finish_non_exhaustive()
    }
}

impl Drop for OnCancel {
    fn drop(&mut self) {
        if let Some(seq) = self.seq {
            self.task.remove_callback(seq);
        }
        let mut state = self.callback.state.lock();
        // A callback that drops its own guard must not wait for itself.
        while matches!(*state, CallbackState::RunningOn(id) if id != thread::current().id()) {
            state = sync::wait(&self.callback.done, state);
        }
        let unused = mem::replace(&mut *state, CallbackState::Done);
        drop(state);
        unwind::dispose(unused);
    }
}
