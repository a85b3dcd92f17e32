//! Watches variants that are past the cap on labels, and that have anomalies.
//!
//! Such variants share the label `_other`. If one of them lost all its posteriors, its anomalies
//! would be a small share of that label's requests, and the status page would miss it. So a few are
//! also counted by name. These counts appear in no metric.

use std::sync::Arc;

use parking_lot::Mutex;

use super::OTHER;
use super::variant::VariantCounts;
use crate::config::settings;
use crate::decision::policy::{Anomaly, Verdict};
use crate::telemetry::text::MAX_TEXT;

const MAX_VARIANTS: usize = 32;
/// A variant that has had no anomaly for this many seconds is forgotten.
const IDLE_SECONDS: u32 = 310;
/// While the list is full, so is a variant with fewer anomalies than this, such as a made-up name.
const FEW_ANOMALIES: u64 = 3;

#[derive(Debug, Default)]
pub struct Unlabelled(Mutex<Vec<Watched>>);

#[derive(Debug)]
struct Watched {
    counts: Arc<VariantCounts>,
    idle_seconds: u32,
}

impl Unlabelled {
    /// Call it for each request that is counted under `_other`.
    pub fn count(&self, route: Option<&Arc<str>>, verdict: &Verdict<'_>, log: &settings::Log) {
        let Some(name) = verdict.variant.as_deref() else { return };
        // There may be very many variants with no rule, so those are reported together.
        let has_no_rule = verdict.anomalies.contains(Anomaly::UnknownVariant);
        if has_no_rule || name.len() > MAX_TEXT || name == OTHER {
            return;
        }
        let mut all = self.0.lock();
        let is_it = |it: &Watched| it.counts.label == name && it.counts.route.as_ref() == route;
        let watched = match all.iter().position(is_it) {
            Some(at) => &mut all[at],
            None if verdict.anomalies.is_empty() || all.len() == MAX_VARIANTS => return,
            None => all.push_mut(Watched {
                counts: VariantCounts::new(route, name, log),
                idle_seconds: 0,
            }),
        };
        watched.counts.count_request(verdict);
        for kind in verdict.anomalies.iter() {
            watched.counts.anomalies[kind as usize].total.increment();
            watched.counts.suspects(kind).add(kind, verdict, false);
            watched.idle_seconds = 0;
        }
    }

    /// Call it once a second.
    pub fn tick(&self) {
        let mut all = self.0.lock();
        let least = if all.len() == MAX_VARIANTS { FEW_ANOMALIES } else { 0 };
        all.retain_mut(|watched| {
            watched.idle_seconds += 1;
            let anomalies: u64 = watched.counts.anomalies.iter().map(|it| it.total.get()).sum();
            watched.idle_seconds < IDLE_SECONDS && anomalies >= least
        });
    }

    pub fn all(&self) -> Vec<Arc<VariantCounts>> {
        self.0.lock().iter().map(|watched| watched.counts.clone()).collect()
    }
}
