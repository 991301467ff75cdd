//! A collector for the `prometheus-client` crate. Needs the feature `prometheus`.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, MetricEncoder, NoLabelSet,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Unit;

use crate::config::State;
use crate::error::{ConfigError, ConfigErrorKind, JoinErrorKind};
use crate::executor::Executor;
use crate::metrics::{Histogram, Metrics, NameMetrics};
use crate::pool::Pool;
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
}

#[derive(Default)]
struct PoolList {
    by_name: HashMap<Arc<str>, RegisteredPool>,
    added: u64,
    /// The length at which the pools that are gone are next removed.
    prune_at: usize,
}

#[derive(Clone)]
struct RegisteredPool {
    /// Pools are exported in the order that they were added.
    position: u64,
    /// Task handles keep the executor alive, so it does not tell whether the pool was dropped.
    clones: Weak<dyn Send + Sync>,
    executor: Weak<Executor>,
}

impl PoolList {
    fn insert(&mut self, pool: &Pool) {
        if self.by_name.len() >= self.prune_at {
            self.by_name
                .retain(|_, registered| registered.executor.strong_count() > 0);
            // Waiting for the list to double spreads the cost of the scan over the additions.
            self.prune_at = 2 * self.by_name.len();
            self.by_name.shrink_to(self.prune_at);
        }
        self.added += 1;
        let name = &pool.executor().name;
        let registered = RegisteredPool {
            position: self.added,
            clones: pool.clones(),
            executor: Arc::downgrade(pool.executor()),
        };
        self.by_name.insert(Arc::clone(name), registered);
    }
}

impl RegisteredPool {
    /// `None` once the pool has been dropped and has terminated.
    fn exported(&self) -> Option<Arc<Executor>> {
        let executor = self.executor.upgrade()?;
        let is_over = self.clones.strong_count() == 0 && executor.state() == State::Terminated;
        (!is_over).then_some(executor)
    }
}

impl PoolCollector {
    /// A collector with no pools.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a pool. It takes the place of any pool of the same name that is shut down.
    ///
    /// # Errors
    ///
    /// If a running pool of the same name has been added, since their series would clash.
    pub fn add(&self, pool: &Pool) -> Result<(), ConfigError> {
        let executor = pool.executor();
        let mut pools = self.pools.lock();
        let same_name = pools.by_name.get(&executor.name);
        let rival = same_name.and_then(|registered| registered.executor.upgrade());
        let clashes = rival
            .as_ref()
            .is_some_and(|rival| rival.state() == State::Running);
        if !clashes {
            pools.insert(pool);
        }
        // `rival` may be the last reference to its pool, whose hooks have destructors of the user's.
        drop(pools);
        if clashes {
            Err(ConfigErrorKind::DuplicateName.in_pool(&executor.name))
        } else {
            Ok(())
        }
    }

    fn exported(&self) -> impl Iterator<Item = Arc<Executor>> {
        let mut pools = Vec::from_iter(self.pools.lock().by_name.values().cloned());
        pools.sort_unstable_by_key(|pool| pool.position);
        pools.into_iter().filter_map(|pool| pool.exported())
    }
}

type Read<T> = fn(&Metrics) -> T;

#[rustfmt::skip]
const GAUGES: [(&str, &str, Read<usize>); 12] = [
    ("threads", "Workers, busy or idle.", Metrics::threads),
    ("core_threads", "The core size.", Metrics::core_threads),
    ("max_threads", "The maximum size.", Metrics::max_threads),
    ("thread_limit", "The workers that the pool allows itself now.", Metrics::thread_limit),
    ("largest_threads", "The most workers at once.", Metrics::largest_threads),
    ("overflow_threads", "Threads beyond the maximum.", Metrics::overflow_threads),
    ("active_threads", "Workers that are running a task.", Metrics::active),
    ("running_cancelled_tasks", "Cancelled tasks still running.", Metrics::running_cancelled),
    ("queued_tasks", "Tasks in the queue.", Metrics::queued),
    ("waiting_for_room", "Callers and tasks waiting for room.", Metrics::waiting_for_room),
    ("scheduled_tasks", "Tasks that are not yet due.", Metrics::scheduled),
    // Their keys come from requests and have no limit, so they are not labels.
    ("tenants", "Tenants that have tasks.", |metrics| metrics.tenants().len()),
];

#[rustfmt::skip]
const TIME_GAUGES: [(&str, &str, Read<Duration>); 2] = [
    ("longest_running_seconds", "The age of the oldest running task.", Metrics::longest_running),
    ("longest_waiting_seconds", "The longest wait that is going on.", Metrics::longest_waiting),
];

#[rustfmt::skip]
const COUNTERS: [(&str, &str, Read<u64>); 4] = [
    ("tasks_submitted", "Tasks offered, including the refused.", Metrics::submitted),
    ("tasks_succeeded", "Tasks that returned a value.", Metrics::succeeded),
    ("tasks_completed", "Task bodies that ended, however they did.", Metrics::completed),
    ("spawn_failures", "Threads that could not start.", Metrics::spawn_failures),
];

type EncodeNamed = fn(&mut MetricEncoder, &str, &NameMetrics) -> fmt::Result;

/// These are families of their own, so that a sum over a family counts no task twice.
#[rustfmt::skip]
const NAMED_COUNTERS: [(&str, &str, EncodeNamed); 3] = [
    ("named_tasks_succeeded", "Tasks that returned a value, by name.", encode_named_succeeded),
    ("named_tasks_failed", "Tasks that gave no value, by name.", encode_named_failed),
    ("named_busy_seconds", "Time that tasks have run for, by name.", encode_named_busy),
];

type ReadHistogram = fn(&Metrics) -> &Histogram;

#[rustfmt::skip]
const HISTOGRAMS: [(&str, &str, ReadHistogram); 3] = [
    ("queue_wait_seconds", "Time from submission to start.", Metrics::queue_wait),
    ("run_time_seconds", "Time that tasks ran for.", Metrics::run_time),
    ("abandoned_wait_seconds", "Waits of tasks that never started.", Metrics::abandoned_wait),
];

/// The exported bounds are the powers of two from 2^12 ns (4 µs) to 2^36 ns (69 s). They are bounds
/// of [`Histogram`] too, so the counts are exact; all of its bounds would be 250 series.
const BOUNDS_NANOS: std::ops::RangeInclusive<u128> = 1 << 12..=1 << 36;

impl Collector for PoolCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let read = |pool: Arc<Executor>| (Arc::clone(&pool.name), pool.metrics());
        let pools: Vec<(Arc<str>, Metrics)> = self.exported().map(read).collect();

        type Sample<'a> = &'a dyn Fn(&mut MetricEncoder, &str, &Metrics) -> fmt::Result;
        let mut family = |name: &str, help: &str, kind: MetricType, sample: Sample| {
            // The encoder appends the unit itself.
            let (name, unit) = match name.strip_suffix("_seconds") {
                Some(name) => (name, Some(&Unit::Seconds)),
                None => (name, None),
            };
            let name = format!("coremax_{name}");
            let mut family = encoder.encode_descriptor(&name, help, unit, kind)?;
            pools
                .iter()
                .try_for_each(|(pool, metrics)| sample(&mut family, pool, metrics))
        };

        for (name, help, read) in GAUGES {
            family(name, help, MetricType::Gauge, &|family, pool, metrics| {
                family
                    .encode_family(&[("pool", pool)])?
                    .encode_gauge(&(read(metrics) as i64))
            })?;
        }
        for (name, help, read) in TIME_GAUGES {
            family(name, help, MetricType::Gauge, &|family, pool, metrics| {
                family
                    .encode_family(&[("pool", pool)])?
                    .encode_gauge(&read(metrics).as_secs_f64())
            })?;
        }
        for (name, help, read) in COUNTERS {
            family(name, help, MetricType::Counter, &|family, pool, metrics| {
                encode_counter(family, &[("pool", pool)], read(metrics))
            })?;
        }
        let help = "Tasks that gave no value, by their first outcome.";
        let failed: Sample = &|family, pool, metrics| {
            JoinErrorKind::ALL.into_iter().try_for_each(|kind| {
                let labels = [("pool", pool), ("kind", label(kind))];
                encode_counter(family, &labels, metrics.failed(kind))
            })
        };
        family("tasks_failed", help, MetricType::Counter, failed)?;
        let help = "Thread time in tasks, including those still running.";
        let busy: Sample = &|family, pool, metrics| {
            encode_counter(family, &[("pool", pool)], metrics.busy_time().as_secs_f64())
        };
        family("busy_seconds", help, MetricType::Counter, busy)?;
        for (name, help, encode) in NAMED_COUNTERS {
            family(name, help, MetricType::Counter, &|family, pool, metrics| {
                let mut names = metrics.by_name().iter();
                names.try_for_each(|tasks| encode(family, pool, tasks))
            })?;
        }
        for (name, help, read) in HISTOGRAMS {
            let sample: Sample = &|family, pool, metrics| {
                encode_histogram(family.encode_family(&[("pool", pool)])?, read(metrics))
            };
            family(name, help, MetricType::Histogram, sample)?;
        }
        Ok(())
    }
}

fn encode_named_succeeded(
    family: &mut MetricEncoder,
    pool: &str,
    tasks: &NameMetrics,
) -> fmt::Result {
    let labels = [("pool", pool), ("task", tasks.name())];
    encode_counter(family, &labels, tasks.succeeded())
}

fn encode_named_failed(family: &mut MetricEncoder, pool: &str, tasks: &NameMetrics) -> fmt::Result {
    JoinErrorKind::ALL.into_iter().try_for_each(|kind| {
        let labels = [
            ("pool", pool),
            ("task", tasks.name()),
            ("kind", label(kind)),
        ];
        encode_counter(family, &labels, tasks.failed(kind))
    })
}

fn encode_named_busy(family: &mut MetricEncoder, pool: &str, tasks: &NameMetrics) -> fmt::Result {
    let labels = [("pool", pool), ("task", tasks.name())];
    encode_counter(family, &labels, tasks.busy_time().as_secs_f64())
}

/// The encoder escapes the labels' values.
fn encode_counter(
    family: &mut MetricEncoder,
    labels: &[(&str, &str)],
    value: impl EncodeCounterValue,
) -> fmt::Result {
    family
        .encode_family(&labels)?
        .encode_counter::<NoLabelSet, _, u64>(&value, None)
}

fn encode_histogram(mut encoder: MetricEncoder, histogram: &Histogram) -> fmt::Result {
    let exported = histogram
        .buckets()
        .filter(|(bound, _)| {
            bound.as_nanos().is_power_of_two() && BOUNDS_NANOS.contains(&bound.as_nanos())
        })
        .map(|(bound, count)| (bound.as_secs_f64(), count))
        .chain([(f64::INFINITY, histogram.count())]);
    // The encoder does the accumulating itself.
    let mut below = 0;
    let buckets: Vec<(f64, u64)> = exported
        .map(|(bound, count)| (bound, count - std::mem::replace(&mut below, count)))
        .collect();
    let sum = histogram.sum().as_secs_f64();
    encoder.encode_histogram::<NoLabelSet>(sum, histogram.count(), &buckets, None)
}

fn label(kind: JoinErrorKind) -> &'static str {
    match kind {
        JoinErrorKind::Panicked => "panicked",
        JoinErrorKind::Cancelled => "cancelled",
        JoinErrorKind::TimedOut => "timed_out",
        JoinErrorKind::Discarded => "discarded",
        JoinErrorKind::Rejected => "rejected",
        JoinErrorKind::Shutdown => "shutdown",
    }
}

impl fmt::Debug for PoolCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.exported().map(|pool| Arc::clone(&pool.name)))
            .finish()
    }
}
