//! One variant's recent requests, its anomalies, and the edits of it that the service has refused.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use strum::VariantArray;

use super::anomaly::{AnomalyWatch, Sighting};
use super::conditions::Condition;
use super::detector::{ANY, Detector, SHORT_WINDOW, Share, Tick};
use super::ended::{Ended, Journal};
use super::findings::{EndedFinding, Finding};
use super::problem::Problem;
use super::words::Phrase;
use crate::decision::policy::Anomaly;
use crate::telemetry::{Suspects, VariantCounts, VariantSnapshot, VariantTotals};

/// Each of these is a comparison of its own, so the edit is evidently what was refused.
const REFUSED_EDITS: Phrase<'static> =
    Phrase { noun: "request", verb: "failed with the edit, and succeeded without it" };

/// What a variant has done in the short window.
#[derive(Debug, Default)]
pub struct Recent {
    pub requests_per_second: f64,
    pub p99_ms: Option<f64>,
    pub anomalies: u64,
    /// These two may be older than the window.
    pub last_anomaly: Option<SystemTime>,
    pub suspects: BTreeMap<Anomaly, Suspects>,
}

#[derive(Debug)]
pub struct VariantWatch {
    counts: Arc<VariantCounts>,
    /// The totals at the start of the short window, and after each of its seconds.
    totals: VecDeque<VariantTotals>,
    /// Only the kinds that the variant has ever had.
    anomalies: BTreeMap<Anomaly, AnomalyWatch>,
    last_anomaly: Option<SystemTime>,
    refused_edits: Detector,
}

impl VariantWatch {
    pub fn new(counts: Arc<VariantCounts>) -> Self {
        Self {
            counts,
            totals: [VariantTotals::default()].into(),
            anomalies: BTreeMap::new(),
            last_anomaly: None,
            refused_edits: Detector::default(),
        }
    }

    pub fn is_of(&self, counts: &Arc<VariantCounts>) -> bool {
        Arc::ptr_eq(&self.counts, counts)
    }

    pub fn name(&self) -> (Option<&str>, &str) {
        (self.counts.route.as_deref(), &self.counts.label)
    }

    /// Whether its label stands for many variants.
    pub fn is_shared(&self) -> bool {
        !self.counts.stands_for_one()
    }

    /// Gives the findings that have ended and need a line. `are_refusals_explained` says that
    /// another problem, such as a suspension, already tells of the refused edits.
    pub fn sample(
        &mut self,
        tick: Tick,
        now: &VariantSnapshot,
        are_refusals_explained: bool,
        journal: &mut Journal,
    ) -> Vec<EndedFinding> {
        let before = self.totals[self.totals.len() - 1];
        if self.totals.len() as u64 > SHORT_WINDOW {
            self.totals.pop_front();
        }
        self.totals.push_back(now.totals);
        let requests = now.totals.requests - before.requests;

        if now.totals.anomalies != before.anomalies {
            self.last_anomaly = Some(tick.end);
            for &kind in Anomaly::VARIANTS {
                if now.totals.anomalies[kind as usize] > 0 {
                    self.anomalies.entry(kind).or_insert_with(|| AnomalyWatch::new(kind));
                }
            }
        }
        let mut lines = Vec::new();
        let rejected = now.totals.rejected - before.rejected;
        for (&kind, watch) in &mut self.anomalies {
            let anomalies = now.totals.anomalies[kind as usize] - before.anomalies[kind as usize];
            let second = Share::new(anomalies, requests);
            lines.extend(watch.sample(&self.counts, tick, second, rejected, journal));
        }

        let refused = Share::new(now.totals.resent_accepted - before.resent_accepted, requests);
        if are_refusals_explained {
            self.refused_edits.reset();
        } else if let Some((incident, ending)) = self.refused_edits.observe(ANY, tick, refused) {
            let problem = self.refusals_as_a_problem(REFUSED_EDITS.in_all(incident.total));
            journal.add(Ended::of_incident(problem, &incident, ending));
        }
        lines
    }

    fn refusals_as_a_problem(&self, mut detail: String) -> Problem {
        if let Some((_, status)) = self.counts.edits.latest_refusal() {
            detail += &format!(" The latest refusal was a {status}.");
        }
        let (route, variant) = self.name();
        Problem::new(Condition::EditsRefused, detail).of_variant(route, variant)
    }

    pub fn refused_edits(&self) -> Option<Problem> {
        let incident = self.refused_edits.incident()?;
        Some(self.refusals_as_a_problem(REFUSED_EDITS.so_far(incident)).since(incident.began))
    }

    pub fn sightings(&self) -> impl Iterator<Item = Sighting> {
        self.anomalies.values().filter_map(|watch| watch.sighting(&self.counts))
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.anomalies.values().filter_map(|watch| watch.finding(&self.counts))
    }

    /// The gravest kind whose finding has no line yet.
    pub fn worst_unlogged(&self) -> Option<Anomaly> {
        let unlogged = self.anomalies.iter().filter(|(_, watch)| watch.awaits_its_line());
        unlogged.map(|(&kind, _)| kind).min_by_key(|&kind| Condition::from(kind))
    }

    /// `offer` says whether the log took the line.
    pub fn log(&mut self, kind: Anomaly, offer: impl FnOnce(Finding) -> bool) {
        if let Some(watch) = self.anomalies.get_mut(&kind) {
            watch.log(&self.counts, offer);
        }
    }

    pub fn recent(&self, tick: Tick) -> Recent {
        let (then, now) = (&self.totals[0], &self.totals[self.totals.len() - 1]);
        let seconds = tick.number.clamp(1, SHORT_WINDOW);
        let kinds = self.anomalies.keys();
        Recent {
            requests_per_second: (now.requests - then.requests) as f64 / seconds as f64,
            p99_ms: now.latency.since(&then.latency).p99_ms(),
            anomalies: now.all_anomalies() - then.all_anomalies(),
            last_anomaly: self.last_anomaly,
            suspects: kinds.map(|&kind| (kind, self.counts.suspects(kind).commonest())).collect(),
        }
    }
}
