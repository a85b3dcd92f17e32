//! Limits the wait for the head of the service's response.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{sleep, sleep_until};

use super::layer::Inner;
use super::{Error, Exchange, Request};
use crate::upstream::Response;

pub(super) async fn deadline(
    mut request: Request,
    mut inner: impl Inner,
) -> Result<Response, Error> {
    let exchange = request.exchange.clone();
    let settings = &exchange.config.proxy;
    // A caller that states its own limit would retry a call that was cut short before it.
    let (limit, cause) = match exchange.deadline() {
        Some(_) => (settings.stream_timeout, "no response within limits.stream_timeout"),
        None => (settings.upstream_timeout, "no response within upstream.timeout"),
    };
    request.message.window_timeout = limit;
    let mut callers_deadline = exchange.deadline().map(|deadline| Box::pin(sleep_until(deadline)));
    let callers_deadline = poll_fn(|cx| match &mut callers_deadline {
        Some(timer) => timer.as_mut().poll(cx),
        None => Poll::Pending,
    });
    tokio::select! {
        biased;
        outcome = inner.call(request) => outcome,
        () = after_upload(&exchange, limit) => Err(Error::timeout(cause)),
        () = callers_deadline => Err(Error::timeout("no response within the call's own deadline")),
    }
}

/// Ends `limit` after the caller's body has. The inner future reads that body and is polled just
/// before this one, so the end needs no wake-up of its own.
async fn after_upload(exchange: &Exchange, limit: Duration) {
    poll_fn(|_| exchange.upload.get().map_or(Poll::Pending, Poll::Ready)).await;
    sleep(limit).await;
}
