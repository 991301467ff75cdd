//! Task identity.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Ids that a thread claims at once, which keeps the shared counter off the submit path.
const BLOCK: u64 = 1024;

/// Identifies a task within the process. Ids say nothing about the order of submission.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let handle = pool.enqueue(|| ());
/// println!("submitted task {}", handle.id());
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(u64);

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl TaskId {
    #[inline]
    pub(crate) fn next() -> TaskId {
        static CLAIMED: AtomicU64 = AtomicU64::new(0);
        thread_local!(static LAST: Cell<u64> = const { Cell::new(0) });

        let mut last = LAST.get();
        if last.is_multiple_of(BLOCK) {
            last = CLAIMED.fetch_add(BLOCK, Relaxed);
        }
        LAST.set(last + 1);
        TaskId(last + 1)
    }
}
