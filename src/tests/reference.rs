//! A pool as plain lists, with no threads: what the real one must settle into after each step.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use crate::{Growth, JoinErrorKind, Order, RejectionPolicy};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) core: usize,
    pub(super) max: usize,
    pub(super) capacity: usize,
    pub(super) max_waiters: usize,
    pub(super) growth: Growth,
    pub(super) order: Order,
    pub(super) policy: RejectionPolicy,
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

    pub(super) fn offer(&mut self, call: Call, priority: i32, timeout: Option<Duration>) {
        let priority = if self.settings.order == Order::Priority {
            priority
        } else {
            0
        };
        let (id, deadline) = (self.tasks.len(), timeout.map(|timeout| self.now + timeout));
        self.tasks.push(Task {
            status: Status::default(),
            priority,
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
        let target = if self.settings.growth == Growth::ThreadsFirst {
            max
        } else {
            core
        };
        self.threads += self.queue.len().min(target.saturating_sub(self.threads));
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
        while self.idle() > 0 && !self.queue.is_empty() {
            let first = (0..self.queue.len())
                .min_by_key(|at| Reverse(self.tasks[self.queue[*at]].priority));
            let id = self.queue.remove(first.unwrap());
            self.start(id);
        }
        if self.closed {
            self.threads = self.running.len();
        }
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
        let grow = self.threads < max && self.queue.len() >= queue_before_growing + self.idle();
        if self.threads < core.max(1) || grow {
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
