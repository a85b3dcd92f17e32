//! The counts at one moment, for those who read them: the status page and the search for incidents.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use strum::EnumCount;

use super::log::AnomalyLine;
use super::metrics::UnlistedActions;
use super::outages::Outage;
use super::summary::TreatmentLabel;
use super::{Fault, Origin, Telemetry, VariantCounts};
use crate::policy::Uninspected;

/// By the reason.
pub type UninspectedCounts = [u64; Uninspected::COUNT];

/// Each number is a total from the start.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// Sorted by route, and then by label. Their own counts go on growing.
    pub variants: Vec<Arc<VariantCounts>>,
    /// Variants that have anomalies and share the label `_other`, where they are counted too.
    pub unlabelled: Vec<Arc<VariantCounts>>,
    /// For each route, by its name.
    pub uninspected: Vec<(Option<Arc<str>>, UninspectedCounts)>,
    pub unmatched_posts: u64,
    /// For each route.
    pub decisions: Vec<RouteDecisions>,
    /// Requests that the safeguard has left unedited for a comparison.
    pub controls: u64,
    pub service: ServiceCounts,
    /// From the service and from sordino.
    pub responses: u64,
    /// The service's answers with a 4xx, by the status.
    pub client_errors: BTreeMap<u16, u64>,
    /// The service's answers to filled requests, and to stripped ones.
    pub edited: [Answers; 2],
    /// Requests and connections that sordino had no room for.
    pub overloads: u64,
    pub last_overload: Option<(SystemTime, String)>,
    pub outsiders: u64,
    pub last_outsider: Option<(SystemTime, String)>,
    /// Requests whose forwarding headers were dropped.
    pub untrusted: u64,
    pub last_untrusted: Option<(SystemTime, String)>,
    pub outage: Option<Outage>,
    pub last_upstream_error: Option<(SystemTime, String)>,
    /// Absent while tracing is off.
    pub export: Option<ExportCounts>,
    /// Newest first.
    pub recent_anomalies: Vec<Arc<AnomalyLine>>,
}

/// What is amiss with one route's `fields.decision`.
#[derive(Debug)]
pub struct RouteDecisions {
    pub route: Option<Arc<str>>,
    pub unlisted: UnlistedActions,
    /// The number of answers that were read, if not one of them had the field.
    pub never_found_in: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ServiceCounts {
    pub responses: u64,
    pub server_errors: u64,
    /// Exchanges that got no response.
    pub errors: u64,
    pub posts_answered: u64,
    pub posts_abandoned: u64,
    /// Those that wait now.
    pub posts_waiting: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Answers {
    pub all: u64,
    /// Those with a 4xx or a 5xx.
    pub failed: u64,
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
    /// Over all routes.
    pub fn all_uninspected(&self) -> UninspectedCounts {
        std::array::from_fn(|reason| self.uninspected.iter().map(|(_, it)| it[reason]).sum())
    }

    fn add_answers(&mut self, status: u16, treatment: TreatmentLabel, count: u64) {
        self.service.responses += count;
        match status {
            ..400 => {}
            400..500 => *self.client_errors.entry(status).or_default() += count,
            500.. => self.service.server_errors += count,
        }
        let edits = [TreatmentLabel::Fill, TreatmentLabel::Strip];
        if let Some(edit) = edits.iter().position(|&it| it == treatment) {
            self.edited[edit].all += count;
            self.edited[edit].failed += if status >= 400 { count } else { 0 };
        }
    }
}

impl Telemetry {
    pub fn snapshot(&self) -> Snapshot {
        let counters = &self.counters;
        let routes = counters.routes();
        let overload = [&Fault::OVERLOAD[..], &[Fault::ConnectionLimit]].concat();
        let mut snapshot = Snapshot {
            variants: self.variants.all(),
            unlabelled: self.variants.unlabelled.all(),
            overloads: self.faults.total(&overload),
            last_overload: self.faults.latest(&overload),
            uninspected: routes
                .iter()
                .map(|it| (it.name.clone(), it.uninspected.each_ref().map(|count| count.get())))
                .collect(),
            unmatched_posts: counters.unmatched_posts.get(),
            decisions: routes
                .iter()
                .map(|it| RouteDecisions {
                    route: it.name.clone(),
                    unlisted: it.decisions.unlisted_actions(),
                    never_found_in: it.decisions.never_found_in(),
                })
                .collect(),
            controls: counters.controls.get(),
            service: self.service_counts(),
            outsiders: self.faults.total(&[Fault::Outsider]),
            last_outsider: self.faults.latest(&[Fault::Outsider]),
            untrusted: self.faults.total(&[Fault::UntrustedHeaders]),
            last_untrusted: self.faults.latest(&[Fault::UntrustedHeaders]),
            outage: self.outage(),
            last_upstream_error: self.faults.latest(&Fault::UPSTREAM),
            export: self.tracer.as_ref().map(|tracer| ExportCounts {
                spans_exported: counters.spans_exported.get(),
                spans_dropped: counters.spans_dropped.get(),
                is_accepted: tracer.last_export(),
                last_error: self.faults.latest(&[Fault::Export]),
            }),
            recent_anomalies: self.log.recent(),
            ..Snapshot::default()
        };
        for (status, treatment, origin, count) in routes.iter().flat_map(|it| it.responses.seen()) {
            snapshot.responses += count;
            if origin == Origin::Service {
                snapshot.add_answers(status, treatment, count);
            }
        }
        snapshot
    }

    /// All but the responses.
    fn service_counts(&self) -> ServiceCounts {
        let posts = &self.counters.posts;
        let [answered, failed, abandoned] =
            [&posts.answered, &posts.failed, &posts.abandoned].map(|it| it.get());
        ServiceCounts {
            errors: self.faults.total(&Fault::UPSTREAM),
            posts_answered: answered,
            posts_abandoned: abandoned,
            posts_waiting: posts.forwarded.get().saturating_sub(answered + failed + abandoned),
            ..ServiceCounts::default()
        }
    }
}
