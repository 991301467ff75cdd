//! The hooks and options of a `WorkerLocal`.

use std::time::Duration;

use super::interrupt::StopDriver;
use super::retry::Retry;
use super::storage::Owner;

type Test<V> = Box<dyn Fn(&mut V) -> bool + Send + Sync>;
type Prepare<V> = Box<dyn Fn(&V) -> StopDriver + Send + Sync>;

/// What the clones of a `WorkerLocal` share.
pub(super) struct Shared<V, E> {
    pub(super) owner: Owner,
    pub(super) init: Box<dyn Fn() -> Result<V, E> + Send + Sync>,
    pub(super) check: Option<(Duration, Test<V>)>,
    pub(super) reset: Test<V>,
    /// A manager's test after every use.
    pub(super) is_intact: Option<Test<V>>,
    pub(super) interrupt: Option<Prepare<V>>,
    pub(super) max_age: Option<Duration>,
    pub(super) retry: Retry,
}
