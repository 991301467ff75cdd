//! Random pools under racing submits, cancels, timeouts, resizes, panics and shutdowns.
//!
//! `COREMAX_STRESS_SECONDS` makes it longer. `COREMAX_STRESS_SEED` repeats a round's settings and
//! steps, though not its thread schedule.

#[path = "../support/mod.rs"]
mod support;

mod batches;
mod driver;
mod leases;
mod pools;
mod sharing;
mod streams;
mod tasks;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use driver::drive;
use fastrand::Rng;
use pools::random_pool;
use support::{Counter, OnDrop, finish};

const DEFAULT_SECONDS: u64 = 3;
const DRIVERS: usize = 3;
const MAX_WORKERS: usize = 4;

#[derive(Default)]
struct Books {
    captures_made: Counter,
    captures_dropped: Counter,
    threads_started: Counter,
    threads_ended: Counter,
    /// Counted before each `shutdown_now`.
    stops: Counter,
    ledger: Arc<Mutex<sharing::Ledger>>,
}

impl Books {
    fn capture(&self) -> OnDrop {
        self.captures_made.add();
        self.captures_dropped.drops()
    }
}

fn brief(rng: &mut Rng) -> Duration {
    Duration::from_micros(rng.u64(..400))
}

/// Unwinds without the panic hook, which would fill the screen.
fn panic_quietly() {
    panic::resume_unwind(Box::new("stress"));
}

fn round(seed: u64) -> u64 {
    let (mut rng, books) = (Rng::with_seed(seed), Arc::<Books>::default());
    let pool = random_pool(&mut rng, &books);
    let is_shared = rng.bool();
    let local = leases::local(&books);
    let never_started: Vec<Counter> = thread::scope(|scope| {
        let (pool, local, books) = (&pool, &local, &*books);
        let drivers = std::array::from_fn::<_, DRIVERS, _>(|driver| {
            let rng = rng.fork();
            scope.spawn(move || drive(pool, local, rng, books, driver, is_shared))
        });
        drivers
            .into_iter()
            .flat_map(|driver| driver.join().unwrap())
            .collect()
    });
    let metrics = finish(&pool);
    assert_eq!(
        books.threads_ended.get(),
        books.threads_started.get(),
        "a thread was not joined"
    );
    assert_eq!(
        books.captures_dropped.get(),
        books.captures_made.get(),
        "a capture was not dropped"
    );
    assert!(
        never_started.iter().all(|runs| runs.get() == 0),
        "a task ran after all"
    );
    assert_eq!(books.ledger.lock().unwrap().faults, [""; 0]);
    assert!(metrics.tenants().is_empty());
    assert!(metrics.largest_threads() <= MAX_WORKERS);
    assert_eq!(
        (
            metrics.queued(),
            metrics.waiting_for_room(),
            metrics.scheduled()
        ),
        (0, 0, 0)
    );
    metrics.submitted()
}

#[test]
fn no_task_is_lost_stranded_or_run_twice() {
    let setting = |name| {
        env::var(name)
            .ok()
            .map(|value| value.parse::<u64>().expect(name))
    };
    let first = setting("COREMAX_STRESS_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    let length = Duration::from_secs(setting("COREMAX_STRESS_SECONDS").unwrap_or(DEFAULT_SECONDS));
    println!("first seed {first}");
    let (start, mut seed, mut tasks) = (Instant::now(), first, 0);
    while seed == first || start.elapsed() < length {
        tasks +=
            panic::catch_unwind(|| round(seed)).unwrap_or_else(|_| panic!("seed {seed} failed"));
        seed += 1;
    }
    println!("{} pools, {tasks} tasks", seed - first);
}
