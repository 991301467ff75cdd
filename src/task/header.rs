//! The part of a task that does not depend on its type, and can be read without its lock.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::clock::Moment;
use crate::error::Cause;
use crate::line::Ticket;
use crate::metrics::{Counters, TaskInfo};
use crate::sync::AtomicU8;
use crate::task_id::TaskId;
use crate::unwind::{self, Payload};

/// What a task needs from its pool.
pub(crate) trait Host: Send + Sync {
    fn name(&self) -> &str;

    /// Frees the slot and the timer of a task that has been aborted.
    fn withdraw(&self, task: &Header);

    fn is_on_worker(&self) -> bool;

    /// On one of the pool's workers, runs `task` here if it is waiting for a worker. If it is not
    /// yet due, says when to ask again.
    fn run_inline(&self, task: &Header) -> Option<Duration>;
}

/// The periodic job that a task is one run of.
pub(crate) trait Parent: Send + Sync {
    /// Fixes the job's outcome, so that no further run begins. The caller must abort the run.
    fn doom(&self, cause: Cause);
}

/// A task's way to its pool. A pool has several, so that submitters on different threads share
/// neither a reference count nor a counter.
#[repr(align(128))]
pub(crate) struct Link {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) counters: Arc<Counters>,
}

/// Settings that most tasks lack, and so do not pay for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) priority: i32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) deadline: Option<Moment>,
    pub(crate) parent: Option<Weak<dyn Parent>>,
}

/// A fact about a task. Once true it stays true.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Flag {
    /// Counted as submitted, so its outcome must be counted too.
    Submitted = 1,
    Started = 1 << 1,
    /// Ended from outside. This is the token's signal.
    Aborted = 1 << 2,
    /// The outcome is visible to the handle.
    Published = 1 << 3,
    /// The handle is gone or has taken the outcome.
    Detached = 1 << 4,
    /// Handed back by `shutdown_now`, and counted then. Only its `Unstarted` may run it.
    HandedBack = 1 << 5,
    /// The `on_reject` hooks have seen it.
    Reported = 1 << 6,
    /// It was scheduled, so once due it is queued whatever the bound and is never evicted.
    Scheduled = 1 << 7,
}

pub(crate) struct Header {
    pub(crate) id: TaskId,
    pub(crate) location: &'static Location<'static>,
    pub(crate) link: Arc<Link>,
    options: Option<Box<Options>>,
    flags: AtomicU8,
    // Each of these is written before, or under, a lock that its readers take afterwards.
    ticket: AtomicU64,
    ready_at: AtomicU64,
    started_at: AtomicU64,
}

impl Header {
    #[inline]
    pub(crate) fn new(
        id: TaskId,
        location: &'static Location<'static>,
        link: Arc<Link>,
        options: Option<Box<Options>>,
    ) -> Header {
        Header {
            id,
            location,
            link,
            options,
            flags: AtomicU8::new(0),
            ticket: AtomicU64::new(Ticket::default().0),
            ready_at: AtomicU64::new(0),
            started_at: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn is(&self, flag: Flag) -> bool {
        self.flags.load(Acquire) & flag as u8 != 0
    }

    /// Sets `flag`, and says whether it was new.
    #[inline]
    pub(super) fn set(&self, flag: Flag) -> bool {
        self.flags.fetch_or(flag as u8, AcqRel) & flag as u8 == 0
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

    pub(crate) fn mark_scheduled(&self) {
        self.set(Flag::Scheduled);
    }

    /// True for the first refusal of this task.
    pub(crate) fn claim_report(&self) -> bool {
        self.set(Flag::Reported)
    }

    pub(crate) fn name(&self) -> Option<&Cow<'static, str>> {
        self.options.as_ref()?.name.as_ref()
    }

    pub(crate) fn priority(&self) -> i32 {
        self.options.as_ref().map_or(0, |options| options.priority)
    }

    pub(crate) fn parent(&self) -> Option<&Weak<dyn Parent>> {
        self.options.as_ref()?.parent.as_ref()
    }

    pub(crate) fn is_periodic(&self) -> bool {
        self.parent().is_some()
    }

    /// The task's place in whichever part of the pool holds it. Used under the pool's lock.
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket(self.ticket.load(Relaxed))
    }

    pub(crate) fn set_ticket(&self, ticket: Ticket) {
        self.ticket.store(ticket.0, Relaxed);
    }

    /// When the task was submitted or, if it is scheduled, is due.
    pub(crate) fn ready_at(&self) -> Moment {
        Moment(self.ready_at.load(Relaxed))
    }

    pub(super) fn set_ready_at(&self, at: Moment) {
        self.ready_at.store(at.0, Relaxed);
    }

    pub(crate) fn started_at(&self) -> Moment {
        Moment(self.started_at.load(Relaxed))
    }

    pub(super) fn set_started_at(&self, at: Moment) {
        self.started_at.store(at.0, Relaxed);
    }

    /// The earlier of the task's timeout and deadline, if it can ever come.
    #[inline]
    pub(crate) fn expires_at(&self) -> Option<Moment> {
        let options = self.options.as_ref()?;
        let timeout = options.timeout.map(|timeout| self.ready_at().plus(timeout));
        timeout
            .into_iter()
            .chain(options.deadline)
            .min()
            .filter(|at| *at != Moment::NEVER)
    }

    /// See [`Host::run_inline`].
    pub(crate) fn run_inline(&self) -> Option<Duration> {
        if self.has_started() || self.is_aborted() {
            return None;
        }
        self.link.host.run_inline(self)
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
    pub(crate) fn log_panic(&self, payload: &Payload, message: &'static str) {
        unwind::log(|| {
            tracing::error!(
                pool = self.link.host.name(),
                task.id = %self.id,
                task.name = self.name().map(|name| &**name),
                task.location = %self.location,
                panic = unwind::message(payload),
                "{message}"
            );
        });
    }
}
