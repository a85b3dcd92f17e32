//! Sends a request once more, as it came, when the service has refused its edit.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use super::layer::Inner;
use super::request::{Original, Ready, Treated};
use super::{Error, Exchange, Request};
use crate::protocol::Protocol;
use crate::protocol::grpc::ResponseStatus;
use crate::telemetry::{Remedy, is_refusal};
use crate::upstream::{self, RequestBody, Response};

/// A refusal is read to its end within these bounds, so that its connection can take the original.
const REFUSAL_BYTES: usize = 64 << 10;
const REFUSAL_TIME: Duration = Duration::from_millis(50);

pub(super) async fn resend(
    Request { message, exchange, stage: Treated(original) }: Request<Treated>,
    mut inner: impl Inner<Ready>,
) -> Result<Response, Error> {
    let edited = original.map(|original| {
        let again = exchange.config.proxy.safeguard.resend.then(|| restored(&message, original));
        (again, exchange.clone())
    });
    let response = inner.call(Request { message, exchange, stage: Ready }).await?;
    let Some((again, exchange)) = edited else { return Ok(response) };
    let status = status_of(&response, &exchange);
    if !is_refusal(status) {
        exchange.caller.refusals.answered(status);
        return Ok(response);
    }
    let (remedy, again) = match again {
        None => (Remedy::Off, None),
        Some(_) if !exchange.caller.refusals.allow_a_resend() => (Remedy::Futile, None),
        again => (Remedy::Resent, again),
    };
    exchange.observation.lock().edit_refused(status, remedy);
    match again {
        // Boxed, because every request holds this future and few get here.
        Some(message) => Box::pin(send_again(message, response, exchange, inner)).await,
        None => Ok(response),
    }
}

async fn send_again(
    message: Box<upstream::Request>,
    refusal: Response,
    exchange: Arc<Exchange>,
    mut inner: impl Inner<Ready>,
) -> Result<Response, Error> {
    let _ = timeout(REFUSAL_TIME, Limited::new(refusal.into_body(), REFUSAL_BYTES).collect()).await;
    let response =
        inner.call(Request { message, exchange: exchange.clone(), stage: Ready }).await?;
    match status_of(&response, &exchange) {
        status if is_refusal(status) => exchange.caller.refusals.original_refused(),
        status => exchange.caller.refusals.answered(status),
    }
    Ok(response)
}

/// A gRPC call has its status here only if it ended with its head.
fn status_of(response: &Response, exchange: &Exchange) -> StatusCode {
    ResponseStatus::of_head(response, exchange.protocol() == Protocol::Grpc).so_far()
}

/// `edited` as it would be had sordino not judged it.
fn restored(edited: &upstream::Request, original: Original) -> Box<upstream::Request> {
    let Original { body, more_headers, permit } = original;
    let trailers = edited.body.trailers.clone();
    Box::new(upstream::Request {
        head: edited.head.clone(),
        more_headers: edited.more_headers[..more_headers].into(),
        body: RequestBody { trailers, permit, ..RequestBody::whole(body) },
        settings: edited.settings.clone(),
        ..*edited
    })
}
