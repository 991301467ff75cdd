//! The user's code that a pool calls.

use crate::config::RejectionPolicy;
use crate::error::Rejected;
use crate::raw_task::{ContextConfig, TaskHook};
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

/// Calls hooks that take no argument. `what` names them in the log of a panic.
pub(super) fn call_all(what: &'static str, hooks: &[Hook]) {
    unwind::call_each(what, hooks, |hook| hook());
}
