//! Threads that run user code for the timer, so that a slow callback delays no other deadline.

use std::collections::VecDeque;
use std::time::Duration;

use super::LINGER;
use crate::clock::{Clock, Moment};
use crate::line::{Line, Ticket};
use crate::sync::{Mutex, Parker, Unparker};
use crate::unwind;

/// How long waiting chores may see no progress before they get another thread. A flood of quick
/// chores then needs one thread, and a stuck one costs the next this much.
const STALL: Duration = Duration::from_millis(1);

/// Stuck callbacks must not use up the process's threads. The same as tokio's blocking limit.
const MAX_HELPERS: usize = 512;

pub(crate) type Chore = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Chores {
    board: Mutex<Board>,
}

#[derive(Default)]
struct Board {
    waiting: VecDeque<Chore>,
    helpers: usize,
    idle: Line<Unparker>,
    tickets: Ticket,
    stalls_at: Option<Moment>,
    dismissed: bool,
}

#[must_use]
pub(crate) struct Supervision {
    /// The caller owes a thread that calls [`Chores::help`], or a call of [`Chores::stand_in`].
    pub(crate) start_helper: bool,
    pub(crate) next_check: Moment,
}

impl Chores {
    pub(crate) fn add(&self, chore: Chore) {
        self.board.lock().waiting.push_back(chore);
    }

    /// Sees to it that waiting chores have a thread.
    pub(crate) fn supervise(&self, now: Moment) -> Supervision {
        let mut board = self.board.lock();
        if board.waiting.is_empty() {
            return Supervision {
                start_helper: false,
                next_check: Moment::NEVER,
            };
        }
        let next_check = now.plus(STALL);
        let idle = board.idle.pop_newest();
        let stalled = board.helpers == 0 || *board.stalls_at.get_or_insert(next_check) <= now;
        let start_helper = idle.is_none() && stalled && board.helpers < MAX_HELPERS;
        if start_helper {
            board.helpers += 1;
            board.stalls_at = Some(next_check);
        }
        drop(board);
        if let Some(helper) = idle {
            helper.unpark();
        }
        Supervision {
            start_helper,
            next_check,
        }
    }

    /// A helper thread's body.
    pub(crate) fn help(&self, clock: &Clock) {
        let parker = Parker::new();
        loop {
            self.work();
            let leave_at = clock.now().plus(LINGER);
            let mut board = self.board.lock();
            while board.waiting.is_empty() {
                let now = clock.now();
                if board.dismissed || leave_at <= now {
                    board.helpers -= 1;
                    return;
                }
                let ticket = board.tickets.issue();
                board.idle.push(ticket, parker.unparker());
                drop(board);
                parker.park(leave_at.timeout_from(now));
                board = self.board.lock();
                board.idle.remove(ticket);
            }
        }
    }

    /// Does the work of a helper that could not start. Late deadlines beat lost chores.
    pub(crate) fn stand_in(&self) {
        self.board.lock().helpers -= 1;
        self.work();
    }

    /// Has the helpers leave once the chores are done.
    pub(crate) fn dismiss(&self) {
        let idle = {
            let mut board = self.board.lock();
            board.dismissed = true;
            board.idle.drain()
        };
        idle.for_each(|helper| helper.unpark());
    }

    fn work(&self) {
        while let Some(chore) = self.take() {
            unwind::contain("a clean-up", chore);
        }
    }

    fn take(&self) -> Option<Chore> {
        let mut board = self.board.lock();
        board.stalls_at = None;
        board.waiting.pop_front()
    }
}
