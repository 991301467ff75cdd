//! A work-stealing pool beside bare rayon and `tokio-rayon`.

mod harness;

use std::hint::black_box;
use std::time::Instant;

use coremax::Pool;
use harness::{Rival, Row, nanos_each, on_runtime};
use tokio_rayon::AsyncThreadPool;

/// Below this, forking a sort costs more than it gains.
const SEQUENTIAL_SORT: usize = 4096;

fn fib(n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = rayon::join(|| fib(n - 1), || fib(n - 2));
    a + b
}

fn merge_sort(numbers: &mut [u64], scratch: &mut [u64]) {
    if numbers.len() <= SEQUENTIAL_SORT {
        return numbers.sort_unstable();
    }
    let middle = numbers.len() / 2;
    let ((left, right), (spare_left, spare_right)) =
        (numbers.split_at_mut(middle), scratch.split_at_mut(middle));
    rayon::join(
        || merge_sort(left, spare_left),
        || merge_sort(right, spare_right),
    );
    let (mut l, mut r) = (0, 0);
    for slot in scratch.iter_mut() {
        let from_left = r == right.len() || (l < left.len() && left[l] <= right[r]);
        *slot = if from_left { left[l] } else { right[r] };
        (l, r) = (l + usize::from(from_left), r + usize::from(!from_left));
    }
    numbers.copy_from_slice(scratch);
}

type Job = Box<dyn FnOnce() + Send>;

fn fib_job() -> Job {
    Box::new(|| assert_eq!(fib(black_box(35)), 9_227_465))
}

fn sort_job() -> Job {
    let mut random = fastrand::Rng::with_seed(1);
    let mut numbers: Vec<u64> = (0..10_000_000).map(|_| random.u64(..)).collect();
    let mut scratch = numbers.clone();
    Box::new(move || {
        merge_sort(&mut numbers, &mut scratch);
        assert!(numbers.is_sorted());
    })
}

fn rayon_pool() -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().build().unwrap()
}

/// Milliseconds for a job, after one to warm up.
fn time(job: fn() -> Job, run: impl Fn(Job)) -> Vec<f64> {
    run(job());
    let (job, start) = (job(), Instant::now());
    run(job);
    vec![start.elapsed().as_secs_f64() * 1e3]
}

fn beside_rayon(name: &str, job: fn() -> Job) -> Row {
    Row::new(name)
        .metric("ms", &[(Rival::Best, 0.95)])
        .contender("coremax", move || {
            let pool = Pool::work_stealing().unwrap();
            time(job, |job| pool.submit(job).blocking_join().unwrap())
        })
        .contender("rayon", move || {
            let pool = rayon_pool();
            time(job, |job| pool.install(job))
        })
}

/// Nanoseconds to submit an empty root task and await it.
fn round_trips<F: Future + Send>(call: impl Fn() -> F + Send + 'static) -> Vec<f64> {
    const CALLS: usize = 20_000;
    on_runtime(1, async move {
        let start = Instant::now();
        for _ in 0..CALLS {
            call().await;
        }
        vec![nanos_each(start.elapsed(), CALLS)]
    })
}

fn main() {
    let root = Row::new("root task")
        .metric("ns", &[])
        .contender("coremax", || {
            let pool = Pool::work_stealing().unwrap();
            round_trips(move || pool.submit(|| ()))
        })
        .contender("tokio-rayon", || {
            let pool = rayon_pool();
            round_trips(move || pool.spawn_async(|| ()))
        });
    harness::run(&[
        beside_rayon("fib(35)", fib_job),
        beside_rayon("merge sort", sort_job),
        root,
    ]);
}
