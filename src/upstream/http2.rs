//! HTTP/2 to the service, on hyper: one connection for each worker.

use std::error::Error;
use std::sync::Arc;

use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;

use super::dial::dial;
use crate::config::Config;
use crate::proxy::failure::Failure;
use crate::proxy::request_body::{Framing, RequestBody};
use crate::telemetry::Fault;

const ATTEMPTS: u32 = 3;

/// The connection, and the config that it was made for.
#[derive(Default)]
pub struct Http2(Mutex<Option<(SendRequest<RequestBody>, Arc<Config>)>>);

impl Http2 {
    /// Sends a request again only if it was never written, or the service refused it unprocessed.
    pub async fn send(
        &self,
        config: &Arc<Config>,
        mut request: Request<RequestBody>,
    ) -> Result<Response<Incoming>, Failure> {
        // hyper would believe a stale length.
        match request.body().framing(request.method()) {
            Framing::AsItCame => None,
            Framing::Length(length) => request.headers_mut().insert(CONTENT_LENGTH, length.into()),
            Framing::Unknown => request.headers_mut().remove(CONTENT_LENGTH),
        };
        let mut attempts = 0;
        loop {
            attempts += 1;
            let copy = copy(&request);
            let mut sender = self.sender(config, attempts > 1).await?;
            let mut error = match sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let copy = copy.filter(|_| was_refused(error.error()));
            match error.take_message().or(copy) {
                Some(again) if attempts < ATTEMPTS => request = again,
                _ => return Err(failure(error.into_error())),
            }
        }
    }

    /// `suspect` means that the current connection has just turned a request away.
    async fn sender(
        &self,
        config: &Arc<Config>,
        suspect: bool,
    ) -> Result<SendRequest<RequestBody>, Failure> {
        let mut current = self.0.lock().await;
        if let Some((sender, made_for)) = &*current
            && !(suspect || sender.is_closed())
            && Arc::ptr_eq(made_for, config)
        {
            return Ok(sender.clone());
        }
        let max_head = config.file.limits.max_header_bytes.0 as u32;
        let socket = TokioIo::new(dial(config).await?);
        let mut builder = Builder::new(TokioExecutor::new());
        let handshake = builder.max_header_list_size(max_head).handshake(socket);
        let (sender, connection) = handshake.await.map_err(failure)?;
        tokio::spawn(connection);
        *current = Some((sender.clone(), config.clone()));
        Ok(sender)
    }
}

fn copy(request: &Request<RequestBody>) -> Option<Request<RequestBody>> {
    let mut copy = Request::new(request.body().try_clone()?);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    Some(copy)
}

fn cause(error: &hyper::Error) -> Option<&h2::Error> {
    std::iter::successors(error.source(), |&cause| cause.source()).find_map(|c| c.downcast_ref())
}

/// RFC 9113 promises that a stream refused in these two ways was not processed.
fn was_refused(error: &hyper::Error) -> bool {
    cause(error).filter(|error| error.is_remote()).is_some_and(|error| match error.reason() {
        Some(h2::Reason::REFUSED_STREAM) => true,
        reason => error.is_go_away() && reason == Some(h2::Reason::NO_ERROR),
    })
}

fn failure(error: hyper::Error) -> Failure {
    let is_protocol = cause(&error).is_some_and(h2::Error::is_library);
    Failure::upstream(if is_protocol { Fault::Protocol } else { Fault::Closed }, error)
}
