//! Submits a batch one task at a time, as there is room and until its time is up.

use std::collections::VecDeque;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::budget::budgeted;
use crate::clock::Moment;
use crate::engine::{Entry, Refusal, Sleep, Turn};
use crate::error::{Cause, RejectReason};
use crate::pool::Pool;
use crate::submit::TaskBuilder;
use crate::task::{self, JoinHandle, Task, TaskRef};

pub(super) struct Feeder<T> {
    /// The tasks that the pool has yet to take, in input order.
    unfed: VecDeque<(TaskRef, JoinHandle<T>)>,
    /// Set while the first of them is launched and waiting for room.
    turn: Option<Turn>,
    /// When the first poll was, and its context.
    origin: Option<(Moment, task::Context)>,
    /// Each task has this too, so that it holds between polls.
    timeout: Option<Duration>,
    sleep: Option<Sleep>,
    ended: bool,
    pool: Pool,
}

impl<T> Feeder<T> {
    #[track_caller]
    pub(super) fn new<K: Task<Output = T>>(
        pool: &Pool,
        tasks: impl IntoIterator<Item = K>,
        timeout: Option<Duration>,
    ) -> Self {
        let location = Location::caller();
        let prepare = |task| {
            let task = TaskBuilder::new(pool, task, location);
            timeout.into_iter().fold(task, TaskBuilder::timeout).split()
        };
        let unfed = tasks.into_iter().map(prepare).collect();
        Feeder {
            unfed,
            turn: None,
            origin: None,
            timeout,
            sleep: None,
            ended: false,
            pool: pool.clone(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.unfed.len()
    }

    /// Ready once, when the time is up. The first call starts the clock and takes the context.
    pub(super) fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.origin.is_none() {
            let engine = self.pool.engine();
            self.sleep = self
                .timeout
                .map(|timeout| Sleep::new(Arc::clone(engine), timeout));
            self.origin = Some((engine.clock.now(), engine.capture()));
        }
        let Some(sleep) = &mut self.sleep else {
            return Poll::Pending;
        };
        ready!(sleep.poll(cx));
        self.sleep = None;
        Poll::Ready(())
    }

    /// Submits the next task and gives up its handle. After `end_all` it only does the latter.
    pub(super) fn poll_feed(&mut self, cx: &mut Context<'_>) -> Poll<Option<JoinHandle<T>>> {
        budgeted(cx, |cx| self.poll_feed_unbudgeted(cx))
    }

    fn poll_feed_unbudgeted(&mut self, cx: &mut Context<'_>) -> Poll<Option<JoinHandle<T>>> {
        let Some((task, _)) = self.unfed.front() else {
            return Poll::Ready(None);
        };
        if self.sleep.as_ref().is_some_and(Sleep::is_elapsed) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if !self.ended
            && let Err(refusal) = ready!(self.poll_submit(Arc::clone(task), cx))
        {
            self.pool.engine().refuse(refusal);
        }
        Poll::Ready(self.unfed.pop_front().map(|(_, handle)| handle))
    }

    fn poll_submit(&mut self, task: TaskRef, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let engine = self.pool.engine();
        let (turn, task) = match &mut self.turn {
            Some(turn) => (turn, task),
            None => {
                let (start, context) = self.origin.as_ref().expect("`poll_timeout` comes first");
                let task = engine.launch_with(task, context.duplicate(), *start)?;
                match engine.admit(task, Entry::Refuse) {
                    Err(Refusal { task, rejected }) if rejected.reason() == RejectReason::Full => {
                        (self.turn.insert(Turn::new(Arc::clone(engine))), task)
                    }
                    admitted => return Poll::Ready(admitted),
                }
            }
        };
        let granted = ready!(turn.poll(cx));
        self.turn = None;
        Poll::Ready(match granted {
            Ok(()) => engine.admit(task, Entry::Permit),
            Err(rejected) => Err(Refusal { task, rejected }),
        })
    }

    /// Ends the tasks that the pool has yet to take.
    pub(super) fn end_all(&mut self, cause: &Cause) {
        (self.turn, self.ended) = (None, true);
        JoinHandle::end_all(self.unfed.iter().map(|(_, handle)| handle), cause);
    }
}

impl<T> Drop for Feeder<T> {
    fn drop(&mut self) {
        self.end_all(&Cause::CANCELLED);
    }
}
