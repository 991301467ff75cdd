//! The threads that run tasks. This file has a worker's loop.

mod execute;
mod key_index;
mod nested;
mod registry;
pub(super) mod role;
mod slot;
mod spin;
mod start;
mod wake_batch;

use std::time::Duration;

pub(crate) use self::registry::WorkerRegistry;
pub(crate) use self::slot::WorkerSlot;
use self::spin::TaskSearch;
pub(crate) use self::spin::{Backoff, PoolLoad, Spinner};
pub(crate) use self::wake_batch::WakeBatch;
use super::Executor;
use crate::raw_task::Nesting;
use crate::scheduler::{AfterTask, Scheduler, WorkerCommand, WorkerEvent};
use crate::util::sync::Parker;
use crate::util::{Seq, Timestamp};

impl Executor {
    /// A worker's life: it tells the scheduler what it has just done, and does what it is told next.
    /// From the time that `leave_at` gives, it takes no further task.
    pub(crate) fn worker_loop(
        &self,
        slot: &WorkerSlot,
        first: WorkerEvent,
        leave_at: impl Fn() -> Timestamp,
    ) {
        let parker = Parker::new();
        let mut search = TaskSearch::default();
        let mut idle_since = self.clock.now();
        // Set if the worker could not hand over, to the tasks that it still has to run.
        let mut tasks_owed: Option<usize> = None;
        let mut event = first;
        let mut finished = None;
        loop {
            let command = self.next_task(slot, finished.take(), |scheduler| {
                scheduler.next(event, || Some(parker.unparker()))
            });
            event = match command {
                WorkerCommand::Run(task) => {
                    slot.do_chores();
                    let now = self.clock.now();
                    let idle_for = now.nanos_since(idle_since);
                    let done = finished.insert(self.run_task(task, slot, now, Nesting::Outermost));
                    idle_since = done.record.as_ref().map_or(now, |record| record.ended_at);
                    search.after_task(idle_for, idle_since);
                    tasks_owed = tasks_owed.map(|owed| owed.saturating_sub(1));
                    if tasks_owed.unwrap_or(0) == 0 && idle_since >= leave_at() {
                        WorkerEvent::Leaving
                    } else if search.is_planned(&self.spinner) {
                        WorkerEvent::Finished(AfterTask::TakeOrSearch)
                    } else {
                        WorkerEvent::Finished(AfterTask::TakeOrPark)
                    }
                }
                WorkerCommand::Search => {
                    let has_work = || self.lock.has_work();
                    let found = search.run(&self.spinner, &self.clock, has_work);
                    WorkerEvent::Searched { gave_up: !found }
                }
                WorkerCommand::Park(sleep_seq, _) if slot.has_chores() => {
                    // Chores are user code, which may be slow or use up a wake-up that is meant for us.
                    self.step(|scheduler| scheduler.stand_aside(sleep_seq));
                    slot.do_chores();
                    WorkerEvent::Started(None)
                }
                WorkerCommand::Park(sleep_seq, keep_alive) => {
                    let until = keep_alive.map_or(Timestamp::NEVER, |limit| idle_since.plus(limit));
                    let now = self.clock.now();
                    if now < until.min(leave_at()) {
                        parker.park(until.min(leave_at()).timeout_from(now));
                    }
                    let now = self.clock.now();
                    search.after_park(now);
                    let idle_for = if now < leave_at() {
                        now.since(idle_since)
                    } else {
                        Duration::MAX
                    };
                    WorkerEvent::Woke(sleep_seq, idle_for)
                }
                WorkerCommand::HandOver => match self.backend.start_worker(self, None) {
                    Ok(()) => return,
                    // The runtime is shutting down, and no one else will run the tasks that wait now.
                    Err(_) if tasks_owed.is_none() => {
                        tasks_owed = Some(self.lock.read(Scheduler::outstanding));
                        WorkerEvent::JobStarted(Seq::MAX)
                    }
                    // Later ones must not keep the runtime for ever.
                    Err(error) => {
                        return self.with_actions(|out| self.lose_worker(None, error, out));
                    }
                },
                WorkerCommand::Exit => return,
            };
        }
    }
}
