//! Deadlines, the thread that waits for them, and the threads that run the user code they set off.

mod deadlines;
mod helpers;
mod queue_limit;
mod timer;

use std::time::Duration;

pub(crate) use self::deadlines::{Deadlines, Limit, WakerKey};
pub(crate) use self::helpers::{Helpers, Job};
pub(crate) use self::queue_limit::QueueLimit;
pub(crate) use self::timer::Timer;

/// How long an unneeded timer or helper thread stays. It is long enough that steady traffic starts
/// no threads, and short enough that a quiet pool soon has none.
const LINGER: Duration = Duration::from_millis(500);
