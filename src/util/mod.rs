//! Small parts that know nothing of a pool.

mod clock;
mod coop;
pub(crate) mod dispatch;
mod mark;
mod seq_queue;
mod sorted;
pub(crate) mod stack;
pub(crate) mod sync;
mod task_id;
pub(crate) mod unwind;
mod wait_group;

pub(crate) use clock::{AtomicTimestamp, Clock, Timestamp, nanos};
pub(crate) use coop::{budgeted, poll_again_soon};
pub(crate) use mark::mark;
pub(crate) use seq_queue::{Seq, SeqQueue};
pub(crate) use sorted::{DeadlineQueue, Sorted, merge};
pub use task_id::TaskId;
pub(crate) use unwind::PanicPayload;
pub(crate) use wait_group::{Hold, WaitGroup};
