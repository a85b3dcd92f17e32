//! All that the calls have shown of one variant.

use std::collections::BTreeSet;

use super::cohorts::Cohorts;
use super::cost::Times;
use super::differences::{Difference, Differences, EXAMPLES};
use super::fields::{sounds_incidental, sounds_like_a_time};
use super::first_answers::FirstAnswers;
use super::guard::Moved;
use super::pair::Pair;
use super::seen::Seen;
use super::shares::Shares;
use super::trial::{Example, Odd, STATUS, Trial};
use super::{Against, Outcome};

/// Past so many trials, a cohort that is too small to tell causes no more of them.
const TRIALS_FOR_COHORTS: u64 = 4000;

#[derive(Debug, Default)]
pub struct Evidence {
    /// The edited requests, and how many of them are the proof's own outage.
    pub compared: u64,
    pub made_up: u64,
    /// The trials whose originals both succeeded, those whose originals differed, and those that lack
    /// an answer.
    pub accepted: u64,
    pub unstable: u64,
    pub unanswered: u64,
    /// The trials in which only the treated body failed.
    pub refused: u64,
    /// The first trials whose originals failed, and the status that one of them got.
    pub failures: Vec<Example>,
    pub failure_status: String,
    /// The originals that were sent to measure the guard, and those of them that succeeded.
    pub measured: u64,
    pub measured_successes: u64,
    /// The decision's field as the user has named it, and as an answer has had it.
    pub wanted_field: Option<String>,
    pub decision_field: Option<String>,
    /// The fields whose values read as times, in the first answer that has any.
    clock_fields: BTreeSet<String>,
    pub differences: Differences,
    pub shares: Shares,
    pub cohorts: Cohorts,
    pub first_answers: FirstAnswers,
    /// The fields of other requests' answers that go back and forth with the fills.
    pub passed_on: Vec<String>,
    /// The fields of a baseline's answer that have changed by the end.
    pub drifted: Vec<String>,
    /// The places that have stand-ins, if the service has decided alike for every request.
    pub suspect_stand_ins: BTreeSet<String>,
    pub guard: Option<Moved>,
    pub times: Times,
}

impl Evidence {
    pub fn add_first(&mut self, pair: &Pair, trial: &Trial) {
        self.compared += 1;
        self.made_up += u64::from(pair.is_made_up);
        self.unanswered += u64::from(trial.answers().iter().any(|answer| !answer.is_answered));
        self.unstable += u64::from(trial.differences().iter().any(|(_, odd)| *odd != Odd::Treated));
        match trial.originals.iter().find(|answer| !answer.is_success) {
            None => {
                self.accepted += 1;
                self.refused += u64::from(!trial.treated.is_success);
            }
            Some(failure) if self.failures.len() < EXAMPLES => {
                self.failures.push(trial.example());
                self.failure_status.clone_from(&failure.status);
            }
            Some(_) => {}
        }
        self.wanted_field.clone_from(&pair.decision_field);
        if self.decision_field.is_none() {
            self.decision_field = trial.answers().iter().find_map(|it| it.decision_field.clone());
        }
        if self.clock_fields.is_empty() {
            self.clock_fields.clone_from(&trial.originals[0].clock_fields);
        }
        self.differences.add(trial, true);
        self.add_to_shares(pair, trial);
    }

    pub fn add_again(&mut self, pair: &Pair, trial: &Trial) {
        self.differences.add(trial, false);
        self.add_to_shares(pair, trial);
    }

    fn add_to_shares(&mut self, pair: &Pair, trial: &Trial) {
        if trial.is_success() {
            let decisions = trial.answers().map(|answer| &answer.decisions[..]);
            self.shares.add(decisions);
            self.cohorts.add(&pair.missing, decisions);
        }
    }

    pub fn add_measured(&mut self, answers: &[Seen]) {
        self.measured += answers.len() as u64;
        self.measured_successes += answers.iter().filter(|it| it.is_success).count() as u64;
    }

    pub fn is_decision(&self, field: &str) -> bool {
        self.decision_field.as_deref() == Some(field)
    }

    /// Noise is left out, unless it is in the status or the decision.
    pub fn is_compared(&self, field: &str) -> bool {
        field == STATUS || self.is_decision(field) || !self.differences.is_noise(field)
    }

    pub fn left_out(&self) -> Vec<String> {
        let fields = self.differences.iter().map(|(field, _)| field);
        fields.filter(|field| !self.is_compared(field)).map(str::to_owned).collect()
    }

    fn is_a_time(&self, field: &str) -> bool {
        sounds_like_a_time(field) || self.clock_fields.contains(field)
    }

    /// Whether it may be expected to differ now and then with no cause in the request.
    pub fn is_incidental(&self, field: &str) -> bool {
        !self.is_decision(field) && (sounds_incidental(field) || self.is_a_time(field))
    }

    /// A field that is left out, and is neither a time nor an id that is new in each answer.
    pub fn noise_that_may_decide(&self) -> Option<&str> {
        for (field, difference) in self.differences.iter() {
            let repeats = difference.treated + difference.original > 0;
            let is_an_id = sounds_incidental(field) && !repeats;
            if !self.is_compared(field) && !is_an_id && !self.is_a_time(field) {
                return Some(field);
            }
        }
        None
    }

    /// A field in which the edit has changed answers. The decision is preferred.
    pub fn changed_field(&self) -> Option<(&str, &Difference)> {
        let changed = self.differences.iter().filter(|(field, difference)| {
            if self.is_decision(field) && difference.is_noise {
                // A random decision may move within the tolerance, which its shares judge.
                return difference.is_confirmed;
            }
            self.is_compared(field) && self.differences.follows_the_edit(difference)
        });
        changed.max_by_key(|(field, difference)| (difference.requests, self.is_decision(field)))
    }

    /// The fields in which this trial's treated answer is the odd one, if that is still news.
    pub fn fields_to_confirm(&self, trial: &Trial) -> Vec<String> {
        if self.changed_field().is_some_and(|(_, difference)| difference.is_confirmed) {
            return Vec::new();
        }
        let mut differences = trial.differences();
        differences.retain(|(field, odd)| *odd == Odd::Treated && self.is_compared(field));
        differences.into_iter().map(|(field, _)| field).collect()
    }

    /// Whether the decision is judged by its shares. `--compare-field` says that it is random.
    pub fn is_random(&self, against: &Against) -> bool {
        let Some(field) = &self.decision_field else { return false };
        against.compare_field.is_some() || self.differences.is_noise(field)
    }

    pub fn needs_more_trials(&self, against: &Against) -> bool {
        let tolerance = against.tolerance;
        let is_changed = self.changed_field().is_some()
            || self.shares.outcome(tolerance) == Outcome::Changed
            || self.cohorts.has(Outcome::Changed, tolerance);
        if is_changed || !self.is_random(against) || self.shares.has_too_many_values {
            return false;
        }
        self.shares.outcome(tolerance) == Outcome::Inconclusive
            || self.cohorts.has(Outcome::Inconclusive, tolerance)
                && self.shares.trials() < TRIALS_FOR_COHORTS
    }
}
