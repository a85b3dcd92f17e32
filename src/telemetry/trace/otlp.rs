//! Builds opentelemetry-otlp's exporter, over gRPC or HTTP.
//!
//! The crate encodes, compresses, sends and tries again. Its result says only whether an export
//! failed, so the parts here note the rest in [`Feedback`].

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use opentelemetry::KeyValue;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{
    ExporterBuildError, Protocol, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig,
    WithTonicConfig,
};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::SpanExporter as _;
use prost::Message;
use tonic::metadata::MetadataMap;
use tonic::transport::Endpoint;

use super::connector::Connector;
use super::feedback::Feedback;
use crate::config::Exporter;
use crate::config::file::{Compression, OtlpProtocol};
use crate::telemetry::text::with_causes;

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// The longest wait between two tries, unless the collector asks for a longer one.
pub const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

/// Call it inside a runtime. It connects with its first export.
pub fn exporter(
    settings: &Exporter,
    feedback: &Feedback,
) -> Result<SpanExporter, ExporterBuildError> {
    // `tracing.timeout` alone ends the tries.
    let retries =
        RetryPolicy::recommended().with_max_retries(usize::MAX).with_max_delay(LONGEST_BACKOFF);
    let compresses = settings.compression == Compression::Gzip;
    let connector = Connector::new(settings, feedback.clone());
    let mut headers = settings.headers.clone();
    let agent = HeaderValue::from_static(concat!("sordino/", env!("CARGO_PKG_VERSION")));
    headers.entry(USER_AGENT).or_insert(agent);
    let mut exporter = match settings.protocol {
        OtlpProtocol::Grpc => {
            let channel =
                Endpoint::from(settings.endpoint.clone()).connect_with_connector_lazy(connector);
            let builder = SpanExporter::builder().with_tonic().with_channel(channel);
            let mut builder = builder.with_metadata(MetadataMap::from_headers(headers));
            if compresses {
                builder = builder.with_compression(opentelemetry_otlp::Compression::Gzip);
            }
            builder.with_retry_policy(retries).with_timeout(settings.timeout).build()?
        }
        OtlpProtocol::HttpProtobuf => {
            let client = Client::builder(TokioExecutor::new()).build(connector);
            let client = Http { client, headers, feedback: feedback.clone() };
            let builder = SpanExporter::builder().with_http().with_http_client(client);
            let builder = builder.with_protocol(Protocol::HttpBinary);
            let mut builder = builder.with_endpoint(settings.endpoint.to_string());
            if compresses {
                builder = builder.with_compression(opentelemetry_otlp::Compression::Gzip);
            }
            builder.with_retry_policy(retries).with_timeout(settings.timeout).build()?
        }
    };
    exporter.set_resource(&resource(settings));
    Ok(exporter)
}

fn resource(settings: &Exporter) -> Resource {
    let given = settings.resource_attributes.iter();
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(given.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .with_service_name(settings.service_name.clone())
        .build()
}

#[derive(Debug)]
struct Http {
    client: Client<Connector, Full<Bytes>>,
    headers: http::HeaderMap,
    feedback: Feedback,
}

#[async_trait::async_trait]
impl HttpClient for Http {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        request.headers_mut().extend(self.headers.clone());
        let response = self.client.request(request.map(Full::new)).await.inspect_err(|error| {
            if !error.is_connect() {
                self.feedback
                    .failed(format!("{}; does it speak http/protobuf?", with_causes(error)));
            }
        })?;
        let (head, body) = response.into_parts();
        // The status has come, so a body that cannot be read is no reason to send again.
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        let body = body.map(|body| body.to_bytes()).map_err(|error| with_causes(&*error));
        let response = Response::from_parts(head, body);
        if response.status().is_success() {
            self.check_answer(&response);
        } else {
            self.note_refusal(&response);
        }
        Ok(response.map(Result::unwrap_or_default))
    }
}

impl Http {
    /// A login page or the wrong server answers 200 too.
    fn check_answer(&self, response: &Response<Result<Bytes, String>>) {
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let content_type = content_type.unwrap_or("no content type");
        let is_otlp = |body: &Bytes| match content_type {
            json if json.starts_with("application/json") => true,
            html if html.starts_with("text/html") => body.is_empty(),
            _ => ExportTraceServiceResponse::decode(body.clone()).is_ok(),
        };
        let what = match response.body() {
            Ok(body) if is_otlp(body) => return,
            Ok(_) => content_type.into(),
            Err(error) => format!("a body that cannot be read ({error})"),
        };
        let status = response.status();
        self.feedback.misdirected(format!("it answered {status} with {what}, which is not OTLP"));
    }

    fn note_refusal(&self, response: &Response<Result<Bytes, String>>) {
        let body = response.body().clone().unwrap_or_default();
        let said = match tonic_types::Status::decode(body.clone()) {
            Ok(status) => status.message,
            Err(_) => String::from_utf8_lossy(&body).into_owned(),
        };
        let status = response.status();
        self.feedback.failed(format!("it answered {status} {said}").trim_end().into());

        let may_ask = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE];
        if may_ask.contains(&status)
            && let Some(Ok(asked)) = response.headers().get(RETRY_AFTER).map(HeaderValue::to_str)
        {
            self.feedback.pause(pause_in(asked));
        }
    }
}

/// `Retry-After` has a number of seconds, or a date.
fn pause_in(retry_after: &str) -> Option<Duration> {
    if let Ok(seconds) = retry_after.parse() {
        return Some(Duration::from_secs(seconds));
    }
    httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok()
}
