//! Keeps the handle of every thread until that thread has been joined.

use std::cell::Cell;
use std::sync::Arc;
use std::{io, mem, ptr};

use slab::Slab;

use super::{priority, thread_name};
use crate::util::sync::{self, Condvar, JoinHandle, Mutex, thread, thread_local};
use crate::util::unwind;

pub(crate) type ThreadMain = Box<dyn FnOnce() + Send>;

thread_local! {
    /// The address of the set that started this thread. It has no destructor, so it can be read in
    /// those of other thread-locals.
    #[allow(clippy::missing_const_for_thread_local, reason = "the model checkers' macros lack it")]
    static OWN_SET: Cell<usize> = Cell::new(0);
}

/// No thread is detached, because only a join shows that its thread-local destructors have run.
#[derive(Default)]
pub(crate) struct ThreadSet {
    state: Mutex<ThreadSetState>,
    spawn_ended: Condvar,
}

#[derive(Default)]
struct ThreadSetState {
    /// `None` while the thread is being spawned.
    handles: Slab<Option<JoinHandle<()>>>,
    /// Keys of the threads that have finished their work.
    exiting: Vec<usize>,
}

impl ThreadSet {
    /// Runs `body` on the thread that `spawn` starts, at normal priority. `spawn` must not panic.
    pub(crate) fn start(
        self: &Arc<Self>,
        spawn: impl FnOnce(ThreadMain) -> io::Result<JoinHandle<()>> + Send + 'static,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let key = self.state.lock().handles.insert(None);
        let threads = Arc::clone(self);
        let spawned = priority::spawn_normal(spawn, move || {
            OWN_SET.with(|set| set.set(Arc::as_ptr(&threads).addr()));
            thread_name::keep_suffix_visible();
            body();
            threads.exit(key);
        });

        let mut state = self.state.lock();
        let result = spawned.map(|handle| state.handles[key] = Some(handle));
        if result.is_err() {
            state.handles.remove(key);
        }
        drop(state);
        self.spawn_ended.notify_all();
        result
    }

    pub(crate) fn has_current_thread(&self) -> bool {
        OWN_SET
            .try_with(Cell::get)
            .is_ok_and(|set| set == ptr::from_ref(self).addr())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().handles.is_empty()
    }

    /// Joins every thread but the calling one. A thread that is being joined by another, in
    /// [`exit`](Self::exit), has ended by the time that other is joined.
    pub(crate) fn join_all(&self) {
        loop {
            let mut state = self.state.lock();
            while state.handles.iter().any(|(_, handle)| handle.is_none()) {
                state = sync::wait(&self.spawn_ended, state);
            }
            let mut handles = mem::take(&mut state.handles);
            drop(state);
            if handles.is_empty() {
                return;
            }
            handles.drain().flatten().for_each(join);
        }
    }

    /// Joins threads that have already exited, so that a pool that grows and shrinks frees their
    /// stacks.
    fn exit(&self, key: usize) {
        let mut finished = Vec::new();
        let mut state = self.state.lock();
        let ThreadSetState { handles, exiting } = &mut *state;
        exiting.retain(|&earlier| match handles.get(earlier) {
            Some(Some(handle)) if sync::is_finished(handle) => {
                finished.extend(handles.remove(earlier));
                false
            }
            known => known.is_some(),
        });
        exiting.push(key);
        drop(state);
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
