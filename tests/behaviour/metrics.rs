//! The figures, and what hooks are told.

use coremax::{JoinErrorKind, Pool, RejectionPolicy, TaskInfo, TaskSet};
use futures::executor::block_on;

use crate::support::{Gate, HOUR, Journal, KINDS, SOON, bounded, finish, join, occupy, until_eq};

#[test]
fn cancelled_tasks_leave_the_queue_figure_at_once() {
    let pool = Pool::fixed(1);
    let _gate = occupy(&pool, 1);
    let handles = [(); 4].map(|()| pool.submit(|| ()));
    let figures = || {
        let metrics = pool.metrics();
        (
            metrics.submitted(),
            metrics.active(),
            metrics.queued(),
            metrics.completed(),
        )
    };
    assert_eq!(figures(), (5, 1, 4, 0));
    handles[1..3].iter().for_each(|handle| _ = handle.cancel());
    assert_eq!(figures(), (5, 1, 2, 0));
}

#[test]
fn each_task_counts_once_by_its_first_outcome() {
    let pool = bounded(1, 1)
        .rejection(RejectionPolicy::Discard)
        .build()
        .unwrap();
    let gate = occupy(&pool, 1);
    pool.submit(|| ()).cancel();
    let late = pool.task(|| ()).timeout(SOON).submit();
    let cancel_late = late.cancel_handle();
    join(late).unwrap_err();
    cancel_late.cancel();
    pool.execute(|| panic!("boom")).unwrap();
    pool.execute(|| ()).unwrap();
    pool.try_submit(|| ()).unwrap_err();
    drop(pool.schedule(HOUR, || ()));
    assert_eq!(pool.metrics().scheduled(), 1);
    gate.open();

    let metrics = finish(&pool);
    assert_eq!(KINDS.map(|kind| metrics.failed(kind)), [1; 6]);
    assert_eq!(
        (
            metrics.submitted(),
            metrics.succeeded(),
            metrics.completed()
        ),
        (7, 1, 2)
    );
}

#[test]
fn figures_are_up_to_date_when_a_handle_resolves_and_outlive_their_worker() {
    let pool = Pool::builder()
        .core_threads(0)
        .keep_alive(SOON)
        .build()
        .unwrap();
    for n in 1..=500 {
        pool.submit(|| ()).blocking_join().unwrap();
        let metrics = pool.metrics();
        assert_eq!(
            (metrics.succeeded(), metrics.completed(), metrics.active()),
            (n, n, 0)
        );
    }
    until_eq(|| pool.metrics().workers().len(), 0);
    let metrics = pool.metrics();
    assert_eq!(
        (metrics.queue_wait().count(), metrics.run_time().count()),
        (500, 500)
    );
    assert_eq!(metrics.run_time().buckets().last().unwrap().1, 500);
}

#[test]
fn a_worker_shows_its_task() {
    let (pool, gate) = (Pool::fixed(1), Gate::default());
    join(pool.submit(|| ())).unwrap();
    let handle = pool.task(gate.wait()).name(String::from("export")).submit();
    gate.await_arrivals(1);
    let metrics = pool.metrics();
    let [worker] = metrics.workers() else {
        panic!("not one worker")
    };
    let task = worker.current_task().unwrap();
    assert_eq!((worker.name(), worker.completed()), ("coremax-1", 1));
    assert_eq!((task.id(), task.name()), (handle.id(), Some("export")));
}

#[test]
fn hooks_see_the_outcome_only_afterwards() {
    let journal = Journal::default();
    let record = || {
        let journal = journal.clone();
        move |task: &TaskInfo| journal.push((task.run_time().is_some(), task.outcome()))
    };
    let pool = Pool::builder()
        .before_task(record())
        .after_task(record())
        .build()
        .unwrap();
    join(pool.submit(|| ())).unwrap();
    join(pool.submit(|| panic!("boom"))).unwrap_err();
    let panicked = Some(Err(JoinErrorKind::Panicked));
    let expected = [
        (false, None),
        (true, Some(Ok(()))),
        (false, None),
        (true, panicked),
    ];
    assert_eq!(journal.entries(), expected);
}

#[test]
fn every_way_in_records_the_callers_location() {
    let journal = Journal::default();
    let shared = journal.clone();
    let pool = Pool::builder().before_task(move |task| shared.push(task.location().file()));
    let (pool, task) = (pool.build().unwrap(), || Ok::<(), ()>(()));
    block_on(async {
        pool.execute(|| ()).unwrap();
        let _ = pool.submit(task).await;
        let _ = pool.try_submit(task).unwrap().await;
        let _ = pool.run(task).await;
        let _ = pool.try_run(task).await;
        let _ = pool.task(task).run().await;
        let _ = pool.reserve().await.unwrap().submit(task).await;
        let _ = pool.schedule(SOON, task).await;
        let _ = pool
            .schedule_at_fixed_rate(SOON, SOON, |tick| tick.stop())
            .start()
            .await;
        let _ = pool
            .schedule_with_fixed_delay(SOON, SOON, |tick| tick.stop())
            .start()
            .await;
        let _ = pool.invoke_all([task]).await;
        let _ = pool.invoke_all_timeout([task], HOUR).await;
        let _ = pool.invoke_any([task]).await;
        let _ = pool.invoke_any_timeout([task], HOUR).await;
        let mut set = TaskSet::new(&pool);
        set.submit(task);
        set.join_next().await;
    });
    finish(&pool);
    assert_eq!(journal.entries(), [file!(); 15]);
}

#[test]
fn a_panic_after_a_cancel_is_counted_beside_the_cancel() {
    let (pool, gate) = (Pool::fixed(2), Gate::default());
    let (in_task, in_run) = (gate.wait(), gate.wait());
    let task = pool.submit(move || {
        in_task();
        panic!("boom")
    });
    let job = pool.schedule_with_fixed_delay(SOON, HOUR, move |_| {
        in_run();
        panic!("boom")
    });
    let job = job.start();
    gate.await_arrivals(2);
    task.cancel();
    job.cancel();
    gate.open();
    join(pool.submit(|| panic!("not cancelled"))).unwrap_err();
    let metrics = finish(&pool);
    assert_eq!(metrics.panicked_after_cancel(), 2);
    let kinds = [JoinErrorKind::Cancelled, JoinErrorKind::Panicked];
    assert_eq!(kinds.map(|kind| metrics.failed(kind)), [2, 1]);
}
