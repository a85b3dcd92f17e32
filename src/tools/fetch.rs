//! Reads a document that an argument names: a URL, a file, or `-` for stdin.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use crate::config::{TlsFiles, text};
use crate::telemetry::with_causes;

pub struct Fetch {
    /// The file that a URL stands for if its path ends in a slash.
    pub usual_name: &'static str,
    pub max_mib: u64,
    pub timeout: Duration,
}

impl Fetch {
    pub async fn read(&self, source: &str) -> Result<Vec<u8>, String> {
        let read = |read: io::Result<_>| read.map_err(|error| error.to_string());
        match source {
            "-" => read(text::read_from(io::stdin(), self.max_mib)),
            url if is_url(url) => {
                let fetched = tokio::time::timeout(self.timeout, self.get(url)).await;
                fetched.unwrap_or_else(|_| Err(no_answer(self.timeout)))
            }
            path => read(text::read(Path::new(path), self.max_mib)),
        }
    }

    async fn get(&self, url: &str) -> Result<Vec<u8>, String> {
        let mut url: Uri = url.parse().map_err(|_| "it is not a URL")?;
        if url.path().ends_with('/') {
            let path = format!("{}{}", url.path(), self.usual_name);
            url = http::uri::Builder::from(url)
                .path_and_query(path)
                .build()
                .map_err(|it| it.to_string())?;
        }
        let tls = TlsFiles::default().client_for(&url).map_err(|error| error.to_string())?;
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        let client =
            Client::builder(TokioExecutor::new()).build::<_, Empty<Bytes>>(connector.build());
        let (head, body) = client.get(url).await.map_err(|error| with_causes(&error))?.into_parts();
        let body = Limited::new(body, (self.max_mib << 20) as usize).collect().await;
        let body = body.map_err(|error| error.to_string())?.to_bytes();
        if head.status.is_success() {
            return Ok(body.into());
        }
        let said: String = String::from_utf8_lossy(&body).chars().take(200).collect();
        Err(format!("it answered {}: {}", head.status, said.trim()))
    }
}

pub fn is_url(source: &str) -> bool {
    source.contains("://")
}

pub fn no_answer(timeout: Duration) -> String {
    format!("no answer within {}", humantime::format_duration(timeout))
}
