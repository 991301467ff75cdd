//! The part of a task that does not depend on its type, and can be read without its lock.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{self, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::options::{AbortListener, TaskOptions};
use super::raw::{CancelOutcome, TaskRef};
use crate::error::AbortReason;
use crate::metrics::{Counters, NameEntry, NameIndex, NameTable, TaskInfo};
use crate::util::sync::AtomicU16;
use crate::util::{PanicPayload, Seq, TaskId, Timestamp, unwind};

/// What a task needs from its pool.
pub(crate) trait TaskHost: Send + Sync {
    fn name(&self) -> &str;

    /// Ends `task` with `reason`, and runs its clean-up on this thread.
    fn cancel(&self, task: TaskRef, reason: AbortReason) -> CancelOutcome;

    /// Waits for the outcome of `task` if that is about to come. Returns how long it waited.
    fn wait_briefly(&self, task: &Header) -> Duration;

    /// Helps to wake any callers that are being woken together with this one.
    fn help_wake(&self);

    fn is_on_worker(&self) -> bool;

    /// Whether this thread is running a task that has `task`'s serial key.
    fn holds_key_of(&self, task: &Header) -> bool;

    /// On one of the pool's workers, runs `task` here if it is waiting for a worker. If it may not
    /// start yet, returns when to ask again.
    fn run_inline(&self, task: &Header) -> Option<Duration>;
}

/// A task's reference to its pool. A pool has several, so that submitters on different threads
/// share neither a reference count nor a counter.
#[repr(align(128))]
pub(crate) struct PoolShard {
    pub(crate) host: Arc<dyn TaskHost>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) names: Arc<NameTable>,
}

/// What `shutdown` does with a task that is waiting for its time or for room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnShutdown {
    /// It runs only if it is due and has room.
    RunIfDue,
    /// It keeps waiting, and termination waits for it.
    Keep,
    /// It does not run, even if it is due.
    Cancel,
}

/// A fact about a task. Once true it stays true.
#[derive(Clone, Copy)]
#[repr(u16)]
pub(super) enum Flag {
    /// It is counted as submitted, so its outcome must be counted too.
    Submitted = 1,
    Started = 1 << 1,
    /// It was ended early. This is what its token reads.
    Aborted = 1 << 2,
    /// The outcome is visible to the handle.
    Published = 1 << 3,
    /// The handle is gone or has taken the outcome.
    HandleDone = 1 << 4,
    /// `shutdown_now` returned it and counted it. Only its `Unstarted` may run it.
    Returned = 1 << 5,
    /// The `on_reject` hooks have seen it.
    Reported = 1 << 6,
    /// Once due, it is queued whatever the bound and is never evicted.
    Scheduled = 1 << 7,
    KeepOnShutdown = 1 << 8,
    CancelOnShutdown = 1 << 9,
    /// Its waker is part of the pool, so it must not wait in a batch.
    WakeAtOnce = 1 << 10,
    /// Its closure has returned or never will, and its captures are dropped.
    Stopped = 1 << 11,
    /// It is about to be cancelled, and must not start.
    Forbidden = 1 << 12,
    /// It continues work that the pool had accepted, so a draining pool still takes it.
    FollowUp = 1 << 13,
    /// It has been reported as slow, or has ended and can no longer be.
    SlowReport = 1 << 14,
    /// It is part of a batch, so it may have been ready long before it was submitted.
    InBatch = 1 << 15,
}

pub(crate) struct Header {
    pub(crate) id: TaskId,
    pub(crate) location: &'static Location<'static>,
    pub(crate) shard: Arc<PoolShard>,
    options: TaskOptions,
    flags: AtomicU16,
    // Each of these is written before, or under, a lock that its readers take afterwards.
    seq: AtomicU64,
    ready_at: AtomicU64,
    started_at: AtomicU64,
    start_by: AtomicU64,
    name_index: atomic::AtomicU16,
}

impl Header {
    #[inline]
    pub(crate) fn new(
        id: TaskId,
        location: &'static Location<'static>,
        shard: Arc<PoolShard>,
        options: TaskOptions,
    ) -> Header {
        Header {
            id,
            location,
            shard,
            options,
            flags: AtomicU16::new(0),
            seq: AtomicU64::new(Seq::NONE.0),
            ready_at: AtomicU64::new(0),
            started_at: AtomicU64::new(0),
            start_by: AtomicU64::new(Timestamp::NEVER.0),
            name_index: atomic::AtomicU16::new(0),
        }
    }

    #[inline]
    pub(super) fn is(&self, flag: Flag) -> bool {
        self.flags.load(Acquire) & flag as u16 != 0
    }

    /// Sets `flag`, and returns whether it was new.
    #[inline]
    pub(super) fn set(&self, flag: Flag) -> bool {
        self.flags.fetch_or(flag as u16, AcqRel) & flag as u16 == 0
    }

    pub(crate) fn is_submitted(&self) -> bool {
        self.is(Flag::Submitted)
    }

    #[inline]
    pub(crate) fn is_published(&self) -> bool {
        self.is(Flag::Published)
    }

    #[inline]
    pub(super) fn set_published_and_stopped(&self) {
        self.flags
            .fetch_or(Flag::Published as u16 | Flag::Stopped as u16, AcqRel);
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.is(Flag::Stopped)
    }

    pub(crate) fn is_follow_up(&self) -> bool {
        self.is(Flag::FollowUp)
    }

    /// Returns false if it was marked already.
    pub(crate) fn mark_follow_up(&self) -> bool {
        self.set(Flag::FollowUp)
    }

    pub(crate) fn is_in_batch(&self) -> bool {
        self.is(Flag::InBatch)
    }

    pub(crate) fn mark_in_batch(&self) {
        self.set(Flag::InBatch);
    }

    pub(crate) fn must_wake_at_once(&self) -> bool {
        self.is(Flag::WakeAtOnce)
    }

    pub(crate) fn has_started(&self) -> bool {
        self.is(Flag::Started)
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.is(Flag::Aborted)
    }

    #[inline]
    pub(crate) fn is_scheduled(&self) -> bool {
        self.is(Flag::Scheduled)
    }

    pub(crate) fn mark_scheduled(&self, on_shutdown: OnShutdown) {
        self.set(Flag::Scheduled);
        self.set_on_shutdown(on_shutdown);
    }

    pub(crate) fn set_on_shutdown(&self, on_shutdown: OnShutdown) {
        match on_shutdown {
            OnShutdown::RunIfDue => {}
            OnShutdown::Keep => _ = self.set(Flag::KeepOnShutdown),
            OnShutdown::Cancel => _ = self.set(Flag::CancelOnShutdown),
        }
    }

    pub(crate) fn on_shutdown(&self) -> OnShutdown {
        if self.is(Flag::KeepOnShutdown) {
            OnShutdown::Keep
        } else if self.is(Flag::CancelOnShutdown) {
            OnShutdown::Cancel
        } else {
            OnShutdown::RunIfDue
        }
    }

    pub(crate) fn is_returned(&self) -> bool {
        self.is(Flag::Returned)
    }

    /// Returns true for whichever comes first: the report that the task is slow, or its end.
    pub(crate) fn claim_slow_report(&self) -> bool {
        self.set(Flag::SlowReport)
    }

    /// Returns true for the first refusal of this task.
    pub(crate) fn claim_report(&self) -> bool {
        self.set(Flag::Reported)
    }

    #[inline]
    pub(crate) fn options(&self) -> &TaskOptions {
        &self.options
    }

    pub(crate) fn name(&self) -> Option<&Cow<'static, str>> {
        self.options.settings().name.as_ref()
    }

    pub(crate) fn listener(&self) -> Option<&Weak<dyn AbortListener>> {
        self.options.settings().listener.as_ref()
    }

    /// The task's number in whichever part of the scheduler holds it.
    pub(crate) fn seq(&self) -> Seq {
        Seq(self.seq.load(Relaxed))
    }

    /// `None` if the scheduler has never stored the task.
    pub(crate) fn stored_seq(&self) -> Option<Seq> {
        Some(self.seq()).filter(|seq| *seq != Seq::NONE)
    }

    pub(crate) fn set_seq(&self, seq: Seq) {
        self.seq.store(seq.0, Relaxed);
    }

    /// When the task was submitted or, if it is scheduled, is due.
    pub(crate) fn ready_at(&self) -> Timestamp {
        Timestamp(self.ready_at.load(Relaxed))
    }

    pub(super) fn set_ready_at(&self, at: Timestamp) {
        self.ready_at.store(at.0, Relaxed);
    }

    pub(crate) fn started_at(&self) -> Timestamp {
        Timestamp(self.started_at.load(Relaxed))
    }

    pub(super) fn set_started_at(&self, at: Timestamp) {
        self.started_at.store(at.0, Relaxed);
    }

    /// Sets the times that the scheduler reads, for tests that run no task.
    #[cfg(all(test, not(coremax_model)))]
    pub(crate) fn simulate(&self, ready_at: Timestamp, started_at: Option<Timestamp>) {
        self.set_ready_at(ready_at);
        if let Some(at) = started_at {
            self.set_started_at(at);
            self.set(Flag::Started);
        }
    }

    /// When `max_queue_wait` ends the task, unless it has started.
    #[inline]
    pub(crate) fn start_by(&self) -> Timestamp {
        Timestamp(self.start_by.load(Relaxed))
    }

    pub(crate) fn set_start_by(&self, at: Timestamp) {
        self.start_by.store(at.0, Relaxed);
    }

    #[inline]
    pub(crate) fn name_index(&self) -> Option<NameIndex> {
        NameIndex::new(self.name_index.load(Relaxed))
    }

    pub(crate) fn set_name_index(&self, index: NameIndex) {
        self.name_index.store(index.get(), Relaxed);
    }

    /// Where the tasks of this name are counted.
    #[inline]
    pub(crate) fn name_entry(&self) -> Option<&NameEntry> {
        Some(self.shard.names.entry(self.name_index()?))
    }

    /// The earlier of the task's timeout and deadline, if it can ever come.
    #[inline]
    pub(crate) fn expires_at(&self) -> Option<Timestamp> {
        let settings = self.options.settings();
        let timeout = settings
            .timeout
            .map(|timeout| self.ready_at().plus(timeout));
        timeout
            .into_iter()
            .chain(settings.deadline)
            .min()
            .filter(|at| *at != Timestamp::NEVER)
    }

    /// Whether this thread would wait for ever if it waited for the task.
    pub(crate) fn is_blocked_by_caller(&self) -> bool {
        self.options().serial_key().is_some()
            && !self.has_started()
            && self.shard.host.holds_key_of(self)
    }

    /// See [`TaskHost::run_inline`].
    pub(crate) fn run_inline(&self) -> Option<Duration> {
        if self.has_started() || self.is_aborted() {
            return None;
        }
        self.shard.host.run_inline(self)
    }

    /// Describes a task that has started.
    pub(crate) fn info(&self) -> TaskInfo {
        TaskInfo {
            id: self.id,
            name: self.name().cloned(),
            location: self.location,
            queue_wait: self.started_at().since(self.ready_at()),
            run_time: None,
            outcome: None,
        }
    }

    #[cold]
    pub(crate) fn log_panic(&self, payload: &PanicPayload, message: &'static str) {
        unwind::log(|| {
            tracing::error!(
                target: "coremax::task::header",
                pool = self.shard.host.name(),
                task.id = %self.id,
                task.name = self.name().map(|name| &**name),
                task.location = %self.location,
                panic = unwind::message(payload),
                "{message}"
            );
        });
    }
}
