//! Workers that run as jobs on the threads of a work-stealing pool.
//!
//! The ledger counts, calls and dismisses them like any others. A call starts a job, and going to
//! sleep ends it.

use std::io;
use std::sync::mpsc;

use super::Engine;
use super::ledger::{Bell, Step, Was};
use super::spawn::dropped_unrun;
use crate::threads::ThreadMain;

pub(crate) trait JobRunner: Send + Sync {
    /// Runs `job` on one of the threads that were given to [`Engine::start_job_thread`].
    fn spawn(&self, job: Box<dyn FnOnce() + Send>);

    /// Lets those threads end.
    fn close(&self);
}

impl Engine {
    /// Starts a thread with the pool's name, factory, hooks and desk, which runs `main`. Returns a
    /// function that waits until it has begun, since one that is lost cannot be replaced later.
    pub(crate) fn start_job_thread(
        &self,
        main: ThreadMain,
    ) -> io::Result<impl FnOnce() -> io::Result<()> + use<>> {
        let (key, desk) = self.roster.add(self.next_thread_name());
        let name = desk.name.clone();
        let (begin, begun) = mpsc::channel();
        let body = move |engine: &Engine| {
            let _ = begin.send(());
            engine.live_at(key, &desk, main);
        };
        self.start_thread(name, body, |_, _| {})?;
        Ok(move || begun.recv().map_err(|_| dropped_unrun()))
    }

    pub(crate) fn run_on(&self, runner: Box<dyn JobRunner>) {
        if self.job_runner.set(runner).is_ok() {
            self.transact(|ledger, duties| ledger.hire_jobs(duties));
        }
    }

    pub(super) fn start_job(&self) {
        let engine = self.arc();
        let runner = self
            .job_runner
            .get()
            .expect("jobs are hired after their runner is set");
        runner.spawn(Box::new(move || engine.run_job()));
    }

    /// Runs one task at most. A job may be nested in a task that is waiting for its forks, and a
    /// loop here would keep that task waiting for as long as the queue has work.
    fn run_job(&self) {
        let desk = self.current_desk().expect("jobs run on the pool's threads");
        let nested = !desk.log.lock().tasks.is_empty();
        let step = self.turn_over(&desk, None, |ledger, duties| {
            ledger.look(Was::Searching { gave_up: true }, || Bell::Job, duties)
        });
        if let Step::Run(task) = step {
            let ran = self.run(task, &desk, self.clock.now(), nested);
            let _ = self.turn_over(&desk, Some(ran), |ledger, _| {
                ledger.end_job();
                Step::Leave
            });
        }
    }
}
