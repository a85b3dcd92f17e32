//! The conditions that are a share of the whole pod's requests, each as one row of a table.

use std::time::SystemTime;

use super::conditions::{Condition, Ongoing};
use super::detector::{ANY, Detector, Ending, Incident, Level, Rule, Share, Tick};
use super::ended::{Ended, Journal};
use super::problem::Problem;
use super::words::{Phrase, code, commonest_reason};
use crate::telemetry::{Answers, LatestErrors, Totals};

/// Fewer failures than this, or fewer answers of 4xx, raise no alarm. The chart's alerts have the
/// same floors.
const FAILURES: u64 = 5;
const CLIENT_ERRORS: u64 = 20;

/// What one second has brought.
pub struct Second<'s> {
    pub counts: &'s Totals,
    /// The answers to decision requests. Where the config has no route, that is all answers.
    pub decisions: &'s Answers,
    pub others: &'s Answers,
    /// Requests that the service has left without an answer, of those and the answered ones.
    pub stuck: Share,
    /// How far the guard's own counter has moved although every request was enforced.
    pub guard_warnings: u64,
    pub errors: &'s LatestErrors,
}

struct Row {
    condition: Condition,
    count: fn(&Second<'_>) -> Share,
    rule: Rule<'static>,
    phrase: Phrase<'static>,
    /// A sentence about the cause of this second's bad requests.
    cause: fn(&Second<'_>) -> Option<String>,
}

impl Row {
    /// Whether it counts some of the pod's requests. The guard's own warnings are a plain count.
    fn is_a_share(&self) -> bool {
        self.condition != Condition::GuardFiring
    }
}

/// A row comes after those that can explain it; see [`Condition::explains`].
static ROWS: [Row; 11] = [
    Row {
        condition: Condition::ServiceHangs,
        count: |second| second.stuck,
        rule: Rule::new(&[Level::new(0.9, FAILURES)], 0.5),
        phrase: Phrase { noun: "request", verb: "got no answer" },
        cause: |_| None,
    },
    Row {
        condition: Condition::ServiceFailing,
        count: |Second { decisions, .. }| {
            Share::new(decisions.server_errors() + decisions.missing, decisions.exchanges())
        },
        rule: Rule::new(&[Level::new(0.5, FAILURES)], 0.25),
        phrase: Phrase { noun: "request", verb: "got a 5xx or no answer" },
        cause: |second| {
            if second.decisions.missing > second.decisions.server_errors() {
                latest(&second.errors.upstream)
            } else {
                commonest_status(second.decisions, 500)
            }
        },
    },
    Row {
        condition: Condition::ServiceRefusing,
        count: |Second { decisions, .. }| {
            Share::new(decisions.client_errors(), decisions.responses)
        },
        rule: Rule::new(&[Level::new(0.5, CLIENT_ERRORS)], 0.25),
        phrase: Phrase { noun: "request", verb: "got a 4xx" },
        cause: |second| commonest_status(second.decisions, 400),
    },
    Row {
        condition: Condition::Overloaded,
        count: |Second { counts, .. }| Share::new(counts.overloads, counts.responses),
        rule: Rule::new(&[Level::new(0.0, FAILURES)], 0.0),
        phrase: Phrase { noun: "request", verb: "found no room" },
        cause: |second| latest(&second.errors.overload),
    },
    Row {
        condition: Condition::UpstreamErrors,
        // A caller fails on any path, but the good answers of a busier path must not hide that.
        count: |Second { counts, decisions, .. }| {
            Share::new(counts.upstream_errors, decisions.responses + counts.upstream_errors)
        },
        rule: Rule::new(&[Level::new(0.01, FAILURES)], 0.005),
        phrase: Phrase { noun: "request", verb: "got no answer" },
        cause: |second| latest(&second.errors.upstream),
    },
    Row {
        condition: Condition::ServerErrors,
        count: |Second { decisions, .. }| {
            Share::new(decisions.server_errors(), decisions.responses)
        },
        // A healthy service with one 500 in 1,000 has five in 500 requests several times a week. So
        // the lower share needs more evidence.
        rule: Rule::new(&[Level::new(0.1, FAILURES), Level::new(0.01, 3 * FAILURES)], 0.005),
        phrase: Phrase { noun: "request", verb: "got a 5xx" },
        cause: |second| commonest_status(second.decisions, 500),
    },
    Row {
        condition: Condition::OtherPathsFailing,
        count: |Second { others, .. }| Share::new(others.server_errors(), others.responses),
        // Probes and scanners are among these requests.
        rule: Rule::new(&[Level::new(0.1, CLIENT_ERRORS)], 0.05),
        phrase: Phrase { noun: "request", verb: "got a 5xx" },
        cause: |second| commonest_status(second.others, 500),
    },
    Row {
        condition: Condition::Uninspected,
        count: |Second { counts, .. }| {
            Share::new(counts.all_uninspected(), counts.all_uninspected() + counts.judged)
        },
        rule: Rule::new(&[Level::new(0.5, FAILURES), Level::new(0.05, CLIENT_ERRORS)], 0.025),
        phrase: Phrase { noun: "decision request", verb: "went through uninspected" },
        cause: |second| {
            let reason = commonest_reason(&second.counts.uninspected)?;
            Some(format!("The most common reason is `{reason}`: {}.", reason.describe()))
        },
    },
    Row {
        condition: Condition::OutsidersRefused,
        count: |Second { counts, .. }| Share::new(counts.outsiders, counts.responses),
        rule: ANY,
        phrase: Phrase { noun: "request", verb: "came from outside" },
        cause: |second| latest_caller(&second.errors.outsider),
    },
    Row {
        condition: Condition::ForwardingHeadersDropped,
        count: |Second { counts, .. }| Share::new(counts.untrusted, counts.responses),
        rule: ANY,
        phrase: Phrase { noun: "request", verb: "lost the forwarding headers" },
        cause: |second| latest_caller(&second.errors.untrusted),
    },
    Row {
        condition: Condition::GuardFiring,
        // The counter is read only every 15 s, so its warnings are no share of one second's
        // requests. With no good requests to go by, the problem stays as long as its alert.
        count: |second| Share::new(second.guard_warnings, 0),
        rule: ANY,
        phrase: Phrase { noun: "warning", verb: "showed in the service's own counter" },
        cause: |_| None,
    },
];

fn latest(error: &Option<(SystemTime, String)>) -> Option<String> {
    let (_, text) = error.as_ref()?;
    Some(format!("The latest cause: {}.", code(text)))
}

/// Such an error names the caller's address in its first sentence, and then gives advice.
fn latest_caller(error: &Option<(SystemTime, String)>) -> Option<String> {
    let (_, text) = error.as_ref()?;
    Some(format!("The latest: {}.", text.split(". ").next()?.trim_end_matches('.')))
}

/// `class` is 400 or 500.
fn commonest_status(answers: &Answers, class: u16) -> Option<String> {
    let (status, _) = answers.errors.range(class..class + 100).max_by_key(|(_, count)| **count)?;
    Some(format!("The most common status is {status}."))
}

struct Meter {
    row: &'static Row,
    detector: Detector,
    cause: Option<String>,
}

impl Meter {
    fn problem(&self, figures: String) -> Problem {
        let detail = match &self.cause {
            Some(cause) => format!("{figures} {cause}"),
            None => figures,
        };
        Problem::new(self.row.condition, detail)
    }

    fn figures(&self, incident: &Incident, has_ended: bool) -> String {
        let phrase = self.row.phrase;
        if !self.row.is_a_share() {
            phrase.count_alone(incident)
        } else if has_ended {
            phrase.in_all(incident.total)
        } else {
            phrase.so_far(incident)
        }
    }

    fn ended(&self, incident: &Incident, ending: Ending) -> Ended {
        let problem = self.problem(self.figures(incident, true));
        // A plain count has no good requests that could show how it ended. It has just stopped.
        let ending = if self.row.is_a_share() { ending } else { Ending::Recovered };
        Ended::of_incident(problem, incident, ending)
    }
}

pub struct Meters([Meter; ROWS.len()]);

impl Default for Meters {
    fn default() -> Self {
        Self(ROWS.each_ref().map(|row| Meter { row, detector: Detector::default(), cause: None }))
    }
}

impl Meters {
    /// `ongoing` has the conditions that were found elsewhere, and gains those of the meters.
    ///
    /// A meter rests while another condition explains it. If it had an incident of its own well
    /// before that condition began, the incident ends here and gets its entry.
    pub fn sample(
        &mut self,
        tick: Tick,
        second: &Second<'_>,
        ongoing: &mut Vec<Ongoing>,
        journal: &mut Journal,
    ) {
        for meter in &mut self.0 {
            let Row { condition, rule, .. } = *meter.row;
            if let Some(graver) = ongoing.iter().find(|it| it.condition.explains(condition)) {
                if let Some(incident) = meter.detector.reset()
                    && incident.began_well_before(graver.began)
                {
                    journal.add(meter.ended(&incident, Ending::Worsened));
                }
                continue;
            }
            let share = (meter.row.count)(second);
            if rule.is_bad(share) {
                meter.cause = (meter.row.cause)(second);
            }
            if let Some((incident, ending)) = meter.detector.observe(rule, tick, share) {
                journal.add(meter.ended(&incident, ending));
            }
            if let Some(incident) = meter.detector.incident() {
                ongoing.push(Ongoing { condition, began: incident.began });
            }
        }
    }

    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for meter in &self.0 {
            if let Some(incident) = meter.detector.incident() {
                problems.push(meter.problem(meter.figures(incident, false)).since(incident.began));
            }
        }
        problems
    }
}
