//! Follows one request from its head to the end of its response.
//!
//! It holds what a span would need, and builds none unless the request turns out to be recorded.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use compact_str::CompactString;
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode, Version};

use super::items::Items;
use super::log::AnomalyLine;
use super::metrics::{NONE, RouteCounters};
use super::summary::{Outcome, RefusedEdit, Summary};
use super::trace::{Client, Context, FinishedRequest, Subject};
use super::{CallerFault, Candidates, Fault, Origin, Telemetry, clipped, timestamp};
use crate::config::file::Resend;
use crate::config::{Config, Mode};
use crate::decision::codec::Decision;
use crate::decision::policy::{Anomaly, Uninspected, Verdict};
use crate::decision::protocol::grpc::Code;
use crate::decision::route::{Inspection, Judgement, Route};

pub struct Observation {
    started: Instant,
    method: Method,
    /// A copy, because the URI would keep hyper's whole buffer alive. It is empty unless a
    /// span or [`Observation::unmatched_post`] needs it.
    path: CompactString,
    version: Version,
    context: Context,
    client: Client,
    /// Present for a named route.
    route: Option<Arc<RouteCounters>>,
    /// It is a POST that matched none of the config's routes.
    is_unmatched: bool,
    /// It is a decision request that has gone to the service.
    is_awaited: bool,
    items: Items,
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
            client: Client::default(),
            route: None,
            is_unmatched: false,
            is_awaited: false,
            items: Items::default(),
            summary: Summary {
                pod_enforces: config.proxy.mode != Mode::Observe,
                ..Summary::default()
            },
            subject: None,
        }
    }

    pub fn is_sampled(&self) -> bool {
        self.context.is_sampled()
    }

    /// A trusted proxy has sent these headers.
    pub fn came_by_proxy(&mut self, telemetry: &Telemetry, headers: &HeaderMap) {
        if telemetry.tracer.is_some() {
            self.client = Client::of(headers);
        }
    }

    pub fn routed(&mut self, telemetry: &Telemetry, name: &Arc<str>) {
        self.route = Some(telemetry.counters.of_route(name));
    }

    /// Counts a POST that matched no route. Its path matters only where there are routes.
    pub fn unmatched_post(&mut self, telemetry: &Telemetry, path: &str, has_routes: bool) {
        telemetry.counters.unmatched_posts.increment();
        if has_routes {
            self.is_unmatched = true;
            self.path = path.into();
        }
    }

    pub fn speaks_grpc(&mut self) {
        self.summary.is_grpc = true;
    }

    fn counters<'t>(&'t self, telemetry: &'t Telemetry) -> &'t RouteCounters {
        self.route.as_ref().unwrap_or(&telemetry.counters.unnamed)
    }

    pub fn uninspected(&mut self, telemetry: &Telemetry, reason: Uninspected) {
        self.counters(telemetry).uninspected[reason as usize].increment();
        self.summary.uninspected = Some(reason);
    }

    pub fn started(&self) -> Instant {
        self.started
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Counts each item, and logs its anomalies as far as the limits allow.
    pub fn judged(
        &mut self,
        telemetry: &Telemetry,
        inspection: Inspection<'_>,
        judgement: Option<Judgement>,
    ) {
        let route = self.route.as_ref().and_then(|counters| counters.name.as_ref());
        let items = Items::of(&inspection, route, &telemetry.variants);
        let is_edited = items.has_an_edit();
        for ((item, verdict), variant) in inspection.verdicts().zip(items.variants()) {
            telemetry.variants.count(variant, verdict);
            if is_edited && verdict.is_enforced() && !verdict.fields.is_empty() {
                self.counters(telemetry).count_field_edits(verdict);
            }
            for kind in verdict.anomalies.iter() {
                variant.suspects(kind).add(kind, verdict, !variant.stands_for_one());
                let line = || anomaly_line(kind, route, item, verdict, self.context.keep());
                telemetry.anomaly(variant, kind, line);
            }
        }
        for _ in items.variants().count()..inspection.items.len() {
            self.uninspected(telemetry, Uninspected::NotAnObject);
        }
        self.summary.judgement = judgement;
        self.summary.is_edited = is_edited;
        self.summary.is_withheld = items.has_a_withheld_edit();
        self.items = items;
        if telemetry.tracer.is_some() {
            self.subject = Subject::of(inspection);
        }
    }

    /// The request is about to go to the service with these headers.
    pub fn forwarding(&mut self, telemetry: &Telemetry, config: &Config, headers: &mut HeaderMap) {
        self.context.propagate(headers, &config.tracing, self.summary.resent.is_some());
        if self.summary.forwarded.is_none() {
            self.is_awaited = if config.judge.routes.is_empty() {
                self.method == Method::POST
            } else {
                self.summary.judgement.is_some()
            };
            if self.is_awaited {
                telemetry.counters.forwarded.all.increment();
            }
            // Only a span needs the moment, and reading the clock is not free.
            let is_traced = telemetry.tracer.is_some();
            self.summary.forwarded = Some(if is_traced { Instant::now() } else { self.started });
        }
    }

    /// The service has refused the edit with this status, and the original is about to follow.
    pub fn resending(&mut self, status: StatusCode, grpc: Option<Code>) {
        self.summary.resent = Some(RefusedEdit { status, grpc, at: Instant::now() });
    }

    /// Counts what a successful answer has at `fields.decision`.
    pub fn decided(&self, telemetry: &Telemetry, route: &Route, decisions: &[Decision]) {
        for decision in decisions {
            self.counters(telemetry).decisions.count(route, decision);
        }
    }

    /// The head of the response is ready, and this is how it stands.
    pub fn answered(&mut self, telemetry: &Telemetry, outcome: Outcome) {
        if self.is_awaited {
            match outcome.origin {
                Origin::Service => telemetry.counters.forwarded.answered.increment(),
                Origin::Sordino => telemetry.counters.forwarded.failed.increment(),
            }
        }
        if self.is_unmatched && outcome.is_accepted() {
            telemetry.counters.accepted_unmatched_posts.increment();
            telemetry.unmatched_paths.lock().add(&self.path, 1);
        }
        let latency = *self.summary.answered.insert(Instant::now()) - self.started;
        self.items.variants().for_each(|variant| variant.latency.observe(latency));
        self.items.count_edits(self.summary.resent.is_some());
    }

    /// The response has ended, or nobody wants the rest of it.
    pub fn settled(&mut self, telemetry: &Telemetry, config: &Config, outcome: Outcome) {
        self.counters(telemetry).responses.count(outcome, self.summary.treatment_label());
        self.summary.outcome = Some(outcome);
        self.summary.is_refused = self.summary.is_edited
            && config.proxy.safeguard.resend == Resend::Never
            && outcome.origin == Origin::Service
            && Resend::Always.covers(outcome.status);
        if self.summary.is_refused {
            for variant in self.items.edited_variants() {
                telemetry.edit_refused(variant, outcome.status, false, || self.context.keep());
            }
        }
        self.count_resend(telemetry);
    }

    /// A refusal whose original did no better is its caller's fault, and gets no line.
    fn count_resend(&mut self, telemetry: &Telemetry) {
        let Some(refusal) = self.summary.resent else { return };
        for variant in self.items.edited_variants() {
            if self.summary.is_accepted() {
                variant.edits.resent_accepted.increment();
                telemetry.edit_refused(variant, refusal.status, true, || self.context.keep());
            } else {
                variant.edits.resent_refused.increment();
            }
        }
    }

    pub fn failed(&mut self, telemetry: &Telemetry, fault: Fault, error: &dyn Error) {
        let route = self.route.as_ref().and_then(|counters| counters.name.clone());
        telemetry.fault_in_trace(fault, error, route, || self.context.keep());
        self.summary.fault = Some(fault);
    }

    /// Call it once, when nothing more will happen to the request.
    pub fn end(&mut self, telemetry: &Telemetry, config: &Arc<Config>, peer: IpAddr) {
        if self.summary.answered.is_none() {
            telemetry.caller_failed(CallerFault::Left);
            telemetry.counters.forwarded.abandoned.add(self.is_awaited.into());
            self.items.count_edits(self.summary.resent.is_some());
            self.count_resend(telemetry);
        }
        let Some(tracer) = &telemetry.tracer else { return };
        let Some(identity) = self.context.take_recorded() else { return };
        let record = FinishedRequest {
            identity,
            config: config.clone(),
            started: self.started,
            ended: Instant::now(),
            method: std::mem::take(&mut self.method),
            path: clipped(&self.path),
            version: self.version,
            peer,
            client: self.client,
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
        candidates: Candidates::of(verdict),
        unknown_action: verdict.unknown_action.as_deref().map(clipped),
        action: verdict.flaw(kind).map(|flaw| flaw.action.to_string()),
        key: match kind {
            Anomaly::MissingField => {
                verdict.missing_field_names().next().map(|name| name.to_string())
            }
            _ => verdict.flaw(kind).map(|flaw| flaw.key.to_owned()),
        },
        posteriors: verdict.state,
        treatment: verdict.treatment,
        trace_id,
    }
}
