//! A task that produces a stream of items.

use std::fmt;
use std::io;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::{FusedStream, Stream};

use crate::channel::Channel;
use crate::error::{AbortReason, JoinError};
use crate::executor::{Backoff, ClockWait, OnFull};
use crate::pool::{Pool, Run};
use crate::raw_task::{CancelToken, TaskContext, TaskKind, Watch, cancellable};
use crate::util::budgeted;
use crate::util::sync::Mutex;

/// Boxed, so that a large closure is not copied from one stack frame to the next.
type Producer<T, E> = Box<dyn FnOnce(&Sender<T>) -> Result<(), E> + Send>;

/// # Streams
impl Pool {
    /// Runs `produce` as one task, and gives the items that it sends as a stream.
    ///
    /// The task is submitted at the first poll, as with [`run`](Pool::run), and takes its options
    /// from [`with`](Pool::with). At most `buffer` items are ahead of the consumer. With 0, each
    /// item is sent only when the consumer asks for it.
    ///
    /// The task has the span and the task-locals of this call, so a handler can return the stream as
    /// its body. Any that this call lacks are taken at the first poll.
    ///
    /// After the items that were sent comes the task's error, panic, refusal or timeout, if any. So
    /// a stream that was cut short never ends as if it were complete. A consumer that stalls holds
    /// the worker, so use [`Sender::send_timeout`] if the consumer is a network client. It also holds a thread that
    /// runs the task after `shutdown_now` has handed it back.
    ///
    /// ```
    /// use futures::TryStreamExt;
    ///
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// let pool = coremax::Pool::fixed(2);
    /// let lines = pool.stream(16, |sender| {
    ///     for line in std::io::BufRead::lines("one\ntwo".as_bytes()) {
    ///         sender.send(line?)?;
    ///     }
    ///     std::io::Result::Ok(())
    /// });
    /// assert_eq!(lines.try_collect::<Vec<_>>().await?, ["one", "two"]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the stream cancels the task. Dropping a call of `next` loses no item.
    #[track_caller]
    pub fn stream<T: Send + 'static, E: From<JoinError> + Send + 'static>(
        &self,
        buffer: usize,
        produce: impl FnOnce(&Sender<T>) -> Result<(), E> + Send + 'static,
    ) -> TaskStream<T, E> {
        self.stream_or(buffer, Box::new(produce), OnFull::WAIT)
    }

    /// [`stream`](Pool::stream), but refused at once by a full pool, as [`try_run`](Pool::try_run) is.
    /// The refusal is the stream's only item.
    ///
    /// ```
    /// # use coremax::{Pool};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let pool = Pool::fixed(2);
    /// use futures::TryStreamExt;
    ///
    /// let mut rows = pool.try_stream(16, |sender| sender.send(7));
    /// assert_eq!(rows.try_next().await?, Some(7)); // A refusal would come here.
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn try_stream<T: Send + 'static, E: From<JoinError> + Send + 'static>(
        &self,
        buffer: usize,
        produce: impl FnOnce(&Sender<T>) -> Result<(), E> + Send + 'static,
    ) -> TaskStream<T, E> {
        self.stream_or(buffer, Box::new(produce), OnFull::Reject)
    }

    #[track_caller]
    fn stream_or<T: Send + 'static, E: Send + 'static>(
        &self,
        buffer: usize,
        produce: Producer<T, E>,
        on_full: OnFull,
    ) -> TaskStream<T, E> {
        let channel = Channel::new(buffer, &self.executor().spinner);
        let shared = Arc::clone(&channel);
        let task = cancellable(move |token| {
            let on_cancel = Arc::clone(&shared);
            let _wake = token.wake_on_cancel(move || on_cancel.close());
            let channel = shared;
            let token = token.clone();
            produce(&Sender { channel, token })
        });
        TaskStream {
            run: Some(Run::new(
                self,
                self.new_task(task, TaskKind::Interactive),
                on_full,
            )),
            context: Mutex::new(self.current_context()),
            clock: ClockWait::default(),
            watch: None,
            backoff: Backoff::default(),
            channel,
        }
    }
}

/// Sends the items of a [`Pool::stream`].
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// let rows = pool.stream(16, |sender| (0..100).try_for_each(|row| sender.send(row)));
/// # Ok(()) }
/// ```
pub struct Sender<T> {
    channel: Arc<Channel<T>>,
    token: CancelToken,
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("token", &self.token)
            .finish_non_exhaustive()
    }
}

impl<T> Sender<T> {
    /// The task's token, to interrupt work between two items.
    pub fn token(&self) -> &CancelToken {
        &self.token
    }

    /// Sends an item, and blocks this thread while the buffer is full.
    ///
    /// # Errors
    ///
    /// Fails at once when the task is cancelled or times out, also while it is blocked. Return the
    /// error with `?`: no one will receive another item.
    pub fn send(&self, item: T) -> Result<(), JoinError> {
        self.send_timeout(item, Duration::MAX)
    }

    /// [`send`](Self::send), but if the consumer takes nothing for this long, the stream's task ends as
    /// `TimedOut`. Unlike a timeout on the task, this tells a stalled download from a long one.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let rows = coremax::Pool::fixed(1).stream(16, |sender| {
    ///     (0..1_000_000).try_for_each(|row| sender.send_timeout(row, Duration::from_secs(30)))
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// At that limit, and otherwise as for `send`.
    pub fn send_timeout(&self, item: T, limit: Duration) -> Result<(), JoinError> {
        if !self.token.is_cancelled() && self.channel.send(item, limit).is_ok() {
            return Ok(());
        }
        // The channel closes only after a cancel, so this changes nothing unless the limit has passed.
        let task = &self.token.task;
        Arc::clone(task).cancel(AbortReason::TIMED_OUT);
        let reason = task.abort_reason().unwrap_or(AbortReason::CANCELLED);
        Err(JoinError::aborted(task.id(), true, reason))
    }
}

impl<T: From<Vec<u8>>> Sender<T> {
    /// Sends each write as one item, with [`send_timeout`](Self::send_timeout) and `idle_limit`. It is
    /// for an encoder whose output is an HTTP body. Put a `BufWriter` in front if the writes are small.
    ///
    /// ```
    /// use std::io::Write;
    /// use std::time::Duration;
    /// use futures::TryStreamExt;
    ///
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// let body = coremax::Pool::fixed(2).stream::<Vec<u8>, std::io::Error>(8, |sender| {
    ///     sender.writer(Duration::from_secs(30)).write_all(b"id,name\n")
    /// });
    /// assert_eq!(body.try_concat().await?, b"id,name\n");
    /// # Ok(()) }
    /// ```
    pub fn writer(&self, idle_limit: Duration) -> impl io::Write + '_ {
        Writer {
            sender: self,
            idle_limit,
        }
    }
}

struct Writer<'a, T> {
    sender: &'a Sender<T>,
    idle_limit: Duration,
}

impl<T: From<Vec<u8>>> io::Write for Writer<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Some consumers take an empty chunk for the end.
        if !bytes.is_empty() {
            self.sender
                .send_timeout(bytes.to_vec().into(), self.idle_limit)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The stream of [`Pool::stream`]. Dropping it cancels the task.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// use futures::TryStreamExt;
///
/// let mut rows = pool.stream(16, |sender| sender.send("the only row"));
/// while let Some(row) = rows.try_next().await? {
///     println!("{row}");
/// }
/// # Ok(()) }
/// ```
#[must_use = "the task is not submitted until the stream is polled"]
pub struct TaskStream<T, E> {
    /// `None` once the task's outcome has been given out.
    run: Option<Run<Result<(), E>>>,
    /// The context of the call that made the stream, until the first poll. The mutex makes it `Sync`.
    context: Mutex<TaskContext>,
    clock: ClockWait,
    /// `Some` from the first poll that finds no item until the next item comes.
    watch: Option<Watch>,
    backoff: Backoff,
    channel: Arc<Channel<T>>,
}

impl<T, E> fmt::Debug for TaskStream<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskStream")
            .field("task", &self.run)
            .finish_non_exhaustive()
    }
}

impl<T, E: From<JoinError>> Stream for TaskStream<T, E> {
    type Item = Result<T, E>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let TaskStream {
            run,
            context,
            clock,
            watch,
            backoff,
            channel,
        } = &mut *self;
        let Some(task) = run else {
            return Poll::Ready(None);
        };
        if !task.is_submitted() {
            let context = mem::take(&mut *context.lock());
            task.submit(context);
        }
        let should_hold = task.pool.executor().config.hold_paused_clock;
        let next = budgeted(cx, |cx| {
            let mut next = clock.poll(should_hold, cx, |cx| poll_item(task, channel, cx));
            if next.is_pending() {
                let spinner = &task.pool.executor().spinner;
                let watch = watch.get_or_insert_with(|| spinner.begin_watch(backoff));
                ready!(backoff.continue_watch(watch, cx, || channel.has_items()));
                next = clock.poll(should_hold, cx, |cx| poll_item(task, channel, cx));
            }
            if let Some(mut watch) = watch.take() {
                backoff.end_watch(&mut watch);
            }
            next
        });
        if let Some(item) = ready!(next) {
            return Poll::Ready(Some(Ok(item)));
        }
        let outcome = task.take_outcome();
        *run = None;
        let result = outcome.unwrap_or_else(|error| Err(error.into()));
        Poll::Ready(result.err().map(Err))
    }
}

/// The next item, or `None` once the task has an outcome and has no item left.
fn poll_item<T, V>(
    task: &mut Run<V>,
    channel: &Channel<T>,
    cx: &mut Context<'_>,
) -> Poll<Option<T>> {
    if let Some(item) = channel.receive_or_register(cx) {
        return Poll::Ready(Some(item));
    }
    ready!(task.poll_finished(cx));
    // A task that timed out is still running. Whatever it has sent by now comes first.
    channel.close();
    Poll::Ready(channel.try_receive())
}

impl<T, E: From<JoinError>> FusedStream for TaskStream<T, E> {
    fn is_terminated(&self) -> bool {
        self.run.is_none()
    }
}
