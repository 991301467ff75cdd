//! `Growth::Auto`. How well it sizes a pool is for the simulation and the benchmark to show.

use std::hint;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Instant;

use coremax::{Builder, Growth, Pool, Queue};

use crate::support::{
    Counter, Gate, Logs, OnDrop, Outage, SOON, WATCHDOG, finish, occupy, pending, woken,
};

fn auto(core: usize, max: usize) -> Builder {
    let builder = Pool::builder().core_threads(core).max_threads(max);
    builder.growth(Growth::Auto)
}

/// Unlike `until`, this sleeps. A pool adds threads slowly while the process fills the CPUs.
#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WATCHDOG, "the condition never held");
        thread::sleep(SOON);
    }
}

/// A task that finishes only once `count` copies of it are running.
fn meeting(count: usize, done: &Counter) -> impl Fn() + Clone + Send + use<> {
    let (barrier, done) = (Arc::new(Barrier::new(count)), done.clone());
    move || {
        barrier.wait();
        done.add();
    }
}

#[test]
fn a_hundred_tasks_meet_at_a_barrier() {
    let (pool, done) = (Pool::auto(), Counter::default());
    let task = meeting(100, &done);
    (0..100).for_each(|_| pool.execute(task.clone()).unwrap());
    wait_until(|| done.get() == 100);
    assert_eq!(finish(&pool).largest_threads(), 100);
}

#[test]
fn short_tasks_keep_getting_past_endless_computations() {
    let (pool, done) = (auto(2, 64).build().unwrap(), Counter::default());
    let stop = Arc::new(AtomicBool::new(false));
    for stop in [Arc::clone(&stop), Arc::clone(&stop)] {
        let compute = move || {
            while !stop.load(SeqCst) {
                hint::spin_loop();
            }
        };
        pool.execute(compute).unwrap();
    }
    let stopper = OnDrop::new(move || stop.store(true, SeqCst));
    for count in 1..=50 {
        pool.execute(done.calls()).unwrap();
        wait_until(|| done.get() == count);
    }
    drop(stopper);
    assert!(finish(&pool).largest_threads() <= 8, "threads piled up");
}

#[test]
fn threads_are_added_for_tasks_that_wait() {
    let pool = auto(1, 8).build().unwrap();
    wait_until(|| {
        while pool.metrics().queued() < 100 {
            pool.execute(|| thread::sleep(SOON)).unwrap();
        }
        pool.metrics().threads() == 8
    });
    assert_eq!(finish(&pool).largest_threads(), 8);
}

#[test]
fn the_limit_stays_within_core_and_max_and_follows_a_resize() {
    let (pool, gate) = (auto(2, 3).build().unwrap(), Gate::default());
    assert_eq!(pool.metrics().thread_limit(), 2);
    (0..10).for_each(|_| pool.execute(gate.wait()).unwrap());
    wait_until(|| gate.arrived() == 3);
    assert_eq!(pool.metrics().thread_limit(), 3);

    pool.resize(2, 5).unwrap();
    wait_until(|| gate.arrived() == 5);
    pool.resize(7, 7).unwrap();
    assert_eq!(pool.metrics().thread_limit(), 7);
    wait_until(|| gate.arrived() == 7);
    pool.resize(1, 2).unwrap();
    assert_eq!(pool.metrics().thread_limit(), 2);

    gate.open();
    wait_until(|| gate.arrived() == 10 && pool.metrics().threads() <= 2);
    assert_eq!(finish(&pool).largest_threads(), 7);
}

#[test]
fn a_resize_that_makes_room_starts_the_controller() {
    let (pool, done) = (auto(1, 1).build().unwrap(), Counter::default());
    let task = meeting(2, &done);
    (0..2).for_each(|_| pool.execute(task.clone()).unwrap());
    pool.resize(1, 2).unwrap();
    wait_until(|| done.get() == 2);
    finish(&pool);
}

#[test]
fn refused_threads_are_asked_for_again() {
    let (outage, done) = (Outage::default(), Counter::default());
    let pool = outage.affect(auto(1, 8)).build().unwrap();
    let task = meeting(3, &done);
    pool.execute(task.clone()).unwrap();
    outage.set(true);
    (0..2).for_each(|_| pool.execute(task.clone()).unwrap());
    wait_until(|| pool.metrics().spawn_failures() >= 2);
    outage.set(false);
    wait_until(|| done.get() == 3);
    finish(&pool);
}

#[test]
fn callers_that_wait_for_room_get_threads() {
    for queue in [Queue::Bounded(1), Queue::Rendezvous] {
        let (pool, done) = (auto(1, 8).queue(queue).build().unwrap(), Counter::default());
        let task = meeting(4, &done);
        let _handles = Vec::from_iter((0..4).map(|_| pool.enqueue(task.clone())));
        wait_until(|| done.get() == 4);
        finish(&pool);
    }
}

#[test]
fn callers_that_are_refused_get_threads() {
    let pool = auto(1, 8).queue(Queue::Rendezvous).build().unwrap();
    let gate = occupy(&pool, 1);
    wait_until(|| pool.execute(gate.wait()).is_ok());
    gate.await_arrivals(2);
    gate.open();
    finish(&pool);
}

#[test]
fn threads_are_added_during_a_graceful_shutdown() {
    let (pool, done) = (auto(1, 8).build().unwrap(), Counter::default());
    let task = meeting(4, &done);
    (0..4).for_each(|_| pool.execute(task.clone()).unwrap());
    pool.shutdown();
    wait_until(|| pool.is_terminated());
    assert_eq!(done.get(), 4);
}

#[test]
fn an_event_says_why_the_limit_moved() {
    let (logs, done) = (Logs::default(), Counter::default());
    let _guard = logs.install();
    let pool = auto(1, 2).build().unwrap();
    let task = meeting(2, &done);
    (0..2).for_each(|_| pool.execute(task.clone()).unwrap());
    wait_until(|| done.get() == 2);
    finish(&pool);
    let line = &logs.lines_with("coremax::executor::autosize")[0];
    assert!(line.contains("from=1 to=2"), "{line}");
    assert!(line.contains("tasks are waiting"), "{line}");
}

#[cfg(target_os = "linux")]
fn has_thread(name: &str) -> bool {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    threads
        .filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok())
        .any(|shown| shown.trim_end() == name)
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_pool_has_no_timer_thread_and_can_grow_again() {
    let pool = auto(1, 8).name("rests").build().unwrap();
    for tasks in [2, 4] {
        let gate = Gate::default();
        (0..tasks).for_each(|_| pool.execute(gate.wait()).unwrap());
        wait_until(|| gate.arrived() == tasks && has_thread("rests-timer"));
        gate.open();
        wait_until(|| !has_thread("rests-timer"));
    }
    finish(&pool);
}

#[cfg(target_os = "linux")]
#[test]
fn a_pool_with_no_room_to_grow_runs_no_controller() {
    let pool = auto(1, 2)
        .name("pinned")
        .warn_when_stalled(std::time::Duration::MAX)
        .build()
        .unwrap();
    let gate = occupy(&pool, 1);
    (0..2).for_each(|_| pool.execute(gate.wait()).unwrap());
    wait_until(|| has_thread("pinned-timer"));
    pool.resize(1, 1).unwrap();
    wait_until(|| !has_thread("pinned-timer"));
    assert!(pool.metrics().queued() > 0);
    gate.open();
    finish(&pool);
}

#[test]
fn with_no_maximum_it_has_that_of_pool_auto() {
    for builder in [Pool::builder(), Pool::builder().core_threads(1)] {
        let pool = builder.growth(Growth::Auto).build().unwrap();
        assert_eq!(pool.settings().max_threads, Some(512));
    }
}

#[test]
fn waiting_callers_do_not_fail_for_a_thread_that_the_pool_only_tried() {
    let (outage, done) = (Outage::default(), Counter::default());
    let builder = auto(2, 64).queue(Queue::Bounded(4));
    let pool = outage.affect(builder).build().unwrap();
    pool.prestart_all().unwrap();
    outage.set(true);
    let gate = occupy(&pool, 2);
    let runs = Vec::from_iter((0..300).map(|_| pending(pool.run(done.calls()))));
    wait_until(|| pool.metrics().spawn_failures() >= 3);
    gate.open();
    runs.into_iter().for_each(|run| woken(run).unwrap());
    assert_eq!(done.get(), 300);
}

#[test]
fn a_pool_that_is_given_no_size_finds_its_own() {
    let cpus = thread::available_parallelism().unwrap().get();
    let sizes = |pool: Pool| {
        let settings = pool.settings();
        (settings.growth, settings.core_threads, settings.max_threads)
    };
    let automatic = (Some(Growth::Auto), Some(cpus), Some(cpus.max(64)));
    let bounded = Pool::builder().queue(Queue::Bounded(8)).build().unwrap();
    assert_eq!([Pool::default(), bounded].map(sizes), [automatic; 2]);

    let one_per_cpu = (Some(Growth::ThreadsFirst), Some(cpus), Some(cpus));
    let with_growth = Pool::builder()
        .growth(Growth::ThreadsFirst)
        .build()
        .unwrap();
    assert_eq!([Pool::compute(), with_growth].map(sizes), [one_per_cpu; 2]);
}

#[tokio::test]
async fn on_the_default_pool_each_lease_can_await_one_more_query() {
    let pool = Pool::default();
    let local = coremax::WorkerLocal::new(|| Ok::<_, ()>(()), |_| true);
    let mut leases = Vec::new();
    for _ in 0..20 {
        leases.push(pool.lease(&local).await.unwrap().unwrap());
    }
    assert_eq!(pool.run(|| 7).await.unwrap(), 7);
}
