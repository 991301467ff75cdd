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
    pub(crate) choose_policy: Option<RejectHook<RejectionPolicy>>,
}

impl Hooks {
    /// Asks the `rejection_with` hook. If that panics, the policy is `Abort`.
    pub(super) fn choose_policy(&self, rejected: &Rejected) -> RejectionPolicy {
        let choose =
            |hook: &RejectHook<_>| unwind::contain("a rejection_with hook", || hook(rejected));
        self.choose_policy
            .as_ref()
            .and_then(choose)
            .unwrap_or(RejectionPolicy::Abort)
    }
}

pub(super) fn call_all(what: &'static str, hooks: &[Hook]) {
    for hook in hooks {
        unwind::contain(what, hook);
    }
}
