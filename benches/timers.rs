//! Scheduling, beside a sleeping tokio task and `scheduled-thread-pool`.

mod harness;

use std::hint::black_box;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use coremax::{JoinHandle, Pool};
use harness::{Rival, Row, TOKIO, micros, nanos_each, on_runtime, process_cpu_time, quantiles};
use scheduled_thread_pool::{JobHandle, ScheduledThreadPool};

const THREADS: usize = 2;
const FAR: Duration = Duration::from_secs(3600);

trait Scheduler: Send + Sync + 'static {
    type Handle: Send;
    fn new() -> Self;
    fn after(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle;
    fn cancel(handle: Self::Handle);
}

impl Scheduler for Pool {
    type Handle = JoinHandle<()>;

    fn new() -> Self {
        Pool::fixed(THREADS)
    }

    fn after(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle {
        self.schedule(delay, task)
    }

    fn cancel(handle: Self::Handle) {
        handle.cancel();
    }
}

struct Tokio;

impl Scheduler for Tokio {
    type Handle = tokio::task::JoinHandle<()>;

    fn new() -> Self {
        Tokio
    }

    fn after(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle {
        let due = tokio::time::Instant::now() + delay;
        tokio::spawn(async move {
            tokio::time::sleep_until(due).await;
            tokio::task::spawn_blocking(task).await.unwrap();
        })
    }

    fn cancel(handle: Self::Handle) {
        handle.abort();
    }
}

impl Scheduler for ScheduledThreadPool {
    type Handle = JobHandle;

    fn new() -> Self {
        ScheduledThreadPool::new(THREADS)
    }

    fn after(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle {
        self.execute_after(delay, task)
    }

    fn cancel(handle: Self::Handle) {
        handle.cancel();
    }
}

fn far_timer<S: Scheduler>(scheduler: &S, n: usize) -> S::Handle {
    scheduler.after(FAR, move || _ = black_box(n))
}

/// Sets all the timers, then cancels them all. The metrics are wall time and CPU time for each,
/// until the runtime has caught up with the cancellations.
async fn cost<S: Scheduler>(timers: usize) -> Vec<f64> {
    let scheduler = S::new();
    let (start, cpu) = (Instant::now(), process_cpu_time());
    let handles: Vec<_> = (0..timers).map(|n| far_timer(&scheduler, n)).collect();
    handles.into_iter().for_each(S::cancel);
    while tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks()
        > 1
    {
        tokio::task::yield_now().await;
    }
    vec![
        nanos_each(start.elapsed(), timers),
        nanos_each(process_cpu_time() - cpu, timers),
    ]
}

/// Heap bytes for each timer while it is set, and once it has been cancelled.
fn memory<S: Scheduler>() -> Vec<f64> {
    const TIMERS: usize = 100_000;
    // One thread, as that is all that the counter sees.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let _entered = runtime.enter();
    let catch_up = || runtime.block_on(tokio::time::sleep(Duration::from_millis(300)));
    let (scheduler, mut handles) = (S::new(), Vec::with_capacity(TIMERS));
    let set = allocation_counter::measure(|| {
        handles.extend((0..TIMERS).map(|n| far_timer(&scheduler, n)));
        catch_up();
    });
    let cancelled = allocation_counter::measure(|| {
        handles.drain(..).for_each(S::cancel);
        catch_up();
    });
    let each = |bytes: i64| bytes as f64 / TIMERS as f64;
    vec![
        each(set.bytes_current),
        each(set.bytes_current + cancelled.bytes_current),
    ]
}

/// How late 1,000 timers that are spread over half a second start.
async fn lateness<S: Scheduler>() -> Vec<f64> {
    let (scheduler, (report, reports)) = (S::new(), mpsc::channel());
    for _ in 0..1000 {
        let delay = Duration::from_micros(fastrand::u64(20_000..520_000));
        let (due, report) = (Instant::now() + delay, report.clone());
        scheduler.after(delay, move || report.send(micros(due.elapsed())).unwrap());
    }
    tokio::time::sleep(Duration::from_millis(600)).await;
    quantiles(
        &mut reports.iter().take(1000).collect::<Vec<_>>(),
        [0.5, 0.99],
    )
    .to_vec()
}

type Sample = Box<dyn Fn() -> Vec<f64>>;

fn samples<S: Scheduler>() -> [Sample; 4] {
    [
        Box::new(|| on_runtime(THREADS, cost::<S>(100_000))),
        Box::new(|| on_runtime(THREADS, cost::<S>(1_000_000))),
        Box::new(memory::<S>),
        Box::new(|| on_runtime(THREADS, lateness::<S>())),
    ]
}

fn main() {
    // That pool's jobs have no result, context or deadline, and its cancel only sets a flag.
    let cost_targets = [(TOKIO, 1.0), (Rival::Named("scheduled-thread-pool"), 0.6)];
    let rows = [
        Row::new("schedule and cancel 100,000")
            .metric("ns", &cost_targets)
            .metric("CPU ns", &[]),
        Row::new("schedule and cancel 1,000,000")
            .metric("ns", &cost_targets)
            .metric("CPU ns", &[]),
        Row::new("memory")
            .metric("bytes set", &[(TOKIO, 1.0)])
            .metric("bytes once cancelled", &[]),
        Row::new("lateness")
            .metric("p50 µs", &[(TOKIO, 2.0)])
            .metric("p99 µs", &[]),
    ];
    let contenders = [
        ("coremax", samples::<Pool>()),
        ("tokio", samples::<Tokio>()),
        ("scheduled-thread-pool", samples::<ScheduledThreadPool>()),
    ];
    let rows = contenders
        .into_iter()
        .fold(Vec::from(rows), |rows, (name, samples)| {
            rows.into_iter()
                .zip(samples)
                .map(|(row, sample)| row.contender(name, sample))
                .collect()
        });
    harness::run(&rows);
}
