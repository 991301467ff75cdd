//! The blocking worker pool for tokio services.
//!
//! A [`Pool`] has the lifecycle of Java's `ThreadPoolExecutor` behind an async face. Its queue can
//! be bounded, its tasks can be cancelled and timed out, and its shutdown can be awaited.
//!
//! ```
//! use std::time::Duration;
//! use coremax::{Pool, Queue};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let pool = Pool::builder().name("work").max_threads(8).queue(Queue::Bounded(64)).build()?;
//!
//! // Waits for room, and is cancelled if this future is dropped.
//! let sum = pool.run(|| (1..=100).sum::<u32>()).await?;
//! assert_eq!(sum, 5050);
//!
//! pool.shutdown_timeout(Duration::from_secs(5)).await;
//! # Ok(()) }
//! ```
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | make a pool | [`Builder`], [`Pool::fixed`], [`Pool::cached`], [`Pool::single`] |
//! | run a task | [`Pool::run`], [`Pool::try_run`], [`Pool::submit`], [`Pool::reserve`] |
//! | give it a deadline | [`Pool::task`], [`cancellable`], [`CancelToken`] |
//! | run many | [`Pool::invoke_all`], [`Pool::invoke_any`], [`TaskSet`] |
//! | run it later | [`Pool::schedule`], [`Pool::schedule_at_fixed_rate`] |
//! | keep a connection per worker | [`WorkerLocal`] |
//! | watch and stop the pool | [`Pool::metrics`], [`Pool::shutdown_timeout`] |
//!
//! # Features
//!
//! None is on by default.
//!
//! - `rayon`: `Pool::work_stealing`, a pool whose tasks can fork and join.
//! - `tower`: `tower::BlockingService`, a service with real backpressure.
//! - `prometheus`: `prometheus::PoolCollector`, for the `prometheus-client` crate.

#![warn(unreachable_pub)]

// Each group uses only the groups above it.

mod config;
mod key;
mod settings;
mod util;

mod error;
mod metrics;

mod local;
mod task;

mod scheduler;

mod executor;

mod pool;

mod batch;
mod global;
mod lease;
mod limit_latch;
mod periodic;
mod stream;

mod integrations;

#[cfg(test)]
extern crate self as coremax;
#[cfg(test)]
mod tests;

pub use batch::{Failure, InvokeAll, InvokeAny, InvokeAnyError, InvokeAnyErrorKind, TaskSet};
pub use config::{Growth, MAX_THREADS, Order, Queue, RejectionPolicy, State, TenantLimits};
pub use error::{ConfigError, JoinError, JoinErrorKind, RejectReason, Rejected, TrySubmitError};
pub use global::{global, set_global, spawn_blocking};
pub use key::Key;
pub use lease::Lease;
pub use limit_latch::{LatchPermit, LimitLatch};
pub use metrics::{Histogram, Metrics, NameMetrics, TaskInfo, TenantMetrics, WorkerInfo};
pub use periodic::{Periodic, Tick};
pub use settings::Settings;
pub use stream::{Sender, TaskStream};

pub use pool::{
    Builder, Permit, Pool, Reserve, Run, ShutdownReport, ShutdownTimeout, TaskBuilder, Termination,
    TerminationTimeout,
};

pub use task::{
    CancelHandle, CancelOnDrop, CancelOutcome, CancelToken, Cancellable, Cancelled, JoinHandle,
    OnCancel, Task, TaskOptions, Unstarted, cancellable,
};
pub use util::TaskId;

#[cfg(feature = "prometheus")]
pub use integrations::prometheus;
#[cfg(feature = "tower")]
pub use integrations::tower;
pub use local::WorkerLocal;

#[cfg(any(doc, doctest))]
pub mod manual;
