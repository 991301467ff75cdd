//! A task that `shutdown_now` handed back.

use std::fmt;
use std::sync::Arc;

use super::context::Nesting;
use super::raw::{FinishedTask, RunEnv, TaskRef};
use crate::error::AbortReason;
use crate::util::stack::{self, Link};
use crate::util::{Clock, TaskId, Timestamp};

/// A task that never started, from [`Pool::shutdown_now`](crate::Pool::shutdown_now).
///
/// Dropping it resolves the task's handle with `Shutdown`.
///
/// ```
/// # use coremax::{Pool};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let handle = pool.schedule(Duration::from_secs(3600), || 7);
/// pool.shutdown_now().into_iter().for_each(|task| task.run());
/// assert_eq!(handle.await?, 7);
/// # Ok(()) }
/// ```
pub struct Unstarted {
    /// The task must have been set aside with `mark_returned`.
    pub(crate) task: TaskRef,
}

impl fmt::Debug for Unstarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unstarted")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}

impl Unstarted {
    /// The task's id.
    pub fn id(&self) -> TaskId {
        self.task.id()
    }

    /// Runs the task on this thread, unless it has been cancelled since. Its handle gets the value
    /// or the panic. The pool's hooks and the task's timeout no longer apply.
    ///
    /// In a very long chain of tasks that each run the next, it goes on in a new thread.
    pub fn run(self) {
        let link = Link::enter();
        let task = &self.task;
        let env = RunEnv {
            clock: &Clock::default(),
            now: Timestamp::ZERO,
            counters: &task.header().shard.counters,
            before: &[],
            after: &[],
            nesting: Nesting::Nested,
            is_returned: true,
        };
        let run = || FinishedTask::run(Arc::clone(task), &env).publish().wake();
        // A task may run the next one, and so on. If the system refuses a thread, the task is
        // dropped as if this had not been called.
        if link.is_too_deep {
            _ = stack::on_new_thread(run);
        } else {
            run();
        }
    }
}

impl Drop for Unstarted {
    fn drop(&mut self) {
        Arc::clone(&self.task).cancel(AbortReason::SHUTDOWN);
    }
}
