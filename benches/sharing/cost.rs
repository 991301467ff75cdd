//! The time and memory that tenants and keys take. The tasks are empty, so nothing hides it.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use coremax::{JoinHandle, Pool};
use tokio::sync::Mutex;

use crate::harness::{nanos_each, on_runtime};

const THREADS: usize = 2;
/// How many tenants or keys are in use, as in a busy service.
pub const NAMES: usize = 64;
/// Enough for a sample to take a tenth of a second or more.
const TASKS: usize = 128_000;
/// The callers in ordered work. They outnumber the keys, so most of them have to wait for theirs.
const ORDERED_CALLERS: usize = 256;

#[derive(Clone, Copy)]
pub enum Label {
    None,
    Tenant,
    Key,
}

fn submit(pool: &Pool, label: Label, name: usize) -> JoinHandle<()> {
    let task = pool.task(|| ());
    match label {
        Label::None => task.submit(),
        Label::Tenant => task.tenant(name).submit(),
        Label::Key => task.serial(name).submit(),
    }
}

/// Each of `callers` makes one call after another, with one of `names`.
fn closed_loop<F: Future<Output = ()> + Send>(
    threads: usize,
    callers: usize,
    names: usize,
    call: impl Fn(usize) -> F + Clone + Send + 'static,
) -> Vec<f64> {
    on_runtime(threads, async move {
        let start = Instant::now();
        let caller = |number| {
            let call = call.clone();
            tokio::spawn(async move {
                for _ in 0..TASKS / callers {
                    call(number % names).await;
                }
            })
        };
        for caller in Vec::from_iter((0..callers).map(caller)) {
            caller.await.unwrap();
        }
        vec![nanos_each(start.elapsed(), TASKS)]
    })
}

fn call_pool(threads: usize, callers: usize, names: usize, label: Label) -> Vec<f64> {
    let pool = Pool::fixed(threads);
    closed_loop(threads, callers, names, move |name| {
        let handle = submit(&pool, label, name);
        async { handle.await.unwrap() }
    })
}

pub fn callers(label: Label) -> Vec<f64> {
    call_pool(THREADS, NAMES, NAMES, label)
}

pub fn ordered_by_key(keys: usize, threads: usize) -> Vec<f64> {
    call_pool(threads, ORDERED_CALLERS, keys, Label::Key)
}

/// The locks are made beforehand, which spares this the map that a real service needs.
pub fn ordered_by_mutex(keys: usize, threads: usize) -> Vec<f64> {
    let locks: Arc<[Arc<Mutex<()>>]> = (0..keys).map(|_| Arc::default()).collect();
    closed_loop(threads, ORDERED_CALLERS, keys, move |name| {
        let lock = Arc::clone(&locks[name]);
        async {
            // The task owns the guard, or a cancelled caller would release the key too early.
            let guard = lock.lock_owned().await;
            tokio::task::spawn_blocking(|| drop(guard)).await.unwrap();
        }
    })
}

/// One caller submits every task, and then awaits them.
pub fn burst(label: Label) -> Vec<f64> {
    on_runtime(THREADS, async move {
        let (pool, start) = (Pool::fixed(THREADS), Instant::now());
        for handle in Vec::from_iter((0..TASKS).map(|n| submit(&pool, label, n % NAMES))) {
            handle.await.unwrap();
        }
        vec![nanos_each(start.elapsed(), TASKS)]
    })
}

/// Queues a task for each name while the only worker is stuck, and then waits for them all.
fn fill_and_drain(pool: &Pool, label: Label, names: Range<usize>) {
    let (gate, closed) = mpsc::channel::<()>();
    pool.execute(move || _ = closed.recv()).unwrap();
    names.for_each(|name| drop(submit(pool, label, name)));
    drop(gate);
    futures::executor::block_on(pool.idle());
}

pub fn many_active(label: Label, active: usize) -> Vec<f64> {
    /// The same for both sizes, and a multiple of each.
    const TOTAL: usize = 300_000;
    let (pool, start) = (Pool::single(), Instant::now());
    (0..TOTAL / active).for_each(|_| fill_and_drain(&pool, label, 0..active));
    vec![nanos_each(start.elapsed(), TOTAL)]
}

/// The process's resident memory in KB, once it has seen so many keys. It needs Linux.
pub fn resident_after(keys: usize) -> Vec<f64> {
    /// How many keys are active at once.
    const BATCH: usize = 1000;
    let pool = Pool::single();
    for first in (0..keys).step_by(BATCH) {
        fill_and_drain(&pool, Label::Key, first..first + BATCH);
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status
        .split_whitespace()
        .skip_while(|word| *word != "VmRSS:")
        .nth(1);
    vec![resident.map_or(f64::NAN, |kb| kb.parse().unwrap())]
}
