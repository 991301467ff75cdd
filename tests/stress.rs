//! Random pools under racing submits, cancels, timeouts, resizes, panics and shutdowns.
//!
//! `COREMAX_STRESS_SECONDS` makes it longer. `COREMAX_STRESS_SEED` repeats a round's settings and
//! steps, though not its thread schedule.

mod support;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io, panic, thread};

use coremax::{
    CancelToken, Growth, JoinError, JoinHandle, Order, Pool, Queue, RejectionPolicy, Task,
};
use fastrand::Rng;
use futures::FutureExt;
use support::{Counter, OnDrop, finish, join, until};

const DEFAULT_SECONDS: u64 = 3;
const DRIVERS: usize = 3;
const STEPS: usize = 60;
const MAX_WORKERS: usize = 4;

thread_local!(static THREAD_ENDS: RefCell<Option<OnDrop>> = const { RefCell::new(None) });

#[derive(Default)]
struct Books {
    captures_made: Counter,
    captures_dropped: Counter,
    threads_started: Counter,
    threads_ended: Counter,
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

fn random_pool(rng: &mut Rng, books: &Arc<Books>) -> Pool {
    use RejectionPolicy::*;
    let policy = [
        Abort,
        CallerRuns,
        Discard,
        DiscardOldest,
        NewThread,
        Wait(brief(rng)),
    ][rng.usize(..6)];
    let (max, failure_rate) = (rng.usize(1..=MAX_WORKERS), [0.0, 0.0, 0.4][rng.usize(..3)]);
    let books = Arc::clone(books);
    let builder = Pool::builder()
        .core_threads(rng.usize(..=max))
        .max_threads(max)
        .keep_alive(brief(rng))
        .allow_core_timeout(rng.bool())
        .queue(Queue::Bounded([0, 1, 4, 1_000][rng.usize(..4)]))
        .growth([Growth::QueueFirst, Growth::ThreadsFirst][rng.usize(..2)])
        .order([Order::Fifo, Order::Priority][rng.usize(..2)])
        .max_waiters(rng.usize(..20))
        .run_delayed_after_shutdown(rng.bool())
        .run_periodic_after_shutdown(rng.bool())
        .rejection_with(move |_| policy);
    #[cfg(feature = "rayon")]
    let steals = failure_rate == 0.0 && rng.u8(..4) == 0;
    let builder = builder.thread_factory(move |thread, main| {
        if fastrand::f64() < failure_rate {
            return Err(io::Error::other("stress"));
        }
        books.threads_started.add();
        let ends = books.threads_ended.drops();
        thread.spawn(move || (THREAD_ENDS.set(Some(ends)), main()).1)
    });
    #[cfg(feature = "rayon")]
    if steals {
        return builder.build_work_stealing().unwrap();
    }
    builder.build().unwrap()
}

struct Chaos {
    runs: Counter,
    rng: Rng,
    pool: Pool,
    capture: OnDrop,
}

impl Task for Chaos {
    type Output = OnDrop;

    fn run(mut self, token: &CancelToken) -> OnDrop {
        self.runs.add();
        match self.rng.u8(..8) {
            0 => panic_quietly(),
            1 => _ = token.sleep(brief(&mut self.rng)),
            2 => drop((token.on_cancel(panic_quietly), thread::yield_now())),
            3 => _ = self.pool.try_submit(|| ()).map(JoinHandle::cancel_on_drop),
            _ => {}
        }
        self.capture
    }
}

/// P1: the outcome agrees with how often the body ran.
fn verify(outcome: Result<OnDrop, JoinError>, runs: Counter, never_started: &mut Vec<Counter>) {
    match outcome {
        Err(error) if !error.started() => never_started.push(runs),
        Err(error) if !error.is_panic() => assert!(runs.get() <= 1),
        _ => assert_eq!(runs.get(), 1),
    }
}

/// Takes random steps, and returns the run counts of the tasks that are said never to have begun.
fn drive(pool: &Pool, mut rng: Rng, books: &Books) -> Vec<Counter> {
    let (mut handles, mut lazy, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..STEPS {
        let runs = Counter::default();
        let chaos = Chaos {
            runs: runs.clone(),
            rng: rng.fork(),
            pool: pool.clone(),
            capture: books.capture(),
        };
        let timeout = if rng.u8(..3) == 0 {
            brief(&mut rng)
        } else {
            Duration::MAX
        };
        let priority = rng.i32(-1..=1);
        let task = |chaos| pool.task(chaos).priority(priority).timeout(timeout);
        match rng.u8(..100) {
            0..30 => handles.push((task(chaos).submit(), runs)),
            30..36 => handles.extend(task(chaos).try_submit().ok().map(|handle| (handle, runs))),
            36..46 => handles.push((task(chaos).schedule(brief(&mut rng)), runs)),
            46..56 => {
                let mut run = task(chaos).run();
                lazy.extend((&mut run).now_or_never().is_none().then_some((run, runs)));
            }
            56..60 => {
                let permit = pool.reserve().now_or_never().and_then(Result::ok);
                handles.extend(permit.map(|permit| (permit.submit(chaos), runs)));
            }
            60..62 => {
                _ = pool
                    .invoke_all_timeout([chaos], brief(&mut rng))
                    .now_or_never()
            }
            62..65 => {
                let (capture, period) =
                    (books.capture(), brief(&mut rng) + Duration::from_nanos(1));
                let job =
                    pool.schedule_at_fixed_rate(brief(&mut rng), period, move |tick| {
                        match (runs.add(), &capture).0 {
                            2 => panic_quietly(),
                            4 => tick.stop(),
                            _ => {}
                        }
                    });
                jobs.push(
                    job.timeout(timeout)
                        .continue_after_panic(rng.bool())
                        .start(),
                );
            }
            65..78 => _ = rng.choice(&handles).map(|(handle, _)| handle.cancel()),
            78..80 => _ = rng.choice(&jobs).map(JoinHandle::cancel),
            80..84 => drop(lazy.pop()),
            84..90 => _ = pool.resize(rng.usize(..=2), rng.usize(2..=MAX_WORKERS)),
            90..92 => _ = pool.prestart_all(),
            92 if rng.u8(..6) == 0 => _ = pool.shutdown(),
            93 if rng.u8(..6) == 0 => {
                pool.shutdown_now()
                    .into_iter()
                    .filter(|_| rng.bool())
                    .for_each(|task| task.run());
            }
            94..97 => thread::sleep(brief(&mut rng)),
            _ => assert!(pool.metrics().threads() <= MAX_WORKERS),
        }
    }

    // With no shutdown to flush them out, so a stranded task is a hang.
    let mut never_started = Vec::new();
    for (handle, runs) in handles {
        verify(join(handle), runs, &mut never_started);
    }
    for (mut run, runs) in lazy {
        let mut outcome = None;
        until(|| {
            outcome = (&mut run).now_or_never();
            outcome.is_some()
        });
        verify(outcome.unwrap(), runs, &mut never_started);
    }
    jobs.into_iter().for_each(|job| _ = join(job));
    never_started
}

fn round(seed: u64) -> u64 {
    let (mut rng, books) = (Rng::with_seed(seed), Arc::<Books>::default());
    let pool = random_pool(&mut rng, &books);
    let never_started: Vec<Counter> = thread::scope(|scope| {
        let (pool, books) = (&pool, &*books);
        let drivers = [(); DRIVERS]
            .map(|()| rng.fork())
            .map(|rng| scope.spawn(move || drive(pool, rng, books)));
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
