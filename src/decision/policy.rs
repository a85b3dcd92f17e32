//! Decides what a decision request means: [`Facts`] go in, and a [`Verdict`] and a [`Plan`] come out.
//!
//! This module knows no HTTP and no encoding, and does no I/O. A codec finds the facts in a body,
//! and carries the plan out.

mod actions;
mod checks;
mod facts;
mod fields;
mod required;
mod rules;
mod spelling;
mod verdict;
mod words;

use std::borrow::Cow;
use std::time::SystemTime;

use strum::VariantArray;

pub use actions::{ActionSet, Actions, MAX_ACTIONS, Name, OTHER_ACTION};
pub use checks::{Check, Checks, Flaw, Range, Reading};
pub use facts::{Candidates, Entries, Facts, Given, Unlisted};
pub use fields::{FieldEdits, FieldFacts, FieldRules, FieldSet, MAX_FIELDS};
pub use required::Required;
pub use rules::{Rule, Rules};
pub use spelling::{are_spelled_alike, below, fold};
pub use verdict::{Application, Plan, Verdict};
pub use words::{Anomalies, Anomaly, Policy, State, Treatment, Uninspected};

impl Rules {
    /// Judges one request. A `signed` body is never edited. Without `now`, no entry is stale.
    pub fn judge(
        &self,
        facts: Facts,
        signed: bool,
        now: Option<SystemTime>,
    ) -> (Verdict<'_>, Plan<'_>) {
        let Facts { variant, segment, request_id, mut given, candidates, .. } = facts;
        let rule = self.find(variant.as_deref());
        let required = &*rule.required;
        let wanted = candidates.as_ref().map_or(required.indices(), |own| &own.all);
        if rule.treatment == Treatment::Fill
            && would_add_a_second_spelling(
                &given,
                candidates.as_deref(),
                wanted,
                facts.has_other_spelling,
            )
        {
            given = Given::Malformed;
        }
        // Where no action is wanted, none is missing, and the guard has nothing to warn of.
        let is_moot = wanted.is_empty() && !matches!(given, Given::Malformed);
        let (flaws, is_prior) = match &mut given {
            Given::Entries(entries) => self.assess(entries, wanted, candidates.is_some(), now),
            _ => (Vec::new(), false),
        };
        let missing: Cow<'_, [usize]> = match (&given, candidates.as_ref()) {
            (Given::Malformed, _) => Vec::new().into(),
            (_, Some(own)) => own.lacking.clone().into(),
            (Given::Entries(entries), None) => required.lacking_in(entries).into(),
            (_, None) => required.indices().into(),
        };
        // A prior in place of real values would replace a learned policy's state.
        let mut may_overwrite = rule.policy != Policy::Fixed && facts.may_hold_zeros;
        let mut unknown_action = None;
        let state = match given {
            _ if is_moot => State::Complete,
            Given::Absent => State::Absent,
            Given::Empty => State::Empty,
            Given::Malformed => State::Malformed,
            Given::Entries(entries) => {
                if candidates.is_none() {
                    // An action that seems to be missing may be there under its number or its name.
                    may_overwrite = rule.policy != Policy::Fixed
                        && missing
                            .iter()
                            .any(|&index| entries.may_stand_for(self.actions.name(index)));
                    unknown_action = required.unknown_in(*entries, &self.actions);
                }
                if missing.is_empty() { State::Complete } else { State::Partial }
            }
        };
        let is_reset = rule.detects_reset && is_prior && state == State::Complete && !is_moot;
        let (missing_names, missing_unlisted) = match candidates {
            None => (required.joined(&missing, &self.actions), 0),
            Some(_) => {
                let (names, unlisted) = required::joined_candidates(&missing, &self.actions);
                (names.into(), unlisted)
            }
        };

        let (treatment, plan) = match rule.treatment {
            Treatment::Reject if state != State::Complete => (Treatment::Reject, Plan::Keep),
            _ if signed || state == State::Malformed => (Treatment::Annotate, Plan::Keep),
            Treatment::Fill if state != State::Complete && !may_overwrite && facts.can_fill => {
                (Treatment::Fill, Plan::Fill(missing))
            }
            Treatment::Strip
                if facts.has_posteriors_field
                    && !is_moot
                    && (rule.policy == Policy::Fixed || state == State::Empty) =>
            {
                (Treatment::Strip, Plan::Strip)
            }
            _ => (Treatment::Annotate, Plan::Keep),
        };
        let wanted_edits = if treatment == Treatment::Reject {
            FieldEdits::default()
        } else {
            rule.fields.edits_for(facts.fields)
        };
        let missing_fields = rule.fields.required & facts.fields.absent;
        let of_values = flaws.iter().map(|flaw| flaw.kind);
        let of_values = of_values.chain(is_reset.then_some(Anomaly::ResetPosteriors)).collect();
        let judged = Some(state).filter(|_| !is_moot);
        let mut anomalies =
            Anomalies::of(rule.policy, judged, unknown_action.is_some()).with(of_values);
        if !missing_fields.is_empty() {
            anomalies.insert(Anomaly::MissingField);
        }
        let verdict = Verdict {
            variant,
            segment,
            request_id,
            caller: None,
            rule,
            state,
            missing: missing_names,
            missing_unlisted,
            candidates: candidates.as_ref().map(|own| own.all.len()),
            unknown_action,
            flaws,
            anomalies: anomalies.without(rule.ignore),
            signed,
            treatment,
            fields: if signed { FieldEdits::default() } else { wanted_edits },
            needs_field_edits: !wanted_edits.is_empty(),
            missing_fields,
            application: Application::Enforced,
        };
        (verdict, plan)
    }

    /// The flaws of the entries that count, and whether all of those have the prior's numbers. Of a
    /// request with its own candidates only theirs do, and otherwise those of all listed actions.
    fn assess(
        &self,
        entries: &mut Entries,
        wanted: &[usize],
        are_own: bool,
        now: Option<SystemTime>,
    ) -> (Vec<Flaw<'_>>, bool) {
        let own: Option<ActionSet> = are_own.then(|| wanted.iter().copied().collect());
        let listed = self.actions.names().len();
        let assessed =
            entries.assessed.take(|it| own.as_ref().map_or(it < listed, |own| own.contains(it)));
        let mut flaws = self.checks.flaws(&assessed, now, &self.actions);
        if let Some(action) = entries.first_null(wanted)
            && !flaws.iter().any(|flaw| flaw.kind == Anomaly::InvalidPosteriors)
        {
            let action = self.actions.name(action);
            flaws.push(Flaw { kind: Anomaly::InvalidPosteriors, action, key: "." });
        }
        (flaws, assessed.iter().all(|entry| entry.is_prior()))
    }

    /// The kinds of anomaly that a request under this rule can have.
    pub fn possible_anomalies(&self, rule: &Rule) -> Anomalies {
        let of_states =
            State::VARIANTS.iter().map(|&it| Anomalies::of(rule.policy, Some(it), true));
        let of_values = [
            Some(Anomaly::InvalidPosteriors),
            self.checks.has_ages().then_some(Anomaly::StalePosteriors),
            rule.detects_reset.then_some(Anomaly::ResetPosteriors),
            (!rule.fields.required.is_empty()).then_some(Anomaly::MissingField),
        ];
        of_states
            .fold(of_values.into_iter().flatten().collect(), Anomalies::with)
            .without(rule.ignore)
    }
}

/// Whether a fill would put a key beside one that the service may take for the same, and so replace
/// the caller's value. `has_other_spelling` is about the keys that lead to the posteriors.
fn would_add_a_second_spelling(
    given: &Given,
    candidates: Option<&Candidates>,
    wanted: &[usize],
    has_other_spelling: bool,
) -> bool {
    let Given::Entries(entries) = given else { return has_other_spelling && !wanted.is_empty() };
    if !has_other_spelling && entries.misspelled.is_unused() {
        return false;
    }
    let is_affected = |&action: &usize| has_other_spelling || entries.misspelled.contains(action);
    match candidates {
        Some(own) => own.lacking.iter().any(is_affected),
        None => wanted.iter().filter(|&&action| !entries.has(action)).any(is_affected),
    }
}
