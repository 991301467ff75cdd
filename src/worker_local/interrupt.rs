//! Stops a driver's call when its task is cancelled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::executor::priority;
use crate::raw_task::{CancelToken, OnCancel};
use crate::util::sync::Mutex;
use crate::util::unwind;

/// The time between two interrupts. Drivers forget one that comes between two statements.
const INTERVAL: Duration = Duration::from_millis(100);

/// How long an interrupt is given to arrive at a server, before the value is used again. The first is
/// put off for as long, so that no query keeps its worker twice as long as it would without.
const ARRIVAL: Duration = Duration::from_millis(40);

pub(super) type StopDriver = Box<dyn FnMut() + Send>;

/// The interrupt function of one use.
pub(super) struct Interrupter {
    state: Arc<State>,
    token: CancelToken,
}

struct State {
    stop: Mutex<StopDriver>,
    /// Whether user code is in the middle of a call on the value.
    is_armed: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
    last_fired: Mutex<Option<Instant>>,
}

impl Interrupter {
    pub(super) fn new(stop: StopDriver, token: CancelToken) -> Interrupter {
        let state = Arc::new(State {
            stop: Mutex::new(stop),
            is_armed: AtomicBool::new(false),
            thread: Mutex::default(),
            last_fired: Mutex::default(),
        });
        Interrupter { state, token }
    }

    /// Lets a cancel interrupt the driver, until the result is dropped. That waits for an interrupt
    /// which is under way.
    pub(super) fn arm(&self) -> Armed {
        let state = Arc::clone(&self.state);
        state.is_armed.store(true, SeqCst);
        // Whoever cancels may be an async thread, where the driver must not block.
        let on_cancel = self.token.wake_on_cancel(move || {
            let builder = thread::Builder::new().name("coremax-interrupt".into());
            let own = Arc::clone(&state);
            // If the system refuses the thread, the call runs to its end.
            let thread = priority::spawn_normal(|main| builder.spawn(main), move || own.fire());
            *state.thread.lock() = thread.ok();
        });
        Armed {
            state: Arc::clone(&self.state),
            on_cancel: Some(on_cancel),
        }
    }

    pub(super) fn has_fired(&self) -> bool {
        self.state.last_fired.lock().is_some()
    }

    /// Waits until the last interrupt can no longer hit a later call.
    pub(super) fn wait_for_arrival(&self) {
        let waited = self.state.last_fired.lock().map(|at| at.elapsed());
        thread::sleep(ARRIVAL.saturating_sub(waited.unwrap_or(ARRIVAL)));
    }
}

/// The time during which a cancel may interrupt the driver.
pub(super) struct Armed {
    state: Arc<State>,
    on_cancel: Option<OnCancel>,
}

impl Drop for Armed {
    fn drop(&mut self) {
        self.state.is_armed.store(false, SeqCst);
        // Once the callback is gone, no thread can start any more.
        self.on_cancel = None;
        let thread = self.state.thread.lock().take();
        if let Some(thread) = thread {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl State {
    fn fire(&self) {
        let mut next = Instant::now() + ARRIVAL;
        while self.is_armed.load(SeqCst) {
            if let Some(left) = next.checked_duration_since(Instant::now()) {
                thread::park_timeout(left);
                continue;
            }
            unwind::contain("an interrupt function", || (self.stop.lock())());
            next = *self.last_fired.lock().insert(Instant::now()) + INTERVAL;
        }
    }
}
