//! One use of a thread's value: checking or building it, lending it, and keeping or dropping it.

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio::runtime::Handle;

use super::interrupt::Interrupter;
use super::shared::Shared;
use super::storage;
use crate::executor::{current_token, own_pool};
use crate::raw_task::{CancelToken, runtime_locals_are_gone};
use crate::util::{Clock, Timestamp, unwind};

/// Values are retired early by a random part of their age, up to this, so that they go one by one.
const MAX_EARLY: f64 = 0.1;

/// How a use ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// The closure returned `Ok`, so the value needs no reset.
    Done,
    /// The closure returned an error.
    Failed,
    /// The use was a lease, whose calls may have failed or left a transaction open.
    Lease,
}

/// A value that is out of its thread's table. Unless the loan is ended, the value is dropped.
pub(super) struct Loan<'a, V: 'static, E> {
    shared: &'a Shared<V, E>,
    /// `None` only while the value is being built, and once it has been given back.
    entry: Option<Box<Entry<V>>>,
    is_given_back: bool,
    interrupter: Option<Interrupter>,
    is_used: bool,
}

impl<'a, V, E> Loan<'a, V, E> {
    /// Takes this thread's value, and builds one if need be. Panics if it is on loan already.
    #[track_caller]
    pub(super) fn take(shared: &'a Shared<V, E>, token: Option<&CancelToken>) -> Result<Self, E> {
        storage::drop_orphans();
        let stored = storage::lend(&shared.owner, own_pool);
        let stored = stored.map(|entry| entry.downcast().expect("a slot holds its owner's type"));
        let mut loan = Loan {
            shared,
            entry: None,
            is_given_back: false,
            interrupter: None,
            is_used: false,
        };
        loan.entry =
            stored.and_then(|mut entry: Box<Entry<V>>| entry.is_usable(shared).then_some(entry));
        if loan.entry.is_some() && shared.interrupt.is_none() {
            return Ok(loan);
        }
        let token = token.cloned().or_else(current_token);
        if loan.entry.is_none() {
            let generation = shared.owner.generation();
            let value = shared.retry.run(&shared.init, token.as_ref())?;
            loan.entry = Some(Box::new(Entry::new(value, generation, shared)));
        }
        if let Some((prepare, token)) = shared.interrupt.as_ref().zip(token) {
            loan.interrupter = Some(Interrupter::new(prepare(loan.value()), token));
        }
        Ok(loan)
    }

    fn value(&mut self) -> &mut V {
        self.entry.as_mut().expect("a loan has a value").value()
    }

    /// Gives the value to user code, which a cancel may interrupt.
    pub(super) fn call<R>(&mut self, f: impl FnOnce(&mut V) -> R) -> R {
        self.is_used = true;
        let _armed = self.interrupter.as_ref().map(Interrupter::arm);
        f(self.value())
    }

    /// Keeps the value for the next use, unless a hook says that it is unfit.
    pub(super) fn end(mut self, ending: Ending) {
        if !self.is_used || self.may_keep(ending) {
            self.is_given_back = true;
            let entry: Box<dyn Any> = self.entry.take().expect("a loan has a value");
            storage::give_back(self.shared.owner.id, entry);
        }
    }

    fn may_keep(&mut self, ending: Ending) -> bool {
        let shared = self.shared;
        let entry = self.entry.as_mut().expect("a loan has a value");
        let mut needs_reset = ending != Ending::Done;
        if let Some(interrupter) = self.interrupter.take().filter(Interrupter::has_fired) {
            interrupter.wait_for_arrival();
            needs_reset = true;
        }
        if needs_reset && !ask("a reset hook", || (shared.reset)(entry.value())) {
            return false;
        }
        let Some(is_intact) = &shared.is_intact else {
            return true;
        };
        if ending == Ending::Failed {
            // A manager need not notice that its server has gone, so the next use checks first.
            entry.check_at = Timestamp::ZERO;
        }
        ask("a manager", || is_intact(entry.value()))
    }
}

impl<V, E> Drop for Loan<'_, V, E> {
    fn drop(&mut self) {
        if !self.is_given_back {
            // The slot is removed first, so that the value's destructor finds it free.
            let _slot = storage::remove(self.shared.owner.id);
            self.entry = None;
        }
    }
}

/// The answer of a hook. A panic counts as no.
fn ask(what: &'static str, hook: impl FnOnce() -> bool) -> bool {
    unwind::contain(what, hook) == Some(true)
}

/// Drops a value in the runtime that it was built in, and contains a panic (P3).
struct Entry<V> {
    value: Option<V>,
    generation: u64,
    runtime: Option<Handle>,
    retire_at: Timestamp,
    check_at: Timestamp,
}

impl<V> Entry<V> {
    fn new<E>(value: V, generation: u64, shared: &Shared<V, E>) -> Entry<V> {
        let chance = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        let shorten = |age: Duration| age - age.mul_f64(MAX_EARLY * chance);
        Entry {
            value: Some(value),
            generation,
            runtime: Handle::try_current().ok(),
            retire_at: after(shared.max_age.map(shorten)),
            check_at: shared.next_check(),
        }
    }

    fn value(&mut self) -> &mut V {
        self.value.as_mut().expect("only `drop` takes it")
    }

    fn is_usable<E>(&mut self, shared: &Shared<V, E>) -> bool {
        let has_come = |at: Timestamp| at != Timestamp::NEVER && at <= Clock::default().now();
        if has_come(self.retire_at) {
            return false;
        }
        if let Some((_, check)) = shared.check.as_ref().filter(|_| has_come(self.check_at)) {
            if !ask("a check hook", || check(self.value())) {
                return false;
            }
            // A use does not put this off, because a closure may have handled its own error.
            self.check_at = shared.next_check();
        }
        self.generation == shared.owner.generation()
    }
}

impl<V, E> Shared<V, E> {
    fn next_check(&self) -> Timestamp {
        after(self.check.as_ref().map(|(interval, _)| *interval))
    }
}

/// With no delay this reads no clock, so a value that has no options costs nothing more.
fn after(delay: Option<Duration>) -> Timestamp {
    delay.map_or(Timestamp::NEVER, |delay| Clock::default().now().plus(delay))
}

impl<V> Drop for Entry<V> {
    fn drop(&mut self) {
        unwind::contain("a destructor", || {
            let runtime = self.runtime.as_ref().filter(|_| !runtime_locals_are_gone());
            let _runtime = runtime.map(Handle::enter);
            drop(self.value.take());
        });
    }
}
