//! Keeps long chains of tasks from overflowing a stack.
//!
//! Users can chain tasks so that ending or joining one calls into the next, to any depth. Each such
//! call is a [`Link`]. A chain may use a thread's stack up to an allowance. Past that, destructors
//! and callbacks wait in a list, and tasks go on in a new thread.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::{env, io, panic, ptr, thread};

/// The allowance on a stack of unknown size. It is half of the smallest in common use, 128 KB.
const SMALL_ALLOWANCE: usize = 64 * 1024;

/// The stack that the standard library gives a new thread.
pub(crate) fn default_size() -> usize {
    let chosen = env::var("RUST_MIN_STACK").unwrap_or_default();
    chosen.parse().unwrap_or(2 * 1024 * 1024)
}

/// The stack of a thread that goes on with a chain. Only the pages that are used cost memory.
const CHAIN_SIZE: usize = 16 * 1024 * 1024;

type Call = Box<dyn FnOnce()>;

// Neither of these has a destructor, so both still work in the destructors of other thread-locals.
thread_local! {
    /// The address at which the chain began, and how many bytes it may use from there.
    static ALLOWANCE: Cell<Option<(usize, usize)>> = const { Cell::new(None) };

    /// The calls that wait for the stack to unwind. This is `Some` while a call is working them off.
    static WAITING: RefCell<ManuallyDrop<Option<VecDeque<Call>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

/// One link of a chain. The outermost link on a thread sets the allowance for as long as it lives.
pub(crate) struct Link {
    is_outermost: bool,
    pub(crate) is_too_deep: bool,
}

impl Link {
    pub(crate) fn enter() -> Link {
        Link::with_allowance(SMALL_ALLOWANCE)
    }

    /// The first link on a new thread, whose stack is known to have `size` bytes. Chains get half
    /// of the stack, so the last task of a chain still has the other half.
    pub(crate) fn for_thread(size: usize) -> Link {
        Link::with_allowance(size / 2)
    }

    fn with_allowance(bytes: usize) -> Link {
        let here = ptr::from_ref(&bytes).addr();
        let outer = ALLOWANCE.get();
        // A model checker's threads share the system's thread, and so these thread-locals.
        let is_outermost = outer.is_none() && !cfg!(coremax_model);
        if is_outermost {
            ALLOWANCE.set(Some((here, bytes)));
        }
        Link {
            is_outermost,
            is_too_deep: outer.is_some_and(|(start, allowed)| here.abs_diff(start) > allowed),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.is_outermost {
            ALLOWANCE.set(None);
        }
    }
}

/// Makes a call that must not panic, and that may lead to another such call, and so on.
///
/// The first call past the allowance still happens at once. The calls that it leads to wait until it
/// has returned, and all are made before the function that made that first call returns.
pub(crate) fn call_flat(call: impl FnOnce() + 'static) {
    let link = Link::enter();
    if link.is_too_deep {
        call_in_turn(Box::new(call));
    } else {
        call();
    }
}

#[cold]
fn call_in_turn(call: Call) {
    let is_first = WAITING.with_borrow_mut(|waiting| {
        let is_first = waiting.is_none();
        waiting.get_or_insert_default().push_back(call);
        is_first
    });
    if is_first {
        while let Some(call) = WAITING.with_borrow_mut(|waiting| waiting.as_mut()?.pop_front()) {
            call();
        }
        WAITING.with_borrow_mut(|waiting| waiting.take());
    }
}

/// Calls `f` on a new thread that has this thread's name, and waits for it.
pub(crate) fn on_new_thread(f: impl FnOnce() + Send) -> io::Result<()> {
    let mut builder = thread::Builder::new().stack_size(CHAIN_SIZE);
    if let Some(name) = thread::current().name() {
        builder = builder.name(name.to_owned());
    }
    thread::scope(|scope| {
        let thread = builder.spawn_scoped(scope, || {
            let _first = Link::for_thread(CHAIN_SIZE);
            f();
        });
        thread?.join().or_else(|why| panic::resume_unwind(why))
    })
}
