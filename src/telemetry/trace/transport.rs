//! The OTLP exporter over gRPC or HTTP, with TLS and headers.

use std::error::Error;

use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{
    Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::config::Exporter;
use crate::config::file::OtlpProtocol;

type Failure = Box<dyn Error>;

/// Builds the exporter, inside a runtime. It connects when the first batch is sent.
pub(super) fn connect(settings: &Exporter) -> Result<SpanExporter, Failure> {
    let tls = (settings.endpoint.scheme_str() == Some("https")).then(|| Tls::read(settings));
    let tls = tls.transpose()?;
    let (endpoint, timeout) = (settings.endpoint.to_string(), settings.timeout);
    match settings.protocol {
        OtlpProtocol::Grpc => {
            let mut builder = SpanExporter::builder()
                .with_tonic()
                .with_protocol(Protocol::Grpc)
                .with_endpoint(endpoint)
                .with_timeout(timeout)
                .with_metadata(MetadataMap::from_headers(settings.headers.clone()));
            if let Some(tls) = tls {
                builder = builder.with_tls_config(tls.for_grpc());
            }
            Ok(builder.build()?)
        }
        OtlpProtocol::HttpProtobuf => {
            let connector = HttpsConnectorBuilder::new()
                .with_tls_config(tls.unwrap_or_default().for_http()?)
                .https_or_http()
                .enable_http1()
                .build();
            let headers = settings.headers.iter().map(|(name, value)| {
                (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
            });
            let builder = SpanExporter::builder()
                .with_http()
                .with_protocol(Protocol::HttpBinary)
                .with_endpoint(endpoint)
                .with_timeout(timeout)
                .with_headers(headers.collect())
                .with_http_client(HyperClient::new(connector, timeout, None));
            Ok(builder.build()?)
        }
    }
}

/// The default trusts nobody, which is enough for an `http://` endpoint.
#[derive(Default)]
struct Tls {
    system_roots: Vec<CertificateDer<'static>>,
    ca: Option<Vec<u8>>,
    /// The client's certificate and key.
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    fn read(settings: &Exporter) -> Result<Self, Failure> {
        let read = |key: &str, path: &Option<String>| -> Result<Option<Vec<u8>>, String> {
            let Some(path) = path else { return Ok(None) };
            match std::fs::read(path) {
                Ok(pem) if String::from_utf8_lossy(&pem).contains("-----BEGIN ") => Ok(Some(pem)),
                Ok(_) => Err(format!("tracing.{key}: {path} is not a PEM file")),
                Err(error) => Err(format!("tracing.{key}: cannot read {path}: {error}")),
            }
        };
        let certificate = read("client_cert_file", &settings.client_cert_file)?;
        let tls = Self {
            system_roots: rustls_native_certs::load_native_certs().certs,
            ca: read("ca_file", &settings.ca_file)?,
            identity: certificate.zip(read("client_key_file", &settings.client_key_file)?),
        };
        if tls.system_roots.is_empty() && tls.ca.is_none() {
            return Err("this system has no CA certificates; set tracing.ca_file".into());
        }
        Ok(tls)
    }

    fn for_grpc(self) -> ClientTlsConfig {
        let mut config = ClientTlsConfig::new().ca_certificates(self.ca.map(Certificate::from_pem));
        if !self.system_roots.is_empty() {
            config = config.with_native_roots();
        }
        match self.identity {
            Some((certificate, key)) => config.identity(Identity::from_pem(certificate, key)),
            None => config,
        }
    }

    fn for_http(self) -> Result<ClientConfig, Failure> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.system_roots);
        for certificate in CertificateDer::pem_slice_iter(&self.ca.unwrap_or_default()) {
            roots.add(certificate?)?;
        }
        #[expect(deprecated, reason = "tonic uses ring too, and one crypto library is enough")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((certificate, key)) = self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let chain = CertificateDer::pem_slice_iter(&certificate).collect::<Result<_, _>>()?;
        Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(&key)?)?)
    }
}
