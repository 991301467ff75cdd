//! The seeded loads of the controller's tests, on real threads and this machine's CPUs.

#[path = "../../src/tests/loads.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod loads;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant};

use coremax::{CancelToken, Cancelled, Pool, cancellable};
use fastrand::Rng;

use self::loads::{Load, Phase, exponential};
use crate::Table;
use crate::work::{CPUS, compute};

const SEEDS: u64 = 12;
/// Each phase lasts this share of its time, so that a load takes six seconds.
const SHORTENED: f64 = 0.2;
/// A task looks this often, in milliseconds, whether the load is over.
const SLICE: f64 = 2.0;

#[derive(Default)]
struct Server {
    is_down: AtomicBool,
    finished: AtomicUsize,
}

impl Server {
    fn call(&self, phase: Phase, scale: f64, token: &CancelToken) -> Result<(), Cancelled> {
        let seconds = phase.mean * scale;
        let mut millis = 1e3 * seconds * phase.computing;
        while millis > 0.0 {
            token.check()?;
            compute(millis.min(SLICE));
            millis -= SLICE;
        }
        while self.is_down.load(Relaxed) {
            token.sleep(Duration::from_millis(10))?;
        }
        token.sleep(Duration::from_secs_f64(seconds * (1.0 - phase.computing)))?;
        self.finished.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// Returns how many tasks finished.
fn play(pool: Pool, load: &Load, seed: u64) -> usize {
    let server = Arc::new(Server::default());
    let mut gaps = Rng::with_seed(seed);
    let mut lengths = gaps.fork();
    let (done, ends) = mpsc::channel();
    let mut submit = |phase| {
        let scale = load.times.draw(&mut lengths);
        let server = Arc::clone(&server);
        let done = done.clone();
        pool.enqueue(cancellable(move |token| {
            let _ = server.call(phase, scale, token);
            let _ = done.send(());
        }));
    };
    let mut open_calls = 0;
    for phase in load.phases() {
        let mut next = Instant::now();
        let end = next + Duration::from_secs_f64(phase.seconds * SHORTENED);
        server.is_down.store(phase.is_down, Relaxed);
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            if !load.is_closed {
                next += Duration::from_secs_f64(exponential(&mut gaps) / phase.rate());
                sleep(next.min(end).saturating_duration_since(Instant::now()));
                if next < end {
                    submit(phase);
                }
            } else if open_calls < phase.demand.ceil() as usize {
                submit(phase);
                open_calls += 1;
            } else if ends.recv_timeout(left).is_ok() {
                open_calls -= 1;
            }
        }
    }
    let finished = server.finished.load(Relaxed);
    drop(pool.shutdown_now());
    pool.await_termination().blocking_wait();
    finished
}

pub fn random(table: &mut Table) {
    table.note("| Seed | Load | A thread per CPU | 64 threads | Default pool | Share |");
    println!("|--:|---|--:|--:|--:|--:|");
    for seed in 0..SEEDS {
        let load = Load::random(seed, |_| 1.0..1_000.0);
        let pools = [Pool::fixed(*CPUS), Pool::fixed(64), Pool::default()];
        let [few, many, auto] = pools.map(|pool| play(pool, &load, seed));
        let share = auto as f64 / few.max(many) as f64;
        let Load { shape, times, .. } = load;
        println!("| {seed} | {shape:?}, {times:.2?} | {few} | {many} | {auto} | {share:.2} |");
    }
}
