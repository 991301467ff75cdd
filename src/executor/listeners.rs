//! Those who hold work that the scheduler does not know of. They are told of a shutdown, and asked
//! what is waiting.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::Executor;
use super::threads::DeferredCall;
use crate::config::State;
use crate::metrics::WaitingTasks;
use crate::scheduler::Actions;
use crate::util::{Timestamp, unwind};

pub(crate) trait Listener: Send + Sync {
    /// Notes that the pool has reached `state`. This must run no user code, and returns a call that
    /// does so, if there is any.
    fn close(self: Arc<Self>, state: State) -> Option<Box<dyn FnOnce() + Send>>;

    /// The work that waits here, for a dump and for the stall watch.
    fn waiting(&self, _now: Timestamp) -> Option<WaitingTasks> {
        None
    }
}

/// This is not a model checker's mutex, which would add schedules to every model's shutdown.
#[derive(Default)]
pub(super) struct Listeners(Mutex<Vec<Weak<dyn Listener>>>);

impl Listeners {
    fn lock(&self) -> MutexGuard<'_, Vec<Weak<dyn Listener>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Executor {
    pub(crate) fn add_listener(&self, listener: Weak<dyn Listener>) {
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

    pub(super) fn waiting_in_listeners(&self, now: Timestamp) -> Vec<WaitingTasks> {
        let listeners = self.listeners.lock().clone();
        let ask = |listener: Arc<dyn Listener>| {
            let waiting = listener.waiting(now);
            // This may have become the last reference to the user's function.
            unwind::dispose(listener);
            waiting
        };
        listeners
            .iter()
            .filter_map(Weak::upgrade)
            .filter_map(ask)
            .collect()
    }

    pub(crate) fn call_on_helper(&self, call: impl FnOnce() + Send + 'static) {
        self.defer(vec![DeferredCall::new(false, call)]);
    }
}
