//! Callers in a closed loop on one pool, and what they get from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use coremax::Pool;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::work::Work;

pub const CALLERS: usize = 200;
/// How often the running tasks are counted. The pool takes its own samples as often.
const COUNT_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Counts {
    running: AtomicUsize,
    done: AtomicU64,
}

pub struct Load {
    pool: Pool,
    /// `None` pauses the callers.
    work: watch::Sender<Option<Work>>,
    counts: Arc<Counts>,
    _runtime: Runtime,
}

/// What one or more stretches of time gave.
#[derive(Default)]
pub struct Measurement {
    done: u64,
    seconds: f64,
    running: Vec<usize>,
}

impl Measurement {
    pub fn add(&mut self, other: Measurement) {
        self.done += other.done;
        self.seconds += other.seconds;
        self.running.extend(other.running);
    }

    pub fn throughput(&self) -> f64 {
        self.done as f64 / self.seconds
    }

    pub fn mean_threads(&self) -> f64 {
        self.running.iter().sum::<usize>() as f64 / self.running.len() as f64
    }

    pub fn most_threads(&self) -> usize {
        self.running.iter().copied().max().unwrap_or(0)
    }
}

impl Load {
    pub fn start(pool: Pool, work: Work) -> Load {
        let runtime = Builder::new_multi_thread().worker_threads(2).build();
        let (runtime, counts) = (runtime.unwrap(), Arc::<Counts>::default());
        let work = watch::Sender::new(Some(work));
        for _ in 0..CALLERS {
            runtime.spawn(call(pool.clone(), work.subscribe(), Arc::clone(&counts)));
        }
        Load {
            pool,
            work,
            counts,
            _runtime: runtime,
        }
    }

    pub fn set_work(&self, work: Option<Work>) {
        self.work.send_replace(work);
    }

    pub fn measure(&self, seconds: f64) -> Measurement {
        let (start, done) = (Instant::now(), self.counts.done.load(Relaxed));
        let mut running = Vec::new();
        while start.elapsed().as_secs_f64() < seconds {
            thread::sleep(COUNT_INTERVAL);
            running.push(self.counts.running.load(Relaxed));
        }
        Measurement {
            done: self.counts.done.load(Relaxed) - done,
            seconds: start.elapsed().as_secs_f64(),
            running,
        }
    }
}

/// Waits for the running tasks, so that they do not slow the next load.
impl Drop for Load {
    fn drop(&mut self) {
        self.set_work(None);
        drop(self.pool.shutdown_now());
        self.pool.await_termination().blocking_wait();
    }
}

async fn call(pool: Pool, mut work: watch::Receiver<Option<Work>>, counts: Arc<Counts>) {
    while let Ok(Some(work)) = work.wait_for(Option::is_some).await.map(|work| *work) {
        let counts = Arc::clone(&counts);
        let task = move || {
            counts.running.fetch_add(1, Relaxed);
            counts.done.fetch_add(work.run(), Relaxed);
            counts.running.fetch_sub(1, Relaxed);
        };
        if pool.submit(task).await.is_err() {
            return;
        }
    }
}
