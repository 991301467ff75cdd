//! Each thread's `WorkerLocal` values, whatever their types, and how other threads get them dropped.

mod owner;
mod table;

pub(crate) use self::owner::{Clearing, Owner};
pub(crate) use self::table::{
    discard, drop_all, drop_orphans, give_back, has_loans, has_orphans, lend, remove,
};
