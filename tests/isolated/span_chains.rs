//! Tasks that submit their successors.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use coremax::Pool;
use futures::FutureExt;
use tracing::span::{Attributes, Id};
use tracing::{Dispatch, Span, Subscriber, dispatcher, info_span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry;
use tracing_subscriber::registry::LookupSpan;

use crate::alone;
use crate::support::{Counter, HOUR, Journal, until_eq};

/// The first submitter's span, its task's, and one for each of 64 generations after that.
const DEEPEST: usize = 66;

#[derive(Clone, Default)]
struct Spans {
    depths: Journal<usize>,
    closed: Counter,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Spans {
    fn on_new_span(&self, _: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.depths.push(context.span_scope(id).unwrap().count());
    }

    fn on_close(&self, _: Id, _: Context<'_, S>) {
        self.closed.add();
    }
}

type Next = Box<dyn FnOnce() + Send>;

/// Is given the number of rounds that are left, and the next round to submit.
type Submit = Arc<dyn Fn(usize, Next) + Send + Sync>;

fn round(left: usize, submit: Submit) {
    let _span = info_span!("round").entered();
    if left > 1 {
        let again = Arc::clone(&submit);
        submit(left, Box::new(move || round(left - 1, again)));
    }
}

fn assert_bounded(rounds: usize, global: bool, submit: Submit) {
    let spans = Spans::default();
    let dispatch = Dispatch::new(registry().with(spans.clone()));
    if global {
        dispatcher::set_global_default(dispatch).unwrap();
        round(rounds, submit);
    } else {
        dispatcher::with_default(&dispatch, || round(rounds, submit));
    }
    until_eq(|| spans.closed.get(), rounds);
    assert_eq!(spans.depths.entries().into_iter().max(), Some(DEEPEST));
}

#[test]
fn a_chain_of_spans_is_cut() {
    alone(|| {
        for (rounds, global) in [(3_000, false), (20_000, true)] {
            let pool = Pool::fixed(1);
            let submit = move |_, next| pool.execute(next).unwrap();
            assert_bounded(rounds, global, Arc::new(submit));
        }
    });
}

#[test]
fn a_chain_across_two_pools_is_cut() {
    alone(|| {
        let pools = [Pool::fixed(1), Pool::fixed(1)];
        let submit = move |left: usize, next| pools[left % 2].execute(next).unwrap();
        assert_bounded(3_000, true, Arc::new(submit));
    });
}

#[test]
fn a_chain_of_periodic_jobs_is_cut() {
    alone(|| {
        let pool = Pool::fixed(1);
        let submit = move |_, next: Next| {
            let mut next = Some(next);
            let job = pool.schedule_at_fixed_rate(Duration::ZERO, HOUR, move |tick| {
                next.take().unwrap()();
                tick.stop();
            });
            job.start();
        };
        assert_bounded(3_000, true, Arc::new(submit));
    });
}

#[test]
fn a_chain_of_batches_is_cut() {
    alone(|| {
        let (pool, last) = (Pool::fixed(1), Mutex::new(None));
        let submit = move |_, next: Next| {
            // Dropping a batch cancels its task, so each is kept until that has started.
            let mut last = last.lock().unwrap();
            let batch = last.insert(Box::pin(pool.invoke_all([next])));
            _ = batch.now_or_never();
        };
        assert_bounded(3_000, true, Arc::new(submit));
    });
}

#[test]
fn a_chain_that_opens_no_span_keeps_the_first() {
    fn pass_on(pool: Pool, left: usize, seen: Journal<Option<Id>>) {
        match left {
            0 => seen.push(Span::current().id()),
            _ => drop(pool.clone().submit(move || pass_on(pool, left - 1, seen))),
        }
    }

    alone(|| {
        tracing::subscriber::set_global_default(registry()).unwrap();
        let (span, seen) = (info_span!("request"), Journal::default());
        span.in_scope(|| pass_on(Pool::fixed(2), 1_000, seen.clone()));
        until_eq(|| seen.entries(), vec![span.id()]);
    });
}
