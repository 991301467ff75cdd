//! The worker loop, and the other ways in which a task gets run.

use std::cell::RefCell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Engine;
use super::desk::Desk;
use super::hooks::call_all;
use super::ledger::{Bell, Duties, Ledger, Step, Was};
use super::spin::Spinner;
use crate::clock::Moment;
use crate::config::State;
use crate::error::Cause;
use crate::line::Ticket;
use crate::sync::{Parker, thread_local};
use crate::task::{Header, Ran, Site, TaskRef};

thread_local! {
    /// The pool that this thread works for, and its desk there.
    #[allow(clippy::missing_const_for_thread_local, reason = "the model checkers' macros lack it")]
    static POST: RefCell<Option<(*const Engine, Arc<Desk>)>> = RefCell::new(None);
}

impl Engine {
    /// Runs `body` as the whole life of one of the pool's threads, between the thread hooks.
    pub(super) fn live(&self, name: &str, body: impl FnOnce()) {
        self.emit(|pool| tracing::debug!(pool, thread = name, "thread started"));
        call_all("an on_thread_start hook", &self.hooks.on_thread_start);
        body();
        call_all("an on_thread_stop hook", &self.hooks.on_thread_stop);
        self.emit(|pool| tracing::debug!(pool, thread = name, "thread stopped"));
    }

    /// [`live`](Self::live), as the worker at `desk`, which is taken away after `body`.
    pub(super) fn live_at(&self, key: usize, desk: &Arc<Desk>, body: impl FnOnce()) {
        POST.with(|post| post.replace(Some((ptr::from_ref(self), Arc::clone(desk)))));
        self.live(&desk.name, || {
            body();
            POST.with(RefCell::take);
            self.roster.remove(key);
        });
    }

    pub(super) fn current_desk(&self) -> Option<Arc<Desk>> {
        let own = |post: &RefCell<_>| match &*post.borrow() {
            Some((engine, desk)) if ptr::eq(*engine, self) => Some(Arc::clone(desk)),
            _ => None,
        };
        POST.try_with(own).ok().flatten()
    }

    pub(super) fn work(&self, desk: &Desk, first: Option<Ticket>) {
        let parker = Parker::new();
        let mut spinner = Spinner::default();
        let mut idle_since = self.clock.now();
        let (mut was, mut ran) = (Was::Starting(first), None);
        loop {
            let finished = matches!(was, Was::Running).then(|| ran.take());
            let step = self.turn_over(desk, finished, |ledger, duties| {
                ledger.look(was, || Bell::Thread(parker.unparker()), duties)
            });
            was = match step {
                Step::Run(task) => {
                    let now = self.clock.now();
                    let gap = now.since(idle_since);
                    ran = self.run(task, desk, now, false);
                    idle_since = ran.as_ref().map_or(now, |ran| ran.ended_at);
                    spinner.after_task(gap, idle_since);
                    Was::Running
                }
                Step::Search => Was::Searching {
                    gave_up: !spinner.search(&self.clock, || self.has_work.load(Relaxed)),
                },
                Step::Sleep { bed, keep_alive } => {
                    let until = keep_alive.map_or(Moment::NEVER, |limit| idle_since.plus(limit));
                    let now = self.clock.now();
                    if now < until {
                        parker.park(until.timeout_from(now));
                    }
                    let now = self.clock.now();
                    spinner.after_sleep(now);
                    Was::Asleep {
                        bed,
                        idle_for: now.since(idle_since),
                    }
                }
                Step::Leave => return,
            };
        }
    }

    /// Clears the `finished` task off the desk, takes a step, and puts any new task on the desk.
    ///
    /// The desk stays locked across the step, so `shutdown_now` finds a taken task there (I2). The
    /// finished task is published after the step has counted the worker as free (P5), and any
    /// successor is woken before the new task can block (I4).
    #[inline]
    pub(super) fn turn_over(
        &self,
        desk: &Desk,
        finished: Option<Option<Ran>>,
        step: impl FnOnce(&mut Ledger, &mut Duties) -> Step,
    ) -> Step {
        let mut duties = Duties::default();
        let mut log = desk.log.lock();
        let done = finished.as_ref().and_then(|ran| {
            log.record(ran.as_ref());
            log.tasks.pop()
        });
        let step = self.decide(&mut duties, step);
        if let Step::Run(task) = &step {
            log.tasks.push(Arc::clone(task));
        }
        drop(log);
        if let (Some(task), Some(Some(_))) = (&done, &finished) {
            task.publish();
        }
        self.discharge(&mut duties);
        step
    }

    /// Runs a task that is on `desk`. `None` if it was ended before it could start.
    #[inline]
    pub(super) fn run(&self, task: TaskRef, desk: &Desk, now: Moment, nested: bool) -> Option<Ran> {
        let (before, after) = (&self.hooks.before_task, &self.hooks.after_task);
        let site = Site {
            clock: &self.clock,
            now,
            counters: &desk.counters,
            before,
            after,
            nested,
        };
        match task.header().expires_at() {
            None => task.run(Some(&site)),
            // The timer may be running late, but an expired task must not start.
            Some(at) if at <= now => {
                self.fail(&task, Cause::TIMED_OUT);
                None
            }
            Some(_) => {
                let ran = Arc::clone(&task).run(Some(&site));
                self.disarm(task.header());
                ran
            }
        }
    }

    /// Runs `task` here if this is a worker and the ledger still holds it. If it is not yet due,
    /// says when to ask again.
    pub(super) fn help_with(&self, task: &Header) -> Option<Duration> {
        let desk = self.current_desk()?;
        let now = self.clock.now();
        if task.ready_at() > now {
            return task.ready_at().timeout_from(now);
        }
        let take = |ledger: &mut Ledger, duties: &mut Duties| {
            ledger.remove(task, duties).map_or(Step::Leave, Step::Run)
        };
        if let Step::Run(task) = self.turn_over(&desk, None, take) {
            self.run_and_clear(task, &desk, true);
        }
        None
    }

    /// Runs a task that the rejection policy has given to this thread.
    pub(super) fn run_outside(&self, task: TaskRef, nested: bool) {
        let desk = &self.roster.guest_desk;
        desk.log.lock().tasks.push(Arc::clone(&task));
        // `shutdown_now` sets the state before it visits the desks, so one of us sees the other.
        if self.state() >= State::Stop {
            self.fail(&task, Cause::SHUTDOWN);
        }
        self.run_and_clear(task, desk, nested);
    }

    /// Runs a task that is on `desk` and that no worker is counted as busy for.
    fn run_and_clear(&self, task: TaskRef, desk: &Desk, nested: bool) {
        let ran = self.run(Arc::clone(&task), desk, self.clock.now(), nested);
        let mut log = desk.log.lock();
        log.record(ran.as_ref());
        if let Some(index) = log
            .tasks
            .iter()
            .rposition(|other| Arc::ptr_eq(other, &task))
        {
            log.tasks.remove(index);
        }
        drop(log);
        if ran.is_some() {
            task.publish();
        }
    }
}
