//! Low-priority pools, and the threads that must not become low with them.

use coremax::{Pool, Queue, Settings, ThreadPriority};

#[test]
fn the_compute_pool_has_a_low_thread_for_each_cpu() {
    let (pool, cpus) = (
        Pool::compute(),
        std::thread::available_parallelism().unwrap().get(),
    );
    let settings = pool.settings();
    assert_eq!((pool.name(), settings.max_threads), ("compute", Some(cpus)));
    assert_eq!(settings.queue, Some(Queue::Unbounded));
    assert_eq!(settings.thread_priority, Some(ThreadPriority::Low));
}

#[test]
fn reconfigure_changes_spinning_but_not_the_priority() {
    let pool = Pool::compute();
    let (saved, mut change) = (pool.settings(), Settings::default());
    (change.spin, change.thread_priority) = (Some(false), Some(ThreadPriority::Normal));
    let error = pool.reconfigure(&change).unwrap_err().to_string();
    assert!(
        error.contains("thread_priority cannot change from Low to Normal"),
        "{error}"
    );
    assert_eq!(pool.settings().spin, Some(true));

    change.thread_priority = Some(ThreadPriority::Low);
    pool.reconfigure(&change).unwrap();
    assert_eq!(pool.settings().spin, Some(false));
    assert_ne!(pool.settings(), saved);
    let copy = Pool::builder().settings(&pool.settings()).build().unwrap();
    assert_eq!(copy.settings(), pool.settings());
    pool.reconfigure(&saved).unwrap();
    assert_eq!(pool.settings().spin, Some(true));
}
