//! Naming and starting threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::util::stack::{self, Link};
use crate::util::sync::{JoinHandle, Mutex, ThreadBuilder};
use crate::util::{ThreadMain, ThreadSet, unwind};

type ThreadFactory =
    Arc<dyn Fn(ThreadBuilder, ThreadMain) -> io::Result<JoinHandle<()>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Spawner {
    pub(crate) stack_size: Option<usize>,
    pub(crate) factory: Option<ThreadFactory>,
    /// Workers, overflow threads and helpers.
    pub(super) threads: Arc<ThreadSet>,
    names_used: AtomicUsize,
}

impl Spawner {
    pub(super) fn next_name(&self, pool: &str) -> String {
        format!("{pool}-{}", self.names_used.fetch_add(1, Relaxed) + 1)
    }

    /// Starts a thread through the user's factory. For `lost`, see [`start_once`].
    pub(super) fn spawn(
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
pub(super) fn start_once(
    body: impl FnOnce() + Send + 'static,
    lost: impl FnOnce(io::Error) + Send + 'static,
    start: impl FnOnce(ThreadMain) -> io::Result<()>,
) -> io::Result<()> {
    let guard = Arc::new(SpawnGuard(Mutex::new(Some((body, lost)))));
    let on_thread = Arc::clone(&guard);
    let main = move || on_thread.take().into_iter().for_each(|(body, _)| body());
    match start(Box::new(main)) {
        Err(error) if guard.take().is_some() => Err(error),
        // The body has begun, so the thread started, whatever `start` says.
        Err(_) => Ok(()),
        Ok(()) => match Arc::into_inner(guard) {
            // An error instead of a call of `lost`, which could recurse once for each waiting task.
            Some(guard) if guard.take().is_some() => Err(dropped_unrun()),
            _ => Ok(()),
        },
    }
}

fn dropped_unrun() -> io::Error {
    io::Error::other("the thread factory dropped the worker unrun")
}

/// Holds a thread's `body` and `lost` until the spawner or the thread takes them. If neither does,
/// dropping it calls `lost`.
struct SpawnGuard<B, L: FnOnce(io::Error)>(Mutex<Option<(B, L)>>);

impl<B, L: FnOnce(io::Error)> SpawnGuard<B, L> {
    fn take(&self) -> Option<(B, L)> {
        self.0.lock().take()
    }
}

impl<B, L: FnOnce(io::Error)> Drop for SpawnGuard<B, L> {
    fn drop(&mut self) {
        if let Some((_, lost)) = self.take() {
            lost(dropped_unrun());
        }
    }
}
