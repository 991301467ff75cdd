//! The list of the process's pools.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use slab::Slab;

use super::{Pool, PoolInner};
use crate::executor::Executor;

/// This is not a model checker's mutex, since those cannot be static.
static POOLS: Mutex<Slab<Listed>> = Mutex::new(Slab::new());

struct Listed {
    clones: Weak<PoolInner>,
    /// Reading a pool through this does not make the reader one of its clones.
    #[cfg_attr(
        not(feature = "prometheus"),
        expect(dead_code, reason = "only the collector reads it")
    )]
    executor: Weak<Executor>,
}

fn pools() -> MutexGuard<'static, Slab<Listed>> {
    POOLS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a pool on the list. It holds the pool's number, which no other pool has meanwhile.
pub(super) struct Listing(usize);

impl Listing {
    pub(super) fn new(clones: &Weak<PoolInner>, executor: &Arc<Executor>) -> Listing {
        Listing(pools().insert(Listed {
            clones: Weak::clone(clones),
            executor: Arc::downgrade(executor),
        }))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        pools().remove(self.0);
    }
}

/// The executor of each pool that has not been dropped, with the pool's number.
#[cfg(feature = "prometheus")]
pub(crate) fn all_executors() -> Vec<(usize, Arc<Executor>)> {
    let upgrade = |(number, pool): (usize, &Listed)| Some((number, pool.executor.upgrade()?));
    pools().iter().filter_map(upgrade).collect()
}

impl Pool {
    /// The pools of this process that have not been dropped, those of
    /// [`task::pool`](crate::task::pool) included.
    ///
    /// Each is a clone, which keeps its pool from shutting down, so do not hold them for long.
    ///
    /// ```
    /// let db = coremax::Pool::builder().name("db").max_threads(4).build()?;
    /// for pool in coremax::Pool::all() {
    ///     println!("{}", pool.dump());
    /// }
    /// assert!(coremax::Pool::all().iter().any(|pool| pool.name() == "db"));
    /// # Ok::<(), coremax::ConfigError>(())
    /// ```
    pub fn all() -> Vec<Pool> {
        let upgrade = |(_, pool): (usize, &Listed)| pool.clones.upgrade().map(Pool::from_inner);
        pools().iter().filter_map(upgrade).collect()
    }
}
