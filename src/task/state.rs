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

use std::mem;
use std::sync::Arc;

use super::context::TaskContext;
use super::token::CancelCallback;
use super::work::Task;
use crate::error::AbortReason;
use crate::util::{PanicPayload, SeqQueue};

/// Most tasks register none.
pub(super) type Callbacks = Option<Box<SeqQueue<Arc<CancelCallback>>>>;
pub(super) type Output<T> = Result<<T as Task>::Output, PanicPayload>;

pub(super) enum Stage<T: Task> {
    Unstarted(T, TaskContext),
    Running(Callbacks),
    Finished(Output<T>),
    Consumed,
    Aborted(AbortReason),
}

/// What an abort found.
#[must_use]
pub(super) enum Abort<T> {
    Unstarted(T, TaskContext),
    Running(Callbacks),
    TooLate,
}

impl<T: Task> Stage<T> {
    pub(super) fn is_unstarted(&self) -> bool {
        matches!(self, Stage::Unstarted(..))
    }

    pub(super) fn start(&mut self) -> Option<(T, TaskContext)> {
        match self.replace_if(self.is_unstarted(), Stage::Running(None))? {
            Stage::Unstarted(task, context) => Some((task, context)),
            _ => None,
        }
    }

    /// Stores the output and returns the unused callbacks. After an abort it returns the output.
    pub(super) fn finish(&mut self, output: Output<T>) -> Result<Callbacks, Output<T>> {
        let Stage::Running(callbacks) = self else {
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

    pub(super) fn abort(&mut self, reason: &AbortReason) -> Abort<T> {
        let has_no_outcome = matches!(self, Stage::Unstarted(..) | Stage::Running(_));
        match self.replace_if(has_no_outcome, Stage::Aborted(reason.clone())) {
            Some(Stage::Unstarted(task, context)) => Abort::Unstarted(task, context),
            Some(Stage::Running(callbacks)) => Abort::Running(callbacks),
            _ => Abort::TooLate,
        }
    }

    pub(super) fn abort_reason(&self) -> Option<&AbortReason> {
        match self {
            Stage::Aborted(reason) => Some(reason),
            _ => None,
        }
    }

    fn replace_if(&mut self, condition: bool, next: Stage<T>) -> Option<Stage<T>> {
        condition.then(|| mem::replace(self, next))
    }
}
