//! A fixed-size, log-linear histogram of durations.

use std::fmt;
use std::time::Duration;

/// Four buckets to each doubling put a bucket's middle within 12.5% of anything in it.
const SPLIT_BITS: u32 = 2;
const SPLITS: usize = 1 << SPLIT_BITS;

/// Enough for any `u64` of nanoseconds.
const BUCKETS: usize = (u64::BITS - SPLIT_BITS + 1) as usize * SPLITS;

/// A distribution of durations since the pool was built.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::fixed(2);
/// pool.run(|| ()).await?;
/// println!("p99 wait: {:?}", pool.metrics().queue_wait().quantile(0.99));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Histogram {
    count: u64,
    max: u64,
    sum: u128,
    /// Boxed, since an unoptimised build would copy these 2 KB into many frames of a small stack.
    buckets: Box<[u64; BUCKETS]>,
}

impl Default for Histogram {
    fn default() -> Self {
        Histogram {
            count: 0,
            max: 0,
            sum: 0,
            buckets: Box::new([0; BUCKETS]),
        }
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Histogram")
            .field("count", &self.count)
            .field("sum", &self.sum())
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.max())
            .finish_non_exhaustive()
    }
}

impl Histogram {
    /// How many durations were recorded.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The exact sum of the recorded times.
    pub fn sum(&self) -> Duration {
        duration_from_nanos(self.sum)
    }

    /// The longest, exactly; zero if there is none.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.max)
    }

    /// The duration that a share `q` of the recorded ones do not exceed, within 12.5%.
    ///
    /// `q` is clamped to `0.0..=1.0`. An empty histogram gives zero.
    pub fn quantile(&self, q: f64) -> Duration {
        let rank = ((q * self.count as f64).ceil() as u64).max(1);
        if rank >= self.count {
            return self.max();
        }
        let mut lower = Duration::ZERO;
        for (upper, count) in self.buckets() {
            if count >= rank {
                return (upper - (upper - lower) / 2).min(self.max());
            }
            lower = upper;
        }
        self.max()
    }

    /// Each bucket's inclusive upper bound and cumulative count, as Prometheus wants them.
    /// The bounds are the same for every histogram.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        (0..BUCKETS).scan(0, |total, bucket| {
            *total += self.buckets[bucket];
            Some((Duration::from_nanos(upper_bound(bucket)), *total))
        })
    }

    pub(crate) fn record(&mut self, nanos: u64) {
        self.count += 1;
        self.max = self.max.max(nanos);
        self.sum += u128::from(nanos);
        self.buckets[bucket_of(nanos)] += 1;
    }

    pub(crate) fn add(&mut self, other: &Histogram) {
        self.count += other.count;
        self.max = self.max.max(other.max);
        self.sum += other.sum;
        for (sum, count) in self.buckets.iter_mut().zip(&*other.buckets) {
            *sum += count;
        }
    }
}

/// A running sum of the base-2 logarithms of some times in nanoseconds, for their geometric mean.
/// It adds up the numbers of their buckets, and wraps around.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LogSum(u64);

impl LogSum {
    pub(crate) fn record(&mut self, nanos: u64) {
        // Each doubling has `SPLITS` buckets, and bucket 0 begins one doubling up.
        self.0 = self.0.wrapping_add((bucket_of(nanos) + SPLITS) as u64);
    }

    pub(crate) fn add(&mut self, other: LogSum) {
        self.0 = self.0.wrapping_add(other.0);
    }

    pub(crate) fn since(self, earlier: LogSum) -> f64 {
        self.0.wrapping_sub(earlier.0) as f64 / SPLITS as f64
    }
}

pub(crate) fn duration_from_nanos(nanos: u128) -> Duration {
    let second = Duration::from_secs(1).as_nanos();
    Duration::new((nanos / second) as u64, (nanos % second) as u32)
}

fn bucket_of(nanos: u64) -> usize {
    // One less, so that a bound falls in the bucket below it.
    let value = nanos.saturating_sub(1);
    let shift = (value | SPLITS as u64).ilog2() - SPLIT_BITS;
    shift as usize * SPLITS + (value >> shift) as usize
}

fn upper_bound(bucket: usize) -> u64 {
    let shift = (bucket / SPLITS).saturating_sub(1);
    let steps = (bucket - shift * SPLITS + 1) as u64;
    steps.saturating_mul(1 << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_is_the_last_value_of_its_bucket() {
        for bucket in 0..BUCKETS - 1 {
            assert_eq!(bucket_of(upper_bound(bucket)), bucket);
            assert_eq!(bucket_of(upper_bound(bucket) + 1), bucket + 1);
        }
        assert_eq!(bucket_of(0), 0);
        assert_eq!(bucket_of(u64::MAX), BUCKETS - 1);
    }

    #[test]
    fn a_log_sum_is_within_a_third_of_a_doubling() {
        for nanos in (3..60).map(|n| 2_u64.pow(n) / 7 * 9) {
            let mut sum = LogSum::default();
            sum.record(nanos);
            let error = sum.since(LogSum::default()) - (nanos as f64).log2();
            assert!(error.abs() < 0.34, "{error} at {nanos}");
        }
    }

    #[test]
    fn quantiles_are_within_an_eighth() {
        let values: Vec<u64> = (1..=10_000).map(|n| n * n * n).collect();
        let mut histogram = Histogram::default();
        values.iter().for_each(|nanos| histogram.record(*nanos));
        for rank in (1..=values.len()).step_by(37) {
            let estimate = histogram.quantile((rank as f64 - 0.5) / values.len() as f64);
            let exact = values[rank - 1];
            assert!(
                (estimate.as_nanos() as u64).abs_diff(exact) <= exact / 8,
                "rank {rank}"
            );
        }
        assert_eq!(histogram.quantile(7.0), histogram.max());
        assert_eq!(histogram.quantile(f64::NAN), histogram.quantile(0.0));
        assert_eq!(
            histogram.sum().as_nanos(),
            u128::from(values.iter().sum::<u64>())
        );
        assert_eq!(Histogram::default().quantile(0.5), Duration::ZERO);
    }
}
