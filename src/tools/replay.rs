//! Judges recorded requests, and hands them to the proof if there is a service to call.

mod report;
mod requests;

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

pub use report::{Report, VariantReport};
pub use requests::RequestDefaults;

use super::proof::{Comparer, Pair};
use super::traffic::feedback::looks_like_feedback;
use super::traffic::{Error, ReadSummary, Recorded, Skip, Traffic};
use crate::config::Config;
use crate::decision::policy::Treatment;
use crate::decision::route::Inspection;
use report::Rows;

const MAX_ANNOUNCED: usize = 1024;

/// `announce` is told of each path before it is first called, and of each that is left out.
pub fn replay<'j>(
    config: &'j Config,
    defaults: &RequestDefaults<'j>,
    traffic: Traffic,
    comparer: Option<Comparer>,
    announce: fn(&str),
) -> Result<Report, Error> {
    let mut run = Run {
        config,
        defaults,
        rows: Rows::default(),
        uninspected_items: 0,
        offered: 0,
        offered_with_an_edit: 0,
        announce,
        announced: BTreeSet::new(),
    };
    let traffic = traffic.with_arrays(defaults.route.codec.reads_an_array());
    let summary = traffic.each_request(|request| run.visit(request, comparer.as_ref()));
    run.finish(summary, comparer)
}

struct Run<'r, 'j> {
    config: &'j Config,
    defaults: &'r RequestDefaults<'j>,
    rows: Rows<'j>,
    uninspected_items: u64,
    /// The recorded requests that were handed to the proof.
    offered: u64,
    offered_with_an_edit: u64,
    announce: fn(&str),
    announced: BTreeSet<String>,
}

impl<'j> Run<'_, 'j> {
    fn visit(&mut self, request: &Recorded, comparer: Option<&Comparer>) -> Result<(), Skip> {
        let inspection = self.defaults.inspect(self.config, request)?;
        let mut rows = SmallVec::<[_; 1]>::new();
        for item in &inspection.items {
            match item {
                Some(verdict) => rows.push(Some(self.rows.add(inspection.route, verdict))),
                None => {
                    rows.push(None);
                    self.uninspected_items += 1;
                }
            }
        }
        match comparer {
            Some(comparer) => self.offer(comparer, request, inspection, &rows).map_err(Skip::Stop),
            None => Ok(()),
        }
    }

    /// Hands a request to the proof, followed by the outages that can be made of it. `rows` has the
    /// row of each of its items.
    fn offer(
        &mut self,
        comparer: &Comparer,
        request: &Recorded,
        inspection: Inspection<'_>,
        rows: &[Option<usize>],
    ) -> Result<(), Error> {
        let outages = self.defaults.outages(self.config, request, &inspection);
        let pair = self.defaults.pair(comparer, request, inspection, rows.to_vec())?;
        let path = pair.original.target.path();
        let is_recorded = request.target.is_some() && comparer.path.is_none();
        let configured = match self.config.judge.paths.find(path) {
            Some((_, template)) if is_recorded => template,
            _ => path,
        };
        // Feedback counts again if it is replayed. So it is sent only if it is edited, and if the
        // config names it, which a template such as `/v1/{operation}` does not.
        let is_wanted = looks_like_feedback(configured) && pair.is_edited();
        if looks_like_feedback(path) && !is_wanted {
            self.announce_once(format!("Not calling what looks like feedback at {configured}."));
            return Ok(());
        }
        self.announce_once(format!("Calling {} {configured}.", pair.method));
        self.offered += 1;
        self.offered_with_an_edit += u64::from(pair.is_edited());
        comparer.offer(pair)?;

        for outage in outages {
            let Ok(inspection) = self.defaults.inspect(self.config, &outage) else { continue };
            let pair = self.defaults.pair(comparer, &outage, inspection, rows.to_vec())?;
            if pair.is_edited() {
                comparer.offer(Pair { is_made_up: true, ..pair })?;
            }
        }
        Ok(())
    }

    fn announce_once(&mut self, line: String) {
        if self.announced.len() < MAX_ANNOUNCED && !self.announced.contains(&line) {
            (self.announce)(&line);
            self.announced.insert(line);
        }
    }

    fn finish(
        self,
        summary: Result<ReadSummary, Error>,
        comparer: Option<Comparer>,
    ) -> Result<Report, Error> {
        let against = comparer.as_ref().map(|comparer| comparer.url.clone());
        // If the proof has stopped the reading, its error says why, so it is looked at first.
        let results = comparer.map(Comparer::finish).transpose()?.unwrap_or_default();
        let summary = summary?;
        let mut untested_rules = Vec::new();
        let mut comparisons = None;
        if against.is_some() {
            untested_rules = self.rows.untested_rules(self.config);
            comparisons = Some(results.rows);
        }
        let variants = self.rows.into_variants(comparisons);

        let total = |count: fn(&VariantReport) -> u64| variants.iter().map(count).sum();
        let mut anomalies = BTreeMap::new();
        for (&kind, count) in variants.iter().flat_map(|variant| &variant.anomalies) {
            *anomalies.entry(kind).or_default() += count;
        }
        Ok(Report {
            reading: summary,
            route: self.defaults.route.name.as_deref().map(Into::into),
            uninspected_items: self.uninspected_items,
            requests: total(|variant| variant.requests),
            anomalies,
            rejected: total(|variant| {
                variant.treatments.get(&Treatment::Reject).copied().unwrap_or(0)
            }),
            warnings_before: total(|variant| variant.warnings_before),
            warnings_after: total(|variant| variant.warnings_after),
            against,
            guard: results.guard,
            log_bytes: results.log_bytes.map(|bytes| bytes.per_request()),
            untested_rules,
            cost: results.times.cost(self.offered_with_an_edit as f64 / self.offered as f64),
            variants,
        })
    }
}
