//! The seconds that have been sampled, and shares of their requests.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

/// How far back the figures look.
pub const WINDOW: Duration = Duration::from_secs(10);
/// How far back the alerts look, and the status page's chart.
pub(super) const LONG_WINDOW: Duration = Duration::from_secs(300);

/// The moment of one sample.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tick {
    pub number: u64,
    /// When the second before it began, and when it ended.
    pub start: SystemTime,
    pub end: SystemTime,
}

/// The latest values of a growing total, one for each second. The first is all zeros.
#[derive(Debug)]
pub(super) struct Samples<T> {
    values: VecDeque<T>,
    reach: Duration,
}

impl<T: Default> Default for Samples<T> {
    fn default() -> Self {
        Self::reaching(LONG_WINDOW)
    }
}

impl<T: Default> Samples<T> {
    pub fn reaching(reach: Duration) -> Self {
        Self { values: [T::default()].into(), reach }
    }

    pub fn push(&mut self, sample: T) {
        if self.values.len() as u64 > self.reach.as_secs() {
            self.values.pop_front();
        }
        self.values.push_back(sample);
    }

    /// The sample from that many seconds ago, or the oldest.
    pub fn ago(&self, seconds: u64) -> &T {
        &self.values[self.values.len().saturating_sub(1 + seconds as usize)]
    }

    /// The samples before and after a window that ends now.
    pub fn ends(&self, window: Duration) -> (&T, &T) {
        (self.ago(window.as_secs()), self.ago(0))
    }

    /// Those of the seconds in a window, the newest first.
    pub fn within(&self, window: Duration) -> impl Iterator<Item = &T> {
        self.values.iter().skip(1).rev().take(window.as_secs() as usize)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Share {
    pub requests: u64,
    /// Those that have the anomaly, or have failed.
    pub hit: u64,
}

impl Share {
    pub fn reaches(self, percent: u64) -> bool {
        self.hit > 0 && self.hit * 100 >= self.requests * percent
    }

    pub fn plus(self, other: Self) -> Self {
        Self { requests: self.requests + other.requests, hit: self.hit + other.hit }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self { requests: self.requests - earlier.requests, hit: self.hit - earlier.hit }
    }
}

#[cfg(test)]
impl Tick {
    /// A second after `self`, on a clock that began in 1970.
    pub fn next(&mut self) -> Self {
        let end = self.end + Duration::from_secs(1);
        *self = Self { number: self.number + 1, start: self.end, end };
        *self
    }

    pub const FIRST: Self =
        Self { number: 0, start: SystemTime::UNIX_EPOCH, end: SystemTime::UNIX_EPOCH };
}
