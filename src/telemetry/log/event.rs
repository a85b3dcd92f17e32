//! Every line that sordino can log. The event names and their fields are public.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tracing::Level;

use super::format::Line;
use crate::config::Mode;
use crate::decision::policy::{Anomaly, State, Treatment};
use crate::net::Permit;
use crate::telemetry::safeguard_lines::{ResumeReason, SuspendedEdits, VerifiedEdits};
use crate::telemetry::{Candidates, Fault, VariantCounts};

/// One anomaly of one request. The caller's text in it is clipped.
#[derive(Debug, Serialize)]
pub struct AnomalyLine {
    pub timestamp: String,
    pub kind: Anomaly,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Arc<str>>,
    /// Its index in a batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<usize>,
    pub variant: String,
    pub segment: Option<String>,
    pub request_id: Option<String>,
    pub caller: Option<String>,
    pub missing: Vec<String>,
    #[serde(flatten)]
    pub candidates: Option<Candidates>,
    pub unknown_action: Option<String>,
    /// The entry and the value in it that are invalid or stale.
    pub action: Option<String>,
    pub key: Option<String>,
    pub posteriors: State,
    pub treatment: Treatment,
    pub trace_id: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct RefusedLine {
    pub route: Option<Arc<str>>,
    pub variant: String,
    pub status: u16,
    /// The original was sent, and accepted.
    pub resent: bool,
    /// The refusals since the previous line.
    pub suppressed: u64,
    pub trace_id: Option<String>,
}

pub enum Event {
    Started {
        listen: SocketAddr,
        admin_listen: SocketAddr,
        upstream: String,
        mode: Mode,
    },
    ConnectionsCapped {
        max_connections: usize,
        open_files: u64,
    },
    Anomaly(Arc<AnomalyLine>, Arc<VariantCounts>),
    AnomalySummary {
        kind: Anomaly,
        route: Option<Arc<str>>,
        variant: String,
        suppressed: u64,
    },
    /// The fields of these three are those of their finding in `health`.
    AlwaysFiring(Value),
    AlwaysFiringEnded(Value),
    JudgingNothing(Value),
    Fault {
        fault: Fault,
        error: String,
        route: Option<Arc<str>>,
        trace_id: Option<String>,
    },
    FaultSummary {
        fault: Fault,
        suppressed: u64,
    },
    /// `outages` counts from the start.
    UpstreamDown {
        error: String,
        outages: u64,
    },
    UpstreamUp {
        down_for: Duration,
        outages: u64,
    },
    EditRefused(Box<RefusedLine>),
    EditsSuspended(Box<SuspendedEdits>),
    EditsVerified(Box<VerifiedEdits>),
    EditsResumed {
        route: Option<Arc<str>>,
        variant: String,
        suspended_for: Duration,
        reason: ResumeReason,
    },
    Reloaded {
        mode: Mode,
    },
    ConfigWarning {
        warnings: Vec<String>,
    },
    RestartRequired {
        keys: Vec<String>,
    },
    ReloadFailed {
        problems: Vec<String>,
    },
    /// The permit is its share of the queue.
    Diagnostic(Line, Permit),
    /// Someone has begun to take bodies through the control socket.
    Recording {
        seconds: u64,
    },
    Draining,
    Stopped {
        connections_cut: usize,
    },
}

impl Event {
    pub fn to_line(&self) -> Line {
        let (level, event, fields) = match self {
            Self::Started { listen, admin_listen, upstream, mode } => (
                Level::INFO,
                "started",
                json!({
                    "version": env!("CARGO_PKG_VERSION"),
                    "listen": listen,
                    "admin_listen": admin_listen,
                    "upstream": upstream,
                    "mode": mode,
                }),
            ),
            Self::ConnectionsCapped { max_connections, open_files } => (
                Level::INFO,
                "connections_capped",
                json!({"max_connections": max_connections, "open_files": open_files}),
            ),
            Self::Anomaly(line, _) => {
                let mut fields = json!(line);
                fields["timestamp"].take();
                (Level::WARN, "anomaly", fields)
            }
            Self::AnomalySummary { kind, route, variant, suppressed } => (
                Level::WARN,
                "anomaly_summary",
                json!({"kind": kind, "route": route, "variant": variant, "suppressed": suppressed}),
            ),
            Self::AlwaysFiring(finding) => (Level::WARN, "always_firing", finding.clone()),
            Self::AlwaysFiringEnded(finding) => {
                (Level::INFO, "always_firing_ended", finding.clone())
            }
            Self::JudgingNothing(finding) => (Level::WARN, "judging_nothing", finding.clone()),
            Self::Fault { fault, error, route, trace_id } => (
                Level::ERROR,
                fault.event(),
                json!({"reason": <&str>::from(fault), "error": error, "route": route, "trace_id": trace_id}),
            ),
            Self::FaultSummary { fault, suppressed } => (
                Level::ERROR,
                "error_summary",
                json!({"of": fault.event(), "reason": <&str>::from(fault), "suppressed": suppressed}),
            ),
            Self::UpstreamDown { error, outages } => {
                (Level::WARN, "upstream_down", json!({"error": error, "outages": outages}))
            }
            Self::UpstreamUp { down_for, outages } => (
                Level::INFO,
                "upstream_up",
                json!({"down_ms": down_for.as_millis() as u64, "outages": outages}),
            ),
            Self::EditRefused(line) => (Level::WARN, "edit_refused", json!(line)),
            Self::EditsSuspended(line) => (Level::WARN, "edits_suspended", json!(line)),
            Self::EditsVerified(line) => (Level::INFO, "edits_verified", json!(line)),
            Self::EditsResumed { route, variant, suspended_for, reason } => (
                Level::INFO,
                "edits_resumed",
                json!({
                    "route": route,
                    "variant": variant,
                    "reason": reason,
                    "suspended_ms": suspended_for.as_millis() as u64,
                }),
            ),
            Self::Reloaded { mode } => (Level::INFO, "reloaded", json!({"mode": mode})),
            Self::ConfigWarning { warnings } => {
                (Level::WARN, "config_warning", json!({"warnings": warnings}))
            }
            Self::RestartRequired { keys } => {
                (Level::WARN, "restart_required", json!({"keys": keys}))
            }
            Self::ReloadFailed { problems } => {
                (Level::ERROR, "reload_failed", json!({"problems": problems}))
            }
            Self::Diagnostic(line, _permit) => return line.clone(),
            Self::Recording { seconds } => (Level::INFO, "recording", json!({"seconds": seconds})),
            Self::Draining => (Level::INFO, "draining", json!({})),
            Self::Stopped { connections_cut } => {
                (Level::INFO, "stopped", json!({"connections_cut": connections_cut}))
            }
        };
        let Value::Object(fields) = fields else { unreachable!("each event's fields are a map") };
        Line { level, event, fields }
    }
}
