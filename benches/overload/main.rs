//! How many answers come in time, as the load passes the pool's capacity and callers give up.
//!
//! More is better here. The first contender is the hand-tuned bound, so a ratio is a contender's
//! answers over those of that bound.

mod chart;
#[path = "../harness/mod.rs"]
mod harness;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use coremax::{Order, Pool, Queue};
use harness::{Rival, Row, on_runtime};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout_at;

const THREADS: usize = 6;
const TASK: Duration = Duration::from_millis(12);
/// How long a caller waits for its answer.
const PATIENCE: Duration = Duration::from_millis(70);
/// Two tasks for each thread, so that a task which gets in is answered well in time.
const BOUND: usize = 2 * THREADS;
const TENANTS: usize = 3;
/// Long enough for the backlog to build up and for `Order::Adaptive` to switch.
const WARM_UP: Duration = Duration::from_millis(500);
/// About 500 answers at full capacity.
const MEASURED: Duration = Duration::from_secs(1);
/// Multiples of the capacity.
const LOADS: [f64; 5] = [0.8, 1.2, 2.0, 5.0, 10.0];
/// The part of the hand-tuned bound's answers that `Order::Adaptive` should reach.
const TARGET: f64 = 0.95;

#[derive(Clone, Copy, PartialEq)]
enum Setup {
    Tuned,
    Default,
    Adaptive,
    AdaptiveBounded,
    AdaptiveTenants,
    Tokio,
    Semaphore,
}

const SETUPS: [(&str, Setup); 7] = [
    ("hand-tuned bound", Setup::Tuned),
    ("default pool", Setup::Default),
    ("Adaptive", Setup::Adaptive),
    ("Adaptive, bounded", Setup::AdaptiveBounded),
    ("Adaptive, 3 tenants", Setup::AdaptiveTenants),
    ("spawn_blocking", Setup::Tokio),
    ("with a semaphore", Setup::Semaphore),
];

#[derive(Clone, Copy, PartialEq)]
enum GiveUp {
    /// The task has a timeout. tokio has none, so there the caller aborts the task.
    Timeout,
    /// The caller drops its future.
    Drop,
}

const WAYS: [(&str, GiveUp); 2] = [
    ("answers/s, by timeout", GiveUp::Timeout),
    ("answers/s, by dropping", GiveUp::Drop),
];

struct Server {
    setup: Setup,
    give_up: GiveUp,
    pool: Pool,
    semaphore: Arc<Semaphore>,
}

fn work() {
    thread::sleep(TASK);
}

impl Server {
    fn new(setup: Setup, give_up: GiveUp) -> Server {
        let pool = Pool::builder().core_threads(THREADS);
        let pool = match setup {
            Setup::Tuned => pool.queue(Queue::Bounded(BOUND)),
            Setup::Adaptive | Setup::AdaptiveTenants => pool.order(Order::Adaptive),
            Setup::AdaptiveBounded => pool.order(Order::Adaptive).queue(Queue::Bounded(BOUND)),
            Setup::Default | Setup::Tokio | Setup::Semaphore => pool,
        };
        Server {
            setup,
            give_up,
            pool: pool.build().unwrap(),
            semaphore: Arc::new(Semaphore::new(THREADS)),
        }
    }

    /// When the answer came, if that was in time.
    async fn call(self: Arc<Self>, number: usize, deadline: Instant) -> Option<Instant> {
        let answer = match self.setup {
            Setup::Tokio | Setup::Semaphore => self.call_tokio(deadline).await,
            _ => self.call_pool(number, deadline).await,
        };
        answer.map(|()| Instant::now()).filter(|at| *at <= deadline)
    }

    async fn call_pool(&self, number: usize, deadline: Instant) -> Option<()> {
        let mut task = self.pool.task(work);
        if self.setup == Setup::AdaptiveTenants {
            task = task.tenant(number % TENANTS);
        }
        if self.give_up == GiveUp::Timeout {
            task = task.timeout(deadline.saturating_duration_since(Instant::now()));
        }
        let run = match self.setup {
            Setup::Tuned => task.try_run(),
            _ => task.run(),
        };
        match self.give_up {
            GiveUp::Timeout => run.await.ok(),
            GiveUp::Drop => timeout_at(deadline.into(), run).await.ok()?.ok(),
        }
    }

    async fn call_tokio(&self, deadline: Instant) -> Option<()> {
        let mut permit = None;
        if self.setup == Setup::Semaphore {
            let acquire = Arc::clone(&self.semaphore).acquire_owned();
            permit = Some(timeout_at(deadline.into(), acquire).await.ok()?);
        }
        let mut handle = tokio::task::spawn_blocking(move || {
            work();
            drop(permit);
        });
        let answer = timeout_at(deadline.into(), &mut handle).await;
        if self.give_up == GiveUp::Timeout {
            handle.abort();
        }
        answer.ok()?.ok()
    }
}

/// Tasks a second, if no thread were ever idle.
fn capacity() -> f64 {
    THREADS as f64 / TASK.as_secs_f64()
}

/// Calls at random times, whether or not earlier calls have been answered.
fn offer_load(runtime: &Handle, server: Server, load: f64) -> f64 {
    // Every contender gets the same arrivals.
    let (mut random, server) = (fastrand::Rng::with_seed(1), Arc::new(server));
    let (start, mut at, mut calls) = (Instant::now(), Duration::ZERO, Vec::new());
    while at < WARM_UP + MEASURED {
        thread::sleep(at.saturating_sub(start.elapsed()));
        let call = Arc::clone(&server).call(calls.len(), start + at + PATIENCE);
        calls.push(runtime.spawn(call));
        at += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / (load * capacity()));
    }
    // Counting by arrival would add the backlog that is served after the load has stopped.
    let window = start + WARM_UP..start + WARM_UP + MEASURED;
    let answers = calls
        .into_iter()
        .filter_map(|call| runtime.block_on(call).unwrap())
        .filter(|at| window.contains(at));
    answers.count() as f64 / MEASURED.as_secs_f64()
}

/// The tasks only sleep, so both ways of giving up are measured at once, each on its own runtime.
fn sample(setup: Setup, load: f64) -> Vec<f64> {
    let measure = move |give_up| {
        on_runtime(THREADS, async move {
            let (runtime, server) = (Handle::current(), Server::new(setup, give_up));
            let (sender, answers) = tokio::sync::oneshot::channel();
            thread::spawn(move || sender.send(offer_load(&runtime, server, load)));
            answers.await.unwrap()
        })
    };
    let threads = WAYS.map(|(_, give_up)| thread::spawn(move || measure(give_up)));
    threads.map(|thread| thread.join().unwrap()).to_vec()
}

fn row_name(load: f64) -> String {
    format!("{load} × capacity")
}

fn row(load: f64) -> Row {
    let adaptive = SETUPS
        .iter()
        .filter(|(name, _)| name.starts_with("Adaptive"));
    let targets = Vec::from_iter(adaptive.map(|(name, _)| (Rival::Named(name), TARGET)));
    let mut row = Row::new(row_name(load)).max_samples(1);
    for (metric, _) in WAYS {
        row = row.metric(metric, &targets);
    }
    for (name, setup) in SETUPS {
        row = row.contender(name, move || sample(setup, load));
    }
    row
}

fn main() {
    if let Some(svg) = chart::draw(&harness::run(&LOADS.map(row))) {
        harness::svg::save("overload.svg", &svg);
    }
}
