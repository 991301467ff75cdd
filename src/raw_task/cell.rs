//! The one allocation that holds a task's closure, and later its outcome.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::context::TaskContext;
use super::handle::JoinHandle;
use super::header::Header;
use super::host::Watch;
use super::join::{Cancel, Guarded, JoinState, Joinable, StopSignal, Wakers};
use super::raw::{CancelOutcome, Cleanup, RawTask, RunEnv, RunRecord, TaskRef};
use super::state::{Flag, Output, Stage};
use super::token::{CancelCallback, CancelToken};
use super::trace::SpanMetadata;
use super::work::{Boxed, Task};
use crate::error::{AbortReason, JoinError, JoinErrorKind};
use crate::metrics::{Counters, TaskInfo};
use crate::util::{Hold, Seq, TaskId, Timestamp, unwind};

/// A larger closure gets an allocation of its own. An unoptimised build copies a value in each of the
/// twenty or so frames between here and its call, which would overflow the stack.
const MAX_INLINE_BYTES: usize = 2048;

/// A task that has not been submitted, and its handle.
pub(crate) type NewTask<V> = (TaskRef, JoinHandle<V>);

/// Makes a task and its handle. Nothing is counted or captured yet.
#[inline]
pub(crate) fn new_task<T: Task>(header: Header, task: T) -> NewTask<T::Output> {
    if const { size_of::<T>() > MAX_INLINE_BYTES } {
        TaskCell::allocate(header, Boxed(Box::new(task)))
    } else {
        TaskCell::allocate(header, task)
    }
}

/// [`new_task`] for a closure that is on the heap already.
pub(crate) fn new_boxed_task<T: Task>(header: Header, task: Box<T>) -> NewTask<T::Output> {
    if const { size_of::<T>() > MAX_INLINE_BYTES } {
        TaskCell::allocate(header, Boxed(task))
    } else {
        TaskCell::allocate(header, *task)
    }
}

struct TaskCell<T: Task> {
    header: Header,
    join: JoinState<Stage<T>>,
}

impl<T: Task> TaskCell<T> {
    #[inline]
    fn allocate(header: Header, task: T) -> NewTask<T::Output> {
        let state = Stage::Unstarted(task, TaskContext::default());
        let wakers = Wakers::default();
        let join = JoinState::new(Guarded { state, wakers });
        let cell = Arc::new(TaskCell { header, join });
        (Arc::clone(&cell) as TaskRef, JoinHandle::new(cell))
    }

    /// Called under the lock, so that an outcome is counted before anyone can see it.
    fn count(&self, counters: &Counters, outcome: Result<(), JoinErrorKind>) {
        if self.header.flags.has(Flag::Submitted) && !self.header.flags.has(Flag::Returned) {
            counters.count_outcome(outcome);
            if let Some(name) = self.header.name_entry() {
                name.counters.count_outcome(outcome);
            }
        }
    }

    fn start(&self, env: &RunEnv<'_>) -> Option<(T, TaskContext)> {
        let mut guard = self.join.lock();
        let flags = &self.header.flags;
        if flags.has(Flag::Forbidden) || flags.has(Flag::Returned) != env.is_returned {
            return None;
        }
        let started = guard.state.start()?;
        self.header.set_started(env.now);
        Some(started)
    }

    /// Calls the hooks and the closure. Returns when the closure began and ended.
    fn call(
        &self,
        task: T,
        span: SpanMetadata,
        token: &CancelToken,
        env: &RunEnv<'_>,
    ) -> (Timestamp, Timestamp) {
        let mut began = env.now;
        if !env.before.is_empty() {
            let info = self.header.info(span);
            unwind::call_each("a before_task hook", env.before, |hook| hook(&info));
            began = env.clock.now();
        }
        let output = unwind::catch(|| task.run(token));
        let ended = env.clock.now();
        let outcome = self.set_outcome(output, env.counters);
        if !env.after.is_empty() {
            let mut info = self.header.info(span);
            info.run_time = Some(ended.since(began));
            info.outcome = Some(outcome);
            unwind::call_each("an after_task hook", env.after, |hook| hook(&info));
        }
        (began, ended)
    }

    /// Stores the closure's output unless an abort came first, and returns the outcome that stands.
    fn set_outcome(&self, output: Output<T>, counters: &Counters) -> Result<(), JoinErrorKind> {
        let outcome = match output {
            Ok(_) => Ok(()),
            Err(_) => Err(JoinErrorKind::Panicked),
        };
        let mut guard = self.join.lock();
        match guard.state.finish(output) {
            Ok(callbacks) => {
                self.count(counters, outcome);
                let unwanted = if self.header.flags.has(Flag::HandleDone) {
                    guard.state.take_output()
                } else {
                    None
                };
                drop(guard);
                if let Some(unused) = callbacks {
                    unwind::dispose(unused);
                }
                self.drop_unwanted(unwanted);
                outcome
            }
            Err(output) => {
                let aborted = guard.state.abort_reason().map(AbortReason::kind);
                drop(guard);
                if output.is_err() {
                    counters.count_panic_after_cancel();
                }
                self.drop_unwanted(Some(output));
                aborted.map_or(outcome, Err)
            }
        }
    }

    fn drop_unwanted(&self, output: Option<Output<T>>) {
        match output {
            None => {}
            Some(Ok(value)) => unwind::dispose(value),
            Some(Err(payload)) => {
                self.header
                    .log_panic(&payload, "a task that no one awaits panicked");
                unwind::discard(payload);
            }
        }
    }
}

impl<T: Task> RawTask for TaskCell<T> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn info(&self) -> TaskInfo {
        self.header.info(self.join.lock().state.span())
    }

    fn prepare(&self, captured: TaskContext, exit: Option<Hold>, ready_at: Timestamp) {
        self.header.set_ready(ready_at);
        let Guarded { state, wakers } = &mut *self.join.lock();
        if let Stage::Unstarted(_, context) = state {
            *context = captured;
            wakers.exit = exit;
            self.header.shard.counters.count_submission();
            self.header.flags.set(Flag::Submitted);
        }
    }

    fn run(&self, token: &CancelToken, env: &RunEnv<'_>) -> Option<RunRecord> {
        let (task, mut context) = self.start(env)?;
        let span = context.span_metadata();
        let paused_clock = context.take_paused_clock();
        let host = &self.header.shard.host;
        if let Some(fallback) = context.runtime().and_then(|own| host.fallback_runtime(own)) {
            context.set_runtime(fallback);
        }
        let (began, ended_at) = context.run(env.nesting, || self.call(task, span, token, env));
        Some(RunRecord {
            queue_wait_nanos: self.header.started_at().nanos_since(self.header.ready_at()),
            run_nanos: ended_at.nanos_since(began),
            ended_at,
            paused_clock,
            span,
        })
    }

    fn abort(self: Arc<Self>, reason: AbortReason) -> Cleanup {
        let kind = reason.kind();
        let mut guard = self.join.lock();
        let previous = guard.state.abort(reason);
        let mut waker = None;
        let mut exit = None;
        if let Some(previous) = &previous {
            self.count(&self.header.shard.counters, Err(kind));
            // A running task is published now, before its token is signalled. One that has not
            // started must drop its captures first (P4).
            if !previous.is_unstarted() {
                self.header.flags.set(Flag::Published);
                waker = guard.wakers.handle.take();
            }
            self.header.flags.set(Flag::Aborted);
            exit = guard.wakers.exit.take();
        }
        let is_unawaited = self.header.flags.has(Flag::HandleDone) || self.header.job().is_some();
        drop(guard);
        drop(exit);

        let mut cleanup = Cleanup::new(self, is_unawaited);
        match previous {
            Some(Stage::Unstarted(task, context)) => {
                cleanup.outcome = CancelOutcome::BeforeStart;
                cleanup.has_user_code = mem::needs_drop::<T>() || !context.is_trivial_to_drop();
                cleanup.captures = Some((Box::new(task), context));
            }
            Some(Stage::Running(callbacks, _)) => {
                cleanup.outcome = CancelOutcome::WhileRunning;
                for callback in callbacks.into_iter().flat_map(|mut list| list.drain()) {
                    if callback.only_wakes {
                        callback.call();
                    } else {
                        cleanup.callbacks.push(callback);
                    }
                }
                cleanup.has_user_code = !cleanup.callbacks.is_empty();
            }
            _ => {}
        }
        unwind::wake(waker);
        cleanup
    }

    fn publish(&self) -> Wakers {
        let mut guard = self.join.lock();
        self.header.flags.set_both(Flag::Published, Flag::Stopped);
        mem::take(&mut guard.wakers)
    }

    fn forbid_start(&self) -> bool {
        let guard = self.join.lock();
        guard.state.is_unstarted() && self.header.flags.set(Flag::Forbidden)
    }

    fn mark_returned(&self) -> bool {
        let mut guard = self.join.lock();
        if !guard.state.is_unstarted() {
            return false;
        }
        self.count(&self.header.shard.counters, Err(JoinErrorKind::Shutdown));
        let is_first = self.header.flags.set(Flag::Returned);
        let exit = guard.wakers.exit.take();
        drop(guard);
        drop(exit);
        is_first
    }

    fn abort_reason(&self) -> Option<AbortReason> {
        self.join.lock().state.abort_reason().cloned()
    }

    fn add_callback(&self, callback: &Arc<CancelCallback>) -> Option<Seq> {
        match &mut self.join.lock().state {
            Stage::Running(list, _) => {
                Some(list.get_or_insert_default().push(Arc::clone(callback)))
            }
            _ => None,
        }
    }

    fn remove_callback(&self, seq: Seq) {
        if let Stage::Running(Some(list), _) = &mut self.join.lock().state {
            list.remove(seq);
        }
    }
}

impl<T: Task> Cancel for TaskCell<T> {
    fn id(&self) -> TaskId {
        self.header.id
    }

    fn is_finished(&self) -> bool {
        self.header.flags.has(Flag::Published)
    }

    fn cancel(self: Arc<Self>, reason: AbortReason) -> CancelOutcome {
        let task = Arc::clone(&self) as TaskRef;
        self.header.shard.host.cancel(task, reason)
    }

    fn current_task(self: Arc<Self>) -> Option<TaskRef> {
        Some(self)
    }

    fn stop_signal(&self) -> Option<StopSignal> {
        let mut guard = self.join.lock();
        if self.header.flags.has(Flag::Stopped) {
            return None;
        }
        Some(guard.wakers.stop_signal())
    }
}

impl<T: Task> Joinable<T::Output> for TaskCell<T> {
    fn poll_finished(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.header.flags.set(Flag::WakeAtOnce);
        self.join.poll(cx, |_| self.is_finished())
    }

    fn poll_awaited(&self, cx: &mut Context<'_>, watch: &mut Watch) -> Poll<()> {
        let host = &self.header.shard.host;
        if !self.is_finished() && self.join.poll(cx, |_| self.is_finished()).is_pending() {
            ready!(host.on_pending(&self.header, watch, cx));
        }
        host.on_ready(self.header.id, watch);
        Poll::Ready(())
    }

    fn take_outcome(&self) -> Result<T::Output, JoinError> {
        let is_first = self.header.flags.set(Flag::HandleDone);
        assert!(is_first, "a task's handle was polled after it resolved");
        let id = self.header.id;
        let stage = &mut self.join.lock().state;
        if let Some(reason) = stage.abort_reason() {
            let mut error = JoinError::aborted(id, self.header.has_started(), reason.clone());
            error.counts_as_cancel = self.header.flags.has(Flag::LikeTokio);
            return Err(error);
        }
        let output = stage.take_output().expect("the task has an outcome");
        output.map_err(|payload| JoinError::panicked(id, payload))
    }

    fn detach(&self) {
        if self.header.flags.has(Flag::HandleDone) {
            return;
        }
        let mut guard = self.join.lock();
        self.header.flags.set(Flag::HandleDone);
        let unwanted = guard.state.take_output();
        let waker = guard.wakers.handle.take();
        let aborted = guard.state.abort_reason().map(AbortReason::kind);
        drop(guard);
        if let Some(kind) = aborted.filter(|_| !self.header.has_started()) {
            self.header.shard.host.report_lost(&self.header, kind);
        }
        if waker.is_some() {
            self.header.flags.set(Flag::Abandoned);
            self.header.shard.host.end_join(self.header.id);
        }
        self.drop_unwanted(unwanted);
    }
}
