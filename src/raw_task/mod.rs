//! One task, from its closure to its handle. It knows its pool only as a [`TaskHost`].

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
mod unstarted;
mod work;

pub(crate) use cell::{NewTask, new_boxed_task, new_task};
pub(crate) use context::{ContextConfig, Nesting, Scope, TaskContext, runtime_locals_are_gone};
pub(crate) use handle::wait_until_stopped;
pub use handle::{CancelHandle, CancelOnDrop, JoinHandle};
pub(crate) use header::{Header, OnShutdown, TaskKind};
pub(crate) use host::{PoolShard, TaskHost, Watch};
pub(crate) use join::{Cancel, JoinState, Joinable, StopSignal, Wakers};
pub(crate) use options::JobListener;
pub use options::TaskOptions;
pub use raw::CancelOutcome;
pub(crate) use raw::{Cleanup, FinishedTask, RunEnv, RunRecord, TaskHook, TaskRef};
pub(crate) use state::Flag;
pub use token::{CancelToken, Cancelled, OnCancel};
pub use unstarted::Unstarted;
pub use work::{Cancellable, Task, cancellable};
