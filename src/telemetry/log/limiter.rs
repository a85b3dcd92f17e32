//! How often one subject may write a log line.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use crate::config::settings;
use crate::telemetry::metrics::Count;

/// A burst of lines, then one for each interval.
#[derive(Debug)]
pub struct Limiter(DefaultDirectRateLimiter);

impl Limiter {
    pub fn new(burst: u32, interval: Duration) -> Self {
        let quota = Quota::with_period(interval).expect("the config allows no zero interval");
        let burst = NonZeroU32::new(burst).expect("the config allows no zero burst");
        Self(RateLimiter::direct(quota.allow_burst(burst)))
    }

    pub fn allows(&self) -> bool {
        self.0.check().is_ok()
    }
}

/// Something that is counted exactly and logged now and then.
///
/// Each occurrence in `total` is in exactly one place: a line written, a line queued, a summary
/// written, or `unlogged`.
#[derive(Debug)]
pub struct Tally {
    pub total: Count,
    pub unlogged: Count,
    pub limiter: Limiter,
}

impl Tally {
    pub fn new(log: &settings::Log) -> Self {
        let limiter = Limiter::new(log.burst, log.interval);
        Self { total: Count::default(), unlogged: Count::default(), limiter }
    }
}
