//! The public API, a module per behaviour. A name that starts `p1_` holds promise P1, and so on.

#[path = "../support/mod.rs"]
mod support;

mod auto;
mod backpressure;
mod batcher;
mod blocking_io;
mod budget;
mod cancellation;
mod chains;
mod config;
mod connections;
mod context;
mod deadlocks;
mod drain;
mod dump;
mod enqueue;
mod exit;
#[cfg(feature = "rayon")]
mod fork_join;
mod handles;
mod idle;
mod inline_join;
mod invoke;
mod leases;
mod limit_latch;
mod metrics;
mod outages;
mod overload;
mod panics;
mod paused_clock;
mod priority;
#[cfg(feature = "prometheus")]
mod prometheus;
mod reconfigure;
mod rejection;
mod runtimes;
mod scheduling;
mod serial;
mod shutdown;
mod shutdown_report;
mod slow_tasks;
mod slow_user_code;
mod spawn_failure;
mod stopped;
mod streams;
mod task_set;
mod tenants;
mod timeouts;
#[cfg(feature = "tower")]
mod tower;
mod traces;
mod types;
mod usage;
mod views;
mod wake_batches;
mod worker_local;
mod workers;
