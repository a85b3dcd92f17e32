//! An OTLP receiver that speaks gRPC or HTTP/protobuf, with or without TLS.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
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
    pub resource: Vec<KeyValue>,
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
        let grpc = protocol == "grpc";
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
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
    (received.path, received.headers) = (head.uri.path().into(), head.headers);
    for resource in ExportTraceServiceRequest::decode(&body[framing..]).unwrap().resource_spans {
        received.resource = resource.resource.unwrap().attributes;
        received.spans.extend(resource.scope_spans.into_iter().flat_map(|scope| scope.spans));
    }
    let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let body =
        Full::from(vec![0; framing]).with_trailers(async move { grpc.then_some(Ok(status)) });
    let content_type = if grpc { "application/grpc" } else { "application/x-protobuf" };
    Ok(Response::builder().header("content-type", content_type).body(body).unwrap())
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
