//! Outcomes of several tasks, in the order in which they arrive.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::error::{AbortReason, JoinError};
use crate::raw_task::{JoinHandle, StopSignal, wait_until_stopped};
use crate::util::TaskId;

/// Handles, numbered from 0 as they are added. Dropping it cancels their tasks.
///
/// `FuturesUnordered` would not do: it cannot order the tasks that finish before its first poll.
pub(crate) struct Completions<T> {
    handles: BTreeMap<usize, JoinHandle<T>>,
    /// Tasks whose outcome has been taken while they were still running.
    unstopped: Vec<StopSignal>,
    added: usize,
    finished: (UnboundedSender<usize>, UnboundedReceiver<usize>),
}

impl<T> Default for Completions<T> {
    fn default() -> Self {
        Completions {
            handles: BTreeMap::new(),
            unstopped: Vec::new(),
            added: 0,
            finished: mpsc::unbounded_channel(),
        }
    }
}

/// A task's number, and its outcome. An error has the task's id in it already.
pub(crate) type Completion<T> = (usize, Result<(TaskId, T), JoinError>);

/// A handle's waker. It is woken once, when the task has finished.
struct CompletionWaker {
    number: usize,
    report: UnboundedSender<usize>,
}

impl Wake for CompletionWaker {
    fn wake(self: Arc<Self>) {
        // An error means that the set is gone.
        let _ = self.report.send(self.number);
    }
}

impl<T> Completions<T> {
    pub(crate) fn len(&self) -> usize {
        self.handles.len()
    }

    pub(crate) fn push(&mut self, handle: JoinHandle<T>) {
        let number = self.added;
        let report = self.finished.0.clone();
        self.added += 1;
        let waker = Waker::from(Arc::new(CompletionWaker { number, report }));
        let mut cx = Context::from_waker(&waker);
        if handle.task.poll_finished(&mut cx).is_ready() {
            waker.wake();
        }
        self.handles.insert(number, handle);
    }

    /// Spends the cooperative budget, through the channel.
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Completion<T>>> {
        if self.handles.is_empty() {
            return Poll::Ready(None);
        }
        loop {
            let number = ready!(self.finished.1.poll_recv(cx)).expect("this holds a sender");
            if let Some(completion) = self.take(number) {
                return Poll::Ready(Some(completion));
            }
        }
    }

    pub(crate) fn try_next(&mut self) -> Option<Completion<T>> {
        loop {
            let number = self.finished.1.try_recv().ok()?;
            if let Some(completion) = self.take(number) {
                return Some(completion);
            }
        }
    }

    /// Reports the finished tasks whose wakers may still be on their way.
    pub(crate) fn catch_up(&self) {
        for (number, _) in self.handles.iter().filter(|(_, task)| task.is_finished()) {
            _ = self.finished.0.send(*number);
        }
    }

    /// Resolves once every task that was ever added has stopped.
    pub(crate) fn stopped(&self) -> impl Future<Output = ()> + use<T> {
        let mut signals = self.unstopped.clone();
        signals.extend(self.handles.values().filter_map(|of| of.task.stop_signal()));
        wait_until_stopped(signals)
    }

    /// `None` if `catch_up` has reported the task as well.
    fn take(&mut self, number: usize) -> Option<Completion<T>> {
        let handle = self.handles.remove(&number)?;
        let outcome = handle.task.take_outcome();
        if outcome.is_err()
            && let Some(signal) = handle.task.stop_signal()
        {
            self.unstopped.retain(|signal| signal.has_changed().is_ok());
            self.unstopped.push(signal);
        }
        Some((number, outcome.map(|value| (handle.id(), value))))
    }

    /// Ends every task, newest first, so that freeing a worker does not start one of them.
    pub(crate) fn cancel_all(&mut self, reason: &AbortReason) {
        for handle in self.handles.values().rev() {
            handle.cancel_with(reason);
        }
    }
}

impl<T> Drop for Completions<T> {
    fn drop(&mut self) {
        self.cancel_all(&AbortReason::CANCELLED);
    }
}
