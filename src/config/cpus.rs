//! The number of CPUs.

use std::num::NonZero;

/// How many CPUs the thread that builds a pool may use. Each pool asks again, since an earlier one may
/// have been built on a pinned thread, or under another quota.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpus(pub(crate) usize);

impl Cpus {
    pub(crate) fn available() -> Cpus {
        Cpus(std::thread::available_parallelism().map_or(1, NonZero::get))
    }
}
