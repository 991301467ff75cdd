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
use crate::util::{AtomicTimestamp, Clock, PanicPayload, unwind};

/// The turn of a job that may have tokio's last thread. `tokio::fs` may have to wait for it.
const SHORT_TURN: Duration = Duration::from_millis(1);

/// The turn of any other job. Handing over this seldom takes about a thousandth of a CPU.
const LONG_TURN: Duration = Duration::from_millis(20);

/// How long a job waits for its successor to start. A thread starts in a tenth of this.
const SUCCESSOR_WAIT: Duration = Duration::from_millis(1);

/// After tokio has had no thread to spare, no job tries to linger for this long, since each try keeps
/// that thread for `SUCCESSOR_WAIT`.
const NO_SPARE_THREAD_PAUSE: Duration = Duration::from_millis(20);

/// The pause before a job asks again for a thread that the system has refused. Each refusal is logged.
const SPAWN_RETRY: Duration = Duration::from_millis(20);

/// What a job waits for during its turn.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    /// The clock is paused, and the job waits for the holds on that.
    Paused,
    /// The job waits out its turn, even if no hold is left.
    Lingering,
    /// The job waits for the holds on the exit, and may have tokio's last thread.
    Short,
}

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
    has_job: AtomicBool,
    /// Held while `has_job` changes.
    start_lock: Mutex<()>,
    waker: Mutex<Option<Waker>>,
    /// Until then no job tries to linger, because tokio had no thread to spare.
    no_spare_thread_until: AtomicTimestamp,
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
    /// The system refused a thread, at which tokio panics.
    NoThread(PanicPayload),
}

impl RuntimeState {
    /// Starts the job unless there is one, and returns whether there is one now. Take the hold first.
    #[inline]
    pub(super) fn ensure_job(self: &Arc<Self>, runtime: &Handle) -> bool {
        self.job.has_job.load(SeqCst) || self.start_job(runtime)
    }

    #[cold]
    fn start_job(self: &Arc<Self>, runtime: &Handle) -> bool {
        let starting = self.job.start_lock.lock();
        if self.job.has_job.load(SeqCst) {
            return true;
        }
        // A thread that tokio starts for the job must not inherit a low priority.
        let state = Arc::clone(self);
        let runtime = runtime.clone();
        let spawned = priority::call_at_normal(move || state.spawn_job(&runtime, None));
        let has_job = spawned.is_ok();
        self.job.has_job.store(has_job, SeqCst);
        // A subscriber may submit a task, so the lock is released before the log.
        drop(starting);
        if let Err(SpawnError::NoThread(panic)) = spawned {
            unwind::report("tokio", panic);
        }
        has_job
    }

    fn spawn_job(
        self: &Arc<Self>,
        runtime: &Handle,
        predecessor: Option<mpsc::Sender<()>>,
    ) -> Result<(), SpawnError> {
        let unclaimed = Arc::new(Mutex::new(Some(Arc::clone(self))));
        let job = QueuedJob(Arc::clone(&unclaimed));
        SPAWN.set(Spawn::UnderWay);
        let returned = unwind::catch(|| drop(runtime.spawn_blocking(move || job.run(predecessor))));
        let spawn = SPAWN.replace(Spawn::None);
        match returned {
            // Before 1.55, tokio keeps the job in spite of its panic. That job must then do nothing.
            Err(panic) if unclaimed.lock().take().is_some() || spawn == Spawn::Refused => {
                Err(SpawnError::NoThread(panic))
            }
            _ if spawn == Spawn::Refused => Err(SpawnError::ShuttingDown),
            _ => Ok(()),
        }
    }

    /// The job's life, on one of tokio's threads.
    fn run_job(self: &Arc<Self>, predecessor: Option<mpsc::Sender<()>>) {
        let has_spare_thread = self.notify_predecessor(predecessor);
        let (turn, length) = match (is_clock_paused(), has_spare_thread) {
            (true, _) => (Turn::Paused, LONG_TURN),
            (false, true) => (Turn::Lingering, LONG_TURN),
            (false, false) => (Turn::Short, SHORT_TURN),
        };
        let holds_before = self.exit.holds_taken();
        sync::block_for(length, |cx| self.poll_turn(cx, turn));

        let should_linger = match turn {
            Turn::Paused => false,
            Turn::Lingering => self.exit.holds_taken() != holds_before,
            Turn::Short => self.job.no_spare_thread_until.get() <= Clock::default().now(),
        };
        if (should_linger && !self.is_shutting_down()) || !self.try_end_job() {
            self.hand_over();
        }
    }

    /// Tells the last job that this one has started. Returns whether that still had its thread.
    fn notify_predecessor(&self, predecessor: Option<mpsc::Sender<()>>) -> bool {
        let Some(predecessor) = predecessor else {
            return false;
        };
        let is_waiting = predecessor.send(()).is_ok();
        if !is_waiting {
            let until = Clock::default().now().plus(NO_SPARE_THREAD_PAUSE);
            self.job.no_spare_thread_until.replace(until);
        }
        is_waiting
    }

    /// Ready if the job may end before its turn does.
    fn poll_turn(&self, cx: &mut Context<'_>, turn: Turn) -> Poll<()> {
        *self.job.waker.lock() = Some(cx.waker().clone());
        match turn {
            _ if self.is_shutting_down() => self.exit.poll_empty(cx),
            Turn::Paused => self.clock.poll_empty(cx),
            Turn::Lingering => Poll::Pending,
            Turn::Short => self.exit.poll_empty(cx),
        }
    }

    /// Empties the job's slot, unless a hold still needs the job.
    fn try_end_job(&self) -> bool {
        let _starting = self.job.start_lock.lock();
        // The holds are read after this, so a hold that saw a job is seen here.
        self.job.has_job.store(false, SeqCst);
        let is_needed = if !self.is_shutting_down() && is_clock_paused() {
            !self.clock.is_empty()
        } else {
            !self.exit.is_empty()
        };
        self.job.has_job.store(is_needed, SeqCst);
        !is_needed
    }

    fn hand_over(self: &Arc<Self>) {
        let (started, successor) = mpsc::channel();
        loop {
            match self.spawn_job(&Handle::current(), Some(started.clone())) {
                Ok(()) => break,
                Err(SpawnError::ShuttingDown) => return self.wait_out_shutdown(),
                Err(SpawnError::NoThread(panic)) => unwind::report("tokio", panic),
            }
            if self.try_end_job() {
                return;
            }
            std::thread::sleep(SPAWN_RETRY);
        }
        drop(started);
        let _ = successor.recv_timeout(SUCCESSOR_WAIT);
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
struct QueuedJob(Arc<Mutex<Option<Arc<RuntimeState>>>>);

impl QueuedJob {
    fn claim(&self) -> Option<Arc<RuntimeState>> {
        self.0.lock().take()
    }

    fn run(self, predecessor: Option<mpsc::Sender<()>>) {
        if let Some(state) = self.claim() {
            state.run_job(predecessor);
        }
    }
}

impl Drop for QueuedJob {
    fn drop(&mut self) {
        let Some(state) = self.claim() else {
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
