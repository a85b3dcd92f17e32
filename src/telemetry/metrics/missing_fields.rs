//! How often one variant's callers have left out a `required` field, by the field and the caller.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use parking_lot::Mutex;

use super::{NONE, OTHER, fits_a_label};
use crate::decision::policy::{MAX_FIELDS, Verdict};

/// Further callers of one variant share the label `_other`.
const MAX_NAMED: usize = 16;
/// Reloads may bring any number of fields. Past this many series, those share `_other` too.
const MAX_SERIES: usize = MAX_NAMED + MAX_FIELDS;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels {
    pub field: Arc<str>,
    pub caller: CompactString,
}

#[derive(Debug, Default)]
pub struct MissingFields(Mutex<BTreeMap<Labels, u64>>);

impl MissingFields {
    pub fn count(&self, verdict: &Verdict<'_>) {
        let caller = verdict.caller.as_deref().unwrap_or(NONE);
        let mut counts = self.0.lock();
        for field in verdict.missing_field_names() {
            let mut labels = Labels { field: field.clone(), caller: caller.into() };
            if !counts.contains_key(&labels)
                && (counts.len() >= MAX_NAMED || !(caller == NONE || fits_a_label(caller)))
            {
                labels.caller = OTHER.into();
            }
            if !counts.contains_key(&labels) && counts.len() >= MAX_SERIES {
                labels.field = OTHER.into();
            }
            *counts.entry(labels).or_default() += 1;
        }
    }

    pub fn all(&self) -> BTreeMap<Labels, u64> {
        self.0.lock().clone()
    }
}
