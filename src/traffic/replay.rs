//! Verdicts over recorded bodies, added up by variant.

use std::collections::BTreeMap;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::Serialize;

use super::compare::{Comparer, Comparison, Pair};
use super::{Error, Reading, Skip, Traffic};
use crate::policy::{Anomaly, Policy, State, Treatment, Verdict};
use crate::route::{Head, Route};

/// Rows for the variants of one rule. Further ones share that rule's `_other`.
const VARIANTS_PER_RULE: usize = 256;
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub reading: Reading,
    /// Absent for the route of `decision`.
    pub route: Option<String>,
    /// Each item of a batch is one.
    pub requests: u64,
    /// Items of batches that are no objects.
    pub uninspected_items: u64,
    pub anomalies: BTreeMap<Anomaly, u64>,
    pub rejected: u64,
    pub warnings_before: u64,
    pub warnings_after: u64,
    pub against: Option<String>,
    /// Largest first.
    pub variants: Vec<VariantReport>,
}

#[derive(Debug, Serialize)]
pub struct VariantReport {
    pub variant: String,
    pub rule: String,
    pub policy: Policy,
    pub requests: u64,
    pub posteriors: BTreeMap<State, u64>,
    pub treatments: BTreeMap<Treatment, u64>,
    pub anomalies: BTreeMap<Anomaly, u64>,
    /// What an unmodified guard writes without sordino, and behind it.
    pub warnings_before: u64,
    pub warnings_after: u64,
    /// Present if any of its bodies was sent to a service.
    pub comparison: Option<Comparison>,
}

impl VariantReport {
    fn new(variant: &str, verdict: &Verdict<'_>) -> Self {
        Self {
            variant: variant.to_owned(),
            rule: verdict.rule.pattern.clone(),
            policy: verdict.rule.policy,
            requests: 0,
            posteriors: BTreeMap::new(),
            treatments: BTreeMap::new(),
            anomalies: BTreeMap::new(),
            warnings_before: 0,
            warnings_after: 0,
            comparison: None,
        }
    }

    fn add(&mut self, verdict: &Verdict<'_>) {
        self.requests += 1;
        *self.posteriors.entry(verdict.state).or_default() += 1;
        *self.treatments.entry(verdict.treatment).or_default() += 1;
        verdict.anomalies.iter().for_each(|kind| *self.anomalies.entry(kind).or_default() += 1);
        self.warnings_before += u64::from(verdict.state.trips_guard());
        self.warnings_after += u64::from(verdict.treatment.leaves_warning(verdict.state));
    }
}

/// The rows, and for each rule the positions of its variants among them.
#[derive(Default)]
struct Rows<'j> {
    rows: Vec<VariantReport>,
    by_rule: hashbrown::HashMap<&'j str, IndexMap<String, usize>>,
}

impl<'j> Rows<'j> {
    /// Counts a verdict, and gives the position of its row.
    fn add(&mut self, verdict: &Verdict<'j>) -> usize {
        let names = self.by_rule.entry(&verdict.rule.pattern).or_default();
        let mut name = verdict.variant.as_deref().unwrap_or("_none");
        if name.len() > MAX_NAME_BYTES
            || names.len() >= VARIANTS_PER_RULE && !names.contains_key(name)
        {
            name = "_other";
        }
        let row = names.get(name).copied().unwrap_or_else(|| {
            names.insert(name.to_owned(), self.rows.len());
            self.rows.push(VariantReport::new(name, verdict));
            self.rows.len() - 1
        });
        self.rows[row].add(verdict);
        row
    }
}

pub fn replay(
    route: &Route,
    head: &Head<'_>,
    traffic: Traffic,
    comparer: Option<Comparer>,
) -> Result<Report, Error> {
    let url = comparer.as_ref().map(|comparer| comparer.url.clone());
    let (mut rows, mut uninspected_items) = (Rows::default(), 0);
    let reading = traffic.with_arrays(route.codec.reads_an_array()).each_body(|line, body| {
        let original = Bytes::copy_from_slice(body);
        let inspected = route.inspect(head, &original);
        let mut inspection =
            inspected.map_err(|reason| Skip::BadRecord(reason.describe().into()))?;
        uninspected_items += inspection.items.iter().filter(|item| item.is_none()).count() as u64;
        let mut edited = Vec::new();
        for (_, verdict) in inspection.verdicts() {
            let row = rows.add(verdict);
            let is_edited = matches!(verdict.treatment, Treatment::Fill | Treatment::Strip);
            if comparer.is_some() && is_edited && !edited.contains(&row) {
                edited.push(row);
            }
        }
        let edit = inspection.edit.take().filter(|_| inspection.rejection().is_none());
        let Some((comparer, edit)) = comparer.as_ref().zip(edit) else { return Ok(()) };
        let mut annotated = head.headers.clone();
        inspection.annotate(|name, value| {
            let value = value.as_bytes().try_into();
            annotated.insert(name, value.expect("action names have no control characters"));
        });
        let (original, treated) =
            ((head.headers.clone(), original), (annotated, edit.into_bytes()));
        comparer.offer(Pair { rows: edited, line, original, treated }).map_err(Skip::Stop)
    });
    let mut variants = rows.rows;
    // If the comparison stopped the reading, its error says why.
    for (row, comparison) in comparer.map(Comparer::finish).transpose()?.into_iter().flatten() {
        variants[row].comparison = Some(comparison);
    }
    variants.sort_by(|a, b| b.requests.cmp(&a.requests).then_with(|| a.variant.cmp(&b.variant)));

    let total = |count: fn(&VariantReport) -> u64| variants.iter().map(count).sum();
    let mut anomalies = BTreeMap::new();
    for (&kind, count) in variants.iter().flat_map(|variant| &variant.anomalies) {
        *anomalies.entry(kind).or_default() += count;
    }
    Ok(Report {
        reading: reading?,
        route: route.name.as_deref().map(Into::into),
        uninspected_items,
        requests: total(|variant| variant.requests),
        anomalies,
        rejected: total(|variant| variant.treatments.get(&Treatment::Reject).copied().unwrap_or(0)),
        warnings_before: total(|variant| variant.warnings_before),
        warnings_after: total(|variant| variant.warnings_after),
        against: url,
        variants,
    })
}
