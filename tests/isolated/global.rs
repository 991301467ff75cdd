//! The global pool, and the drop-in for tokio's function.

use coremax::{JoinErrorKind, Pool, global, set_global, spawn_blocking};

use crate::alone;
use crate::support::*;

#[test]
fn the_default_pool_adds_a_thread_when_none_is_idle_and_queues_past_512() {
    alone(|| {
        assert_eq!(global().metrics().threads(), 0);
        (0..10).for_each(|n| assert_eq!(resolve(spawn_blocking(move || n)).unwrap(), n));
        assert_eq!(global().metrics().largest_threads(), 1);

        let gate = Gate::default();
        (0..2_000).for_each(|_| _ = spawn_blocking(gate.wait()));
        gate.await_arrivals(512);
        let metrics = global().metrics();
        assert_eq!(
            (metrics.core_threads(), metrics.threads(), metrics.queued()),
            (0, 512, 1_488)
        );
        gate.open();
        resolve(global().idle());
        assert_eq!(global().metrics().succeeded(), 2_010);
    });
}

#[test]
fn set_global_hands_the_pool_back_once_the_global_one_is_used() {
    alone(|| {
        spawn_blocking(|| ());
        let returned = set_global(Pool::fixed(1)).unwrap_err();
        join(returned.submit(|| ())).unwrap();
        assert_eq!(global().name(), "global");
    });
}

#[test]
fn spawn_blocking_enqueues_on_the_chosen_pool_with_its_callers_location() {
    alone(|| {
        let places = Journal::default();
        let journal = places.clone();
        let pool = bounded(1, 0).before_task(move |task| journal.push(task.location()));
        set_global(pool.build().unwrap()).unwrap();
        assert!(set_global(Pool::fixed(1)).is_err());
        let gate = occupy(global(), 1);
        let (handle, line) = (spawn_blocking(|| ()), line!());
        gate.open();
        join(handle).unwrap();
        let place = places.entries()[1];
        assert_eq!((place.file(), place.line()), (file!(), line));
        global().shutdown();
        assert_eq!(
            error_now(spawn_blocking(|| ())).kind(),
            JoinErrorKind::Shutdown
        );
    });
}

#[test]
fn it_serves_one_runtime_after_another() {
    alone(|| {
        for _ in 0..2 {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .build()
                .unwrap();
            let spawned = async {
                spawn_blocking(|| tokio::spawn(async { 7 }))
                    .await
                    .unwrap()
                    .await
            };
            assert_eq!(runtime.block_on(spawned).unwrap(), 7);
        }
    });
}

#[test]
fn the_process_exits_without_waiting_for_it() {
    alone(|| {
        spawn_blocking(|| std::thread::sleep(HOUR));
        until_eq(|| global().metrics().active(), 1);
    });
}
