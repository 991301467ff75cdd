//! Lets destructors log while their thread is exiting.
//!
//! A subscriber's thread-locals may be gone by then. The `fmt` subscriber panics if so, and a second
//! panic during the unwinding aborts the process. So each event is passed on from a new thread.

use std::fmt::{Debug, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, event, span};

const TARGET: &str = "coremax::thread_exit";

/// How long to wait for an event to be logged. The exiting thread may hold a lock that the other
/// needs, such as standard output's, or on Windows the loader's.
const MAX_WAIT: Duration = Duration::from_millis(100);

/// Calls `f`, whose events reach the global subscriber as text.
pub(crate) fn forward(f: impl FnOnce()) {
    // Setting any subscriber ends tracing's output to the `log` crate for good.
    if super::dispatch::has_subscriber() {
        tracing::subscriber::with_default(Forwarder, f);
    } else {
        f();
    }
}

struct Forwarder;

impl Subscriber for Forwarder {
    // These two leave it to the real subscribers which events are worth making.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::never()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let level = *event.metadata().level();
        let mut text = format!("{}:", event.metadata().target());
        event
            .record(&mut |field: &Field, value: &dyn Debug| _ = write!(text, " {field}={value:?}"));
        let (logging, is_logged) = mpsc::channel::<()>();
        let _ = thread::Builder::new().spawn(move || {
            let _logging = logging;
            match level {
                Level::ERROR => event!(target: TARGET, Level::ERROR, "{text}"),
                Level::WARN => event!(target: TARGET, Level::WARN, "{text}"),
                Level::INFO => event!(target: TARGET, Level::INFO, "{text}"),
                _ => event!(target: TARGET, Level::DEBUG, "{text}"),
            }
        });
        let _ = is_logged.recv_timeout(MAX_WAIT);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
