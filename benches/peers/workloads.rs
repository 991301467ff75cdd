//! What is measured. Each workload returns the metrics of one sample.

use std::hint::black_box;
use std::sync::{Arc, Barrier, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::mpsc;
use tracing::Instrument;

use crate::harness::{micros, nanos_each, process_cpu_time, quantiles};
use crate::pools::Offload;
use crate::tasks::{Task, empty, sleep};

/// Long enough for every pool to have started its threads.
const WARM_UP: Duration = Duration::from_millis(60);
const MEASURE: Duration = Duration::from_millis(250);
/// Long enough for every pool's workers to have stopped spinning.
const SETTLE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Workload {
    /// This many callers each submit the task and await it, again and again.
    Callers(usize, Task),
    /// `Callers` under a global subscriber, which gives each caller's span something to do.
    Traced(usize, Task),
    /// The process's CPU time for each task of one caller.
    Cpu(Task),
    /// How long another async task waits for its messages while one caller runs the task.
    Neighbour(Task),
    /// One caller submits the task this many times, and awaits them with `join_all`.
    JoinAll(usize, Task),
    /// `Callers` in a process that has one CPU.
    OneCpu(usize, Task),
    /// The process's CPU time for each of a million tasks, which are submitted while no thread is free.
    Backlog,
    Burst,
    Trickle,
    Memory,
    HalfLoad,
    RampParked,
    RampEmpty,
}

impl Workload {
    /// Call this before the process has any other thread.
    pub fn set_up(self) {
        #[cfg(target_os = "linux")]
        if let Workload::OneCpu(..) = self {
            use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
            let mut this_cpu = CpuSet::new();
            this_cpu.set(sched_getcpu());
            sched_setaffinity(None, &this_cpu).unwrap();
        }
    }

    /// `make` builds the pool, which may have `threads` threads.
    pub async fn run<P: Offload>(self, threads: usize, make: fn(usize) -> P) -> Vec<f64> {
        let began = Instant::now();
        let pool = make(threads);
        match self {
            Workload::Callers(callers, task) | Workload::OneCpu(callers, task) => {
                vec![wall_time(pool, callers, task).await]
            }
            Workload::JoinAll(tasks, task) => {
                let (task, _input) = task.prepare();
                let round = || join_all((0..tasks).map(|_| pool.offload(task)));
                vec![repeat(tasks, round).await]
            }
            Workload::Backlog => vec![backlog(&pool, threads).await],
            Workload::Traced(callers, task) => {
                tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
                vec![wall_time(pool, callers, task).await]
            }
            Workload::Cpu(task) => vec![cpu_time(pool, task).await],
            Workload::Neighbour(task) => vec![neighbour(pool, task).await],
            Workload::Burst => vec![repeat(10_000, || burst(&pool, 10_000)).await],
            Workload::Trickle => vec![trickle(&pool).await],
            Workload::Memory => memory(&pool, threads),
            Workload::HalfLoad => half_load(Arc::new(pool), threads).await,
            Workload::RampEmpty => vec![micros(all_started(&pool, threads).await - began)],
            Workload::RampParked => vec![ramp_parked(&pool, threads).await],
        }
    }
}

/// Nanoseconds per task, over whole rounds of `tasks`.
pub async fn repeat<F: Future>(tasks: usize, round: impl Fn() -> F) -> f64 {
    let mut cost = 0.0;
    for period in [WARM_UP, MEASURE] {
        let (start, mut done) = (Instant::now(), 0);
        while start.elapsed() < period {
            round().await;
            done += tasks;
        }
        cost = nanos_each(start.elapsed(), done);
    }
    cost
}

/// Nanoseconds per task, with `callers` tokio tasks that each make one call after another.
pub async fn closed_loop<P: Send + Sync + 'static, F: Future + Send>(
    callers: usize,
    pool: P,
    call: impl Fn(&'static P) -> F + Copy + Send + 'static,
) -> f64 {
    let pool = leak(pool);
    call_for(WARM_UP, callers, pool, call).await;
    let start = Instant::now();
    let done = call_for(MEASURE, callers, pool, call).await;
    nanos_each(start.elapsed(), done)
}

/// Lets callers share the pool without a reference count, which would be measured too.
fn leak<P>(pool: P) -> &'static P {
    Box::leak(Box::new(pool))
}

/// Keeps `callers` tokio tasks calling for `period`, each in a span, and counts the calls.
async fn call_for<P: Sync, F: Future + Send>(
    period: Duration,
    callers: usize,
    pool: &'static P,
    call: impl Fn(&'static P) -> F + Copy + Send + 'static,
) -> usize {
    /// Reading the clock for every call would be a tenth of the cost of an empty task.
    const CALLS_PER_READING: usize = 8;
    let start = Instant::now();
    let caller = move || async move {
        let mut done = 0;
        while start.elapsed() < period {
            for _ in 0..CALLS_PER_READING {
                call(pool).await;
            }
            done += CALLS_PER_READING;
        }
        done
    };
    let spawn = |_| tokio::spawn(caller().instrument(tracing::info_span!("caller")));
    let done = join_all((0..callers).map(spawn)).await;
    done.into_iter().map(Result::unwrap).sum()
}

async fn wall_time(pool: impl Offload, callers: usize, task: Task) -> f64 {
    let (task, _input) = task.prepare();
    closed_loop(callers, pool, move |pool| pool.offload(task)).await
}

async fn cpu_time<P: Offload>(pool: P, task: Task) -> f64 {
    let (task, _input) = task.prepare();
    let (pool, call) = (leak(pool), move |pool: &'static P| pool.offload(task));
    call_for(WARM_UP, 1, pool, call).await;
    let start = process_cpu_time();
    let done = call_for(MEASURE, 1, pool, call).await;
    nanos_each(process_cpu_time() - start, done)
}

/// The p95 delay of a message, in microseconds. It shows a pool that holds up the runtime.
async fn neighbour<P: Offload>(pool: P, task: Task) -> f64 {
    let (task, _input) = task.prepare();
    let (pool, call) = (leak(pool), move |pool: &'static P| pool.offload(task));
    call_for(WARM_UP, 1, pool, call).await;
    let (sender, mut messages) = mpsc::unbounded_channel::<Instant>();
    let listener = tokio::spawn(async move {
        let mut delays = Vec::new();
        while let Some(sent) = messages.recv().await {
            delays.push(micros(sent.elapsed()));
        }
        delays
    });
    thread::spawn(move || send_times(MEASURE, sender));
    call_for(MEASURE, 1, pool, call).await;
    quantiles(&mut listener.await.unwrap(), [0.95])[0]
}

fn send_times(period: Duration, sender: mpsc::UnboundedSender<Instant>) {
    /// Often enough for over a thousand messages in a sample, yet a light load.
    const INTERVAL: Duration = Duration::from_micros(200);
    let start = Instant::now();
    let mut due = Duration::ZERO;
    while start.elapsed() < period {
        sender.send(Instant::now()).unwrap();
        // Counted from the start, since every sleep overruns.
        due += INTERVAL;
        thread::sleep(due.saturating_sub(start.elapsed()));
    }
}

async fn burst(pool: &impl Offload, tasks: usize) {
    let handles: Vec<_> = (0..tasks).map(|_| pool.offload(empty)).collect();
    for handle in handles {
        handle.await;
    }
}

async fn backlog(pool: &impl Offload, threads: usize) -> f64 {
    const TASKS: usize = 1_000_000;
    let gate = Arc::new(RwLock::new(()));
    let start = process_cpu_time();
    let handles: Vec<_> = {
        let _closed = gate.write().unwrap();
        for _ in 0..threads {
            let gate = Arc::clone(&gate);
            drop(pool.offload(move || drop(gate.read())));
        }
        (0..TASKS).map(|_| pool.offload(empty)).collect()
    };
    for handle in handles {
        handle.await;
    }
    nanos_each(process_cpu_time() - start, TASKS)
}

async fn trickle(pool: &impl Offload) -> f64 {
    let mut cost = 0.0;
    // The first pass is as long as it takes a pool to start a core thread for each task.
    for tasks in [70, 200] {
        let start = process_cpu_time();
        for _ in 0..tasks {
            pool.offload(empty).await;
            // tokio rounds this up to about 2 ms.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        cost = nanos_each(process_cpu_time() - start, tasks);
    }
    cost
}

/// Heap bytes and allocations for each queued task that captures eight bytes.
fn memory(pool: &impl Offload, threads: usize) -> Vec<f64> {
    const TASKS: usize = 100_000;
    let (gate, started) = (
        Arc::new(RwLock::new(())),
        Arc::new(Barrier::new(threads + 1)),
    );
    let _closed = gate.write().unwrap();
    let block = |_| {
        let (gate, started) = (Arc::clone(&gate), Arc::clone(&started));
        pool.offload(move || drop((started.wait(), gate.read())))
    };
    let _blockers: Vec<_> = (0..threads).map(block).collect();
    started.wait();
    let mut handles = Vec::with_capacity(TASKS);
    let used = allocation_counter::measure(|| {
        handles.extend((0..TASKS as u64).map(|n| pool.offload(move || black_box(n))));
    });
    vec![
        used.bytes_current as f64 / TASKS as f64,
        used.count_total as f64 / TASKS as f64,
    ]
}

/// Submit-to-start, in microseconds, while half of the threads are busy with 1 ms tasks.
async fn half_load(pool: Arc<impl Offload>, threads: usize) -> Vec<f64> {
    const WARM_UP_CALLS: usize = 50;
    const CALLS: usize = 500;
    let caller = |_| {
        let pool = Arc::clone(&pool);
        tokio::spawn(async move {
            let mut waits = Vec::new();
            for _ in 0..WARM_UP_CALLS + CALLS {
                let submitted = Instant::now();
                waits.push(micros(
                    pool.offload(move || (submitted.elapsed(), sleep()).0).await,
                ));
            }
            waits.split_off(WARM_UP_CALLS)
        })
    };
    let waits = join_all((0..threads / 2).map(caller)).await;
    let mut waits: Vec<f64> = waits.into_iter().flat_map(Result::unwrap).collect();
    quantiles(&mut waits, [0.5, 0.99, 0.999]).to_vec()
}

/// When the last of `tasks` tasks, which block until then, has started.
async fn all_started(pool: &impl Offload, tasks: usize) -> Instant {
    let everyone = Arc::new(Barrier::new(tasks));
    let start = |_| {
        let everyone = Arc::clone(&everyone);
        pool.offload(move || (Instant::now(), everyone.wait()).0)
    };
    let handles: Vec<_> = (0..tasks).map(start).collect();
    join_all(handles).await.into_iter().max().unwrap()
}

async fn ramp_parked(pool: &impl Offload, threads: usize) -> f64 {
    all_started(pool, threads).await;
    let mut ramps = Vec::new();
    for _ in 0..7 {
        tokio::time::sleep(SETTLE).await;
        let start = Instant::now();
        ramps.push(micros(all_started(pool, threads).await - start));
    }
    quantiles(&mut ramps, [0.5])[0]
}
