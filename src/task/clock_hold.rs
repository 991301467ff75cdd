//! Keeps tokio's paused clock from jumping ahead while a task is outstanding.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;

/// tokio has no switch for this, but it does not auto-advance while a `spawn_blocking` job is
/// outstanding. The job ends when this is dropped.
pub(super) struct ClockHold {
    _release: oneshot::Sender<()>,
}

impl ClockHold {
    pub(super) fn new(runtime: &Handle) -> Option<ClockHold> {
        // No other flavour can be paused.
        if runtime.runtime_flavor() != RuntimeFlavor::CurrentThread {
            return None;
        }
        let (release, released) = oneshot::channel();
        let (end_job, job_ended) = oneshot::channel::<()>();
        runtime.spawn_blocking(move || job_ended.blocking_recv());
        // An async task owns the job's end, so dropping the runtime does not wait for the pool.
        runtime.spawn(async move {
            let _ = released.await;
            drop(end_job);
        });
        Some(ClockHold { _release: release })
    }
}
