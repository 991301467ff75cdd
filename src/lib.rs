//! The blocking worker pool for tokio services.
//!
//! Most programs need only these calls:
//!
//! - [`task::spawn_blocking`] replaces tokio's function, and needs no set-up.
//! - [`Pool::run`] runs a task on a pool of your own, and waits if that pool is full.
//! - [`Pool::try_run`] is refused instead, so that a service can shed load.
//! - [`Pool::enqueue`] runs a task even if its caller is dropped.
//!
//! ```
//! use std::time::Duration;
//! use coremax::{Pool, Queue};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! assert_eq!(coremax::task::spawn_blocking(|| 6 * 7).await?, 42);
//!
//! let pool = Pool::builder().name("work").max_threads(8).queue(Queue::Bounded(64)).build()?;
//! // Dropping either future cancels its task.
//! let sum = pool.run(|| (1..=100).sum::<u32>()).await?;
//! assert_eq!(pool.try_run(move || sum * 2).await?, 10_100);
//!
//! pool.shutdown_timeout(Duration::from_secs(5)).await;
//! # Ok(()) }
//! ```
//!
//! The [`manual`] has a page for each topic; start with [concepts](manual::concepts).
//!
//! # Where to look
//!
//! | To | Use | Read |
//! |---|---|---|
//! | make a pool | [`Pool::auto`], [`Pool::compute`], [`Builder`] | [sizing](manual::sizing) |
//! | give a task a deadline | [`Pool::task`], [`cancellable`] | [cancellation](manual::cancellation) |
//! | keep a connection per worker | [`WorkerLocal`], [`Pool::lease`] | [databases](manual::database) |
//! | do many small calls as one | [`Pool::batcher`] | [batching](manual::batching) |
//! | read an upload in blocking code | [`CancelToken::blocking_io`] | [uploads and downloads](manual::blocking_io) |
//! | be fair to tenants, or keep an order | [`Pool::with`], [`TaskOptions`] | [sharing](manual::sharing) |
//! | run a task later | [`Pool::schedule`], [`Pool::schedule_at_fixed_rate`] | [scheduling](manual::scheduling) |
//! | watch and change a pool | [`Pool::metrics`], [`Pool::reconfigure`] | [operating](manual::operating) |
//! | see why it is stuck | [`Pool::dump`], [`Pool::all`] | [operating](manual::operating#when-a-pool-is-stuck) |
//! | stop it | [`Pool::shutdown_timeout`] | [shutdown](manual::shutdown) |
//!
//! # Features
//!
//! None is on by default.
//!
//! - `rayon`: `Pool::work_stealing`, a pool whose tasks can fork and join.
//! - `tower`: `tower::BlockingService`, a service with real backpressure.
//! - `prometheus`: `prometheus::PoolCollector`, for the `prometheus-client` crate.
//! - `r2d2`: `WorkerLocal::managed`, for any database driver that has an r2d2 manager.
//! - `serde`: reading and writing [`Settings`], and writing a [`Dump`].

#![warn(unreachable_pub, clippy::missing_errors_doc)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each group uses only the groups above it. The one exception is `worker_local::storage`, in which the
// executor's threads drop their values.

mod util;

mod error;

mod config;

mod metrics;

mod raw_task;

mod scheduler;

mod executor;

mod channel;
mod pool;

mod invoke;
mod limit_latch;
mod periodic;

mod batcher;
mod blocking_io;
mod stream;
pub mod task;
mod worker_local;

mod integrations;

#[cfg(test)]
extern crate self as coremax;
#[cfg(test)]
mod tests;

pub use batcher::{BatchError, Batcher, BatcherBuilder};
pub use blocking_io::BlockingIo;
pub use config::{
    Growth, Key, MAX_THREADS, Order, Queue, RejectionPolicy, Settings, State, TenantLimits,
    ThreadPriority,
};
pub use error::{ConfigError, JoinError, JoinErrorKind, RejectReason, Rejected, TrySubmitError};
pub use executor::ShutdownReport;
pub use invoke::{Failure, InvokeAll, InvokeAny, InvokeAnyError, InvokeAnyErrorKind, TaskSet};
pub use limit_latch::{LatchPermit, LimitLatch};
pub use metrics::{
    Dump, Histogram, Metrics, NameMetrics, RunningTask, TaskInfo, TenantMetrics, WaitingFor,
    WaitingTasks, WorkerInfo,
};
pub use periodic::{Periodic, Tick};
pub use pool::{
    Builder, Permit, Pool, Reserve, Run, ShutdownTimeout, TaskBuilder, Termination,
    TerminationTimeout,
};
pub use raw_task::{
    CancelHandle, CancelOnDrop, CancelOutcome, CancelToken, Cancellable, Cancelled, JoinHandle,
    OnCancel, Task, TaskOptions, Unstarted, cancellable,
};
pub use stream::{Sender, TaskStream};
pub use util::TaskId;
pub use worker_local::{Lease, WorkerLocal, WorkerLocalBuilder};

#[cfg(feature = "prometheus")]
pub use integrations::prometheus;
#[cfg(feature = "tower")]
pub use integrations::tower;

#[cfg(any(doc, doctest))]
pub mod manual;
