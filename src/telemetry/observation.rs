//! Follows one request from its head to the end of its response.
//!
//! It holds what a span would need, and builds none unless the request turns out to be recorded.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use compact_str::CompactString;
use http::request::Parts;
use http::{HeaderMap, Method, Version};
use smallvec::SmallVec;

use super::counters::RouteCounters;
use super::log::AnomalyLine;
use super::summary::{Outcome, Summary};
use super::trace::{Context, Record, Subject};
use super::variants::NONE;
use super::{CallerFault, Fault, Origin, Telemetry, VariantCounts, clipped, timestamp};
use crate::config::{Config, Mode};
use crate::policy::{Anomaly, Uninspected, Verdict};
use crate::route::Inspection;

pub struct Observation {
    started: Instant,
    method: Method,
    /// A copy, because the URI would keep hyper's whole buffer alive. It is empty without tracing.
    path: CompactString,
    version: Version,
    context: Context,
    /// Present for a named route.
    route: Option<Arc<RouteCounters>>,
    /// One for each item that was judged.
    variants: SmallVec<[Arc<VariantCounts>; 1]>,
    summary: Summary,
    /// Absent without tracing.
    subject: Option<Subject>,
}

impl Observation {
    pub fn begin(telemetry: &Telemetry, config: &Config, head: &Parts) -> Self {
        let is_traced = telemetry.tracer.is_some();
        Self {
            started: Instant::now(),
            method: head.method.clone(),
            path: if is_traced { head.uri.path() } else { "" }.into(),
            version: head.version,
            context: Context::of(&head.headers, &config.tracing, is_traced),
            route: None,
            variants: SmallVec::new(),
            summary: Summary {
                pod_enforces: config.proxy.mode == Mode::Enforce,
                ..Summary::default()
            },
            subject: None,
        }
    }

    pub fn is_sampled(&self) -> bool {
        self.context.is_sampled()
    }

    pub fn routed(&mut self, telemetry: &Telemetry, name: &Arc<str>) {
        self.route = Some(telemetry.counters.of_route(name));
    }

    fn counters<'t>(&'t self, telemetry: &'t Telemetry) -> &'t RouteCounters {
        self.route.as_ref().unwrap_or(&telemetry.counters.unnamed)
    }

    pub fn uninspected(&mut self, telemetry: &Telemetry, reason: Uninspected) {
        self.counters(telemetry).uninspected[reason as usize].increment();
        self.summary.uninspected = Some(reason);
    }

    /// Counts each item, and logs its anomalies as far as the limits allow.
    pub fn judged(&mut self, telemetry: &Telemetry, inspection: Inspection<'_>) {
        let route = self.route.as_ref().and_then(|counters| counters.name.as_ref());
        for (item, verdict) in inspection.verdicts() {
            let variant = telemetry.variants.count(route, verdict);
            for kind in verdict.anomalies.iter() {
                variant.suspects[kind as usize].add(kind, verdict, !variant.stands_for_one());
                let line = || anomaly_line(kind, route, item, verdict, self.context.keep());
                telemetry.anomaly(&variant, kind, line);
            }
            self.variants.push(variant);
        }
        for _ in self.variants.len()..inspection.items.len() {
            self.uninspected(telemetry, Uninspected::NotAnObject);
        }
        self.summary.judgement = inspection.judgement();
        if telemetry.tracer.is_some() {
            self.subject = Subject::of(inspection);
        }
    }

    /// The request is about to go to the service with these headers.
    pub fn forwarding(&mut self, telemetry: &Telemetry, config: &Config, headers: &mut HeaderMap) {
        self.context.propagate(headers, &config.tracing);
        if self.method == Method::POST {
            telemetry.counters.posts.forwarded.increment();
        }
        self.summary.forwarded = Some(Instant::now());
    }

    /// The head of the response is ready.
    pub fn answered(&mut self, telemetry: &Telemetry, origin: Origin) {
        if self.is_a_forwarded_post() {
            let posts = &telemetry.counters.posts;
            if origin == Origin::Service { &posts.answered } else { &posts.failed }.increment();
        }
        let latency = *self.summary.answered.insert(Instant::now()) - self.started;
        for variant in &self.variants {
            variant.latency.observe(latency);
        }
    }

    /// The response has ended, or nobody wants the rest of it.
    pub fn settled(&mut self, telemetry: &Telemetry, outcome: Outcome) {
        self.counters(telemetry).responses.count(outcome, self.summary.treatment_label());
        self.summary.outcome = Some(outcome);
    }

    fn is_a_forwarded_post(&self) -> bool {
        self.summary.forwarded.is_some() && self.method == Method::POST
    }

    pub fn failed(&mut self, telemetry: &Telemetry, fault: Fault, error: &dyn Error) {
        let route = self.route.as_ref().and_then(|counters| counters.name.clone());
        telemetry.fault_in_trace(fault, error, route, || self.context.keep());
        self.summary.fault = Some(fault);
    }

    /// Call it once, when nothing more will happen to the request.
    pub fn end(&mut self, telemetry: &Telemetry, config: &Arc<Config>, peer: IpAddr) {
        if self.summary.answered.is_none() {
            telemetry.counters.caller_errors[CallerFault::Left as usize].increment();
            telemetry.counters.posts.abandoned.add(self.is_a_forwarded_post().into());
        }
        let Some(tracer) = &telemetry.tracer else { return };
        let Some(identity) = self.context.take_recorded() else { return };
        let record = Record {
            identity,
            config: config.clone(),
            started: self.started,
            ended: Instant::now(),
            method: std::mem::take(&mut self.method),
            path: clipped(&self.path),
            version: self.version,
            peer,
            summary: std::mem::take(&mut self.summary),
            subject: self.subject.take(),
        };
        if let Err(spans) = tracer.offer(record) {
            telemetry.counters.spans_dropped.add(spans);
        }
    }
}

fn anomaly_line(
    kind: Anomaly,
    route: Option<&Arc<str>>,
    item: Option<usize>,
    verdict: &Verdict<'_>,
    trace_id: Option<String>,
) -> AnomalyLine {
    AnomalyLine {
        timestamp: timestamp(SystemTime::now()),
        kind,
        route: route.cloned(),
        item,
        variant: clipped(verdict.variant.as_deref().unwrap_or(NONE)),
        segment: verdict.segment.as_deref().map(clipped),
        request_id: verdict.request_id.as_deref().map(clipped),
        caller: verdict.caller.as_deref().map(str::to_owned),
        missing: verdict.missing_actions().map(str::to_owned).collect(),
        unknown_action: verdict.unknown_action.as_deref().map(clipped),
        action: verdict.flaw(kind).map(|flaw| flaw.action.to_string()),
        key: verdict.flaw(kind).map(|flaw| flaw.key.to_owned()),
        posteriors: verdict.state,
        treatment: verdict.treatment,
        trace_id,
    }
}
