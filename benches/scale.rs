//! Whether the cost of a task stays flat as the queue grows, or as the stacks shrink.

mod harness;

use std::sync::mpsc;
use std::time::Instant;

use coremax::{JoinHandle, Pool};
use harness::{Rival, Row, nanos_each};

/// A pool whose one worker is stuck until the sender is dropped, with `tasks` in its queue.
/// The pool's drop waits for its tasks, so drop the sender first.
fn backlog(has_priorities: bool, tasks: usize) -> (Pool, mpsc::Sender<()>, Vec<JoinHandle<()>>) {
    let pool = Pool::builder().core_threads(1).build().unwrap();
    let (gate, closed) = mpsc::channel();
    pool.execute(move || _ = closed.recv()).unwrap();
    let submit = |_| {
        if has_priorities {
            pool.task(|| ()).priority(fastrand::i32(..)).submit()
        } else {
            pool.submit(|| ())
        }
    };
    let handles = (0..tasks).map(submit).collect();
    (pool, gate, handles)
}

fn fill_and_drain(tasks: usize) -> Vec<f64> {
    let start = Instant::now();
    let (_pool, gate, handles) = backlog(false, tasks);
    drop(gate);
    handles
        .into_iter()
        .for_each(|handle| handle.blocking_join().unwrap());
    vec![nanos_each(start.elapsed(), tasks)]
}

fn cancel_at_random(has_priorities: bool, tasks: usize) -> Vec<f64> {
    let (_pool, _gate, mut handles) = backlog(has_priorities, tasks);
    fastrand::shuffle(&mut handles);
    let start = Instant::now();
    handles.iter().for_each(|handle| _ = handle.cancel());
    vec![nanos_each(start.elapsed(), tasks)]
}

/// Each task's result is dropped on the worker, where the pool guards against deep recursion.
fn with_stack(bytes: usize) -> Vec<f64> {
    const TASKS: usize = 200_000;
    let pool = Pool::builder().max_threads(1).stack_size(bytes);
    let (pool, start) = (pool.build().unwrap(), Instant::now());
    (0..TASKS).for_each(|n| _ = pool.enqueue(move || Box::new(n)));
    pool.shutdown().blocking_wait();
    vec![nanos_each(start.elapsed(), TASKS)]
}

fn main() {
    let cancel = |name, has_priorities| {
        Row::new(name)
            .metric("ns", &[])
            .contender("1,000,000 tasks", move || {
                cancel_at_random(has_priorities, 1_000_000)
            })
            .contender("100,000 tasks", move || {
                cancel_at_random(has_priorities, 100_000)
            })
    };
    let drain = Row::new("fill and drain")
        .metric("ns", &[(Rival::Best, 0.8)])
        .contender("10,000,000 tasks", || fill_and_drain(10_000_000))
        .contender("1,000,000 tasks", || fill_and_drain(1_000_000));
    let stack = Row::new("stack size")
        .metric("ns", &[(Rival::Best, 0.95)])
        .contender("128 KB", || with_stack(128 * 1024))
        .contender("2 MB", || with_stack(2 * 1024 * 1024));
    harness::run(&[
        cancel("cancel at random", false),
        cancel("cancel at random, with priorities", true),
        drain,
        stack,
    ]);
}
