//! Findings: kinds of anomaly that hit a large share of a variant's requests. Their fields are
//! public, in the log and in `/status.json`.

use std::sync::Arc;

use serde::Serialize;

use super::detector::Ending;
use crate::decision::policy::Anomaly;
use crate::telemetry::Suspects;

/// The fields of an `always_firing` line, and an item of that list in `/status.json`.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: Anomaly,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Arc<str>>,
    pub variant: String,
    /// These two are of the latest `window_seconds`.
    pub requests: u64,
    pub anomalies: u64,
    pub cause: String,
    pub window_seconds: u64,
    pub began: String,
    pub total_requests: u64,
    pub total_anomalies: u64,
    pub refused: bool,
    #[serde(flatten)]
    pub suspects: Suspects,
}

/// The fields of an `always_firing_ended` line.
#[derive(Debug, Clone, Serialize)]
pub struct EndedFinding {
    pub kind: Anomaly,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Arc<str>>,
    pub variant: String,
    pub began: String,
    pub ended: String,
    pub reason: Ending,
    /// These two are of all that time.
    pub requests: u64,
    pub anomalies: u64,
    #[serde(flatten)]
    pub suspects: Suspects,
}
