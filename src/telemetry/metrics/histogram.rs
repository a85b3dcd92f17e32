//! Request latency, in buckets fine enough to read a p99 from 1 ms up.

use std::time::Duration;

use super::Count;

/// Upper bounds, in microseconds. One more bucket holds the rest.
const BOUNDS: [u64; 26] = [
    250, 500, 750, 1_000, 1_500, 2_000, 3_000, 4_000, 5_000, 7_500, 10_000, 15_000, 20_000, 30_000,
    40_000, 50_000, 75_000, 100_000, 150_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
    10_000_000, 30_000_000,
];

#[derive(Debug, Default)]
pub struct Histogram {
    buckets: [Count; BOUNDS.len() + 1],
    micros: Count,
}

impl Histogram {
    pub fn observe(&self, latency: Duration) {
        let micros = latency.as_secs() * 1_000_000 + u64::from(latency.subsec_micros());
        self.buckets[BOUNDS.iter().take_while(|&&bound| bound < micros).count()].increment();
        self.micros.add(micros);
    }

    pub fn buckets(&self) -> Buckets {
        Buckets(self.buckets.each_ref().map(Count::get))
    }

    pub fn seconds(&self) -> f64 {
        self.micros.get() as f64 / 1e6
    }
}

/// The count in each bucket at one moment. They are not cumulative.
#[derive(Debug, Clone, Copy, Default)]
pub struct Buckets([u64; BOUNDS.len() + 1]);

impl Buckets {
    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|bucket| self.0[bucket] - earlier.0[bucket]))
    }

    /// Each count after its bound in seconds. The last bound is infinite.
    pub fn with_bounds(&self) -> Vec<(f64, u64)> {
        let bounds = BOUNDS.iter().map(|&micros| micros as f64 / 1e6).chain([f64::INFINITY]);
        bounds.zip(self.0).collect()
    }

    /// In milliseconds, interpolated within its bucket as Prometheus does.
    pub fn p99_ms(&self) -> Option<f64> {
        let mut rank = self.count() as f64 * 0.99;
        let mut lower = 0.0;
        for (upper, count) in BOUNDS.iter().map(|&micros| micros as f64 / 1e3).zip(self.0) {
            if count > 0 && rank <= count as f64 {
                return Some(lower + (upper - lower) * rank / count as f64);
            }
            rank -= count as f64;
            lower = upper;
        }
        if self.count() > 0 { Some(lower) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p99_lies_in_the_bucket_of_the_slowest_percent() {
        let histogram = Histogram::default();
        assert_eq!(histogram.buckets().p99_ms(), None);
        (0..98).for_each(|_| histogram.observe(Duration::from_micros(900)));
        (0..2).for_each(|_| histogram.observe(Duration::from_millis(48)));
        assert_eq!(histogram.buckets().p99_ms(), Some(45.0));
    }

    #[test]
    fn p99_beyond_the_last_bound_reads_as_that_bound() {
        let histogram = Histogram::default();
        histogram.observe(Duration::from_secs(100));
        assert_eq!(histogram.buckets().p99_ms(), Some(30_000.0));
    }
}
