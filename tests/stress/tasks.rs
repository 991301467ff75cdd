//! A task that does something at random, and the check of its outcome.

use std::thread;

use coremax::{CancelToken, JoinError, JoinHandle, Pool, Task};
use fastrand::Rng;

use crate::support::{Counter, OnDrop};
use crate::{Books, brief, panic_quietly};

/// What can be seen of a task from outside.
#[derive(Clone, Default)]
pub struct Probe {
    pub runs: Counter,
    /// It has returned, or was dropped unstarted.
    pub ends: Counter,
}

pub struct Chaos {
    runs: Counter,
    rng: Rng,
    pool: Pool,
    capture: OnDrop,
    _end: OnDrop,
}

impl Chaos {
    pub fn new(pool: &Pool, rng: Rng, books: &Books) -> (Chaos, Probe) {
        let probe = Probe::default();
        let chaos = Chaos {
            runs: probe.runs.clone(),
            rng,
            pool: pool.clone(),
            capture: books.capture(),
            _end: probe.ends.drops(),
        };
        (chaos, probe)
    }
}

impl Task for Chaos {
    type Output = OnDrop;

    fn run(mut self, token: &CancelToken) -> OnDrop {
        self.runs.add();
        match self.rng.u8(..8) {
            0 => panic_quietly(),
            1 => _ = token.sleep(brief(&mut self.rng)),
            2 => drop((token.on_cancel(panic_quietly), thread::yield_now())),
            3 => _ = self.pool.try_submit(|| ()).map(JoinHandle::cancel_on_drop),
            4 => _ = self.pool.enqueue(|| ()),
            _ => {}
        }
        self.capture
    }
}

/// P1: the outcome agrees with how often the body ran.
pub fn verify(outcome: Result<OnDrop, JoinError>, runs: Counter, never_started: &mut Vec<Counter>) {
    match outcome {
        Err(error) if !error.started() => never_started.push(runs),
        Err(error) if !error.is_panic() => assert!(runs.get() <= 1),
        _ => assert_eq!(runs.get(), 1),
    }
}
