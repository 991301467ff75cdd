//! Taking tasks and reservations in.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::Engine;
use super::ledger::{Admission, Duties, Entry, Outsider, Reservation};
use crate::clock::Moment;
use crate::error::{Cause, Rejected};
use crate::line::Ticket;
use crate::task::{self, TaskRef};

/// A task that was refused, and whose handle is still to be resolved.
#[must_use]
pub(crate) struct Refusal {
    pub(crate) task: TaskRef,
    pub(crate) rejected: Rejected,
}

impl Engine {
    /// The calling thread's context.
    #[inline]
    pub(crate) fn capture(&self) -> task::Context {
        self.hooks.capture.current()
    }

    /// Starts a task's life here and now.
    #[inline]
    pub(crate) fn launch(&self, task: TaskRef) -> Result<TaskRef, Refusal> {
        self.launch_with(task, self.capture(), self.clock.now())
    }

    /// Gives a task its context, counts it, and sets its deadline.
    #[inline]
    pub(crate) fn launch_with(
        &self,
        task: TaskRef,
        mut context: task::Context,
        ready_at: Moment,
    ) -> Result<TaskRef, Refusal> {
        if self.hooks.capture.hold_paused_clock && !task.header().is_scheduled() {
            context.hold_clock();
        }
        task.prime(context, ready_at);
        match task.header().expires_at() {
            Some(at) if at <= self.clock.now() => self.fail(&task, Cause::TIMED_OUT),
            Some(at) => {
                if let Err(rejected) = self.arm(&task, at) {
                    return Err(Refusal { task, rejected });
                }
            }
            None => {}
        }
        Ok(task)
    }

    /// Offers a launched task to the pool.
    #[inline]
    pub(crate) fn admit(&self, task: TaskRef, entry: Entry) -> Result<(), Refusal> {
        match self.transact(|ledger, duties| ledger.admit(task, entry, duties)) {
            Admission::Done => Ok(()),
            Admission::Refused(task, rejected) => Err(Refusal { task, rejected }),
            Admission::StartWorker(first) => {
                let mut duties = Duties::default();
                let started = self.start_worker(Some(first), &mut duties);
                self.discharge(&mut duties);
                started
                    .err()
                    .and_then(|failure| failure.refusal)
                    .map_or(Ok(()), Err)
            }
            Admission::Outside(task, Outsider::Overflow) => self.start_overflow_thread(task),
            Admission::Outside(task, Outsider::Guest) => {
                self.run_outside(task, true);
                self.transact(|ledger, _| ledger.let_out(Outsider::Guest));
                Ok(())
            }
        }
    }

    /// Launches and admits a task. A refusal goes to its handle.
    #[inline]
    pub(crate) fn enter(&self, task: TaskRef, entry: Entry) {
        if let Err(refusal) = self.launch(task).and_then(|task| self.admit(task, entry)) {
            self.refuse(refusal);
        }
    }

    /// Launches a task that is due at `due`. `continues` is for the later runs of a periodic job.
    pub(crate) fn schedule(
        &self,
        task: TaskRef,
        context: task::Context,
        now: Moment,
        due: Moment,
        continues: bool,
    ) {
        task.header().mark_scheduled();
        match self.launch_with(task, context, due) {
            Ok(task) => self.transact(|ledger, duties| ledger.delay(task, continues, now, duties)),
            Err(refusal) => self.refuse(refusal),
        }
    }

    /// Gives back the room of a permit that was not used.
    pub(crate) fn release_permit(&self) {
        self.transact(|ledger, duties| ledger.unreserve(None, duties));
    }
}

/// A caller's wait for a permit. Dropping it passes its turn, or its permit, on.
pub(crate) struct Turn {
    engine: Arc<Engine>,
    place: Option<Ticket>,
}

impl Turn {
    pub(crate) fn new(engine: Arc<Engine>) -> Turn {
        Turn {
            engine,
            place: None,
        }
    }

    /// After `Ready(Ok)` the caller owns a permit, for [`Entry::Permit`] or
    /// [`Engine::release_permit`]. Polling again then starts a new wait.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>> {
        let (place, mut waker) = (self.place.take(), cx.waker().clone());
        match self
            .engine
            .transact(|ledger, duties| ledger.reserve(place, &mut waker, duties))
        {
            Reservation::Granted => Poll::Ready(Ok(())),
            Reservation::Refused(rejected) => Poll::Ready(Err(rejected)),
            Reservation::Waiting(ticket) => {
                self.place = Some(ticket);
                Poll::Pending
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.place.is_some() {
            self.engine
                .transact(|ledger, duties| ledger.unreserve(self.place, duties));
        }
    }
}
