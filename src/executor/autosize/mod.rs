//! `Growth::Auto`: samples the pool on the timer thread, and sets its thread limit.

use super::Executor;
use crate::scheduler::Actions;
use crate::util::Timestamp;

#[derive(Default)]
pub(super) struct Autosizer;

impl Executor {
    /// Called once each time that the scheduler needs the controller, on any thread.
    pub(super) fn start_autosizing(&self, out: &mut Actions) {
        self.arm_timer(self.clock.now(), out);
    }

    /// Called at every tick of the timer. Returns when it must be called again.
    pub(super) fn autosize(&self, _now: Timestamp, _out: &mut Actions) -> Timestamp {
        Timestamp::NEVER
    }
}
