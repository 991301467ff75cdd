//! The blocking job that holds up a runtime's drop and its paused clock.
//!
//! A runtime has one such job while any task holds it. The job waits for a *turn*, queues a
//! successor, and gives its thread back, so that `tokio::fs` works even with one blocking thread.
//!
//! Starting a job costs more than a short task does. So under a steady flow of tasks the job
//! *lingers*: it waits out its turn even when no task is left. It does that only if it started while
//! its predecessor still had a thread, which shows that tokio has one to spare.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::runtime::Handle;

use super::RuntimeState;
use super::paused_clock::is_clock_paused;
use crate::executor::threads::priority;
use crate::util::sync::{self, Mutex};
use crate::util::{AtomicTimestamp, Clock, unwind};

/// The turn of a job that may have tokio's last thread, and how long a job waits for its successor to
/// start. A thread starts in a tenth of this.
const SHORT_TURN: Duration = Duration::from_millis(1);

/// The turn of any other job. Handing over this seldom takes about a thousandth of a CPU.
const LONG_TURN: Duration = Duration::from_millis(20);

thread_local! {
    /// How this thread's call of `spawn_blocking` is going.
    static SPAWN: Cell<Spawn> = const { Cell::new(Spawn::None) };
}

#[derive(Clone, Copy, PartialEq)]
enum Spawn {
    None,
    UnderWay,
    /// tokio has dropped the job during the call.
    Refused,
}

#[derive(Default)]
pub(super) struct JobSlot {
    /// Whether tokio has accepted a job that will look at the holds again before it ends.
    is_filled: AtomicBool,
    /// Held while `is_filled` changes.
    change: Mutex<()>,
    waker: Mutex<Option<Waker>>,
    /// Until then no job tries to linger, because tokio had no thread to spare.
    is_crowded_until: AtomicTimestamp,
}

impl JobSlot {
    pub(super) fn wake(&self) {
        let waker = self.waker.lock().take();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

/// Why tokio did not take a job.
enum SpawnError {
    ShuttingDown,
    NoThread,
}

impl RuntimeState {
    /// Starts the job unless there is one, and returns whether there is one now. Take the hold first.
    #[inline]
    pub(super) fn ensure_job(self: &Arc<Self>, runtime: &Handle) -> bool {
        self.job.is_filled.load(SeqCst) || self.start_job(runtime)
    }

    #[cold]
    fn start_job(self: &Arc<Self>, runtime: &Handle) -> bool {
        let _change = self.job.change.lock();
        if !self.job.is_filled.load(SeqCst) {
            // A thread that tokio starts for the job must not inherit a low priority.
            let state = Arc::clone(self);
            let runtime = runtime.clone();
            let spawned = priority::call_at_normal(move || state.spawn_job(&runtime, None));
            self.job.is_filled.store(spawned.is_ok(), SeqCst);
        }
        self.job.is_filled.load(SeqCst)
    }

    fn spawn_job(
        self: &Arc<Self>,
        runtime: &Handle,
        predecessor: Option<mpsc::Sender<()>>,
    ) -> Result<(), SpawnError> {
        let job = QueuedJob(Some(Arc::clone(self)));
        SPAWN.set(Spawn::UnderWay);
        let spawn = || drop(runtime.spawn_blocking(move || job.run(predecessor)));
        let returned = unwind::contain("tokio", spawn);
        match (returned, SPAWN.replace(Spawn::None)) {
            (None, _) => Err(SpawnError::NoThread),
            (Some(()), Spawn::Refused) => Err(SpawnError::ShuttingDown),
            (Some(()), _) => Ok(()),
        }
    }

    /// The job's life, on one of tokio's threads.
    fn run_job(self: &Arc<Self>, predecessor: Option<mpsc::Sender<()>>) {
        let clock = Clock::default();
        let is_paused = is_clock_paused();
        let has_spare_thread = predecessor.is_some_and(|predecessor| {
            let is_waiting = predecessor.send(()).is_ok();
            if !is_waiting {
                self.job
                    .is_crowded_until
                    .replace(clock.now().plus(LONG_TURN));
            }
            is_waiting
        });
        let turn = if has_spare_thread || is_paused {
            LONG_TURN
        } else {
            SHORT_TURN
        };
        let holds_before = self.exit.holds_taken();
        sync::block_for(turn, |cx| self.poll_turn(cx, is_paused, has_spare_thread));

        let should_linger = if is_paused || self.is_shutting_down() {
            false
        } else if has_spare_thread {
            self.exit.holds_taken() != holds_before
        } else {
            self.job.is_crowded_until.get() <= clock.now()
        };
        if should_linger || !self.try_end_job() {
            self.hand_over();
        }
    }

    /// Ready if the job may end before its turn does.
    fn poll_turn(&self, cx: &mut Context<'_>, is_paused: bool, lingers: bool) -> Poll<()> {
        *self.job.waker.lock() = Some(cx.waker().clone());
        if self.is_shutting_down() {
            self.exit.poll_empty(cx)
        } else if is_paused {
            self.clock.poll_empty(cx)
        } else if lingers {
            Poll::Pending
        } else {
            self.exit.poll_empty(cx)
        }
    }

    /// Empties the job's slot, unless a hold still needs the job.
    fn try_end_job(&self) -> bool {
        let _change = self.job.change.lock();
        // The holds are read after this, so a hold that saw the slot filled is seen here.
        self.job.is_filled.store(false, SeqCst);
        let is_needed = if !self.is_shutting_down() && is_clock_paused() {
            !self.clock.is_empty()
        } else {
            !self.exit.is_empty()
        };
        self.job.is_filled.store(is_needed, SeqCst);
        !is_needed
    }

    fn hand_over(self: &Arc<Self>) {
        let (started, successor) = mpsc::channel();
        loop {
            match self.spawn_job(&Handle::current(), Some(started.clone())) {
                Ok(()) => break,
                Err(SpawnError::ShuttingDown) => return self.wait_out_shutdown(),
                Err(SpawnError::NoThread) if self.try_end_job() => return,
                Err(SpawnError::NoThread) => std::thread::sleep(LONG_TURN),
            }
        }
        drop(started);
        let _ = successor.recv_timeout(SHORT_TURN);
    }

    /// Ends the job of a runtime that takes no further one. The runtime waits for this thread.
    fn wait_out_shutdown(&self) {
        self.note_shutdown();
        while !self.try_end_job() {
            self.exit.wait();
        }
    }
}

/// A job that tokio has yet to run. At shutdown, tokio may drop it instead.
struct QueuedJob(Option<Arc<RuntimeState>>);

impl QueuedJob {
    fn run(mut self, predecessor: Option<mpsc::Sender<()>>) {
        if let Some(state) = self.0.take() {
            state.run_job(predecessor);
        }
    }
}

impl Drop for QueuedJob {
    fn drop(&mut self) {
        let Some(state) = self.0.take() else {
            return;
        };
        if SPAWN.get() == Spawn::UnderWay {
            // Some versions of tokio hold their own lock here, so the caller does any waiting.
            SPAWN.set(Spawn::Refused);
        } else if Handle::try_current().is_ok_and(|current| current.id() == state.id) {
            state.wait_out_shutdown();
        }
    }
}
