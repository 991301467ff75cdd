//! How a thread waits for another, and how it is woken.
//!
//! Parking a thread and waking it again costs more than a short task does. [`spin`] avoids the
//! parking, and [`wake_batch`] wakes several callers for the price of one.

mod channel;
mod spin;
mod wake_batch;

pub(crate) use self::channel::Channel;
pub(crate) use self::spin::{Backoff, PoolLoad, Search, Spinner};
pub(crate) use self::wake_batch::WakeBatch;
