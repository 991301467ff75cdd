//! The concurrency primitives: std's, or a model checker's when the models are built.

use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

#[cfg_attr(all(test, coremax_model), path = "model.rs")]
mod native;

pub(crate) use crossbeam_utils::CachePadded;
pub(crate) use native::{
    AtomicBool, AtomicU16, Condvar, JoinHandle, MutexGuard, Parker, ThreadBuilder, Unparker,
    is_finished, thread, thread_local,
};

/// A mutex that ignores poisoning, as no user code runs under one.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(native::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Mutex(native::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap_or_else(PoisonError::into_inner)
}

/// A model checker's wait never times out.
pub(crate) fn wait_timeout<'a, T>(
    condvar: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Duration,
) -> MutexGuard<'a, T> {
    let woken = condvar.wait_timeout(guard, limit);
    woken.unwrap_or_else(PoisonError::into_inner).0
}

/// Parks this thread until `poll` is ready. `before_wait` may put a limit on each wait.
///
/// Unlike an executor's `block_on`, this nests, which inline joins need.
pub(crate) fn block_on<T>(
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    mut before_wait: impl FnMut() -> Option<Duration>,
) -> T {
    struct Unpark(Unparker);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let parker = Parker::new();
    let waker = Waker::from(Arc::new(Unpark(parker.unparker())));
    loop {
        let limit = before_wait();
        if let Poll::Ready(value) = poll(&mut Context::from_waker(&waker)) {
            return value;
        }
        parker.park(limit);
    }
}

/// Parks this thread until `poll` is ready, or for `timeout`. Returns whether it was ready.
pub(crate) fn block_for(timeout: Duration, mut poll: impl FnMut(&mut Context) -> Poll<()>) -> bool {
    let clock = super::Clock::default();
    let until = clock.now().plus(timeout);
    let poll = |cx: &mut Context<'_>| match poll(cx) {
        Poll::Pending if clock.now() < until => Poll::Pending,
        poll => Poll::Ready(poll.is_ready()),
    };
    block_on(poll, || until.timeout_from(clock.now()))
}
