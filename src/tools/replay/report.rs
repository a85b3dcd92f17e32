//! What `replay` reports: the verdicts, added up for each variant.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use crate::config::Config;
use crate::decision::policy::{Anomaly, Policy, State, Treatment, Verdict};
use crate::decision::route::Route;
use crate::tools::proof::{Comparison, Cost, Moved};
use crate::tools::traffic::ReadSummary;

/// Rows for the variants of one rule. Further ones share that rule's `_other`.
const VARIANTS_PER_RULE: usize = 256;
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub reading: ReadSummary,
    /// The route of the bodies that have no path of their own. Absent for that of `decision`.
    pub route: Option<String>,
    /// Each item of a batch is one.
    pub requests: u64,
    /// Items of batches that are not objects.
    pub uninspected_items: u64,
    pub anomalies: BTreeMap<Anomaly, u64>,
    pub rejected: u64,
    /// Predicted from the config.
    pub warnings_before: u64,
    pub warnings_after: u64,
    pub against: Option<String>,
    /// Measured on the service.
    pub guard: Option<Moved>,
    /// With `--guard-log`, the bytes that the log gains for each request.
    pub log_bytes: Option<Moved>,
    pub cost: Option<Cost>,
    /// The rules that edit, and that no request falls under. Each has its route, if that has a name.
    pub untested_rules: Vec<String>,
    /// Largest first.
    pub variants: Vec<VariantReport>,
}

#[derive(Debug, Serialize)]
pub struct VariantReport {
    pub variant: String,
    /// Absent for the route of `decision`.
    pub route: Option<String>,
    pub rule: String,
    pub policy: Policy,
    pub requests: u64,
    pub posteriors: BTreeMap<State, u64>,
    pub treatments: BTreeMap<Treatment, u64>,
    pub anomalies: BTreeMap<Anomaly, u64>,
    /// How often each field is given its default.
    pub defaults: BTreeMap<Arc<str>, u64>,
    /// How often each field is dropped, and how often each `required` one is missing.
    pub dropped: BTreeMap<Arc<str>, u64>,
    pub missing_fields: BTreeMap<Arc<str>, u64>,
    #[serde(skip)]
    edited: u64,
    #[serde(skip)]
    has_a_rule_that_edits: bool,
    /// What an unmodified guard writes without sordino, and behind it.
    pub warnings_before: u64,
    pub warnings_after: u64,
    /// Present if any of its bodies was sent to a service.
    pub comparison: Option<Comparison>,
}

impl VariantReport {
    fn new(route: &Route, variant: &str, verdict: &Verdict<'_>) -> Self {
        Self {
            variant: variant.to_owned(),
            route: route.name.as_deref().map(Into::into),
            rule: verdict.rule.pattern.clone(),
            policy: verdict.rule.policy,
            requests: 0,
            posteriors: BTreeMap::new(),
            treatments: BTreeMap::new(),
            anomalies: BTreeMap::new(),
            defaults: BTreeMap::new(),
            dropped: BTreeMap::new(),
            missing_fields: BTreeMap::new(),
            edited: 0,
            has_a_rule_that_edits: verdict.rule.edits(),
            warnings_before: 0,
            warnings_after: 0,
            comparison: None,
        }
    }

    fn add(&mut self, verdict: &Verdict<'_>) {
        self.requests += 1;
        self.edited += u64::from(verdict.edits());
        for field in verdict.defaulted_names() {
            *self.defaults.entry(field.clone()).or_default() += 1;
        }
        for field in verdict.dropped_names() {
            *self.dropped.entry(field.clone()).or_default() += 1;
        }
        for field in verdict.missing_field_names() {
            *self.missing_fields.entry(field.clone()).or_default() += 1;
        }
        *self.posteriors.entry(verdict.state).or_default() += 1;
        *self.treatments.entry(verdict.treatment).or_default() += 1;
        for kind in verdict.anomalies.iter() {
            *self.anomalies.entry(kind).or_default() += 1;
        }
        self.warnings_before += u64::from(verdict.state.trips_guard());
        self.warnings_after += u64::from(verdict.treatment.leaves_warning(verdict.state));
        if verdict.has_a_field_warning() {
            self.warnings_before += 1;
            self.warnings_after += u64::from(verdict.fields.is_empty());
        }
    }
}

/// The rows, and for each route and rule the positions of its variants among them.
#[derive(Default)]
pub struct Rows<'j> {
    rows: Vec<VariantReport>,
    by_rule: hashbrown::HashMap<(Option<&'j str>, &'j str), IndexMap<String, usize>>,
}

impl<'j> Rows<'j> {
    /// Counts a verdict, and gives the position of its row.
    pub fn add(&mut self, route: &'j Route, verdict: &Verdict<'j>) -> usize {
        let names = self.by_rule.entry((route.name.as_deref(), &verdict.rule.pattern)).or_default();
        let mut name = verdict.variant.as_deref().unwrap_or("_none");
        if name.len() > MAX_NAME_BYTES
            || names.len() >= VARIANTS_PER_RULE && !names.contains_key(name)
        {
            name = "_other";
        }
        let row = names.get(name).copied().unwrap_or_else(|| {
            names.insert(name.to_owned(), self.rows.len());
            self.rows.push(VariantReport::new(route, name, verdict));
            self.rows.len() - 1
        });
        self.rows[row].add(verdict);
        row
    }

    /// The rules that edit, and that no request has fallen under.
    pub fn untested_rules(&self, config: &Config) -> Vec<String> {
        let mut untested = Vec::new();
        for route in &config.judge.routes {
            for rule in route.rules.iter().filter(|rule| rule.edits()) {
                if !self.by_rule.contains_key(&(route.name.as_deref(), rule.pattern.as_str())) {
                    untested.push(match &route.name {
                        Some(route) => format!("{} ({route})", rule.pattern),
                        None => rule.pattern.clone(),
                    });
                }
            }
        }
        untested
    }

    /// `comparisons` is present if a service was called, and has the result for each row that was
    /// compared. The variant with most requests comes first.
    pub fn into_variants(
        self,
        comparisons: Option<BTreeMap<usize, Comparison>>,
    ) -> Vec<VariantReport> {
        let mut variants = self.rows;
        if let Some(comparisons) = comparisons {
            for (row, mut comparison) in comparisons {
                let variant = &mut variants[row];
                let edited_share = variant.edited as f64 / variant.requests as f64;
                comparison.cost = comparison.times.cost(edited_share);
                variant.comparison = Some(comparison);
            }
            for variant in variants.iter_mut().filter(|variant| variant.has_a_rule_that_edits) {
                variant.comparison.get_or_insert_default().mark_unexercised();
            }
        }
        variants
            .sort_by(|a, b| b.requests.cmp(&a.requests).then_with(|| a.variant.cmp(&b.variant)));
        variants
    }
}
