//! Workers that run as jobs of a tokio runtime's blocking pool.
//!
//! tokio has no way to read a runtime's stack size, thread hooks or thread limit, or to hold up its
//! drop and its paused clock. A worker on one of its threads gets all of that.
//!
//! A task that finds no idle worker asks for one job, just as it would without this pool. So it has a
//! thread whenever it would have had one, even if the runtime is dropped next. `scheduler/jobs.rs`
//! says when a worker may take further tasks.

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::runtime::Handle;

use crate::executor::events::Throttle;
use crate::executor::threads::{priority, start_once};
use crate::executor::worker::WorkerSlot;
use crate::executor::{Backend, Executor};
use crate::scheduler::{Scheduler, WorkerEvent};
use crate::util::{Seq, Timestamp, unwind};

/// How long a worker keeps its thread, in case tokio's own jobs have taken all the others. Borrowing a
/// thread again takes about a hundredth of this.
const TURN: Duration = Duration::from_millis(5);

thread_local! {
    static KNOWN: RefCell<Option<KnownThread>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub(crate) struct TokioBackend(Arc<Jobs>);

struct Jobs {
    runtime: Handle,
    /// Limits the empty jobs that look for another thread, since tokio may never have one.
    looks: Throttle,
}

impl TokioBackend {
    pub(crate) fn new(runtime: Handle) -> TokioBackend {
        let looks = Throttle::default();
        TokioBackend(Arc::new(Jobs { runtime, looks }))
    }

    fn spawn(&self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let spawned = unwind::contain("tokio", || drop(self.0.runtime.spawn_blocking(job)));
        spawned.ok_or_else(|| io::Error::other("tokio could not start a thread"))
    }

    /// A worker's life. `newest` is the number of the last task from before its job.
    fn run_job(&self, pool: &Arc<Executor>, newest: Seq) {
        let start = pool.clock.now();
        let slot = KnownThread::arrive(pool, start);
        if self.0.looks.claim(start, TURN) && pool.lock.read(Scheduler::should_look_for_thread) {
            // This thread is taken, so tokio gives the job to another if it may have one.
            let pool = Arc::clone(pool);
            let _ = self.spawn(move || drop(KnownThread::arrive(&pool, pool.clock.now())));
        }
        let leave_at = || {
            if pool.lock.read(Scheduler::must_keep_places) {
                return Timestamp::ZERO;
            }
            start.plus(TURN)
        };
        let first = WorkerEvent::JobStarted(newest);
        slot.set_away(false);
        pool.as_worker(&slot, || pool.worker_loop(&slot, first, leave_at));
        slot.set_away(true);
        pool.reap_if_refused();
    }

    /// A runtime that is shutting down drops some of its queued jobs. If it does so on one of its own
    /// threads, which it waits for, the job runs all the same.
    fn on_dropped(&self, pool: &Arc<Executor>, newest: Seq, error: io::Error) {
        if Handle::try_current().is_ok_and(|current| current.id() == self.0.runtime.id()) {
            self.run_job(pool, newest);
        } else {
            pool.with_actions(|out| pool.lose_worker(None, error, out));
        }
    }
}

impl Backend for TokioBackend {
    fn runtime(&self) -> Option<&Handle> {
        Some(&self.0.runtime)
    }

    fn start_worker(&self, pool: &Executor, newest: Option<Seq>) -> io::Result<()> {
        let newest = newest.unwrap_or(Seq::MAX);
        let body = {
            let (this, pool) = (self.clone(), pool.arc());
            move || this.run_job(&pool, newest)
        };
        let lost = {
            let (this, pool) = (self.clone(), pool.arc());
            move |error| this.on_dropped(&pool, newest, error)
        };
        // A thread that tokio starts for the job must not inherit a low priority.
        let this = self.clone();
        start_once(body, lost, |job| {
            priority::call_at_normal(move || this.spawn(job))
        })
    }
}

/// One of tokio's threads, from the first job that it runs for a pool until it exits.
struct KnownThread {
    pool: Weak<Executor>,
    key: usize,
    slot: Arc<WorkerSlot>,
}

impl KnownThread {
    /// Tells `pool` that one of its jobs has started on this thread, and returns the thread's slot.
    fn arrive(pool: &Arc<Executor>, now: Timestamp) -> Arc<WorkerSlot> {
        let mut known = KNOWN.take();
        known.take_if(|known| !known.pool.ptr_eq(&pool.this));
        let known = known.unwrap_or_else(|| KnownThread::new(pool));
        let slot = Arc::clone(&known.slot);
        pool.step(|scheduler| scheduler.note_thread(known.key, now));
        KNOWN.set(Some(known));
        slot
    }

    fn new(pool: &Arc<Executor>) -> KnownThread {
        let (key, slot) = pool.registry.add(pool.spawner.next_name(&pool.name));
        slot.set_away(true);
        let pool = Arc::downgrade(pool);
        KnownThread { pool, key, slot }
    }
}

impl Drop for KnownThread {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.step(|scheduler| scheduler.forget_thread(self.key));
            pool.registry.remove(self.key);
        }
    }
}
