//! One variant's requests and anomalies over the latest seconds and minutes.

use std::collections::VecDeque;

use strum::EnumCount;

use super::samples::{LONG_WINDOW, Share, Tick, WINDOW};
use super::spell::{FEW_REQUESTS, LONGEST_WINDOW_SECONDS};
use crate::policy::Anomaly;
use crate::telemetry::VariantCounts;

/// Totals from the start, or what one second has added to them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Counts {
    pub requests: u64,
    pub rejected: u64,
    pub anomalies: [u64; Anomaly::COUNT],
}

impl Counts {
    pub fn of(variant: &VariantCounts) -> Self {
        // Anomalies first: each was counted after its request, so none outruns the requests.
        let anomalies = variant.anomalies.each_ref().map(|tally| tally.total.get());
        let [enforced, observed] = variant.effects();
        let requests = enforced.requests + observed.requests;
        Self { requests, rejected: enforced.requests_rejected, anomalies }
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            rejected: self.rejected - earlier.rejected,
            anomalies: std::array::from_fn(|kind| self.anomalies[kind] - earlier.anomalies[kind]),
        }
    }

    fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.rejected += other.rejected;
        self.anomalies.iter_mut().zip(other.anomalies).for_each(|(sum, more)| *sum += more);
    }

    pub fn share(&self, kind: Anomaly) -> Share {
        Share { requests: self.requests, hit: self.anomalies[kind as usize] }
    }
}

/// The seconds of the window in which anything happened, by the number of their tick.
#[derive(Debug, Default)]
pub(super) struct Window(VecDeque<(u64, Counts)>);

impl Window {
    pub fn push(&mut self, tick: Tick, second: Counts) {
        if second != Counts::default() {
            self.0.push_back((tick.number, second));
        }
        while let Some(&(number, _)) = self.0.front() {
            let rest: u64 = self.0.iter().skip(1).map(|(_, counts)| counts.requests).sum();
            let reach =
                if rest >= FEW_REQUESTS { WINDOW.as_secs() } else { LONGEST_WINDOW_SECONDS };
            if tick.number - number < reach {
                break;
            }
            self.0.pop_front();
        }
    }

    pub fn share(&self, kind: Anomaly) -> Share {
        self.0.iter().map(|(_, counts)| counts.share(kind)).fold(Share::default(), Share::plus)
    }

    pub fn rejected(&self) -> u64 {
        self.0.iter().map(|(_, counts)| counts.rejected).sum()
    }

    pub fn seconds(&self, tick: Tick) -> u64 {
        self.0.front().map_or(0, |(number, _)| tick.number - number + 1).max(WINDOW.as_secs())
    }

    /// Without what it reaches back for.
    pub fn latest(&self, tick: Tick) -> Counts {
        sum(self.0.iter().filter(|(number, _)| tick.number - number < WINDOW.as_secs()))
    }
}

/// The long window in steps of one window, so it may reach that much further back.
#[derive(Debug, Default)]
pub(super) struct LongWindow(VecDeque<(u64, Counts)>);

impl LongWindow {
    pub fn push(&mut self, tick: Tick, second: Counts) {
        let step = tick.number / WINDOW.as_secs();
        match self.0.back_mut() {
            Some((latest, counts)) if *latest == step => counts.add(&second),
            _ => self.0.extend((second != Counts::default()).then_some((step, second))),
        }
        self.0.pop_front_if(|(first, _)| step - *first > LONG_WINDOW.as_secs() / WINDOW.as_secs());
    }

    pub fn total(&self) -> Counts {
        sum(self.0.iter())
    }
}

fn sum<'c>(parts: impl Iterator<Item = &'c (u64, Counts)>) -> Counts {
    let mut total = Counts::default();
    parts.for_each(|(_, counts)| total.add(counts));
    total
}
