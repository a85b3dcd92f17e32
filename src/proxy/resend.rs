//! Sends a request once more, as it came, when the service has refused its edit.
//!
//! RFC 9110 forbids a proxy to repeat a POST, because the service may have done some of the work. So
//! with `safeguard.resend: auto`, it is done only where the edit is evidently what was refused.
//!
//! That is the case after a 413, after a 400 or 422 that names something that sordino added or
//! removed, and after any 400 or 422 to the periodic retry of a suspended edit. A name counts as a
//! whole word, in any letter case, within the first 64 KiB of the error. An action that is an
//! integer never counts. If a resent original fails too, that variant's refusals are no longer
//! resent until a comparison has shown that the edit is to blame.
//!
//! The original has no `sordino-*` header. To see a gRPC status that comes in trailers, the
//! response headers of an edited unary call are held until its message or its trailers arrive.

use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use http::StatusCode;
use tokio::time::{Instant, timeout, timeout_at};

use super::layer::Inner;
use super::request::{Original, Ready, Treated};
use super::{Error, Exchange, Request};
use crate::config::file::Resend;
use crate::decision::protocol::grpc::ResponseStatus;
use crate::decision::protocol::{MAX_ERROR_BYTES, Protocol, ServiceError};
use crate::decision::route::Changes;
use crate::upstream::{self, RequestBody, Response};

/// How long the text of a refusal is waited for, where that decides whether to resend.
const WAIT_FOR_TEXT: Duration = Duration::from_secs(1);
/// Any other refusal is read only so that its connection can take the original.
const WAIT_FOR_END: Duration = Duration::from_millis(50);

pub async fn resend(
    Request { message, exchange, stage: Treated(original) }: Request<Treated>,
    mut inner: impl Inner<Ready>,
) -> Result<Response, Error> {
    let Some(original) = original else {
        return inner.call(Request { message, exchange, stage: Ready }).await;
    };
    let (again, changes) = restore(&message, original);
    let mut response =
        inner.call(Request { message, exchange: exchange.clone(), stage: Ready }).await?;
    let is_grpc = exchange.protocol() == Protocol::Grpc;
    if response.status().is_success() && !is_grpc {
        return Ok(response);
    }
    // These are boxed because every request holds this future, and most need neither.
    let error = if is_grpc {
        Box::pin(read_grpc_error(&mut response, &exchange)).await
    } else {
        Box::pin(read_http_error(&mut response, &exchange)).await
    };
    match error {
        Some(error) if is_about_the_edit(&error, &changes, &exchange) => {
            exchange.observation.borrow_mut().resending(error.status, error.grpc);
            drop(response);
            Box::pin(send_again(again, exchange, inner)).await
        }
        _ => Ok(response),
    }
}

async fn send_again(
    message: Box<upstream::Request>,
    exchange: Rc<Exchange>,
    mut inner: impl Inner<Ready>,
) -> Result<Response, Error> {
    inner.call(Request { message, exchange, stage: Ready }).await
}

fn is_about_the_edit(error: &ServiceError, changes: &Changes, exchange: &Exchange) -> bool {
    let setting = exchange.config.proxy.safeguard.resend;
    let Some(judged) = exchange.judged.get().filter(|_| setting.covers(error.status)) else {
        return false;
    };
    if setting == Resend::Always || judged.assignment().is_a_probe() {
        return true;
    }
    if judged.assignment().refusals_are_doubted() {
        return false;
    }
    error.status == StatusCode::PAYLOAD_TOO_LARGE
        || changes.names(judged.route(&exchange.config)).iter().any(|name| error.mentions(name))
}

/// Gives nothing for a status that is never resent. The response can still be passed on whole.
async fn read_http_error(response: &mut Response, exchange: &Exchange) -> Option<ServiceError> {
    let setting = exchange.config.proxy.safeguard.resend;
    let status = response.status();
    let wait = if ServiceError::may_hide_a_refusal(status) {
        WAIT_FOR_TEXT
    } else if !setting.covers(status) {
        return None;
    } else if setting == Resend::Always || status == StatusCode::PAYLOAD_TOO_LARGE {
        WAIT_FOR_END
    } else {
        WAIT_FOR_TEXT
    };
    let mut body = Vec::new();
    let read = async {
        while body.len() < MAX_ERROR_BYTES
            && let Some(frame) = response.body_mut().read_ahead().await
        {
            body.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    };
    // Without its end, a refusal is judged by the part that has come.
    let _ = timeout(wait, read).await;
    body.truncate(MAX_ERROR_BYTES);
    Some(ServiceError::of_http(status, response.headers(), &body.into()))
}

/// Some servers send an error's status in trailers, behind headers that look like a success. So the
/// headers of a unary call are held until its message or its trailers have come.
async fn read_grpc_error(response: &mut Response, exchange: &Exchange) -> Option<ServiceError> {
    let mut status = ResponseStatus::of_head(response, true);
    if !status.so_far().is_success() {
        return Some(ServiceError::of_grpc(&status, response.headers()));
    }
    let method = exchange.judged.get()?.route(&exchange.config).method.as_ref()?;
    if method.is_server_streaming() {
        return None;
    }
    let body = response.body_mut();
    let first = match body.read_ahead().now_or_never() {
        Some(frame) => frame?.trailers_ref().cloned(),
        None => {
            let limit = Instant::now() + exchange.config.proxy.stream_timeout;
            let limit = exchange.deadline().map_or(limit, |deadline| deadline.min(limit));
            timeout_at(limit, body.read_ahead()).await.ok()??.trailers_ref().cloned()
        }
    };
    // Trailers that have come together with a message count too, but are not waited for.
    let trailers = match &first {
        Some(trailers) => trailers,
        None => body.read_ahead().now_or_never()??.trailers_ref()?,
    };
    status.read_trailers(trailers);
    if status.so_far().is_success() {
        return None;
    }
    Some(ServiceError::of_grpc(&status, trailers))
}

/// Gives `edited` as it would be had sordino not judged it, and what the edit has changed.
fn restore(edited: &upstream::Request, original: Original) -> (Box<upstream::Request>, Changes) {
    let Original { body, head, more_headers, permit, changes } = original;
    let trailers = edited.body.trailers.clone();
    let request = upstream::Request {
        head: match head {
            Some(head) => *head,
            None => edited.head.clone(),
        },
        more_headers: edited.more_headers[..more_headers].into(),
        body: RequestBody { trailers, permit, ..RequestBody::whole(body) },
        settings: edited.settings.clone(),
        ..*edited
    };
    (Box::new(request), changes)
}
