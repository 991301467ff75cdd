//! Tests that use a global subscriber, or could abort. Each runs in a process of its own.

#[path = "../support/mod.rs"]
mod support;

mod all_pools;
mod dispatchers;
mod exit;
mod large_tasks;
#[cfg(target_os = "linux")]
mod priority;
mod span_chains;
mod worker_local;

use std::env;
use std::ffi::OsStr;
use std::process::Command;

const CHILD: &str = "COREMAX_ISOLATED_CHILD";

/// Runs the calling test in a new process.
fn alone(test: impl FnOnce()) {
    if is_child() { test() } else { run_child(&[]) }
}

fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs the calling test again in a new process, which must pass and print no panic.
fn run_child(variables: &[(&str, &OsStr)]) {
    // The harness names each test's thread after the test.
    let name = support::thread_name();
    let child = Command::new(env::current_exe().unwrap())
        .args([&name, "--exact", "--nocapture"])
        .env(CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let report = [child.stdout, child.stderr].concat();
    let report = String::from_utf8_lossy(&report);
    assert!(
        child.status.success() && report.contains("1 passed") && !report.contains("panicked"),
        "{}\n{report}",
        child.status
    );
}

/// Installs the stock `fmt` subscriber as the global one, and as the only one that tracing knows.
fn global_logs() -> support::Logs {
    let logs = support::Logs::default();
    let writer = logs.clone();
    let subscriber = tracing_subscriber::fmt().without_time();
    let subscriber = subscriber.with_writer(move || writer.clone()).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    logs
}
