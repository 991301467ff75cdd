//! What a pool shows of itself: its metrics, its events and its slow tasks.

mod events;
mod recorder;
mod registry;
mod watchdog;

pub(crate) use self::events::Events;
pub(crate) use self::recorder::Recorder;
pub(crate) use self::registry::{WorkerRegistry, WorkerSlot};
pub(crate) use self::watchdog::{SlowTaskHook, Watchdog};
