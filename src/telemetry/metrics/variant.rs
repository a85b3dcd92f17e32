//! The counts of one variant.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use strum::{EnumCount, VariantArray};

use super::Count;
use super::edits::Edits;
use super::histogram::Histogram;
use super::missing::MissingCounts;
use super::missing_fields::MissingFields;
use super::suspects::SuspectCounts;
use super::{NONE, OTHER};
use crate::config::settings;
use crate::decision::policy::{Anomaly, Application, Policy, State, Treatment, Verdict};
use crate::telemetry::log::Tally;

/// Everything that is counted under one `variant` label of one route.
#[derive(Debug)]
pub struct VariantCounts {
    pub route: Option<Arc<str>>,
    pub label: String,
    /// It is indexed by policy, then by the state of the posteriors, then by treatment.
    requests: [[[RequestCounts; Treatment::COUNT]; State::COUNT]; Policy::COUNT],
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

#[derive(Debug, Default)]
struct RequestCounts {
    enforced: Count,
    /// These were forwarded as they came, because their rule only observes.
    observed: Count,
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
        match self.label.as_str() {
            NONE | OTHER => None,
            name => Some(name),
        }
    }

    /// The safeguard has an empty name for `_none`, and no name for `_other`.
    pub fn name_in_safeguard(&self) -> Option<&str> {
        match self.label.as_str() {
            OTHER => None,
            NONE => Some(""),
            name => Some(name),
        }
    }

    /// Whether all its requests fall under one rule, which those of `_other` need not.
    pub fn stands_for_one(&self) -> bool {
        self.label != OTHER
    }

    pub fn count_request(&self, verdict: &Verdict<'_>) {
        let is_observed = verdict.application == Application::Observed;
        let counts = &self.requests[verdict.rule.policy as usize][verdict.state as usize]
            [verdict.treatment as usize];
        if is_observed {
            counts.observed.increment();
        } else {
            counts.enforced.increment();
        }
        if verdict.anomalies.contains(Anomaly::MissingField) {
            self.missing_fields.count(verdict);
        }
        if !verdict.has_a_field_warning() {
            return;
        }
        if verdict.fields.is_empty() && is_observed {
            self.edits.would_leave_noisy.increment();
        } else if verdict.fields.is_empty() {
            self.edits.left_noisy.increment();
        } else if is_observed {
            // An edit that is really made is counted later, once the service has answered.
            self.edits.would_quiet_fields.increment();
            if !verdict.treatment.edits() {
                self.edits.would_edit_only_fields.increment();
            }
        }
    }

    /// The number of requests for each combination that has occurred.
    pub fn requests(&self) -> Vec<(Policy, State, Treatment, u64)> {
        let mut seen = Vec::new();
        self.for_each_combination(|policy, state, treatment, counts| {
            let count = counts.enforced.get() + counts.observed.get();
            if count > 0 {
                seen.push((policy, state, treatment, count));
            }
        });
        seen
    }

    fn for_each_combination(
        &self,
        mut visit: impl FnMut(Policy, State, Treatment, &RequestCounts),
    ) {
        for &policy in Policy::VARIANTS {
            for &state in State::VARIANTS {
                for &treatment in Treatment::VARIANTS {
                    let counts =
                        &self.requests[policy as usize][state as usize][treatment as usize];
                    visit(policy, state, treatment, counts);
                }
            }
        }
    }

    /// What enforcing did.
    pub fn enforced(&self) -> Effects {
        let mut effects = Effects::default();
        self.for_each_combination(|_, state, treatment, counts| {
            if treatment.edits() {
                // The service may refuse an edit, so its effect is counted in `self.edits`.
                effects.requests += counts.enforced.get();
            } else {
                effects.count(state, treatment, counts.enforced.get());
            }
        });
        let (filled, stripped) = (self.edits.filled.get(), self.edits.stripped.get());
        effects.warnings_avoided += filled + self.edits.quieted_fields.get();
        effects.warnings_remaining += stripped + self.edits.left_noisy.get();
        effects.bodies_edited += filled + stripped + self.edits.edited_only_fields.get();
        effects
    }

    /// What enforcing would have done to the requests that were only observed.
    pub fn observed(&self) -> Effects {
        let mut effects = Effects::default();
        self.for_each_combination(|_, state, treatment, counts| {
            effects.count(state, treatment, counts.observed.get());
        });
        effects.warnings_avoided += self.edits.would_quiet_fields.get();
        effects.warnings_remaining += self.edits.would_leave_noisy.get();
        effects.bodies_edited += self.edits.would_edit_only_fields.get();
        effects
    }

    /// What enforcing would have done, under the config that is in force.
    pub fn forecast(&self) -> Effects {
        let earlier = *self.outdated.lock();
        let now = self.observed();
        Effects {
            requests: now.requests - earlier.requests,
            warnings_avoided: now.warnings_avoided - earlier.warnings_avoided,
            warnings_remaining: now.warnings_remaining - earlier.warnings_remaining,
            bodies_edited: now.bodies_edited - earlier.bodies_edited,
            requests_rejected: now.requests_rejected - earlier.requests_rejected,
        }
    }

    pub fn restart_forecast(&self) {
        *self.outdated.lock() = self.observed();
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
