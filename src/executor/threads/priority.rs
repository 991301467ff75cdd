//! Thread priorities.
//!
//! On Linux a new thread inherits the nice value of the thread that starts it, and may not lower it
//! without a privilege. So a low thread must not start threads itself. It asks the *starter*, one
//! thread of normal priority that the process has for as long as it has any low worker.
//!
//! *Normal* is the priority of the process's main thread.

use std::io;
use std::process;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::thread::{self, JoinHandle};

use self::system::{nice_values, set_nice};

/// A thread that is this many nice levels down gets about a tenth of a CPU that it shares with a
/// normal one. That keeps it from starving, and from holding a lock for long.
const LOW: i32 = 10;

/// This is not a model checker's mutex, since those cannot be static.
static STARTER: Mutex<Weak<Starter>> = Mutex::new(Weak::new());

/// The process that last had a starter, or 0. A child of `fork` has its parent's `STARTER`, but not
/// that thread.
static STARTED_IN: AtomicU32 = AtomicU32::new(0);

type Request = Box<dyn FnOnce() + Send>;

/// Keeps the starter running. Dropping the last reference joins it.
pub(crate) struct Starter(Option<(mpsc::Sender<Request>, JoinHandle<()>)>);

impl Starter {
    /// The starter, which is started if there is none. Fails where threads have no priorities.
    pub(crate) fn get() -> io::Result<Arc<Starter>> {
        nice_values()?;
        let mut current = STARTER.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(starter) = Starter::of_this_process(&current) {
            return Ok(starter);
        }
        let (sender, requests) = mpsc::channel::<Request>();
        let builder = thread::Builder::new().name("coremax-starter".into());
        let thread = builder.spawn(move || requests.iter().for_each(|request| request()))?;
        let starter = Arc::new(Starter(Some((sender, thread))));
        *current = Arc::downgrade(&starter);
        STARTED_IN.store(process::id(), Relaxed);
        Ok(starter)
    }

    fn of_this_process(current: &Weak<Starter>) -> Option<Arc<Starter>> {
        if STARTED_IN.load(Relaxed) != process::id() {
            return None;
        }
        current.upgrade()
    }

    /// `None` on the starter itself, where a thread factory may submit a task and must not wait for itself.
    fn running_elsewhere() -> Option<Arc<Starter>> {
        let starter =
            Starter::of_this_process(&STARTER.lock().unwrap_or_else(PoisonError::into_inner))?;
        let (_, thread) = starter.0.as_ref()?;
        (thread.thread().id() != thread::current().id()).then_some(starter)
    }

    fn call<T: Send + 'static>(&self, f: impl FnOnce() -> T + Send + 'static) -> T {
        let (requests, _) = self.0.as_ref().expect("only `drop` takes these");
        let (reply, result) = mpsc::channel();
        let _ = requests.send(Box::new(move || _ = reply.send(f())));
        result.recv().expect("the starter answers every request")
    }

    /// Makes the calling thread low. The thread must keep the result while it may start others.
    pub(crate) fn lower_this_thread(self: Arc<Self>) -> io::Result<Arc<Starter>> {
        let (own, normal) = nice_values()?;
        set_nice(own.max(normal + LOW)).map(|()| self)
    }
}

impl Drop for Starter {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

/// Calls `f`, which must not panic, on the starter if this thread is low and there is one.
pub(crate) fn call_at_normal<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> T {
    // Most programs never have a low thread, and need not ask the system.
    if STARTED_IN.load(Relaxed) == 0 {
        return f();
    }
    match lowered().and_then(|_| Starter::running_elsewhere()) {
        Some(starter) => starter.call(f),
        None => f(),
    }
}

/// Has `spawn` start a thread of normal priority that calls `main`. `spawn` must not panic.
pub(crate) fn spawn_normal<T: Send + 'static>(
    spawn: impl FnOnce(Request) -> T + Send + 'static,
    main: impl FnOnce() + Send + 'static,
) -> T {
    let Some((inherited, normal)) = lowered() else {
        return spawn(Box::new(main));
    };
    if let Some(starter) = Starter::running_elsewhere() {
        return starter.call(move || spawn(Box::new(main)));
    }
    // The program has lowered this thread itself. The new thread goes back up if it is allowed to,
    // unless a thread factory has given it a priority of its own.
    spawn(Box::new(move || {
        if nice_values().is_ok_and(|(own, _)| own == inherited) {
            let _ = set_nice(normal);
        }
        main();
    }))
}

/// This thread's nice value and the normal one, if this thread is below normal.
fn lowered() -> Option<(i32, i32)> {
    nice_values().ok().filter(|(own, normal)| own > normal)
}

/// These two systems give each thread a nice value. Elsewhere it belongs to the whole process.
#[cfg(all(any(target_os = "linux", target_os = "android"), not(coremax_model)))]
mod system {
    use rustix::process::{getpid, getpriority_process, setpriority_process};

    /// The nice values of this thread and of the main thread. A higher one is a lower priority.
    pub(super) fn nice_values() -> std::io::Result<(i32, i32)> {
        let own = getpriority_process(None)?;
        Ok((own, getpriority_process(Some(getpid()))?))
    }

    /// The system takes a value that is too high for its highest.
    pub(super) fn set_nice(value: i32) -> std::io::Result<()> {
        Ok(setpriority_process(None, value)?)
    }
}

#[cfg(not(all(any(target_os = "linux", target_os = "android"), not(coremax_model))))]
mod system {
    pub(super) fn nice_values() -> std::io::Result<(i32, i32)> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(super) fn set_nice(_: i32) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, target_os = "linux", not(coremax_model)))]
mod tests {
    use super::*;

    #[test]
    fn the_starter_of_another_process_is_not_used() {
        let parents = Starter::get().unwrap();
        assert!(Arc::ptr_eq(&parents, &Starter::get().unwrap()));
        // This is what a child of `fork` sees.
        STARTED_IN.store(process::id() + 1, Relaxed);
        assert!(!Arc::ptr_eq(&parents, &Starter::get().unwrap()));
    }
}
