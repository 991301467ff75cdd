//! `Pool::with`: options that reach a task by every entry.

use std::time::{Duration, Instant};

use coremax::{Builder, JoinErrorKind, Pool, TaskOptions, TaskSet, WorkerLocal};
use futures::future::{LocalBoxFuture, join_all};
use futures::{FutureExt, StreamExt};
use tokio::runtime::Handle;
use tracing::{Instrument, Span, info, info_span};

use crate::support::*;

tokio::task_local!(static REQUEST: u32);

/// One future for each way in. At its first poll it submits one task, which calls `f`. It gives
/// whether that task succeeded.
fn entries<F>(pool: &Pool, f: F) -> Vec<LocalBoxFuture<'_, bool>>
where
    F: Fn() + Clone + Send + Sync + 'static,
{
    let mut entries = Vec::new();
    macro_rules! add {
        (|$f:ident| $outcome:expr) => {
            let $f = f.clone();
            entries.push(async move { $outcome.is_ok() }.boxed_local());
        };
    }
    add!(|f| pool.submit(f).await);
    add!(|f| pool.enqueue(f).await);
    add!(|f| pool.try_submit(f).unwrap().await);
    add!(|f| pool.run(f).await);
    add!(|f| pool.try_run(f).await);
    add!(|f| pool.schedule(Duration::ZERO, f).await);
    add!(|f| pool.clone().task(f).submit().await);
    add!(|f| pool.reserve().await.unwrap().submit(f).await);
    add!(|f| pool.invoke_all([f]).await[0]);
    add!(|f| pool.invoke_any([move || (f(), Ok::<_, ()>(())).1]).await);
    add!(|f| {
        let mut set = TaskSet::new(pool);
        set.enqueue(f);
        set.join_next().await.unwrap()
    });
    add!(|f| {
        let local = WorkerLocal::new(|| Ok::<_, ()>(()), |_| true);
        let held = async {
            let mut lease = pool.lease(&local).await?.unwrap();
            lease.call(move |()| f()).await?;
            lease.finish().await
        };
        held.await
    });
    add!(|f| {
        let mut stream = pool.stream::<(), _>(1, move |_| (f(), std::io::Result::Ok(())).1);
        stream.next().await.transpose()
    });
    #[cfg(feature = "tower")]
    add!(|f| {
        let function = move |()| (f(), std::io::Result::Ok(())).1;
        tower::ServiceExt::oneshot(coremax::tower::BlockingService::new(pool, function), ()).await
    });
    entries
}

/// A pool that notes the name of each task that it starts.
fn noting_names(builder: Builder) -> (Pool, Journal<String>) {
    let names = Journal::default();
    let journal = names.clone();
    let builder = builder.before_task(move |task| journal.push(task.name().unwrap_or("").into()));
    (builder.build().unwrap(), names)
}

fn run_once(pool: &Pool, f: impl Fn() + Send + 'static) -> coremax::JoinHandle<()> {
    let job = move |tick: &coremax::Tick| (f(), tick.stop()).1;
    pool.schedule_at_fixed_rate(Duration::ZERO, HOUR, job)
        .start()
}

#[test]
fn a_name_reaches_every_entry_and_leaves_the_pool_as_it_was() {
    let (pool, names) = noting_names(bounded(1, 100));
    let view = pool.with(TaskOptions::new().name("view"));
    view.execute(|| ()).unwrap();
    join(run_once(&view, || ())).unwrap();
    let succeeded = resolve(join_all(entries(&view, || ())));
    assert!(!succeeded.contains(&false));
    assert_eq!(names.entries(), vec!["view"; succeeded.len() + 2]);
    join(pool.submit(|| ())).unwrap();
    assert_eq!(names.entries().pop().unwrap(), "");
}

#[test]
fn a_timeout_or_deadline_reaches_every_entry() {
    for options in [
        TaskOptions::new().timeout(SOON),
        TaskOptions::new().deadline(Instant::now()),
    ] {
        let pool = Pool::fixed(1);
        let (gate, view) = (occupy(&pool, 1), pool.with(options));
        let succeeded = resolve(join_all(entries(&view, || ())));
        assert!(!succeeded.contains(&true));
        gate.open();
        assert_eq!(
            finish(&pool).failed(JoinErrorKind::TimedOut),
            succeeded.len() as u64
        );
    }
}

#[test]
fn a_priority_reaches_every_entry() {
    let (pool, names) = noting_names(bounded(1, 100));
    let view = pool.with(TaskOptions::new().priority(1));
    let (gate, _) = (occupy(&pool, 1), pool.task(|| ()).name("last").enqueue());
    let (all, _job) = (
        pending(join_all(entries(&view, || ()))),
        run_once(&view, || ()),
    );
    gate.open();
    woken(all);
    finish(&pool);
    assert_eq!(names.entries().pop().unwrap(), "last");
}

#[test]
fn a_priority_orders_callers_that_wait_for_room() {
    let pool = bounded(1, 0).build().unwrap();
    let (view, gate) = (pool.with(TaskOptions::new().priority(1)), occupy(&pool, 1));
    let low = pending(pool.reserve());
    let (batch, high) = (pending(view.invoke_all([|| ()])), pending(view.reserve()));
    gate.open();
    assert!(woken(batch)[0].is_ok());
    let permit = woken(high).unwrap();
    assert!(!low.is_woken());
    drop((permit, low));
}

#[test]
fn a_later_option_replaces_that_option_alone() {
    let (pool, names) = noting_names(bounded(1, 10));
    let base = pool.with(
        TaskOptions::new()
            .name("base")
            .priority(2)
            .timeout(Duration::ZERO),
    );
    let renamed = base.with(TaskOptions::new().name("renamed"));
    assert_eq!(kind(join(renamed.submit(|| ()))), JoinErrorKind::TimedOut);
    assert_eq!(
        kind(join(base.task(|| ()).priority(0).submit())),
        JoinErrorKind::TimedOut
    );

    let gate = occupy(&pool, 1);
    let patient = base.with(TaskOptions::new().timeout(HOUR));
    patient
        .with(TaskOptions::new().name("lowered").priority(0))
        .enqueue(|| ());
    pool.task(|| ()).name("plain").priority(1).enqueue();
    renamed.task(|| ()).timeout(HOUR).enqueue();
    patient.enqueue(|| ());
    let job = base.schedule_at_fixed_rate(Duration::ZERO, HOUR, |tick| tick.stop());
    job.name("job").timeout(HOUR).start();
    gate.open();
    resolve(pool.idle());
    assert_eq!(
        names.entries(),
        ["", "renamed", "base", "job", "plain", "lowered"]
    );
    assert!(resolve(base.invoke_all_timeout([|| ()], HOUR))[0].is_ok());
}

#[test]
fn a_timeout_ends_a_batch_that_is_waiting_for_room() {
    let pool = bounded(1, 0).build().unwrap();
    let (_gate, view) = (
        occupy(&pool, 1),
        pool.with(TaskOptions::new().timeout(SOON)),
    );
    let kinds = Vec::from_iter(resolve(view.invoke_all([|| (); 3])).into_iter().map(kind));
    assert_eq!(kinds, [JoinErrorKind::TimedOut; 3]);
    assert_eq!(pool.metrics().waiting_for_room(), 0);
}

#[test]
fn a_timeout_ends_one_periodic_run_and_a_deadline_ends_the_job() {
    let pool = Pool::fixed(1);
    let gate = occupy(&pool, 1);
    let view = pool.with(TaskOptions::new().timeout(SOON));
    let job = view
        .schedule_at_fixed_rate(Duration::ZERO, SOON, |tick| tick.stop())
        .start();
    until(|| pool.metrics().failed(JoinErrorKind::TimedOut) >= 2);
    gate.open();
    join(job).unwrap();

    for run_time in [Duration::ZERO, HOUR] {
        let view = pool.with(TaskOptions::new().deadline(Instant::now() + 4 * SOON));
        let job = view.schedule_at_fixed_rate(Duration::ZERO, SOON, move |tick| {
            _ = tick.token().sleep(run_time);
        });
        assert_eq!(kind(join(job.start())), JoinErrorKind::TimedOut);
    }
    finish(&pool);
}

#[test]
fn a_deadline_ends_a_periodic_job_whose_run_is_stuck() {
    for run_timeout in [HOUR, SOON] {
        let (pool, gate) = (Pool::fixed(1), Gate::default());
        let options = TaskOptions::new().timeout(run_timeout);
        let view = pool.with(options.deadline(Instant::now() + 4 * SOON));
        let wait = gate.wait();
        let job = view.schedule_at_fixed_rate(Duration::ZERO, SOON, move |_| wait());
        assert_eq!(kind(join(job.start())), JoinErrorKind::TimedOut);
    }
}

#[test]
fn a_view_is_a_clone_of_its_pool() {
    let view = Pool::fixed(1).with(TaskOptions::default());
    join(view.submit(|| ())).unwrap();
    view.with(TaskOptions::new()).shutdown();
    assert!(view.is_shutdown());
}

#[tokio::test]
async fn a_detached_task_keeps_only_the_runtime_and_the_dispatcher() {
    let (pool, logs) = (
        bounded(1, 100).propagate(&REQUEST).build().unwrap(),
        Logs::default(),
    );
    let _subscriber = logs.install();
    let detached = pool.with(TaskOptions::new().detached());
    let detached = detached.with(TaskOptions::new().name("still detached"));
    for (view, inherits) in [(&pool, true), (&detached, false)] {
        let check = move || {
            assert_eq!(Span::current().is_none(), !inherits);
            assert_eq!(REQUEST.try_with(|_| ()).is_ok(), inherits);
            assert!(Handle::try_current().is_ok());
            info!("inherits: {inherits}");
        };
        let request = async {
            run_once(view, check).await.unwrap();
            join_all(entries(view, check)).await
        };
        let succeeded = REQUEST
            .scope(1, request)
            .instrument(info_span!("request"))
            .await;
        assert!(!succeeded.contains(&false), "{succeeded:?}");
        assert_eq!(
            logs.lines_with(&format!("inherits: {inherits}")).len(),
            succeeded.len() + 1
        );
    }
    let task = pool.task(|| Span::current().is_none()).detached();
    assert!(task.run().instrument(info_span!("request")).await.unwrap());
}
