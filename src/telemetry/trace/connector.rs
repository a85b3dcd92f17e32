//! Connects to the collector, with the certificates as their files are now.

use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Uri;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt};

use super::feedback::Feedback;
use crate::config::file::OtlpProtocol;
use crate::config::{Exporter, TlsFiles};
use crate::telemetry::text::with_causes;

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

#[derive(Debug, Clone)]
pub struct Connector {
    tls: TlsFiles,
    protocol: OtlpProtocol,
    feedback: Feedback,
}

impl Connector {
    pub fn new(settings: &Exporter, feedback: Feedback) -> Self {
        Self {
            tls: settings.tls.clone().unwrap_or_default(),
            protocol: settings.protocol,
            feedback,
        }
    }

    async fn connect(&self, url: Uri) -> Result<Stream, BoxError> {
        let tls = self.tls.client_for(&url)?;
        let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        let connector = match self.protocol {
            OtlpProtocol::Grpc => builder.enable_http2().build(),
            OtlpProtocol::HttpProtobuf => builder.enable_http1().build(),
        };
        connector.oneshot(url).await
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        let this = self.clone();
        async move {
            this.connect(url).await.inspect_err(|error| this.feedback.failed(with_causes(&**error)))
        }
        .boxed()
    }
}
