//! The primitives of a real build.

use std::time::Duration;

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU16};
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};
pub(crate) use std::thread::{self, Builder as ThreadBuilder, JoinHandle, Thread as Unparker};
pub(crate) use std::thread_local;

pub(crate) fn is_finished(thread: &JoinHandle<()>) -> bool {
    thread.is_finished()
}

/// Parks the thread that made it. An unpark that comes first is kept, and wake-ups can be spurious.
pub(crate) struct Parker(Unparker);

impl Parker {
    pub(crate) fn new() -> Parker {
        Parker(thread::current())
    }

    pub(crate) fn unparker(&self) -> Unparker {
        self.0.clone()
    }

    pub(crate) fn park(&self, timeout: Option<Duration>) {
        match timeout {
            Some(timeout) => thread::park_timeout(timeout),
            None => thread::park(),
        }
    }
}
