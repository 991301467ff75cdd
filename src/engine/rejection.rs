//! What happens to a task that does not fit: the hooks, the report and the policy.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Engine;
use super::admission::Refusal;
use super::ledger::{Entry, Outsider};
use crate::config::RejectionPolicy;
use crate::error::{Cause, RejectReason, Rejected};
use crate::metrics::WorkerInfo;
use crate::task::TaskRef;
use crate::unwind;

impl Engine {
    /// Launches and admits a task under the rejection policy. On `Err` its handle has resolved.
    #[inline]
    pub(crate) fn submit(&self, task: TaskRef) -> Result<(), Rejected> {
        self.launch(task)
            .and_then(|task| self.admit(task, Entry::Refuse))
            .or_else(|refusal| self.apply_policy(refusal))
            .map_err(|refusal| {
                let rejected = refusal.rejected.clone();
                self.refuse(refusal);
                rejected
            })
    }

    #[cold]
    fn apply_policy(&self, refusal: Refusal) -> Result<(), Refusal> {
        if refusal.rejected.reason != RejectReason::Full {
            return Err(refusal);
        }
        self.report(&refusal);
        // The hooks ran without the lock, so the task is offered afresh and may fit after all.
        let entry = match self.hooks.policy.choose(&refusal.rejected) {
            RejectionPolicy::Abort | RejectionPolicy::Wait(Duration::ZERO) => return Err(refusal),
            RejectionPolicy::Discard => {
                self.fail(&refusal.task, Cause::DISCARDED);
                return Ok(());
            }
            RejectionPolicy::DiscardOldest => Entry::Evict,
            RejectionPolicy::CallerRuns => Entry::RunOutside(Outsider::Guest),
            RejectionPolicy::NewThread => Entry::RunOutside(Outsider::Overflow),
            RejectionPolicy::Wait(patience) => Entry::WaitUntil(self.clock.now().plus(patience)),
        };
        self.admit(refusal.task, entry)
    }

    /// Reports a refusal and resolves the task's handle with it.
    pub(crate) fn refuse(&self, refusal: Refusal) {
        self.report(&refusal);
        self.fail(&refusal.task, refusal.rejected.into());
    }

    /// Tells the log and the hooks, unless they have already heard of this task.
    pub(crate) fn report(&self, Refusal { task, rejected }: &Refusal) {
        if task.header().claim_report() {
            self.log_refusal(rejected);
            for hook in &self.hooks.on_reject {
                unwind::contain("an on_reject hook", || hook(rejected));
            }
        }
    }

    pub(crate) fn log_refusal(&self, rejected: &Rejected) {
        let Rejected {
            reason,
            threads,
            queued,
            waiting_for_room,
            ..
        } = rejected;
        self.emit(|pool| {
            tracing::debug!(
                pool,
                ?reason,
                threads,
                queued,
                waiting_for_room,
                "task refused"
            );
        });
        if self
            .config
            .report_interval
            .is_some_and(|interval| self.claim_report(interval))
        {
            let metrics = self.metrics();
            self.emit(|pool| {
                tracing::warn!(
                    pool,
                    ?reason,
                    threads,
                    active = metrics.active(),
                    core_threads = metrics.core_threads(),
                    max_threads = metrics.max_threads(),
                    largest_threads = metrics.largest_threads(),
                    queued,
                    waiting_for_room,
                    submitted = metrics.submitted(),
                    completed = metrics.completed(),
                    workers = ?metrics.workers().iter().map(Doing).collect::<Vec<_>>(),
                    "pool is refusing tasks"
                );
            });
        }
    }

    /// True for one caller in each interval. The others only read.
    fn claim_report(&self, interval: Duration) -> bool {
        let now = self.clock.now();
        let claim = |next| (next <= now.0).then_some(now.plus(interval).0);
        self.next_report
            .fetch_update(Relaxed, Relaxed, claim)
            .is_ok()
    }
}

/// A worker's line in the report. Names are quoted, so they cannot forge a line of the log.
struct Doing<'a>(&'a WorkerInfo);

impl fmt::Debug for Doing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ", self.0.name())?;
        let Some(task) = self.0.current_task() else {
            return f.write_str("is idle");
        };
        write!(f, "has run task {} ", task.id())?;
        if let Some(name) = task.name() {
            write!(f, "{name:?} ")?;
        }
        write!(
            f,
            "from {} for {:?}",
            task.location(),
            task.run_time().unwrap_or_default()
        )
    }
}
