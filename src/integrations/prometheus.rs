//! A collector for the `prometheus-client` crate. Needs the feature `prometheus`.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use indexmap::IndexMap;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Unit;

use self::Source::*;
use crate::config::State;
use crate::error::{ConfigError, JoinErrorKind};
use crate::executor::Executor;
use crate::metrics::{Histogram, Metrics};
use crate::pool::{Pool, all_executors};
use crate::util::sync::Mutex;

/// Reads the [`Metrics`] of some pools at each scrape, and labels them with `pool="<name>"`.
///
/// Task names are the label `task`, within the cap of [`Metrics::by_name`]. Tenants' keys are not
/// exported. The [manual](crate::manual::operating) lists the series.
///
/// It does not keep a pool alive: one that has been dropped and has terminated is left out. Clones
/// share the list of pools, so more can be added after registration. Register one per registry.
///
/// ```
/// use coremax::{Pool, prometheus::PoolCollector};
/// use prometheus_client::{encoding::text::encode, registry::Registry};
///
/// let pool = Pool::builder().name("db").max_threads(4).build()?;
/// let collector = PoolCollector::new();
/// collector.add(&pool)?;
/// let mut registry = Registry::default();
/// registry.register_collector(Box::new(collector));
///
/// let mut page = String::new();
/// encode(&mut page, &registry)?;
/// assert!(page.contains("coremax_max_threads{pool=\"db\"} 4\n"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct PoolCollector {
    pools: Arc<Mutex<PoolList>>,
    exports_all: bool,
}

impl fmt::Debug for PoolCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(
            self.exported()
                .into_iter()
                .map(|(_, pool)| Arc::clone(&pool.name)),
        );
        f.debug_struct("PoolCollector")
            .field("pools", &names)
            .finish()
    }
}

#[derive(Default)]
struct PoolList {
    /// The pools by their names, in the order that they were added.
    by_name: IndexMap<Arc<str>, RegisteredPool>,
    /// The length at which the pools that are gone are next removed.
    prune_at: usize,
}

#[derive(Clone)]
struct RegisteredPool {
    /// Task handles keep the executor alive, so it does not tell whether the pool was dropped.
    clones: Weak<dyn Send + Sync>,
    executor: Weak<Executor>,
}

impl PoolList {
    fn insert(&mut self, pool: &Pool) {
        if self.by_name.len() >= self.prune_at {
            self.by_name
                .retain(|_, pool| pool.executor.strong_count() > 0);
            // Waiting for the list to double spreads the cost of the scan over the additions.
            self.prune_at = 2 * self.by_name.len();
            self.by_name.shrink_to(self.prune_at);
        }
        let clones = pool.downgrade();
        let executor = Arc::downgrade(pool.executor());
        let name = Arc::clone(&pool.executor().name);
        self.by_name.shift_remove(&name);
        self.by_name
            .insert(name, RegisteredPool { clones, executor });
    }
}

impl PoolCollector {
    /// A collector with no pools.
    pub fn new() -> Self {
        Self::default()
    }

    /// A collector of [all the process's pools](Pool::all), also those that are built later.
    ///
    /// Several pools may have one name, as the `task::pool()` of each runtime does. So each series also
    /// has the label `pool_id`, a small number that no other pool has for as long as this one lives.
    ///
    /// ```
    /// use coremax::{Pool, prometheus::PoolCollector};
    /// use prometheus_client::{encoding::text::encode, registry::Registry};
    ///
    /// let mut registry = Registry::default();
    /// registry.register_collector(Box::new(PoolCollector::all()));
    /// let pool = Pool::builder().name("db").max_threads(4).build()?;
    ///
    /// let mut page = String::new();
    /// encode(&mut page, &registry)?;
    /// assert!(page.contains("coremax_max_threads{pool=\"db\",pool_id="));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn all() -> Self {
        PoolCollector {
            exports_all: true,
            ..Self::default()
        }
    }

    /// Adds a pool. It takes the place of any pool of the same name that is shut down. A collector of
    /// [`all`](Self::all) has it already.
    ///
    /// # Errors
    ///
    /// If a running pool of the same name has been added, since their series would clash.
    pub fn add(&self, pool: &Pool) -> Result<(), ConfigError> {
        if self.exports_all {
            return Ok(());
        }
        let executor = pool.executor();
        // This may become the last reference to its pool, whose hooks have destructors of the
        // user's. So it is declared first, and dropped after the unlock.
        #[allow(clippy::needless_late_init, reason = "the order of the drops matters")]
        let rival;
        let mut pools = self.pools.lock();
        rival = (pools.by_name.get(&executor.name)).and_then(|rival| rival.executor.upgrade());
        if rival.as_deref().map(Executor::state) == Some(State::Running) {
            let message = "the collector already has a pool of this name; \
                           give each pool its own with Builder::name";
            return Err(ConfigError::new(&executor.name, message));
        }
        pools.insert(pool);
        Ok(())
    }

    /// The pools, each with its `pool_id` if it has that label.
    fn exported(&self) -> Vec<(Option<String>, Arc<Executor>)> {
        if self.exports_all {
            let with_id = |(id, pool): (usize, _)| (Some(id.to_string()), pool);
            return all_executors().into_iter().map(with_id).collect();
        }
        let pools = Vec::from_iter(self.pools.lock().by_name.values().cloned());
        let unless_gone = |pool: RegisteredPool| {
            let is_dropped = pool.clones.strong_count() == 0;
            let executor = pool.executor.upgrade()?;
            (!is_dropped || executor.state() != State::Terminated).then_some((None, executor))
        };
        pools.into_iter().filter_map(unless_gone).collect()
    }
}

/// How the series of a family are read from a pool's metrics.
#[derive(Clone, Copy)]
enum Source {
    Count(fn(&Metrics) -> usize),
    Age(fn(&Metrics) -> Duration),
    Total(fn(&Metrics) -> u64),
    Failed,
    BusyTime,
    NamedSucceeded,
    NamedFailed,
    NamedBusyTime,
    Times(fn(&Metrics) -> &Histogram),
}

#[rustfmt::skip]
const FAMILIES: [(&str, &str, Source); 27] = [
    ("threads", "Workers, busy or idle.", Count(Metrics::threads)),
    ("core_threads", "The core size.", Count(Metrics::core_threads)),
    ("max_threads", "The maximum size.", Count(Metrics::max_threads)),
    ("thread_limit", "The workers that the pool allows itself now.", Count(Metrics::thread_limit)),
    ("largest_threads", "The most workers at once.", Count(Metrics::largest_threads)),
    ("overflow_threads", "Threads beyond the maximum.", Count(Metrics::overflow_threads)),
    ("active_threads", "Workers that are running a task.", Count(Metrics::active)),
    ("running_cancelled_tasks", "Cancelled tasks still running.", Count(Metrics::running_cancelled)),
    ("queued_tasks", "Tasks in the queue.", Count(Metrics::queued)),
    ("waiting_for_room", "Callers and tasks waiting for room.", Count(Metrics::waiting_for_room)),
    ("scheduled_tasks", "Tasks that are not yet due.", Count(Metrics::scheduled)),
    // Tenants' keys come from requests and have no limit, so they are not labels.
    ("tenants", "Tenants that have tasks.", Count(|metrics| metrics.tenants().len())),
    ("longest_running_seconds", "The age of the oldest running task.", Age(Metrics::longest_running)),
    ("longest_waiting_seconds", "The longest wait that is going on.", Age(Metrics::longest_waiting)),
    ("tasks_submitted", "Tasks offered, including the refused.", Total(Metrics::submitted)),
    ("tasks_succeeded", "Tasks that returned a value.", Total(Metrics::succeeded)),
    ("tasks_completed", "Task bodies that ended, however they did.", Total(Metrics::completed)),
    ("tasks_panicked_after_cancel", "Panics of tasks that had been cancelled.", Total(Metrics::panicked_after_cancel)),
    ("spawn_failures", "Threads that could not start.", Total(Metrics::spawn_failures)),
    ("tasks_failed", "Tasks that gave no value, by their first outcome.", Failed),
    ("busy_seconds", "Thread time in tasks, including those still running.", BusyTime),
    // These are families of their own, so that a sum over a family counts no task twice.
    ("named_tasks_succeeded", "Tasks that returned a value, by name.", NamedSucceeded),
    ("named_tasks_failed", "Tasks that gave no value, by name.", NamedFailed),
    ("named_busy_seconds", "Time that tasks have run for, by name.", NamedBusyTime),
    ("queue_wait_seconds", "Time from submission to start.", Times(Metrics::queue_wait)),
    ("run_time_seconds", "Time that tasks ran for.", Times(Metrics::run_time)),
    ("abandoned_wait_seconds", "Waits of tasks that never started.", Times(Metrics::abandoned_wait)),
];

/// The exported bounds are the powers of two from 2^12 ns (4 µs) to 2^36 ns (69 s). They are bounds
/// of [`Histogram`] too, so the counts are exact; all of its bounds would be 250 series.
const BOUNDS_NANOS: std::ops::RangeInclusive<u128> = 1 << 12..=1 << 36;

impl Collector for PoolCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let exported = self.exported();
        let mut pools = Vec::new();
        for (id, pool) in &exported {
            let mut labels = vec![("pool", &*pool.name)];
            labels.extend(id.as_deref().map(|id| ("pool_id", id)));
            pools.push((labels, pool.metrics()));
        }

        for (name, help, source) in FAMILIES {
            // The encoder appends the unit itself.
            let unit = name.ends_with("_seconds").then_some(&Unit::Seconds);
            let name = format!("coremax_{}", name.trim_end_matches("_seconds"));
            let kind = match source {
                Count(_) | Age(_) => MetricType::Gauge,
                Times(_) => MetricType::Histogram,
                _ => MetricType::Counter,
            };
            let mut family = encoder.encode_descriptor(&name, help, unit, kind)?;
            for (labels, metrics) in &pools {
                source.encode(&mut family, labels, metrics)?;
            }
        }
        Ok(())
    }
}

type Label<'a> = (&'a str, &'a str);

impl Source {
    /// The encoder escapes the labels' values.
    fn encode(self, out: &mut MetricEncoder, pool: &[Label], metrics: &Metrics) -> fmt::Result {
        let mut put = |labels: &[Label], value: &dyn EncodeMetric| {
            value.encode(out.encode_family(&[pool, labels].concat())?)
        };
        let count = ConstCounter::<u64>::new;
        let seconds = |time: Duration| ConstCounter::new(time.as_secs_f64());
        let mut names = metrics.by_name().iter().map(|of| (("task", of.name()), of));
        let kinds = JoinErrorKind::ALL.map(|kind| (kind.to_string(), kind));
        let mut kinds = kinds.iter().map(|(word, kind)| (("kind", &**word), *kind));
        match self {
            Count(read) => put(&[], &ConstGauge::new(read(metrics) as i64)),
            Age(read) => put(&[], &ConstGauge::new(read(metrics).as_secs_f64())),
            Total(read) => put(&[], &count(read(metrics))),
            Failed => {
                kinds.try_for_each(|(label, kind)| put(&[label], &count(metrics.failed(kind))))
            }
            BusyTime => put(&[], &seconds(metrics.busy_time())),
            NamedSucceeded => names.try_for_each(|(name, of)| put(&[name], &count(of.succeeded()))),
            NamedFailed => names.try_for_each(|(name, of)| {
                kinds
                    .clone()
                    .try_for_each(|(label, kind)| put(&[name, label], &count(of.failed(kind))))
            }),
            NamedBusyTime => {
                names.try_for_each(|(name, of)| put(&[name], &seconds(of.busy_time())))
            }
            Times(read) => encode_histogram(out.encode_family(&pool)?, read(metrics)),
        }
    }
}

fn encode_histogram(mut encoder: MetricEncoder, histogram: &Histogram) -> fmt::Result {
    let is_exported = |nanos: u128| nanos.is_power_of_two() && BOUNDS_NANOS.contains(&nanos);
    // The encoder does the accumulating itself.
    let mut buckets = Vec::new();
    let mut below = 0;
    for (bound, count) in histogram.buckets() {
        if is_exported(bound.as_nanos()) {
            buckets.push((bound.as_secs_f64(), count - below));
            below = count;
        }
    }
    buckets.push((f64::INFINITY, histogram.count() - below));
    let sum = histogram.sum().as_secs_f64();
    encoder.encode_histogram::<NoLabelSet>(sum, histogram.count(), &buckets, None)
}
