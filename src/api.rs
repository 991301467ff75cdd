//! The public modules that only group items. None has the name of a well-known crate, such as `config`
//! or `metrics`, which `use coremax::*` would hide.

/// Connections, transactions and streams of rows, around [`WorkerLocal`](crate::WorkerLocal).
pub mod database {
    pub use crate::stream::{Sender, TaskStream};
    pub use crate::worker_local::{Lease, WorkerLocalBuilder};
}

/// Why a pool was not built or a task was refused, and the kinds of [`JoinError`](crate::JoinError).
pub mod errors {
    pub use crate::error::{ConfigError, JoinErrorKind, RejectReason, Rejected, TrySubmitError};
}

/// What [`Pool::metrics`](crate::Pool::metrics) and the hooks show.
pub mod monitor {
    pub use crate::metrics::{
        Histogram, Metrics, NameMetrics, TaskInfo, TenantMetrics, WorkerInfo,
    };
}

/// The values that a [`Builder`](crate::Builder) takes, and settings that can come from a file.
pub mod options {
    pub use crate::config::{
        Growth, MAX_THREADS, Order, Queue, RejectionPolicy, TenantLimits, ThreadPriority,
    };
    pub use crate::{key::Key, settings::Settings};
}

/// A pool's shutdown, the global pool, and a limit on connections.
pub mod pools {
    pub use crate::global::{global, set_global, spawn_blocking};
    pub use crate::limit_latch::{LatchPermit, LimitLatch};
    pub use crate::pool::{ShutdownTimeout, Termination, TerminationTimeout};
    pub use crate::task::unstarted::Unstarted;
    pub use crate::{config::State, executor::ShutdownReport};
}
