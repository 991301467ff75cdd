//! What the tasks do.

use std::hint::black_box;
use std::sync::{Condvar, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::load::CALLERS;

const CONNECTIONS: usize = 12;
/// In a mix, one task in this many is long, and takes `LONG_FACTOR` times as long.
const LONG_ONE_IN: u32 = 10;
const LONG_FACTOR: f64 = 100.0;

pub static CPUS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Computing,
    Sleeping,
    Both,
    Mutex,
    Connections,
    MixedComputing,
    MixedSleeping,
    LongComputing,
    SlowComputing,
    SlowSleeping,
}

impl Work {
    pub const KINDS: [Work; 5] = [
        Work::Computing,
        Work::Sleeping,
        Work::Both,
        Work::Mutex,
        Work::Connections,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Work::Computing => "computing 1 ms",
            Work::Sleeping => "sleeping 8 ms",
            Work::Both => "computing 0.3 ms, sleeping 3 ms",
            Work::Mutex => "1 ms under one mutex",
            Work::Connections => "4 ms on one of 12 connections",
            Work::MixedComputing => "computing 1 ms, a tenth 100 ms",
            Work::MixedSleeping => "sleeping 1 ms, a tenth 100 ms",
            Work::LongComputing => "computing 300 ms",
            Work::SlowComputing => "computing 2 s",
            Work::SlowSleeping => "sleeping 2 s",
        }
    }

    /// The fixed size beyond which more threads gain next to nothing.
    pub fn enough(self) -> usize {
        match self {
            Work::Computing | Work::MixedComputing | Work::LongComputing | Work::SlowComputing => {
                *CPUS
            }
            Work::Sleeping | Work::MixedSleeping | Work::SlowSleeping => CALLERS,
            Work::Both => CALLERS.min(16 * *CPUS),
            Work::Mutex => 2,
            Work::Connections => CONNECTIONS,
        }
    }

    /// Runs one task, and returns how many short tasks it counts as.
    pub fn run(self) -> u64 {
        static LOCK: Mutex<()> = Mutex::new(());
        let is_mixed = matches!(self, Work::MixedComputing | Work::MixedSleeping);
        let is_long = is_mixed && fastrand::u32(..LONG_ONE_IN) == 0;
        let length = if is_long { LONG_FACTOR } else { 1.0 };
        match self {
            Work::Computing | Work::MixedComputing => compute(length),
            Work::Sleeping => sleep(8.0),
            Work::Both => {
                compute(0.3);
                sleep(3.0);
            }
            Work::Mutex => {
                let _guard = LOCK.lock().unwrap();
                sleep(1.0);
            }
            Work::Connections => with_connection(|| sleep(4.0)),
            Work::MixedSleeping => sleep(length),
            Work::LongComputing => compute(300.0),
            Work::SlowComputing => compute(2000.0),
            Work::SlowSleeping => sleep(2000.0),
        }
        length as u64
    }
}

fn sleep(millis: f64) {
    thread::sleep(Duration::from_secs_f64(millis / 1e3));
}

/// Uses this much of the thread's own CPU time, however long it has to wait for that.
pub fn compute(millis: f64) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let end = used() + Duration::from_secs_f64(millis / 1e3);
    while used() < end {
        // Some microseconds, so that most of the time is not spent reading the clock.
        black_box((0..10_000u64).fold(1u64, |sum, n| black_box(sum.wrapping_mul(n + 3))));
    }
}

pub fn compute_until(end: Instant) {
    while Instant::now() < end {
        compute(1.0);
    }
}

fn with_connection(body: impl FnOnce()) {
    static FREE: Mutex<usize> = Mutex::new(CONNECTIONS);
    static RETURNED: Condvar = Condvar::new();
    let free = FREE.lock().unwrap();
    *RETURNED.wait_while(free, |free| *free == 0).unwrap() -= 1;
    body();
    *FREE.lock().unwrap() += 1;
    RETURNED.notify_one();
}
