//! The tasks that take the waiting items and run them.
//!
//! While items wait, either a task is on its way that will take them, or as many batches are running
//! as may be. Each of those submits the next task before it ends, which a graceful shutdown allows.
//! That task joins the back of the pool's queue, so the pool's other tasks get their turns.

use std::panic;
use std::sync::Arc;

use super::error::BatchError;
use super::queue::{Queue, Shared, Sizes};
use super::reply::Reply;
use crate::error::{AbortReason, JoinError};
use crate::executor::{OnFull, When};
use crate::raw_task::{CancelToken, Header, Task, TaskKind, TaskRef, new_task};
use crate::util::{TaskId, mark, unwind};

#[derive(Default)]
pub(super) struct Batches {
    running: usize,
    unstarted: Vec<Unstarted>,
}

struct Unstarted {
    task: TaskRef,
    /// Until the pool has accepted the task, a shutdown may refuse it. So no other caller counts on it.
    is_accepted: bool,
}

impl Batches {
    pub(super) fn may_start(&self, sizes: Sizes) -> bool {
        self.running < sizes.concurrency
    }

    fn remove_unstarted(&mut self, id: TaskId) -> Option<TaskRef> {
        let index = self
            .unstarted
            .iter()
            .position(|each| each.task.id() == id)?;
        Some(self.unstarted.swap_remove(index).task)
    }
}

type Replies<O, E> = Arc<Vec<Arc<Reply<O, E>>>>;

impl<I: Send + 'static, O: Send + 'static, E: Send + Sync + 'static> Shared<I, O, E> {
    /// Makes a task for the waiting items, if they need one. The caller must unlock, and submit it.
    pub(super) fn plan_batch(self: &Arc<Self>, queue: &mut Queue<I, O, E>) -> Option<TaskRef> {
        let batches = &mut queue.batches;
        let is_on_its_way = batches.unstarted.iter().any(|each| each.is_accepted);
        if queue.items.is_empty() || is_on_its_way || !batches.may_start(self.sizes) {
            return None;
        }
        let id = TaskId::next();
        let shard = Arc::clone(&self.shard);
        let options = self.batch_options.clone();
        let header = Header::new(id, TaskKind::Enqueued, self.location, shard, options);
        let shared = Some(Arc::clone(self));
        let (task, _handle) = new_task(header, BatchTask { shared, id });
        batches.unstarted.push(Unstarted {
            task: Arc::clone(&task),
            is_accepted: false,
        });
        Some(task)
    }

    pub(super) fn submit_batch(&self, task: Option<TaskRef>) {
        let Some(task) = task else {
            return;
        };
        let id = task.id();
        let executor = &self.executor;
        let context = executor.current_context(&self.batch_options);
        // A refusal drops the task, which takes it off the list.
        let _ = executor.submit(
            task,
            When::Now(OnFull::WaitPastLimit),
            context,
            executor.clock.now(),
        );
        let unstarted = &mut self.queue.lock().batches.unstarted;
        if let Some(own) = unstarted.iter_mut().find(|each| each.task.id() == id) {
            own.is_accepted = true;
        }
    }

    fn run_batch(self: &Arc<Self>, id: TaskId, token: &CancelToken) {
        let mut queue = self.queue.lock();
        queue.batches.remove_unstarted(id);
        if queue.items.is_empty() || !queue.batches.may_start(self.sizes) {
            return mark("batch not needed");
        }
        queue.batches.running += 1;
        let now = self.executor.clock.now();
        let most = self.sizes.max_items.min(self.sizes.capacity);
        let count = most.min(queue.items.len());
        let mut values = Vec::with_capacity(count);
        let mut replies = Vec::with_capacity(count);
        let mut late = Vec::new();
        for item in (0..count).filter_map(|_| queue.items.pop_oldest()) {
            // The timer may be running late, but an expired item must not start.
            if item.start_by <= now {
                late.push(item);
            } else {
                item.reply.start();
                values.push(item.value);
                replies.push(item.reply);
            }
        }
        let beside_this = self.plan_batch(&mut queue);
        let has_backlog = !queue.items.is_empty();
        drop(queue);
        if has_backlog {
            self.executor.note_backlog();
        }
        self.submit_batch(beside_this);
        for item in late {
            self.end(item, AbortReason::TIMED_OUT);
        }

        let panic = self.call(values, Arc::new(replies), token);

        let mut queue = self.queue.lock();
        queue.batches.running -= 1;
        let next = self.plan_batch(&mut queue);
        drop(queue);
        self.submit_batch(next);
        if let Some(panic) = panic {
            // The task panics too, so that the metrics and the log show it.
            panic::resume_unwind(Box::new(panic.to_string()));
        }
    }

    /// Calls the user's function, and answers the callers. Returns any panic.
    fn call(
        &self,
        values: Vec<I>,
        replies: Replies<O, E>,
        token: &CancelToken,
    ) -> Option<JoinError> {
        if values.is_empty() {
            return None;
        }
        // Only `shutdown_now` cancels a batch, and its callers must not wait for the function.
        let on_cancel = Arc::clone(&replies);
        let _stop = token.wake_on_cancel(move || {
            for reply in &*on_cancel {
                reply.abort(AbortReason::SHUTDOWN);
            }
        });
        let result = unwind::catch(|| {
            let items = values.len();
            (self.run)(values).inspect(|outputs| {
                let outputs = outputs.len();
                assert!(
                    outputs == items,
                    "a batcher's function returned {outputs} outputs for {items} items; \
                     return one for each item, in the same order"
                );
            })
        });
        let error = match result {
            Ok(Ok(outputs)) => {
                for (reply, output) in replies.iter().zip(outputs) {
                    reply.resolve(Ok(output));
                }
                return None;
            }
            Ok(Err(error)) => BatchError::Failed(Arc::new(error)),
            Err(payload) => BatchError::Join(JoinError::panicked(token.task.id(), payload)),
        };
        for reply in &*replies {
            reply.resolve(Err(error.clone()));
        }
        let panic = match &error {
            BatchError::Join(panic) => Some(panic.clone()),
            BatchError::Failed(_) => None,
        };
        unwind::dispose(error);
        panic
    }

    /// Notes that the pool has dropped a task unrun. If no other will come, the items end as it did.
    fn lose_batch(&self, id: TaskId) {
        let mut queue = self.queue.lock();
        let task = queue.batches.remove_unstarted(id);
        if queue.batches.running > 0 || !queue.batches.unstarted.is_empty() {
            return;
        }
        let items = queue.items.drain();
        drop(queue);
        let reason = task.and_then(|task| task.abort_reason());
        let reason = reason.unwrap_or(AbortReason::SHUTDOWN);
        for item in items {
            mark("batch refused");
            self.end(item, reason.clone());
        }
    }
}

struct BatchTask<I: Send + 'static, O: Send + 'static, E: Send + Sync + 'static> {
    /// `None` once the task has run.
    shared: Option<Arc<Shared<I, O, E>>>,
    id: TaskId,
}

impl<I: Send, O: Send, E: Send + Sync> Task for BatchTask<I, O, E> {
    type Output = ();

    fn run(mut self, token: &CancelToken) {
        if let Some(shared) = self.shared.take() {
            shared.run_batch(self.id, token);
        }
    }
}

impl<I: Send, O: Send, E: Send + Sync> Drop for BatchTask<I, O, E> {
    fn drop(&mut self) {
        if let Some(shared) = &self.shared {
            shared.lose_batch(self.id);
        }
    }
}
