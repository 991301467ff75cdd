//! Keeps the handle of every thread until that thread has been joined.

use std::sync::Arc;
use std::{io, mem};

use slab::Slab;

use crate::sync::{self, Condvar, JoinHandle, Mutex, thread};
use crate::unwind;

pub(crate) type ThreadMain = Box<dyn FnOnce() + Send>;

/// Only a join shows that a thread's thread-local destructors have run, so none is detached.
#[derive(Default)]
pub(crate) struct Threads {
    register: Mutex<Register>,
    spawn_ended: Condvar,
}

#[derive(Default)]
struct Register {
    /// `None` while the thread is being spawned.
    handles: Slab<Option<JoinHandle<()>>>,
    spawning: usize,
    /// Keys of the threads that have finished their work.
    exiting: Vec<usize>,
}

impl Threads {
    /// Runs `body` on the thread that `spawn` starts. `spawn` must not panic.
    pub(crate) fn start(
        self: &Arc<Self>,
        spawn: impl FnOnce(ThreadMain) -> io::Result<JoinHandle<()>>,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let key = {
            let mut register = self.register.lock();
            register.spawning += 1;
            register.handles.insert(None)
        };
        let threads = Arc::clone(self);
        let spawned = spawn(Box::new(move || {
            body();
            threads.exit(key);
        }));

        let mut register = self.register.lock();
        register.spawning -= 1;
        let result = spawned.map(|handle| register.handles[key] = Some(handle));
        if result.is_err() {
            register.handles.remove(key);
        }
        drop(register);
        self.spawn_ended.notify_all();
        result
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.register.lock().handles.is_empty()
    }

    /// Waits for every thread but the calling one. A thread that another has taken on in
    /// [`exit`](Self::exit) is covered by the join of that other.
    pub(crate) fn join_all(&self) {
        loop {
            let mut register = self.register.lock();
            while register.spawning > 0 {
                register = sync::wait(&self.spawn_ended, register);
            }
            let handles = mem::take(&mut register.handles);
            drop(register);
            if handles.is_empty() {
                return;
            }
            handles
                .into_iter()
                .filter_map(|(_, handle)| handle)
                .for_each(join);
        }
    }

    /// Joins the threads that exited earlier, so that a pool that breathes does not pile up stacks.
    fn exit(&self, key: usize) {
        let mut finished = Vec::new();
        let mut register = self.register.lock();
        let Register {
            handles, exiting, ..
        } = &mut *register;
        exiting.retain(|&earlier| match handles.get(earlier) {
            Some(Some(handle)) if sync::is_finished(handle) => {
                finished.extend(handles.remove(earlier));
                false
            }
            known => known.is_some(),
        });
        exiting.push(key);
        drop(register);
        finished.into_iter().for_each(join);
    }
}

fn join(handle: JoinHandle<()>) {
    if handle.thread().id() != thread::current().id()
        && let Err(payload) = handle.join()
    {
        unwind::discard(payload);
    }
}
