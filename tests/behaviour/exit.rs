//! What dropping a runtime or a pool waits for. `isolated/exit.rs` has the same in real processes.

use std::sync::mpsc;
use std::thread;

use coremax::{JoinHandle, Pool, TaskSet};
use tokio::runtime::{Builder, Runtime};

use crate::support::*;

fn runtimes() -> [Runtime; 3] {
    let builders = [
        Builder::new_multi_thread().enable_time().build(),
        Builder::new_current_thread().enable_time().build(),
        Builder::new_current_thread().start_paused(true).build(),
    ];
    builders.map(Result::unwrap)
}

/// Calls `f` inside `runtime`, without running the runtime's tasks.
fn inside<R>(runtime: &Runtime, f: impl FnOnce() -> R) -> R {
    let _entered = runtime.enter();
    f()
}

/// Drops `value` on another thread, which must not be done until `release` has been called.
#[track_caller]
fn assert_drop_waits(value: impl Send + 'static, release: impl FnOnce()) {
    let (done, is_done) = mpsc::channel();
    thread::spawn(move || {
        drop(value);
        done.send(())
    });
    // A drop that does not wait has had time to return.
    is_done.recv_timeout(10 * SOON).unwrap_err();
    release();
    is_done.recv_timeout(WATCHDOG).unwrap();
}

#[track_caller]
fn assert_drop_returns(value: impl Send + 'static) {
    let dropper = thread::spawn(move || drop(value));
    until(|| dropper.is_finished());
}

#[test]
fn a_runtime_waits_for_its_task_until_that_ends_or_is_cancelled() {
    let releases: [fn(&Pool, &JoinHandle<()>, &Gate); 4] = [
        |_, _, gate| gate.open(),
        |_, handle, _| _ = handle.cancel(),
        |pool, _, _| drop(pool.shutdown_now()),
        |pool, _, _| _ = resolve(pool.shutdown_timeout(SOON)),
    ];
    for release in releases {
        for runtime in runtimes() {
            let (pool, gate) = (Pool::fixed(1), Gate::default());
            let handle = inside(&runtime, || pool.enqueue(gate.wait()));
            gate.await_arrivals(1);
            assert_drop_waits(runtime, || release(&pool, &handle, &gate));
        }
    }
}

#[test]
fn a_stuck_task_that_has_timed_out_or_been_handed_back_holds_nothing() {
    for runtime in runtimes() {
        let (pool, gate) = (Pool::fixed(1), Gate::default());
        inside(&runtime, || pool.task(gate.wait()).timeout(SOON).enqueue());
        let other = Pool::fixed(1);
        let _busy = occupy(&other, 1);
        inside(&runtime, || other.enqueue(|| ()));
        let _unstarted = other.shutdown_now();
        assert_drop_returns((runtime, pool, other));
    }
}

#[test]
fn a_runtime_waits_for_a_permits_task_and_when_its_paused_clock_is_free() {
    for runtime in runtimes() {
        let pool = Pool::builder().hold_paused_clock(false).build().unwrap();
        let (gate, permit) = (Gate::default(), resolve(pool.reserve()).unwrap());
        inside(&runtime, || permit.submit(gate.wait()));
        assert_drop_waits(runtime, || gate.open());
    }
}

#[test]
fn a_runtime_does_not_wait_for_other_work() {
    for runtime in runtimes() {
        let (pool, other) = (Pool::fixed(8), Runtime::new().unwrap());
        let unheld = Pool::builder().wait_at_exit(false).build().unwrap();
        let gate = Gate::default();
        pool.enqueue(gate.wait());
        inside(&other, || pool.enqueue(gate.wait()));
        let _futures = inside(&runtime, || {
            unheld.enqueue(gate.wait());
            pool.schedule(SOON, gate.wait());
            let wait = gate.wait();
            pool.schedule_at_fixed_rate(SOON, SOON, move |_| wait())
                .start();
            (
                pending(pool.run(gate.wait())),
                pending(pool.invoke_all([gate.wait()])),
            )
        });
        gate.await_arrivals(7);
        assert_drop_returns((runtime, unheld));
    }
}

#[test]
fn a_set_that_the_runtime_drops_cancels_its_tasks() {
    for runtime in runtimes() {
        let (mut set, gate) = (TaskSet::new(&Pool::fixed(1)), Gate::default());
        inside(&runtime, || set.enqueue(gate.wait()));
        runtime.spawn(set.join_all());
        assert_drop_returns(runtime);
    }
}

#[test]
fn a_runtimes_own_limits_on_the_wait_keep_their_meaning() {
    let endings: [fn(Runtime); 2] = [Runtime::shutdown_background, |runtime| {
        runtime.shutdown_timeout(SOON)
    }];
    for end in endings {
        for runtime in runtimes() {
            let (pool, gate) = (Pool::fixed(1), Gate::default());
            let handle = inside(&runtime, || pool.enqueue(gate.wait()));
            assert_drop_returns(OnDrop::new(move || end(runtime)));
            gate.open();
            join(handle).unwrap();
        }
    }
}

#[test]
fn the_wait_leaves_tokios_only_blocking_thread_usable() {
    for mut builder in [Builder::new_multi_thread(), Builder::new_current_thread()] {
        let runtime = builder.max_blocking_threads(1).build().unwrap();
        let (pool, gate) = (Pool::fixed(1), Gate::default());
        inside(&runtime, || pool.enqueue(gate.wait()));
        (0..20).for_each(|_| resolve(runtime.spawn_blocking(|| ())).unwrap());
        assert_drop_waits(runtime, || gate.open());
    }
}

#[test]
fn a_runtime_waits_even_if_its_blocking_threads_were_all_busy() {
    for mut builder in [Builder::new_multi_thread(), Builder::new_current_thread()] {
        let runtime = builder.max_blocking_threads(1).build().unwrap();
        let (pool, busy, gate) = (Pool::fixed(1), Gate::default(), Gate::default());
        runtime.spawn_blocking(busy.wait());
        busy.await_arrivals(1);
        inside(&runtime, || pool.enqueue(gate.wait()));
        runtime.spawn(async move { (std::future::pending::<()>().await, busy) });
        assert_drop_waits(runtime, || gate.open());
    }
}

#[test]
fn no_write_is_lost_wherever_the_exit_meets_the_flow_of_tasks() {
    let (pool, writes) = (Pool::fixed(2), Counter::default());
    let mut expected = 0;
    for round in 0..60 {
        for runtime in runtimes() {
            runtime.block_on(async {
                for _ in 0..round {
                    pool.enqueue(|| ()).await.unwrap();
                }
                let write = writes.calls();
                pool.enqueue(move || (thread::sleep(SOON * round / 100), write()));
            });
            drop(runtime);
            expected += 1;
            assert_eq!(writes.get(), expected);
        }
    }
}

#[test]
fn run_asks_tokio_for_nothing() {
    let threads = Counter::default();
    let mut builder = Builder::new_current_thread();
    let runtime = builder.on_thread_start(threads.calls()).build().unwrap();
    runtime.block_on(async {
        let pool = Pool::fixed(1);
        pool.run(|| ()).await.unwrap();
        pool.try_run(|| ()).await.unwrap();
    });
    assert_eq!(runtime.metrics().num_alive_tasks(), 0);
    drop(runtime);
    assert_eq!(threads.get(), 0);
}

#[test]
fn the_last_clone_waits_for_the_tasks_from_outside_any_runtime_and_no_others() {
    let (runtime, pool) = (Runtime::new().unwrap(), Pool::fixed(2));
    let (ours, theirs) = (Gate::default(), Gate::default());
    inside(&runtime, || pool.enqueue(theirs.wait()));
    pool.enqueue(ours.wait());
    assert_drop_returns(pool.clone());
    assert_drop_waits(pool, || ours.open());
}

#[test]
fn the_last_clone_waits_for_a_task_from_a_runtime_that_is_gone() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    let gone = Runtime::new().unwrap().handle().clone();
    drop((gone.enter(), pool.enqueue(gate.wait())));
    assert_drop_waits(pool, || gate.open());
}

#[test]
fn p2_the_last_clone_never_waits_in_async_code_on_its_own_threads_or_in_a_panic() {
    let drops: [fn(Pool); 4] = [
        |pool| Runtime::new().unwrap().block_on(async { drop(pool) }),
        |pool| drop(thread::spawn(move || panic!("{}", pool.name())).join()),
        // On a worker, and on a helper. The second task waits for its key until it times out.
        |pool| give_to_task(pool, |pool, captures| pool.enqueue(captures.in_task())),
        |pool| {
            give_to_task(pool, |pool, captures| {
                pool.task(captures.in_task())
                    .max_queue_wait(10 * SOON)
                    .serial(1)
                    .enqueue()
            })
        },
    ];
    for drop_last_clone in drops {
        let (pool, gate) = (Pool::fixed(2), Gate::default());
        let stuck = pool.task(gate.wait()).serial(1).enqueue();
        assert_drop_returns(OnDrop::new(move || drop_last_clone(pool)));
        assert!(!stuck.is_finished());
    }
}

/// Leaves the pool's last clone in the captures of a task, and waits until those are dropped.
fn give_to_task(pool: Pool, submit: fn(&Pool, OnDrop) -> JoinHandle<()>) {
    let (give, take) = mpsc::channel::<Pool>();
    let captures = OnDrop::new({
        let take = std::sync::Mutex::new(take);
        move || drop(take.lock().unwrap().recv())
    });
    let handle = submit(&pool, captures);
    give.send(pool).unwrap();
    resolve(handle.stopped());
}

/// A runtime that has begun to shut down takes no blocking job, so another way must hold it up.
#[test]
fn a_runtime_waits_for_what_its_async_tasks_enqueue_as_they_are_dropped() {
    struct Flush(Pool, Option<Box<dyn FnOnce() + Send>>);

    impl Drop for Flush {
        fn drop(&mut self) {
            self.0.enqueue(self.1.take().unwrap());
        }
    }

    for runtime in runtimes() {
        let (pool, gate) = (Pool::fixed(1), Gate::default());
        let flush = Flush(pool.clone(), Some(Box::new(gate.wait())));
        let (started, has_started) = tokio::sync::oneshot::channel();
        runtime.spawn(async move {
            let _flush = flush;
            started.send(()).unwrap();
            std::future::pending::<()>().await;
        });
        runtime.block_on(has_started).unwrap();
        assert_drop_waits(runtime, || gate.open());
    }
}
