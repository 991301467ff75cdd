//! Counts of submissions and outcomes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::error::JoinErrorKind;

const KINDS: usize = JoinErrorKind::ALL.len();

/// One thread's share of a pool's counts, on cache lines of its own.
///
/// A reader that sees an outcome also sees the submission before it, hence the orderings.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    submitted: AtomicU64,
    succeeded: AtomicU64,
    failed: [AtomicU64; KINDS],
    panicked_after_cancel: AtomicU64,
}

impl Counters {
    pub(crate) fn count_submission(&self) {
        self.submitted.fetch_add(1, Release);
    }

    pub(crate) fn count_outcome(&self, outcome: Result<(), JoinErrorKind>) {
        let counter = match outcome {
            Ok(()) => &self.succeeded,
            Err(kind) => &self.failed[kind as usize],
        };
        counter.fetch_add(1, Release);
    }

    /// Counts the panic of a task that had its outcome already.
    pub(crate) fn count_panic_after_cancel(&self) {
        self.panicked_after_cancel.fetch_add(1, Release);
    }

    pub(crate) fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }
}

/// The outcomes of several [`Counters`], summed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcomes {
    pub(crate) succeeded: u64,
    pub(crate) failed: [u64; KINDS],
    pub(crate) panicked_after_cancel: u64,
}

impl Outcomes {
    /// Every panic, whether or not it was its task's outcome.
    pub(crate) fn panics(&self) -> u64 {
        self.failed[JoinErrorKind::Panicked as usize] + self.panicked_after_cancel
    }

    pub(crate) fn add(&mut self, counters: &Counters) {
        self.succeeded += counters.succeeded.load(Acquire);
        self.panicked_after_cancel += counters.panicked_after_cancel.load(Acquire);
        for (sum, counter) in self.failed.iter_mut().zip(&counters.failed) {
            *sum += counter.load(Acquire);
        }
    }
}
