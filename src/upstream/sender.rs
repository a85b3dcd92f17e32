//! Calls a service as a caller would, over the proxy's own client.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, TE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use tower::ServiceExt;

use super::{Client, ClientFactory, Descriptors, Dialer, ErrorKind, Origin, Request, RequestBody};
use crate::config::settings;
use crate::decision::protocol::Protocol;
use crate::net::{Memory, Permits};

const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct Answer {
    pub status: StatusCode,
    /// The headers and the trailers.
    pub fields: HeaderMap,
    pub body: Bytes,
}

pub struct Sender {
    client: Client,
    settings: Arc<settings::Upstream>,
}

impl Sender {
    /// Whoever uses it bounds the calls in flight, so the client is given no limits of its own.
    pub fn new(settings: Arc<settings::Upstream>) -> Self {
        let memory = Arc::new(Memory::new(|| 0, usize::MAX));
        let descriptors = Descriptors { permits: Permits::default(), limit: usize::MAX };
        let first = descriptors.permits.empty();
        let dialer = Dialer::new(memory, Arc::default(), descriptors, None);
        Self {
            client: ClientFactory::new(dialer).client(Origin::LOCALHOST, first, |_| {}),
            settings,
        }
    }

    /// The error is `ConnectionRefused` if no connection could be made, for whatever reason.
    pub async fn call(
        &self,
        method: Method,
        target: &str,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> io::Result<Answer> {
        let host = HeaderValue::from_str(self.settings.target.authority.as_str());
        headers.entry(HOST).or_insert(host.map_err(io::Error::other)?);
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        headers.remove(CONTENT_LENGTH);
        let is_grpc = Protocol::of(&headers) == Protocol::Grpc;
        headers.remove(TE);
        let request = http::Request::builder().method(method).uri(target).body(());
        let (mut head, ()) = request.map_err(io::Error::other)?.into_parts();
        head.headers = headers;
        let mut request = Request::new(head, RequestBody::whole(body), self.settings.clone());
        (request.needs_http2, request.takes_trailers) = (is_grpc, is_grpc);

        let call = async {
            let response =
                (&self.client).oneshot(request).await.map_err(|error| match error.kind {
                    ErrorKind::Connect | ErrorKind::Down => {
                        io::Error::new(io::ErrorKind::ConnectionRefused, error)
                    }
                    _ => io::Error::other(error),
                })?;
            let (head, body) = response.into_parts();
            let body =
                Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(io::Error::other)?;
            let mut fields = head.headers;
            fields.extend(body.trailers().cloned().unwrap_or_default());
            Ok(Answer { status: head.status, fields, body: body.to_bytes() })
        };
        tokio::time::timeout(self.settings.write_timeout, call).await?
    }
}
