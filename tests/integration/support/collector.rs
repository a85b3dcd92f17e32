//! An OTLP receiver that speaks gRPC or HTTP/protobuf, with or without TLS.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::{RUNTIME, eventually};

#[derive(Default)]
pub struct Received {
    pub spans: Vec<Span>,
    /// Of the latest export.
    pub path: String,
    pub headers: HeaderMap,
    pub query: Option<String>,
    pub resource: Vec<KeyValue>,
    pub attempts: Vec<Instant>,
    /// What the next exports get. After these, each is accepted.
    pub replies: VecDeque<Reply>,
}

pub enum Reply {
    /// 503 or `UNAVAILABLE`, with the seconds to wait.
    Busy(u8),
    /// 400 or `INVALID_ARGUMENT`.
    Refused,
    RejectsOneSpan,
    /// It takes every span, and has something to say.
    Warns,
    /// A 200 that is not OTLP, with this content type and body.
    Page(&'static str, String),
}

pub struct Collector {
    pub url: String,
    /// The PEM certificate of one that has TLS.
    pub certificate: String,
    pub received: Arc<Mutex<Received>>,
    /// While this is false, exports get no answer.
    pub answering: watch::Sender<bool>,
}

impl Collector {
    pub fn start(protocol: &str, tls: bool) -> Self {
        Self::on(super::unused_address().1, protocol, tls)
    }

    /// Begins to listen on a socket that is bound.
    pub fn on(socket: socket2::Socket, protocol: &str, tls: bool) -> Self {
        let grpc = protocol == "grpc";
        socket.listen(16).and_then(|()| socket.set_nonblocking(true)).unwrap();
        let listener = RUNTIME.block_on(async { TcpListener::from_std(socket.into()) }).unwrap();
        let url =
            format!("{}://{}", if tls { "https" } else { "http" }, listener.local_addr().unwrap());
        let (certificate, acceptor) = self_signed(grpc);
        let collector = Self {
            url,
            certificate,
            received: Arc::default(),
            answering: watch::Sender::new(true),
        };

        let (received, answering) = (collector.received.clone(), collector.answering.subscribe());
        let service = hyper::service::service_fn(move |request| {
            receive(request, grpc, received.clone(), answering.clone())
        });
        RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = TokioIo::new(match tls {
                    false => Either::Left(stream),
                    true => match acceptor.accept(stream).await {
                        Ok(stream) => Either::Right(stream),
                        Err(_) => continue,
                    },
                });
                if grpc {
                    tokio::spawn(
                        http2::Builder::new(TokioExecutor::new())
                            .serve_connection(stream, service.clone()),
                    );
                } else {
                    tokio::spawn(http1::Builder::new().serve_connection(stream, service.clone()));
                }
            }
        });
        collector
    }

    /// Waits for the server span and the client span of a trace.
    #[track_caller]
    pub fn trace(&self, id: &str) -> (Span, Span) {
        eventually("both spans of a trace arrive", || {
            let spans = &self.received.lock().spans;
            let of_kind = |kind| {
                spans.iter().find(|span| hex(&span.trace_id) == id && span.kind == kind).cloned()
            };
            of_kind(2).zip(of_kind(3))
        })
    }
}

fn self_signed(grpc: bool) -> (String, TlsAcceptor) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "the provider that the binary uses")]
    let builder = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    );
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = builder.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    config.alpn_protocols.extend(grpc.then(|| b"h2".to_vec()));
    (made.cert.pem(), Arc::new(config).into())
}

async fn receive(
    request: Request<Incoming>,
    grpc: bool,
    received: Arc<Mutex<Received>>,
    mut answering: watch::Receiver<bool>,
) -> Result<Response<impl http_body::Body<Data = Bytes, Error = Infallible>>, hyper::Error> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let _ = answering.wait_for(|&answering| answering).await;
    // A gRPC message follows a flag and its length.
    let framing = if grpc { 5 } else { 0 };
    let mut received = received.lock();
    let mut message = body[framing..].to_vec();
    if head.headers.get(if grpc { "grpc-encoding" } else { "content-encoding" }).is_some() {
        message.clear();
        flate2::read::GzDecoder::new(&body[framing..]).read_to_end(&mut message).unwrap();
    }
    (received.path, received.query) = (head.uri.path().into(), head.uri.query().map(Into::into));
    received.headers = head.headers;
    received.attempts.push(Instant::now());

    let content_type = if grpc { "application/grpc" } else { "application/x-protobuf" };
    let mut response = Response::builder().header("content-type", content_type);
    let (mut answer, mut statuses) = (ExportTraceServiceResponse::default(), (200, 0));
    let (mut page, mut trailers) = (None, HeaderMap::new());
    match received.replies.pop_front() {
        Some(Reply::Busy(seconds)) if grpc => {
            statuses = (503, 14);
            trailers.insert("grpc-status-details-bin", retry_info(seconds).parse().unwrap());
        }
        Some(Reply::Busy(seconds)) => {
            (statuses, response) = ((503, 14), response.header("retry-after", u16::from(seconds)));
        }
        Some(Reply::Refused) => statuses = (400, 3),
        Some(reply @ (Reply::RejectsOneSpan | Reply::Warns)) => {
            let rejected_spans = matches!(reply, Reply::RejectsOneSpan).into();
            let error_message = "over quota".into();
            answer.partial_success =
                Some(ExportTracePartialSuccess { rejected_spans, error_message });
        }
        Some(Reply::Page(content_type, body)) => {
            response = Response::builder().header("content-type", content_type);
            page = Some(body.into_bytes());
        }
        None => {
            for resource in ExportTraceServiceRequest::decode(&*message).unwrap().resource_spans {
                received.resource = resource.resource.unwrap().attributes;
                received
                    .spans
                    .extend(resource.scope_spans.into_iter().flat_map(|scope| scope.spans));
            }
        }
    }
    let answer = answer.encode_to_vec();
    let body = [&[0, 0, 0, 0, answer.len() as u8][..framing], &answer].concat();
    trailers.insert("grpc-status", statuses.1.into());
    let body =
        Full::from(page.unwrap_or(body)).with_trailers(async move { grpc.then_some(Ok(trailers)) });
    Ok(response.status(if grpc { 200 } else { statuses.0 }).body(body).unwrap())
}

/// A `google.rpc.Status` whose one detail is a `RetryInfo`.
fn retry_info(seconds: u8) -> String {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let kind = field(1, b"type.googleapis.com/google.rpc.RetryInfo");
    let status = field(3, &[kind, field(2, &field(1, &[1 << 3, seconds]))].concat());
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, status)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// As text, or empty if it is not there.
pub fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|pair| pair.key == key).and_then(|pair| pair.value.clone()?.value)
    {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        _ => String::new(),
    }
}
