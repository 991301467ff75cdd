//! The primitives of a model checker.

use std::sync::Arc;
use std::time::Duration;

#[cfg(coremax_model = "loom")]
use loom as checker;
#[cfg(coremax_model = "shuttle")]
use shuttle as checker;

pub(crate) use checker::sync::atomic::{AtomicBool, AtomicU16};
pub(crate) use checker::sync::{Condvar, Mutex, MutexGuard};
pub(crate) use checker::thread::{self, Builder as ThreadBuilder, JoinHandle};
pub(crate) use checker::thread_local;

/// The checkers cannot tell, so every thread is left for termination to join.
pub(crate) fn is_finished(_: &JoinHandle<()>) -> bool {
    false
}

/// Never times out by itself: a model fires timeouts with `Executor::advance`.
pub(crate) struct Parker(Unparker);

#[derive(Clone)]
pub(crate) struct Unparker(Arc<(Mutex<bool>, Condvar)>);

impl Parker {
    pub(crate) fn new() -> Parker {
        Parker(Unparker(Arc::new((Mutex::new(false), Condvar::new()))))
    }

    pub(crate) fn unparker(&self) -> Unparker {
        self.0.clone()
    }

    pub(crate) fn park(&self, _: Option<Duration>) {
        let (token, changed) = &*self.0.0;
        let mut token = token.lock().unwrap();
        while !std::mem::take(&mut *token) {
            token = changed.wait(token).unwrap();
        }
    }
}

impl Unparker {
    pub(crate) fn unpark(&self) {
        let (token, changed) = &*self.0;
        *token.lock().unwrap() = true;
        changed.notify_one();
    }
}
