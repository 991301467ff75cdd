//! Metrics for each task name.

use std::num::NonZero;
use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Duration;

use indexmap::IndexSet;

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
    /// The time that these tasks have run for, those still running included.
    pub fn busy_time(&self) -> Duration {
        self.busy_time
    }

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
}

/// Counts from 1, so that a task's header can use 0 for none.
pub(crate) type NameIndex = NonZero<u16>;

/// A name is looked up once, when its task is submitted. After that, counting takes no lookup.
pub(crate) struct NameTable {
    /// A name's position here is its place. The last place is for [`OTHER`].
    names: RwLock<IndexSet<Box<str>>>,
    places: [OnceLock<(Box<str>, Box<NameEntry>)>; MAX_NAMES + 1],
}

impl Default for NameTable {
    fn default() -> Self {
        NameTable {
            names: RwLock::default(),
            places: [const { OnceLock::new() }; MAX_NAMES + 1],
        }
    }
}

#[derive(Default)]
pub(crate) struct NameEntry {
    pub(crate) counters: Counters,
    pub(crate) busy_time: Mutex<Duration>,
    pub(crate) reported_busy_time: HighWater,
}

impl NameTable {
    pub(crate) fn index_of(&self, name: &str) -> NameIndex {
        let names = self.names.read().unwrap_or_else(PoisonError::into_inner);
        let mut known = names.get_index_of(name);
        let has_room = names.len() < MAX_NAMES;
        drop(names);
        if known.is_none() && has_room && name != OTHER {
            // Threads that race for the last place may add a few names too many. Those get no place.
            let mut names = self.names.write().unwrap_or_else(PoisonError::into_inner);
            known = Some(names.insert_full(name.into()).0);
        }
        let own = known.filter(|position| *position < MAX_NAMES);
        let (position, name) = own.map_or((MAX_NAMES, OTHER), |position| (position, name));
        self.places[position].get_or_init(|| (name.into(), Box::default()));
        index_at(position)
    }

    pub(crate) fn entry(&self, index: NameIndex) -> &NameEntry {
        let place = &self.places[usize::from(index.get()) - 1];
        &place.get().expect("`index_of` has filled it").1
    }

    /// The metrics of each name. Their busy times leave out the tasks that are still running.
    pub(crate) fn snapshot(&self) -> Vec<NameMetrics> {
        let metrics = |position: usize| {
            let (name, entry) = self.places[position].get()?;
            let mut outcomes = Outcomes::default();
            outcomes.add(&entry.counters);
            Some(NameMetrics {
                name: name.to_string(),
                outcomes,
                busy_time: *entry.busy_time.lock(),
                index: index_at(position),
            })
        };
        (0..=MAX_NAMES).filter_map(metrics).collect()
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
