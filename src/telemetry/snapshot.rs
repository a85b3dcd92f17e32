//! The counts at one moment, for those who read them: the status page and the watch over health.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use strum::EnumCount;

use super::log::AnomalyLine;
use super::metrics::{Buckets, RouteCounters, UnlistedActions, Waits};
use super::outages::Outage;
use super::summary::TreatmentLabel;
use super::{Fault, Origin, Telemetry, VariantCounts};
use crate::decision::policy::{Anomaly, Uninspected};

/// Counts of uninspected requests, indexed by the reason.
pub type UninspectedCounts = [u64; Uninspected::COUNT];

#[derive(Debug, Default)]
pub struct Snapshot {
    pub totals: Totals,
    /// Sorted by route, and then by label.
    pub variants: Vec<VariantSnapshot>,
    /// Variants that have anomalies and share the label `_other`, where they are counted too.
    pub unlabelled: Vec<VariantSnapshot>,
    /// For each route, by its name.
    pub uninspected: Vec<(Option<Arc<str>>, UninspectedCounts)>,
    /// What the service has decided on each route.
    pub decisions: Vec<RouteDecisions>,
    /// Requests that the safeguard has left unedited for a comparison.
    pub controls: u64,
    pub latest_errors: LatestErrors,
    pub outage: Option<Outage>,
    /// Absent while tracing is off.
    pub export: Option<ExportCounts>,
    /// Newest first.
    pub recent_anomalies: Vec<Arc<AnomalyLine>>,
}

/// The whole pod's counts, from its start or for some stretch of time.
#[derive(Debug, Clone, Default)]
pub struct Totals {
    pub judged: u64,
    pub anomalies: u64,
    pub uninspected: UninspectedCounts,
    pub unmatched_posts: u64,
    /// The unmatched POSTs that the service answered with a status below 400.
    pub accepted_unmatched_posts: u64,
    /// All responses, whether the service or sordino wrote them.
    pub responses: u64,
    pub judged_answers: Answers,
    pub other_answers: Answers,
    pub waits: Waits,
    pub upstream_errors: u64,
    /// Requests and connections that sordino had no room for.
    pub overloads: u64,
    pub outsiders: u64,
    /// Requests whose forwarding headers were dropped.
    pub untrusted: u64,
}

impl Totals {
    pub fn all_uninspected(&self) -> u64 {
        self.uninspected.iter().sum()
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            judged: self.judged - earlier.judged,
            anomalies: self.anomalies - earlier.anomalies,
            uninspected: std::array::from_fn(|at| self.uninspected[at] - earlier.uninspected[at]),
            unmatched_posts: self.unmatched_posts - earlier.unmatched_posts,
            accepted_unmatched_posts: self.accepted_unmatched_posts
                - earlier.accepted_unmatched_posts,
            responses: self.responses - earlier.responses,
            judged_answers: self.judged_answers.since(&earlier.judged_answers),
            other_answers: self.other_answers.since(&earlier.other_answers),
            waits: Waits {
                answered: self.waits.answered - earlier.waits.answered,
                abandoned: self.waits.abandoned - earlier.waits.abandoned,
                waiting: self.waits.waiting,
            },
            upstream_errors: self.upstream_errors - earlier.upstream_errors,
            overloads: self.overloads - earlier.overloads,
            outsiders: self.outsiders - earlier.outsiders,
            untrusted: self.untrusted - earlier.untrusted,
        }
    }
}

/// What the service has answered to one kind of request.
#[derive(Debug, Clone, Default)]
pub struct Answers {
    pub responses: u64,
    /// The number of responses with each status from 400 up.
    pub errors: BTreeMap<u16, u64>,
    /// Requests that got no whole answer, so that sordino had to write an error.
    pub missing: u64,
}

impl Answers {
    pub fn add(&mut self, status: u16, count: u64) {
        self.responses += count;
        if status >= 400 {
            *self.errors.entry(status).or_default() += count;
        }
    }

    pub fn exchanges(&self) -> u64 {
        self.responses + self.missing
    }

    pub fn client_errors(&self) -> u64 {
        self.errors.range(..500).map(|(_, count)| count).sum()
    }

    pub fn server_errors(&self) -> u64 {
        self.errors.range(500..).map(|(_, count)| count).sum()
    }

    fn since(&self, earlier: &Self) -> Self {
        let mut errors = BTreeMap::new();
        for (&status, &count) in &self.errors {
            let new = count - earlier.errors.get(&status).unwrap_or(&0);
            if new > 0 {
                errors.insert(status, new);
            }
        }
        Self {
            responses: self.responses - earlier.responses,
            errors,
            missing: self.missing - earlier.missing,
        }
    }
}

/// The time and the text of the latest logged error of each kind.
#[derive(Debug, Default)]
pub struct LatestErrors {
    pub upstream: Option<(SystemTime, String)>,
    pub overload: Option<(SystemTime, String)>,
    pub outsider: Option<(SystemTime, String)>,
    pub untrusted: Option<(SystemTime, String)>,
}

#[derive(Debug)]
pub struct VariantSnapshot {
    /// These go on growing.
    pub counts: Arc<VariantCounts>,
    pub totals: VariantTotals,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct VariantTotals {
    pub requests: u64,
    pub rejected: u64,
    pub anomalies: [u64; Anomaly::COUNT],
    /// Originals that the service accepted after it had refused their edit.
    pub resent_accepted: u64,
    pub latency: Buckets,
}

impl VariantTotals {
    pub fn all_anomalies(&self) -> u64 {
        self.anomalies.iter().sum()
    }
}

impl VariantSnapshot {
    pub fn of(counts: Arc<VariantCounts>) -> Self {
        // An anomaly is counted after its request. Reading the anomalies first therefore never
        // gives more of them than requests.
        let anomalies = counts.anomalies.each_ref().map(|tally| tally.total.get());
        let (enforced, observed) = (counts.enforced(), counts.observed());
        let totals = VariantTotals {
            requests: enforced.requests + observed.requests,
            rejected: enforced.requests_rejected,
            anomalies,
            resent_accepted: counts.edits.resent_accepted.get(),
            latency: counts.latency.buckets(),
        };
        Self { counts, totals }
    }
}

/// What is amiss with one route's `fields.decision`.
#[derive(Debug)]
pub struct RouteDecisions {
    pub route: Option<Arc<str>>,
    pub unlisted: UnlistedActions,
    /// The number of answers that were read, if not one of them had the field.
    pub never_found_in: u64,
}

#[derive(Debug, Default)]
pub struct ExportCounts {
    pub spans_exported: u64,
    pub spans_dropped: u64,
    /// Whether the latest export was accepted, if there has been one.
    pub is_accepted: Option<bool>,
    pub last_error: Option<(SystemTime, String)>,
}

impl Snapshot {
    pub fn of(telemetry: &Telemetry) -> Self {
        let Telemetry { counters, faults, variants, .. } = telemetry;
        let mut snapshot = Self {
            variants: variants.all().into_iter().map(VariantSnapshot::of).collect(),
            unlabelled: variants.unlabelled.all().into_iter().map(VariantSnapshot::of).collect(),
            controls: counters.controls.get(),
            latest_errors: LatestErrors {
                upstream: faults.latest(&Fault::UPSTREAM),
                overload: faults.latest(&NO_ROOM),
                outsider: faults.latest(&[Fault::Outsider]),
                untrusted: faults.latest(&[Fault::UntrustedHeaders]),
            },
            outage: telemetry.outages.lock().current().cloned(),
            export: telemetry.tracer.as_ref().map(|tracer| ExportCounts {
                spans_exported: counters.spans_exported.get(),
                spans_dropped: counters.spans_dropped.get(),
                is_accepted: tracer.last_export(),
                last_error: faults.latest(&[Fault::Export]),
            }),
            recent_anomalies: telemetry.log.recent(),
            totals: Totals {
                unmatched_posts: counters.unmatched_posts.get(),
                accepted_unmatched_posts: counters.accepted_unmatched_posts.get(),
                waits: counters.forwarded.waits(),
                upstream_errors: faults.total(&Fault::UPSTREAM),
                overloads: faults.total(&NO_ROOM),
                outsiders: faults.total(&[Fault::Outsider]),
                untrusted: faults.total(&[Fault::UntrustedHeaders]),
                ..Totals::default()
            },
            ..Self::default()
        };
        for variant in &snapshot.variants {
            snapshot.totals.judged += variant.totals.requests;
            snapshot.totals.anomalies += variant.totals.all_anomalies();
        }
        for route in counters.routes() {
            snapshot.add_route(&route);
        }
        snapshot
    }

    fn add_route(&mut self, route: &RouteCounters) {
        let uninspected = route.uninspected.each_ref().map(|count| count.get());
        for (total, count) in self.totals.uninspected.iter_mut().zip(uninspected) {
            *total += count;
        }
        self.uninspected.push((route.name.clone(), uninspected));
        self.decisions.push(RouteDecisions {
            route: route.name.clone(),
            unlisted: route.decisions.unlisted_actions(),
            never_found_in: route.decisions.never_found_in(),
        });
        for (status, treatment, origin, count) in route.responses.seen() {
            self.totals.responses += count;
            let answers = match treatment {
                TreatmentLabel::Uninspected => &mut self.totals.other_answers,
                _ => &mut self.totals.judged_answers,
            };
            match origin {
                Origin::Service => answers.add(status, count),
                // sordino's other errors are its own doing or the caller's.
                Origin::Sordino if matches!(status, 502 | 504) => answers.missing += count,
                Origin::Sordino => {}
            }
        }
    }
}

const NO_ROOM: [Fault; 4] =
    [Fault::RequestLimit, Fault::MemoryLimit, Fault::DescriptorLimit, Fault::ConnectionLimit];
