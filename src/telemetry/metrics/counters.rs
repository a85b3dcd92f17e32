//! The counters whose labels are known in advance.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use strum::{EnumCount, IntoStaticStr, VariantArray};

use super::Count;
use super::OTHER;
use super::decisions::DecisionCounts;
use crate::decision::policy::{Uninspected, Verdict};
use crate::decision::route::Judge;
use crate::telemetry::summary::{Origin, Outcome, TreatmentLabel};

/// A request that failed through its caller. These are counted and never logged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum CallerFault {
    BadRequest,
    HeadTooLarge,
    BodyTimeout,
    BodyBroken,
    /// It waited for a `100 Continue` in HTTP/2.
    ExpectContinue,
    /// It left before its answer.
    Left,
}

/// Why sordino has ended a caller's connection, apart from a [`Fault`](crate::telemetry::Fault).
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Closed {
    /// It had been idle longest when a new one needed its place.
    ConnectionLimit,
    /// It answered no ping.
    Frozen,
}

/// What became of the decision requests that went to the service. Where the config has no route,
/// every POST counts as one.
#[derive(Debug, Default)]
pub struct Forwarded {
    pub all: Count,
    pub answered: Count,
    /// sordino had to answer for the service.
    pub failed: Count,
    /// The caller left first.
    pub abandoned: Count,
}

impl Forwarded {
    pub fn waits(&self) -> Waits {
        let (answered, abandoned) = (self.answered.get(), self.abandoned.get());
        let ended = answered + abandoned + self.failed.get();
        Waits { answered, abandoned, waiting: self.all.get().saturating_sub(ended) }
    }
}

/// What [`Forwarded`] has counted at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub struct Waits {
    pub answered: u64,
    pub abandoned: u64,
    /// The requests that are waiting for the service now.
    pub waiting: u64,
}

#[derive(Debug, Default)]
pub struct RouteCounters {
    /// The label `route`. Requests of `decision`, and those of no route, have none.
    pub name: Option<Arc<str>>,
    pub uninspected: [Count; Uninspected::COUNT],
    pub responses: Responses,
    pub decisions: DecisionCounts,
    pub defaulted: FieldCounts,
    pub dropped: FieldCounts,
}

impl RouteCounters {
    pub fn count_field_edits(&self, verdict: &Verdict<'_>) {
        verdict.defaulted_names().for_each(|field| self.defaulted.add(field, 1));
        verdict.dropped_names().for_each(|field| self.dropped.add(field, 1));
    }
}

/// Counts by the name of a field.
#[derive(Debug, Default)]
pub struct FieldCounts(RwLock<BTreeMap<Arc<str>, Count>>);

impl FieldCounts {
    /// Adds to the field's series, which it creates if need be. Past [`MAX_FIELDS`] series, further
    /// fields share `_other`.
    fn add(&self, field: &Arc<str>, times: u64) {
        if let Some(count) = self.0.read().get(field) {
            return count.add(times);
        }
        let mut counts = self.0.write();
        let field = if counts.len() < MAX_FIELDS { field.clone() } else { OTHER.into() };
        counts.entry(field).or_default().add(times);
    }

    pub fn all(&self) -> Vec<(Arc<str>, u64)> {
        self.0.read().iter().map(|(field, count)| (field.clone(), count.get())).collect()
    }
}

/// The fields that one route has set, or has dropped, over all reloads.
const MAX_FIELDS: usize = 256;

/// The names of routes over all reloads. Further ones are counted with no label.
const MAX_ROUTES: usize = 256;

#[derive(Debug, Default)]
pub struct Counters {
    pub unnamed: Arc<RouteCounters>,
    named: RwLock<BTreeMap<Arc<str>, Arc<RouteCounters>>>,
    pub caller_errors: [Count; CallerFault::COUNT],
    pub connections_closed: [Count; Closed::COUNT],
    pub unmatched_posts: Count,
    /// The unmatched POSTs that the service answered with a status below 400.
    pub accepted_unmatched_posts: Count,
    pub forwarded: Forwarded,
    /// Requests that the safeguard has left unedited for a comparison.
    pub controls: Count,
    pub reloads_applied: Count,
    pub reloads_failed: Count,
    pub log_lines_dropped: Count,
    pub spans_exported: Count,
    pub spans_dropped: Count,
}

impl Counters {
    pub fn of_route(&self, name: &Arc<str>) -> Arc<RouteCounters> {
        if let Some(counters) = self.named.read().get(name) {
            return counters.clone();
        }
        let mut named = self.named.write();
        if named.len() >= MAX_ROUTES {
            return self.unnamed.clone();
        }
        let new = || RouteCounters { name: Some(name.clone()), ..Default::default() }.into();
        named.entry(name.clone()).or_insert_with(new).clone()
    }

    /// Starts a series at 0 for each field that the config edits.
    pub fn expect(&self, judge: &Judge) {
        for route in &judge.routes {
            for rule in route.rules.iter() {
                let fields = &rule.fields;
                if fields.edits.is_empty() {
                    continue;
                }
                let counters = match &route.name {
                    Some(name) => self.of_route(name),
                    None => self.unnamed.clone(),
                };
                for field in fields.names_of(fields.edits.set) {
                    counters.defaulted.add(field, 0);
                }
                for field in fields.names_of(fields.edits.dropped) {
                    counters.dropped.add(field, 0);
                }
            }
        }
    }

    /// The unnamed ones first.
    pub fn routes(&self) -> Vec<Arc<RouteCounters>> {
        [&self.unnamed].into_iter().chain(self.named.read().values()).cloned().collect()
    }
}

/// Statuses run from 100 to 999.
const STATUSES: usize = 900;

/// Counts of responses, indexed by status, then by treatment, then by origin.
#[derive(Debug)]
pub struct Responses(Vec<[[Count; Origin::COUNT]; TreatmentLabel::COUNT]>);

impl Default for Responses {
    fn default() -> Self {
        Self(std::iter::repeat_with(Default::default).take(STATUSES).collect())
    }
}

impl Responses {
    pub fn count(&self, Outcome { status, origin, .. }: Outcome, treatment: TreatmentLabel) {
        self.0[usize::from(status.as_u16()) - 100][treatment as usize][origin as usize].increment();
    }

    /// Every combination that has occurred.
    pub fn seen(&self) -> Vec<(u16, TreatmentLabel, Origin, u64)> {
        let mut seen = Vec::new();
        for (status, by_treatment) in (100..).zip(&self.0) {
            for (&treatment, by_origin) in TreatmentLabel::VARIANTS.iter().zip(by_treatment) {
                let counts = Origin::VARIANTS.iter().zip(by_origin.iter().map(Count::get));
                let counts = counts.filter(|(_, count)| *count > 0);
                seen.extend(counts.map(|(&origin, count)| (status, treatment, origin, count)));
            }
        }
        seen
    }
}
