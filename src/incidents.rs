//! Turns the counts, sampled once a second, into findings.
//!
//! No request touches any of this. It does no I/O and is given the time, so its tests never sleep.

mod causes;
mod firing;
mod judging;
mod service;
mod spell;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::json;

pub use firing::{EndedFinding, Finding, Recent};
pub use judging::JudgingNothing;
pub use service::ServiceHealth;

use crate::telemetry::{Commonest, Event, Outage, Snapshot, VariantCounts, timestamp};
use firing::Track;

/// How far back the figures look.
pub const WINDOW: Duration = Duration::from_secs(10);
/// Seconds of totals that are kept for the status page's chart.
const HISTORY_SECONDS: usize = 300;
const MAX_ENDED: usize = 20;
/// Ends of findings that wait for their line.
const MAX_UNLOGGED: usize = 256;

/// The moment of one sample.
#[derive(Debug, Clone, Copy)]
struct Tick {
    number: u64,
    /// When the second before it began, and when it ended.
    start: SystemTime,
    end: SystemTime,
}

/// The latest values of a growing total, one for each second. The first is all zeros.
#[derive(Debug)]
struct Samples<T>(VecDeque<T>);

impl<T: Default> Default for Samples<T> {
    fn default() -> Self {
        Self([T::default()].into())
    }
}

impl<T> Samples<T> {
    fn push(&mut self, sample: T) {
        if self.0.len() as u64 > WINDOW.as_secs() {
            self.0.pop_front();
        }
        self.0.push_back(sample);
    }

    /// The sample from that many seconds ago, or the oldest.
    fn ago(&self, seconds: u64) -> &T {
        &self.0[self.0.len().saturating_sub(1 + seconds as usize)]
    }

    fn ends(&self) -> (&T, &T) {
        (self.ago(WINDOW.as_secs()), self.ago(0))
    }
}

/// What happened in one second, over all variants.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Second {
    requests: u64,
    anomalies: u64,
    /// POSTs that matched no route, or were forwarded uninspected.
    uninspected: u64,
    /// The service's 5xx, and upstream errors.
    failures: u64,
}

/// An incident that is over.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "of", rename_all = "snake_case")]
pub enum Ended {
    AlwaysFiring(EndedFinding),
    JudgingNothing { began: String, ended: String },
    Upstream { began: String, ended: String },
}

/// A variant's route and label.
type Key = (Option<Arc<str>>, String);

#[derive(Debug)]
pub struct Incidents {
    tick: Tick,
    tracks: BTreeMap<Key, Track>,
    service: service::Tracker,
    judging: judging::Tracker,
    history: VecDeque<Second>,
    /// Newest first.
    ended: VecDeque<Ended>,
    unlogged_ends: VecDeque<EndedFinding>,
    /// Ends for which that queue had no room.
    lines_dropped: u64,
}

impl Incidents {
    pub fn new(now: SystemTime) -> Self {
        Self {
            tick: Tick { number: 0, start: now, end: now },
            tracks: BTreeMap::new(),
            service: service::Tracker::default(),
            judging: judging::Tracker::default(),
            history: VecDeque::new(),
            ended: VecDeque::new(),
            unlogged_ends: VecDeque::new(),
            lines_dropped: 0,
        }
    }

    /// `paths` are those of the POSTs that have matched no route since the last sample.
    pub fn sample(
        &mut self,
        counts: &Snapshot,
        paths: Commonest,
        has_routes: bool,
        now: SystemTime,
    ) {
        let tick = Tick { number: self.tick.number + 1, start: self.tick.end, end: now };
        self.tick = tick;
        let (mut requests, mut anomalies, mut findings) = (0, 0, Vec::new());
        for variant in &counts.variants {
            let track =
                self.tracks.entry(key(variant)).or_insert_with(|| Track::new(variant.clone()));
            let (new_requests, new_anomalies) = track.sample(tick, &mut findings);
            (requests, anomalies) = (requests + new_requests, anomalies + new_anomalies);
        }
        for finding in findings {
            self.end_finding(finding);
        }
        let spell = |(began, ended)| (timestamp(began), timestamp(ended));
        if let Some((began, ended)) = self.service.sample(tick, counts).map(spell) {
            self.remember(Ended::Upstream { began, ended });
        }
        let posts = judging::Posts::of(counts, requests, paths);
        if let Some((began, ended)) = self.judging.sample(tick, posts, has_routes).map(spell) {
            self.remember(Ended::JudgingNothing { began, ended });
        }

        if self.history.len() == HISTORY_SECONDS {
            self.history.pop_front();
        }
        let (uninspected, failures) =
            (self.judging.newly_uninspected(), self.service.new_failures());
        self.history.push_back(Second { requests, anomalies, uninspected, failures });
    }

    fn end_finding(&mut self, finding: EndedFinding) {
        match self.unlogged_ends.len() {
            _ if !finding.was_logged => {}
            MAX_UNLOGGED => self.lines_dropped += 1,
            _ => self.unlogged_ends.push_back(finding.clone()),
        }
        self.remember(Ended::AlwaysFiring(finding));
    }

    /// When there is no room, the oldest of the least severe goes.
    fn remember(&mut self, ended: Ended) {
        self.ended.push_front(ended);
        let mildness = |at: &usize| match &self.ended[*at] {
            Ended::AlwaysFiring(finding) => causes::mildness(finding.kind),
            _ => 0,
        };
        if self.ended.len() > MAX_ENDED {
            let mildest = (0..self.ended.len()).max_by_key(mildness);
            self.ended.remove(mildest.unwrap_or(MAX_ENDED));
        }
    }

    /// One start and one end a second at most. The others wait their turn, the worst first, so
    /// that junk variants cannot hold up the news of an outage.
    ///
    /// Call it after each sample. `offer` says whether the log took a line. Gives the number of lines
    /// that could not wait.
    pub fn log(&mut self, mut offer: impl FnMut(Event) -> bool) -> u64 {
        self.unlogged_ends.pop_front_if(|it| offer(Event::AlwaysFiringEnded(json!(it))));
        let waiting =
            self.tracks.values_mut().filter_map(|track| Some((track.worst_unlogged()?, track)));
        if let Some((kind, track)) = waiting.min_by_key(|(kind, _)| causes::mildness(*kind)) {
            track.log(kind, self.tick, |finding| offer(Event::AlwaysFiring(json!(finding))));
        }
        self.judging.log(|finding| offer(Event::JudgingNothing(json!(finding))));
        std::mem::take(&mut self.lines_dropped)
    }

    /// The worst first.
    pub fn findings(&self) -> Vec<Finding> {
        let mut all: Vec<_> = self.tracks.values().flat_map(|it| it.findings(self.tick)).collect();
        all.sort_by_key(|it| (causes::mildness(it.kind), Reverse(it.total_anomalies)));
        all
    }

    pub fn judging_nothing(&self) -> Option<JudgingNothing> {
        self.judging.finding()
    }

    /// `outage` is the present one, which may be newer than the latest sample.
    pub fn service(&self, outage: Option<Outage>) -> ServiceHealth {
        self.service.health(outage)
    }

    pub fn ended(&self) -> &VecDeque<Ended> {
        &self.ended
    }

    /// Oldest first.
    pub fn history(&self) -> &VecDeque<Second> {
        &self.history
    }

    pub fn recent(&self, variant: &VariantCounts) -> Recent {
        self.tracks.get(&key(variant)).map(|track| track.recent(self.tick)).unwrap_or_default()
    }
}

fn key(variant: &VariantCounts) -> Key {
    (variant.route.clone(), variant.label.clone())
}

#[cfg(test)]
impl Tick {
    /// A second after `self`, on a clock that began in 1970.
    fn next(&mut self) -> Self {
        let end = self.end + Duration::from_secs(1);
        *self = Self { number: self.number + 1, start: self.end, end };
        *self
    }

    const FIRST: Self =
        Self { number: 0, start: SystemTime::UNIX_EPOCH, end: SystemTime::UNIX_EPOCH };
}
