//! Turns the counts, sampled once a second, into findings and the problems of the status page.
//!
//! No request touches any of this. It does no I/O and is given the time, so its tests never sleep.

mod anomalies;
mod conditions;
mod firing;
mod judging;
mod meters;
mod problem;
mod samples;
mod service;
mod sidecar;
mod spell;
#[cfg(test)]
mod tests;
mod trouble;
mod window;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;
use serde_json::json;

pub use conditions::Condition;
pub use firing::{EndedFinding, Finding, Recent};
pub use judging::JudgingNothing;
pub use problem::Problem;
pub use samples::WINDOW;
pub use service::ServiceHealth;
pub use sidecar::{GuardReadings, Reload, Sidecar};

use crate::telemetry::{Commonest, Event, Outage, Snapshot, VariantCounts, timestamp};
use firing::Track;
use meters::Meters;
use samples::{LONG_WINDOW, Tick};

const MAX_ENDED: usize = 20;
/// Ends of findings that wait for their line.
const MAX_UNLOGGED: usize = 256;

/// What happened in one second, over all variants.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Second {
    requests: u64,
    anomalies: u64,
    /// POSTs that matched no route, or were forwarded uninspected.
    uninspected: u64,
    /// The service's 5xx, upstream errors, and sordino's refusals for want of room.
    failures: u64,
}

/// An incident that is over, or that nothing more is seen of.
#[derive(Debug, Clone, Serialize)]
pub struct Ended {
    headline: String,
    #[serde(flatten)]
    incident: Incident,
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "of", rename_all = "snake_case")]
enum Incident {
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
    /// Those of [`Snapshot::unlabelled`].
    unlabelled: Vec<Track>,
    judged: u64,
    meters: Meters,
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
            unlabelled: Vec::new(),
            judged: 0,
            meters: Meters::default(),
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
        self.follow_unlabelled(&counts.unlabelled, &mut findings);
        self.judged += requests;
        self.meters.sample(tick, counts, self.judged);
        for finding in findings {
            self.end_finding(finding);
        }
        let spell = |(began, ended)| (timestamp(began), timestamp(ended));
        if let Some((began, ended)) = self.service.sample(tick, counts).map(spell) {
            self.remember(Incident::Upstream { began, ended });
        }
        let posts = judging::Posts::of(counts, requests, paths);
        if let Some((began, ended)) = self.judging.sample(tick, posts, has_routes).map(spell) {
            self.remember(Incident::JudgingNothing { began, ended });
        }

        if self.history.len() as u64 == LONG_WINDOW.as_secs() {
            self.history.pop_front();
        }
        let (uninspected, failures) = (
            self.judging.newly_uninspected(),
            self.service.new_failures() + self.meters.new_overloads(),
        );
        self.history.push_back(Second { requests, anomalies, uninspected, failures });
    }

    fn follow_unlabelled(
        &mut self,
        variants: &[Arc<VariantCounts>],
        ended: &mut Vec<EndedFinding>,
    ) {
        let mut known = std::mem::take(&mut self.unlabelled);
        for variant in variants {
            let at = known.iter().position(|track| Arc::ptr_eq(&track.variant, variant));
            let track = at.map_or_else(|| Track::new(variant.clone()), |at| known.swap_remove(at));
            self.unlabelled.push_mut(track).sample(self.tick, ended);
        }
    }

    fn end_finding(&mut self, finding: EndedFinding) {
        match self.unlogged_ends.len() {
            _ if !finding.was_logged => {}
            MAX_UNLOGGED => self.lines_dropped += 1,
            _ => self.unlogged_ends.push_back(finding.clone()),
        }
        self.remember(Incident::AlwaysFiring(finding));
    }

    /// When there is no room, the oldest of the least severe goes.
    fn remember(&mut self, incident: Incident) {
        let headline = match &incident {
            Incident::AlwaysFiring(finding) => finding.headline(),
            Incident::JudgingNothing { .. } => "Ended: sordino was judging nothing".into(),
            Incident::Upstream { .. } => "Ended: the service was failing".into(),
        };
        self.ended.push_front(Ended { headline, incident });
        let mildness = |at: &usize| match &self.ended[*at].incident {
            Incident::AlwaysFiring(finding) => Some(Condition::from(finding.kind)),
            _ => None,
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
        let waiting = self
            .tracks
            .values_mut()
            .chain(&mut self.unlabelled)
            .filter_map(|track| Some((track.worst_unlogged()?, track)));
        if let Some((kind, track)) = waiting.min_by_key(|(kind, _)| Condition::from(*kind)) {
            track.log(kind, self.tick, |finding| offer(Event::AlwaysFiring(json!(finding))));
        }
        self.judging.log(|finding| offer(Event::JudgingNothing(json!(finding))));
        std::mem::take(&mut self.lines_dropped)
    }

    /// The worst first.
    pub fn findings(&self) -> Vec<Finding> {
        let mut all: Vec<_> = self
            .tracks
            .values()
            .chain(&self.unlabelled)
            .flat_map(|it| it.findings(self.tick))
            .collect();
        all.sort_by_key(|it| (Condition::from(it.kind), Reverse(it.total_anomalies)));
        all
    }

    /// All that is wrong now, the worst first. `counts` may be newer than the latest sample.
    pub fn problems(&self, counts: &Snapshot, sidecar: &Sidecar<'_>) -> Vec<Problem> {
        let (failure, judging) = (self.service.problem(counts), self.judging.problem());
        let is_told = |condition| match condition {
            Condition::EditedRequestsFailing => failure.is_some() || !sidecar.is_enforcing,
            Condition::UpstreamErrors | Condition::ServerErrors => failure.is_some(),
            Condition::Uninspected => judging.is_some(),
            _ => false,
        };
        let mut all: Vec<_> = self.meters.problems(is_told).collect();
        if counts.responses == 0 && failure.is_none() {
            all.push(Problem::new(Condition::NoRequests, String::new()));
        }
        all.extend(failure.into_iter().chain(judging));
        all.extend(anomalies::problems(self.tracks.values(), &self.unlabelled, self.tick));
        all.extend(sidecar.problems(counts));
        all.sort_by_cached_key(Problem::rank);
        all
    }

    /// Those of the last five minutes.
    pub fn responses_lately(&self) -> u64 {
        self.meters.responses_lately()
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
