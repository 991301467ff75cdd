//! Two ways to fork and join. Run it with `--features rayon`.

use std::error::Error;

use coremax::{JoinError, Pool};
use rayon::prelude::*;

/// Below this, a fork costs more than it gains.
const SEQUENTIAL: usize = 4096;

/// On a work-stealing pool, forks are cheap and may borrow.
fn quicksort(numbers: &mut [u64]) {
    if numbers.len() <= SEQUENTIAL {
        return numbers.sort_unstable();
    }
    let (low, _, high) = numbers.select_nth_unstable(numbers.len() / 2);
    rayon::join(|| quicksort(low), || quicksort(high));
}

/// On any pool, a join runs its own child if no other worker has, so one thread is enough.
fn count_leaves(pool: &Pool, depth: u32) -> Result<u64, JoinError> {
    if depth == 0 {
        return Ok(1);
    }
    let forked = pool.clone();
    let left = pool.submit(move || count_leaves(&forked, depth - 1));
    Ok(count_leaves(pool, depth - 1)? + left.blocking_join()??)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let stealing = Pool::work_stealing()?;
    let sort = || {
        let mut numbers: Vec<u64> = (0..1_000_000)
            .into_par_iter()
            .map(|_| fastrand::u64(..))
            .collect();
        quicksort(&mut numbers);
        numbers
    };
    let numbers = stealing.run(sort).await?;
    assert!(numbers.is_sorted());
    println!(
        "sorted {} numbers on {} threads",
        numbers.len(),
        stealing.metrics().threads()
    );
    stealing.shutdown().await;

    let single = Pool::single();
    let inner = single.clone();
    let leaves = single.run(move || count_leaves(&inner, 10)).await??;
    println!(
        "counted {leaves} leaves in {} tasks on 1 thread",
        single.metrics().completed()
    );
    single.shutdown().await;
    Ok(())
}
