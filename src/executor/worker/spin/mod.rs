//! All spinning: watching for something for a moment, instead of parking at once.
//!
//! A worker watches for its next task, a caller's `poll` for its outcome, and the thread of a lease
//! or a stream for its caller. [`policy`] decides, and this file observes and acts. Every value here
//! is only a hint, since whoever finds nothing looks again under a lock before it parks.

mod policy;
#[cfg(all(test, not(coremax_model)))]
mod tests;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{hint, mem, thread};

use tokio::runtime::Handle;
use tokio::task;

use self::policy::{
    CALLER, LONG_RUN, LONG_TASK, Move, NEAR_MISS, STREAK, SUBMITTER, Seen, Spin, WORKER, Watchers,
};
use crate::config::{Config, Cpus};
use crate::raw_task::{Flag, Header, Watch};
use crate::util::{AtomicTimestamp, Clock, TaskId, Timestamp, nanos, poll_again_soon};

/// Full CPUs are a fact about the machine, so all pools share what their yields have shown.
static REST: Rest = Rest::new();

thread_local! {
    /// The last task that this thread submitted, if its caller should watch for it. Only that one is
    /// watched, so a caller does not watch each of many handles.
    static CANDIDATE: Cell<Option<TaskId>> = const { Cell::new(None) };

    /// The async tasks that began this thread's last watches. `None` stands for code outside any task.
    static WATCHERS: Cell<Watchers<Option<task::Id>>> = const { Cell::new(Watchers::new(None)) };
}

/// A pause in all spinning, after a slow yield.
struct Rest {
    until: AtomicTimestamp,
    /// See [`policy::next_rest`].
    nanos: AtomicU64,
}

impl Rest {
    const fn new() -> Rest {
        Rest {
            until: AtomicTimestamp::new(Timestamp::ZERO),
            nanos: AtomicU64::new(0),
        }
    }

    /// Notes a yield from `start` to `end`, by a thread whose work last moved on at `progress`.
    fn after_yield(&self, start: Timestamp, end: Timestamp, progress: Timestamp) {
        // Threads that were yielding at the same time have all met the same rival, which counts once.
        if start < self.until.get() {
            return;
        }
        let took = end.since(start);
        let rest = self.nanos.load(Relaxed);
        let is_slow = policy::is_slow_yield(took, end.since(progress));
        if is_slow || rest > 0 {
            let rest = policy::next_rest(Duration::from_nanos(rest), is_slow.then_some(took));
            self.nanos.store(nanos(rest), Relaxed);
            if is_slow {
                self.until.replace(end.plus(rest));
            }
        }
    }
}

/// A pool's switches for spinning, and what its threads have learnt. Every submit reads this, and a
/// steady load seldom writes it, so it has cache lines of its own.
#[repr(align(128))]
pub(crate) struct Spinner {
    cpus: Cpus,
    is_on: AtomicBool,
    is_on_in_poll: bool,
    /// See [`policy::next_streak`].
    streak: AtomicI32,
    backoff: Backoff,
    /// When a task last ended, to within half of `NEAR_MISS`.
    last_task_at: AtomicTimestamp,
    #[cfg(all(test, not(coremax_model)))]
    log: tests::Log,
}

impl Spinner {
    pub(crate) fn new(config: &Config, is_on: bool) -> Spinner {
        Spinner {
            cpus: config.cpus,
            is_on: AtomicBool::new(is_on),
            is_on_in_poll: config.spin_in_poll,
            streak: AtomicI32::new(0),
            backoff: Backoff::default(),
            last_task_at: AtomicTimestamp::default(),
            #[cfg(all(test, not(coremax_model)))]
            log: tests::Log::default(),
        }
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(crate) fn switch(&self, is_on: bool) {
        self.is_on.store(is_on, Relaxed);
    }

    #[inline]
    pub(crate) fn after_task(&self, run_nanos: u64, now: Timestamp) {
        if now.nanos_since(self.last_task_at.get()) > NEAR_MISS / 2 {
            self.last_task_at.replace(now);
        }
        let streak = self.streak.load(Relaxed);
        let next = policy::next_streak(streak, run_nanos);
        if next != streak {
            self.streak.store(next, Relaxed);
        }
    }

    /// Whether the last task ended so long ago that its worker has parked. A caller that watched
    /// would then spend the whole wake-up on the CPU.
    #[inline]
    pub(crate) fn is_trickle(&self, now: Timestamp) -> bool {
        now.nanos_since(self.last_task_at.get()) >= NEAR_MISS
    }

    /// Notes whether the caller of `task` should watch for it. If tasks are long, this yields once instead.
    ///
    /// The idle worker is often on this very CPU, since it has just woken this thread. It would
    /// start only once this thread parks. If its task blocks, this thread is back at once.
    #[inline]
    pub(crate) fn after_submit(&self, task: TaskId, load: PoolLoad, now: Timestamp) {
        let streak = self.streak.load(Relaxed);
        let should_watch = policy::should_watch(streak, load.outstanding) && !self.is_trickle(now);
        CANDIDATE.set(should_watch.then_some(task));
        if streak == -STREAK && load.has_idle_worker && self.lets_caller_spin(&self.backoff) {
            let (_, waited) = self.spin(SUBMITTER, || false, || Timestamp::ZERO);
            self.backoff.record(waited >= LONG_TASK);
        }
    }

    /// [`Backoff::continue_watch`] for each pending poll of the handle of `task`.
    #[inline]
    pub(crate) fn watch_task(
        &self,
        task: &Header,
        watch: &mut Watch,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if CANDIDATE.get() == Some(task.id) {
            CANDIDATE.set(None);
            *watch = self.begin_watch(&self.backoff);
        }
        self.backoff
            .continue_watch(watch, cx, || task.flags.has(Flag::Published))
    }

    #[inline]
    pub(crate) fn end_task_watch(&self, watch: &mut Watch) {
        self.backoff.end_watch(watch);
    }

    /// A watch that begins now, unless those that `backoff` has seen have missed.
    pub(crate) fn begin_watch(&self, backoff: &Backoff) -> Watch {
        // Another executor would be woken at once, and might run nothing else in between.
        let Ok(runtime) = Handle::try_current() else {
            return Watch::default();
        };
        if !self.lets_caller_spin(backoff) {
            return Watch::default();
        }
        #[cfg(all(test, not(coremax_model)))]
        self.log.push(CALLER);
        let watchers = WATCHERS.get().after(task::try_id());
        WATCHERS.set(watchers);
        Watch {
            since: Some(Clock::default().now()),
            look: watchers.look(runtime.metrics().num_workers()),
            is_join: false,
        }
    }

    fn lets_caller_spin(&self, backoff: &Backoff) -> bool {
        // On one CPU, nothing that a caller waits for can happen while it waits.
        self.is_on() && self.is_on_in_poll && self.cpus.0 > 1 && !backoff.take_skip()
    }

    /// Spins on a pool's thread that expects to hear from a caller soon.
    pub(crate) fn wait_for_caller(&self, is_ready: impl Fn() -> bool) {
        self.spin(WORKER, is_ready, || Timestamp::ZERO);
    }

    /// Watches for `is_found`. Returns whether it came, and how long that took. `progress` tells
    /// when other threads last did the work that this one is waiting to do.
    fn spin(
        &self,
        spin: Spin,
        is_found: impl Fn() -> bool,
        progress: impl Fn() -> Timestamp,
    ) -> (bool, Duration) {
        if !self.is_on() {
            return (false, Duration::ZERO);
        }
        #[cfg(all(test, not(coremax_model)))]
        self.log.push(spin);
        let clock = Clock::default();
        let start = clock.now();
        let mut now = start;
        let mut yields = 0;
        while !is_found() {
            let next = spin.next_move(Seen {
                waited: now.since(start),
                yields,
                cpus: self.cpus.0,
                is_resting: now < REST.until.get(),
            });
            match next {
                Move::KeepCpu => hint::spin_loop(),
                Move::Yield => thread::yield_now(),
                Move::GiveUp => return (false, now.since(start)),
            }
            let before = mem::replace(&mut now, clock.now());
            if next == Move::Yield {
                yields += 1;
                REST.after_yield(before, now, progress());
            }
        }
        (true, now.since(start))
    }
}

/// What a submitter has seen of its pool.
#[derive(Clone, Copy)]
pub(crate) struct PoolLoad {
    /// The tasks that are running, queued or waiting for room, the new one included.
    pub(crate) outstanding: usize,
    /// Whether an idle worker is there for the new task.
    pub(crate) has_idle_worker: bool,
}

/// Makes a caller's spins rarer after each miss.
#[derive(Default)]
pub(crate) struct Backoff {
    skips_left: AtomicU32,
    misses_in_a_row: AtomicU32,
}

impl Backoff {
    /// Looks for the result for a moment, and is ready if that comes. If not, this asks for another
    /// poll, unless it is time to give up. The waker must be registered as usual.
    #[inline]
    pub(crate) fn continue_watch(
        &self,
        watch: &mut Watch,
        cx: &mut Context<'_>,
        has_come: impl Fn() -> bool,
    ) -> Poll<()> {
        let Some(since) = watch.since else {
            return Poll::Pending;
        };
        let clock = Clock::default();
        let start = clock.now();
        let is_resting = start < REST.until.get();
        if is_resting || start.since(since) >= CALLER.limit {
            watch.since = None;
            self.record(!is_resting);
            return Poll::Pending;
        }
        while !watch.look.is_zero() && clock.now().since(start) < watch.look {
            if has_come() {
                return Poll::Ready(());
            }
            hint::spin_loop();
        }
        poll_again_soon(cx);
        Poll::Pending
    }

    /// Notes that the result has come. If the runtime was too busy to poll again in time, the watch
    /// has saved nothing, and counts as a miss.
    #[inline]
    pub(crate) fn end_watch(&self, watch: &mut Watch) {
        if let Some(since) = watch.since.take() {
            self.record(Clock::default().now().since(since) >= CALLER.limit);
        }
    }

    /// Whether this spin is to be skipped, after a miss.
    fn take_skip(&self) -> bool {
        let left = self.skips_left.load(Relaxed);
        if left > 0 {
            self.skips_left.store(left - 1, Relaxed);
        }
        left > 0
    }

    fn record(&self, is_miss: bool) {
        let misses = self.misses_in_a_row.load(Relaxed);
        if is_miss || misses > 0 {
            let misses = if is_miss { misses.saturating_add(1) } else { 0 };
            self.misses_in_a_row.store(misses, Relaxed);
            self.skips_left.store(policy::skips_after(misses), Relaxed);
        }
    }
}

/// Decides whether one worker searches for its next task before it parks.
#[derive(Default)]
pub(crate) struct TaskSearch {
    /// When the present search ends, if there is to be one.
    until: Option<Timestamp>,
    tasks_since_search: u32,
}

impl TaskSearch {
    /// Plans a search if the task that has just ended came only a short time after the last.
    pub(crate) fn after_task(&mut self, gap_nanos: u64, now: Timestamp) {
        self.tasks_since_search = self.tasks_since_search.saturating_add(1);
        self.until = (gap_nanos < NEAR_MISS).then(|| now.plus(WORKER.limit));
    }

    /// Plans a search. If another worker has taken the task that woke this one, tasks come quickly.
    pub(crate) fn after_park(&mut self, now: Timestamp) {
        self.until = Some(now.plus(WORKER.limit));
    }

    pub(crate) fn is_planned(&self, pool: &Spinner) -> bool {
        self.until.is_some() && pool.is_on()
    }

    /// Makes the search that is planned, if any, and returns whether it found a task.
    pub(crate) fn run(
        &mut self,
        pool: &Spinner,
        clock: &Clock,
        has_work: impl Fn() -> bool,
    ) -> bool {
        let mut spin = WORKER;
        if mem::take(&mut self.tasks_since_search) >= LONG_RUN {
            spin.busy = Duration::ZERO;
        }
        self.until.is_some_and(|until| {
            spin.limit = until.since(clock.now());
            pool.spin(spin, has_work, || pool.last_task_at.get()).0
        })
    }
}
