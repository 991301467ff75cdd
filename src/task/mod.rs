//! Tasks and their handles, and a replacement for `tokio::task::spawn_blocking`.
//!
//! Replace `tokio::task::` with `coremax::task::` in front of [`spawn_blocking`], and of the
//! [`JoinHandle`], [`AbortHandle`] and [`JoinError`] that come from it.

// The private files follow one task from its closure to its handle. They know its pool only as a
// `TaskHost`.

mod cell;
mod context;
mod handle;
mod header;
mod host;
mod join;
mod options;
mod raw;
mod state;
mod token;
mod trace;
pub(crate) mod unstarted;
mod work;

pub(crate) use cell::{NewTask, new_boxed_task, new_task};
pub(crate) use context::{ContextConfig, Nesting, Scope, TaskContext, runtime_locals_are_gone};
pub(crate) use handle::wait_until_stopped;
pub use handle::{CancelHandle, CancelOnDrop, JoinHandle};
pub(crate) use header::{Header, OnShutdown, TaskKind};
pub(crate) use host::{PoolShard, TaskHost};
pub(crate) use join::{Cancel, JoinState, Joinable, StopSignal, Wakers};
pub(crate) use options::JobListener;
pub use options::TaskOptions;
pub use raw::CancelOutcome;
pub(crate) use raw::{Cleanup, FinishedTask, RunEnv, TaskHook, TaskRef};
pub(crate) use state::Flag;
pub use token::{CancelToken, Cancelled, OnCancel};
pub(crate) use unstarted::Unstarted;
pub use work::{Cancellable, Task, cancellable};

pub use crate::error::JoinError;
pub use crate::periodic::{Periodic, Tick};
pub use crate::pool::{Permit, Reserve, Run, TaskBuilder};
pub use crate::runtime_pool::{pool, spawn_blocking};
pub use crate::util::TaskId;

/// [`CancelHandle`], under tokio's name.
pub type AbortHandle = CancelHandle;
