//! What a recorded request leaves behind, and the spans made of it.
//!
//! The spans follow the semantic conventions for HTTP, and a gRPC call's those for RPC.
//! The query is left out: it may hold secrets.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use http::{Method, StatusCode, Version};
use opentelemetry::trace::{Event, SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue, SpanId};
use opentelemetry_sdk::trace::{SpanData, SpanEvents};

use super::client::Client;
use super::context::Identity;
use super::subject::Subject;
use crate::config::{Address, Config};
use crate::decision::protocol::grpc::Code;
use crate::telemetry::metrics::NONE;
use crate::telemetry::summary::Summary;
use crate::telemetry::{Fault, Origin, clipped};

const KNOWN_METHODS: [&str; 9] =
    ["POST", "GET", "HEAD", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];

/// A server span has about this many, and a vector that has to grow costs as much as several.
const USUAL_ATTRIBUTES: usize = 18;

/// How a span ended. With no status, the caller left or the service never answered.
#[derive(Clone, Copy)]
struct SpanEnd {
    status: Option<StatusCode>,
    grpc: Option<Code>,
    fault: Option<Fault>,
}

pub struct FinishedRequest {
    pub identity: Identity,
    pub config: Arc<Config>,
    pub started: Instant,
    pub ended: Instant,
    pub method: Method,
    pub path: String,
    pub version: Version,
    pub peer: IpAddr,
    pub client: Client,
    pub summary: Summary,
    pub subject: Option<Subject>,
}

/// What all the spans of one export share.
pub struct Batch {
    pub spans: Vec<SpanData>,
    scope: InstrumentationScope,
    /// One moment on both clocks, after every record has ended.
    now: (Instant, SystemTime),
}

impl Batch {
    pub fn of(records: Vec<FinishedRequest>) -> Self {
        let scope =
            InstrumentationScope::builder("sordino").with_version(env!("CARGO_PKG_VERSION"));
        let mut batch = Self {
            spans: Vec::with_capacity(records.len() * 2),
            scope: scope.build(),
            now: (Instant::now(), SystemTime::now()),
        };
        for record in records {
            record.add_client_spans(&mut batch);
            batch.spans.push(record.server_span(&batch));
        }
        batch
    }

    fn time(&self, instant: Instant) -> SystemTime {
        self.now.1 - self.now.0.duration_since(instant)
    }
}

impl FinishedRequest {
    pub fn span_count(&self) -> u64 {
        1 + u64::from(self.summary.forwarded.is_some()) + u64::from(self.summary.resent.is_some())
    }

    /// The parts that all its spans have. A status is an error from `failing` up.
    fn span(&self, batch: &Batch, id: u64, ending: SpanEnd, failing: u16) -> SpanData {
        let method = KNOWN_METHODS.into_iter().find(|known| *known == self.method.as_str());
        let mut attributes = Vec::with_capacity(USUAL_ATTRIBUTES);
        attributes.push(KeyValue::new("http.request.method", method.unwrap_or("_OTHER")));
        if method.is_none() {
            attributes
                .push(KeyValue::new("http.request.method_original", clipped(self.method.as_str())));
        }
        let mut name = Cow::from(method.unwrap_or("HTTP"));
        let failure = if self.summary.is_grpc {
            let method = self.rpc_method();
            attributes.push(KeyValue::new("rpc.system.name", "grpc"));
            attributes.push(KeyValue::new("rpc.method", method.unwrap_or("_OTHER").to_owned()));
            name = method.unwrap_or("grpc").to_owned().into();
            add_grpc_status(ending, failing, &mut attributes)
        } else {
            add_http_status(ending.status, failing, &mut attributes)
        };
        let error = match ending.fault {
            Some(fault) => Some(<&str>::from(fault).to_owned()),
            None => failure,
        };
        let status = if error.is_some() { Status::error("") } else { Status::Unset };
        attributes.extend(error.map(|error| KeyValue::new("error.type", error)));

        let Identity { trace, flags, state, .. } = &self.identity;
        let members =
            state.split_terminator(',').filter_map(|member| member.trim().split_once('='));
        let state = TraceState::from_key_value(members).unwrap_or_default();
        let flags = TraceFlags::new(*flags);
        SpanData {
            span_context: SpanContext::new((*trace).into(), id.into(), flags, false, state),
            parent_span_id: SpanId::INVALID,
            parent_span_is_remote: false,
            span_kind: SpanKind::Server,
            name,
            start_time: batch.time(self.started),
            end_time: batch.time(self.ended),
            attributes,
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: Default::default(),
            status,
            instrumentation_scope: batch.scope.clone(),
        }
    }

    /// A gRPC call's method, as in `ads.Ads/Decide`. A caller can send any path, so one counts as a
    /// method only if a route has it, or the service has shown that it implements it.
    fn rpc_method(&self) -> Option<&str> {
        let is_implemented = self.summary.outcome.is_some_and(|outcome| {
            outcome.origin == Origin::Service
                && outcome.grpc.is_some_and(|code| code != Code::Unimplemented)
        });
        if is_implemented || self.config.judge.paths.find(&self.path).is_some() {
            return self.path.strip_prefix('/');
        }
        None
    }

    /// Adds one for each time that the request went to the service.
    fn add_client_spans(&self, batch: &mut Batch) {
        let Some(forwarded) = self.summary.forwarded else { return };
        let answer = self.summary.outcome.filter(|it| it.origin == Origin::Service);
        let ending = SpanEnd {
            status: answer.map(|it| it.status),
            grpc: self.summary.outcome.and_then(|it| it.grpc),
            fault: self.summary.fault,
        };
        let [first, second] = self.identity.clients;
        let Some(refusal) = self.summary.resent else {
            batch.spans.push(self.client_span(batch, first, forwarded, ending));
            return;
        };
        let refused = SpanEnd { status: Some(refusal.status), grpc: refusal.grpc, fault: None };
        let mut edit = self.client_span(batch, first, forwarded, refused);
        edit.end_time = batch.time(refusal.at);
        let mut original = self.client_span(batch, second, refusal.at, ending);
        original.attributes.push(KeyValue::new("http.request.resend_count", 1));
        batch.spans.extend([edit, original]);
    }

    fn client_span(&self, batch: &Batch, id: u64, sent: Instant, ending: SpanEnd) -> SpanData {
        let mut span = self.span(batch, id, ending, 400);
        span.span_kind = SpanKind::Client;
        span.parent_span_id = self.identity.server.into();
        span.start_time = batch.time(sent);

        let upstream = &self.config.upstream.target;
        let url = ["http://", upstream.authority.as_str(), &self.path].concat();
        span.attributes.push(KeyValue::new("url.full", url));
        match &upstream.address {
            Address::Tcp { host, port } => span.attributes.extend([
                KeyValue::new("server.address", host.clone()),
                KeyValue::new("server.port", i64::from(*port)),
            ]),
            Address::Unix(path) => span.attributes.extend([
                KeyValue::new("server.address", path.display().to_string()),
                KeyValue::new("network.transport", "unix"),
            ]),
        }
        span
    }

    fn server_span(self, batch: &Batch) -> SpanData {
        let ending = SpanEnd {
            status: self.summary.outcome.map(|it| it.status),
            grpc: self.summary.outcome.and_then(|it| it.grpc),
            fault: self.summary.fault,
        };
        let mut span = self.span(batch, self.identity.server, ending, 500);
        if let Some(parent) = self.identity.parent {
            span.parent_span_id = parent.into();
            span.parent_span_is_remote = true;
        }
        if let Some((found, route)) = self.config.judge.paths.find(&self.path) {
            if !self.summary.is_grpc {
                span.name = [&span.name, " ", route].concat().into();
            }
            span.attributes.push(KeyValue::new("http.route", route.clone()));
            let name = self.config.judge.routes[found.route].name.clone();
            span.attributes.extend(name.map(|name| KeyValue::new("sordino.route", name)));
        }
        let version = match self.version {
            Version::HTTP_10 => "1.0",
            Version::HTTP_2 => "2",
            _ => "1.1",
        };
        let peer = self.peer.to_string();
        let client = match self.client.address {
            Some(address) => address.to_string(),
            None => peer.clone(),
        };
        span.attributes.extend([
            KeyValue::new("url.scheme", if self.client.used_https { "https" } else { "http" }),
            KeyValue::new("url.path", self.path),
            KeyValue::new("network.protocol.version", version),
            KeyValue::new("client.address", client),
            KeyValue::new("network.peer.address", peer),
        ]);
        if let Some(reason) = self.summary.uninspected {
            span.attributes.push(word("sordino.uninspected", reason));
        }
        let (Some(judgement), Some(subject)) = (self.summary.judgement, self.subject) else {
            return span;
        };
        let conventional = span.attributes.len();
        span.attributes.extend([
            KeyValue::new("sordino.variant", subject.variant.as_deref().unwrap_or(NONE).to_owned()),
            word("sordino.policy", judgement.policy.word()),
            word("sordino.posteriors", judgement.state.word()),
            word("sordino.treatment", judgement.treatment.word()),
        ]);
        if let Some(id) = subject.request_id {
            span.attributes.push(KeyValue::new("sordino.request_id", id.into_string()));
        }
        if let Some(caller) = subject.caller {
            span.attributes.push(KeyValue::new("sordino.caller", caller.into_string()));
        }
        if let Some(count) = subject.items {
            span.attributes.push(KeyValue::new("sordino.items", count as i64));
        }
        if let Some(edit) = self.summary.edit() {
            span.attributes.push(word("sordino.edit", edit));
        }
        // Backends list attributes in order, and these are what a reader has come for.
        span.attributes.rotate_left(conventional);
        for kind in subject.anomalies.iter() {
            let missing = KeyValue::new("sordino.missing", subject.missing.to_string());
            let attributes = vec![word("sordino.anomaly.kind", kind), missing];
            span.events.events.push(Event::new("anomaly", span.start_time, attributes, 0));
        }
        span
    }
}

/// Gives the `error.type`, if the status is `failing` or higher.
fn add_http_status(
    status: Option<StatusCode>,
    failing: u16,
    attributes: &mut Vec<KeyValue>,
) -> Option<String> {
    let status = status?.as_u16();
    attributes.push(KeyValue::new("http.response.status_code", i64::from(status)));
    if status >= failing { Some(status.to_string()) } else { None }
}

/// Gives the `error.type`, if the code's HTTP equivalent is `failing` or higher. From 500 up, those
/// are just the codes that the conventions call a server's errors.
fn add_grpc_status(
    ending: SpanEnd,
    failing: u16,
    attributes: &mut Vec<KeyValue>,
) -> Option<String> {
    let code = match (ending.grpc, ending.status) {
        (Some(code), _) => code,
        // The answer was not gRPC, so its HTTP status is all that there is.
        (None, Some(status)) if status != StatusCode::OK => {
            return add_http_status(Some(status), failing, attributes);
        }
        (None, _) => Code::Canceled,
    };
    attributes.push(KeyValue::new("rpc.response.status_code", code.grpc_name()));
    if code.http_status().as_u16() >= failing { Some(code.grpc_name()) } else { None }
}

fn word(key: &'static str, value: impl Into<&'static str>) -> KeyValue {
    KeyValue::new(key, value.into())
}
