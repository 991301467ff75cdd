//! Keys and tenants that are seen once leave no memory behind.
//!
//! This is a program of its own, because it counts the allocations of the whole process.

mod support;

use std::alloc::System;
use std::ops::Range;

use coremax::Pool;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use support::{join, occupy};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Half of them are tenants, and half are serial keys.
const KEYS: u64 = 1_000_000;
/// How many tasks are queued at once.
const BATCH: u64 = 500;
/// Room for tables that keep their capacity. It is a quarter of a byte for each key.
const SLACK: usize = 250_000;

fn bytes_in_use() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

/// Queues a task for each number, with that as its tenant and its key, and waits for them all.
fn see_once(pool: &Pool, numbers: Range<u64>) {
    let gate = occupy(pool, 1);
    numbers.for_each(|n| pool.task(|| ()).tenant(n).serial(n).execute().unwrap());
    gate.open();
    futures::executor::block_on(pool.idle());
    join(pool.submit(|| ())).unwrap();
}

#[test]
fn a_million_keys_leave_memory_flat() {
    let pool = Pool::single();
    let mut batches = (0..KEYS / 2 / BATCH).map(|n| n * BATCH..(n + 1) * BATCH);
    see_once(&pool, batches.next().unwrap());
    let before = bytes_in_use();
    batches.for_each(|batch| see_once(&pool, batch));
    let growth = bytes_in_use().saturating_sub(before);
    assert!(growth < SLACK, "{growth} bytes more");

    // The tables shrink again after a burst, too.
    see_once(&pool, 0..50 * BATCH);
    let growth = bytes_in_use().saturating_sub(before);
    assert!(growth < SLACK, "{growth} bytes more after a burst");
}
