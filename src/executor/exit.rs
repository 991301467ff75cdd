//! Keeps the end of the program waiting for accepted work.

use std::thread;

use tokio::runtime::Handle;

use super::{Executor, runtime};
use crate::util::Hold;

impl Executor {
    /// Holds up the drop of the `submitter`'s runtime. If there is none, or it is gone, this holds up
    /// the drop of the pool's last clone.
    pub(crate) fn hold_exit(&self, submitter: Option<&Handle>) -> Hold {
        let in_runtime = submitter.and_then(runtime::hold_exit);
        in_runtime.unwrap_or_else(|| self.exit.hold())
    }

    /// Waits for the tasks that hold up the drop of the last clone, unless this thread must not block.
    pub(crate) fn wait_at_exit(&self) {
        let is_own_thread = || {
            self.spawner.threads.has_current_thread()
                || self.timer_thread.has_current_thread()
                || self.is_running_task()
        };
        let must_not_block =
            || thread::panicking() || Handle::try_current().is_ok() || is_own_thread();
        if !self.exit.is_empty() && !must_not_block() {
            self.exit.wait();
        }
    }
}
