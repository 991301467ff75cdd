//! Gates, counters and probes, so that no test has to sleep.

#![allow(dead_code, reason = "each test crate uses a part of this")]

use std::fmt::Debug;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use coremax::{Builder, JoinError, JoinErrorKind, JoinHandle, Metrics, Pool, Queue};
use tokio_test::task::Spawn;
use tracing::{Dispatch, Level};

/// Turns a hang into a failure. No passing test waits for it.
pub const WATCHDOG: Duration = Duration::from_secs(60);
/// A delay that does not end during a test.
pub const HOUR: Duration = Duration::from_secs(3600);
/// A delay that does. Tests wait for its effects, and hold whenever those come.
pub const SOON: Duration = Duration::from_millis(5);

pub const KINDS: [JoinErrorKind; 6] = [
    JoinErrorKind::Panicked,
    JoinErrorKind::Cancelled,
    JoinErrorKind::TimedOut,
    JoinErrorKind::Discarded,
    JoinErrorKind::Rejected,
    JoinErrorKind::Shutdown,
];

/// Waits until `read` gives `expected`.
#[track_caller]
pub fn until_eq<T: PartialEq + Debug>(mut read: impl FnMut() -> T, expected: T) {
    let start = Instant::now();
    loop {
        let actual = read();
        if actual == expected {
            return;
        }
        assert!(
            start.elapsed() < WATCHDOG,
            "stuck at {actual:?}, waiting for {expected:?}"
        );
        thread::yield_now();
    }
}

#[track_caller]
pub fn until(condition: impl FnMut() -> bool) {
    until_eq(condition, true);
}

/// The outcome of a task, without the inline run that `blocking_join` may do.
#[track_caller]
pub fn join<T>(handle: JoinHandle<T>) -> Result<T, JoinError> {
    until(|| handle.is_finished());
    handle.blocking_join()
}

/// Runs a future and polls it only when it is woken, so that a lost wake-up fails the test.
#[track_caller]
pub fn resolve<F: Future>(future: F) -> F::Output {
    struct Signal(AtomicBool, thread::Thread);

    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
            self.1.unpark();
        }
    }

    let signal = Arc::new(Signal(AtomicBool::new(false), thread::current()));
    let (waker, mut future) = (Waker::from(Arc::clone(&signal)), pin!(future));
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return value;
        }
        let start = Instant::now();
        while !signal.0.swap(false, SeqCst) {
            assert!(start.elapsed() < WATCHDOG, "the future was never woken");
            thread::park_timeout(WATCHDOG);
        }
    }
}

/// Polls a future once. It must not be ready.
#[track_caller]
pub fn pending<F: Future>(future: F) -> Spawn<F> {
    let mut future = tokio_test::task::spawn(future);
    assert!(future.poll().is_pending(), "the future is ready too soon");
    future
}

/// The output of a [`pending`] future, whose waker must be called first.
#[track_caller]
pub fn woken<F: Future>(future: Spawn<F>) -> F::Output {
    until(|| future.is_woken());
    resolve(future)
}

/// Why there is no value.
#[track_caller]
pub fn kind<T: Debug>(outcome: Result<T, JoinError>) -> JoinErrorKind {
    outcome.unwrap_err().kind()
}

/// The error of a handle that must have resolved already.
#[track_caller]
pub fn error_now<T: Debug>(handle: JoinHandle<T>) -> JoinError {
    assert!(handle.is_finished(), "the handle is still pending");
    handle.blocking_join().unwrap_err()
}

/// Shuts the pool down, and checks that every task was counted exactly once.
#[track_caller]
pub fn finish(pool: &Pool) -> Metrics {
    pool.shutdown();
    until(|| pool.is_terminated());
    let metrics = pool.metrics();
    let failed: u64 = KINDS.map(|kind| metrics.failed(kind)).iter().sum();
    assert_eq!(
        metrics.submitted(),
        metrics.succeeded() + failed,
        "{metrics:?}"
    );
    metrics
}

pub fn bounded(threads: usize, queue: usize) -> Builder {
    Pool::builder()
        .core_threads(threads)
        .queue(Queue::Bounded(queue))
}

/// Holds threads until it is opened or dropped.
#[derive(Default)]
pub struct Gate(Arc<GateState>);

#[derive(Default)]
struct GateState {
    open: Mutex<bool>,
    opened: Condvar,
    arrived: AtomicUsize,
}

impl Gate {
    /// A function that blocks at the gate.
    pub fn wait(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let gate = Arc::clone(&self.0);
        move || {
            gate.arrived.fetch_add(1, SeqCst);
            drop(
                gate.opened
                    .wait_while(gate.open.lock().unwrap(), |open| !*open),
            );
        }
    }

    pub fn arrived(&self) -> usize {
        self.0.arrived.load(SeqCst)
    }

    #[track_caller]
    pub fn await_arrivals(&self, count: usize) {
        until_eq(|| self.arrived(), count);
    }

    pub fn open(&self) {
        *self.0.open.lock().unwrap() = true;
        self.0.opened.notify_all();
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

/// Blocks `workers` of the pool's workers at a gate.
#[track_caller]
pub fn occupy(pool: &Pool, workers: usize) -> Gate {
    let gate = Gate::default();
    (0..workers).for_each(|_| pool.execute(gate.wait()).unwrap());
    gate.await_arrivals(workers);
    gate
}

#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// Counts one, and returns the new count.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    /// A function that counts its calls.
    pub fn calls(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let counter = self.clone();
        move || _ = counter.add()
    }

    /// A value that counts its drop.
    pub fn drops(&self) -> OnDrop {
        OnDrop::new(self.calls())
    }
}

pub struct OnDrop(Option<Box<dyn FnOnce() + Send + Sync>>);

impl OnDrop {
    pub fn new(f: impl FnOnce() + Send + Sync + 'static) -> OnDrop {
        OnDrop(Some(Box::new(f)))
    }

    /// A task that owns this value.
    pub fn in_task(self) -> impl FnOnce() + Send {
        move || drop(self)
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|f| f());
    }
}

impl Debug for OnDrop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("OnDrop")
    }
}

/// A value whose destructor panics.
pub fn bomb() -> OnDrop {
    OnDrop::new(|| panic!("bomb"))
}

/// A record of what happened, in order.
pub struct Journal<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Journal(Arc::default())
    }
}

impl<T> Clone for Journal<T> {
    fn clone(&self) -> Self {
        Journal(Arc::clone(&self.0))
    }
}

impl<T: Clone + Send + Sync> Journal<T> {
    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    /// A function that adds `entry`.
    pub fn note(&self, entry: T) -> impl Fn() + Send + Sync + use<T> {
        let journal = self.clone();
        move || journal.push(entry.clone())
    }

    pub fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

/// Makes a thread factory fail on demand.
#[derive(Clone, Default)]
pub struct Outage(Arc<AtomicBool>);

impl Outage {
    pub fn set(&self, failing: bool) {
        self.0.store(failing, SeqCst);
    }

    pub fn affect(&self, builder: Builder) -> Builder {
        let failing = Arc::clone(&self.0);
        builder.thread_factory(move |thread, main| match failing.load(SeqCst) {
            true => Err(io::Error::other("no threads today")),
            false => thread.spawn(main),
        })
    }
}

/// Collects `tracing` output as text.
#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<Vec<u8>>>);

impl Logs {
    pub fn dispatch(&self) -> Dispatch {
        // With a single dispatcher, tracing asks only the current thread's whether a call site is
        // wanted and caches the answer, so a test with none would silence the others.
        static SECOND: std::sync::OnceLock<Dispatch> = std::sync::OnceLock::new();
        SECOND.get_or_init(|| Dispatch::new(tracing_subscriber::registry()));

        let logs = self.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(Level::DEBUG)
            .without_time();
        Dispatch::new(subscriber.with_writer(move || logs.clone()).finish())
    }

    /// Makes this the thread's subscriber until the guard is dropped.
    pub fn install(&self) -> tracing::dispatcher::DefaultGuard {
        tracing::dispatcher::set_default(&self.dispatch())
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let logs = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
        logs.lines()
            .filter(|line| line.contains(text))
            .map(str::to_owned)
            .collect()
    }
}

impl io::Write for Logs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn thread_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

/// How many threads have a name that starts with `prefix`.
#[cfg(target_os = "linux")]
pub fn threads_named(prefix: &str) -> usize {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let names =
        threads.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.filter(|name| name.starts_with(prefix)).count()
}
