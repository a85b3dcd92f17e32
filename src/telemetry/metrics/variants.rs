//! The counts of each variant, and the caps that keep callers from minting labels.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::RwLock;
use serde::Serialize;
use strum::{EnumCount, VariantArray};

use super::Count;
use super::edits::Edits;
use super::histogram::Histogram;
use super::labels::{NONE, OTHER, fits_a_label};
use super::missing::{MissingBudget, MissingCounts};
use super::suspects::Suspects;
use crate::config::settings;
use crate::policy::{Anomaly, Application, Policy, Rule, State, Treatment, Verdict};
use crate::route::Judge;
use crate::telemetry::log::Tally;

/// Over all routes, rules and all reloads.
const MAX_VARIANTS: usize = 4096;

/// Everything that is counted under one `variant` label of one route.
#[derive(Debug)]
pub struct VariantCounts {
    pub route: Option<Arc<str>>,
    pub label: String,
    /// Those that were enforced, and those that were only observed.
    requests: [[[[Count; 2]; Treatment::COUNT]; State::COUNT]; Policy::COUNT],
    pub anomalies: [Tally; Anomaly::COUNT],
    pub suspects: [Suspects; Anomaly::COUNT],
    pub latency: Histogram,
    pub edits: Edits,
    pub(in crate::telemetry) signed: Count,
    pub(in crate::telemetry) missing: Arc<MissingCounts>,
}

impl VariantCounts {
    fn new(route: Option<&Arc<str>>, label: &str, log: &settings::Log) -> Arc<Self> {
        Arc::new(Self {
            route: route.cloned(),
            label: label.to_owned(),
            requests: Default::default(),
            anomalies: std::array::from_fn(|_| Tally::new(log)),
            suspects: Default::default(),
            latency: Histogram::default(),
            edits: Edits::new(log),
            signed: Count::default(),
            missing: Arc::default(),
        })
    }

    /// The variant's name, unless the label stands for none or for many.
    pub fn name(&self) -> Option<&str> {
        Some(self.label.as_str()).filter(|label| ![NONE, OTHER].contains(label))
    }

    /// Whether all its requests fall under one rule, which those of `_other` need not.
    pub fn stands_for_one(&self) -> bool {
        self.label != OTHER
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
            warnings_avoided: filled,
            warnings_remaining: stripped + left_noisy,
            bodies_edited: filled + stripped,
            ..Effects::default()
        });
        effects
    }
}

/// The warnings are predictions, for a guard that warns once about a request that lacks an action.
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

/// The labels of one route.
#[derive(Debug)]
struct Labels {
    variants: HashMap<String, Arc<VariantCounts>>,
    other: Arc<VariantCounts>,
    /// How many labels each rule has taken.
    spent: HashMap<String, usize>,
}

impl Labels {
    fn new(route: Option<&Arc<str>>, log: &settings::Log) -> Self {
        let variants: HashMap<_, _> =
            [OTHER, NONE].map(|label| (label.into(), VariantCounts::new(route, label, log))).into();
        Self { other: variants[OTHER].clone(), variants, spent: HashMap::new() }
    }
}

#[derive(Debug)]
struct Routes {
    unnamed: Labels,
    named: HashMap<Arc<str>, Labels>,
    /// The labels that callers and rules have added to all of them.
    added: usize,
}

impl Routes {
    fn get(&self, route: Option<&Arc<str>>) -> Option<&Labels> {
        route.map_or(Some(&self.unnamed), |name| self.named.get(name))
    }
}

#[derive(Debug)]
pub struct Variants {
    routes: RwLock<Routes>,
    per_rule: usize,
    missing_budget: MissingBudget,
    log: settings::Log,
}

impl Variants {
    pub(in crate::telemetry) fn new(metrics: &settings::Metrics, log: &settings::Log) -> Self {
        let routes = Routes { unnamed: Labels::new(None, log), named: HashMap::new(), added: 0 };
        Self {
            routes: RwLock::new(routes),
            per_rule: metrics.max_variants,
            missing_budget: MissingBudget::new(metrics),
            log: *log,
        }
    }

    /// Gives each variant that the config names its label, so that its series start at 0.
    pub fn expect(&self, judge: &Judge) {
        for route in &judge.routes {
            for rule in
                route.rules.iter().filter(|rule| rule.is_exact() && !rule.pattern.is_empty())
            {
                self.labelled(route.name.as_ref(), &rule.pattern, rule);
            }
        }
    }

    /// The variant that a request goes under.
    pub(in crate::telemetry) fn of(
        &self,
        route: Option<&Arc<str>>,
        verdict: &Verdict<'_>,
    ) -> Arc<VariantCounts> {
        let name = verdict.variant.as_deref().filter(|name| !name.is_empty());
        self.labelled(route, name.unwrap_or(NONE), verdict.rule)
    }

    /// Counts a request, all but its anomalies, its latency and what its edit comes to.
    pub(in crate::telemetry) fn count(&self, variant: &VariantCounts, verdict: &Verdict<'_>) {
        let by_state = &variant.requests[verdict.rule.policy as usize];
        by_state[verdict.state as usize][verdict.treatment as usize]
            [usize::from(verdict.application == Application::Observed)]
        .increment();
        if verdict.signed {
            variant.signed.increment();
        }
        let other = || self.labelled(variant.route.as_ref(), OTHER, verdict.rule).missing.clone();
        variant.missing.count(verdict, &self.missing_budget, other);
    }

    fn labelled(&self, route: Option<&Arc<str>>, name: &str, rule: &Rule) -> Arc<VariantCounts> {
        let settled = |labels: &Labels, added: usize| {
            labels.variants.get(name).cloned().or_else(|| {
                let has_room = added < MAX_VARIANTS
                    && labels.spent.get(&rule.pattern).is_none_or(|&spent| spent < self.per_rule)
                    && (rule.is_exact() || fits_a_label(name));
                (!has_room).then(|| labels.other.clone())
            })
        };
        let routes = self.routes.read();
        if let Some(variant) = routes.get(route).and_then(|labels| settled(labels, routes.added)) {
            return variant;
        }
        drop(routes);
        let Routes { unnamed, named, added } = &mut *self.routes.write();
        let labels = route.map_or(unnamed, |name| {
            named.entry(name.clone()).or_insert_with(|| Labels::new(route, &self.log))
        });
        settled(labels, *added).unwrap_or_else(|| {
            *added += 1;
            *labels.spent.entry_ref(rule.pattern.as_str()).or_default() += 1;
            let variant = VariantCounts::new(route, name, &self.log);
            labels.variants.insert(name.to_owned(), variant.clone());
            variant
        })
    }

    /// Sorted by route, and then by label.
    pub fn all(&self) -> Vec<Arc<VariantCounts>> {
        let routes = self.routes.read();
        let labels = routes.named.values().chain([&routes.unnamed]);
        let mut all: Vec<_> = labels.flat_map(|labels| labels.variants.values().cloned()).collect();
        drop(routes);
        all.sort_by(|a, b| (&a.route, &a.label).cmp(&(&b.route, &b.label)));
        all
    }
}
