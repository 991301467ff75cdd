//! Work that a step leaves to be done once the lock is released (I8).

use std::task::Waker;

use smallvec::SmallVec;

use crate::config::State;
use crate::error::AbortReason;
use crate::raw_task::TaskRef;
use crate::util::sync::Unparker;
use crate::util::{Seq, Timestamp};

/// Wakes a parked worker. A worker that has no thread of its own parks with `None`.
pub(crate) type WakeToken = Option<Unparker>;

pub(crate) enum Action {
    /// Wake a parked worker, which already counts as searching.
    Unpark(WakeToken),
    /// Have a parked worker work out its keep-alive again.
    Recheck(Unparker),
    /// Start a worker that is already counted. Its first task, if any, has this number. For a job of
    /// tokio's, that is the last task that came before it.
    StartWorker(Option<Seq>),
    Wake(Waker),
    /// End a task that will not run.
    Abort(TaskRef, AbortReason),
    /// Make the timer fire no later than this.
    ArmTimer(Timestamp),
    /// Tell the timer that it may have nothing left to wait for.
    RecheckTimer,
    /// Run the controller of `Growth::Auto` until the scheduler lets it stop.
    StartAutosizing,
    LogState(State),
    /// Join the threads, and move the pool to `Terminated`.
    Terminate,
}

/// Where the destructors, callbacks and hooks run that a call sets off.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum UserCode {
    #[default]
    OnThisThread,
    /// For a thread that user code must not delay, such as the timer's.
    OnHelpers,
}

#[derive(Default)]
#[must_use = "actions that are not applied leave tasks stuck"]
pub(crate) struct Actions {
    /// Most steps leave at most one action, and then nothing is allocated under the lock.
    pub(crate) list: SmallVec<[Action; 1]>,
    user_code: UserCode,
}

impl Actions {
    pub(crate) fn new(user_code: UserCode) -> Actions {
        let list = SmallVec::new();
        Actions { list, user_code }
    }

    pub(crate) fn defers_user_code(&self) -> bool {
        self.user_code == UserCode::OnHelpers
    }

    pub(crate) fn push(&mut self, action: Action) {
        self.list.push(action);
    }

    pub(crate) fn abort(&mut self, task: TaskRef, reason: impl Into<AbortReason>) {
        self.push(Action::Abort(task, reason.into()));
    }
}
