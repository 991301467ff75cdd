//! What a step under the lock leaves to be done once the lock is released (I8).

use std::collections::VecDeque;
use std::task::Waker;

use crate::clock::Moment;
use crate::config::State;
use crate::error::{Cause, Rejected};
use crate::line::Ticket;
use crate::sync::Unparker;
use crate::task::TaskRef;

/// How to wake a sleeping worker.
#[derive(Clone)]
pub(crate) enum Bell {
    Thread(Unparker),
    /// The worker has no thread of its own; it runs as a job on a work-stealing pool's threads.
    #[cfg(feature = "rayon")]
    Job,
}

pub(crate) enum Duty {
    Ring(Bell),
    /// Start the thread of a worker that is already counted, with the task under this ticket.
    StartWorker(Option<Ticket>),
    Wake(Waker),
    Refuse(TaskRef, Rejected),
    Fail(TaskRef, Cause),
    /// The timer must fire by then.
    Watch(Moment),
    /// The timer may have nothing left to wait for.
    Unwatch,
    Announce(State),
    Terminate,
}

#[derive(Default)]
#[must_use = "undone duties strand tasks"]
pub(crate) struct Duties {
    /// Most steps owe one duty at most, and then nothing is allocated under the lock.
    first: Option<Duty>,
    rest: VecDeque<Duty>,
}

impl Duties {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none() && self.rest.is_empty()
    }

    pub(crate) fn start_a_worker(&self) -> bool {
        self.first
            .iter()
            .chain(&self.rest)
            .any(|duty| matches!(duty, Duty::StartWorker(_)))
    }

    pub(crate) fn push(&mut self, duty: Duty) {
        if self.is_empty() {
            self.first = Some(duty);
        } else {
            self.rest.push_back(duty);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Duty> {
        self.first.take().or_else(|| self.rest.pop_front())
    }
}
