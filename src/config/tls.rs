//! The certificates for a collector that speaks TLS.
//!
//! A file that cannot be used is a warning. It may be mounted or mended later, and telemetry must
//! not stop the proxy.

use std::fmt::Display;
use std::path::Path;
use std::sync::LazyLock;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::problem::Problems;
use super::{Stamp, file};

#[derive(Debug, Clone, Default)]
pub struct TlsFiles {
    ca: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("tracing.{key}: {message}")]
pub struct Unusable {
    key: &'static str,
    message: String,
}

impl TlsFiles {
    pub fn of(tracing: &file::Tracing, problems: &mut Problems) -> Self {
        let files = Self {
            ca: tracing.ca_file.clone(),
            certificate: tracing.client_cert_file.clone(),
            key: tracing.client_key_file.clone(),
        };
        problems.depends_on(files.stamps());
        if let Err(Unusable { key, message }) = files.client(RootCertStore::empty()) {
            problems.warn_for(
                None,
                &["tracing", key],
                format!("{message}, so no span is exported"),
            );
        }
        files
    }

    fn stamps(&self) -> Vec<Stamp> {
        let paths = [&self.ca, &self.certificate, &self.key].into_iter().flatten();
        paths.map(|path| Stamp::of(Path::new(path))).collect()
    }

    /// Reads the files. For an `https` URL, the client trusts the system's authorities too.
    pub fn client_for(&self, url: &http::Uri) -> Result<ClientConfig, Unusable> {
        static SYSTEM: LazyLock<RootCertStore> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        });
        self.client(if url.scheme_str() == Some("https") {
            SYSTEM.clone()
        } else {
            RootCertStore::empty()
        })
    }

    fn client(&self, mut roots: RootCertStore) -> Result<ClientConfig, Unusable> {
        if let Some(path) = &self.ca {
            for certificate in certificates("ca_file", path)? {
                roots.add(certificate).map_err(|error| unusable("ca_file", path, error))?;
            }
        }
        #[expect(deprecated, reason = "it builds without cmake, and the digests use ring too")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("ring supports them")
            .with_root_certificates(roots);
        match (&self.certificate, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(certificate), Some(path)) => {
                let chain = certificates("client_cert_file", certificate)?;
                let key = PrivateKeyDer::from_pem_file(path)
                    .map_err(|error| unreadable("client_key_file", path, error))?;
                builder.with_client_auth_cert(chain, key).map_err(|error| {
                    unusable(
                        "client_key_file",
                        path,
                        format!("it is not the key of {certificate} ({error})"),
                    )
                })
            }
            (Some(path), None) => Err(unusable("client_cert_file", path, "no key is set")),
            (None, Some(path)) => Err(unusable("client_key_file", path, "no certificate is set")),
        }
    }
}

fn certificates(key: &'static str, path: &str) -> Result<Vec<CertificateDer<'static>>, Unusable> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found =
        read.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) });
    found.map_err(|error| unreadable(key, path, error))
}

fn unreadable(key: &'static str, path: &str, error: pem::Error) -> Unusable {
    match error {
        pem::Error::Io(error) => unusable(key, path, error),
        _ => unusable(key, path, "it is not a PEM file of that kind"),
    }
}

fn unusable(key: &'static str, path: &str, cause: impl Display) -> Unusable {
    Unusable { key, message: format!("{path} cannot be used: {cause}") }
}
