//! Whose request a span is about, and what is wrong with it. Only spans need the caller's own text.

use compact_str::CompactString;

use crate::decision::policy::Anomalies;
use crate::decision::route::Inspection;
use crate::telemetry::{MAX_TEXT, clipped};

pub struct Subject {
    /// `mixed` where the items of a batch differ.
    pub variant: Option<CompactString>,
    /// In a batch, the id of the first item with an anomaly, or else that of the first item.
    pub request_id: Option<CompactString>,
    pub caller: Option<CompactString>,
    pub anomalies: Anomalies,
    /// Empty unless there is an anomaly.
    pub missing: CompactString,
    /// Present for a batch.
    pub items: Option<usize>,
}

impl Subject {
    /// Gives nothing if no item has a verdict.
    pub fn of(inspection: Inspection<'_>) -> Option<Self> {
        let anomalies =
            inspection.verdicts().map(|(_, it)| it.anomalies).reduce(Anomalies::with)?;
        let missing = if anomalies.is_empty() { "".into() } else { inspection.missing() };
        let is_batch = inspection.is_batch();
        let mut items = inspection.items;
        let count = items.len();
        let first = items.iter_mut().flatten().min_by_key(|it| it.anomalies.is_empty())?;
        let (variant, request_id) = (first.variant.clone(), first.request_id.take());
        let caller = first.caller.take();
        let is_shared = count == 1 || items.iter().flatten().all(|it| it.variant == variant);
        let variant = if is_shared { variant } else { Some("mixed".into()) };
        let bounded =
            |text: CompactString| if text.len() > MAX_TEXT { clipped(&text).into() } else { text };
        Some(Self {
            variant: variant.map(bounded),
            request_id: request_id.map(bounded),
            caller,
            anomalies,
            missing,
            items: if is_batch { Some(count) } else { None },
        })
    }
}
