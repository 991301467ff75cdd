//! coremax and its peers, behind one call.

use std::num::NonZero;

use coremax::Pool;
use futures::FutureExt;

/// Something that starts a blocking closure at the call, and can be awaited for its value.
pub trait Offload: Send + Sync + 'static {
    fn offload<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send;
}

impl Offload for Pool {
    fn offload<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        self.submit(task).map(Result::unwrap)
    }
}

/// Its thread limit is the runtime's.
pub struct SpawnBlocking;

impl Offload for SpawnBlocking {
    fn offload<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        tokio::task::spawn_blocking(task).map(Result::unwrap)
    }
}

/// `coremax::task::spawn_blocking`, whose thread limit is the runtime's too.
pub struct Replacement;

impl Offload for Replacement {
    fn offload<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        coremax::task::spawn_blocking(task).map(Result::unwrap)
    }
}

/// Calls the task on the runtime's own thread.
pub struct Inline;

impl Offload for Inline {
    fn offload<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        // Without the budget, the first callers would keep the runtime to themselves.
        tokio::task::coop::cooperative(std::future::ready(task()))
    }
}

pub fn rayon(threads: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .unwrap()
}

impl Offload for rayon::ThreadPool {
    fn offload<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        tokio_rayon::AsyncThreadPool::spawn_async(self, task)
    }
}

pub struct Unblock;

pub fn unblock(threads: usize) -> Unblock {
    blocking::set_max_blocking_threads(NonZero::new(threads).unwrap());
    Unblock
}

impl Offload for Unblock {
    fn offload<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        blocking::unblock(task)
    }
}

pub fn rusty(threads: usize) -> rusty_pool::ThreadPool {
    rusty_pool::Builder::new()
        .core_size(threads)
        .max_size(threads)
        .build()
}

impl Offload for rusty_pool::ThreadPool {
    fn offload<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        self.execute(move || drop(sender.send(task())));
        receiver.map(Result::unwrap)
    }
}
