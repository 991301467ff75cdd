//! Defaults, presets, and the errors for settings that cannot work.

use std::thread;

use coremax::{Builder, Growth, MAX_THREADS, Pool, Queue, RejectionPolicy};

use crate::support::{Journal, bounded, finish, join, occupy, thread_name};

fn sizes(pool: &Pool) -> (usize, usize) {
    (pool.metrics().core_threads(), pool.metrics().max_threads())
}

#[test]
fn sizes_default_from_each_other_and_from_the_cpus() {
    let cpus = thread::available_parallelism().unwrap().get();
    let built = |builder: Builder| sizes(&builder.build().unwrap());
    assert_eq!(built(Pool::builder()), (cpus, cpus.max(64)));
    assert_eq!(built(Pool::builder().core_threads(0)), (0, 1));
    assert_eq!(built(Pool::builder().core_threads(7)), (7, 7));
    assert_eq!(built(Pool::builder().max_threads(1)), (1, 1));
    assert_eq!(
        built(Pool::builder().max_threads(cpus + 3)),
        (cpus, cpus + 3)
    );
    assert_eq!(sizes(&Pool::fixed(3)), (3, 3));
    assert_eq!(sizes(&Pool::cached()), (0, MAX_THREADS));
}

#[test]
fn a_bad_setting_is_refused_with_its_cause_and_cure() {
    let new = || Pool::builder().name("db");
    let unreachable = new()
        .core_threads(1)
        .max_threads(2)
        .growth(Growth::QueueFirst);
    let evicting = |queue| new().queue(queue).rejection(RejectionPolicy::DiscardOldest);
    for (builder, cause, cure) in [
        (new().max_threads(0), "max_threads is 0", "at least 1"),
        (
            new().core_threads(3).max_threads(2),
            "(3) is above max_threads (2)",
            "raise",
        ),
        (
            new().max_threads(MAX_THREADS + 1),
            "more than MAX_THREADS",
            "at most 10000",
        ),
        (
            new().core_threads(usize::MAX),
            "more than MAX_THREADS",
            "at most 10000",
        ),
        (unreachable, "can never be reached", "Growth::ThreadsFirst"),
        (
            evicting(Queue::Rendezvous),
            "holds none",
            "Queue::Bounded(1)",
        ),
        (
            evicting(Queue::Bounded(0)),
            "holds none",
            "Queue::Bounded(1)",
        ),
        (new().name("db\0"), "NUL", "remove it"),
    ] {
        let message = builder.build().unwrap_err().to_string();
        assert!(message.starts_with("pool \"db"), "{message}");
        assert!(
            message.contains(cause) && message.contains(cure),
            "{message}"
        );
    }
}

#[test]
#[should_panic = "max_threads is 0"]
fn a_fixed_pool_of_no_threads_panics() {
    Pool::fixed(0);
}

#[test]
fn a_failed_resize_changes_neither_size() {
    let pool = Pool::builder()
        .core_threads(2)
        .growth(Growth::QueueFirst)
        .build()
        .unwrap();
    for (core, max) in [(0, 0), (5, 4), (1, 4), (MAX_THREADS + 1, MAX_THREADS + 1)] {
        assert!(pool.resize(core, max).is_err());
        assert_eq!(sizes(&pool), (2, 2));
    }
}

#[test]
fn a_single_thread_pool_keeps_order_and_cannot_be_resized() {
    let (pool, journal) = (Pool::single(), Journal::default());
    assert!(
        pool.resize(2, 2)
            .unwrap_err()
            .to_string()
            .contains("cannot be resized")
    );
    (0..500).for_each(|n| pool.execute(journal.note(n)).unwrap());
    assert_eq!(finish(&pool).largest_threads(), 1);
    assert_eq!(journal.entries(), Vec::from_iter(0..500));
}

#[test]
fn threads_get_the_name_and_the_stack_size() {
    let pool = Pool::builder()
        .name("déjà vu")
        .stack_size(32 << 20)
        .build()
        .unwrap();
    let deep = || std::hint::black_box(&mut [1_u8; 8 << 20])[0];
    assert_eq!(join(pool.submit(thread_name)).unwrap(), "déjà vu-1");
    assert_eq!(join(pool.submit(deep)).unwrap(), 1);
}

#[test]
fn a_name_cannot_forge_a_line_of_an_error() {
    let pool = bounded(1, 0).name("a\nERROR b").build().unwrap();
    let _gate = occupy(&pool, 1);
    let refusal = pool.execute(|| ()).unwrap_err().to_string();
    assert!(
        refusal.starts_with(r#"pool "a\nERROR b" is full"#),
        "{refusal}"
    );
    assert!(!pool.resize(0, 0).unwrap_err().to_string().contains('\n'));
}

#[test]
fn the_largest_bounds_do_not_overflow() {
    let pool = bounded(1, usize::MAX)
        .max_waiters(usize::MAX)
        .build()
        .unwrap();
    let gate = occupy(&pool, 1);
    let queued = pool.submit(|| 1);
    gate.open();
    assert_eq!(join(queued).unwrap(), 1);
    assert_eq!(join(pool.submit(|| 2)).unwrap(), 2);
}

#[test]
fn growth_defaults_to_threads_first_unless_the_core_size_is_given() {
    let max = thread::available_parallelism().unwrap().get() + 6;
    let builder = || Pool::builder().max_threads(max).queue(Queue::Bounded(64));
    let pool = builder().build().unwrap();
    let _gate = occupy(&pool, max);

    let pool = builder().core_threads(1).build().unwrap();
    let _gate = occupy(&pool, 1);
    pool.execute(|| ()).unwrap();
    assert_eq!((pool.metrics().threads(), pool.metrics().queued()), (1, 1));
}
