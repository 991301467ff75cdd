//! What a task asks of its pool.

use std::panic::Location;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;

use super::worker::role;
use super::{Executor, runtime};
use crate::error::{AbortReason, JoinErrorKind};
use crate::metrics::WaitingFor;
use crate::raw_task::{CancelOutcome, Flag, Header, TaskHost, TaskKind, TaskRef, Watch};
use crate::util::TaskId;

impl Executor {
    /// Logs that work which no one awaits has ended without running.
    pub(crate) fn warn_of_loss(
        &self,
        name: Option<&str>,
        location: &Location<'_>,
        kind: JoinErrorKind,
    ) {
        self.events
            .task_lost(name, location, kind, self.clock.now());
    }
}

impl TaskHost for Executor {
    fn cancel(&self, task: TaskRef, reason: AbortReason) -> CancelOutcome {
        let flags = &task.header().flags;
        if let Some(runtime) = self.backend.runtime()
            && task.header().is_waiting()
            && flags.has(Flag::Submitted)
            && !flags.has(Flag::Returned)
        {
            return self.cancel_like_tokio(task, reason, runtime);
        }
        let cleanup = self.with_actions(|out| self.abort_task(task, reason, out));
        cleanup.outcome
    }

    fn report_lost(&self, task: &Header, kind: JoinErrorKind) {
        // Whoever cancels a task, or drops one that `shutdown_now` has returned, knows of it.
        let is_known = kind == JoinErrorKind::Cancelled || task.flags.has(Flag::Returned);
        // A group's caller awaits the group, and a shutdown is the usual end of a periodic job.
        // A batcher reports its items itself.
        let is_usual = task.kind == TaskKind::InGroup
            || task.is_batch()
            || (task.job().is_some() && kind == JoinErrorKind::Shutdown);
        if task.flags.has(Flag::Submitted) && !is_known && !is_usual {
            self.warn_of_loss(task.name().map(|name| &**name), task.location, kind);
        }
    }

    fn wake_workers(&self) {
        self.backend.wake_all(self);
    }

    fn holds_paused_clock(&self) -> bool {
        self.config.hold_paused_clock
    }

    fn holds_key_of(&self, task: &Header) -> bool {
        let key = task.options().serial_key();
        !task.has_started() && key.is_some_and(|key| self.is_running_key(key))
    }

    fn run_inline(&self, task: &Header) -> Option<Duration> {
        self.join_inline(task)
    }

    fn fallback_runtime(&self, submitter: &Handle) -> Option<Handle> {
        let home = self.home.as_ref()?;
        let should_replace = submitter.id() != home.id()
            && runtime::is_shutting_down(submitter)
            && !runtime::is_shutting_down(home);
        should_replace.then(|| home.clone())
    }

    fn on_pending(&self, task: &Header, watch: &mut Watch, cx: &mut Context<'_>) -> Poll<()> {
        // A task may await another inside `block_on`.
        let is_join = role::begin_wait(|| task.as_awaited());
        let poll = self.spinner.watch_task(task, watch, cx);
        watch.is_join |= is_join;
        poll
    }

    fn on_ready(&self, task: TaskId, watch: &mut Watch) {
        if watch.is_join {
            self.end_join(task);
        }
        self.spinner.end_task_watch(watch);
        self.wake_batch.help();
    }

    fn begin_join(&self, task: &Header) {
        role::begin_wait(|| task.as_awaited());
    }

    fn end_join(&self, task: TaskId) {
        role::end_wait(|wait| matches!(wait, WaitingFor::Task { id, .. } if *id == task));
    }
}
