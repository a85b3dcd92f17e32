//! One kind of anomaly in one variant. A single request makes it a warning, and a large share of
//! the variant's requests makes it a finding.
//!
//! Lost state, a missing field and a kind for which a rule rejects callers are a finding from 25%
//! and 50 anomalies, and stay one down to 10%. Any other kind is one from 95% and 95 anomalies, and
//! down to 50%. For slow traffic, 20 anomalies are enough if they are spread over 5 s or more. A
//! finding ends as `no_traffic` when the variant has had no request for as long as 20 used to take,
//! and for at least 10 s.

use super::conditions::{Condition, Severity};
use super::detector::{ANY, Detector, Ending, Incident, Level, Rule, SHORT_WINDOW, Share, Tick};
use super::ended::{Ended, Journal};
use super::findings::{EndedFinding, Finding};
use super::problem::Problem;
use super::words::Phrase;
use crate::decision::policy::Anomaly;
use crate::telemetry::{Suspects, VariantCounts, timestamp};

/// For callers that have lost their state or are refused. One caller among several is enough.
///
/// A finding ends soon after its variant's requests stop, because variants come and go.
const GRAVE: Rule<'static> = Rule {
    levels: &[Level::new(0.25, 50), Level::new(0.25, 20).lasting(5)],
    continues_at: 0.1,
    patience: SHORT_WINDOW,
};
const USUAL: Rule<'static> = Rule {
    levels: &[Level::new(0.95, 95), Level::new(0.95, 20).lasting(5)],
    continues_at: 0.5,
    patience: SHORT_WINDOW,
};

/// Outside a finding, the commonest callers are counted anew this often.
const SUSPECTS_SECONDS: u64 = 60;

#[derive(Debug)]
pub struct AnomalyWatch {
    kind: Anomaly,
    /// It rests during a finding.
    warning: Detector,
    finding: Detector,
    /// Whether the rule has rejected most of the latest requests that had this anomaly.
    is_refused: bool,
    is_logged: bool,
}

/// An anomaly that is going on, as the status page needs it.
pub struct Sighting {
    pub kind: Anomaly,
    pub problem: Problem,
    pub is_a_finding: bool,
    pub is_refused: bool,
    /// Its variant is `_other`, which stands for many.
    pub is_shared: bool,
    pub anomalies: u64,
}

impl AnomalyWatch {
    pub fn new(kind: Anomaly) -> Self {
        Self {
            kind,
            warning: Detector::default(),
            finding: Detector::default(),
            is_refused: false,
            is_logged: false,
        }
    }

    /// `rejected` counts the requests of this second that the variant's rule has rejected. Gives a
    /// finding that has ended, if its start was logged.
    pub fn sample(
        &mut self,
        variant: &VariantCounts,
        tick: Tick,
        second: Share,
        rejected: u64,
        journal: &mut Journal,
    ) -> Option<EndedFinding> {
        if second.bad > 0 {
            self.is_refused = can_be_rejected(self.kind) && rejected * 2 > second.bad;
        }
        let rule = if self.is_grave() { GRAVE } else { USUAL };
        if let Some((incident, ending)) = self.finding.observe(rule, tick, second) {
            journal.add(self.ended(variant, &incident, ending, true));
            let line = self.ended_finding(variant, &incident, ending);
            variant.suspects(self.kind).age();
            return if std::mem::take(&mut self.is_logged) { Some(line) } else { None };
        }
        if let Some(finding) = self.finding.incident() {
            if let Some(incident) = self.warning.reset()
                && incident.began_well_before(finding.began)
            {
                journal.add(self.ended(variant, &incident, Ending::Worsened, false));
            }
            return None;
        }
        if let Some((incident, ending)) = self.warning.observe(ANY, tick, second) {
            journal.add(self.ended(variant, &incident, ending, false));
        }
        if tick.number.is_multiple_of(SUSPECTS_SECONDS) {
            variant.suspects(self.kind).age();
        }
        None
    }

    fn is_grave(&self) -> bool {
        Condition::from(self.kind).definition().severity == Severity::Critical || self.is_refused
    }

    fn suspects(&self, variant: &VariantCounts) -> Suspects {
        variant.suspects(self.kind).commonest()
    }

    /// `figures` writes the first sentences of the detail.
    fn problem(
        &self,
        variant: &VariantCounts,
        is_a_finding: bool,
        figures: impl FnOnce(Phrase<'_>) -> String,
    ) -> Problem {
        let suspects = self.suspects(variant);
        let mut detail = figures(Phrase { noun: "request", verb: &format!("had `{}`", self.kind) });
        if let Some(candidates) = suspects.candidates {
            detail += &format!(" The latest {candidates}.");
        }
        let is_critical = is_a_finding && self.is_grave();
        let problem = Problem {
            severity: if is_critical { Severity::Critical } else { Severity::Warning },
            advice: self.advice(&suspects),
            ..Problem::new(self.kind.into(), detail)
        };
        problem.of_variant(variant.route.as_deref(), &variant.label).blaming(suspects)
    }

    /// The likely cause, and what becomes of the requests.
    fn advice(&self, suspects: &Suspects) -> String {
        let cause = if self.kind == Anomaly::PartialPosteriors && suspects.candidates.is_some() {
            "The callers list candidates for which they send no posterior. Look at where they \
             read the posteriors from; a new candidate may have none yet."
        } else {
            Condition::from(self.kind).definition().advice
        };
        let consequence = if self.is_refused {
            " Callers are being refused, because the rule's treatment is `reject`. With `mode: \
             observe` on the rule, the service would answer them."
        } else if self.kind == Anomaly::MissingPosteriors {
            " Meanwhile the service is deciding without it."
        } else {
            ""
        };
        [cause, consequence].concat()
    }

    fn ended(
        &self,
        variant: &VariantCounts,
        incident: &Incident,
        ending: Ending,
        is_a_finding: bool,
    ) -> Ended {
        let problem = self.problem(variant, is_a_finding, |phrase| phrase.in_all(incident.total));
        Ended::of_incident(problem, incident, ending).of_anomaly(self.kind, incident, is_a_finding)
    }

    fn ended_finding(
        &self,
        variant: &VariantCounts,
        incident: &Incident,
        reason: Ending,
    ) -> EndedFinding {
        EndedFinding {
            kind: self.kind,
            route: variant.route.clone(),
            variant: variant.label.clone(),
            began: timestamp(incident.began),
            ended: timestamp(incident.last_bad),
            reason,
            requests: incident.total.requests,
            anomalies: incident.total.bad,
            suspects: self.suspects(variant),
        }
    }

    pub fn sighting(&self, variant: &VariantCounts) -> Option<Sighting> {
        let incident = self.finding.incident().or(self.warning.incident())?;
        let is_a_finding = self.finding.incident().is_some();
        let problem = self.problem(variant, is_a_finding, |phrase| phrase.so_far(incident));
        Some(Sighting {
            kind: self.kind,
            problem: problem.since(incident.began),
            is_a_finding,
            is_refused: self.is_refused,
            is_shared: !variant.stands_for_one(),
            anomalies: incident.total.bad,
        })
    }

    pub fn finding(&self, variant: &VariantCounts) -> Option<Finding> {
        let incident = self.finding.incident()?;
        let suspects = self.suspects(variant);
        Some(Finding {
            kind: self.kind,
            route: variant.route.clone(),
            variant: variant.label.clone(),
            requests: incident.recent.requests,
            anomalies: incident.recent.bad,
            cause: self.advice(&suspects),
            window_seconds: incident.recent_seconds,
            began: timestamp(incident.began),
            total_requests: incident.total.requests,
            total_anomalies: incident.total.bad,
            refused: self.is_refused,
            suspects,
        })
    }

    /// Whether it has a finding that the log has not been told of.
    pub fn awaits_its_line(&self) -> bool {
        self.finding.incident().is_some() && !self.is_logged
    }

    /// `offer` says whether the log took the line.
    pub fn log(&mut self, variant: &VariantCounts, offer: impl FnOnce(Finding) -> bool) {
        self.is_logged = self.finding(variant).is_some_and(offer);
    }
}

/// Whether `treatment: reject` answers this kind with an error.
fn can_be_rejected(kind: Anomaly) -> bool {
    use Anomaly::{MalformedPosteriors, MissingPosteriors, PartialPosteriors, UnknownVariant};
    matches!(kind, MissingPosteriors | PartialPosteriors | MalformedPosteriors | UnknownVariant)
}
