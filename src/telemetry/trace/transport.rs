//! One attempt to export, over gRPC or HTTP.
//!
//! opentelemetry-otlp would not do here: it hides the cause of a failure, gives up after three
//! tries, ignores `Retry-After`, and takes a partial success for a whole one.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, TE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use percent_encoding::percent_decode;
use prost::Message;
use prost_reflect::prost_types;
use rustls::RootCertStore;

use crate::config::file::{Compression, OtlpProtocol};
use crate::config::{Exporter, Stamp};
use crate::protocol::Framing;
use crate::telemetry::text::with_causes;

const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// The statuses after which OTLP has a client try again. For gRPC's 8, the server must name a delay.
const RETRIED_STATUSES: [u16; 4] = [429, 502, 503, 504];
const RETRIED_CODES: [u8; 6] = [1, 4, 10, 11, 14, 15];
const RESOURCE_EXHAUSTED: u8 = 8;

type HttpClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub(super) struct Failure {
    pub(super) cause: String,
    pub(super) may_retry: bool,
    /// How long the collector asks to be left alone.
    pub(super) pause: Option<Duration>,
}

impl Failure {
    pub(super) fn passing(cause: String) -> Self {
        Self { cause, may_retry: true, pause: None }
    }

    fn lasting(cause: String) -> Self {
        Self { cause, may_retry: false, pause: None }
    }
}

/// `google.rpc.Status`, which OTLP uses for errors in both protocols.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<prost_types::Any>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<prost_types::Duration>,
}

pub(super) struct Transport {
    settings: Exporter,
    url: Uri,
    headers: HeaderMap,
    /// With the state of the certificates that it was built from.
    client: Option<(HttpClient, Vec<Stamp>)>,
}

impl Transport {
    pub(super) fn new(settings: &Exporter) -> Self {
        let text = HeaderValue::from_static;
        let (mut headers, mut url) = (settings.headers.clone(), settings.endpoint.clone());
        headers.entry(USER_AGENT).or_insert(text(concat!("sordino/", env!("CARGO_PKG_VERSION"))));
        headers.insert(CONTENT_TYPE, text("application/x-protobuf"));
        if settings.protocol == OtlpProtocol::Grpc {
            headers.insert(CONTENT_TYPE, text("application/grpc"));
            headers.insert(TE, text("trailers"));
            let method = http::uri::Builder::from(url).path_and_query(GRPC_METHOD).build();
            url = method.expect("only the path has changed");
        }
        if settings.compression == Compression::Gzip {
            headers.insert(Framing::encoding_header(&headers), text("gzip"));
        }
        Self { settings: settings.clone(), url, headers, client: None }
    }

    pub(super) fn origin(&self) -> String {
        self.settings.origin()
    }

    pub(super) fn encode(&self, request: &ExportTraceServiceRequest) -> Bytes {
        let framing =
            Framing::of_protobuf(self.is_grpc(), self.settings.compression == Compression::Gzip);
        framing.wrap(request.encoded_len(), |body| request.encode_raw(body))
    }

    fn is_grpc(&self) -> bool {
        self.settings.protocol == OtlpProtocol::Grpc
    }

    /// Gives what the collector says that it rejected of an export that it took.
    pub(super) async fn send(&mut self, body: Bytes) -> Result<ExportTracePartialSuccess, Failure> {
        let mut request = Request::post(&self.url).body(Full::new(body)).expect("the URL is valid");
        *request.headers_mut() = self.headers.clone();
        let response = self.client()?.request(request).await.map_err(|error| {
            let advice = match error.is_connect() {
                true => String::new(),
                false => format!("; does it speak {}?", self.settings.protocol),
            };
            Failure::passing(with_causes(&error) + &advice)
        })?;
        let (mut head, body) = response.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        let body = body.map_err(|error| Failure::passing(with_causes(&*error)))?;
        head.headers.extend(body.trailers().cloned().unwrap_or_default());
        let body = body.to_bytes();
        if !head.status.is_success() {
            return Err(http_failure(head.status, &head.headers, body));
        }
        if self.is_grpc() {
            grpc_failure(&head.headers).map_or(Ok(()), Err)?;
        }
        let mut framing = Framing::of_protobuf(self.is_grpc(), false);
        let message = framing.unwrap(&head.headers, &body, MAX_ANSWER_BYTES).unwrap_or_default();
        let answer = ExportTraceServiceResponse::decode(message).unwrap_or_default();
        Ok(answer.partial_success.unwrap_or_default())
    }

    /// It is built again when a certificate has changed.
    fn client(&mut self) -> Result<HttpClient, Failure> {
        let files = self.settings.tls.clone().unwrap_or_default();
        let stamps = files.stamps();
        if let Some((client, _)) = self.client.as_ref().filter(|(_, known)| *known == stamps) {
            return Ok(client.clone());
        }
        let mut roots = RootCertStore::empty();
        if self.settings.tls.is_some() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let tls = files.client(roots).map_err(|error| Failure::lasting(error.to_string()))?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        let connector = match self.is_grpc() {
            true => connector.enable_http2().build(),
            false => connector.enable_http1().build(),
        };
        let client =
            Client::builder(TokioExecutor::new()).http2_only(self.is_grpc()).build(connector);
        self.client = Some((client.clone(), stamps));
        Ok(client)
    }

    /// A connection on which an export has timed out may be dead.
    pub(super) fn disconnect(&mut self) {
        self.client = None;
    }
}

fn http_failure(status: StatusCode, headers: &HeaderMap, body: Bytes) -> Failure {
    let said = match Status::decode(body.clone()) {
        Ok(status) => status.message,
        Err(_) => String::from_utf8_lossy(&body).into_owned(),
    };
    let pause = headers.get(RETRY_AFTER).and_then(|value| {
        let value = value.to_str().ok()?;
        let until_date =
            || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
        value.parse().ok().map(Duration::from_secs).or_else(until_date)
    });
    let may_retry = RETRIED_STATUSES.contains(&status.as_u16());
    let cause = format!("it answered {status} {said}").trim_end().into();
    Failure { cause, may_retry, pause: pause.filter(|_| may_retry) }
}

fn grpc_failure(fields: &HeaderMap) -> Option<Failure> {
    let field = |name| fields.get(name).map(HeaderValue::as_bytes).unwrap_or_default();
    let code = match str::from_utf8(field("grpc-status")).ok().and_then(|it| it.parse().ok()) {
        None => {
            return Some(Failure::lasting("it sent no grpc-status; does it speak grpc?".into()));
        }
        Some(0) => return None,
        Some(code) => code,
    };
    let encoded = String::from_utf8_lossy(field("grpc-status-details-bin"));
    let status = BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).unwrap_or_default();
    let details = Status::decode(&*status).unwrap_or_default().details;
    let info = details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"));
    let pause =
        info.and_then(|info| RetryInfo::decode(&*info.value).ok()?.retry_delay?.try_into().ok());
    let said = percent_decode(field("grpc-message")).decode_utf8_lossy();
    let may_retry = RETRIED_CODES.contains(&code) || code == RESOURCE_EXHAUSTED && pause.is_some();
    let cause = format!("it answered grpc-status {code} {said}").trim_end().into();
    Some(Failure { cause, may_retry, pause: pause.filter(|_| may_retry) })
}
