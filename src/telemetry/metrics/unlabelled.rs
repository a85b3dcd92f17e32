//! Variants that are past the cap on labels, and have anomalies.
//!
//! Among the healthy variants of `_other`, one that has lost all its posteriors would be a small
//! share. So a few of them are counted by name as well, for the findings and for no metric.

use std::sync::Arc;

use parking_lot::Mutex;

use super::labels::OTHER;
use super::variant::VariantCounts;
use crate::config::settings;
use crate::decision::policy::{Anomaly, Verdict};
use crate::telemetry::text::MAX_TEXT;

const MAX_VARIANTS: usize = 32;
/// One that has had no anomaly for this many seconds makes room.
const IDLE_SECONDS: u32 = 310;
/// While there is no room, so does one with fewer anomalies than this, as a made-up name has.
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
        let name = verdict.variant.as_deref().filter(|it| it.len() <= MAX_TEXT && *it != OTHER);
        // Variants with no rule come in numbers, and are told together.
        let Some(name) = name.filter(|_| !verdict.anomalies.contains(Anomaly::UnknownVariant))
        else {
            return;
        };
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
