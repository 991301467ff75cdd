//! Notices that tasks wait and none starts, for `warn_when_stalled`.
//!
//! The watch begins with a backlog. The timer then looks now and then, so a task pays nothing for it.

use std::mem;
use std::time::Duration;

use super::{Action, Scheduler};
use crate::util::Timestamp;

/// The looks in one limit. A warning is late by at most two of them.
const LOOKS_PER_LIMIT: u32 = 20;

/// The shortest time between two looks, so that a tiny limit does not keep the timer thread busy.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// The longest, so that the timer thread soon leaves an idle pool however long the limit is.
const MAX_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct StallWatch {
    /// Whether a backlog is to begin the watch.
    awaits_backlog: bool,
    limit: Duration,
    /// `NEVER` unless the watch is on.
    next_look: Timestamp,
    /// The count of starts at the last look, and when a look first saw it.
    seen: Option<(u64, Timestamp)>,
    /// Whether a task or a caller has given up waiting since the last look.
    has_lost_one: bool,
    /// When a look last found that someone was held up, if no task has started since.
    held_up_at: Option<Timestamp>,
    has_warned: bool,
    /// The timer thread could not start for this backlog.
    has_failed: bool,
}

/// What a look has found. Each has the time for which no task has started.
pub(crate) enum StallEvent {
    Stalled(Duration),
    MovingAgain(Duration),
}

impl StallWatch {
    pub(super) fn new(limit: Duration) -> StallWatch {
        StallWatch {
            awaits_backlog: limit != Duration::MAX,
            limit,
            next_look: Timestamp::NEVER,
            seen: None,
            has_lost_one: false,
            held_up_at: None,
            has_warned: false,
            has_failed: false,
        }
    }

    fn look_again(&mut self, now: Timestamp) {
        let interval = (self.limit / LOOKS_PER_LIMIT).clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.awaits_backlog = false;
        self.next_look = now.plus(interval);
    }

    pub(super) fn on_give_up(&mut self) {
        self.has_lost_one = self.next_look != Timestamp::NEVER;
    }

    pub(super) fn on_timer_failure(&mut self) {
        if self.next_look != Timestamp::NEVER {
            self.next_look = Timestamp::NEVER;
            self.has_failed = true;
        }
    }
}

impl Scheduler {
    /// Lets the next backlog try again for a timer thread. A try for each task would flood the log.
    #[inline]
    pub(super) fn retry_stall_watch(&mut self) {
        if self.stall_watch.has_failed && !self.has_backlog(self.runnable()) {
            self.stall_watch = StallWatch::new(self.stall_watch.limit);
        }
    }

    #[inline]
    pub(super) fn watch_for_stall_if_needed(&mut self, runnable: usize) {
        if self.stall_watch.awaits_backlog && self.has_backlog(runnable) {
            self.watch_for_stall();
        }
    }

    #[cold]
    pub(crate) fn watch_for_stall(&mut self) {
        if self.stall_watch.awaits_backlog {
            self.stall_watch.look_again(self.queue.now());
            self.actions
                .push(Action::ArmTimer(self.stall_watch.next_look));
        }
    }

    #[inline]
    fn has_backlog(&self, runnable: usize) -> bool {
        runnable > self.workers.idle_threads() || self.queue.held() > 0 || !self.waiters.is_empty()
    }

    /// When to call [`look_for_stall`](Self::look_for_stall), or `NEVER`.
    pub(crate) fn next_stall_look(&self) -> Timestamp {
        self.stall_watch.next_look
    }

    /// `starts` is how many tasks the workers have started so far. Work may also wait outside the
    /// scheduler, as a batcher's items do.
    pub(crate) fn look_for_stall(
        &mut self,
        now: Timestamp,
        starts: u64,
        has_other_backlog: bool,
    ) -> Option<StallEvent> {
        let has_backlog = has_other_backlog || self.has_backlog(self.runnable());
        let is_idle = self.outstanding() == 0;
        let watch = &mut self.stall_watch;
        let (seen_starts, since) = *watch.seen.get_or_insert((starts, now));
        let is_held_up = mem::take(&mut watch.has_lost_one) || has_backlog;
        let mut event = None;
        if starts != seen_starts || is_idle {
            if mem::take(&mut watch.has_warned) {
                event = Some(StallEvent::MovingAgain(now.since(since)));
            }
            watch.seen = Some((starts, now));
            watch.held_up_at = None;
        } else if is_held_up {
            watch.held_up_at = Some(now);
            if !watch.has_warned && now.since(since) >= watch.limit {
                watch.has_warned = true;
                event = Some(StallEvent::Stalled(now.since(since)));
            }
        }
        // The watch outlasts the callers who give up, or short timeouts would hide a stall.
        let expects_more = (watch.held_up_at).is_some_and(|at| now.since(at) < watch.limit);
        if has_backlog || expects_more || watch.has_warned {
            watch.look_again(now);
        } else {
            *watch = StallWatch::new(watch.limit);
        }
        event
    }
}
