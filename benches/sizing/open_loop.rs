//! Tasks that arrive whatever the pool does: bursts, long-lived tasks and outages.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use coremax::{Pool, cancellable};

use crate::Table;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Submits `task` at `rate` a second for `length`, and returns how long each waited, shortest first.
fn waits(
    pool: &Pool,
    rate: u32,
    length: Duration,
    task: impl Fn() + Clone + Send + 'static,
) -> Vec<Duration> {
    let (start, waits) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let count = (length.as_secs_f64() * f64::from(rate)) as u32;
    for n in 0..count {
        sleep((length * n / count).saturating_sub(start.elapsed()));
        let (submitted, waits, task) = (Instant::now(), Arc::clone(&waits), task.clone());
        pool.enqueue(move || {
            waits.lock().unwrap().push(submitted.elapsed());
            task();
        });
    }
    while waits.lock().unwrap().len() < count as usize {
        sleep(ms(10));
    }
    let mut waits = waits.lock().unwrap().clone();
    waits.sort();
    waits
}

/// Submits tasks that stay blocked until the pool is stopped.
fn block(pool: &Pool, count: usize) {
    (0..count).for_each(|_| _ = pool.enqueue(cancellable(|token| token.sleep(Duration::MAX))));
}

pub fn arrivals(table: &mut Table) {
    let waits = waits(&Pool::auto(), 100, ms(5000), || sleep(ms(1000)));
    let (median, longest) = (waits[waits.len() / 2], waits[waits.len() - 1]);
    table.note(&format!(
        "100 tasks a second that sleep for 1 s: the median wait is {median:.1?}, and the longest {longest:.0?}."
    ));

    let (pool, start) = (Pool::auto(), Instant::now());
    (0..400).for_each(|_| _ = pool.enqueue(|| sleep(ms(100))));
    futures::executor::block_on(pool.idle());
    let time = start.elapsed();
    table.note(&format!(
        "A burst of 400 tasks that sleep for 100 ms takes {time:.0?}."
    ));
}

pub fn blocked(table: &mut Table) {
    let pool = Pool::auto();
    block(&pool, 12);
    let waits = waits(&pool, 500, ms(5000), || sleep(ms(1)));
    let late = waits.iter().filter(|wait| **wait > ms(100)).count();
    let (count, longest) = (waits.len(), waits[waits.len() - 1]);
    table.note(&format!(
        "Beside 12 blocked tasks, {late} of {count} tasks of 1 ms wait over 100 ms. The longest wait is {longest:.0?}."
    ));
    drop(pool.shutdown_now());

    let pool = Pool::auto();
    pool.submit(|| sleep(ms(2500))).blocking_join().unwrap();
    sleep(ms(500));
    block(&pool, pool.metrics().thread_limit());
    let start = Instant::now();
    pool.submit(|| ()).blocking_join().unwrap();
    let wait = start.elapsed();
    table.note(&format!(
        "With every thread blocked, after one task of 2.5 s, an empty task waits {wait:.0?}."
    ));
    drop(pool.shutdown_now());
}

/// Quick calls that are mixed with slow ones, or are followed by them.
pub fn slow_calls(table: &mut Table) {
    let calls = Arc::new(AtomicUsize::new(1));
    let call = move || match calls.fetch_add(1, Relaxed) % 20 {
        0 => sleep(ms(2000)),
        _ => sleep(ms(1)),
    };
    let mixed = waits(&Pool::auto(), 200, ms(10_000), call);
    let (median, longest) = (mixed[mixed.len() / 2], mixed[mixed.len() - 1]);
    table.note(&format!(
        "200 calls a second of 1 ms, and every 20th of 2 s: the median wait is {median:.1?}, and the longest {longest:.0?}."
    ));

    let pool = Pool::auto();
    waits(&pool, 50, ms(3000), || sleep(ms(50)));
    let longest = waits(&pool, 50, ms(5000), || sleep(ms(1000)))
        .pop()
        .unwrap();
    table.note(&format!(
        "50 calls a second that go from 50 ms to 1 s: the longest wait is {longest:.0?}."
    ));

    let pool = Pool::auto();
    pool.submit(|| ()).blocking_join().unwrap();
    let start = Instant::now();
    (0..256).for_each(|_| _ = pool.enqueue(|| sleep(ms(3000))));
    futures::executor::block_on(pool.idle());
    let time = start.elapsed();
    table.note(&format!(
        "256 sleeps of 3 s, after one quick task, take {time:.2?}."
    ));
}

/// A server whose calls take 10 ms, until more than 16 at once slow it down.
#[derive(Default)]
struct Downstream {
    calls: AtomicUsize,
    answered: AtomicUsize,
    is_hung: AtomicBool,
}

impl Downstream {
    const BEST_CONCURRENCY: f64 = 16.0;
    /// Half of what it can answer, in calls a second.
    const HALF_LOAD: u32 = 800;

    fn call(&self) {
        self.calls.fetch_add(1, Relaxed);
        while self.is_hung.load(Relaxed) {
            sleep(ms(10));
        }
        let crowding = self.calls.load(Relaxed) as f64 / Self::BEST_CONCURRENCY;
        sleep(ms(10).mul_f64(crowding.max(1.0).powi(2)));
        self.calls.fetch_sub(1, Relaxed);
        self.answered.fetch_add(1, Relaxed);
    }
}

pub fn outage(table: &mut Table) {
    const SECONDS: u32 = 14;
    const HUNG: std::ops::Range<u32> = 3..5;
    let (pool, server, start) = (
        Pool::auto(),
        Arc::new(Downstream::default()),
        Instant::now(),
    );
    let mut rates = Vec::new();
    for second in 0..SECONDS {
        server.is_hung.store(HUNG.contains(&second), Relaxed);
        for n in 0..Downstream::HALF_LOAD {
            let due = ms(1000) * second + ms(1000) * n / Downstream::HALF_LOAD;
            sleep(due.saturating_sub(start.elapsed()));
            let server = Arc::clone(&server);
            pool.enqueue(move || server.call());
        }
        rates.push(server.answered.swap(0, Relaxed));
    }
    table.note(&format!(
        "A server that hangs in seconds {HUNG:?} answers {rates:?} in each second, with at most {} threads.",
        pool.metrics().largest_threads()
    ));
    drop(pool.shutdown_now());
}
