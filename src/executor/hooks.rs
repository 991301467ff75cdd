//! The user's code that a pool calls.

use crate::config::RejectionPolicy;
use crate::error::Rejected;

use crate::task::{ContextConfig, TaskHook};

use crate::util::unwind;

type Hook = Box<dyn Fn() + Send + Sync>;
type RejectHook<R> = Box<dyn Fn(&Rejected) -> R + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) context: ContextConfig,
    pub(crate) before_task: Vec<TaskHook>,
    pub(crate) after_task: Vec<TaskHook>,
    pub(crate) on_thread_start: Vec<Hook>,
    pub(crate) on_thread_stop: Vec<Hook>,
    pub(crate) on_terminated: Vec<Hook>,
    pub(crate) on_reject: Vec<RejectHook<()>>,
    pub(crate) policy: PolicySource,
}

pub(crate) enum PolicySource {
    Always(RejectionPolicy),
    Chosen(RejectHook<RejectionPolicy>),
}

impl Default for PolicySource {
    fn default() -> Self {
        PolicySource::Always(RejectionPolicy::Abort)
    }
}

impl PolicySource {
    /// If the user's function panics, the policy is `Abort`.
    pub(super) fn choose(&self, rejected: &Rejected) -> RejectionPolicy {
        match self {
            PolicySource::Always(policy) => *policy,
            PolicySource::Chosen(choose) => {
                unwind::contain("a rejection_with hook", || choose(rejected))
                    .unwrap_or(RejectionPolicy::Abort)
            }
        }
    }
}

pub(super) fn call_all(what: &'static str, hooks: &[Hook]) {
    for hook in hooks {
        unwind::contain(what, hook);
    }
}
