//! Plays the workers and the clock for a [`Scheduler`]. A task only takes simulated time.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, Limits};
use crate::raw_task::{Flag, OnShutdown, TaskKind, TaskRef};
use crate::scheduler::{
    Action, Actions, AdmitResult, External, OnFull, Scheduler, When, WorkerCommand, WorkerEvent,
};
use crate::util::{Seq, TaskId, Timestamp};
use crate::{Key, Order, Pool, Queue, TaskOptions, TenantLimits};

pub(super) const WAIT: OnFull = OnFull::WaitUntil(Timestamp::NEVER);

pub(super) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(super) fn tenant(key: impl Into<Key>) -> TaskOptions {
    TaskOptions::new().tenant(key)
}

pub(super) fn serial(key: impl Into<Key>) -> TaskOptions {
    TaskOptions::new().serial(key)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Stored,
    Running(Runner),
    Finished,
    /// It was refused, cancelled, evicted or handed back.
    Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Runner {
    Worker,
    External(External),
    /// The thread of a task that has joined it.
    Joiner,
}

pub(super) struct Job {
    pub(super) task: TaskRef,
    pub(super) length: Duration,
    pub(super) stage: Stage,
}

impl Job {
    pub(super) fn options(&self) -> &TaskOptions {
        self.task.header().options()
    }

    pub(super) fn ready_at(&self) -> Timestamp {
        self.task.header().ready_at()
    }

    pub(super) fn started_at(&self) -> Timestamp {
        self.task.header().started_at()
    }

    pub(super) fn ends_at(&self) -> Timestamp {
        self.started_at().plus(self.length)
    }
}

/// A job is named by its index in `jobs`.
pub(super) struct Sim {
    pub(super) scheduler: Scheduler,
    pub(super) now: Timestamp,
    pub(super) jobs: Vec<Job>,
    pub(super) running: Vec<usize>,
    /// The jobs that have started, in order.
    pub(super) started: Vec<usize>,
    /// What the workers that are neither parked nor busy will report next.
    pub(super) pending: VecDeque<WorkerEvent>,
    /// How often a worker has been started or woken.
    pub(super) wakes: usize,
    parked: Vec<Seq>,
    indices: HashMap<TaskId, usize>,
    /// It only allocates the tasks.
    pool: Pool,
}

impl Sim {
    pub(super) fn fixed(threads: usize, queue: Queue, order: Order) -> Sim {
        let limits = Limits {
            core: threads,
            max: threads,
            queue,
            ..Limits::new(1)
        };
        Sim::new(limits, order, false)
    }

    pub(super) fn new(limits: Limits, order: Order, drain_on_shutdown: bool) -> Sim {
        let config = Config {
            order,
            drain_on_shutdown,
            ..Config::new(crate::config::Cpus(2))
        };
        Sim {
            scheduler: Scheduler::new("sim".into(), limits, &config, false),
            now: Timestamp::ZERO,
            jobs: Vec::new(),
            running: Vec::new(),
            started: Vec::new(),
            pending: VecDeque::new(),
            wakes: 0,
            parked: Vec::new(),
            indices: HashMap::new(),
            pool: Pool::single(),
        }
    }

    /// Takes one step, and applies its actions.
    pub(super) fn step<R>(&mut self, f: impl FnOnce(&mut Scheduler, Timestamp) -> R) -> R {
        let (result, out) = self.step_only(f);
        self.apply(out);
        result
    }

    fn step_only<R>(&mut self, f: impl FnOnce(&mut Scheduler, Timestamp) -> R) -> (R, Actions) {
        let mut out = Actions::default();
        let result = f(&mut self.scheduler, self.now);
        self.scheduler.rebalance(&mut out);
        (result, out)
    }

    fn apply(&mut self, out: Actions) {
        for action in out.list {
            match action {
                Action::Unpark(_) => {
                    let seq = self.parked.pop().expect("a parked worker");
                    self.wake(WorkerEvent::Woke(seq, Duration::ZERO));
                }
                Action::StartWorker(first) => self.wake(WorkerEvent::Started(first)),
                Action::Abort(task, _) => _ = self.drop_task(&task),
                _ => {}
            }
        }
    }

    fn wake(&mut self, event: WorkerEvent) {
        self.wakes += 1;
        self.pending.push_back(event);
    }

    pub(super) fn drop_task(&mut self, task: &TaskRef) -> usize {
        let job = self.indices[&task.header().id];
        assert_eq!(self.jobs[job].stage, Stage::Stored);
        self.jobs[job].stage = Stage::Dropped;
        job
    }

    pub(super) fn start(&mut self, task: &TaskRef, runner: Runner) {
        let (header, job) = (task.header(), self.indices[&task.header().id]);
        assert_eq!(self.jobs[job].stage, Stage::Stored);
        if header.flags.has(Flag::TooLate) {
            self.jobs[job].length = Duration::ZERO;
        }
        header.set_started(self.now);
        self.jobs[job].stage = Stage::Running(runner);
        self.running.push(job);
        self.started.push(job);
    }

    pub(super) fn set_tenant(&mut self, key: impl Into<Key>, limits: Option<TenantLimits>) {
        self.step(|scheduler, now| scheduler.set_tenant(&key.into(), limits, now));
    }

    /// Submits a job, but does not let the workers move yet.
    pub(super) fn admit(
        &mut self,
        options: TaskOptions,
        length: Duration,
        when: When,
        on_shutdown: OnShutdown,
    ) -> usize {
        let (kind, ready_at) = match when {
            When::At(due) => (TaskKind::Scheduled(on_shutdown), due),
            _ if on_shutdown == OnShutdown::Keep => (TaskKind::Enqueued, self.now),
            _ => (TaskKind::Awaited, self.now),
        };
        let task = self.pool.with(options).new_task(|| (), kind).0;
        task.header().set_ready(ready_at);
        let job = self.jobs.len();
        self.indices.insert(task.header().id, job);
        self.jobs.push(Job {
            task: Arc::clone(&task),
            length,
            stage: Stage::Stored,
        });
        match self.step(|scheduler, now| scheduler.admit(task, when, now)) {
            AdmitResult::Done => {}
            AdmitResult::StartWorker(first) => self.wake(WorkerEvent::Started(Some(first))),
            AdmitResult::RunExternal(task, kind) => self.start(&task, Runner::External(kind)),
            AdmitResult::Rejected(refused) => _ = self.drop_task(&refused.task),
        }
        job
    }

    pub(super) fn offer(&mut self, options: TaskOptions, length: Duration, full: OnFull) -> usize {
        let job = self.admit(options, length, When::Now(full), OnShutdown::RunIfDue);
        self.settle();
        job
    }

    /// Submits a job that waits for room if it must.
    pub(super) fn run(&mut self, options: TaskOptions, length: Duration) -> usize {
        self.offer(options, length, WAIT)
    }

    pub(super) fn cancel(&mut self, job: usize) {
        let task = Arc::clone(&self.jobs[job].task);
        self.drop_task(&task);
        self.step(|scheduler, _| scheduler.remove(task.header()));
    }

    /// Returns the jobs that are handed back.
    pub(super) fn stop(&mut self) -> Vec<usize> {
        let Some(tasks) = self.step(|scheduler, _| scheduler.stop()) else {
            return Vec::new();
        };
        self.step(|scheduler, _| scheduler.end_external(External::Caller));
        tasks.iter().map(|task| self.drop_task(task)).collect()
    }

    pub(super) fn refuse_thread(&mut self, first: Option<Seq>) {
        let error = Arc::new(io::Error::other("no threads"));
        if let Some(refused) = self.step(|scheduler, _| scheduler.undo_add_worker(first, &error)) {
            self.drop_task(&refused.task);
        }
    }

    pub(super) fn move_worker(&mut self, event: WorkerEvent) {
        self.obey(|scheduler, _| scheduler.next(event, || None));
    }

    fn obey(&mut self, step: impl FnOnce(&mut Scheduler, Timestamp) -> WorkerCommand) {
        // A worker that parks may be woken by the same step, so the command comes first.
        let (command, out) = self.step_only(step);
        match command {
            WorkerCommand::Run(task) => self.start(&task, Runner::Worker),
            WorkerCommand::Search => {
                self.pending
                    .push_back(WorkerEvent::Searched { gave_up: true });
            }
            WorkerCommand::Park(seq, _) => self.parked.push(seq),
            WorkerCommand::HandOver | WorkerCommand::Exit => {}
        }
        self.apply(out);
    }

    /// Lets the workers move until each is busy or parked.
    pub(super) fn settle(&mut self) {
        while let Some(event) = self.pending.pop_front() {
            self.move_worker(event);
        }
    }

    pub(super) fn finish(&mut self, job: usize) {
        let stage = std::mem::replace(&mut self.jobs[job].stage, Stage::Finished);
        let task = Arc::clone(&self.jobs[job].task);
        self.running.retain(|other| *other != job);
        self.obey(|scheduler, now| {
            scheduler.on_finish(task.header(), now);
            match stage {
                Stage::Running(Runner::Worker) => scheduler.next(
                    WorkerEvent::Finished(crate::scheduler::AfterTask::TakeOrSearch),
                    || None,
                ),
                _ => WorkerCommand::Exit,
            }
        });
        if let Stage::Running(Runner::External(kind)) = stage {
            self.step(|scheduler, _| scheduler.end_external(kind));
        }
    }

    /// Lets time pass. Each job ends after its length, and is then given to `on_finish`.
    pub(super) fn pass_with(&mut self, time: Duration, mut on_finish: impl FnMut(&mut Sim, usize)) {
        let until = self.now.plus(time);
        loop {
            let ends = self
                .running
                .iter()
                .map(|job| (self.jobs[*job].ends_at(), *job));
            let Some((at, job)) = ends.min().filter(|(at, _)| *at <= until) else {
                break;
            };
            self.now = at;
            self.finish(job);
            self.settle();
            on_finish(self, job);
        }
        self.now = until;
    }

    pub(super) fn pass(&mut self, time: Duration) {
        self.pass_with(time, |_, _| ());
    }
}
