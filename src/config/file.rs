//! The shape of the config file. The JSON Schema, with its descriptions and defaults, comes from here.
//!
//! Required keys have defaults too, so that a file that lacks one can still be checked to its end.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smart_default::SmartDefault;
use strum::Display;

pub use super::resend::Resend;
use super::units::{Age, Delay, DelayOrAuto, Size, Timeout};
use crate::decision::policy::{Anomaly, Name, Treatment};

macro_rules! sections {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, PartialEq, SmartDefault, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        #[schemars(transform = tidy)]
        $item
    )*};
}

macro_rules! choices {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Display)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        $item
    )*};
}

/// Turns the `x-required` marks into `required`, and keeps only the defaults that tell something.
fn tidy(schema: &mut schemars::Schema) {
    let mut required = Vec::new();
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (key, property) in properties.into_iter().flatten() {
        let Some(property) = property.as_object_mut() else { continue };
        let is_required = property.shift_remove("x-required").is_some();
        if is_required {
            required.push(Value::from(key.as_str()));
        }
        if is_required || property.get("default").is_some_and(|d| d.is_null() || d.is_object()) {
            property.shift_remove("default");
        }
    }
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
}

sections! {
    /// The configuration of sordino.
    #[schemars(title = "sordino")]
    pub struct File {
        /// Where callers connect: `IP:PORT`, or `:PORT` for every address.
        #[default = "127.0.0.1:8080"]
        pub listen: String,
        /// `observe` judges and reports, but changes no request. `verify` is `enforce` that first checks each edit on live traffic.
        pub mode: Mode,
        /// The share of pods that enforces, chosen by a hash of the pod's name. The rest observe.
        #[default = 1.0]
        #[schemars(range(min = 0, max = 1))]
        pub enforce_share: f64,
        /// Threads that serve requests.
        #[default = 1]
        #[schemars(range(min = 1, max = 64))]
        pub workers: usize,
        pub admin: Admin,
        #[schemars(extend("x-required" = true))]
        pub upstream: Upstream,
        /// The first route, and what the others inherit. With no route, sordino only forwards.
        pub decision: Decision,
        /// More routes, by name. Each inherits the keys of `decision` that it omits, except `paths`, `each` and `protobuf`.
        #[schemars(extend("maxProperties" = 64))]
        pub routes: IndexMap<String, Decision>,
        pub safeguard: Safeguard,
        /// `refuse` answers 403 to a caller from a public address that `forwarded.trusted` does not name, since the service would see it come from a private one.
        pub outsiders: Outsiders,
        pub forwarded: Forwarded,
        pub limits: Limits,
        pub shutdown: Shutdown,
        pub log: Log,
        pub metrics: Metrics,
        pub tracing: Tracing,
    }

    /// Health checks, metrics and the status page.
    pub struct Admin {
        /// `IP:PORT`, or `:PORT` for every address.
        #[default = "127.0.0.1:9464"]
        pub listen: String,
        /// A worker that is silent for this long fails both health checks.
        #[default(Timeout::secs(5))]
        pub stall_timeout: Timeout,
        /// Networks such as `10.0.0.0/8` that may read the status page, beside 127.0.0.1 and ::1.
        pub status_from: Vec<String>,
    }

    /// The decision service.
    pub struct Upstream {
        /// `http://HOST:PORT` or `unix:/PATH`.
        #[schemars(extend("x-required" = true))]
        pub url: String,
        /// With `auto`, an HTTP/2 caller gets HTTP/2 if the service speaks it. gRPC always goes on as HTTP/2, and upgrades as HTTP/1.1.
        pub protocol: UpstreamProtocol,
        /// How long a new connection may take.
        #[default(Timeout::secs(5))]
        pub connect_timeout: Timeout,
        /// From the request's end to the response's head; also how long the service may not read. The default is `limits.stream_timeout`.
        #[schemars(with = "Timeout")]
        pub timeout: Option<Timeout>,
        /// An idle connection is reused for this long, which must be less than the service's keep-alive. `auto` learns that from the service.
        pub idle_timeout: DelayOrAuto,
        /// The address from which a service on loopback is dialled. With `auto`, only a caller on localhost looks like localhost to the service.
        #[default = "auto"]
        pub source: String,
        /// Lets callers reuse each other's HTTP/1.1 connections. It helps callers that connect for each request, but one caller's trouble can then fail another's request.
        pub share_connections: bool,
    }

    /// What sordino does when the service does not accept an edited body.
    #[derive(Copy)]
    pub struct Safeguard {
        /// When a refused edit is followed by the request as it came. `auto`: if the refusal is a 413 or names what was edited, and never for a batch. `true`: after any 400, 401, 403, 413 or 422.
        pub resend: Resend,
        /// Stops editing a variant while the evidence is against its edit, and resumes by itself.
        #[default = true]
        pub suspend: bool,
        /// The requests of each variant that `mode: verify` compares. About half of them go unedited.
        #[default = 400]
        #[schemars(range(min = 40, max = 1_000_000))]
        pub sample: u32,
    }

    /// Whose forwarding headers, such as `X-Forwarded-For`, the service may believe.
    pub struct Forwarded {
        /// Networks such as `10.0.0.0/8`. Their headers pass as they came; any other peer's are replaced by its address. If unset, it is the networks inside a cluster, or none where the service takes remote callers for localhost.
        #[schemars(with = "Vec<String>")]
        pub trusted: Option<Vec<String>>,
    }

    /// Which requests are judged, and how.
    pub struct Decision {
        /// A request to one of these is a decision request. `{name}` matches within one segment.
        #[schemars(length(min = 1), extend("default" = null))]
        pub paths: Vec<String>,
        /// The methods of those requests.
        #[default(vec![Method::Post])]
        #[schemars(length(min = 1))]
        pub methods: Vec<Method>,
        /// The dotted path of an array whose items are decision requests, or `.` for a body that is the array.
        #[schemars(with = "String")]
        pub each: Option<String>,
        #[schemars(with = "Protobuf")]
        pub protobuf: Option<Protobuf>,
        pub fields: Fields,
        /// Every action that complete posteriors have, in a request that brings no candidates.
        #[schemars(length(min = 1, max = 256), extend("default" = null))]
        pub actions: Vec<Name>,
        /// Recognised, but never required or filled: for adding or retiring an action.
        pub optional_actions: Vec<Name>,
        /// `map` is `{"pod_1": {...}}`; `list` is `[{"action": "pod_1", ...}]`; with `inline` each item is an action, and may have the prior's keys; `columns` has an array for each of those keys, and `tensors` an item of `inputs`.
        pub shape: Shape,
        /// For each key of the prior, the dotted path of its array, or the name of its tensor.
        #[schemars(extend("maxProperties" = 64))]
        pub columns: IndexMap<String, String>,
        pub tensor: Tensor,
        /// The key that names the action in an entry of a list, an inline item or a candidate.
        #[default = "action"]
        pub action_key: String,
        /// The name of a variant that is absent or null.
        #[schemars(with = "Name")]
        pub default_variant: Option<Name>,
        /// The action of a list entry that names none.
        #[schemars(with = "Name")]
        pub default_action: Option<Name>,
        /// What `fill` writes for a missing action.
        #[schemars(with = "Value")]
        pub prior: Option<Value>,
        /// Priors of single actions, in place of `prior`.
        pub priors: IndexMap<String, Value>,
        /// What each given entry must hold, by the dotted path of a value in it.
        #[schemars(extend("maxProperties" = 32))]
        pub entry: IndexMap<String, EntryCheck>,
        /// The value of any other field that is absent or null, by its dotted path, `header:NAME` or `query:NAME`. In a path, `*` stands for each item of an array.
        #[schemars(extend("maxProperties" = 32))]
        pub defaults: IndexMap<String, Value>,
        /// Fields that are removed, named as in `defaults`.
        #[schemars(length(max = 32))]
        pub drop: Vec<String>,
        /// Fields whose absence is the anomaly `missing_field`, named as in `defaults`. Any default is still set.
        #[schemars(length(max = 32))]
        pub required: Vec<String>,
        /// Lets `defaults` and an inline `fill` replace proto3 zeros, which cannot be told from absent fields.
        pub overwrite_zeros: bool,
        /// A body sent with one of these headers, or a standard digest header, is never edited.
        pub signature_headers: Vec<String>,
        /// Rules by exact name or `prefix*`.
        #[schemars(extend("minProperties" = 1))]
        pub variants: IndexMap<String, VariantRule>,
        pub unknown_variant: UnknownVariant,
    }

    /// What `fill` says of a tensor.
    pub struct Tensor {
        pub datatype: Datatype,
        /// One size is -1, for the number of actions, and any other is 1.
        #[default(vec![-1])]
        #[schemars(length(min = 1, max = 8))]
        pub shape: Vec<i64>,
    }

    /// The value must be there, and be a finite number within these bounds.
    pub struct EntryCheck {
        /// It must be greater than this.
        #[schemars(with = "f64")]
        pub above: Option<f64>,
        /// It must be at least this.
        #[schemars(with = "f64")]
        pub min: Option<f64>,
        /// It must be at most this.
        #[schemars(with = "f64")]
        pub max: Option<f64>,
        /// It must be less than this.
        #[schemars(with = "f64")]
        pub below: Option<f64>,
        /// It is a time, at most this long ago: RFC 3339, seconds since 1970, or a protobuf Timestamp.
        #[schemars(with = "Age")]
        pub max_age: Option<Age>,
    }

    /// The RPC whose requests are judged, and its schema.
    pub struct Protobuf {
        /// `PACKAGE.SERVICE/METHOD`.
        #[schemars(extend("x-required" = true))]
        pub method: String,
        /// A `.proto` file or a binary descriptor set, relative to the config file.
        #[schemars(with = "String")]
        pub file: Option<String>,
        /// `.proto` text, in place of `file`. It need declare only the fields that sordino reads.
        #[schemars(with = "String")]
        pub source: Option<String>,
    }

    /// Each is a dotted path, `header:NAME`, `path:NAME`, `query:NAME`, `tensor:NAME`, or a list of these of which the first present wins.
    pub struct Fields {
        /// The policy variant.
        #[default(Spellings::One("policy_variant".into()))]
        pub variant: Spellings,
        /// The posteriors. Never a header. `fill` creates the first spelling.
        #[default(Spellings::One("posteriors".into()))]
        pub posteriors: Spellings,
        /// An array of the request's own actions: names, or objects that have `action_key`. Never a header.
        #[schemars(with = "Spellings")]
        pub candidates: Option<Spellings>,
        /// The segment, a label of `sordino_missing_posteriors_total`.
        #[default(Spellings::One("segment_id".into()))]
        pub segment: Spellings,
        /// The id that log lines show.
        #[default(Spellings::One("request_id".into()))]
        pub request_id: Spellings,
        /// Who sent the request, for log lines, spans and the status page.
        #[default(Spellings::One("header:user-agent".into()))]
        pub caller: Spellings,
        /// Where the service's answer has its decision: one dotted path, or `header:NAME`. An answer that lacks it counts as a failure, and `mode: verify` compares its values.
        #[schemars(with = "String")]
        pub decision: Option<String>,
    }

    /// The rule of a variant.
    pub struct VariantRule {
        /// A `learned` variant needs posteriors; a `fixed` one sends none.
        #[schemars(extend("x-required" = true))]
        pub policy: VariantPolicy,
        /// Only `fill` and `reject` quiet an unmodified guard.
        #[default(Treatment::Annotate)]
        pub treatment: Treatment,
        /// Anomaly kinds that are not reported.
        pub ignore: Vec<Anomaly>,
        /// The actions that this variant's complete posteriors have, in place of the route's.
        #[schemars(with = "Vec<Name>", length(min = 1, max = 256))]
        pub actions: Option<Vec<Name>>,
        /// Reports complete posteriors in which every entry has the prior's numbers.
        pub detect_reset: bool,
        /// In place of the route's.
        #[schemars(with = "IndexMap<String, Value>", extend("maxProperties" = 32))]
        pub defaults: Option<IndexMap<String, Value>>,
        /// In place of the route's.
        #[schemars(with = "Vec<String>", length(max = 32))]
        pub drop: Option<Vec<String>>,
        /// In place of the route's.
        #[schemars(with = "Vec<String>", length(max = 32))]
        pub required: Option<Vec<String>>,
        /// This rule's own mode, unless the file's is `observe`.
        #[schemars(with = "Mode")]
        pub mode: Option<Mode>,
    }

    /// The rule of a variant that has none, and of a request with no variant.
    pub struct UnknownVariant {
        /// Only `fill` and `reject` quiet an unmodified guard.
        #[default(Treatment::Annotate)]
        pub treatment: Treatment,
        /// Anomaly kinds that are not reported.
        pub ignore: Vec<Anomaly>,
        /// In place of the route's.
        #[schemars(with = "IndexMap<String, Value>", extend("maxProperties" = 32))]
        pub defaults: Option<IndexMap<String, Value>>,
        /// In place of the route's.
        #[schemars(with = "Vec<String>", length(max = 32))]
        pub drop: Option<Vec<String>>,
        /// In place of the route's.
        #[schemars(with = "Vec<String>", length(max = 32))]
        pub required: Option<Vec<String>>,
        /// This rule's own mode, unless the file's is `observe`.
        #[schemars(with = "Mode")]
        pub mode: Option<Mode>,
    }

    /// Bounds on what callers can make sordino hold.
    pub struct Limits {
        /// A larger body, as sent or inflated, is forwarded uninspected.
        #[default(Size(1 << 20))]
        pub max_body_bytes: Size,
        /// The total of buffered bodies. Past it, those over 16KiB are forwarded uninspected.
        #[default(Size(32 << 20))]
        pub max_buffered_bytes: Size,
        /// A batch with more items, or a request with more candidates, is forwarded uninspected.
        #[default = 1000]
        #[schemars(range(min = 1, max = 100_000))]
        pub max_batch_items: usize,
        /// A further connection replaces the one that has been idle longest. If none is idle, it is answered with 503.
        #[default = 4096]
        #[schemars(range(min = 1, max = 1_000_000))]
        pub max_connections: usize,
        /// Requests in flight; further ones get 503. The default is twice `max_connections`, and at least 8192.
        #[schemars(with = "usize", range(min = 1, max = 10_000_000))]
        pub max_requests: Option<usize>,
        /// The streams that one HTTP/2 connection may have open. The caller holds further ones back.
        #[default = 2048]
        #[schemars(range(min = 1, max = 100_000))]
        pub max_streams: u32,
        /// What sordino may hold. Near it, the connections that hold most are reset, and then requests get 503. The default is 192MiB, and grows with `max_connections` and `max_buffered_bytes`.
        #[schemars(with = "Size")]
        pub max_memory_bytes: Option<Size>,
        /// The size of a request's or a response's head.
        #[default(Size(128 << 10))]
        pub max_header_bytes: Size,
        /// The number of header lines in an HTTP/1 request or response.
        #[default = 1000]
        #[schemars(range(min = 16, max = 10_000))]
        pub max_headers: usize,
        /// A connection that sends no whole request head for this long is closed.
        #[default(Timeout::secs(3600))]
        pub idle_timeout: Timeout,
        /// How long a caller may take over a head, and may pause in sending a body or in reading a response.
        #[default(Timeout::secs(60))]
        pub caller_timeout: Timeout,
        /// How long a response body, a gRPC stream or a tunnel may be silent.
        #[default(Timeout::secs(3600))]
        pub stream_timeout: Timeout,
    }

    /// What follows SIGTERM.
    pub struct Shutdown {
        /// How long new connections are still accepted.
        #[default(Delay::millis(0))]
        pub delay: Delay,
        /// How long requests in flight then have to finish.
        #[default(Delay::millis(20_000))]
        pub timeout: Delay,
    }

    /// The log on stdout.
    pub struct Log {
        /// `debug` adds sordino's own workings. The documented events are written at every level.
        pub level: LogLevel,
        /// `auto` is text on a terminal, and JSON lines otherwise.
        pub format: LogFormat,
        /// Lines that one anomaly kind of one variant may write at once.
        #[default = 3]
        #[schemars(range(min = 1, max = 100))]
        pub burst: u32,
        /// After the burst, one line in this time.
        #[default(Timeout::secs(10))]
        pub interval: Timeout,
        /// How often suppressed lines are summarised.
        #[default(Timeout::secs(10))]
        pub summary_interval: Timeout,
    }

    /// Caps on the labels that are taken from requests.
    pub struct Metrics {
        /// Variant labels for each prefix rule, and for unknown variants.
        #[default = 32]
        #[schemars(range(min = 1, max = 1024))]
        pub max_variants: usize,
        /// Segment labels.
        #[default = 256]
        #[schemars(range(min = 0, max = 10_000))]
        pub max_segments: usize,
        /// Series of `sordino_missing_posteriors_total` that name a segment.
        #[default = 10_000]
        #[schemars(range(min = 0, max = 1_000_000))]
        pub max_series: usize,
    }

    /// Spans over OTLP. Off until an endpoint is set.
    pub struct Tracing {
        /// The receiver's URL. Over HTTP, `/v1/traces` is added to one that has no path.
        #[schemars(with = "String")]
        pub endpoint: Option<String>,
        /// Adds no path to the endpoint, even if it has none.
        pub exact_endpoint: bool,
        /// The OTLP transport.
        pub protocol: OtlpProtocol,
        /// How exports are compressed.
        pub compression: Compression,
        /// The headers from which a caller's trace is read, and in which it is passed on.
        #[default(vec![Propagator::Tracecontext])]
        pub propagators: Vec<Propagator>,
        /// Sent with each export.
        pub headers: IndexMap<String, String>,
        /// The share of new traces that is recorded. Logged requests always are.
        #[default = 0.01]
        #[schemars(range(min = 0, max = 1))]
        pub sample_ratio: f64,
        /// Whether a caller's sampling decision holds, in place of the ratio.
        #[default = true]
        pub parent_based: bool,
        /// The `service.name` of the spans.
        #[default = "sordino"]
        pub service_name: String,
        /// More attributes of the spans' resource.
        pub resource_attributes: IndexMap<String, String>,
        /// How long one export may take, with its retries.
        #[default(Timeout::secs(10))]
        pub timeout: Timeout,
        /// PEM certificates to trust, beside the system's.
        #[schemars(with = "String")]
        pub ca_file: Option<String>,
        /// A PEM certificate for mutual TLS.
        #[schemars(with = "String")]
        pub client_cert_file: Option<String>,
        /// Its PEM key.
        #[schemars(with = "String")]
        pub client_key_file: Option<String>,
        /// The status page links to traces by this URL, with `{trace_id}` replaced.
        #[schemars(with = "String")]
        pub trace_url: Option<String>,
    }
}

impl File {
    pub fn upstream_timeout(&self) -> Timeout {
        self.upstream.timeout.unwrap_or(self.limits.stream_timeout)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

impl From<Method> for http::Method {
    fn from(method: Method) -> Self {
        match method {
            Method::Get => Self::GET,
            Method::Post => Self::POST,
            Method::Put => Self::PUT,
            Method::Patch => Self::PATCH,
            Method::Delete => Self::DELETE,
        }
    }
}

choices! {
    pub enum Mode { #[default] Enforce, Verify, Observe }
    pub enum Outsiders { #[default] Refuse, Serve }
    pub enum UpstreamProtocol { #[default] Auto, Http1, Http2 }
    pub enum Shape { #[default] Map, List, Inline, Columns, Tensors }
    pub enum VariantPolicy { Fixed, #[default] Learned }
    pub enum LogLevel { Error, Warn, #[default] Info, Debug, Trace }
    pub enum LogFormat { #[default] Auto, Json, Text }
    pub enum Compression { #[default] None, Gzip }
    pub enum Propagator { #[default] Tracecontext, B3, B3multi }
    pub enum OtlpProtocol {
        #[default]
        #[serde(rename = "http/protobuf")]
        #[strum(serialize = "http/protobuf")]
        HttpProtobuf,
        Grpc,
    }
}

impl Decision {
    /// An action's prior, after the path of the key that has it. With no action, it is that of the
    /// candidates that the route does not list.
    pub fn prior_of(&self, action: Option<&Name>) -> Option<(Vec<&str>, &Value)> {
        match action.and_then(|action| self.priors.get_key_value(&action.to_string())) {
            Some((key, prior)) => Some((vec!["priors", key], prior)),
            None => self.prior.as_ref().map(|prior| (vec!["prior"], prior)),
        }
    }
}

/// The Open Inference Protocol's types of numbers.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Default, Display, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Datatype {
    Fp16,
    #[default]
    Fp32,
    Fp64,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
}

/// One way to write a field, or several.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(transform = string_or_list)]
pub enum Spellings {
    One(String),
    Many(Vec<String>),
}

fn string_or_list(schema: &mut schemars::Schema) {
    *schema = schemars::json_schema!({
        "type": ["string", "array"], "items": {"type": "string"}, "minItems": 1, "maxItems": 16
    });
}

impl Spellings {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(spelling) => std::slice::from_ref(spelling),
            Self::Many(spellings) => spellings,
        }
    }
}
