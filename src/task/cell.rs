//! The one allocation that holds a task's closure, and later its outcome.
//!
//! Every transition happens under the cell's lock, so exactly one of `run` and `abort` settles the
//! task (I1). Whatever a transition displaces is dropped after the lock is released.

use std::mem;
use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use super::context::Context;
use super::header::{Flag, Header};
use super::raw::{CancelOutcome, Control, Join, Ran, Raw, Remains, Site, TaskHook};
use super::token::{Callback, CancelToken, Signal};
use super::work::Task;
use crate::clock::Moment;
use crate::error::{Cause, JoinError, JoinErrorKind};
use crate::metrics::{Counters, TaskInfo};
use crate::sync::Mutex;
use crate::task_id::TaskId;
use crate::unwind::{self, Payload};

pub(crate) struct Cell<T: Task> {
    header: Header,
    slot: Mutex<Slot<T>>,
}

struct Slot<T: Task> {
    stage: Stage<T>,
    waker: Option<Waker>,
}

enum Stage<T: Task> {
    Unstarted(T, Context),
    Running(Vec<Arc<Callback>>),
    Ended(Result<T::Output, Payload>),
    /// Ended, and the outcome has been taken or dropped.
    Spent,
    Aborted(Cause),
}

impl<T: Task> Stage<T> {
    fn take_unstarted(&mut self, next: Stage<T>) -> Option<(T, Context)> {
        if !matches!(self, Stage::Unstarted(..)) {
            return None;
        }
        let Stage::Unstarted(task, context) = mem::replace(self, next) else {
            unreachable!()
        };
        Some((task, context))
    }

    fn take_ended(&mut self) -> Option<Result<T::Output, Payload>> {
        if !matches!(self, Stage::Ended(_)) {
            return None;
        }
        let Stage::Ended(result) = mem::replace(self, Stage::Spent) else {
            unreachable!()
        };
        Some(result)
    }
}

impl<T: Task> Cell<T> {
    pub(crate) fn new(header: Header, task: T) -> Arc<Cell<T>> {
        let stage = Stage::Unstarted(task, Context::default());
        Arc::new(Cell {
            header,
            slot: Mutex::new(Slot { stage, waker: None }),
        })
    }

    /// Settles a refused task and returns its closure, unless something ended it first.
    pub(crate) fn take_back(&self, cause: Cause) -> Option<T> {
        let kind = cause.kind();
        let (task, _context) = self
            .slot
            .lock()
            .stage
            .take_unstarted(Stage::Aborted(cause))?;
        self.count(&self.header.link.counters, Err(kind));
        Some(task)
    }

    fn count(&self, counters: &Counters, outcome: Result<(), JoinErrorKind>) {
        if self.header.is(Flag::Submitted) && !self.header.is(Flag::HandedBack) {
            counters.count_outcome(outcome);
        }
    }

    fn start(&self, site: Option<&Site<'_>>) -> Option<(T, Context)> {
        let mut slot = self.slot.lock();
        if site.is_some() && self.header.is(Flag::HandedBack) {
            return None;
        }
        let started = slot.stage.take_unstarted(Stage::Running(Vec::new()))?;
        if let Some(site) = site {
            self.header.set_started_at(site.now);
        }
        self.header.set(Flag::Started);
        Some(started)
    }

    /// Stores the body's result unless an abort came first, and returns the outcome that stands.
    fn settle(
        &self,
        result: Result<T::Output, Payload>,
        counters: &Counters,
    ) -> Result<(), JoinErrorKind> {
        let mut slot = self.slot.lock();
        if let Stage::Aborted(cause) = &slot.stage {
            let kind = cause.kind();
            drop(slot);
            self.drop_unwanted(result);
            return Err(kind);
        }
        let outcome = result
            .as_ref()
            .map(drop)
            .map_err(|_| JoinErrorKind::Panicked);
        self.count(counters, outcome);
        let running = mem::replace(&mut slot.stage, Stage::Ended(result));
        let unwanted = self
            .header
            .is(Flag::Detached)
            .then(|| slot.stage.take_ended())
            .flatten();
        drop(slot);
        unwind::dispose(running);
        if let Some(result) = unwanted {
            self.drop_unwanted(result);
        }
        outcome
    }

    fn drop_unwanted(&self, result: Result<T::Output, Payload>) {
        match result {
            Ok(value) => unwind::dispose(value),
            Err(payload) => {
                self.header
                    .log_panic(&payload, "a task that no one awaits panicked");
                unwind::discard(payload);
            }
        }
    }

    fn run_at(&self, task: T, token: &CancelToken, site: &Site<'_>) -> (Moment, Moment) {
        let mut began = site.now;
        if !site.before.is_empty() {
            call_hooks("a before_task hook", site.before, &self.header.info());
            began = site.clock.now();
        }
        let result = unwind::catch(|| task.run(token));
        let ended = site.clock.now();
        let outcome = self.settle(result, site.counters);
        if !site.after.is_empty() {
            let (run_time, outcome) = (Some(ended.since(began)), Some(outcome));
            let info = TaskInfo {
                run_time,
                outcome,
                ..self.header.info()
            };
            call_hooks("an after_task hook", site.after, &info);
        }
        (began, ended)
    }
}

fn call_hooks(what: &'static str, hooks: &[TaskHook], info: &TaskInfo) {
    for hook in hooks {
        unwind::contain(what, || hook(info));
    }
}

impl<T: Task> Signal for Cell<T> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn add_callback(&self, callback: &Arc<Callback>) -> bool {
        let mut slot = self.slot.lock();
        if let Stage::Running(callbacks) = &mut slot.stage {
            callbacks.push(Arc::clone(callback));
        }
        !matches!(slot.stage, Stage::Aborted(_))
    }

    fn remove_callback(&self, callback: &Arc<Callback>) {
        if let Stage::Running(callbacks) = &mut self.slot.lock().stage {
            callbacks.retain(|kept| !Arc::ptr_eq(kept, callback));
        }
    }
}

impl<T: Task> Raw for Cell<T> {
    fn prime(&self, captured: Context, ready_at: Moment) {
        self.header.set_ready_at(ready_at);
        let mut slot = self.slot.lock();
        if let Stage::Unstarted(_, context) = &mut slot.stage {
            *context = captured;
            self.header.link.counters.count_submission();
            self.header.set(Flag::Submitted);
        }
    }

    fn run(self: Arc<Self>, site: Option<&Site<'_>>) -> Option<Ran> {
        let (task, mut context) = self.start(site)?;
        let hold = context.take_hold();
        let token = &CancelToken {
            task: Arc::clone(&self) as Arc<dyn Signal>,
        };
        let (began, ended_at) = context.run(site.is_none_or(|site| site.nested), || match site {
            Some(site) => self.run_at(task, token, site),
            None => {
                let _ = self.settle(
                    unwind::catch(|| task.run(token)),
                    &self.header.link.counters,
                );
                (Moment::ZERO, Moment::ZERO)
            }
        });
        Some(Ran {
            queue_wait_nanos: self.header.started_at().nanos_since(self.header.ready_at()),
            run_nanos: ended_at.nanos_since(began),
            ended_at,
            _hold: hold,
        })
    }

    fn abort(&self, cause: Cause) -> (CancelOutcome, Remains) {
        let mut slot = self.slot.lock();
        if !matches!(slot.stage, Stage::Unstarted(..) | Stage::Running(_)) {
            // A value must not wait for a slow hook, but an earlier abort publishes for itself,
            // once it has dropped the captures (P4).
            let has_value = matches!(slot.stage, Stage::Ended(_));
            drop(slot);
            if has_value {
                self.publish();
            }
            return (CancelOutcome::AlreadyFinished, Remains::default());
        }
        self.count(&self.header.link.counters, Err(cause.kind()));
        let previous = mem::replace(&mut slot.stage, Stage::Aborted(cause));
        if let Stage::Running(_) = previous {
            // Before the signal, so that whoever sees the token finds the handle resolved.
            self.header.set(Flag::Published);
        }
        self.header.set(Flag::Aborted);
        drop(slot);
        match previous {
            Stage::Unstarted(task, context) => {
                let captures = Some((Box::new(task) as Box<dyn Send>, context));
                (
                    CancelOutcome::BeforeStart,
                    Remains {
                        captures,
                        callbacks: Vec::new(),
                    },
                )
            }
            Stage::Running(mut callbacks) => {
                callbacks
                    .extract_if(.., |callback| callback.only_wakes)
                    .for_each(Callback::call);
                self.publish();
                (
                    CancelOutcome::WhileRunning,
                    Remains {
                        captures: None,
                        callbacks,
                    },
                )
            }
            _ => unreachable!("checked under the lock"),
        }
    }

    fn bury(&self, remains: Remains) {
        remains.callbacks.into_iter().for_each(Callback::call);
        if let Some((captures, mut context)) = remains.captures {
            let _hold = context.take_hold();
            context.dispose(captures);
            self.publish();
        }
    }

    fn publish(&self) {
        let waker = {
            let mut slot = self.slot.lock();
            self.header.set(Flag::Published);
            slot.waker.take()
        };
        if let Some(waker) = waker {
            unwind::wake(waker);
        }
    }

    fn hand_back(&self) -> bool {
        let slot = self.slot.lock();
        matches!(slot.stage, Stage::Unstarted(..)) && {
            self.count(&self.header.link.counters, Err(JoinErrorKind::Shutdown));
            self.header.set(Flag::HandedBack)
        }
    }

    fn cause(&self) -> Option<Cause> {
        match &self.slot.lock().stage {
            Stage::Aborted(cause) => Some(cause.clone()),
            _ => None,
        }
    }
}

impl<T: Task> Control for Cell<T> {
    fn id(&self) -> TaskId {
        self.header.id
    }

    fn is_finished(&self) -> bool {
        self.header.is(Flag::Published)
    }

    fn cancel(&self, cause: Cause) -> CancelOutcome {
        if self.is_finished() {
            return CancelOutcome::AlreadyFinished;
        }
        let (outcome, remains) = self.abort(cause);
        if outcome != CancelOutcome::AlreadyFinished && self.header.is(Flag::Submitted) {
            self.header.link.host.withdraw(&self.header);
        }
        self.bury(remains);
        outcome
    }
}

impl<T: Task> Join<T::Output> for Cell<T> {
    fn poll_finished(&self, cx: &mut task::Context<'_>) -> Poll<()> {
        if self.is_finished() {
            return Poll::Ready(());
        }
        // Declared before the guard, so that wakers are cloned and dropped outside the lock.
        let mut waker = Some(cx.waker().clone());
        let mut slot = self.slot.lock();
        if self.is_finished() {
            return Poll::Ready(());
        }
        mem::swap(&mut slot.waker, &mut waker);
        Poll::Pending
    }

    fn take_outcome(&self) -> Result<T::Output, JoinError> {
        let first = self.header.set(Flag::Detached);
        assert!(first, "a task's handle was polled after it resolved");
        let id = self.header.id;
        match &mut self.slot.lock().stage {
            Stage::Aborted(cause) => Err(JoinError::ended(
                id,
                self.header.has_started(),
                cause.clone(),
            )),
            stage => stage
                .take_ended()
                .expect("a published task is settled")
                .map_err(|payload| JoinError::panicked(id, payload)),
        }
    }

    fn run_inline(&self) -> Option<Duration> {
        self.header.run_inline()
    }

    fn detach(&self) {
        if self.header.is(Flag::Detached) {
            return;
        }
        let mut slot = self.slot.lock();
        self.header.set(Flag::Detached);
        let (unwanted, _waker) = (slot.stage.take_ended(), slot.waker.take());
        drop(slot);
        if let Some(result) = unwanted {
            self.drop_unwanted(result);
        }
    }
}
