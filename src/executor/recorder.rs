//! The counts that belong to no worker, and the snapshot that puts all the metrics together.

use std::sync::Arc;

use super::lock::SchedulerLock;
use super::worker::WorkerRegistry;
use crate::config::{Cpus, KeyMap};
use crate::error::JoinErrorKind;
use crate::metrics::{Counters, Histogram, Metrics, NameTable, TenantMetrics};
use crate::raw_task::Header;
use crate::util::Timestamp;
use crate::util::sync::Mutex;

pub(crate) struct Recorder {
    /// One for each [`PoolShard`](crate::raw_task::PoolShard). Their number is a power of two.
    pub(crate) counters: Box<[Arc<Counters>]>,
    pub(crate) names: Arc<NameTable>,
    abandoned_wait: Mutex<Histogram>,
}

impl Recorder {
    pub(crate) fn new(Cpus(cpus): Cpus) -> Recorder {
        // Twice the CPUs, so that a runtime's threads seldom share one.
        let shards = (2 * cpus).next_power_of_two();
        Recorder {
            counters: (0..shards).map(|_| Arc::default()).collect(),
            names: Arc::default(),
            abandoned_wait: Mutex::default(),
        }
    }

    /// Records how long a task had waited when it ended unstarted. One that was refused on arrival,
    /// or was not yet due, has not waited.
    pub(crate) fn record_abandoned(&self, task: &Header, kind: JoinErrorKind, now: Timestamp) {
        let was_accepted = task.stored_seq().is_some()
            || matches!(kind, JoinErrorKind::Cancelled | JoinErrorKind::TimedOut);
        if was_accepted && task.ready_at() <= now {
            let waited = now.nanos_since(task.ready_at());
            self.abandoned_wait.lock().record(waited);
        }
    }

    /// How many tasks have panicked so far.
    pub(crate) fn panics(&self, workers: &WorkerRegistry) -> u64 {
        let mut outcomes = workers.outcomes();
        for counters in &self.counters {
            outcomes.add(counters);
        }
        outcomes.panics()
    }

    pub(crate) fn snapshot(
        &self,
        lock: &SchedulerLock,
        workers: &WorkerRegistry,
        now: Timestamp,
    ) -> Metrics {
        // The names are read before the workers, so that a task that ends meanwhile counts once.
        let mut metrics = workers.snapshot(now, self.names.snapshot());
        for name in &mut metrics.by_name {
            let entry = self.names.entry(name.index);
            entry.reported_busy_time.raise(&mut name.busy_time);
        }
        for counters in &self.counters {
            metrics.outcomes.add(counters);
        }
        // The submissions are read after the outcomes, so that the outcomes never outnumber them.
        metrics.submitted = self.counters.iter().map(|shard| shard.submitted()).sum();
        metrics.abandoned_wait = self.abandoned_wait.lock().clone();
        read_gauges(lock, now, &mut metrics);
        metrics
    }
}

/// Reads the gauges. With many tenants or keys it takes the lock several times, so that tasks go on.
fn read_gauges(lock: &SchedulerLock, now: Timestamp, metrics: &mut Metrics) {
    let mut survey = lock.read(|scheduler| {
        scheduler.write_gauges(now, metrics);
        scheduler.survey(usize::MAX)
    });
    let mut tenants = KeyMap::default();
    loop {
        metrics.longest_waiting = metrics.longest_waiting.max(now.since(survey.oldest));
        let with_key = |tenant: TenantMetrics| (tenant.key.clone(), tenant);
        tenants.extend(survey.tenants.into_iter().map(with_key));
        if survey.rest == 0 {
            break;
        }
        survey = lock.read(|scheduler| scheduler.survey(survey.rest));
    }
    metrics.tenants = tenants.into_values().rev().collect();
}
