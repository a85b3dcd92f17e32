//! Every line that sordino can log. The event names and their fields are public.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;
use tracing::Level;

use super::format::List;
use crate::config::Mode;
use crate::policy::{Anomaly, State, Treatment};
use crate::telemetry::{Fault, Finding, VariantCounts};

/// RFC 3339, in UTC.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

/// One anomaly of one request. The caller's text in it is clipped.
#[derive(Debug, Serialize)]
pub struct AnomalyLine {
    pub timestamp: String,
    pub kind: Anomaly,
    pub variant: String,
    pub segment: Option<String>,
    pub request_id: Option<String>,
    pub missing: Vec<String>,
    pub unknown_action: Option<String>,
    pub posteriors: State,
    pub treatment: Treatment,
    pub trace_id: Option<String>,
}

pub enum Event {
    Started { listen: SocketAddr, admin_listen: SocketAddr, upstream: String, mode: Mode },
    ConnectionsCapped { max_connections: usize, open_files: u64 },
    Anomaly(Arc<AnomalyLine>, Arc<VariantCounts>),
    AnomalySummary { kind: Anomaly, variant: String, suppressed: u64 },
    AlwaysFiring(Finding),
    Fault { fault: Fault, error: String, trace_id: Option<String> },
    FaultSummary { fault: Fault, suppressed: u64 },
    Reloaded { mode: Mode },
    RestartRequired { keys: Vec<String> },
    ReloadFailed { problems: Vec<String> },
    Draining,
    Stopped { connections_cut: usize },
}

impl Event {
    /// Hands the event to this thread's `tracing` subscriber.
    pub(super) fn trace(&self, time: SystemTime) {
        let timestamp = timestamp(time);
        macro_rules! line {
            ($level:ident, $event:expr $(, $field:ident = $value:expr)* $(,)?) => {
                tracing::event!(Level::$level, timestamp, event = $event $(, $field = $value)*)
            };
        }
        match self {
            Self::Started { listen, admin_listen, upstream, mode } => line!(
                INFO,
                "started",
                version = env!("CARGO_PKG_VERSION"),
                listen = listen.to_string(),
                admin_listen = admin_listen.to_string(),
                upstream = upstream,
                mode = mode.to_string(),
            ),
            Self::ConnectionsCapped { max_connections, open_files } => line!(
                INFO,
                "connections_capped",
                max_connections = max_connections,
                open_files = open_files,
            ),
            Self::Anomaly(line, _) => line!(
                WARN,
                "anomaly",
                kind = line.kind.to_string(),
                variant = line.variant,
                segment = line.segment,
                request_id = line.request_id,
                missing = tracing::field::debug(List(&line.missing)),
                unknown_action = line.unknown_action,
                posteriors = line.posteriors.to_string(),
                treatment = line.treatment.to_string(),
                trace_id = line.trace_id,
            ),
            Self::AnomalySummary { kind, variant, suppressed } => line!(
                WARN,
                "anomaly_summary",
                kind = kind.to_string(),
                variant = variant,
                suppressed = suppressed,
            ),
            Self::AlwaysFiring(finding) => line!(
                WARN,
                "always_firing",
                kind = finding.kind.to_string(),
                variant = finding.variant,
                requests = finding.requests,
                anomalies = finding.anomalies,
                cause = finding.cause,
            ),
            Self::Fault { fault, error, trace_id } => line!(
                ERROR,
                fault.event(),
                reason = <&str>::from(fault),
                error = error,
                trace_id = trace_id,
            ),
            Self::FaultSummary { fault, suppressed } => line!(
                ERROR,
                "error_summary",
                of = fault.event(),
                reason = <&str>::from(fault),
                suppressed = suppressed,
            ),
            Self::Reloaded { mode } => line!(INFO, "reloaded", mode = mode.to_string()),
            Self::RestartRequired { keys } => {
                line!(WARN, "restart_required", keys = tracing::field::debug(List(keys)));
            }
            Self::ReloadFailed { problems } => {
                line!(ERROR, "reload_failed", problems = tracing::field::debug(List(problems)));
            }
            Self::Draining => line!(INFO, "draining"),
            Self::Stopped { connections_cut } => {
                line!(INFO, "stopped", connections_cut = connections_cut);
            }
        }
    }
}
