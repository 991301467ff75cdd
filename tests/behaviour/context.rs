//! What follows a task from its submitter: span, dispatcher, runtime and task-locals.

use std::cell::Cell;

use coremax::{JoinError, JoinErrorKind, Pool, TaskStream};
use futures::TryStreamExt;
use futures::executor::block_on;
use tokio::runtime::{self, Handle};
use tracing::{Instrument, Span, info, info_span};

use crate::support::{HOUR, Journal, Logs, OnDrop, SOON, bounded, finish, join, occupy};

tokio::task_local! {
    static REQUEST: u32;
    static USER: &'static str;
}

#[test]
fn p8_span_and_dispatcher_follow_their_task_and_no_other() {
    let (pool, first, second) = (Pool::fixed(1), Logs::default(), Logs::default());
    for (logs, id) in [(&first, 1), (&second, 2)] {
        let _subscriber = logs.install();
        let handle = info_span!("request", id).in_scope(|| pool.submit(|| info!("working")));
        join(handle).unwrap();
        assert!(join(pool.submit(|| Span::current().is_none())).unwrap());
    }
    join(pool.submit(|| info!("working unheard"))).unwrap();
    for (logs, span) in [(first, "request{id=1}"), (second, "request{id=2}")] {
        let lines = logs.lines_with("working");
        assert!(lines.len() == 1 && lines[0].contains(span), "{lines:?}");
    }
}

#[test]
fn p8_a_lazy_future_takes_the_context_of_its_first_poll() {
    let (pool, logs) = (Pool::fixed(1), Logs::default());
    let _subscriber = logs.install();
    let run = info_span!("made").in_scope(|| pool.run(|| info!("working")));
    block_on(run.instrument(info_span!("polled"))).unwrap();
    assert_eq!(logs.lines_with("polled: ").len(), 1);
    assert_eq!(logs.lines_with("made"), [""; 0]);
}

#[test]
fn p8_the_runtime_follows_its_task_and_no_other() {
    let pool = Pool::fixed(1);
    let workers = || {
        Handle::try_current()
            .ok()
            .map(|runtime| runtime.metrics().num_workers())
    };
    for count in [1, 3] {
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(count)
            .build()
            .unwrap();
        assert_eq!(runtime.block_on(pool.run(workers)).unwrap(), Some(count));
        assert_eq!(join(pool.submit(workers)).unwrap(), None);
        let nested = || {
            Handle::current()
                .block_on(tokio::spawn(async { 7 }))
                .unwrap()
        };
        assert_eq!(runtime.block_on(pool.run(nested)).unwrap(), 7);
    }
}

#[test]
fn p8_timeouts_need_no_runtime_and_no_time_driver() {
    let timed = async || {
        let pool = Pool::fixed(1);
        let _gate = occupy(&pool, 1);
        let error = pool.task(|| ()).timeout(SOON).run().await.unwrap_err();
        assert_eq!(error.kind(), JoinErrorKind::TimedOut);
        assert!(pool.invoke_all_timeout([|| ()], SOON).await[0].is_err());
        assert!(!pool.shutdown_timeout(SOON).await.terminated);
    };
    block_on(timed());
    runtime::Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(timed());
}

#[test]
fn p8_a_task_outlives_its_runtime() {
    let pool = Pool::fixed(1);
    let gate = occupy(&pool, 1);
    let runtime = runtime::Builder::new_current_thread().build().unwrap();
    let handle = (runtime.enter(), pool.submit(|| 1)).1;
    runtime.shutdown_background();
    gate.open();
    assert_eq!(join(handle).unwrap(), 1);
}

#[test]
fn p8_captures_are_dropped_in_their_runtime_whoever_cancels() {
    let (pool, journal) = (Pool::fixed(1), Journal::default());
    let runtime = runtime::Builder::new_current_thread().build().unwrap();
    let shared = journal.clone();
    let capture = OnDrop::new(move || shared.push(Handle::try_current().is_ok()));
    let handle = (runtime.enter(), pool.schedule(HOUR, capture.in_task())).1;
    handle.cancel();
    assert_eq!(journal.entries(), [true]);
}

#[tokio::test]
async fn task_locals_are_propagated_when_they_are_set() {
    let pool = Pool::builder()
        .core_threads(1)
        .propagate(&REQUEST)
        .propagate(&USER);
    let pool = pool.build().unwrap();
    let read = || {
        (
            REQUEST.try_with(|id| *id).ok(),
            USER.try_with(|user| *user).ok(),
        )
    };
    let both = USER.scope("admin", REQUEST.scope(7, pool.run(read)));
    assert_eq!(both.await.unwrap(), (Some(7), Some("admin")));
    assert_eq!(
        REQUEST.scope(8, pool.run(read)).await.unwrap(),
        (Some(8), None)
    );
    assert_eq!(pool.run(read).await.unwrap(), (None, None));
}

#[test]
fn threads_refusals_and_states_are_logged() {
    let logs = Logs::default();
    let _subscriber = logs.install();
    let pool = bounded(1, 0).name("db").build().unwrap();
    let gate = occupy(&pool, 1);
    pool.execute(|| ()).unwrap_err();
    gate.open();
    finish(&pool);
    for event in [
        "thread started",
        "task refused",
        "thread stopped",
        "=Shutdown",
        "=Terminated",
    ] {
        crate::support::until_eq(|| logs.lines_with(event).len(), 1);
        assert!(logs.lines_with(event)[0].contains(r#"pool="db""#));
    }
}

#[test]
fn events_name_their_modules() {
    let (logs, outage) = (Logs::default(), crate::support::Outage::default());
    let _subscriber = logs.install();
    let builder = bounded(1, 0)
        .report_rejections(HOUR)
        .on_reject(|_| panic!("hook"));
    let pool = outage.affect(builder).build().unwrap();
    outage.set(true);
    pool.execute(|| ()).unwrap_err();
    outage.set(false);
    pool.execute(|| panic!("task")).unwrap();
    finish(&pool);
    for event in [
        "coremax::executor::shutdown: pool state changed",
        "coremax::executor::worker: thread started",
        "coremax::executor::worker: thread stopped",
        "coremax::executor::threads: could not start a thread",
        "coremax::executor::submit: task refused",
        "coremax::executor::submit: pool is refusing tasks",
        "coremax::raw_task::header: a task that no one awaits panicked",
        "coremax::util::unwind: an on_reject hook panicked",
    ] {
        assert!(!logs.lines_with(event).is_empty(), "{event}");
    }
}

#[test]
fn p8_a_whole_batch_has_the_context_of_its_first_poll() {
    let pool = bounded(1, 0).propagate(&REQUEST).build().unwrap();
    let gate = occupy(&pool, 1);
    let mut all = tokio_test::task::spawn(pool.invoke_all([|| REQUEST.get(); 3]));
    assert!(REQUEST.sync_scope(7, || all.poll()).is_pending());
    gate.open();
    assert_eq!(Vec::from_iter(block_on(all).into_iter().flatten()), [7; 3]);
}

#[test]
fn p3_a_task_local_that_panics_when_cloned_strands_nothing() {
    struct Touchy;

    impl Clone for Touchy {
        fn clone(&self) -> Touchy {
            panic!("clone")
        }
    }

    tokio::task_local!(static TOUCHY: Touchy);
    let pool = Pool::builder().propagate(&TOUCHY).build().unwrap();
    let job = pool.schedule_at_fixed_rate(SOON, SOON, |tick| tick.stop());
    assert!(join(TOUCHY.sync_scope(Touchy, || job.start())).is_ok());
}

#[test]
fn a_thread_local_destructor_can_cancel_a_task() {
    thread_local!(static GUARD: Cell<Option<OnDrop>> = const { Cell::new(None) });
    let (pool, logs) = (Pool::fixed(1), Logs::default());
    let runtime = runtime::Builder::new_current_thread().build().unwrap();
    let dispatch = logs.dispatch();
    let thread = std::thread::spawn(move || {
        // Destructors run newest first, so this one outlasts tokio's but not tracing's.
        drop(tracing::dispatcher::set_default(&dispatch));
        GUARD.set(None);
        let handle = (runtime.enter(), pool.schedule(HOUR, || ())).1;
        let cancel =
            move || tracing::dispatcher::with_default(&dispatch, || drop((handle.cancel(), pool)));
        GUARD.set(Some(OnDrop::new(cancel)));
    });
    thread.join().unwrap();
    assert_eq!(logs.lines_with("ERROR"), [""; 0]);
}

#[test]
fn p8_every_run_of_a_series_has_its_starters_span() {
    thread_local!(static ENTERED: Cell<Option<tracing::span::EnteredSpan>> = const { Cell::new(None) });
    let (logs, runs) = (Logs::default(), crate::support::Counter::default());
    let _subscriber = logs.install();
    let pool = Pool::builder().before_task(|_| ENTERED.set(Some(info_span!("hook").entered())));
    let pool = pool.after_task(|_| ENTERED.set(None)).build().unwrap();
    let job = pool.schedule_at_fixed_rate(SOON, SOON, move |tick| {
        info!("working");
        if runs.add() == 3 {
            tick.stop();
        }
    });
    join(info_span!("starter").in_scope(|| job.start())).unwrap();
    assert_eq!(logs.lines_with(" starter:hook: ").len(), 3);
}

#[test]
fn a_task_can_be_refused_while_its_task_local_is_borrowed() {
    let logs = Logs::default();
    let _subscriber = logs.install();
    let pool = Pool::builder().propagate(&REQUEST).build().unwrap();
    pool.shutdown();
    assert!(
        REQUEST
            .sync_scope(7, || REQUEST.with(|_| pool.execute(|| ())))
            .is_err()
    );
    assert_eq!(logs.lines_with("ERROR"), [""; 0]);
}

#[test]
fn p8_custom_contexts_are_entered_in_order_around_each_task() {
    use crate::support::{Journal, OnDrop, resolve};

    let journal = Journal::default();
    let carry = |builder: coremax::Builder, name: &'static str| {
        let journal = journal.clone();
        builder.propagate_with(crate::support::thread_name, move |submitter| {
            journal.push(format!("{name} from {submitter}"));
            OnDrop::new(journal.note(format!("{name} ends")))
        })
    };
    let pool = carry(carry(Pool::builder().max_threads(1), "a"), "b")
        .build()
        .unwrap();
    let (task, me) = (
        || journal.note("task".to_owned()),
        crate::support::thread_name(),
    );
    resolve(pool.task(task()).detached().run()).unwrap();
    resolve(pool.invoke_all([task(), task()]));
    let around = format!("a from {me}, b from {me}, task, b ends, a ends");
    assert_eq!(
        journal.entries().join(", "),
        format!("task, {around}, {around}")
    );

    let faulty = Pool::builder().propagate_with(|| (), |()| panic!("boom"));
    assert_eq!(resolve(faulty.build().unwrap().run(|| 7)).unwrap(), 7);
}

/// A stream whose one item tells the context that its task had.
fn context_stream(pool: &Pool) -> TaskStream<(Option<u32>, Option<&'static str>), JoinError> {
    pool.stream(1, |sender| {
        info!("streaming");
        sender.send((REQUEST.try_get().ok(), USER.try_get().ok()))
    })
}

#[test]
fn p8_a_stream_has_the_context_of_the_call_that_made_it() {
    let logs = Logs::default();
    let _subscriber = logs.install();
    let pool = Pool::builder().propagate(&REQUEST).propagate(&USER);
    let pool = pool.build().unwrap();
    let mut body =
        info_span!("handler").in_scope(|| REQUEST.sync_scope(7, || context_stream(&pool)));
    // The server polls the body after the handler has returned. Its context only fills the gaps.
    let item = REQUEST.scope(8, USER.scope("ann", body.try_next()));
    let item = block_on(item.instrument(info_span!("server")));
    assert_eq!(item.unwrap(), Some((Some(7), Some("ann"))));
    assert_eq!(logs.lines_with(" handler: ").len(), 1);

    let mut made_outside = context_stream(&pool);
    block_on(made_outside.try_next().instrument(info_span!("reader"))).unwrap();
    assert_eq!(logs.lines_with(" reader: ").len(), 1);
}

#[test]
fn p8_a_stream_that_was_made_outside_a_runtime_gets_that_of_its_reader() {
    let mut items = Pool::fixed(1).stream(1, |sender| sender.send(Handle::current().id()));
    let runtime = runtime::Builder::new_current_thread().build().unwrap();
    let item = runtime.block_on(items.try_next());
    assert_eq!(item.unwrap(), Some(runtime.handle().id()));
}
