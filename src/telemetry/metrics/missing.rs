//! Counts missing posteriors by variant, segment and action, as the service's own guard would.
//!
//! To keep that cheap, a request is counted once, under its whole list of missing actions. The list
//! is split into actions when the metrics are scraped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::{Equivalent, HashMap, HashSet};
use parking_lot::RwLock;

use super::Count;
use super::{NONE, OTHER, fits_a_label};
use crate::config::settings;
use crate::decision::policy::{OTHER_ACTION, Policy, Verdict};

/// Past `metrics.max_series`, this many more series keep the variant and lose only the segment.
const SERIES_WITHOUT_SEGMENT: usize = 1024;

/// `Key<&str>` and `Key<Arc<str>>` hash alike, so that a look-up allocates nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Key<Text> {
    segment: Text,
    actions: Text,
    expected: bool,
}

impl Equivalent<Key<Arc<str>>> for Key<&str> {
    fn equivalent(&self, key: &Key<Arc<str>>) -> bool {
        *self == Key { segment: &*key.segment, actions: &*key.actions, expected: key.expected }
    }
}

/// What is left of the caps that all variants share.
#[derive(Debug)]
pub struct MissingBudget {
    segments: RwLock<HashSet<String>>,
    max_segments: usize,
    /// Unknown variants have a tenth to themselves, and so cannot use up the rest.
    unknown_series: AtomicUsize,
    known_series: AtomicUsize,
    series_without_segment: AtomicUsize,
}

impl MissingBudget {
    pub fn new(metrics: &settings::Metrics) -> Self {
        let unknown = metrics.max_series / 10;
        Self {
            segments: RwLock::default(),
            max_segments: metrics.max_segments,
            unknown_series: unknown.into(),
            known_series: (metrics.max_series - unknown).into(),
            series_without_segment: SERIES_WITHOUT_SEGMENT.into(),
        }
    }

    fn admits_segment(&self, segment: &str) -> bool {
        let segments = self.segments.read();
        if segments.contains(segment) {
            return true;
        }
        if segments.len() >= self.max_segments || !fits_a_label(segment) {
            return false;
        }
        drop(segments);

        // Another thread may have added this segment, or filled the cap, between the two locks.
        let mut segments = self.segments.write();
        if segments.len() < self.max_segments {
            segments.insert(segment.to_owned());
        }
        segments.contains(segment)
    }

    fn admits_series(&self, policy: Policy, series: usize) -> bool {
        let left =
            if policy == Policy::Unknown { &self.unknown_series } else { &self.known_series };
        take(left, series)
    }
}

fn take(left: &AtomicUsize, amount: usize) -> bool {
    left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(amount)).is_ok()
}

/// The counts of one variant.
#[derive(Debug, Default)]
pub struct MissingCounts(RwLock<HashMap<Key<Arc<str>>, Count>>);

impl MissingCounts {
    /// `other` gives those of the variant `_other`, which takes what is past every cap.
    pub fn count(
        &self,
        verdict: &Verdict<'_>,
        budget: &MissingBudget,
        other: impl Fn() -> Arc<Self>,
    ) {
        let listed = verdict.missing_listed();
        if verdict.missing_unlisted > 0 {
            self.count_each(OTHER_ACTION, verdict.missing_unlisted as u64, verdict, budget, &other);
        }
        if !listed.is_empty() {
            self.count_each(listed, 1, verdict, budget, &other);
        }
    }

    /// Adds `times` to each of `actions`, which are joined by commas.
    fn count_each(
        &self,
        actions: &str,
        times: u64,
        verdict: &Verdict<'_>,
        budget: &MissingBudget,
        other: impl Fn() -> Arc<Self>,
    ) {
        let segment = verdict.segment.as_deref().filter(|name| !name.is_empty()).unwrap_or(NONE);
        let expected = verdict.anomalies.is_empty();
        let mut key = Key { segment, actions, expected };
        if self.add_to_existing(key, times) {
            return;
        }
        if segment != NONE && !budget.admits_segment(segment) {
            key.segment = OTHER;
            if self.add_to_existing(key, times) {
                return;
            }
        }
        if budget.admits_series(verdict.rule.policy, actions.split(',').count()) {
            return self.add(key, times);
        }
        // Past the cap the segment is lost, and then the variant, but the count of each action stays exact.
        for action in actions.split(',') {
            let key = Key { segment: OTHER, actions: action, expected };
            if self.add_to_existing(key, times) {
                continue;
            }
            if take(&budget.series_without_segment, 1) {
                self.add(key, times);
            } else if !other().add_to_existing(key, times) {
                other().add(key, times);
            }
        }
    }

    fn add_to_existing(&self, key: Key<&str>, times: u64) -> bool {
        let counts = self.0.read();
        let Some(count) = counts.get(&key) else { return false };
        count.add(times);
        true
    }

    fn add(&self, Key { segment, actions, expected }: Key<&str>, times: u64) {
        let key = Key { segment: segment.into(), actions: actions.into(), expected };
        self.0.write().entry(key).or_default().add(times);
    }

    /// The counts of missing posteriors, for each segment, action and value of `expected`.
    pub fn by_action(&self) -> BTreeMap<(Arc<str>, String, bool), u64> {
        let counts: Vec<_> = self.0.read().iter().map(|(key, n)| (key.clone(), n.get())).collect();
        let mut expanded = BTreeMap::new();
        for (Key { segment, actions, expected }, count) in counts {
            for action in actions.split(',') {
                *expanded.entry((segment.clone(), action.into(), expected)).or_default() += count;
            }
        }
        expanded
    }
}
