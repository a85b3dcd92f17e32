//! Limits the wait for the head of the service's response.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::layer::Inner;
use super::request::Ready;
use super::{Error, Exchange, Request};
use crate::upstream::Response;

pub async fn deadline(
    mut request: Request<Ready>,
    mut inner: impl Inner<Ready>,
) -> Result<Response, Error> {
    let exchange = request.exchange.clone();
    let settings = &exchange.config.proxy;
    // A caller that states its own limit would retry a call that was cut short before it.
    let (limit, cause) = match exchange.deadline() {
        Some(_) => {
            (settings.stream_timeout, "no response by its deadline or limits.stream_timeout")
        }
        None => (settings.upstream_timeout, "no response within upstream.timeout"),
    };
    request.message.window_timeout = limit;
    let mut wait = Wait { exchange: &exchange, limit, timer: None, after_upload: false };
    let mut response = pin!(inner.call(request));
    poll_fn(|cx| match response.as_mut().poll(cx) {
        Poll::Pending => wait.poll_end(cx).map(|()| Err(Error::timeout(cause))),
        answered => answered,
    })
    .await
}

/// Ends `limit` after the caller's body has, or at the caller's own deadline.
struct Wait<'e> {
    exchange: &'e Exchange,
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
    /// The timer has been set for the end of the body.
    after_upload: bool,
}

impl Wait<'_> {
    /// The inner future reads the caller's body and is polled just before this, so the end of that
    /// body needs no wake-up of its own.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = self.exchange.deadline();
        if !self.after_upload && self.exchange.upload.get().is_some() {
            self.after_upload = true;
            let end = Instant::now() + self.limit;
            self.set(deadline.map_or(end, |deadline| deadline.min(end)));
        } else if self.timer.is_none()
            && let Some(deadline) = deadline
        {
            self.set(deadline);
        }
        match &mut self.timer {
            Some(timer) => timer.as_mut().poll(cx),
            None => Poll::Pending,
        }
    }

    fn set(&mut self, end: Instant) {
        let timer = self.timer.take().or_else(|| self.exchange.caller.take_spare_timer());
        let timer = self.timer.insert(timer.unwrap_or_else(|| Box::pin(sleep_until(end))));
        timer.as_mut().reset(end);
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if let Some(timer) = self.timer.take() {
            self.exchange.caller.keep_timer(timer);
        }
    }
}
