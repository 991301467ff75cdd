//! The values of one thread. A destructor may use any `WorkerLocal`, so no value is dropped while
//! the table is borrowed.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::mem;
use std::sync::mpsc::{self, Receiver, Sender};

use tokio::runtime::Handle;

use super::owner::{LocalId, OwnPool, Owner, Registration};
use crate::util::dispatch;
use crate::util::sync::thread_local;

/// How often an exiting thread drops the values that destructors have built. Real chains are a few
/// long. Destructors that build each other would never end, so what is left then is leaked.
const MAX_EXIT_ROUNDS: usize = 1_000;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "the model checkers' macros lack it")]
    static TABLE: RefCell<Option<Table>> = RefCell::new(None);

    /// For threads that are not a pool's. Thread-locals are destroyed newest first, so this is
    /// first used only after a value has been, and the thread-locals that the value used outlast
    /// it.
    #[allow(clippy::missing_const_for_thread_local, reason = "the model checkers' macros lack it")]
    static AT_EXIT: DropAll = DropAll;
}

struct Table {
    slots: HashMap<LocalId, Slot>,
    /// The owners of this thread's values send their ids here, to have those values dropped.
    orphans: (Sender<LocalId>, Receiver<LocalId>),
    /// The first of those ids, once `has_orphans` has looked for it.
    next_orphan: Option<LocalId>,
    /// The orphans that must wait until this thread is outside any runtime.
    postponed: Vec<LocalId>,
    built: u64,
    dropping_orphans: bool,
    dropping_all: bool,
}

/// The value is dropped before the registration, which reports that.
pub(crate) struct Slot {
    /// `None` while it is on loan.
    value: Option<Box<dyn Any>>,
    /// Set if it was discarded while on loan.
    discarded: bool,
    /// Its place in the order in which the values were first given back.
    position: Option<u64>,
    /// Whether the value is from outside any pool or runtime. This thread may enter async code later,
    /// where a destructor that blocks would panic.
    is_from_sync_code: bool,
    _registration: Registration,
}

/// `None` if the thread has never had a value, or its table has been destroyed.
#[inline]
fn with_table<R>(f: impl FnOnce(&mut Table) -> R) -> Option<R> {
    let result = TABLE.try_with(|table| table.borrow_mut().as_mut().map(f));
    result.ok().flatten()
}

/// Marks the owner's slot as on loan, and returns the value if one has been built.
#[track_caller]
pub(crate) fn lend(owner: &Owner, pool: fn() -> OwnPool) -> Option<Box<dyn Any>> {
    let lent = TABLE.try_with(|table| {
        let mut table = table.borrow_mut();
        let table = table.get_or_insert_with(Table::new);
        // The borrower replaces a value that has been cleared.
        table.postponed.retain(|id| *id != owner.id);
        if let Some(slot) = table.slots.get_mut(&owner.id) {
            return slot.value.take().map_or(Found::OnLoan, Found::Value);
        }
        let pool = pool();
        let slot = Slot {
            value: None,
            discarded: false,
            position: None,
            is_from_sync_code: pool.is_none() && Handle::try_current().is_err(),
            _registration: owner.register(&table.orphans.0, pool),
        };
        table.slots.insert(owner.id, slot);
        Found::Nothing
    });
    match lent {
        Ok(Found::Value(value)) => Some(value),
        Ok(Found::OnLoan) => {
            panic!("`WorkerLocal::with` was re-entered; pass the value down instead")
        }
        // A thread that is exiting may have no table, and then builds a value for each use.
        Ok(Found::Nothing) | Err(_) => None,
    }
}

/// What an owner has in a thread's table.
enum Found {
    Value(Box<dyn Any>),
    OnLoan,
    Nothing,
}

/// Ends a loan. The value is dropped if it was discarded, or if nothing would drop it later.
pub(crate) fn give_back(key: LocalId, value: Box<dyn Any>) {
    let mut value = Some(value);
    let before_exit = AT_EXIT.try_with(|_| ()).is_ok();
    let _slot = with_table(|table| match table.slots.get_mut(&key) {
        Some(slot) if !slot.discarded && (before_exit || table.dropping_all) => {
            slot.value = value.take();
            slot.position.get_or_insert_with(|| {
                table.built += 1;
                table.built
            });
            None
        }
        _ => table.slots.remove(&key),
    });
    drop(value);
}

/// Whether this thread is using any of its values.
pub(crate) fn has_loans() -> bool {
    with_table(|table| table.slots.values().any(|slot| slot.value.is_none())) == Some(true)
}

/// Ends a loan whose value is not kept. The caller drops the value, and then the slot.
pub(crate) fn remove(key: LocalId) -> Option<Slot> {
    with_table(|table| table.slots.remove(&key))?
}

/// Drops the value now, or when its loan ends.
pub(crate) fn discard(key: LocalId) {
    drop(with_table(|table| {
        let slot = table.slots.get_mut(&key)?;
        slot.discarded = true;
        match slot.value {
            Some(_) => table.slots.remove(&key),
            None => None,
        }
    }));
}

/// Whether `drop_orphans` has anything to do.
pub(crate) fn has_orphans() -> bool {
    with_table(|table| table.next_orphan().is_some()) == Some(true)
}

/// Drops this thread's values whose `WorkerLocal` is gone or has been cleared.
#[inline]
pub(crate) fn drop_orphans() {
    // A value may own the last clone of another local, and a chain of those must not recurse.
    if with_table(|table| !mem::replace(&mut table.dropping_orphans, true)) == Some(true) {
        while let Some(Some(orphan)) = with_table(Table::take_orphan) {
            discard(orphan);
        }
        with_table(|table| table.dropping_orphans = false);
    }
}

/// Drops this thread's values. A pool's thread calls this last, while its thread-locals are whole.
pub(crate) fn drop_all() {
    with_table(|table| table.dropping_all = true);
    for _ in 0..MAX_EXIT_ROUNDS {
        let keys = with_table(|table| table.newest_first()).unwrap_or_default();
        if keys.is_empty() {
            break;
        }
        keys.into_iter().for_each(discard);
    }
    let left = with_table(|table| {
        table.dropping_all = false;
        Vec::from_iter(table.slots.extract_if(|_, slot| slot.value.is_some()))
    });
    for (_, slot) in left.into_iter().flatten() {
        mem::forget(slot.value);
    }
}

impl Table {
    fn new() -> Table {
        Table {
            slots: HashMap::new(),
            orphans: mpsc::channel(),
            next_orphan: None,
            postponed: Vec::new(),
            built: 0,
            dropping_orphans: false,
            dropping_all: false,
        }
    }

    #[inline]
    fn next_orphan(&mut self) -> &mut Option<LocalId> {
        self.next_orphan = self.next_orphan.or_else(|| self.orphans.1.try_recv().ok());
        &mut self.next_orphan
    }

    /// The next orphan that may be dropped now.
    #[inline]
    fn take_orphan(&mut self) -> Option<LocalId> {
        while let Some(id) = self.next_orphan().take() {
            let is_from_sync_code = self
                .slots
                .get(&id)
                .is_some_and(|slot| slot.is_from_sync_code);
            if !is_from_sync_code {
                return Some(id);
            }
            if !self.postponed.contains(&id) {
                self.postponed.push(id);
            }
        }
        self.postponed.pop_if(|_| Handle::try_current().is_err())
    }

    /// The values that are not on loan. Each comes before those that its `init` used.
    fn newest_first(&self) -> Vec<LocalId> {
        let mut slots = Vec::from_iter(self.slots.iter().filter(|(_, slot)| slot.value.is_some()));
        slots.sort_unstable_by_key(|(_, slot)| slot.position);
        slots.into_iter().rev().map(|(key, _)| *key).collect()
    }
}

struct DropAll;

impl Drop for DropAll {
    fn drop(&mut self) {
        if with_table(|table| !table.slots.is_empty()) == Some(true) {
            dispatch::without_subscriber(drop_all);
        }
    }
}
