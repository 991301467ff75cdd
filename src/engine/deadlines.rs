//! Timeouts, and the timer thread's work for the pool.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, iter, mem};

use super::Engine;
use super::admission::Refusal;
use super::ledger::{Duties, Duty, Ledger};
use crate::clock::Moment;
use crate::error::{Cause, Rejected};
use crate::sync::Mutex;
use crate::task::{Header, TaskRef};
use crate::task_id::TaskId;
use crate::threads::Threads;
use crate::timer::{Chores, Staffing, Timer};
use crate::unwind;

type Key = (Moment, TaskId);

enum Alarm {
    TimeOut(TaskRef),
    Wake(Waker),
}

/// Has a lock of its own, so that timeouts do not lengthen the pool's critical section.
pub(super) struct Deadlines {
    alarms: Mutex<BTreeMap<Key, Alarm>>,
    pub(super) timer: Timer,
    pub(super) timer_thread: Arc<Threads>,
    pub(super) chores: Chores,
}

impl Deadlines {
    pub(super) fn new() -> Deadlines {
        Deadlines {
            alarms: Mutex::default(),
            timer: Timer::new(),
            timer_thread: Arc::default(),
            chores: Chores::default(),
        }
    }

    fn pop_due(&self, now: Moment) -> Option<Alarm> {
        Some(
            self.alarms
                .lock()
                .first_entry()
                .filter(|first| first.key().0 <= now)?
                .remove(),
        )
    }

    fn next(&self) -> Moment {
        self.alarms
            .lock()
            .first_key_value()
            .map_or(Moment::NEVER, |((at, _), _)| *at)
    }
}

impl Engine {
    /// Times `task` out at `at`. `Err` if there is no thread to keep the time.
    pub(crate) fn arm(&self, task: &TaskRef, at: Moment) -> Result<(), Rejected> {
        self.set_alarm((at, task.id()), Alarm::TimeOut(Arc::clone(task)))
    }

    /// Removes the timer of a task's own timeout or deadline.
    #[inline]
    pub(crate) fn disarm(&self, task: &Header) {
        if let Some(at) = task.expires_at() {
            self.clear_alarm((at, task.id));
        }
    }

    fn set_alarm(&self, key: Key, alarm: Alarm) -> Result<(), Rejected> {
        let mut alarms = self.deadlines.alarms.lock();
        let is_earliest = alarms
            .first_key_value()
            .is_none_or(|(first, _)| key <= *first);
        let _replaced = alarms.insert(key, alarm);
        drop(alarms);
        if !is_earliest {
            return Ok(());
        }
        self.watch(key.0).inspect_err(|rejected| {
            self.clear_alarm(key);
            let mut duties = Duties::default();
            self.abandon_timers(rejected, &mut duties);
            self.discharge(&mut duties);
        })
    }

    pub(crate) fn clear_alarm(&self, key: Key) {
        let mut alarms = self.deadlines.alarms.lock();
        let removed = alarms.remove(&key);
        let was_last = removed.is_some() && alarms.is_empty();
        drop(alarms);
        if was_last {
            self.unwatch();
        }
    }

    /// Makes sure that the timer fires by `at`. On `Err` the caller owes `abandon_timers`.
    pub(super) fn watch(&self, at: Moment) -> Result<(), Rejected> {
        let Deadlines {
            timer,
            timer_thread,
            ..
        } = &*self.deadlines;
        if timer.fire_by(at) == Staffing::Covered {
            return Ok(());
        }
        let keep = |engine: &Engine| {
            engine
                .deadlines
                .timer
                .keep(&engine.clock, |now| engine.fire(now))
        };
        self.start_service_thread(timer_thread, "timer", keep)
            .map_err(|error| {
                timer.abandon();
                let error = self.log_spawn_failure(error);
                self.ledger.lock().spawn_failed(&error)
            })
    }

    pub(super) fn unwatch(&self) {
        self.deadlines.timer.reconsider(self.clock.now());
    }

    /// With no timer thread, a refusal is the only way to keep anyone from waiting for ever.
    pub(super) fn abandon_timers(&self, rejected: &Rejected, duties: &mut Duties) {
        self.decide(duties, |ledger, duties| {
            ledger.refuse_timed(rejected, duties)
        });
        let alarms = mem::take(&mut *self.deadlines.alarms.lock());
        for alarm in alarms.into_values() {
            match alarm {
                Alarm::TimeOut(task) => drop(task.cancel(rejected.clone().into())),
                Alarm::Wake(waker) => duties.push(Duty::Wake(waker)),
            }
        }
    }

    /// The timer thread's round. Destructors, callbacks and hooks go to the helpers as chores.
    fn fire(&self, now: Moment) -> Moment {
        let chores = &self.deadlines.chores;
        let (expired, next_in_ledger) =
            self.transact_on_timer(|ledger, duties| ledger.tick(now, duties));
        for (task, rejected) in expired {
            let engine = self.arc();
            chores.add(Box::new(move || engine.refuse(Refusal { task, rejected })));
        }
        iter::from_fn(|| self.deadlines.pop_due(now)).for_each(|alarm| self.ring(alarm));

        let supervision = chores.supervise(self.clock.now());
        let help = |engine: &Engine| engine.deadlines.chores.help(&engine.clock);
        if supervision.start_helper
            && let Err(error) = self.start_service_thread(&self.threads, "helper", help)
        {
            self.log_spawn_failure(error);
            chores.stand_in();
        }
        next_in_ledger
            .min(self.deadlines.next())
            .min(supervision.next_check)
    }

    /// A step can start a worker, and a thread factory is user code.
    fn transact_on_timer<R>(&self, step: impl FnOnce(&mut Ledger, &mut Duties) -> R) -> R {
        let mut duties = Duties::default();
        let result = self.decide(&mut duties, step);
        if self.hooks.thread_factory.is_some() && duties.start_a_worker() {
            let engine = self.arc();
            self.deadlines
                .chores
                .add(Box::new(move || engine.discharge(&mut duties)));
        } else {
            self.discharge(&mut duties);
        }
        result
    }

    fn ring(&self, alarm: Alarm) {
        match alarm {
            Alarm::Wake(waker) => unwind::wake(waker),
            Alarm::TimeOut(task) => {
                let (_, remains) = task.abort(Cause::TIMED_OUT);
                if !remains.is_empty() {
                    self.transact_on_timer(|ledger, duties| ledger.remove(task.header(), duties));
                    self.deadlines
                        .chores
                        .add(Box::new(move || task.bury(remains)));
                }
            }
        }
    }
}

/// A timeout for the pool's own futures. It runs on real time and needs no runtime (P8, P9).
pub(crate) struct Sleep {
    engine: Arc<Engine>,
    key: Key,
    armed: bool,
}

impl Sleep {
    pub(crate) fn new(engine: Arc<Engine>, duration: Duration) -> Sleep {
        let key = (engine.clock.now().plus(duration), TaskId::next());
        Sleep {
            engine,
            key,
            armed: false,
        }
    }

    pub(crate) fn is_elapsed(&self) -> bool {
        self.key.0 <= self.engine.clock.now()
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_elapsed() {
            return Poll::Ready(());
        }
        if self.key.0 != Moment::NEVER {
            self.armed = true;
            if self
                .engine
                .set_alarm(self.key, Alarm::Wake(cx.waker().clone()))
                .is_err()
            {
                // With no timer thread, being polled again is the only way to see the time pass.
                cx.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if self.armed {
            self.engine.clear_alarm(self.key);
        }
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sleep")
            .field(&self.key.0.timeout_from(self.engine.clock.now()))
            .finish()
    }
}
