//! HTTP/2 to the service, on h2: one connection for each caller's connection.

mod connection;
mod inbox;
mod socket;
mod upload;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::Reason;
use http::header::{CONTENT_LENGTH, TE};
use http::{HeaderValue, Response};
use http_body::{Body, Frame};
use tokio::task::AbortHandle;
use tracing::debug;

pub use connection::Current;

use super::request::BodyLength;
use super::{Client, Error, ErrorKind, Request};
use connection::Lease;
use inbox::Inbox;
use upload::Upload;

/// A service that ends each connection after a few streams can refuse one request several times.
const ATTEMPTS: u32 = 16;

/// Sends a request again only if it was never written, or if the service refused it unprocessed.
pub async fn send(
    client: Client,
    mut request: Box<Request>,
) -> Result<Response<ResponseBody>, Error> {
    prepare_head(&mut request)?;
    let mut attempts = 0;
    loop {
        attempts += 1;
        let lease = client.0.http2.lease(&client, &request.settings).await?;
        let head = http::Request::from_parts(request.head.clone(), ());
        let is_bodiless = Upload::has_nothing_to_send(&request.body);
        let error = match lease.sender().send_request(head, is_bodiless) {
            Ok((mut response, stream)) => {
                let mut upload = Upload::new(stream, &mut request, &client, is_bodiless);
                let answered = poll_fn(|cx| match upload.poll(cx) {
                    Poll::Ready(Err(error)) => Poll::Ready(Err(error)),
                    _ => Pin::new(&mut response).poll(cx).map(Ok),
                });
                let error = match answered.await? {
                    Ok(response) => {
                        let upload = upload.go_on_alone();
                        let response = response.map(|stream| Inbox::new(stream, lease.backlog()));
                        return Ok(response.map(|inbox| ResponseBody {
                            inbox,
                            _lease: lease,
                            upload,
                        }));
                    }
                    Err(error) => error,
                };
                match upload.rewind() {
                    Some(body) if was_refused(&error) => request.body = body,
                    _ => return Err(classify(error)),
                }
                error
            }
            Err(error) => error,
        };
        if !error.is_reset() {
            lease.retire();
        }
        if attempts == ATTEMPTS {
            return Err(classify(error));
        }
        debug!(%error, "the service did not take a stream; sending it again");
    }
}

fn prepare_head(request: &mut Request) -> Result<(), Error> {
    let Request { head, more_headers, body, settings, takes_trailers, .. } = request;
    super::head::for_http2(head, &settings.target.authority)?;
    head.extensions.clear();
    if *takes_trailers {
        head.headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    for (name, value) in more_headers.drain(..) {
        let value = HeaderValue::from_bytes(value.as_bytes());
        head.headers.insert(name, value.expect("it has no control characters"));
    }
    match body.length(&head.method) {
        BodyLength::AsItCame => {}
        BodyLength::Known(length) => drop(head.headers.insert(CONTENT_LENGTH, length.into())),
        BodyLength::Unknown => drop(head.headers.remove(CONTENT_LENGTH)),
    }
    Ok(())
}

/// RFC 9113 promises that a stream refused in these two ways was not processed.
fn was_refused(error: &h2::Error) -> bool {
    let refusal = if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(refusal)
}

fn classify(error: h2::Error) -> Error {
    let kind = match error.reason() {
        _ if error.is_library() => ErrorKind::Protocol,
        Some(reason) if error.is_reset() => ErrorKind::Reset(reason),
        _ => ErrorKind::Closed,
    };
    kind.because(error)
}

/// A response's body. Dropping it before its end resets the stream.
pub struct ResponseBody {
    inbox: Inbox,
    _lease: Lease,
    /// The task that sends the rest of the request.
    upload: Option<AbortHandle>,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        self.inbox.poll_frame(cx).map_err(classify)
    }

    fn is_end_stream(&self) -> bool {
        self.inbox.is_end_stream()
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        // After a whole response, the service may still want the rest of the request.
        if let Some(upload) = &self.upload
            && !self.inbox.has_whole_response()
        {
            upload.abort();
        }
    }
}
