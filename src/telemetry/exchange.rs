//! Follows one request from its head to the end of its response.
//!
//! It holds what a span would need, and builds none unless the request turns out to be recorded.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use http::request::Parts;
use http::{HeaderMap, Method, StatusCode, Uri, Version};

use super::log::AnomalyLine;
use super::trace::{Context, Judged, Outcome, Record};
use super::variants::NONE;
use super::{CallerError, Fault, Origin, Telemetry, VariantCounts, clipped, timestamp};
use crate::config::Config;
use crate::policy::{Anomaly, Uninspected, Verdict};

pub struct Exchange {
    telemetry: Arc<Telemetry>,
    config: Arc<Config>,
    started: Instant,
    method: Method,
    uri: Uri,
    version: Version,
    peer: IpAddr,
    context: Context,
    variant: Option<Arc<VariantCounts>>,
    outcome: Outcome,
}

impl Exchange {
    pub fn begin(
        telemetry: Arc<Telemetry>,
        config: Arc<Config>,
        head: &Parts,
        peer: IpAddr,
    ) -> Self {
        let sampling = telemetry.tracer.as_ref().map(|_| &config.tracing);
        Self {
            started: Instant::now(),
            method: head.method.clone(),
            uri: head.uri.clone(),
            version: head.version,
            peer,
            context: Context::of(&head.headers, sampling),
            variant: None,
            outcome: Outcome::default(),
            telemetry,
            config,
        }
    }

    pub fn uninspected(&mut self, reason: Uninspected) {
        self.telemetry.counters.uninspected[reason as usize].increment();
        self.outcome.uninspected = Some(reason);
    }

    /// Counts the request, and logs its anomalies as far as the limits allow.
    pub fn judged(&mut self, verdict: &Verdict<'_>) {
        let variant = self.telemetry.variants.count(verdict);
        for kind in verdict.anomalies.iter() {
            let line = || anomaly_line(kind, verdict, self.context.keep());
            self.telemetry.anomaly(&variant, kind, line);
        }
        self.variant = Some(variant);
        self.outcome.judged = Some(Judged::of(verdict));
    }

    /// The request is about to go to the service with these headers.
    pub fn forwarding(&mut self, headers: &mut HeaderMap) {
        self.context.propagate(headers);
        self.outcome.forwarded = Some(Instant::now());
    }

    /// The head of the response is ready.
    pub fn answered(&mut self, status: StatusCode, origin: Origin) {
        let treatment = self.outcome.judged.as_ref().map(|judged| judged.treatment);
        self.telemetry.counters.responses.count(status, treatment, origin);
        if let Some(variant) = &self.variant {
            variant.latency.observe(self.started.elapsed());
        }
        self.outcome.response = Some((status, origin));
    }

    pub fn failed(&mut self, fault: Fault, error: &dyn Error) {
        self.telemetry.fault_in_trace(fault, error, || self.context.keep());
        self.outcome.fault = Some(fault);
    }

    pub fn failed_through_caller(&self, error: CallerError) {
        self.telemetry.counters.caller_errors[error as usize].increment();
    }
}

/// Dropping ends the request, also when its caller has gone away.
impl Drop for Exchange {
    fn drop(&mut self) {
        let Some(tracer) = &self.telemetry.tracer else { return };
        let Some(identity) = self.context.take_recorded() else { return };
        let record = Record {
            identity,
            config: self.config.clone(),
            started: self.started,
            ended: Instant::now(),
            method: std::mem::take(&mut self.method),
            path: clipped(self.uri.path()),
            version: self.version,
            peer: self.peer,
            outcome: std::mem::take(&mut self.outcome).clipped(),
        };
        if let Err(spans) = tracer.offer(record) {
            self.telemetry.counters.spans_dropped.add(spans);
        }
    }
}

fn anomaly_line(kind: Anomaly, verdict: &Verdict<'_>, trace_id: Option<String>) -> AnomalyLine {
    AnomalyLine {
        timestamp: timestamp(SystemTime::now()),
        kind,
        variant: clipped(verdict.variant.as_deref().unwrap_or(NONE)),
        segment: verdict.segment.as_deref().map(clipped),
        request_id: verdict.request_id.as_deref().map(clipped),
        missing: verdict.missing_actions().map(str::to_owned).collect(),
        unknown_action: verdict.unknown_action.as_deref().map(clipped),
        posteriors: verdict.state,
        treatment: verdict.treatment,
        trace_id,
    }
}
