//! Three tenants flood a pool, while a light one calls now and then.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use coremax::{Pool, Queue, TaskOptions, TenantLimits};

use crate::harness::{on_runtime, quantiles};

pub const THREADS: usize = 4;
/// The callers of each flood. Together they overfill the bounded queue.
const CALLERS: usize = 40;
/// Long enough for every flood to have arrived.
const WARM_UP: Duration = Duration::from_millis(200);
/// Forty of the longest tasks.
const MEASURED: Duration = Duration::from_secs(1);
/// How often the light tenant calls.
const LIGHT_PERIOD: Duration = Duration::from_millis(20);

pub const QUEUES: [(&str, Queue); 2] = [
    ("unbounded queue", Queue::Unbounded),
    ("bounded queue", Queue::Bounded(64)),
];
pub const CONTENDERS: [(&str, bool); 2] = [("tenants", true), ("no tenants", false)];
pub const LIGHT_METRICS: [&str; 3] = [
    "light, % refused",
    "light, median wait ms",
    "light, longest wait ms",
];

#[derive(Clone, Copy)]
pub struct Flood {
    pub metric: &'static str,
    pub weight: u32,
    pub task: Duration,
}

const fn flood(metric: &'static str, weight: u32, millis: u64) -> Flood {
    let task = Duration::from_millis(millis);
    Flood {
        metric,
        weight,
        task,
    }
}

pub const TENANTS: [Flood; 3] = [
    flood("A, % of time", 2, 3),
    flood("B, % of time", 1, 25),
    flood("C, % of time", 1, 1),
];

/// The floods' shares, and then the [`LIGHT_METRICS`].
pub fn sample(queue: Queue, has_tenants: bool) -> Vec<f64> {
    on_runtime(1, async move {
        let pool = Pool::builder()
            .core_threads(THREADS)
            .queue(queue)
            .build()
            .unwrap();
        let view = |name: &str| match has_tenants {
            true => pool.with(TaskOptions::new().tenant(name)),
            false => pool.clone(),
        };
        let nanos = TENANTS.map(|flood| {
            if has_tenants {
                pool.set_tenant(flood.metric, TenantLimits::new().weight(flood.weight));
            }
            let nanos = Arc::<AtomicU64>::default();
            for _ in 0..CALLERS {
                tokio::spawn(keep_calling(
                    view(flood.metric),
                    flood.task,
                    Arc::clone(&nanos),
                ));
            }
            nanos
        });
        tokio::time::sleep(WARM_UP).await;
        nanos.iter().for_each(|nanos| nanos.store(0, Relaxed));
        let (mut calls, start) = (Vec::new(), Instant::now());
        while start.elapsed() < MEASURED {
            let (light, called) = (view("light"), Instant::now());
            calls.push(tokio::spawn(light.try_run(move || called.elapsed())));
            tokio::time::sleep(LIGHT_PERIOD).await;
        }
        let times = nanos.map(|nanos| nanos.load(Relaxed) as f64);
        let shares = times.map(|time| 100.0 * time / times.iter().sum::<f64>());

        let (count, mut waits) = (calls.len() as f64, Vec::new());
        for call in calls {
            waits.extend(call.await.unwrap().map(|wait| wait.as_secs_f64() * 1e3));
        }
        let refused = 100.0 * (1.0 - waits.len() as f64 / count);
        let [median, longest] = match waits.is_empty() {
            true => [f64::NAN; 2],
            false => quantiles(&mut waits, [0.5, 1.0]),
        };
        [shares, [refused, median, longest]].concat()
    })
}

/// Adds the time that its tasks take to `nanos`.
async fn keep_calling(pool: Pool, task: Duration, nanos: Arc<AtomicU64>) {
    let work = move || {
        let start = Instant::now();
        std::thread::sleep(task);
        start.elapsed()
    };
    while let Ok(time) = pool.run(work).await {
        nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }
}
