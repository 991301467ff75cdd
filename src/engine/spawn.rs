//! Starting threads, and putting the books right when one does not start.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::admission::Refusal;
use super::ledger::{Duties, Outsider};
use crate::line::Ticket;
use crate::sync::{Mutex, ThreadBuilder};
use crate::task::TaskRef;
use crate::threads::{ThreadMain, Threads};
use crate::unwind;

pub(super) struct SpawnFailure {
    error: Arc<io::Error>,
    /// The worker's first task, if no other worker could take it.
    pub(super) refusal: Option<Refusal>,
}

impl Engine {
    /// Starts the thread of a worker that the ledger has hired.
    pub(super) fn start_worker(
        &self,
        first: Option<Ticket>,
        duties: &mut Duties,
    ) -> Result<(), SpawnFailure> {
        let (key, desk) = self.roster.add(self.next_thread_name());
        let name = desk.name.clone();
        let body = move |engine: &Engine| engine.live_at(key, &desk, || engine.work(&desk, first));
        let undo = move |engine: &Engine, error, duties: &mut Duties| {
            engine.roster.remove(key);
            let error = engine.log_spawn_failure(error);
            let refused = engine.decide(duties, |ledger, duties| {
                ledger.unhire(first, &error, duties)
            });
            SpawnFailure {
                error,
                refusal: refused.map(|(task, rejected)| Refusal { task, rejected }),
            }
        };
        let undo_later = move |engine: &Engine, error| {
            let mut duties = Duties::default();
            let failure = undo(engine, error, &mut duties);
            failure
                .refusal
                .into_iter()
                .for_each(|refusal| engine.refuse(refusal));
            engine.discharge(&mut duties);
        };
        self.start_thread(name, body, undo_later)
            .map_err(|error| undo(self, error, duties))
    }

    /// Starts the missing core workers, and says how many.
    pub(crate) fn prestart(&self) -> io::Result<usize> {
        let mut started = 0;
        while self.transact(|ledger, duties| ledger.hire_core_worker(duties)) {
            let mut duties = Duties::default();
            let result = self.start_worker(None, &mut duties);
            self.discharge(&mut duties);
            if let Err(SpawnFailure { error, .. }) = result {
                return Err(Arc::try_unwrap(error)
                    .unwrap_or_else(|shared| io::Error::new(shared.kind(), shared)));
            }
            started += 1;
        }
        Ok(started)
    }

    /// Runs a task on a thread of its own, which the ledger has let in.
    pub(super) fn start_overflow_thread(&self, task: TaskRef) -> Result<(), Refusal> {
        let name = self.next_thread_name();
        let (own_name, own_task, lost_task) = (name.clone(), Arc::clone(&task), Arc::clone(&task));
        let body = move |engine: &Engine| {
            engine.live(&own_name, || engine.run_outside(own_task, false));
            engine.transact(|ledger, _| ledger.let_out(Outsider::Overflow));
        };
        let undo = |engine: &Engine, task, error| {
            let error = engine.log_spawn_failure(error);
            engine.transact(|ledger, _| {
                ledger.let_out(Outsider::Overflow);
                Refusal {
                    task,
                    rejected: ledger.spawn_failed(&error),
                }
            })
        };
        self.start_thread(name, body, move |engine, error| {
            engine.refuse(undo(engine, lost_task, error))
        })
        .map_err(|error| undo(self, task, error))
    }

    /// Starts a thread through the user's factory. Exactly one of three things happens: `body`
    /// runs, this returns `Err`, or the factory claims success, drops its closure, and `lost` runs.
    pub(super) fn start_thread<B, L>(&self, name: String, body: B, lost: L) -> io::Result<()>
    where
        B: FnOnce(&Engine) + Send + 'static,
        L: FnOnce(&Engine, io::Error) + Send + 'static,
    {
        let launch = Arc::new(Launch {
            engine: self.arc(),
            plan: Mutex::new(Some((body, lost))),
        });
        let mut builder = ThreadBuilder::new().name(name);
        if let Some(bytes) = self.config.stack_size {
            builder = builder.stack_size(bytes);
        }
        let spawn = |main: ThreadMain| {
            let spawn = || match &self.hooks.thread_factory {
                Some(factory) => factory(builder, main),
                None => builder.spawn(main),
            };
            unwind::contain("the thread factory", spawn)
                .unwrap_or_else(|| Err(io::Error::other("the thread factory panicked")))
        };
        let on_thread = Arc::clone(&launch);
        let result = self.threads.start(spawn, move || {
            if let Some((body, _)) = on_thread.take() {
                body(&on_thread.engine);
            }
        });
        match result {
            // A factory that fails after its thread has begun has started that thread all the same.
            Err(error) => launch.take().map_or(Ok(()), |_| Err(error)),
            // Calling `lost` from here could recurse, once for each task that is waiting.
            Ok(()) => Arc::into_inner(launch)
                .and_then(|launch| launch.take())
                .map_or(Ok(()), |_| Err(dropped_unrun())),
        }
    }

    /// Starts a thread that runs no tasks, and so has no factory and no hooks.
    pub(super) fn start_service_thread(
        &self,
        threads: &Arc<Threads>,
        role: &str,
        body: impl FnOnce(&Engine) + Send + 'static,
    ) -> io::Result<()> {
        let (builder, engine) = (
            ThreadBuilder::new().name(format!("{}-{role}", self.name)),
            self.arc(),
        );
        threads.start(|main| builder.spawn(main), move || body(&engine))
    }

    pub(super) fn next_thread_name(&self) -> String {
        format!(
            "{}-{}",
            self.name,
            self.threads_named.fetch_add(1, Relaxed) + 1
        )
    }

    pub(super) fn log_spawn_failure(&self, error: io::Error) -> Arc<io::Error> {
        self.emit(|pool| tracing::warn!(pool, %error, "could not start a thread"));
        Arc::new(error)
    }
}

pub(super) fn dropped_unrun() -> io::Error {
    io::Error::other("the thread factory dropped the worker unrun")
}

/// Shared by a spawner and its thread. Whichever takes the plan is answerable for it.
struct Launch<B, L: FnOnce(&Engine, io::Error)> {
    engine: Arc<Engine>,
    plan: Mutex<Option<(B, L)>>,
}

impl<B, L: FnOnce(&Engine, io::Error)> Launch<B, L> {
    fn take(&self) -> Option<(B, L)> {
        self.plan.lock().take()
    }
}

impl<B, L: FnOnce(&Engine, io::Error)> Drop for Launch<B, L> {
    fn drop(&mut self) {
        if let Some((_, lost)) = self.take() {
            lost(&self.engine, dropped_unrun());
        }
    }
}
