//! The one layer that turns an error into a response.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tracing::debug;

use super::error::Blame;
use super::layer::Inner;
use super::request::Received;
use super::{Closing, Error, Request, Response, ResponseBody};
use crate::telemetry::Fault;

pub async fn rescue(
    request: Request<Received>,
    mut inner: impl Inner<Received>,
) -> Result<Response, Infallible> {
    let exchange = request.exchange.clone();
    let outcome = AssertUnwindSafe(inner.call(request)).catch_unwind().await;
    let error = match outcome.unwrap_or_else(|_| Err(Error::panicked())) {
        Ok(response) => return Ok(ResponseBody::of_service(response, exchange)),
        Err(error) => error,
    };
    debug!(caller = %exchange.caller.address(), blame = ?error.blame, "a request has failed");
    error.report(&exchange);
    // Directly, this caller would have lost its connection. It may reconnect to a healthy pod.
    if let Blame::Service(Fault::Connect | Fault::Closed, _) = error.blame {
        exchange.caller.connection().close_after_response(Closing::Normally);
    }
    let response = error.refusal.to_response(exchange.protocol());
    Ok(response.map(|body| ResponseBody::of_refusal(&error, body, exchange)))
}
