//! The future of one item.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::Batcher;
use super::queue::{Mode, Shared};
use super::reply::{Outcome, Reply};
use crate::pool::Pool;
use crate::raw_task::Watch;
use crate::util::{Seq, budgeted};

pub(super) struct Call<I: Send + 'static, O: Send + 'static, E: Send + Sync + 'static> {
    shared: Arc<Shared<I, O, E>>,
    mode: Mode,
    stage: Stage<I, O, E>,
    watch: Watch,
    /// A lazy call keeps the pool open, as [`Run`](crate::Run) does.
    _pool: Option<Pool>,
}

enum Stage<I, O, E> {
    Unsubmitted(I),
    /// The item's reply, and its number in the queue.
    Submitted(Arc<Reply<O, E>>, Seq),
    Done,
}

// The item is never pinned.
impl<I: Send, O: Send, E: Send + Sync> Unpin for Call<I, O, E> {}

impl<I: Send, O: Send, E: Send + Sync> Call<I, O, E> {
    pub(super) fn lazy(batcher: Batcher<I, O, E>, item: I, mode: Mode) -> Self {
        Call {
            shared: batcher.shared,
            mode,
            stage: Stage::Unsubmitted(item),
            watch: Watch::default(),
            _pool: Some(batcher.pool),
        }
    }

    pub(super) fn submitted(shared: &Arc<Shared<I, O, E>>, item: I, mode: Mode) -> Self {
        let mut call = Call {
            shared: Arc::clone(shared),
            mode,
            stage: Stage::Done,
            watch: Watch::default(),
            _pool: None,
        };
        call.submit(item);
        call
    }

    fn submit(&mut self, item: I) {
        let reply = Arc::new(Reply::new());
        let place = self.shared.submit(item, &reply, self.mode);
        let executor = &self.shared.executor;
        if place.is_alone && !executor.spinner.is_trickle(executor.clock.now()) {
            self.watch = executor.spinner.begin_watch(&self.shared.backoff);
        }
        self.stage = Stage::Submitted(reply, place.seq);
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<O, E>> {
        let Stage::Submitted(reply, _) = &self.stage else {
            panic!("a batcher's future was polled after it resolved");
        };
        let backoff = &self.shared.backoff;
        let mut outcome = reply.poll(cx);
        if outcome.is_pending() {
            ready!(backoff.continue_watch(&mut self.watch, cx, || reply.is_resolved()));
            outcome = reply.poll(cx);
        }
        backoff.end_watch(&mut self.watch);
        outcome
    }
}

impl<I: Send, O: Send, E: Send + Sync> Future for Call<I, O, E> {
    type Output = Outcome<O, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match mem::replace(&mut self.stage, Stage::Done) {
            Stage::Unsubmitted(item) => self.submit(item),
            stage => self.stage = stage,
        }
        let outcome = ready!(budgeted(cx, |cx| self.poll_reply(cx)));
        self.stage = Stage::Done;
        Poll::Ready(outcome)
    }
}

impl<I: Send, O: Send, E: Send + Sync> Drop for Call<I, O, E> {
    fn drop(&mut self) {
        let Stage::Submitted(reply, seq) = &self.stage else {
            return;
        };
        let lost = reply.detach();
        if self.mode != Mode::Enqueue {
            self.shared.cancel(*seq, reply);
        } else if let Some(kind) = lost {
            self.shared.report_lost(kind);
        }
    }
}
