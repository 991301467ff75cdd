use super::*;

#[test]
fn dropping_the_runtime_waits_for_a_task_that_has_begun() {
    for runtime in plain_runtimes() {
        let (done, (open, closed)) = (Counter::default(), mpsc::channel::<()>());
        let (finish, (begin, begun)) = (done.calls(), mpsc::channel());
        runtime.block_on(async {
            spawn_blocking(move || {
                begin.send(()).unwrap();
                closed.recv().unwrap_err();
                finish();
            });
            // The channel closes only when the runtime drops this task.
            tokio::spawn(async move { (std::future::pending::<()>().await, open) });
        });
        begun.recv().unwrap();
        drop(runtime);
        assert_eq!(done.get(), 1);
    }
}

#[test]
fn tasks_that_need_each_other_finish_although_main_ends_at_once() {
    for runtime in plain_runtimes() {
        let (done, barrier) = (Counter::default(), Arc::new(Barrier::new(20)));
        runtime.block_on(async {
            for _ in 0..20 {
                let (barrier, finish) = (Arc::clone(&barrier), done.calls());
                spawn_blocking(move || (barrier.wait(), finish()));
            }
        });
        drop(runtime);
        assert_eq!(done.get(), 20);
    }
}

#[test]
fn work_from_a_destructor_at_the_end_of_main_runs() {
    for runtime in plain_runtimes() {
        let done = Counter::default();
        let finish = done.calls();
        runtime.block_on(async {
            let _connection = OnDrop::new(move || drop(spawn_blocking(finish)));
        });
        drop(runtime);
        assert_eq!(done.get(), 1);
    }
}

#[test]
fn a_task_that_is_submitted_during_the_shutdown_is_cancelled() {
    for runtime in plain_runtimes() {
        let (gate, (report, reported)) = (Gate::default(), mpsc::channel());
        let wait = gate.wait();
        runtime.block_on(async {
            spawn_blocking(move || {
                wait();
                report.send(resolve(spawn_blocking(|| ()))).unwrap();
            });
        });
        gate.await_arrivals(1);
        runtime.shutdown_background();
        gate.open();
        let error: JoinError = reported.recv().unwrap().unwrap_err();
        assert!(error.is_cancelled() && !error.is_panic());
    }
}

#[test]
fn a_task_on_a_runtime_that_is_gone_is_cancelled() {
    for runtime in plain_runtimes() {
        let (handle, drops) = (runtime.handle().clone(), Counter::default());
        drop(runtime);
        let _entered = handle.enter();
        let outcome = resolve(spawn_blocking(drops.drops().in_task()));
        assert!(outcome.unwrap_err().is_cancelled());
        assert_eq!(drops.get(), 1);
    }
}

#[test]
fn the_runtimes_stack_size_and_hooks_apply() {
    const BIG: usize = 8 << 20;
    let started = Journal::default();
    let noted = started.clone();
    let note = move || noted.push(thread::current().id());
    for runtime in runtimes(|builder| builder.thread_stack_size(4 * BIG).thread_name("mine").on_thread_start(note.clone())) {
        let task = || (black_box(&[0_u8; BIG]).len(), black_box([1_u8; BIG])[0], thread::current());
        let (_, _, thread) = runtime.block_on(async { spawn_blocking(task).await }).unwrap();
        assert_eq!(thread.name(), Some("mine"));
        assert!(started.entries().contains(&thread.id()));
    }
}

#[test]
fn one_blocking_thread_runs_the_tasks_in_order_and_one_at_a_time() {
    for runtime in runtimes(|builder| builder.max_blocking_threads(1)) {
        let journal = Journal::default();
        runtime.block_on(async {
            for n in 0..500 {
                let journal = journal.clone();
                spawn_blocking(move || (journal.push(n), thread::yield_now(), journal.push(n)));
            }
            spawn_blocking(|| ()).await.unwrap();
        });
        assert_eq!(journal.entries(), Vec::from_iter((0..1_000).map(|n| n / 2)));
    }
}

#[test]
fn busy_threads_finish_a_long_backlog_while_the_runtime_is_dropped() {
    /// More than any pool may have workers.
    const BACKLOG: usize = 12_000;
    for runtime in runtimes(|builder| builder.max_blocking_threads(1)) {
        let (done, gate, handle) = (Counter::default(), Gate::default(), runtime.handle().clone());
        runtime.block_on(async {
            spawn_blocking(gate.wait());
            (0..BACKLOG).for_each(|_| drop(spawn_blocking(done.calls())));
        });
        gate.await_arrivals(1);
        let dropping = thread::spawn(move || drop(runtime));
        // tokio refuses new jobs from the moment that it begins to shut down.
        until(|| handle.spawn_blocking(|| ()).is_finished());
        gate.open();
        dropping.join().unwrap();
        assert_eq!(done.get(), BACKLOG);
    }
}

#[test]
fn tokios_own_jobs_get_their_turn_under_endless_load() {
    for runtime in runtimes(|builder| builder.max_blocking_threads(1)) {
        runtime.block_on(async {
            for _ in 0..32 {
                tokio::spawn(async { while spawn_blocking(|| ()).await.is_ok() {} });
            }
            for _ in 0..20 {
                timeout(WATCHDOG, tokio::task::spawn_blocking(|| ())).await.unwrap().unwrap();
            }
        });
    }
}

#[test]
fn tasks_keep_their_places_among_tokios_own_jobs() {
    for (threads, abort_the_quick) in [(1, false), (2, true), (4, false), (4, true)] {
        for runtime in runtimes(|builder| builder.max_blocking_threads(threads)) {
            let (_entered, busy, job) = (runtime.enter(), Gate::default(), Arc::new(Gate::default()));
            (0..threads).for_each(|_| drop(spawn_blocking(busy.wait())));
            busy.await_arrivals(threads);
            let quick = Vec::from_iter((0..threads).map(|_| spawn_blocking(|| ())));
            quick.iter().filter(|_| abort_the_quick).for_each(JoinHandle::abort);
            let (opens, has_run) = (Arc::clone(&job), Counter::default());
            tokio::task::spawn_blocking(move || opens.open());
            let _even_if_this_fails = OnDrop::new({
                let job = Arc::clone(&job);
                move || job.open()
            });
            for _ in 0..threads {
                let (wait, count) = (job.wait(), has_run.calls());
                spawn_blocking(move || (wait(), count()));
            }
            busy.open();
            until_eq(|| has_run.get(), threads);
        }
    }
}

#[test]
fn an_idle_worker_does_not_keep_the_only_thread_from_tokios_jobs() {
    for runtime in runtimes(|builder| builder.max_blocking_threads(1)) {
        let (_entered, journal) = (runtime.enter(), Journal::default());
        for round in 0..500 {
            tokio::task::spawn_blocking(journal.note(2 * round));
            resolve(spawn_blocking(journal.note(2 * round + 1))).unwrap();
        }
        assert_eq!(journal.entries(), Vec::from_iter(0..1_000));
    }
}

#[test]
fn a_thread_that_a_long_job_of_tokios_has_taken_does_not_count_as_spare() {
    for runtime in runtimes(|builder| builder.max_blocking_threads(2)) {
        let (_entered, both, long) = (runtime.enter(), Gate::default(), Gate::default());
        let first = [(); 2].map(|()| spawn_blocking(both.wait()));
        both.await_arrivals(2);
        tokio::task::spawn_blocking(long.wait());
        both.open();
        first.into_iter().for_each(|task| resolve(task).unwrap());
        long.await_arrivals(1);
        // What the pool has seen of that thread runs out on the real clock.
        let start = std::time::Instant::now();
        until(|| start.elapsed() > 10 * SOON);
        let journal = Journal::default();
        for round in 0..100 {
            tokio::task::spawn_blocking(journal.note(2 * round));
            resolve(spawn_blocking(journal.note(2 * round + 1))).unwrap();
        }
        assert_eq!(journal.entries(), Vec::from_iter(0..200));
    }
}

#[test]
fn an_aborted_closure_is_dropped_where_it_may_block_and_the_exit_waits_for_that() {
    for runtime in runtimes(|builder| builder.max_blocking_threads(1)) {
        let (gate, closed) = (Gate::default(), Counter::default());
        // A synchronous PostgreSQL client does this.
        let client = || {
            let close = closed.calls();
            OnDrop::new(move || Builder::new_current_thread().build().unwrap().block_on(async { close() }))
        };
        runtime.block_on(async {
            spawn_blocking(gate.wait());
            gate.await_arrivals(1);
            let [awaited, forgotten] = [(); 2].map(|()| spawn_blocking(client().in_task()));
            awaited.abort();
            forgotten.abort_handle().abort();
            gate.open();
            assert!(awaited.await.unwrap_err().is_cancelled());
        });
        drop(runtime);
        assert_eq!(closed.get(), 2);
    }
}

#[test]
fn one_runtimes_backlog_does_not_delay_another() {
    let both = Vec::from_iter(runtimes(|builder| builder.max_blocking_threads(1)));
    let gate = Gate::default();
    both[0].block_on(async { (0..600).for_each(|_| drop(spawn_blocking(gate.wait()))) });
    gate.await_arrivals(1);
    both[1].block_on(async { spawn_blocking(|| ()).await }).unwrap();
    assert_eq!(gate.arrived(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_waits_for_a_task_and_then_goes_on() {
    let start = Instant::now();
    for callers in [1, 50] {
        let calls = (0..callers).map(|_| timeout(SOON, spawn_blocking(|| thread::sleep(2 * SOON))));
        futures::future::try_join_all(calls).await.unwrap();
    }
    assert_eq!(start.elapsed(), Duration::ZERO);
    sleep(HOUR).await;
}

#[test]
fn abort_ends_only_a_task_that_has_not_begun() {
    for runtime in runtimes(|builder| builder.max_blocking_threads(1)) {
        let (_entered, gate) = (runtime.enter(), Gate::default());
        let running: JoinHandle<()> = spawn_blocking(gate.wait());
        gate.await_arrivals(1);
        let queued = [(); 2].map(|()| spawn_blocking(|| unreachable!()));
        let remote: AbortHandle = queued[1].abort_handle();
        running.abort();
        queued[0].abort();
        remote.abort();
        assert!(!running.is_finished());
        gate.open();
        resolve(running).unwrap();
        assert_eq!(queued.map(|handle| resolve(handle).unwrap_err().is_cancelled()), [true; 2]);
        assert!(remote.is_finished());
    }
}

#[tokio::test]
async fn a_panic_comes_back_with_its_payload() {
    let error = spawn_blocking(|| panic::panic_any(7_u8)).await.unwrap_err();
    assert!(!error.is_cancelled());
    assert_eq!(error.into_panic().downcast_ref(), Some(&7_u8));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_can_block_on_its_runtime() {
    let nested = || tokio::runtime::Handle::current().block_on(async { spawn_blocking(|| 7).await });
    assert_eq!(spawn_blocking(nested).await.unwrap().unwrap(), 7);
}

#[test]
fn it_panics_outside_a_runtime() {
    assert!(panic::catch_unwind(|| spawn_blocking(|| ())).is_err());
}

const _: () = {
    const fn is_like_tokios<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    is_like_tokios::<JoinHandle<std::cell::Cell<u8>>>();
    is_like_tokios::<AbortHandle>();
};
