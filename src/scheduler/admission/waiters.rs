//! The steps by which callers and tasks wait for room, and get it. The queue decides their order.
//!
//! A waker that a step displaces goes back to the caller, who drops it after the unlock.

use std::mem;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::config::Order;
use crate::error::{RejectReason, Rejected};
use crate::raw_task::{Flag, TaskOptions, TaskRef};
use crate::scheduler::{Action, Scheduler};
use crate::util::{Seq, Timestamp, mark};

pub(crate) enum Waiter {
    /// A caller of `reserve`, who is given a permit and woken.
    Caller {
        waker: Waker,
        location: &'static Location<'static>,
        options: TaskOptions,
        since: Timestamp,
    },
    /// A submitted task, which is admitted without waking its submitter, or refused at `until`.
    Task { task: TaskRef, until: Timestamp },
}

impl Waiter {
    pub(crate) fn task(&self) -> Option<&TaskRef> {
        match self {
            Waiter::Caller { .. } => None,
            Waiter::Task { task, .. } => Some(task),
        }
    }

    pub(crate) fn since(&self) -> Timestamp {
        match self {
            Waiter::Caller { since, .. } => *since,
            Waiter::Task { task, .. } => task.header().ready_at(),
        }
    }

    /// Whether a waiter that has failed was given up by its caller, and did not just meet a limit.
    pub(crate) fn has_caller_left(&self) -> bool {
        let task = self.task().map(|task| task.header());
        task.is_none_or(|task| task.is_aborted() && !task.flags.has(Flag::Forbidden))
    }

    pub(crate) fn options(&self) -> &TaskOptions {
        match self {
            Waiter::Caller { options, .. } => options,
            Waiter::Task { task, .. } => task.header().options(),
        }
    }
}

/// A caller's request for a permit.
pub(crate) struct PermitRequest {
    pub(crate) location: &'static Location<'static>,
    /// The options of the task that will use it.
    pub(crate) options: TaskOptions,
    /// A draining pool still lets a caller wait if its task follows up on accepted work.
    pub(crate) is_follow_up: bool,
    /// The caller's number among the waiters, if it has had to wait.
    pub(crate) waiting: Option<Seq>,
}

impl PermitRequest {
    #[track_caller]
    pub(crate) fn new(options: TaskOptions) -> PermitRequest {
        PermitRequest {
            location: Location::caller(),
            options,
            is_follow_up: false,
            waiting: None,
        }
    }
}

impl Scheduler {
    /// Whether there may be one more waiter. Clean-ups that the queue has no slot for count too.
    /// As with slots, a tenant must hold fewer places than are free.
    pub(crate) fn may_wait(&self, options: &TaskOptions) -> bool {
        let limits = self.limits();
        let past_bound = self.slots_taken().saturating_sub(limits.queue.capacity());
        let cleanups = self.cleanups - self.queue.overhang().cleanups;
        let taken = self.waiters.len() + past_bound.min(cleanups);
        taken + self.queue.waiters_of(options) < limits.max_waiters
    }

    pub(crate) fn add_waiter(&mut self, seq: Seq, waiter: Waiter) {
        if let Waiter::Task { until, .. } = waiter
            && until != Timestamp::NEVER
        {
            self.wait_limits.set(until, seq, seq, &mut self.actions);
        }
        self.queue.add_waiter(seq, waiter.options());
        self.waiters.insert(seq, waiter);
    }

    pub(crate) fn remove_waiter(&mut self, seq: Seq) -> Option<Waiter> {
        let waiter = self.waiters.remove(seq)?;
        if let Waiter::Task { until, .. } = waiter
            && until != Timestamp::NEVER
        {
            self.wait_limits.cancel(until, seq, &mut self.actions);
        }
        self.queue.remove_waiter(seq, waiter.options());
        Some(waiter)
    }

    /// Removes a waiter that was cancelled, or has waited for as long as it may.
    pub(crate) fn remove_failed_waiter(&mut self, seq: Seq) -> Option<Waiter> {
        self.queue.note_failed_waiter(seq, self.waiters.get(seq)?);
        self.stall_watch.on_give_up();
        self.remove_waiter(seq)
    }

    pub(crate) fn remove_waiting_task(&mut self, seq: Seq) -> Option<TaskRef> {
        self.remove_waiter(seq)?.task().cloned()
    }

    /// Gives free room to the waiters, in order (I6).
    #[inline]
    pub(crate) fn serve_waiters(&mut self) {
        // Every step ends here, and most have no waiter, so only this test is inlined.
        if !self.waiters.is_empty() {
            self.admit_waiters();
        }
    }

    fn admit_waiters(&mut self) {
        while let Some(seq) = self.next_waiter() {
            mark("waiter served");
            // A waiter gets its room before it stops waiting, so that it keeps its turn throughout.
            match self.waiters.get(seq).expect("the queue lists only waiters") {
                Waiter::Task { task, .. } => {
                    let task = Arc::clone(task);
                    // The task joins the back of the queue, unless its place depends on when it was submitted.
                    if task.header().options().serial_key().is_none()
                        && self.queue.order() != Order::Adaptive
                    {
                        self.assign_seq(&task);
                    }
                    self.place_and_start(task);
                }
                Waiter::Caller { options, .. } => self.grant_permit(&options.clone()),
            }
            if let Some(Waiter::Caller { waker, .. }) = self.remove_waiter(seq) {
                self.actions.push(Action::Wake(waker));
            }
        }
    }

    /// The waiter whose turn it is, if there is room for it.
    pub(crate) fn next_waiter(&mut self) -> Option<Seq> {
        let (seq, oldest) = self.waiters.oldest()?;
        // Due tasks are queued past the bound. If later ones took a waiter's room, a periodic job
        // that overruns would keep it out for ever.
        let later = self.queue.due_after_waiters(seq, oldest.options());
        let room = self.room(self.runnable().saturating_sub(later), self.permits);
        self.queue.next_waiter(room)
    }

    /// Asks for a permit, or asks again. A caller that has to wait gives up its `waker`.
    pub(crate) fn reserve(
        &mut self,
        request: &mut PermitRequest,
        waker: &mut Waker,
        now: Timestamp,
    ) -> Poll<Result<(), Rejected>> {
        let waiting = request.waiting.take();
        let is_new = waiting.is_none() && !request.is_follow_up;
        if !self.lifecycle.honours_waiters() || (is_new && !self.lifecycle.is_running()) {
            return Poll::Ready(Err(self.rejection(RejectReason::Shutdown)));
        }
        self.queue.set_time(now);
        let seq = match waiting {
            Some(seq) => seq,
            None if self.has_room(&request.options) => {
                self.grant_permit(&request.options);
                return Poll::Ready(Ok(()));
            }
            None if self.may_wait(&request.options) => {
                let caller = Waiter::Caller {
                    waker: Waker::noop().clone(),
                    location: request.location,
                    options: request.options.clone(),
                    since: now,
                };
                let seq = self.last_seq.advance();
                self.add_waiter(seq, caller);
                seq
            }
            None => {
                self.note_full();
                return Poll::Ready(Err(self.rejection(RejectReason::Full)));
            }
        };
        // Until they are all refused, a caller leaves the waiters only by getting a permit.
        let Some(Waiter::Caller { waker: stored, .. }) = self.waiters.get_mut(seq) else {
            return Poll::Ready(Ok(()));
        };
        mem::swap(stored, waker);
        request.waiting = Some(seq);
        Poll::Pending
    }

    /// Gives up a caller's place among the waiters, or the permit that it has become.
    pub(crate) fn unreserve(&mut self, request: &PermitRequest) -> Option<Waker> {
        if let Some(Waiter::Caller { waker, .. }) = self.remove_failed_waiter(request.waiting?) {
            return Some(waker);
        }
        self.release_permit(&request.options);
        None
    }

    fn grant_permit(&mut self, options: &TaskOptions) {
        self.permits += 1;
        self.service_permits += usize::from(options.settings().is_some_and(|set| set.is_service));
        self.queue.change_permits(options, |permits| permits + 1);
    }

    pub(crate) fn release_permit(&mut self, options: &TaskOptions) {
        // A shutdown that refuses the waiters has also voided every permit.
        if self.lifecycle.honours_waiters() {
            self.permits -= 1;
            self.service_permits -=
                usize::from(options.settings().is_some_and(|set| set.is_service));
            self.idle_permits = self.idle_permits.min(self.service_permits);
            self.queue.change_permits(options, |permits| permits - 1);
        }
    }
}
