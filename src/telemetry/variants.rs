//! The counts of each variant, and the caps that keep callers from minting labels.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::RwLock;
use strum::{EnumCount, VariantArray};

use super::counters::Count;
use super::histogram::Histogram;
use super::limiter::Tally;
use super::missing::{MissingBudget, MissingCounts};
use crate::config::settings;
use crate::policy::{Anomaly, Policy, Rule, State, Treatment, Verdict};

/// The label of a value that is absent.
pub(super) const NONE: &str = "_none";
/// The label of a value that is past a cap.
pub(super) const OTHER: &str = "_other";

const MAX_LABEL_BYTES: usize = 128;
/// Over all rules and all reloads.
const MAX_VARIANTS: usize = 4096;

/// Whether a caller's text may become a label value.
pub(super) fn fits_a_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && !text.contains(char::is_control)
}

/// Everything that is counted under one `variant` label.
#[derive(Debug)]
pub struct VariantCounts {
    pub label: String,
    requests: [[[Count; Treatment::COUNT]; State::COUNT]; Policy::COUNT],
    pub anomalies: [Tally; Anomaly::COUNT],
    pub latency: Histogram,
    pub(super) signed: Count,
    pub(super) missing: MissingCounts,
}

impl VariantCounts {
    fn new(label: &str, log: &settings::Log) -> Arc<Self> {
        Arc::new(Self {
            label: label.to_owned(),
            requests: Default::default(),
            anomalies: std::array::from_fn(|_| Tally::new(log)),
            latency: Histogram::default(),
            signed: Count::default(),
            missing: MissingCounts::default(),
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
                let counts = Treatment::VARIANTS.iter().zip(by_treatment.iter().map(Count::get));
                let counts = counts.filter(|(_, count)| *count > 0);
                seen.extend(counts.map(|(&treatment, count)| (policy, state, treatment, count)));
            }
        }
        seen
    }
}

#[derive(Debug, Default)]
struct Labels {
    variants: HashMap<String, Arc<VariantCounts>>,
    /// How many labels each rule has taken.
    spent: HashMap<String, usize>,
}

#[derive(Debug)]
pub struct Variants {
    labels: RwLock<Labels>,
    other: Arc<VariantCounts>,
    per_rule: usize,
    missing_budget: MissingBudget,
    log: settings::Log,
}

impl Variants {
    pub(super) fn new(metrics: &settings::Metrics, log: &settings::Log) -> Self {
        let other = VariantCounts::new(OTHER, log);
        let mut labels = Labels::default();
        labels.variants.insert(OTHER.into(), other.clone());
        labels.variants.insert(NONE.into(), VariantCounts::new(NONE, log));
        Self {
            labels: RwLock::new(labels),
            other,
            per_rule: metrics.max_variants,
            missing_budget: MissingBudget::new(metrics),
            log: *log,
        }
    }

    /// Counts a request, all but its anomalies and latency, and gives the variant it went under.
    pub(super) fn count(&self, verdict: &Verdict<'_>) -> Arc<VariantCounts> {
        let name = verdict.variant.as_deref().filter(|name| !name.is_empty());
        let variant = self.labelled(name.unwrap_or(NONE), verdict.rule);
        let by_state = &variant.requests[verdict.rule.policy as usize];
        by_state[verdict.state as usize][verdict.treatment as usize].increment();
        if verdict.signed {
            variant.signed.increment();
        }
        variant.missing.count(verdict, &self.missing_budget, &self.other.missing);
        variant
    }

    fn labelled(&self, name: &str, rule: &Rule) -> Arc<VariantCounts> {
        let settled = |labels: &Labels| {
            labels.variants.get(name).cloned().or_else(|| {
                let has_room = labels.variants.len() < MAX_VARIANTS
                    && labels.spent.get(&rule.pattern).is_none_or(|&spent| spent < self.per_rule)
                    && (rule.is_exact() || fits_a_label(name));
                (!has_room).then(|| self.other.clone())
            })
        };
        if let Some(variant) = settled(&self.labels.read()) {
            return variant;
        }
        let mut labels = self.labels.write();
        settled(&labels).unwrap_or_else(|| {
            *labels.spent.entry_ref(rule.pattern.as_str()).or_default() += 1;
            let variant = VariantCounts::new(name, &self.log);
            labels.variants.insert(name.to_owned(), variant.clone());
            variant
        })
    }

    /// Sorted by label.
    pub fn all(&self) -> Vec<Arc<VariantCounts>> {
        let mut all: Vec<_> = self.labels.read().variants.values().cloned().collect();
        all.sort_by(|a, b| a.label.cmp(&b.label));
        all
    }
}
