//! What a recorded request leaves behind, and the spans made of it.
//!
//! The spans follow the HTTP semantic conventions. The query is left out: it may hold secrets.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use compact_str::CompactString;
use http::{Method, StatusCode, Version};
use opentelemetry::trace::{Event, SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue, SpanId};
use opentelemetry_sdk::trace::{SpanData, SpanEvents};

use super::context::Identity;
use crate::config::{Address, Config};
use crate::policy::{Anomalies, Uninspected};
use crate::route::Inspection;
use crate::telemetry::counters::Treated;
use crate::telemetry::variants::NONE;
use crate::telemetry::{Fault, MAX_TEXT, Origin, clipped};

const KNOWN_METHODS: [&str; 9] =
    ["POST", "GET", "HEAD", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];

/// What spans tell of a request's verdicts. Where the items of a batch differ, a value is `mixed`.
pub struct Judged {
    variant: Option<CompactString>,
    /// Of the first item with an anomaly, or else of the first.
    request_id: Option<CompactString>,
    caller: Option<CompactString>,
    /// The policy, the state and the treatment.
    words: [&'static str; 3],
    anomalies: Anomalies,
    /// Empty unless there is an anomaly.
    missing: CompactString,
    /// Present for a batch.
    items: Option<usize>,
}

impl Judged {
    /// Gives nothing if no item has a verdict.
    pub fn of(inspection: Inspection<'_>) -> Option<Self> {
        let anomalies =
            inspection.verdicts().map(|(_, it)| it.anomalies).reduce(Anomalies::with)?;
        let missing = if anomalies.is_empty() { "".into() } else { inspection.missing() };
        let (words, is_batch) = (inspection.words?, inspection.route.codec.is_batch());
        let mut items = inspection.items;
        let count = items.len();
        let first = items.iter_mut().flatten().min_by_key(|it| it.anomalies.is_empty())?;
        let (variant, request_id) = (first.variant.clone(), first.request_id.take());
        let caller = first.caller.take();
        let is_shared = count == 1 || items.iter().flatten().all(|it| it.variant == variant);
        let variant = if is_shared { variant } else { Some("mixed".into()) };
        Some(Self {
            variant,
            request_id,
            caller,
            words,
            anomalies,
            missing,
            items: is_batch.then_some(count),
        })
    }
}

/// What became of a request.
#[derive(Default)]
pub struct Outcome {
    pub treated: Treated,
    pub judged: Option<Judged>,
    pub uninspected: Option<Uninspected>,
    pub forwarded: Option<Instant>,
    pub response: Option<(StatusCode, Origin)>,
    pub fault: Option<Fault>,
}

impl Outcome {
    /// Bounds the caller's text, before it waits in a queue.
    pub fn clipped(mut self) -> Self {
        let texts = self.judged.iter_mut().flat_map(|j| [&mut j.variant, &mut j.request_id]);
        for text in texts.flatten().filter(|text| text.len() > MAX_TEXT) {
            *text = clipped(text).into();
        }
        self
    }
}

pub struct Record {
    pub identity: Identity,
    pub config: Arc<Config>,
    pub started: Instant,
    pub ended: Instant,
    pub method: Method,
    pub path: String,
    pub version: Version,
    pub peer: IpAddr,
    pub outcome: Outcome,
}

/// What all the spans of one export share.
pub(super) struct Batch {
    pub(super) spans: Vec<SpanData>,
    scope: InstrumentationScope,
    /// One moment on both clocks, after every record has ended.
    now: (Instant, SystemTime),
}

impl Batch {
    pub(super) fn of(records: Vec<Record>) -> Self {
        let scope =
            InstrumentationScope::builder("sordino").with_version(env!("CARGO_PKG_VERSION"));
        let mut batch = Self {
            spans: Vec::with_capacity(records.len() * 2),
            scope: scope.build(),
            now: (Instant::now(), SystemTime::now()),
        };
        for record in records {
            batch.spans.extend(record.client_span(&batch));
            batch.spans.push(record.server_span(&batch));
        }
        batch
    }

    fn time(&self, instant: Instant) -> SystemTime {
        self.now.1 - self.now.0.duration_since(instant)
    }
}

impl Record {
    pub(super) fn span_count(&self) -> u64 {
        1 + u64::from(self.outcome.forwarded.is_some())
    }

    /// The parts that both spans have. `status` is an error from `failing` up.
    fn span(&self, batch: &Batch, id: u64, status: Option<StatusCode>, failing: u16) -> SpanData {
        let method = KNOWN_METHODS.into_iter().find(|known| *known == self.method.as_str());
        let mut attributes = Vec::with_capacity(14);
        attributes.push(KeyValue::new("http.request.method", method.unwrap_or("_OTHER")));
        if method.is_none() {
            attributes
                .push(KeyValue::new("http.request.method_original", clipped(self.method.as_str())));
        }
        let code = status.map(|status| status.as_u16());
        attributes.extend(code.map(|c| KeyValue::new("http.response.status_code", i64::from(c))));
        let error = (self.outcome.fault.map(|fault| Cow::from(<&str>::from(fault))))
            .or_else(|| code.filter(|&code| code >= failing).map(|code| code.to_string().into()));
        let status = if error.is_some() { Status::error("") } else { Status::Unset };
        attributes.extend(error.map(|error| KeyValue::new("error.type", error)));

        let Identity { trace, flags, state, .. } = &self.identity;
        let members = state.split(',').filter_map(|member| member.trim().split_once('='));
        let state = TraceState::from_key_value(members).unwrap_or_default();
        let flags = TraceFlags::new(*flags);
        SpanData {
            span_context: SpanContext::new((*trace).into(), id.into(), flags, false, state),
            parent_span_id: SpanId::INVALID,
            parent_span_is_remote: false,
            span_kind: SpanKind::Server,
            name: method.unwrap_or("HTTP").into(),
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

    fn client_span(&self, batch: &Batch) -> Option<SpanData> {
        let forwarded = self.outcome.forwarded?;
        let answer = self.outcome.response.filter(|(_, origin)| *origin == Origin::Service);
        let mut span =
            self.span(batch, self.identity.client, answer.map(|(status, _)| status), 400);
        span.span_kind = SpanKind::Client;
        span.parent_span_id = self.identity.server.into();
        span.start_time = batch.time(forwarded);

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
        Some(span)
    }

    fn server_span(self, batch: &Batch) -> SpanData {
        let status = self.outcome.response.map(|(status, _)| status);
        let mut span = self.span(batch, self.identity.server, status, 500);
        if let Some(parent) = self.identity.parent {
            span.parent_span_id = parent.into();
            span.parent_span_is_remote = true;
        }
        if let Some((found, route)) = self.config.judge.paths.find(&self.path) {
            span.name = [&span.name, " ", route].concat().into();
            span.attributes.push(KeyValue::new("http.route", route.clone()));
            let name = self.config.judge.routes[found.route].name.clone();
            span.attributes.extend(name.map(|name| KeyValue::new("sordino.route", name)));
        }
        let version = match self.version {
            Version::HTTP_10 => "1.0",
            Version::HTTP_2 => "2",
            _ => "1.1",
        };
        span.attributes.extend([
            KeyValue::new("url.scheme", "http"),
            KeyValue::new("url.path", self.path),
            KeyValue::new("network.protocol.version", version),
            KeyValue::new("client.address", self.peer.to_string()),
        ]);
        if let Some(reason) = self.outcome.uninspected {
            span.attributes.push(word("sordino.uninspected", reason));
        }
        let Some(judged) = self.outcome.judged else { return span };
        let conventional = span.attributes.len();
        span.attributes.extend([
            KeyValue::new("sordino.variant", judged.variant.as_deref().unwrap_or(NONE).to_owned()),
            word("sordino.policy", judged.words[0]),
            word("sordino.posteriors", judged.words[1]),
            word("sordino.treatment", judged.words[2]),
        ]);
        span.attributes.extend(
            judged.request_id.map(|id| KeyValue::new("sordino.request_id", id.into_string())),
        );
        span.attributes
            .extend(judged.caller.map(|it| KeyValue::new("sordino.caller", it.into_string())));
        span.attributes
            .extend(judged.items.map(|count| KeyValue::new("sordino.items", count as i64)));
        // Backends list attributes in order, and these are what a reader has come for.
        span.attributes.rotate_left(conventional);
        for kind in judged.anomalies.iter() {
            let missing = KeyValue::new("sordino.missing", judged.missing.to_string());
            let attributes = vec![word("sordino.anomaly.kind", kind), missing];
            span.events.events.push(Event::new("anomaly", span.start_time, attributes, 0));
        }
        span
    }
}

fn word(key: &'static str, value: impl Into<&'static str>) -> KeyValue {
    KeyValue::new(key, value.into())
}
