//! Connects to the collector, with the certificates as their files are now.

use std::sync::LazyLock;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Uri;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::rt::TokioIo;
use rustls::RootCertStore;
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt};

use super::feedback::Feedback;
use crate::config::file::OtlpProtocol;
use crate::config::{Exporter, TlsFiles};
use crate::telemetry::text::with_causes;

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

#[derive(Debug, Clone)]
pub(super) struct Connector {
    tls: Option<TlsFiles>,
    protocol: OtlpProtocol,
    feedback: Feedback,
}

impl Connector {
    pub(super) fn new(settings: &Exporter, feedback: Feedback) -> Self {
        Self { tls: settings.tls.clone(), protocol: settings.protocol, feedback }
    }

    async fn connect(&self, url: Uri) -> Result<Stream, BoxError> {
        let tls = match &self.tls {
            Some(files) => files.client(SYSTEM_ROOTS.clone())?,
            None => TlsFiles::default().client(RootCertStore::empty())?,
        };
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
