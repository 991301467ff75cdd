//! Tells of a shutdown those who hold work that the scheduler does not know of.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::Executor;
use super::threads::DeferredCall;
use crate::config::State;
use crate::scheduler::Actions;

pub(crate) trait CloseListener: Send + Sync {
    /// Notes that the pool has reached `state`. This must run no user code, and returns a call that
    /// does so, if there is any.
    fn close(self: Arc<Self>, state: State) -> Option<Box<dyn FnOnce() + Send>>;
}

/// This is not a model checker's mutex, which would add schedules to every model's shutdown.
#[derive(Default)]
pub(super) struct Listeners(Mutex<Vec<Weak<dyn CloseListener>>>);

impl Listeners {
    fn lock(&self) -> MutexGuard<'_, Vec<Weak<dyn CloseListener>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Executor {
    pub(crate) fn on_close(&self, listener: Weak<dyn CloseListener>) {
        let mut listeners = self.listeners.lock();
        // Waiting until the list must grow spreads the cost of the scan over the additions.
        if listeners.len() == listeners.capacity() {
            listeners.retain(|listener| listener.strong_count() > 0);
        }
        listeners.push(listener);
    }

    pub(super) fn notify_listeners(&self, state: State, out: &Actions) {
        let listeners = self.listeners.lock().clone();
        let listeners = listeners.iter().filter_map(Weak::upgrade);
        for call in Vec::from_iter(listeners.filter_map(|listener| listener.close(state))) {
            if out.defers_user_code() {
                self.call_on_helper(call);
            } else {
                call();
            }
        }
    }

    pub(crate) fn call_on_helper(&self, call: impl FnOnce() + Send + 'static) {
        self.defer(vec![DeferredCall::new(false, call)]);
    }
}
