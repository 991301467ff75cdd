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

    pub(crate) fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }
}

/// The outcomes of several [`Counters`], summed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcomes {
    pub(crate) succeeded: u64,
    pub(crate) failed: [u64; KINDS],
}

impl Outcomes {
    pub(crate) fn add(&mut self, counters: &Counters) {
        self.succeeded += counters.succeeded.load(Acquire);
        for (sum, counter) in self.failed.iter_mut().zip(&counters.failed) {
            *sum += counter.load(Acquire);
        }
    }
}
