//! Which dispatcher a task runs under, and layers that use a pool.

use std::thread;

use coremax::{Pool, RejectionPolicy};
use tracing::subscriber::set_global_default;
use tracing::{Dispatch, Event, Span, Subscriber, dispatcher, info, info_span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry;

use crate::support::{Counter, Gate, HOUR, Journal, Logs, SOON, bounded, finish, join, occupy};
use crate::{alone, global_logs};

struct OnEvent<F>(F);

impl<S: Subscriber, F: Fn() + 'static> Layer<S> for OnEvent<F> {
    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        self.0();
    }
}

fn on_event(f: impl Fn() + Send + Sync + 'static) -> impl Subscriber + Send + Sync {
    registry().with(OnEvent(f))
}

/// Has another thread keep a scoped dispatcher until the gate is dropped.
fn scope_elsewhere() -> (Gate, thread::JoinHandle<()>) {
    let gate = Gate::default();
    let wait = gate.wait();
    let thread = thread::spawn(move || dispatcher::with_default(&Dispatch::none(), wait));
    gate.await_arrivals(1);
    (gate, thread)
}

#[test]
fn a_task_queued_before_the_global_subscriber_logs_to_it() {
    alone(|| {
        let (pool, log) = (Pool::fixed(1), || info!("working"));
        let gate = occupy(&pool, 1);
        let early = pool.submit(log);
        let logs = global_logs();
        gate.open();
        join(early).unwrap();
        log();
        assert_eq!(logs.lines_with("working").len(), 2);
    });
}

#[test]
fn a_job_started_before_the_global_subscriber_logs_to_it() {
    alone(|| {
        let pool = Pool::fixed(1);
        let gate = occupy(&pool, 1);
        let job = pool.schedule_at_fixed_rate(SOON, SOON, |tick| {
            info!("working");
            tick.stop();
        });
        let (job, logs) = (job.start(), global_logs());
        gate.open();
        join(job).unwrap();
        assert_eq!(logs.lines_with("working").len(), 1);
    });
}

/// A layer sees the current span only while no thread has a scoped dispatcher.
#[test]
fn a_task_sets_no_dispatcher_for_the_global_one() {
    alone(|| {
        let seen = Journal::default();
        let shared = seen.clone();
        set_global_default(on_event(move || shared.push(Span::current().id()))).unwrap();
        let (pool, span) = (Pool::fixed(1), info_span!("request"));
        let _gate = span.in_scope(|| occupy(&pool, 1));
        span.in_scope(|| info!("working"));
        assert_eq!(seen.entries().last(), Some(&span.id()));
    });
}

/// If it did, tasks that overlap would keep tracing on its slower path for ever.
#[test]
fn a_task_sets_no_dispatcher_for_the_global_one_while_a_scoped_one_lives_elsewhere() {
    alone(|| {
        let seen = Journal::default();
        let shared = seen.clone();
        set_global_default(on_event(move || shared.push(Span::current().id()))).unwrap();
        let (pool, span) = (Pool::fixed(1), info_span!("request"));
        join(pool.submit(|| ())).unwrap();
        let (scope, thread) = scope_elsewhere();
        let _gate = span.in_scope(|| occupy(&pool, 1));
        scope.open();
        thread.join().unwrap();
        span.in_scope(|| info!("working"));
        assert_eq!(seen.entries().last(), Some(&span.id()));
    });
}

#[test]
fn p8_a_task_has_its_global_span_while_a_scoped_dispatcher_lives_elsewhere() {
    alone(|| {
        let (logs, pool) = (global_logs(), Pool::fixed(1));
        let (gate, thread) = scope_elsewhere();
        join(info_span!("request").in_scope(|| pool.submit(|| info!("working")))).unwrap();
        gate.open();
        thread.join().unwrap();
        assert_eq!(logs.lines_with(" request: ").len(), 1);
    });
}

#[test]
fn a_scoped_dispatcher_is_honoured_beside_the_global_one() {
    alone(|| {
        let (global, scoped, pool) = (global_logs(), Logs::default(), Pool::fixed(1));
        let log = || join(pool.submit(|| info!("working"))).unwrap();
        let counts = || [&global, &scoped].map(|logs| logs.lines_with("working").len());
        dispatcher::with_default(&scoped.dispatch(), log);
        assert_eq!(counts(), [0, 1]);
        dispatcher::with_default(&Dispatch::none(), log);
        assert_eq!(counts(), [0, 1]);
        log();
        assert_eq!(counts(), [1, 1]);
    });
}

#[test]
fn a_workers_own_dispatcher_does_not_hide_the_global_one() {
    alone(|| {
        let (global, own) = (global_logs(), Logs::default().dispatch());
        let pool = Pool::builder().thread_factory(move |thread, main| {
            let own = own.clone();
            thread.spawn(move || dispatcher::with_default(&own, main))
        });
        let pool = pool.build().unwrap();
        let log = || pool.submit(|| info!("working"));
        join(info_span!("outer").in_scope(|| info_span!("inner").in_scope(log))).unwrap();
        join(log()).unwrap();
        assert_eq!(global.lines_with("working").len(), 2);
        assert_eq!(global.lines_with("outer:inner").len(), 1);
    });
}

#[test]
fn a_queued_task_in_a_span_is_one_allocation() {
    alone(|| {
        const TASKS: u64 = 1_000;
        let (_logs, pool) = (global_logs(), Pool::fixed(1));
        let inner = pool.clone();
        let count = move || {
            let _span = info_span!("inner").entered();
            let submit = || (0..TASKS).for_each(|_| inner.execute(|| ()).unwrap());
            allocation_counter::measure(submit).count_total / TASKS
        };
        let counted = info_span!("outer").in_scope(|| pool.submit(count));
        assert_eq!(join(counted).unwrap(), 1);
    });
}

/// A subscriber that submits a task to a full pool at each event.
fn submitting_layer(policy: RejectionPolicy) -> (Dispatch, Counter, Gate) {
    let calls = Counter::default();
    // The pool has a dispatcher of its own, which it cannot set from inside a layer.
    let build = || {
        bounded(1, 0)
            .rejection(policy)
            .report_rejections(HOUR)
            .build()
    };
    let pool = dispatcher::with_default(&Logs::default().dispatch(), build).unwrap();
    let gate = occupy(&pool, 1);
    let counter = calls.clone();
    let subscriber = on_event(move || {
        counter.add();
        _ = pool.execute(|| ());
    });
    (Dispatch::new(subscriber), calls, gate)
}

#[test]
fn a_global_layer_can_submit_to_a_full_pool() {
    alone(|| {
        let (dispatch, calls, _gate) = submitting_layer(RejectionPolicy::Abort);
        dispatcher::set_global_default(dispatch).unwrap();
        info_span!("request").in_scope(|| info!("working"));
        // The event, the refusal and the report of refusals.
        assert!(calls.get() <= 3, "{calls:?}");
        let (_scope, before) = (scope_elsewhere(), calls.get());
        info_span!("request").in_scope(|| info!("working"));
        assert_eq!(calls.get(), before + 1);
    });
}

#[test]
fn a_scoped_layer_can_submit_to_a_full_pool() {
    alone(|| {
        for policy in [RejectionPolicy::Abort, RejectionPolicy::CallerRuns] {
            let (dispatch, calls, _gate) = submitting_layer(policy);
            dispatcher::with_default(&dispatch, || info!("working"));
            assert_eq!(calls.get(), 1);
        }
    });
}

#[test]
fn a_layer_can_cancel_a_task_that_has_a_span() {
    alone(|| {
        let (pool, drops) = (Pool::fixed(1), Counter::default());
        let handle = dispatcher::with_default(&Logs::default().dispatch(), || {
            info_span!("request").in_scope(|| pool.schedule(HOUR, drops.drops().in_task()))
        });
        let cancel = on_event(move || _ = handle.cancel());
        tracing::subscriber::with_default(cancel, || info!("working"));
        assert_eq!(drops.get(), 1);
        finish(&pool);
    });
}

#[test]
fn the_report_of_a_panicking_hook_does_not_recurse_through_a_layer() {
    alone(|| {
        // This unwinds without printing.
        let pool = Pool::builder().on_reject(|_| std::panic::resume_unwind(Box::new(())));
        let pool = pool.build().unwrap();
        pool.shutdown();
        set_global_default(on_event(move || _ = pool.execute(|| ()))).unwrap();
        info!("working");
    });
}
