//! When one kind of anomaly begins to hit a large share of the requests of a variant, and when that ends.

use std::time::SystemTime;

use serde::Serialize;

use super::samples::{Share, Tick, WINDOW};

/// A window with few requests reaches back until it has this many, but at most this far.
pub(super) const FEW_REQUESTS: u64 = 20;
pub(super) const LONGEST_WINDOW_SECONDS: u64 = 120;
/// This many requests are a finding at once. A few have to be spread over several seconds.
const MANY_REQUESTS: u64 = 100;
const SEVERAL_SECONDS: u64 = 5;

/// The shares of a window at which a spell becomes a finding, and below which it ends.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    fires_at_percent: u64,
    ends_below_percent: u64,
}

impl Limits {
    /// For callers that have lost their state or are refused. One caller among several is enough.
    pub(super) const GRAVE: Self = Self { fires_at_percent: 25, ends_below_percent: 10 };
    pub(super) const USUAL: Self = Self { fires_at_percent: 95, ends_below_percent: 50 };
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Recovered,
    /// The variant gets no more requests, so nothing is known of its callers' state.
    NoTraffic,
}

/// A time in which many of the requests have the anomaly. It may become a finding.
#[derive(Debug)]
pub(super) struct Spell {
    first: Tick,
    last_bad: Tick,
    last_request: u64,
    bad_seconds: u64,
    /// Up to the last bad second, and since then.
    pub(super) total: Share,
    since: Share,
    pub(super) is_firing: bool,
    pub(super) is_logged: bool,
}

impl Spell {
    pub(super) fn began(&self) -> SystemTime {
        self.first.start
    }

    pub(super) fn ended(&self) -> SystemTime {
        self.last_bad.end
    }

    /// Takes in one second and the window that ends with it. Gives a spell that has ended.
    pub(super) fn follow(
        current: &mut Option<Self>,
        limits: Limits,
        tick: Tick,
        second: Share,
        window: Share,
    ) -> Option<(Self, Ending)> {
        if second.reaches(limits.ends_below_percent) {
            current.get_or_insert_with(|| Self::new(tick)).add_bad(limits, tick, second, window);
            return None;
        }
        let spell = current.as_mut()?;
        let ending = if second.requests > 0 {
            (spell.since, spell.last_request) = (spell.since.plus(second), tick.number);
            (!window.reaches(limits.ends_below_percent)).then_some(Ending::Recovered)
        } else {
            let has_recovered = spell.since.requests >= FEW_REQUESTS;
            let ending = if has_recovered { Ending::Recovered } else { Ending::NoTraffic };
            (tick.number - spell.last_request >= spell.longest_pause()).then_some(ending)
        };
        ending.and_then(|ending| Some((current.take()?, ending)))
    }

    fn new(tick: Tick) -> Self {
        Self {
            first: tick,
            last_bad: tick,
            last_request: tick.number,
            bad_seconds: 0,
            total: Share::default(),
            since: Share::default(),
            is_firing: false,
            is_logged: false,
        }
    }

    fn add_bad(&mut self, limits: Limits, tick: Tick, second: Share, window: Share) {
        self.total = self.total.plus(std::mem::take(&mut self.since)).plus(second);
        (self.last_bad, self.last_request) = (tick, tick.number);
        self.bad_seconds += 1;
        let needed = if self.bad_seconds < SEVERAL_SECONDS { MANY_REQUESTS } else { FEW_REQUESTS };
        self.is_firing |= window.reaches(limits.fires_at_percent)
            && window.requests.min(self.total.requests) >= needed;
    }

    /// The time in which a few requests would have come, at the rate so far.
    fn longest_pause(&self) -> u64 {
        let seconds = self.last_bad.number - self.first.number + 1;
        let pause = FEW_REQUESTS * seconds / self.total.requests.max(1);
        pause.clamp(WINDOW.as_secs(), LONGEST_WINDOW_SECONDS)
    }
}
