//! The stages of a task, and the transitions between them.
//!
//! | From | Transition | To |
//! |---|---|---|
//! | `Unstarted` | `start` | `Running` |
//! | `Running` | `finish` | `Finished` |
//! | `Finished` | `take_output` | `Consumed` |
//! | `Unstarted` or `Running` | `abort` | `Aborted` |
//!
//! Each happens under the task's lock, so only one of `finish` and `abort` sets the outcome (I1).
//! A transition returns whatever it displaces, for the caller to drop after the unlock.
//!
//! [`Flags`] shows the stage to those who do not hold the task's lock.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::context::TaskContext;
use super::token::CancelCallback;
use super::trace::SpanMetadata;
use super::work::Task;
use crate::error::AbortReason;
use crate::util::sync::AtomicU16;
use crate::util::{PanicPayload, SeqQueue};

/// Something that has happened to a task. Once set, a flag stays set.
#[derive(Clone, Copy)]
pub(crate) enum Flag {
    // The task's stage. These are set under the task's lock.
    /// The task is counted as submitted, so its outcome must be counted too.
    Submitted,
    /// The task must not start. It has met a limit on its wait, or is about to be cancelled.
    Forbidden,
    /// `shutdown_now` has handed the task back and counted it. Only its `Unstarted` may run it.
    Returned,
    Started,
    /// The task was ended early. This is what its token reads.
    Aborted,
    /// The outcome is visible to the handle.
    Published,
    /// The closure has returned or never will, and its captures are dropped.
    Stopped,
    /// The handle is gone or has taken the outcome.
    HandleDone,

    // Notes that the pool makes on the way.
    /// The task is from `task::spawn_blocking`, so every error but a panic counts as a cancel.
    LikeTokio,
    /// The task continues work that the pool had accepted, so it may be taken after a shutdown.
    FollowUp,
    /// The task came with a permit, so it is queued past the bound if its thread is refused (I5).
    HadPermit,
    /// The handle's waker is part of the pool, so it must not wait in a batch of wake-ups.
    WakeAtOnce,
    /// The handle was dropped while a caller was waiting on it, so that caller has given up.
    Abandoned,
    /// `Order::Adaptive` has found that the task cannot finish in time, so it times out unstarted.
    TooLate,
    /// The `on_reject` hooks have seen the task.
    RefusalReported,
}

/// A task's [`Flag`]s. Access is `SeqCst`, which `Deadlines::set` relies on.
#[derive(Default)]
pub(crate) struct Flags(AtomicU16);

impl Flags {
    #[inline]
    pub(crate) fn has(&self, flag: Flag) -> bool {
        self.0.load(SeqCst) & (1 << flag as u16) != 0
    }

    /// Sets `flag`, and returns whether it was new.
    pub(crate) fn set(&self, flag: Flag) -> bool {
        self.0.fetch_or(1 << flag as u16, SeqCst) & (1 << flag as u16) == 0
    }

    pub(super) fn set_both(&self, a: Flag, b: Flag) {
        self.0.fetch_or((1 << a as u16) | (1 << b as u16), SeqCst);
    }
}

/// Most tasks register none.
pub(super) type Callbacks = Option<Box<SeqQueue<Arc<CancelCallback>>>>;
pub(super) type Output<T> = Result<<T as Task>::Output, PanicPayload>;

pub(super) enum Stage<T: Task> {
    Unstarted(T, TaskContext),
    /// The worker has the context by now, so what a dump needs of the span is kept here.
    Running(Callbacks, SpanMetadata),
    Finished(Output<T>),
    Consumed,
    Aborted(AbortReason, SpanMetadata),
}

impl<T: Task> Stage<T> {
    pub(super) fn is_unstarted(&self) -> bool {
        matches!(self, Stage::Unstarted(..))
    }

    pub(super) fn start(&mut self) -> Option<(T, TaskContext)> {
        let Stage::Unstarted(_, context) = self else {
            return None;
        };
        let running = Stage::Running(None, context.span_metadata());
        match mem::replace(self, running) {
            Stage::Unstarted(task, context) => Some((task, context)),
            _ => None,
        }
    }

    /// Stores the output and returns the unused callbacks. After an abort it returns the output.
    pub(super) fn finish(&mut self, output: Output<T>) -> Result<Callbacks, Output<T>> {
        let Stage::Running(callbacks, _) = self else {
            return Err(output);
        };
        let callbacks = callbacks.take();
        *self = Stage::Finished(output);
        Ok(callbacks)
    }

    pub(super) fn take_output(&mut self) -> Option<Output<T>> {
        match self.replace_if(matches!(self, Stage::Finished(_)), Stage::Consumed)? {
            Stage::Finished(output) => Some(output),
            _ => None,
        }
    }

    /// Returns the stage that the task was in, unless it had an outcome already.
    #[must_use]
    pub(super) fn abort(&mut self, reason: AbortReason) -> Option<Stage<T>> {
        let has_no_outcome = matches!(self, Stage::Unstarted(..) | Stage::Running(..));
        self.replace_if(has_no_outcome, Stage::Aborted(reason, self.span()))
    }

    pub(super) fn abort_reason(&self) -> Option<&AbortReason> {
        match self {
            Stage::Aborted(reason, _) => Some(reason),
            _ => None,
        }
    }

    pub(super) fn span(&self) -> SpanMetadata {
        match self {
            Stage::Unstarted(_, context) => context.span_metadata(),
            Stage::Running(_, span) | Stage::Aborted(_, span) => *span,
            Stage::Finished(_) | Stage::Consumed => None,
        }
    }

    fn replace_if(&mut self, condition: bool, next: Stage<T>) -> Option<Stage<T>> {
        if !condition {
            return None;
        }
        Some(mem::replace(self, next))
    }
}
