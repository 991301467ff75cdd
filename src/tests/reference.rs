//! A pool as plain lists, with no threads: what the real one must settle into after each step.
//!
//! It knows serial keys and one tenant's cap, in a queue that is too large to fill. How tenants
//! share time and slots is tested on the scheduler.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use crate::{Growth, JoinErrorKind, RejectionPolicy};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) core: usize,
    pub(super) max: usize,
    pub(super) capacity: usize,
    pub(super) max_waiters: usize,
    pub(super) growth: Growth,
    pub(super) policy: RejectionPolicy,
    /// The cap of the tenant that every task belongs to, if they have one.
    pub(super) cap: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    Submit,
    Run,
    TryRun,
    WithPermit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Status {
    pub(super) started: bool,
    pub(super) outcome: Option<Result<(), JoinErrorKind>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct View {
    pub(super) tasks: Vec<Status>,
    pub(super) threads: usize,
    pub(super) active: usize,
    pub(super) overflow: usize,
    pub(super) queued: usize,
    pub(super) waiting: usize,
    pub(super) permits: usize,
}

struct Task {
    status: Status,
    priority: i32,
    key: Option<u8>,
    deadline: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Waiter {
    Caller,
    Task { id: usize, until: Option<Duration> },
}

pub(super) struct Reference {
    settings: Settings,
    pub(super) now: Duration,
    closed: bool,
    threads: usize,
    permits: usize,
    tasks: Vec<Task>,
    running: Vec<usize>,
    overflow: Vec<usize>,
    queue: Vec<usize>,
    waiters: VecDeque<Waiter>,
}

impl Reference {
    pub(super) fn new(settings: Settings) -> Reference {
        Reference {
            settings,
            now: Duration::ZERO,
            closed: false,
            threads: 0,
            permits: 0,
            tasks: Vec::new(),
            running: Vec::new(),
            overflow: Vec::new(),
            queue: Vec::new(),
            waiters: VecDeque::new(),
        }
    }

    pub(super) fn view(&self) -> View {
        View {
            tasks: self.tasks.iter().map(|task| task.status).collect(),
            threads: self.threads,
            active: self.running.len(),
            overflow: self.overflow.len(),
            queued: self.queue.len(),
            waiting: self.waiters.len(),
            permits: self.permits,
        }
    }

    pub(super) fn offer(
        &mut self,
        call: Call,
        priority: i32,
        key: Option<u8>,
        timeout: Option<Duration>,
    ) {
        let (id, deadline) = (self.tasks.len(), timeout.map(|timeout| self.now + timeout));
        self.tasks.push(Task {
            status: Status::default(),
            priority,
            key,
            deadline,
        });
        self.permits -= usize::from(matches!(call, Call::WithPermit));
        match (call, self.settings.policy) {
            _ if self.closed => self.end(id, JoinErrorKind::Shutdown),
            _ if matches!(call, Call::WithPermit) || self.has_room() => self.accept(id),
            (Call::Run, _) => self.wait(id, None),
            (Call::Submit, RejectionPolicy::Wait(patience)) => {
                self.wait(id, Some(self.now + patience))
            }
            (Call::Submit, RejectionPolicy::Discard) => self.end(id, JoinErrorKind::Discarded),
            (Call::Submit, RejectionPolicy::DiscardOldest) => {
                // The newcomer is last, so it loses only if it alone is the lowest.
                self.queue.push(id);
                let lowest = self.queue.iter().min_by_key(|id| self.tasks[**id].priority);
                self.end(*lowest.unwrap(), JoinErrorKind::Discarded);
            }
            (Call::Submit, RejectionPolicy::CallerRuns) => {
                self.tasks[id].status = Status {
                    started: true,
                    outcome: Some(Ok(())),
                };
            }
            (Call::Submit, RejectionPolicy::NewThread) => {
                self.tasks[id].status.started = true;
                self.overflow.push(id);
            }
            _ => self.end(id, JoinErrorKind::Rejected),
        }
    }

    pub(super) fn reserve(&mut self) {
        if !self.closed && self.has_room() {
            self.permits += 1;
        } else if !self.closed && self.waiters.len() < self.settings.max_waiters {
            self.waiters.push_back(Waiter::Caller);
        }
    }

    pub(super) fn drop_permit(&mut self) {
        self.permits -= 1;
    }

    pub(super) fn drop_first_caller(&mut self) {
        let first = self
            .waiters
            .iter()
            .position(|waiter| *waiter == Waiter::Caller);
        self.waiters.remove(first.unwrap());
    }

    pub(super) fn unfinished(&self) -> Vec<usize> {
        [&self.running[..], &self.overflow].concat()
    }

    pub(super) fn finish(&mut self, id: usize) {
        self.tasks[id].status.outcome.get_or_insert(Ok(()));
        self.running.retain(|other| *other != id);
        self.overflow.retain(|other| *other != id);
    }

    pub(super) fn end(&mut self, id: usize, kind: JoinErrorKind) {
        self.tasks[id].status.outcome.get_or_insert(Err(kind));
        self.queue.retain(|other| *other != id);
        self.waiters
            .retain(|waiter| !matches!(waiter, Waiter::Task { id: other, .. } if *other == id));
    }

    /// Moves to the next time at which anything expires, and says how far that is.
    pub(super) fn advance(&mut self) -> Duration {
        let pending = self
            .tasks
            .iter()
            .enumerate()
            .filter(|(_, task)| task.status.outcome.is_none());
        let timeouts =
            pending.filter_map(|(id, task)| Some((task.deadline?, id, JoinErrorKind::TimedOut)));
        let waits = self.waiters.iter().filter_map(|waiter| match *waiter {
            Waiter::Task { id, until } => Some((until?, id, JoinErrorKind::Rejected)),
            Waiter::Caller => None,
        });
        let expiries = Vec::from_iter(timeouts.chain(waits));
        let next = expiries
            .iter()
            .map(|(at, ..)| *at)
            .min()
            .unwrap_or(self.now);
        for (_, id, kind) in expiries.into_iter().filter(|(at, ..)| *at == next) {
            self.end(id, kind);
        }
        next - std::mem::replace(&mut self.now, next)
    }

    pub(super) fn resize(&mut self, core: usize, max: usize) {
        (self.settings.core, self.settings.max) = (core, max);
    }

    pub(super) fn set_cap(&mut self, cap: usize) {
        self.settings.cap = self.settings.cap.and(Some(cap));
    }

    pub(super) fn shut_down(&mut self) {
        self.closed = true;
        while let Some(waiter) = self.waiters.pop_front() {
            if let Waiter::Task { id, .. } = waiter {
                self.end(id, JoinErrorKind::Shutdown);
            }
        }
    }

    /// What follows any step: surplus workers leave, waiters get in, and idle workers take tasks.
    pub(super) fn settle(&mut self) {
        self.threads = self.threads.min(self.settings.max.max(self.running.len()));
        let target = match self.settings.growth {
            Growth::ThreadsFirst => self.settings.max,
            _ => self.settings.core,
        };
        let unserved = self.runnable().len().saturating_sub(self.idle());
        self.threads += unserved.min(target.saturating_sub(self.threads));
        while self.has_room() {
            let priority = |at: &usize| match self.waiters[*at] {
                Waiter::Caller => Reverse(0),
                Waiter::Task { id, .. } => Reverse(self.tasks[id].priority),
            };
            let first = (0..self.waiters.len()).min_by_key(priority);
            match first.and_then(|at| self.waiters.remove(at)) {
                Some(Waiter::Caller) => self.permits += 1,
                Some(Waiter::Task { id, .. }) => self.accept(id),
                None => break,
            }
        }
        for id in self.runnable().into_iter().take(self.idle()) {
            self.queue.retain(|other| *other != id);
            self.start(id);
        }
        if self.closed && self.queue.is_empty() {
            self.threads = self.running.len();
        }
    }

    /// The queued tasks that neither a key nor the cap holds back, in the order of their turns.
    fn runnable(&self) -> Vec<usize> {
        let mut ids = self.queue.clone();
        ids.retain(|id| self.has_key(*id));
        ids.sort_by_key(|id| Reverse(self.tasks[*id].priority));
        ids.truncate(self.starts_under_cap());
        ids
    }

    fn starts_under_cap(&self) -> usize {
        let cap = self.settings.cap.unwrap_or(usize::MAX);
        cap.saturating_sub(self.running.len())
    }

    /// Whether no earlier task of its serial key is left.
    fn has_key(&self, id: usize) -> bool {
        let key = self.tasks[id].key;
        let mut others = self.running.iter().chain(&self.queue);
        key.is_none() || !others.any(|other| *other < id && self.tasks[*other].key == key)
    }

    fn idle(&self) -> usize {
        self.threads - self.running.len()
    }

    fn has_room(&self) -> bool {
        let slots = (self.settings.capacity + self.idle()).saturating_sub(self.queue.len());
        slots + self.settings.max.saturating_sub(self.threads) > self.permits
    }

    fn accept(&mut self, id: usize) {
        let Settings {
            core,
            max,
            capacity,
            growth,
            ..
        } = self.settings;
        let queue_before_growing = if growth == Growth::QueueFirst {
            capacity
        } else {
            0
        };
        let runnable = self.runnable().len();
        let grow = self.threads < max && runnable >= queue_before_growing + self.idle();
        let may_start = self.has_key(id) && runnable < self.starts_under_cap();
        if may_start && (self.threads < core.max(1) || grow) {
            self.threads += 1;
            self.start(id);
        } else {
            self.queue.push(id);
        }
    }

    fn wait(&mut self, id: usize, until: Option<Duration>) {
        if self.waiters.len() < self.settings.max_waiters {
            self.waiters.push_back(Waiter::Task { id, until });
        } else {
            self.end(id, JoinErrorKind::Rejected);
        }
    }

    fn start(&mut self, id: usize) {
        self.tasks[id].status.started = true;
        self.running.push(id);
    }
}
