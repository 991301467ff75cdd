//! Outcomes of several tasks, in the order in which they arrive.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::budget::budgeted;
use crate::error::{Cause, JoinError};
use crate::task::JoinHandle;

/// Handles, each with a tag. Dropping it cancels their tasks.
pub(crate) struct Completions<T> {
    pending: FuturesUnordered<Tagged<T>>,
}

struct Tagged<T> {
    tag: usize,
    handle: JoinHandle<T>,
}

impl<T> Future for Tagged<T> {
    type Output = (usize, Result<T, JoinError>);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // With the budget spent, every handle would be polled just to say so, again and again.
        self.handle
            .poll_unbudgeted(cx)
            .map(|outcome| (self.tag, outcome))
    }
}

impl<T> Completions<T> {
    pub(crate) fn new() -> Self {
        Completions {
            pending: FuturesUnordered::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.pending.len()
    }

    /// Tags must rise in the order of submission.
    pub(crate) fn push(&mut self, tag: usize, handle: JoinHandle<T>) {
        self.pending.push(Tagged { tag, handle });
    }

    pub(crate) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<(usize, Result<T, JoinError>)>> {
        budgeted(cx, |cx| self.pending.poll_next_unpin(cx))
    }

    /// Ends every task, newest first, so that freeing a worker does not start a doomed one.
    /// True if any was unfinished.
    pub(crate) fn end_all(&mut self, cause: &Cause) -> bool {
        let mut newest_first: Vec<&Tagged<T>> = self.pending.iter().collect();
        newest_first.sort_unstable_by_key(|tagged| std::cmp::Reverse(tagged.tag));
        JoinHandle::end_all(newest_first.into_iter().map(|tagged| &tagged.handle), cause)
    }
}

impl<T> Drop for Completions<T> {
    fn drop(&mut self) {
        self.end_all(&Cause::CANCELLED);
    }
}
