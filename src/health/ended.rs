//! The record of problems that are over, which is `ended` in `/status.json`.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::conditions::{Condition, Severity};
use super::detector::{Ending, Incident, LONG_WINDOW};
use super::problem::Problem;
use super::words::{clock, code, of_route};
use crate::decision::policy::Anomaly;
use crate::telemetry::{Counted, timestamp};

const MAX_ENTRIES: usize = 20;
/// The most variants that one entry names.
const MAX_VARIANTS: usize = 20;

/// A problem that is over. Its words are in the past tense, and give no advice.
#[derive(Debug, Clone, Serialize)]
pub struct Ended {
    headline: String,
    /// `always_firing` for a finding, `upstream` for a failure of the service, or else the condition.
    of: &'static str,
    condition: &'static str,
    /// What it was at its worst.
    severity: Severity,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<String>,
    /// Where there were several, this is the one that was hit worst.
    #[serde(skip_serializing_if = "Option::is_none")]
    variant: Option<String>,
    began: String,
    ended: String,
    reason: Ending,
    detail: String,
    #[serde(flatten)]
    anomalies: Option<AnomalyTotals>,
    callers: Vec<Counted>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    actions: Vec<Counted>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fields: Vec<Counted>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    variants: Vec<Counted>,
    /// Present if an alert counts its requests, and so goes on firing after its end.
    #[serde(skip)]
    alert_ends: Option<SystemTime>,
}

#[derive(Debug, Clone, Copy, Serialize)]
struct AnomalyTotals {
    kind: Anomaly,
    requests: u64,
    anomalies: u64,
}

impl Ended {
    /// For a problem that was a state, such as a failed reload. Its detail has to be in the past
    /// tense.
    pub fn of_state(problem: Problem, now: SystemTime) -> Self {
        Self::new(problem, now, Ending::Recovered)
    }

    pub fn of_incident(problem: Problem, incident: &Incident, reason: Ending) -> Self {
        let has_alerts = !problem.alerts.is_empty();
        let mut entry = Self::new(problem.since(incident.began), incident.last_bad, reason);
        if has_alerts && reason != Ending::Worsened {
            entry.alert_ends = Some(incident.last_bad + Duration::from_secs(LONG_WINDOW));
        }
        entry
    }

    pub fn of_anomaly(self, kind: Anomaly, incident: &Incident, is_a_finding: bool) -> Self {
        let (requests, anomalies) = (incident.total.requests, incident.total.bad);
        Self {
            of: if is_a_finding { "always_firing" } else { self.of },
            anomalies: Some(AnomalyTotals { kind, requests, anomalies }),
            ..self
        }
    }

    fn new(problem: Problem, ended: SystemTime, reason: Ending) -> Self {
        let condition = problem.known_condition().expect("this pod made the problem");
        let is_an_outage = condition.is_of_the_service() && problem.severity == Severity::Critical;
        let mut entry = Self {
            headline: String::new(),
            of: if is_an_outage { "upstream" } else { condition.name() },
            condition: condition.name(),
            severity: problem.severity,
            route: problem.route,
            variant: problem.variant,
            began: problem.began.unwrap_or_else(|| timestamp(ended)),
            ended: timestamp(ended),
            reason,
            detail: problem.detail,
            anomalies: None,
            callers: problem.callers,
            actions: problem.actions,
            fields: problem.fields,
            variants: problem.variants,
            alert_ends: None,
        };
        entry.write_headline(entry.variant.as_deref().map(code));
        entry
    }

    /// `subject` names its variants.
    fn write_headline(&mut self, subject: Option<String>) {
        let condition = Condition::named(self.condition).expect("it came from one");
        let end = if self.reason == Ending::NoTraffic { "No longer seen" } else { "Ended" };
        self.headline = format!("{end}: {}", condition.definition().past);
        if let Some(subject) = subject {
            self.headline += &format!(" {subject}{}", of_route(self.route.as_deref()));
        }
    }

    /// Whether both are one kind of anomaly, in different variants of one route at the same time.
    fn has_the_cause_of(&self, other: &Self) -> bool {
        self.anomalies.is_some()
            && (self.condition, &self.route) == (other.condition, &other.route)
            && self.variant != other.variant
            && self.began <= other.ended
            && other.began <= self.ended
    }

    fn anomaly_count(&self) -> u64 {
        self.anomalies.map_or(0, |totals| totals.anomalies)
    }

    /// Its variants by name. `_other` is no name, but it knows some of those that it stands for.
    fn named_variants(&self) -> Vec<Counted> {
        match &self.variant {
            Some(name) if self.variants.is_empty() => {
                vec![Counted { name: name.into(), count: self.anomaly_count() }]
            }
            _ => self.variants.clone(),
        }
    }

    /// Makes one entry of two with the same cause. It has the figures of the worse one.
    fn merged(self, other: Self) -> Self {
        let gravity = |it: &Self| (std::cmp::Reverse(it.severity), it.anomaly_count());
        let (mut worse, milder) =
            if gravity(&self) >= gravity(&other) { (self, other) } else { (other, self) };
        let mut variants = worse.named_variants();
        for variant in milder.named_variants() {
            if !variants.iter().any(|known| known.name == variant.name) {
                variants.push(variant);
            }
        }
        let subject = match &variants[..] {
            [only] => code(&only.name),
            all if all.len() < MAX_VARIANTS => format!("{} variants", all.len()),
            _ => format!("{MAX_VARIANTS} or more variants"),
        };
        if variants.len() > 1 {
            worse.detail = String::new();
        }
        variants.truncate(MAX_VARIANTS);
        worse.variants = variants;
        worse.began = worse.began.min(milder.began);
        worse.ended = worse.ended.max(milder.ended);
        worse.alert_ends = worse.alert_ends.max(milder.alert_ends);
        worse.write_headline(Some(subject));
        worse
    }

    /// Adds what has become of it to the detail.
    fn told_at(mut self, now: SystemTime) -> Self {
        let mut sentences = vec![self.detail];
        match self.reason {
            Ending::Recovered if self.anomalies.is_some() => {
                sentences.push("The requests then recovered.".into());
            }
            Ending::Recovered => {}
            Ending::NoTraffic => {
                sentences.push("Whether it recovered is not known: the requests stopped.".into());
            }
            Ending::Worsened => sentences.push("It then grew into a more serious problem.".into()),
        }
        if let Some(end) = self.alert_ends.filter(|&end| now < end) {
            let end = clock(end);
            sentences.push(format!("Alerts look back 5 minutes, so one may fire until {end}."));
        }
        self.detail = sentences.join(" ").trim().into();
        self
    }
}

#[derive(Debug, Default)]
pub struct Journal {
    /// The newest is first.
    entries: VecDeque<Ended>,
}

impl Journal {
    /// When there is no room, the oldest of the mildest goes.
    pub fn add(&mut self, mut entry: Ended) {
        if let Some(at) = self.entries.iter().position(|other| entry.has_the_cause_of(other))
            && let Some(other) = self.entries.remove(at)
        {
            entry = other.merged(entry);
        }
        self.entries.push_front(entry);
        if self.entries.len() > MAX_ENTRIES {
            let mildest = (0..self.entries.len()).max_by_key(|&at| self.entries[at].severity);
            self.entries.remove(mildest.unwrap_or(MAX_ENTRIES));
        }
    }

    pub fn entries(&self, now: SystemTime) -> Vec<Ended> {
        self.entries.iter().map(|entry| entry.clone().told_at(now)).collect()
    }
}
