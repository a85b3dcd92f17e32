//! The counts of one variant.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use strum::{EnumCount, VariantArray};

use super::Count;
use super::edits::Edits;
use super::histogram::Histogram;
use super::labels::{NONE, OTHER};
use super::missing::MissingCounts;
use super::missing_fields::MissingFields;
use super::suspects::SuspectCounts;
use crate::config::settings;
use crate::decision::policy::{Anomaly, Application, Policy, State, Treatment, Verdict};
use crate::telemetry::log::Tally;

/// Everything that is counted under one `variant` label of one route.
#[derive(Debug)]
pub struct VariantCounts {
    pub route: Option<Arc<str>>,
    pub label: String,
    /// Those that were enforced, and those that were only observed.
    requests: [[[[Count; 2]; Treatment::COUNT]; State::COUNT]; Policy::COUNT],
    pub anomalies: [Tally; Anomaly::COUNT],
    suspects: [SuspectCounts; Anomaly::COUNT],
    pub missing_fields: MissingFields,
    pub latency: Histogram,
    pub edits: Edits,
    /// The observed effects up to the latest change of its route.
    outdated: Mutex<Effects>,
    pub signed: Count,
    pub missing: Arc<MissingCounts>,
}

impl VariantCounts {
    pub fn new(route: Option<&Arc<str>>, label: &str, log: &settings::Log) -> Arc<Self> {
        Arc::new(Self {
            route: route.cloned(),
            label: label.to_owned(),
            requests: Default::default(),
            anomalies: std::array::from_fn(|_| Tally::new(log)),
            suspects: Default::default(),
            missing_fields: MissingFields::default(),
            latency: Histogram::default(),
            edits: Edits::new(log),
            outdated: Mutex::default(),
            signed: Count::default(),
            missing: Arc::default(),
        })
    }

    pub fn suspects(&self, kind: Anomaly) -> &SuspectCounts {
        &self.suspects[kind as usize]
    }

    /// The variant's name, unless the label stands for none or for many.
    pub fn name(&self) -> Option<&str> {
        Some(self.label.as_str()).filter(|label| ![NONE, OTHER].contains(label))
    }

    /// The safeguard has an empty name for `_none`, and no name for `_other`.
    pub fn name_in_safeguard(&self) -> Option<&str> {
        self.stands_for_one().then(|| self.name().unwrap_or_default())
    }

    /// Whether all its requests fall under one rule, which those of `_other` need not.
    pub fn stands_for_one(&self) -> bool {
        self.label != OTHER
    }

    pub fn count_request(&self, verdict: &Verdict<'_>) {
        let by_state = &self.requests[verdict.rule.policy as usize];
        by_state[verdict.state as usize][verdict.treatment as usize]
            [usize::from(verdict.application == Application::Observed)]
        .increment();
        if verdict.anomalies.contains(Anomaly::MissingField) {
            self.missing_fields.count(verdict);
        }
        if !verdict.has_a_field_warning() {
            return;
        }
        // An edit that is enforced is counted once the service has answered.
        match (verdict.application == Application::Observed, verdict.fields.is_empty()) {
            (true, true) => self.edits.would_leave_noisy.increment(),
            (true, false) => {
                self.edits.would_quiet_fields.increment();
                self.edits.would_edit_only_fields.add((!verdict.treatment.edits()).into());
            }
            (false, true) => self.edits.left_noisy.increment(),
            (false, false) => {}
        }
    }

    /// Every combination that has occurred.
    pub fn requests(&self) -> Vec<(Policy, State, Treatment, u64)> {
        let mut seen = Vec::new();
        for (&policy, by_state) in Policy::VARIANTS.iter().zip(&self.requests) {
            for (&state, by_treatment) in State::VARIANTS.iter().zip(by_state) {
                let counts = by_treatment.iter().map(|it| it[0].get() + it[1].get());
                let counts = Treatment::VARIANTS.iter().zip(counts);
                let counts = counts.filter(|(_, count)| *count > 0);
                seen.extend(counts.map(|(&treatment, count)| (policy, state, treatment, count)));
            }
        }
        seen
    }

    /// What enforcing did, and what it would have done to the requests that were only observed.
    pub fn effects(&self) -> [Effects; 2] {
        let mut effects = [Effects::default(); 2];
        for (&state, by_treatment) in
            self.requests.iter().flat_map(|it| State::VARIANTS.iter().zip(it))
        {
            for (&treatment, counts) in Treatment::VARIANTS.iter().zip(by_treatment) {
                let [enforced, observed] = counts.each_ref().map(Count::get);
                match treatment.edits() {
                    true => effects[0].requests += enforced,
                    false => effects[0].count(state, treatment, enforced),
                }
                effects[1].count(state, treatment, observed);
            }
        }
        // What an edit comes to is known only once the service has answered.
        let Edits { filled, stripped, left_noisy, .. } = &self.edits;
        let [filled, stripped, left_noisy] = [filled, stripped, left_noisy].map(Count::get);
        effects[0].add(Effects {
            warnings_avoided: filled + self.edits.quieted_fields.get(),
            warnings_remaining: stripped + left_noisy,
            bodies_edited: filled + stripped + self.edits.edited_only_fields.get(),
            ..Effects::default()
        });
        effects[1].add(Effects {
            warnings_avoided: self.edits.would_quiet_fields.get(),
            warnings_remaining: self.edits.would_leave_noisy.get(),
            bodies_edited: self.edits.would_edit_only_fields.get(),
            ..Effects::default()
        });
        effects
    }

    /// What enforcing would have done, under the config that is in force.
    pub fn forecast(&self) -> Effects {
        let (earlier, [_, now]) = (*self.outdated.lock(), self.effects());
        Effects {
            requests: now.requests - earlier.requests,
            warnings_avoided: now.warnings_avoided - earlier.warnings_avoided,
            warnings_remaining: now.warnings_remaining - earlier.warnings_remaining,
            bodies_edited: now.bodies_edited - earlier.bodies_edited,
            requests_rejected: now.requests_rejected - earlier.requests_rejected,
        }
    }

    pub fn restart_forecast(&self) {
        *self.outdated.lock() = self.effects()[1];
    }
}

/// The warnings are predictions, for a guard that warns once about a request that lacks an action,
/// or has a named field to edit.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Effects {
    pub requests: u64,
    pub warnings_avoided: u64,
    pub warnings_remaining: u64,
    pub bodies_edited: u64,
    /// These reach no guard, and that is no saving.
    pub requests_rejected: u64,
}

impl Effects {
    fn count(&mut self, state: State, treatment: Treatment, count: u64) {
        let count_if = |holds: bool| if holds { count } else { 0 };
        self.add(Self {
            requests: count,
            warnings_avoided: count_if(treatment == Treatment::Fill),
            warnings_remaining: count_if(treatment.leaves_warning(state)),
            bodies_edited: count_if(treatment.edits()),
            requests_rejected: count_if(treatment == Treatment::Reject),
        });
    }

    pub fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.warnings_avoided += other.warnings_avoided;
        self.warnings_remaining += other.warnings_remaining;
        self.bodies_edited += other.bodies_edited;
        self.requests_rejected += other.requests_rejected;
    }
}
