//! Starting, naming and joining a pool's threads, and the helpers that run user code for the timer.

mod helpers;
pub(crate) mod priority;
mod spawner;
mod system_thread;
mod thread_name;
mod thread_set;

use std::time::Duration;

pub(crate) use self::helpers::{DeferredCall, Helpers};
pub(crate) use self::spawner::{Spawner, ThreadFactory, start_once};
pub(crate) use self::system_thread::SystemThread;
pub(crate) use self::thread_set::{ThreadMain, ThreadSet};

/// How long an unneeded timer or helper thread stays. It is long enough that steady traffic starts
/// no threads, and short enough that a quiet pool soon has none.
pub(crate) const LINGER: Duration = Duration::from_millis(500);
