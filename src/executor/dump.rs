//! Takes a dump, and logs one when the pool has stalled.

use std::cmp::Reverse;
use std::time::Duration;

use indexmap::IndexMap;

use super::Executor;
use super::threads::DeferredCall;
use crate::metrics::{Dump, Metrics, WaitingTasks};
use crate::scheduler::{Cursor, Scheduler, StallEvent, Waiting};
use crate::util::Timestamp;

impl Executor {
    pub(crate) fn dump(&self) -> Dump {
        let gauges = self.gauges();
        let now = self.clock.now();
        Dump {
            pool: self.name.clone(),
            state: self.state(),
            threads: gauges.threads,
            max_threads: gauges.max_threads,
            running: self.registry.running_tasks(now),
            waiting: self.waiting_tasks(now),
        }
    }

    /// Only those metrics that are quick to read: the counts of threads and of waiting tasks.
    pub(crate) fn gauges(&self) -> Metrics {
        let mut gauges = Metrics::default();
        let now = self.clock.now();
        self.lock
            .read(|scheduler| scheduler.write_gauges(now, &mut gauges));
        gauges
    }

    /// Reads a page at a time, and counts it without the lock, so that tasks go on meanwhile.
    fn waiting_tasks(&self, now: Timestamp) -> Vec<WaitingTasks> {
        let mut groups = IndexMap::new();
        let mut page = Vec::new();
        let mut next = Some(Cursor::START);
        // Submitters may be quicker than this loop, which must end all the same.
        let mut unread = self.lock.read(Scheduler::outstanding);
        while let Some(cursor) = next.filter(|_| unread > 0) {
            next = self
                .lock
                .read(|scheduler| scheduler.list_waiting(cursor, &mut page));
            unread = unread.saturating_sub(page.len());
            for waiting in page.drain(..) {
                let (location, options, since) = match &waiting {
                    Waiting::Task(task) => {
                        let task = task.header();
                        (task.location, task.options(), task.ready_at())
                    }
                    Waiting::Caller {
                        location,
                        options,
                        since,
                    } => (*location, options, *since),
                };
                let name = options.settings().and_then(|set| set.name.clone());
                let (count, oldest) = groups.entry((location, name)).or_insert((0, now));
                *count += 1;
                *oldest = since.min(*oldest);
            }
        }
        let describe = |((location, name), (count, oldest))| WaitingTasks {
            location,
            name,
            count,
            longest_wait: now.since(oldest),
        };
        let mut groups = Vec::from_iter(groups.into_iter().map(describe));
        groups.extend(self.waiting_in_listeners(now));
        groups.sort_by_key(|group| Reverse((group.count, group.longest_wait)));
        groups
    }

    /// Has the pool watch for a stall, because work is waiting in a listener.
    pub(crate) fn note_backlog(&self) {
        if self.config.warn_when_stalled != Duration::MAX {
            self.step(Scheduler::watch_for_stall);
        }
    }

    /// Adds a call that logs a stall or its end, if either is due. Returns when to call this again.
    pub(super) fn watch_for_stall(
        &self,
        now: Timestamp,
        calls: &mut Vec<DeferredCall>,
    ) -> Timestamp {
        let due = self.lock.read(Scheduler::next_stall_look);
        if now < due {
            return due;
        }
        let starts = self.registry.starts();
        let has_other_backlog = !self.waiting_in_listeners(now).is_empty();
        let (event, next) = self.step(|scheduler| {
            let event = scheduler.look_for_stall(now, starts, has_other_backlog);
            (event, scheduler.next_stall_look())
        });
        if let Some(event) = event {
            let pool = self.arc();
            calls.push(DeferredCall::new(true, move || match event {
                StallEvent::Stalled(time) => pool.events.stalled(time, &pool.dump()),
                StallEvent::MovingAgain(time) => pool.events.moving_again(time),
            }));
        }
        next
    }
}
