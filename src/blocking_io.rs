//! Blocking `Read` and `Write` over async I/O.

use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::unconstrained;

use crate::executor::WaitGuard;
use crate::metrics::WaitingFor;
use crate::raw_task::CancelToken;
use crate::util::sync;

/// # Blocking on async I/O
impl CancelToken {
    /// Lets this task use `io` from blocking code, such as a decoder or an archive library.
    ///
    /// The result implements `Read`, `BufRead` and `Write` where `io` has tokio's async trait. A cancel
    /// ends any wait with an error that readers do not retry, and that never looks like the end of
    /// the data.
    ///
    /// ```
    /// use std::io::Read;
    /// use std::time::Duration;
    ///
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// let upload: &[u8] = b"anything that is AsyncRead";
    /// let read = coremax::cancellable(move |token| {
    ///     let mut upload = token.blocking_io(upload).idle_timeout(Duration::from_secs(30));
    ///     upload.read_to_end(&mut Vec::new())
    /// });
    /// assert_eq!(coremax::Pool::fixed(2).run(read).await??, 26);
    /// # Ok(()) }
    /// ```
    pub fn blocking_io<T: Unpin>(&self, io: T) -> BlockingIo<T> {
        BlockingIo {
            io,
            token: self.clone(),
            idle_timeout: Duration::MAX,
        }
    }
}

/// Async I/O behind the blocking traits, from [`CancelToken::blocking_io`].
///
/// Each call blocks its thread, so use it only in a task. The runtime that `io` belongs to must be
/// running meanwhile.
///
/// ```
/// use std::io::Write;
///
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// let write = coremax::cancellable(|token| {
///     let mut output = token.blocking_io(Vec::new());
///     output.write_all(b"tea")?;
///     output.shutdown()?;
///     std::io::Result::Ok(output.into_inner())
/// });
/// assert_eq!(coremax::Pool::fixed(2).run(write).await??, b"tea");
/// # Ok(()) }
/// ```
pub struct BlockingIo<T> {
    io: T,
    token: CancelToken,
    idle_timeout: Duration,
}

impl<T> fmt::Debug for BlockingIo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingIo")
            .field("token", &self.token)
            .field("idle_timeout", &self.idle_timeout)
            .finish_non_exhaustive()
    }
}

impl<T> BlockingIo<T> {
    /// A read or write that makes no progress for this long fails as `TimedOut`. It needs no tokio
    /// timer. Default: no limit.
    #[must_use = "this returns the value with the limit set"]
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.idle_timeout = limit;
        self
    }

    /// Gives the async value back.
    pub fn into_inner(self) -> T {
        self.io
    }
}

impl<T: Unpin> BlockingIo<T> {
    /// Flushes the writer and closes it, so that the other side sees the end of the data. Dropping
    /// this value does neither.
    ///
    /// # Errors
    ///
    /// The writer's own, or at a cancel or the idle timeout.
    pub fn shutdown(&mut self) -> io::Result<()>
    where
        T: AsyncWrite,
    {
        self.wait(|io, cx| io.poll_shutdown(cx))
    }

    /// Blocks until `poll` is ready, the task is cancelled, or the idle timeout has passed.
    fn wait<R>(
        &mut self,
        mut poll: impl FnMut(Pin<&mut T>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> io::Result<R> {
        let BlockingIo {
            io,
            token,
            idle_timeout,
        } = self;
        let attempt = std::future::poll_fn(|cx| poll(Pin::new(&mut *io), cx));
        // Under `CallerRuns` this thread may be in a tokio task that has used up its budget.
        let mut attempt = pin!(unconstrained(attempt));
        // This registers for the cancel at its first poll, which data that is ready does not reach.
        let mut cancelled = pin!(unconstrained(async { token.cancelled().await }));
        let mut result = Poll::Pending;
        let mut wait = None;
        token.check()?;
        sync::block_for(*idle_timeout, |cx| {
            result = attempt.as_mut().poll(cx);
            if result.is_ready() {
                return Poll::Ready(());
            }
            wait.get_or_insert_with(|| WaitGuard::new(WaitingFor::BlockingIo));
            cancelled.as_mut().poll(cx)
        });
        // Whoever cancelled may also have closed the other side, which must not pass for its end.
        token.check()?;
        match result {
            Poll::Ready(result) => result,
            Poll::Pending => {
                let message = format!("the other side was idle for {idle_timeout:?}");
                Err(io::Error::new(io::ErrorKind::TimedOut, message))
            }
        }
    }
}

impl<T: AsyncRead + Unpin> Read for BlockingIo<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        self.wait(|io, cx| io.poll_read(cx, &mut buffer))?;
        Ok(buffer.filled().len())
    }
}

impl<T: AsyncBufRead + Unpin> BufRead for BlockingIo<T> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        // The wait cannot return the borrowed bytes, so they are asked for again once they are there.
        if self.wait(|io, cx| io.poll_fill_buf(cx).map_ok(<[u8]>::is_empty))? {
            return Ok(&[]);
        }
        match Pin::new(&mut self.io).poll_fill_buf(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(bytes) => bytes,
            Poll::Pending => Err(io::Error::other(
                "the reader took back bytes that it had buffered",
            )),
        }
    }

    fn consume(&mut self, amount: usize) {
        Pin::new(&mut self.io).consume(amount);
    }
}

impl<T: AsyncWrite + Unpin> Write for BlockingIo<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait(|io, cx| io.poll_write(cx, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.wait(|io, cx| io.poll_flush(cx))
    }
}
