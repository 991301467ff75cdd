//! Shutting down, and joining every thread.

use std::sync::{Arc, Weak};
use std::task::Waker;

use super::Engine;
use super::hooks::call_all;
use super::ledger::{Duties, Ledger, Outsider, rank};
use crate::error::Cause;
use crate::line::Ticket;
use crate::sync::ThreadBuilder;
use crate::task::{CancelOutcome, TaskRef, Unstarted};

/// What `stop` found.
#[derive(Default)]
pub(crate) struct Stopped {
    pub(crate) unstarted: Vec<Unstarted>,
    pub(crate) interrupted: usize,
}

impl Engine {
    pub(crate) fn shutdown(&self) {
        let now = self.clock.now();
        if self.transact(|ledger, duties| ledger.shut_down(now, duties)) {
            self.transact(|ledger, _| ledger.let_out(Outsider::Guest));
        }
    }

    pub(crate) fn stop(&self) -> Stopped {
        let mut stopped = Stopped::default();
        let mut duties = Duties::default();
        let Some((ready, delayed)) = self.decide(&mut duties, Ledger::stop) else {
            self.discharge(&mut duties);
            return stopped;
        };
        // A task that a worker has taken but not begun is handed back like any other.
        let mut ready: Vec<TaskRef> = self.roster.tasks().into_iter().chain(ready).collect();
        ready.sort_by_key(|task| rank(self.config.order, task.header()));

        let mut aborted = Vec::new();
        for task in ready.into_iter().chain(delayed) {
            if !task.header().is_periodic() && task.hand_back() {
                self.disarm(task.header());
                stopped.unstarted.push(Unstarted::new(task));
            } else {
                if let Some(job) = task.header().parent().and_then(Weak::upgrade) {
                    job.doom(Cause::SHUTDOWN);
                }
                let (outcome, remains) = task.abort(Cause::SHUTDOWN);
                stopped.interrupted += usize::from(outcome == CancelOutcome::WhileRunning);
                aborted.push((task, remains));
            }
        }
        // User code comes last, so that it holds up no task's signal.
        self.discharge(&mut duties);
        for (task, remains) in aborted {
            self.disarm(task.header());
            task.bury(remains);
        }
        self.transact(|ledger, _| ledger.let_out(Outsider::Guest));
        stopped
    }

    /// Takes the pool from `Tidying` to `Terminated`. No thread can join itself and no caller may
    /// be made to wait (P2), so unless there is nothing to join this takes one last thread.
    pub(super) fn terminate(&self) {
        #[cfg(feature = "rayon")]
        if let Some(runner) = self.job_runner.get() {
            runner.close();
        }
        self.deadlines.chores.dismiss();
        if !self.threads.is_empty() || !self.deadlines.timer_thread.is_empty() {
            let engine: Arc<Engine> = self.arc();
            let reaper = ThreadBuilder::new().name(format!("{}-reaper", self.name));
            match reaper.spawn(move || engine.reap()) {
                Ok(_) => return,
                Err(error) => drop(self.log_spawn_failure(error)),
            }
        }
        self.reap();
    }

    fn reap(&self) {
        self.threads.join_all();
        call_all("an on_terminated hook", &self.hooks.on_terminated);
        // Only now, because a timed wait for termination needs the timer to the last.
        self.deadlines.timer.dismiss();
        self.deadlines.timer_thread.join_all();
        // The timer's last round may have started a helper.
        self.threads.join_all();
        self.transact(|ledger, duties| ledger.terminate(duties));
    }

    /// Wakes `waker` at termination, until `unwatch_termination`. `None` if it has already come.
    pub(crate) fn watch_termination(&self, waker: Waker) -> Option<Ticket> {
        let watched = self.ledger.lock().watch(waker);
        watched.ok()
    }

    pub(crate) fn unwatch_termination(&self, ticket: Ticket) {
        let waker = self.ledger.lock().unwatch(ticket);
        drop(waker);
    }
}
