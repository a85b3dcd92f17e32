//! What follows from one variant's evidence, as a result and one sentence.

use serde::Serialize;

use super::cost::{Cost, Times};
use super::evidence::Evidence;
use super::guard::{Meter, Moved};
use super::shares::{MAX_VALUES, Share};
use super::trial::{Example, STATUS};
use super::{Against, Outcome};
use crate::numbers::grouped;

/// If this many treated bodies differ and no original does, chance explains that in one run of 27.
const TOO_OFTEN_FOR_CHANCE: u32 = 3;
const FIELDS_NAMED: usize = 5;

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub result: Outcome,
    pub reason: String,
    /// The bodies that were edited.
    pub compared: u64,
    /// The requests that the proof has made, by taking posteriors out of complete requests.
    pub made_up: u64,
    /// The treated body got another answer than both originals, in the field where most did.
    pub changed: u64,
    /// The original got two different answers.
    pub unstable: u64,
    /// A call got no answer.
    pub failed: u64,
    /// The fields and headers that are noise, and were not compared.
    pub left_out: Vec<String>,
    /// Present if the guard is measured.
    pub guard: Option<Moved>,
    pub cost: Option<Cost>,
    /// For a random decision, the value that moved furthest first.
    pub shares: Vec<Share>,
    /// Present if the shares need more requests to tell.
    pub requests_needed: Option<u64>,
    pub examples: Vec<Example>,
    #[serde(skip)]
    pub times: Times,
}

type Finding = (Outcome, String);

impl Comparison {
    pub fn of(evidence: Evidence, against: &Against, meter: Option<&Meter>) -> Self {
        let compared = evidence.differences.iter().filter(|(field, _)| evidence.is_compared(field));
        let mut comparison = Self {
            compared: evidence.compared,
            made_up: evidence.made_up,
            changed: compared.map(|(_, difference)| difference.requests).max().unwrap_or(0),
            unstable: evidence.unstable,
            failed: evidence.unanswered,
            left_out: evidence.left_out(),
            guard: evidence.guard,
            ..Self::default()
        };
        (comparison.result, comparison.reason) = comparison.by_answers(&evidence, against);
        if comparison.result != Outcome::Inconclusive {
            comparison.say_what_was_compared();
        }
        match (meter, comparison.guard) {
            (Some(meter), Some(moved)) => comparison.weigh_guard(meter, moved),
            _ => comparison.reason += "; quiet was not measured",
        }
        Self { times: evidence.times, ..comparison }
    }

    /// For a variant whose rule edits, if no request of it was edited.
    pub fn mark_unexercised(&mut self) {
        if self.compared == 0 && self.result != Outcome::Noisy {
            self.result = Outcome::Inconclusive;
            self.reason = "its rule edits, but no recorded request needed the edit; record some \
                           that do, or use `mode: verify`"
                .into();
        }
    }

    /// Evidence of harm comes first, then what kept the calls from showing any, and only then `safe`.
    fn by_answers(&mut self, evidence: &Evidence, against: &Against) -> Finding {
        if evidence.compared == 0 {
            if evidence.measured_successes * 2 < evidence.measured {
                let reason = "most originals failed; check the URL's path and --header";
                return (Outcome::Inconclusive, reason.into());
            }
            return (Outcome::Safe, "no body is edited".into());
        }
        if let Some(reason) = self.direct_change(evidence) {
            return (Outcome::Changed, reason);
        }
        if evidence.accepted * 2 <= evidence.compared {
            self.examples.clone_from(&evidence.failures);
            let failed = self.of_all(evidence.compared - evidence.accepted);
            let status = &evidence.failure_status;
            let advice = "check the URL's path and --header";
            let reason = format!("{failed} originals failed ({status}); {advice}");
            return (Outcome::Inconclusive, reason);
        }
        let by_decision = if evidence.is_random(against) {
            self.by_shares(evidence, against.tolerance)
        } else {
            let same = self.of_all(evidence.compared - self.changed);
            (Outcome::Safe, format!("{same} treated bodies got the same answer"))
        };
        if by_decision.0 == Outcome::Changed {
            return by_decision;
        }
        let finding = by_memory(evidence, against).or_else(|| self.doubt(evidence, against));
        if finding.is_some() {
            self.requests_needed = None;
        }
        finding.unwrap_or(by_decision)
    }

    fn of_all(&self, count: u64) -> String {
        format!("{} of {}", grouped(count), grouped(self.compared))
    }

    fn direct_change(&mut self, evidence: &Evidence) -> Option<String> {
        let (field, difference) = evidence.changed_field()?;
        self.examples.clone_from(&difference.examples);
        if field == STATUS && evidence.refused > 0 {
            let advice = "check the prior and the actions against its schema";
            let refused = self.of_all(evidence.refused);
            return Some(format!("the service refused {refused} treated bodies: {advice}"));
        }
        let changed = self.of_all(difference.requests);
        Some(format!("{changed} treated bodies got another answer, in `{field}`"))
    }

    /// Why a change could have gone unseen.
    fn doubt(&mut self, evidence: &Evidence, against: &Against) -> Option<Finding> {
        let inconclusive = |reason| Some((Outcome::Inconclusive, reason));
        if evidence.decision_field.is_none() {
            let noise = evidence.noise_that_may_decide();
            if let Some(wanted) = &evidence.wanted_field
                && (noise.is_some() || against.compare_field.is_some())
            {
                return inconclusive(format!("no answer has `{wanted}`; correct that name"));
            }
            if let Some(field) = noise {
                return inconclusive(format!(
                    "`{field}` differs between two answers to one original, and may be the \
                     decision; name the decision with --compare-field"
                ));
            }
        }
        for (field, difference) in evidence.differences.iter() {
            let is_doubtful = if evidence.is_decision(field) {
                difference.treated > 0
            } else {
                difference.treated >= TOO_OFTEN_FOR_CHANCE && !evidence.is_incidental(field)
            };
            if is_doubtful && !difference.is_noise {
                self.examples.clone_from(&difference.examples);
                return inconclusive(format!(
                    "{} treated bodies got another `{field}`, but not when they were sent again; \
                     use `mode: verify`",
                    self.of_all(difference.requests)
                ));
            }
        }
        let is_telling =
            |field: &&String| evidence.is_compared(field) && !evidence.is_incidental(field);
        if let Some(field) = evidence.drifted.iter().find(is_telling) {
            return inconclusive(format!(
                "an unedited request gets another `{field}` since the treated bodies were sent, so \
                 the service may keep them; use `mode: verify`"
            ));
        }
        if !evidence.suspect_stand_ins.is_empty() {
            return inconclusive(format!(
                "every request got the same decision, perhaps because of the stand-ins for {}; \
                 use `mode: verify`",
                named(&Vec::from_iter(evidence.suspect_stand_ins.iter().cloned()))
            ));
        }
        None
    }

    fn by_shares(&mut self, evidence: &Evidence, tolerance: f64) -> Finding {
        let field = evidence.decision_field.as_deref().unwrap_or("");
        let mut shares = &evidence.shares;
        let mut cohort = String::new();
        // The requests that lack one set of actions may have moved although the whole has not.
        if shares.outcome(tolerance) != Outcome::Changed
            && let Some((missing, own)) = evidence.cohorts.moved(tolerance)
        {
            shares = own;
            cohort = format!(" without {missing}");
        }
        let shares_of = format!("the shares of `{field}`{cohort}");
        if !shares.has_too_many_values {
            self.shares = shares.shares();
        }
        let Some(Share { value, original, treated, margin }) = self.shares.first() else {
            let advice = "give --compare-field one that has fewer";
            let reason = format!("`{field}` has no value or more than {MAX_VALUES}; {advice}");
            return (Outcome::Inconclusive, reason);
        };
        let furthest = format!(
            "`{}` went from {original:.3} to {treated:.3}, give or take {margin:.3}",
            value.as_deref().unwrap_or("no value"),
        );
        let requests = grouped(self.compared);
        let result = shares.outcome(tolerance);
        let reason = match result {
            Outcome::Safe => {
                format!("in {requests} requests, {shares_of} moved by less than {tolerance}")
            }
            Outcome::Changed => format!(
                "in {requests} requests, {shares_of} moved by more than {tolerance}: {furthest}"
            ),
            _ => {
                let needed = shares.trials_needed(tolerance) * self.compared / shares.trials();
                let needed = grouped(*self.requests_needed.insert(needed.max(self.compared + 1)));
                format!(
                    "{furthest}{cohort}; it would take about {needed} requests, and there are {requests}, \
                     so record more"
                )
            }
        };
        (result, reason)
    }

    fn say_what_was_compared(&mut self) {
        if self.made_up > 0 {
            self.reason += &format!(" ({} had posteriors taken out)", grouped(self.made_up));
        }
        if !self.left_out.is_empty() {
            self.reason += &format!(", leaving out {}", named(&self.left_out));
        }
    }

    fn weigh_guard(&mut self, meter: &Meter, Moved { originals, treated }: Moved) {
        let name = meter.name();
        if treated > 0.0 {
            let cause = match self.compared {
                0 => "no body is edited: check the variant's field, and that its rule fills",
                _ => {
                    "the service does not find what it wants: check the posteriors' field and the actions' names"
                }
            };
            let mut reason = format!("treated bodies moved {name} by {treated}; {cause}");
            if self.result == Outcome::Changed {
                reason += &format!("; also, {}", self.reason);
            }
            self.reason = reason;
            self.result = Outcome::Noisy;
        } else if originals == 0.0 && self.compared > self.made_up && self.result == Outcome::Safe {
            self.reason = format!("the originals did not move {name}: {}", meter.why_still());
            self.result = Outcome::Inconclusive;
        }
    }
}

/// Finds a change that shows only because the service caches answers or keeps posteriors.
fn by_memory(evidence: &Evidence, against: &Against) -> Option<Finding> {
    if let Some(field) = evidence.passed_on.iter().find(|field| evidence.is_compared(field)) {
        let reason = format!(
            "the service remembers the treated bodies, and then answers unedited requests \
             otherwise, in `{field}`"
        );
        return Some((Outcome::Changed, reason));
    }
    evidence.first_answers.finding(|field| evidence.is_compared(field), against.tolerance)
}

fn named(fields: &[String]) -> String {
    let first = Vec::from_iter(fields.iter().take(FIELDS_NAMED).map(|field| format!("`{field}`")));
    match fields.len() - first.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
