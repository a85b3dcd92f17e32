//! Calls a service as a caller would, over the proxy's own client.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use smallvec::smallvec;

use crate::config::Config;
use crate::proxy::{Failure, RequestBody};
use crate::telemetry::Fault;
use crate::upstream::{Client, Outgoing};

const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub status: StatusCode,
    pub body: Bytes,
}

pub struct Sender {
    client: Client,
    config: Arc<Config>,
}

impl Sender {
    /// Calls the upstream of `config`.
    pub fn new(config: Arc<Config>) -> Self {
        Self { client: Client::default(), config }
    }

    /// The error is `ConnectionRefused` if no connection could be made, for whatever reason.
    pub async fn call(
        &self,
        method: Method,
        target: &str,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> io::Result<Answer> {
        let host = HeaderValue::from_str(self.config.upstream.target.authority.as_str());
        headers.entry(HOST).or_insert(host.map_err(io::Error::other)?);
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        let request = Request::builder().method(method).uri(target).body(());
        let (mut head, ()) = request.map_err(io::Error::other)?.into_parts();
        head.headers = headers;
        let body = RequestBody::whole(smallvec![body], None);
        let mut request =
            Outgoing::new(&self.config, &mut head, body, None, false).map_err(io::Error::other)?;

        let call = async {
            let response = self.client.send(&self.config, &mut request).await.map_err(
                |failure| match failure {
                    Failure::Upstream(Fault::Connect, cause) => {
                        io::Error::new(io::ErrorKind::ConnectionRefused, cause)
                    }
                    failure => io::Error::other(failure),
                },
            )?;
            let status = response.status();
            let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
            Ok(Answer { status, body: body.map_err(io::Error::other)?.to_bytes() })
        };
        tokio::time::timeout(self.config.file.upstream.timeout.0, call).await?
    }
}
