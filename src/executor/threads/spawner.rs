//! Naming and starting threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{ThreadMain, ThreadSet};
use crate::util::stack::{self, Link};
use crate::util::sync::{JoinHandle, Mutex, ThreadBuilder};
use crate::util::unwind;

pub(crate) type ThreadFactory =
    Arc<dyn Fn(ThreadBuilder, ThreadMain) -> io::Result<JoinHandle<()>> + Send + Sync>;

pub(crate) struct Spawner {
    stack_size: Option<usize>,
    factory: Option<ThreadFactory>,
    /// Workers, overflow threads and helpers.
    pub(crate) threads: Arc<ThreadSet>,
    names_used: AtomicUsize,
}

impl Spawner {
    pub(crate) fn new(stack_size: Option<usize>, factory: Option<ThreadFactory>) -> Spawner {
        Spawner {
            stack_size,
            factory,
            threads: Arc::default(),
            names_used: AtomicUsize::new(0),
        }
    }

    pub(crate) fn has_factory(&self) -> bool {
        self.factory.is_some()
    }

    pub(crate) fn next_name(&self, pool: &str) -> String {
        format!("{pool}-{}", self.names_used.fetch_add(1, Relaxed) + 1)
    }

    /// Starts a thread through the user's factory. For `lost`, see [`start_once`].
    pub(crate) fn spawn(
        &self,
        name: String,
        body: impl FnOnce() + Send + 'static,
        lost: impl FnOnce(io::Error) + Send + 'static,
    ) -> io::Result<()> {
        let mut builder = ThreadBuilder::new().name(name);
        if let Some(bytes) = self.stack_size {
            builder = builder.stack_size(bytes);
        }
        let factory = self.factory.clone();
        let spawn = move |main: ThreadMain| {
            let spawn = || match factory {
                Some(factory) => factory(builder, main),
                None => builder.spawn(main),
            };
            unwind::contain("the thread factory", spawn)
                .unwrap_or_else(|| Err(io::Error::other("the thread factory panicked")))
        };
        // A factory may choose any size, unless the pool has been given one.
        let default_size = self.factory.is_none().then(stack::default_size);
        let stack_size = self.stack_size.or(default_size);
        let body = move || {
            let _first = stack_size.map(Link::for_thread);
            body();
        };
        start_once(body, lost, |main| self.threads.start(spawn, main))
    }
}

/// Has `start` hand `body` to another thread. Exactly one of three things happens: `body` runs, this
/// returns `Err`, or the closure is dropped later and `lost` runs.
pub(crate) fn start_once(
    body: impl FnOnce() + Send + 'static,
    lost: impl FnOnce(io::Error) + Send + 'static,
    start: impl FnOnce(ThreadMain) -> io::Result<()>,
) -> io::Result<()> {
    let shared = Arc::new(Unclaimed(Mutex::new(Some((body, lost)))));
    let on_thread = Arc::clone(&shared);
    let main = move || {
        let body = on_thread.claim();
        drop(on_thread);
        if let Some(body) = body {
            body();
        }
    };
    match start(Box::new(main)) {
        Err(error) if shared.claim().is_some() => Err(error),
        // The body has begun, so the thread started, whatever `start` says.
        Err(_) => Ok(()),
        Ok(()) => match Arc::into_inner(shared) {
            // An error instead of a call of `lost`, which could recurse once for each waiting task.
            Some(last) if last.claim().is_some() => Err(dropped_unrun()),
            _ => Ok(()),
        },
    }
}

/// A thread's body, which the starting thread or the new one takes. If neither does, dropping this
/// calls the other function.
struct Unclaimed<B, L: FnOnce(io::Error)>(Mutex<Option<(B, L)>>);

impl<B, L: FnOnce(io::Error)> Unclaimed<B, L> {
    fn claim(&self) -> Option<B> {
        let (body, _lost) = self.0.lock().take()?;
        Some(body)
    }
}

impl<B, L: FnOnce(io::Error)> Drop for Unclaimed<B, L> {
    fn drop(&mut self) {
        let unclaimed = self.0.lock().take();
        if let Some((_body, lost)) = unclaimed {
            lost(dropped_unrun());
        }
    }
}

fn dropped_unrun() -> io::Error {
    io::Error::other("the thread factory dropped the worker unrun")
}
