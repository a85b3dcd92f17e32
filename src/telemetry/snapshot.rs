//! The counts at one moment, for those who read them: the status page and the search for incidents.

use std::sync::Arc;
use std::time::SystemTime;

use strum::EnumCount;

use super::log::AnomalyLine;
use super::outages::Outage;
use super::{Fault, Origin, Telemetry, VariantCounts};
use crate::policy::Uninspected;

/// By the reason.
pub type UninspectedCounts = [u64; Uninspected::COUNT];

/// Each number is a total from the start.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// Sorted by route, and then by label. Their own counts go on growing.
    pub variants: Vec<Arc<VariantCounts>>,
    /// For each route, by its name.
    pub uninspected: Vec<(Option<Arc<str>>, UninspectedCounts)>,
    pub unmatched_posts: u64,
    pub service: ServiceCounts,
    pub outage: Option<Outage>,
    pub last_upstream_error: Option<(SystemTime, String)>,
    /// Absent while tracing is off.
    pub export: Option<ExportCounts>,
    /// Newest first.
    pub recent_anomalies: Vec<Arc<AnomalyLine>>,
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
}

impl Telemetry {
    pub fn snapshot(&self) -> Snapshot {
        let counters = &self.counters;
        let routes = counters.routes().into_iter();
        Snapshot {
            variants: self.variants.all(),
            uninspected: routes
                .map(|it| (it.name.clone(), it.uninspected.each_ref().map(|count| count.get())))
                .collect(),
            unmatched_posts: counters.unmatched_posts.get(),
            service: self.service_counts(),
            outage: self.outage(),
            last_upstream_error: self.faults.latest(&Fault::UPSTREAM),
            export: self.tracer.as_ref().map(|tracer| ExportCounts {
                spans_exported: counters.spans_exported.get(),
                spans_dropped: counters.spans_dropped.get(),
                is_accepted: tracer.last_export(),
                last_error: self.faults.latest(&[Fault::Export]),
            }),
            recent_anomalies: self.log.recent(),
        }
    }

    fn service_counts(&self) -> ServiceCounts {
        let routes = self.counters.routes();
        let mut responses: Vec<_> =
            routes.iter().flat_map(|route| route.responses.seen()).collect();
        responses.retain(|(.., origin, _)| *origin == Origin::Service);
        let from = |least| responses.iter().filter(|it| it.0 >= least).map(|it| it.3).sum();
        let posts = &self.counters.posts;
        let [answered, failed, abandoned] =
            [&posts.answered, &posts.failed, &posts.abandoned].map(|it| it.get());
        ServiceCounts {
            responses: from(0),
            server_errors: from(500),
            errors: Fault::UPSTREAM.iter().map(|&it| self.faults.of(it).total.get()).sum(),
            posts_answered: answered,
            posts_abandoned: abandoned,
            posts_waiting: posts.forwarded.get().saturating_sub(answered + failed + abandoned),
        }
    }
}
