//! The user's code that a pool calls.

use std::io;

use crate::config::RejectionPolicy;
use crate::error::Rejected;
use crate::sync::{JoinHandle, ThreadBuilder};
use crate::task::{Capture, TaskHook};
use crate::threads::ThreadMain;
use crate::unwind;

type Hook = Box<dyn Fn() + Send + Sync>;
type RejectHook<R> = Box<dyn Fn(&Rejected) -> R + Send + Sync>;
type Factory = Box<dyn Fn(ThreadBuilder, ThreadMain) -> io::Result<JoinHandle<()>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) capture: Capture,
    pub(crate) before_task: Vec<TaskHook>,
    pub(crate) after_task: Vec<TaskHook>,
    pub(crate) on_thread_start: Vec<Hook>,
    pub(crate) on_thread_stop: Vec<Hook>,
    pub(crate) on_terminated: Vec<Hook>,
    pub(crate) on_reject: Vec<RejectHook<()>>,
    pub(crate) policy: Policy,
    pub(crate) thread_factory: Option<Factory>,
}

pub(crate) enum Policy {
    Always(RejectionPolicy),
    Chosen(RejectHook<RejectionPolicy>),
}

impl Default for Policy {
    fn default() -> Self {
        Policy::Always(RejectionPolicy::Abort)
    }
}

impl Policy {
    /// A chooser that panics has chosen `Abort`.
    pub(super) fn choose(&self, rejected: &Rejected) -> RejectionPolicy {
        match self {
            Policy::Always(policy) => *policy,
            Policy::Chosen(choose) => unwind::contain("a rejection_with hook", || choose(rejected))
                .unwrap_or(RejectionPolicy::Abort),
        }
    }
}

pub(super) fn call_all(what: &'static str, hooks: &[Hook]) {
    for hook in hooks {
        unwind::contain(what, hook);
    }
}
