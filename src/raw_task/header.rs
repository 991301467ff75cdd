//! The part of a task that does not depend on its type, and can be read without its lock.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use super::host::PoolShard;
use super::options::{JobListener, TaskOptions};
use super::state::{Flag, Flags};
use super::trace::SpanMetadata;
use crate::metrics::{NameEntry, NameIndex, TaskInfo, WaitingFor};
use crate::util::{AtomicTimestamp, PanicPayload, Seq, TaskId, Timestamp, unwind};

/// How a task was submitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TaskKind {
    /// The task is cancelled if its caller leaves, as with `run`.
    Awaited,
    /// Like `Awaited`, for a lease or a stream, whose task also waits for its caller.
    Interactive,
    /// The task outlives its caller, as with `submit`.
    Submitted,
    /// The task is from `enqueue`, and must not be lost.
    Enqueued,
    /// The task is one of a *group*, the tasks of one `invoke_all` or `invoke_any`. It may have been
    /// ready long before it was submitted.
    InGroup,
    /// The task has a time. Once due, it is queued whatever the bound and is never evicted.
    Scheduled(OnShutdown),
}

impl TaskKind {
    /// Whether the end of the program waits for such a task.
    pub(crate) fn holds_exit(self) -> bool {
        matches!(self, TaskKind::Submitted | TaskKind::Enqueued)
    }

    /// Whether a paused clock stands still for such a task's whole life.
    pub(crate) fn holds_paused_clock(self) -> bool {
        !matches!(self, TaskKind::Interactive | TaskKind::Scheduled(_))
    }
}

/// What `shutdown` does with a task that is waiting for its time or for room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnShutdown {
    /// The task runs only if it is due and has room.
    RunIfDue,
    /// The task keeps waiting, and termination waits for it.
    Keep,
    /// The task does not run, even if it is due.
    Cancel,
}

pub(crate) struct Header {
    pub(crate) id: TaskId,
    pub(crate) location: &'static Location<'static>,
    pub(crate) shard: Arc<PoolShard>,
    pub(crate) kind: TaskKind,
    pub(crate) flags: Flags,
    /// The time of the task's entry in `Deadlines`, or `NEVER`. Only `Deadlines` writes this.
    pub(crate) next_deadline: AtomicTimestamp,
    /// How many `on_slow_task` hooks have been told of the task. Only `Watchdog` uses this.
    pub(crate) slow_reports: AtomicU16,
    options: TaskOptions,
    // Each of these is written before, or under, a lock that its readers take afterwards.
    seq: AtomicU64,
    ready_at: AtomicU64,
    started_at: AtomicU64,
    name_index: AtomicU16,
}

impl Header {
    pub(crate) fn new(
        id: TaskId,
        kind: TaskKind,
        location: &'static Location<'static>,
        shard: Arc<PoolShard>,
        options: TaskOptions,
    ) -> Header {
        Header {
            id,
            location,
            shard,
            kind,
            flags: Flags::default(),
            next_deadline: AtomicTimestamp::new(Timestamp::NEVER),
            slow_reports: AtomicU16::new(0),
            options,
            seq: AtomicU64::new(Seq::NONE.0),
            ready_at: AtomicU64::new(0),
            started_at: AtomicU64::new(0),
            name_index: AtomicU16::new(0),
        }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.flags.has(Flag::Started)
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.flags.has(Flag::Aborted)
    }

    /// Whether the task has neither started nor been aborted.
    pub(crate) fn is_waiting(&self) -> bool {
        !self.has_started() && !self.is_aborted()
    }

    pub(crate) fn is_scheduled(&self) -> bool {
        matches!(self.kind, TaskKind::Scheduled(_))
    }

    pub(crate) fn is_batch(&self) -> bool {
        self.options.settings().is_some_and(|set| set.is_batch)
    }

    pub(crate) fn on_shutdown(&self) -> OnShutdown {
        match self.kind {
            TaskKind::Enqueued => OnShutdown::Keep,
            TaskKind::Scheduled(on_shutdown) => on_shutdown,
            _ => OnShutdown::RunIfDue,
        }
    }

    pub(crate) fn options(&self) -> &TaskOptions {
        &self.options
    }

    pub(crate) fn name(&self) -> Option<&Cow<'static, str>> {
        self.options.settings()?.name.as_ref()
    }

    /// The periodic job of which this task is a run.
    pub(crate) fn job(&self) -> Option<&dyn JobListener> {
        self.options.settings()?.job.as_deref()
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

    pub(crate) fn started_at(&self) -> Timestamp {
        Timestamp(self.started_at.load(Relaxed))
    }

    /// Notes when the task is ready, and looks up where the tasks of its name are counted.
    #[inline]
    pub(crate) fn set_ready(&self, at: Timestamp) {
        self.ready_at.store(at.0, Relaxed);
        if let Some(name) = self.name() {
            let index = self.shard.names.index_of(name);
            self.name_index.store(index.get(), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn set_started(&self, at: Timestamp) {
        self.started_at.store(at.0, Relaxed);
        self.flags.set(Flag::Started);
    }

    #[inline]
    pub(crate) fn name_index(&self) -> Option<NameIndex> {
        NameIndex::new(self.name_index.load(Relaxed))
    }

    /// Where the tasks of this name are counted.
    #[inline]
    pub(crate) fn name_entry(&self) -> Option<&NameEntry> {
        Some(self.shard.names.entry(self.name_index()?))
    }

    /// The earlier of the task's timeout and deadline, or `NEVER`.
    #[inline]
    pub(crate) fn expires_at(&self) -> Timestamp {
        self.options.expires_at(self.ready_at())
    }

    /// Describes a task that has started.
    pub(crate) fn info(&self, span: SpanMetadata) -> TaskInfo {
        TaskInfo {
            id: self.id,
            name: self.name().cloned(),
            location: self.location,
            span: span.map(|span| span.name()),
            tenant: self.options.tenant_key().cloned(),
            serial_key: self.options.serial_key().cloned(),
            queue_wait: self.started_at().since(self.ready_at()),
            run_time: None,
            outcome: None,
        }
    }

    /// Describes this task as what another waits for.
    pub(crate) fn as_awaited(&self) -> WaitingFor {
        WaitingFor::Task {
            id: self.id,
            pool: Arc::clone(&self.shard.pool_name),
            location: self.location,
        }
    }

    #[cold]
    pub(crate) fn log_panic(&self, payload: &PanicPayload, message: &'static str) {
        unwind::log(|| {
            tracing::error!(
                pool = &*self.shard.pool_name,
                task.id = %self.id,
                task.name = self.name().map(|name| &**name),
                task.location = %self.location,
                panic = unwind::message(payload),
                "{message}"
            );
        });
    }
}
