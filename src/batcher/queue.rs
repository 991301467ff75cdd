//! The items that wait for a batch: how they come in, and every way that they end without one.

use std::panic::Location;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use tokio::runtime::Handle;

use super::batch::Batches;
use super::reply::{Held, Reply};
use crate::config::State;
use crate::error::{AbortReason, JoinErrorKind, RejectReason, Rejected};
use crate::executor::{Backoff, Executor, Listener, Sleep};
use crate::metrics::WaitingTasks;
use crate::pool::Pool;
use crate::raw_task::{PoolShard, TaskOptions};
use crate::util::sync::Mutex;
use crate::util::{Seq, SeqQueue, Timestamp, unwind};

/// A shorter `max_queue_wait` counts as this. Even an idle worker takes a moment to begin a batch, so
/// with zero no item would ever run.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

pub(super) type BatchFn<I, O, E> = Box<dyn Fn(Vec<I>) -> Result<Vec<O>, E> + Send + Sync>;

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) max_items: usize,
    pub(super) capacity: usize,
    pub(super) concurrency: usize,
}

/// Which call an item came from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Run,
    TryRun,
    Enqueue,
}

/// What a batcher's clones, futures and batches share.
pub(super) struct Shared<I, O, E> {
    pub(super) executor: Arc<Executor>,
    pub(super) shard: Arc<PoolShard>,
    pub(super) run: BatchFn<I, O, E>,
    pub(super) location: &'static Location<'static>,
    pub(super) sizes: Sizes,
    /// The view's options, whose time limits are for the items.
    item_options: TaskOptions,
    pub(super) batch_options: TaskOptions,
    pub(super) backoff: Backoff,
    /// This is locked before a reply, a task and the scheduler.
    pub(super) queue: Mutex<Queue<I, O, E>>,
}

pub(super) struct Queue<I, O, E> {
    /// The first `capacity` items have places, and the others wait for one.
    pub(super) items: SeqQueue<Item<I, O, E>>,
    pub(super) batches: Batches,
    pool_state: State,
}

pub(super) struct Item<I, O, E> {
    pub(super) value: I,
    pub(super) reply: Arc<Reply<O, E>>,
    mode: Mode,
    since: Timestamp,
    /// The item times out if no batch has taken it by then.
    pub(super) start_by: Timestamp,
}

/// Where a new item went.
pub(super) struct Place {
    /// `Seq::NONE` if the item has ended already.
    pub(super) seq: Seq,
    /// Whether no other item was waiting.
    pub(super) is_alone: bool,
}

impl<I, O, E> Shared<I, O, E> {
    pub(super) fn waiting(&self) -> usize {
        self.queue.lock().items.len().min(self.sizes.capacity)
    }
}

impl<I: Send + 'static, O: Send + 'static, E: Send + Sync + 'static> Shared<I, O, E> {
    pub(super) fn new(
        pool: &Pool,
        run: BatchFn<I, O, E>,
        location: &'static Location<'static>,
        sizes: Sizes,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared {
            executor: Arc::clone(pool.executor()),
            shard: pool.shard(),
            run,
            location,
            sizes,
            item_options: pool.options.clone(),
            batch_options: pool.options.clone().for_batches(),
            backoff: Backoff::default(),
            queue: Mutex::new(Queue {
                items: SeqQueue::default(),
                batches: Batches::default(),
                pool_state: State::Running,
            }),
        });
        pool.executor().add_listener(Arc::downgrade(&shared) as _);
        // The state is read after that, so a shutdown is either seen here or reported later.
        let mut queue = shared.queue.lock();
        queue.pool_state = queue.pool_state.max(pool.state());
        drop(queue);
        shared
    }

    /// Queues an item, or ends it through its reply.
    pub(super) fn submit(
        self: &Arc<Self>,
        value: I,
        reply: &Arc<Reply<O, E>>,
        mode: Mode,
    ) -> Place {
        let now = self.executor.clock.now();
        let limits = self.time_limits(mode, now);
        let item = Item {
            value,
            reply: Arc::clone(reply),
            mode,
            since: now,
            start_by: limits.start_by.min(limits.end_by),
        };
        let mut queue = self.queue.lock();
        let must_wait = !queue.batches.may_start(self.sizes);
        let is_late = limits.end_by <= now;
        let refusal = self.refusal(&queue, mode);
        if refusal.is_some() || is_late {
            drop(queue);
            if let Some(rejected) = &refusal {
                self.executor.reject_reservation(rejected);
            }
            self.end(
                item,
                refusal.map_or(AbortReason::TIMED_OUT, AbortReason::from),
            );
            return Place {
                seq: Seq::NONE,
                is_alone: false,
            };
        }
        let is_alone = queue.items.is_empty();
        let seq = queue.items.push(item);
        let batch = self.plan_batch(&mut queue);
        drop(queue);

        if is_alone && must_wait {
            self.executor.note_backlog();
        }
        let holds_exit = mode == Mode::Enqueue && self.executor.config.wait_at_exit;
        if holds_exit || limits.start_by.min(limits.end_by) != Timestamp::NEVER {
            let hold_exit = || self.executor.hold_exit(Handle::try_current().ok().as_ref());
            reply.hold(Held {
                _exit: holds_exit.then(hold_exit),
                _timers: self.set_timers(&limits, seq, reply),
            });
        }
        self.submit_batch(batch);
        Place { seq, is_alone }
    }

    fn refusal(&self, queue: &Queue<I, O, E>, mode: Mode) -> Option<Rejected> {
        let executor = &self.executor;
        let is_follow_up = || {
            (mode == Mode::Enqueue || executor.config.drain_on_shutdown)
                && executor.is_running_task()
        };
        let is_open = match queue.pool_state {
            State::Running => true,
            State::Shutdown => is_follow_up(),
            _ => false,
        };
        let waiters = queue.items.len().checked_sub(self.sizes.capacity);
        let is_full = |waiters| mode == Mode::TryRun || waiters >= executor.max_waiters();
        let reason = if !is_open {
            RejectReason::Shutdown
        } else if waiters.is_some_and(is_full) {
            RejectReason::Full
        } else {
            return None;
        };
        Some(self.rejection(queue, reason))
    }

    /// A refusal that has the batcher's counts in place of the pool's.
    fn rejection(&self, queue: &Queue<I, O, E>, reason: RejectReason) -> Rejected {
        let queued = queue.items.len().min(self.sizes.capacity);
        Rejected {
            queued,
            waiting_for_room: queue.items.len() - queued,
            ..self.executor.rejection(reason)
        }
    }

    fn time_limits(&self, mode: Mode, now: Timestamp) -> TimeLimits {
        let pools_limit = self.executor.max_queue_wait();
        let pools_limit = pools_limit.filter(|_| mode != Mode::Enqueue);
        let wait = self.item_options.own_max_queue_wait().or(pools_limit);
        TimeLimits {
            start_by: wait.map_or(Timestamp::NEVER, |wait| now.plus(wait.max(SHORTEST_WAIT))),
            end_by: self.item_options.expires_at(now),
        }
    }

    /// The timers need no poll, since an enqueued item may have no caller.
    fn set_timers(
        self: &Arc<Self>,
        limits: &TimeLimits,
        seq: Seq,
        reply: &Arc<Reply<O, E>>,
    ) -> Vec<Sleep> {
        let times = [(limits.start_by, None), (limits.end_by, Some(reply))];
        let times = times.into_iter().filter(|(at, _)| *at != Timestamp::NEVER);
        let set = |(at, reply): (Timestamp, Option<&Arc<Reply<O, E>>>)| {
            let timeout = Timeout {
                shared: Arc::downgrade(self),
                at,
                seq,
                reply: reply.cloned(),
            };
            Sleep::waking(&self.executor, at, Waker::from(Arc::new(timeout)))
        };
        times.map(set).collect()
    }

    /// Takes out the item of a caller that has left, unless its batch has begun.
    pub(super) fn cancel(&self, seq: Seq, reply: &Reply<O, E>) {
        let item = self.queue.lock().items.remove(seq);
        unwind::dispose(item);
        reply.abort(AbortReason::CANCELLED);
    }

    /// Drops an item that will not run, and then tells its caller (P4).
    pub(super) fn end(&self, item: Item<I, O, E>, reason: AbortReason) {
        let kind = reason.kind();
        unwind::dispose(item.value);
        if item.reply.abort(reason) && item.mode == Mode::Enqueue {
            self.report_lost(kind);
        }
    }

    pub(super) fn report_lost(&self, kind: JoinErrorKind) {
        let name = self
            .item_options
            .settings()
            .and_then(|set| set.name.as_deref());
        self.executor.warn_of_loss(name, self.location, kind);
    }
}

impl<I: Send + 'static, O: Send + 'static, E: Send + Sync + 'static> Listener for Shared<I, O, E> {
    fn waiting(&self, now: Timestamp) -> Option<WaitingTasks> {
        let queue = self.queue.lock();
        let (_, oldest) = queue.items.oldest()?;
        Some(WaitingTasks {
            location: self.location,
            name: self
                .item_options
                .settings()
                .and_then(|set| set.name.clone()),
            count: queue.items.len(),
            longest_wait: now.since(oldest.since),
        })
    }

    fn close(self: Arc<Self>, state: State) -> Option<Box<dyn FnOnce() + Send>> {
        let mut queue = self.queue.lock();
        queue.pool_state = queue.pool_state.max(state);
        let mut reason = AbortReason::SHUTDOWN;
        let mut ended = Vec::new();
        if state > State::Shutdown {
            ended.extend(queue.items.drain());
        } else if !self.executor.config.drain_on_shutdown {
            reason = self.rejection(&queue, RejectReason::Shutdown).into();
            let waiters = queue.items.iter().skip(self.sizes.capacity);
            let refused = waiters.filter(|(_, item)| item.mode != Mode::Enqueue);
            for seq in Vec::from_iter(refused.map(|(seq, _)| seq)) {
                ended.extend(queue.items.remove(seq));
            }
        }
        drop(queue);
        if ended.is_empty() {
            return None;
        }
        Some(Box::new(move || {
            for item in ended {
                self.end(item, reason.clone());
            }
        }))
    }
}

/// When an item must have been taken by a batch, and when it must have its outcome.
struct TimeLimits {
    start_by: Timestamp,
    end_by: Timestamp,
}

/// Times an item out when the pool's timer wakes it.
struct Timeout<I, O, E> {
    shared: Weak<Shared<I, O, E>>,
    at: Timestamp,
    seq: Seq,
    /// `None` if the limit is only on the wait for a batch.
    reply: Option<Arc<Reply<O, E>>>,
}

impl<I: Send + 'static, O: Send + 'static, E: Send + Sync + 'static> Wake for Timeout<I, O, E> {
    fn wake(self: Arc<Self>) {
        let Some(shared) = self.shared.upgrade() else {
            return;
        };
        let executor = Arc::clone(&shared.executor);
        // A wake-up comes early only if the system has refused the timer thread.
        let reason = if executor.clock.now() < self.at {
            executor.rejection(RejectReason::SpawnFailed).into()
        } else {
            AbortReason::TIMED_OUT
        };
        let item = shared.queue.lock().items.remove(self.seq);
        if let Some(item) = item {
            // The item's destructor is user code, which must not delay the timer.
            executor.call_on_helper(move || shared.end(item, reason));
        } else if let Some(reply) = &self.reply {
            reply.abort(reason);
        }
    }
}
