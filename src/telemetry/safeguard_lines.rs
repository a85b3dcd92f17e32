//! What the log and `/status.json` say of one variant that the safeguard has dealt with.

use std::sync::Arc;

use serde::Serialize;

use crate::safeguard::{Evidence, Verified};

/// The fields of an `edits_suspended` line, and an item of that list in `/status.json`.
#[derive(Debug, Clone, Serialize)]
pub struct SuspendedEdits {
    pub route: Option<Arc<str>>,
    pub variant: String,
    #[serde(flatten)]
    pub evidence: Evidence,
    pub since: String,
    /// Absent for the cause `changed`.
    pub next_try: Option<String>,
    pub advice: &'static str,
}

/// The same for `edits_verified`.
#[derive(Debug, Serialize)]
pub struct VerifiedEdits {
    pub route: Option<Arc<str>>,
    pub variant: String,
    #[serde(flatten)]
    pub result: Verified,
    pub since: String,
}

#[derive(Debug, Serialize)]
pub struct VerifyingEdits {
    pub route: Option<Arc<str>>,
    pub variant: String,
    /// How many have been compared so far.
    pub requests: u32,
    pub sample: u32,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ResumeReason {
    /// The service has accepted three edits in a row.
    Accepted,
    /// The config no longer edits the variant, or no longer suspends edits.
    Config,
    /// Its route or the service is new, so an edit that `verify` had suspended gets another chance.
    Replaced,
}
