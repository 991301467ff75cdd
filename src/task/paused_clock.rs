//! Keeps tokio's paused clock from jumping ahead while a task is outstanding.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;

/// How long a job keeps its thread before it queues a successor. Otherwise enough holds would take
/// all of tokio's blocking threads from the very tasks that they are waiting for.
const JOB_LENGTH: Duration = Duration::from_millis(20);

/// tokio has no switch for this, but it does not auto-advance while a `spawn_blocking` job is
/// outstanding. The job ends when this is dropped.
pub(super) type PausedClockGuard = oneshot::Sender<()>;

pub(super) fn hold(runtime: &Handle) -> Option<PausedClockGuard> {
    // No other flavour can be paused.
    if runtime.runtime_flavor() != RuntimeFlavor::CurrentThread {
        return None;
    }
    let (release, released) = oneshot::channel();
    let (end_job, job_ended) = mpsc::channel();
    runtime.spawn_blocking(move || block_until(job_ended));
    // An async task owns the job's end, so dropping the runtime does not wait for the pool.
    runtime.spawn(async move {
        let _ = released.await;
        drop(end_job);
    });
    Some(release)
}

fn block_until(ended: Receiver<()>) {
    if ended.recv_timeout(JOB_LENGTH) == Err(RecvTimeoutError::Timeout) {
        tokio::task::spawn_blocking(move || block_until(ended));
    }
}
