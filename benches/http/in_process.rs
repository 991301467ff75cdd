//! Quick calls and streams with no network, beside threads that fill the CPUs.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use coremax::{JoinError, Pool};
use futures::StreamExt;
use tokio::sync::mpsc;

use crate::client::compute_until;
use crate::harness::{Row, TOKIO, micros, nanos_each, on_runtime};
use crate::server::Offload;
use crate::tasks::Task;
use crate::{MEASURE, THREADS};

/// A handler that makes a few queries, and is then idle for about a time slice.
const CALLS: usize = 5;
const PAUSE: Duration = Duration::from_millis(2);
/// A small buffer, so that the two threads must take turns often.
const BUFFER: usize = 16;

/// Runs `workload` beside threads that compute until the sample's process ends.
fn beside_computing(workload: impl Future<Output = f64> + Send + 'static) -> Vec<f64> {
    (0..THREADS).for_each(|_| _ = thread::spawn(|| compute_until(|| false)));
    vec![on_runtime(THREADS, workload)]
}

/// The mean microseconds that a series of calls takes.
async fn quick_calls(offload: Offload) -> f64 {
    let (query, _database) = Task::Query.prepare();
    // This starts the threads and opens their databases.
    futures::join!(offload.call(query), offload.call(query));
    let (start, mut total, mut rounds) = (Instant::now(), Duration::ZERO, 0);
    while start.elapsed() < MEASURE {
        tokio::time::sleep(PAUSE).await;
        let round = Instant::now();
        for _ in 0..CALLS {
            offload.call(query).await;
        }
        (total, rounds) = (total + round.elapsed(), rounds + 1);
    }
    micros(total / rounds)
}

/// Nanoseconds for each item.
async fn receive(mut next: impl AsyncFnMut() -> usize) -> f64 {
    let (start, mut items) = (Instant::now(), 0);
    while start.elapsed() < MEASURE {
        for _ in 0..BUFFER {
            black_box(next().await);
        }
        items += BUFFER;
    }
    nanos_each(start.elapsed(), items)
}

async fn pool_stream() -> f64 {
    let mut items = Pool::fixed(THREADS)
        .stream::<_, JoinError>(BUFFER, |sender| (0..).try_for_each(|n| sender.send(n)));
    receive(async move || items.next().await.unwrap().unwrap()).await
}

async fn tokio_channel() -> f64 {
    let (sender, mut items) = mpsc::channel(BUFFER);
    tokio::task::spawn_blocking(move || (0..).try_for_each(|n| sender.blocking_send(n)));
    receive(async move || items.recv().await.unwrap()).await
}

pub fn rows() -> [Row; 2] {
    let pool = || Offload::Pool(Pool::fixed(THREADS));
    [
        Row::new("busy, in process, 5 calls")
            .metric("µs", &[(TOKIO, 1.0)])
            .contender("coremax", move || beside_computing(quick_calls(pool())))
            .contender("tokio", || beside_computing(quick_calls(Offload::Tokio))),
        Row::new("busy, in process, stream")
            .metric("ns", &[(TOKIO, 1.5)])
            .contender("coremax", || beside_computing(pool_stream()))
            .contender("tokio", || beside_computing(tokio_channel())),
    ]
}
