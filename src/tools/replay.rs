//! Verdicts over recorded bodies, added up by variant.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::{HeaderMap, Uri};
use indexmap::IndexMap;
use serde::Serialize;
use smallvec::SmallVec;

use super::proof::{Comparer, Comparison, Cost, Loss, Message, Moved, Outage, Pair};
use super::traffic::feedback::looks_like_feedback;
use super::traffic::{Error, ReadSummary, Recorded, Skip, Traffic};
use crate::config::Config;
use crate::decision::policy::{Anomaly, Policy, Rule, State, Treatment, Verdict};
use crate::decision::route::{Head, Inspection, Purpose, Route};

/// Rows for the variants of one rule. Further ones share that rule's `_other`.
const VARIANTS_PER_RULE: usize = 256;
const MAX_NAME_BYTES: usize = 256;
const MAX_ANNOUNCED: usize = 1024;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub reading: ReadSummary,
    /// The route of the bodies that have no path of their own. Absent for that of `decision`.
    pub route: Option<String>,
    /// Each item of a batch is one.
    pub requests: u64,
    /// Items of batches that are no objects.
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
struct Rows<'j> {
    rows: Vec<VariantReport>,
    by_rule: hashbrown::HashMap<(Option<&'j str>, &'j str), IndexMap<String, usize>>,
}

impl<'j> Rows<'j> {
    /// Counts a verdict, and gives the position of its row.
    fn add(&mut self, route: &'j Route, verdict: &Verdict<'j>) -> usize {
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
    fn untested_rules(&self, config: &Config) -> Vec<String> {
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
}

/// How a body is sent that has no path of its own. Its headers go with every request.
pub struct Usual<'a> {
    pub route: &'a Route,
    pub head: Head<'a>,
    /// Absent if no path was given and the route's first is a template.
    pub target: Option<&'a str>,
}

impl<'j> Usual<'j> {
    fn inspect(&self, config: &'j Config, request: &Recorded) -> Result<Inspection<'j>, Skip> {
        let inspected = match &request.target {
            None => self.route.inspect_for(Purpose::Replay, &self.head, &request.body),
            Some(target) => {
                let found = config.judge.find(&request.method, target.path()).ok_or(Skip::Other)?;
                let headers = self.headers_with(&request.headers);
                let head = Head { headers: &headers, found: &found, query: target.query() };
                config.judge.routes[found.route].inspect_for(Purpose::Replay, &head, &request.body)
            }
        };
        inspected.map_err(|reason| Skip::BadRecord(reason.describe().into()))
    }

    /// The request as it would be in an outage, for the items whose rule would then fill in place
    /// of real state: with one action lost, and with all of them.
    fn outages(&self, config: &Config, request: &Recorded, of: &Inspection<'_>) -> Vec<Recorded> {
        let is_at_risk = |verdict: &Verdict<'_>| {
            let Rule { policy, treatment, .. } = verdict.rule;
            *policy != Policy::Fixed
                && *treatment == Treatment::Fill
                && verdict.rule.edits()
                && verdict.state == State::Complete
        };
        let is_hit = Vec::from_iter(of.items.iter().map(|it| it.as_ref().is_some_and(is_at_risk)));
        let mut outages = Vec::new();
        let Some(keys) = config.keys_of(of.route.name.as_deref()) else { return outages };
        if !is_hit.contains(&true) {
            return outages;
        }
        let headers = self.headers_with(&request.headers);
        // The hash spreads the lost actions evenly, whatever pattern the file's lines have.
        let position = fastrand::Rng::with_seed(request.line).usize(..);
        for loss in [Loss::One(position), Loss::All] {
            let outage = Outage { route: of.route, keys, loss };
            if let Some(body) = outage.of(&headers, &request.body, &is_hit) {
                outages.push(Recorded { body, ..request.clone() });
            }
        }
        outages
    }

    fn headers_with(&self, recorded: &HeaderMap) -> HeaderMap {
        let mut headers = recorded.clone();
        headers.extend(self.head.headers.clone());
        headers
    }

    /// The request in both forms. `items` has each item's row.
    fn pair(
        &self,
        comparer: &Comparer,
        request: &Recorded,
        mut inspection: Inspection<'_>,
        items: Vec<Option<usize>>,
    ) -> Result<Pair, Error> {
        let is_rejected = inspection.rejection().is_some();
        let has_an_edit = inspection.has_an_edit() && !is_rejected;
        let mut edited = Vec::new();
        for (row, verdict) in items.iter().zip(&inspection.items) {
            if let (Some(row), Some(verdict)) = (row, verdict)
                && has_an_edit
                && verdict.edits()
            {
                edited.push(*row);
            }
        }
        let own =
            request.target.as_ref().and_then(|target| Some(target.path_and_query()?.as_str()));
        let target = comparer.path.as_deref().or(own).or(self.target).ok_or_else(|| {
            Error::Usage("--against: the route's path is a template; give --path".into())
        })?;
        let target: Uri = target
            .parse()
            .map_err(|_| Error::Usage(format!("{target} is not a request's path")))?;
        let original = Message {
            target,
            headers: self.headers_with(&request.headers),
            body: request.body.clone(),
        };
        let mut treated = original.clone();
        inspection.route.head_fields.apply(
            inspection.head_edit,
            &mut treated.headers,
            &mut treated.target,
        );
        inspection.annotate(|name, value| {
            let value = value.as_bytes().try_into();
            treated.headers.insert(name, value.expect("action names have no control characters"));
        });
        if let Some(edit) = inspection.edit.take() {
            treated.body = edit.into_bytes();
        }
        // A bare body has no method of its own.
        let methods = &inspection.route.methods;
        let method = if methods.contains(&request.method) { &request.method } else { &methods[0] };
        Ok(Pair {
            line: request.line,
            method: method.clone(),
            items,
            edited: edited.into_iter().collect(),
            lacks_posteriors: inspection.verdicts().any(|(_, it)| it.state.trips_guard()),
            is_learned: inspection.verdicts().any(|(_, it)| it.rule.policy != Policy::Fixed),
            missing: inspection.missing().into(),
            is_made_up: false,
            stand_ins: request.stand_ins.clone(),
            original,
            treated: if is_rejected { None } else { Some(treated) },
            request: inspection.route.method.as_ref().map(|method| method.input()),
            answer: inspection.route.method.as_ref().map(|method| method.output()),
            decision_field: comparer
                .compare_field
                .clone()
                .or_else(|| Some(inspection.route.decision.as_ref()?.name())),
        })
    }
}

/// `announce` is told of each path before it is first called, and of each that is left out.
pub fn replay<'j>(
    config: &'j Config,
    usual: &Usual<'j>,
    traffic: Traffic,
    comparer: Option<Comparer>,
    announce: impl Fn(&str),
) -> Result<Report, Error> {
    let (url, route) = (comparer.as_ref().map(|comparer| comparer.url.clone()), usual.route);
    let judge = &config.judge;
    let (mut rows, mut uninspected_items) = (Rows::default(), 0);
    let (mut announced, mut calls, mut edited) = (BTreeSet::new(), 0_u64, 0_u64);
    let mut announce = |line: String| {
        if announced.len() < MAX_ANNOUNCED && announced.insert(line.clone()) {
            announce(&line);
        }
    };
    let reading = traffic.with_arrays(route.codec.reads_an_array()).each_request(|request| {
        let inspection = usual.inspect(config, request)?;
        uninspected_items += inspection.items.iter().filter(|item| item.is_none()).count() as u64;
        let items =
            inspection.items.iter().map(|it| Some(rows.add(inspection.route, it.as_ref()?)));
        let items: SmallVec<[_; 1]> = items.collect();
        let Some(comparer) = &comparer else { return Ok(()) };
        let outages = usual.outages(config, request, &inspection);
        let pair = usual.pair(comparer, request, inspection, items.to_vec()).map_err(Skip::Stop)?;
        let path = pair.original.target.path();
        let is_recorded = request.target.is_some() && comparer.path.is_none();
        let named = match judge.paths.find(path) {
            Some((_, template)) if is_recorded => template,
            _ => path,
        };
        // A template such as `/v1/{operation}` names no feedback, and only an edit needs a proof.
        let is_named = looks_like_feedback(named) && pair.is_edited();
        if looks_like_feedback(path) && !is_named {
            announce(format!("Not calling what looks like feedback at {named}."));
            return Ok(());
        }
        announce(format!("Calling {} {named}.", pair.method));
        calls += 1;
        edited += u64::from(pair.is_edited());
        comparer.offer(pair).map_err(Skip::Stop)?;
        for outage in outages {
            let Ok(inspection) = usual.inspect(config, &outage) else { continue };
            let pair = usual.pair(comparer, &outage, inspection, items.to_vec());
            let pair = Pair { is_made_up: true, ..pair.map_err(Skip::Stop)? };
            if pair.is_edited() {
                comparer.offer(pair).map_err(Skip::Stop)?;
            }
        }
        Ok(())
    });
    let untested_rules = if url.is_some() { rows.untested_rules(config) } else { Vec::new() };
    let mut variants = rows.rows;
    // If the comparison stopped the reading, its error says why.
    let findings = comparer.map(Comparer::finish).transpose()?.unwrap_or_default();
    for (row, mut comparison) in findings.rows {
        let VariantReport { edited, requests, .. } = &variants[row];
        comparison.cost = comparison.times.cost(*edited as f64 / *requests as f64);
        variants[row].comparison = Some(comparison);
    }
    for variant in variants.iter_mut().filter(|it| it.has_a_rule_that_edits && url.is_some()) {
        variant.comparison.get_or_insert_default().mark_unexercised();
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
        guard: findings.guard,
        log_bytes: findings.log_bytes.map(|bytes| bytes.per_request()),
        untested_rules,
        cost: findings.times.cost(edited as f64 / calls as f64),
        variants,
    })
}
