//! Metrics for each task name.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Duration;

use super::counters::{Counters, Outcomes};
use crate::error::JoinErrorKind;
use crate::util::sync::Mutex;

/// Names may be built from requests, so there must be a limit to the memory and to the number of
/// exported series.
const MAX_NAMES: usize = 256;

/// The entry that all later names share.
const OTHER: &str = "(other)";

/// The tasks of one name in a [`Metrics`](crate::Metrics) snapshot.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// pool.task(|| ()).name("export").run().await?;
/// assert_eq!(pool.metrics().by_name()[0].succeeded(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct NameMetrics {
    name: String,
    outcomes: Outcomes,
    pub(crate) busy_time: Duration,
    pub(crate) index: NameIndex,
}

impl NameMetrics {
    /// The name, or `(other)` for the entry that the names after the first 256 share.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// See [`Metrics::succeeded`](crate::Metrics::succeeded).
    pub fn succeeded(&self) -> u64 {
        self.outcomes.succeeded
    }

    /// See [`Metrics::failed`](crate::Metrics::failed).
    pub fn failed(&self, kind: JoinErrorKind) -> u64 {
        self.outcomes.failed[kind as usize]
    }

    /// The time that these tasks have run for, those still running included.
    pub fn busy_time(&self) -> Duration {
        self.busy_time
    }
}

/// Counts from 1, so that a task's header can use 0 for none.
pub(crate) type NameIndex = NonZero<u16>;

/// A name is looked up once, when its task is submitted. After that, counting takes no lookup.
pub(crate) struct NameTable {
    indexes: RwLock<HashMap<Box<str>, NameIndex>>,
    entries: [OnceLock<Box<NameEntry>>; MAX_NAMES + 1],
}

#[derive(Default)]
pub(crate) struct NameEntry {
    name: Box<str>,
    pub(crate) counters: Counters,
    pub(crate) busy_time: Mutex<Duration>,
    pub(crate) reported_busy_time: HighWater,
}

impl Default for NameTable {
    fn default() -> Self {
        NameTable {
            indexes: RwLock::default(),
            entries: [const { OnceLock::new() }; MAX_NAMES + 1],
        }
    }
}

impl NameTable {
    pub(crate) fn index_of(&self, name: &str) -> NameIndex {
        let indexes = self.indexes.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = indexes.get(name) {
            return *index;
        }
        let is_full = indexes.len() == MAX_NAMES;
        drop(indexes);
        if !is_full && name != OTHER {
            let mut indexes = self.indexes.write().unwrap_or_else(PoisonError::into_inner);
            let used = indexes.len();
            if used < MAX_NAMES || indexes.contains_key(name) {
                return *indexes
                    .entry(name.into())
                    .or_insert_with(|| self.init(used, name));
            }
        }
        self.init(MAX_NAMES, OTHER)
    }

    pub(crate) fn entry(&self, index: NameIndex) -> &NameEntry {
        self.entries[usize::from(index.get()) - 1]
            .get()
            .expect("`index_of` has made it")
    }

    /// The metrics of each name. Their busy times leave out the tasks that are still running.
    pub(crate) fn snapshot(&self) -> Vec<NameMetrics> {
        let metrics = |(position, entry): (usize, &OnceLock<Box<NameEntry>>)| {
            let (entry, mut outcomes) = (entry.get()?, Outcomes::default());
            outcomes.add(&entry.counters);
            Some(NameMetrics {
                name: entry.name.to_string(),
                outcomes,
                busy_time: *entry.busy_time.lock(),
                index: index_at(position),
            })
        };
        self.entries
            .iter()
            .enumerate()
            .filter_map(metrics)
            .collect()
    }

    fn init(&self, position: usize, name: &str) -> NameIndex {
        self.entries[position].get_or_init(|| {
            Box::new(NameEntry {
                name: name.into(),
                ..NameEntry::default()
            })
        });
        index_at(position)
    }
}

fn index_at(position: usize) -> NameIndex {
    NameIndex::MIN.saturating_add(position as u16)
}

/// Keeps a reported time from falling. The time of a running task is only an estimate, and
/// Prometheus would take any fall of a counter for a restart.
#[derive(Default)]
pub(crate) struct HighWater(Mutex<Duration>);

impl HighWater {
    pub(crate) fn raise(&self, time: &mut Duration) {
        let mut highest = self.0.lock();
        *highest = (*time).max(*highest);
        *time = *highest;
    }
}
