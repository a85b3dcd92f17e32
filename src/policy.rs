//! Decides what a decision request means: [`Facts`] go in, and a [`Verdict`] and a [`Plan`] come out.
//!
//! This module knows no HTTP and no encoding, and does no I/O. A codec finds the facts in a body,
//! and carries the plan out.

mod actions;
mod checks;
mod facts;
mod required;
mod rules;
pub mod safeguard;
mod verdict;
mod words;

use std::time::SystemTime;

use strum::VariantArray;

pub use actions::{Actions, MAX_ACTIONS, Name};
pub use checks::{Check, Checks, Flaw, Range, Reading};
pub use facts::{Entries, Facts, Given};
pub use required::Required;
pub use rules::{Rule, Rules};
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
        let Facts { variant, segment, request_id, given, has_posteriors_field } = facts;
        let rule = self.find(variant.as_deref());
        let required = &*rule.required;
        let (mut may_overwrite, mut flaws, mut is_reset) = (false, Vec::new(), false);
        let (state, missing, unknown_action) = match given {
            Given::Absent => (State::Absent, required.indices().into(), None),
            Given::Empty => (State::Empty, required.indices().into(), None),
            Given::Malformed => (State::Malformed, Vec::new().into(), None),
            Given::Entries(entries) => {
                let missing = required.lacking_in(&entries);
                let state = if missing.is_empty() { State::Complete } else { State::Partial };
                // A prior for an action that is really there would replace a learned policy's state.
                may_overwrite = rule.policy != Policy::Fixed
                    && missing
                        .iter()
                        .any(|&index| entries.may_stand_for(&self.actions.names()[index]));
                flaws = self.checks.flaws(&entries.assessed, now, &self.actions);
                if let Some(action) = required.null_in(&entries)
                    && !flaws.iter().any(|flaw| flaw.kind == Anomaly::InvalidPosteriors)
                {
                    let action = &self.actions.names()[action];
                    flaws.push(Flaw { kind: Anomaly::InvalidPosteriors, action, key: "." });
                }
                is_reset = rule.detects_reset
                    && missing.is_empty()
                    && entries.assessed.iter().all(|entry| entry.is_prior());
                (state, missing.into(), required.unknown_in(entries, &self.actions))
            }
        };
        let missing: std::borrow::Cow<'_, [usize]> = missing;
        let missing_names = required.joined(&missing, &self.actions);

        let (treatment, plan) = match rule.treatment {
            Treatment::Reject if state != State::Complete => (Treatment::Reject, Plan::Keep),
            _ if signed || state == State::Malformed => (Treatment::Annotate, Plan::Keep),
            Treatment::Fill if state != State::Complete && !may_overwrite => {
                (Treatment::Fill, Plan::Fill(missing))
            }
            Treatment::Strip
                if has_posteriors_field
                    && (rule.policy == Policy::Fixed || state == State::Empty) =>
            {
                (Treatment::Strip, Plan::Strip)
            }
            _ => (Treatment::Annotate, Plan::Keep),
        };
        let of_values = flaws.iter().map(|flaw| flaw.kind);
        let of_values = of_values.chain(is_reset.then_some(Anomaly::ResetPosteriors)).collect();
        let anomalies = Anomalies::of(rule.policy, state, unknown_action.is_some()).with(of_values);
        let verdict = Verdict {
            variant,
            segment,
            request_id,
            caller: None,
            rule,
            state,
            missing: missing_names,
            unknown_action,
            flaws,
            anomalies: anomalies.without(rule.ignore),
            signed,
            treatment,
            application: Application::Enforced,
        };
        (verdict, plan)
    }

    /// The kinds of anomaly that a request under this rule can have.
    pub fn possible_anomalies(&self, rule: &Rule) -> Anomalies {
        let of_states = State::VARIANTS.iter().map(|&it| Anomalies::of(rule.policy, it, true));
        let of_values = [
            Some(Anomaly::InvalidPosteriors),
            self.checks.has_ages().then_some(Anomaly::StalePosteriors),
            rule.detects_reset.then_some(Anomaly::ResetPosteriors),
        ];
        of_states
            .fold(of_values.into_iter().flatten().collect(), Anomalies::with)
            .without(rule.ignore)
    }
}
