//! While someone records, copies a request's body as it is read.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Method;
use http_body::{Body, Frame, SizeHint};

use super::Request;
use super::layer::Inner;
use super::request::Cleaned;
use crate::record::Copying;
use crate::upstream::{self, Unread};

pub fn record<S: Inner<Cleaned>>(mut request: Request<Cleaned>, mut inner: S) -> S::Future {
    if let Some(tap) = request.exchange.shared().recorder.tap() {
        let (config, message) = (&request.exchange.config, &mut *request.message);
        let is_wanted = if config.judge.routes.is_empty() {
            message.head.method == Method::POST
        } else {
            request.stage.0.is_some()
        };
        if is_wanted && let Some(copy) = tap.begin(&message.head, config.proxy.max_body_bytes) {
            match message.body.unread.take() {
                Some(body) => message.body.unread = Some(Box::pin(Tee { body, copy: Some(copy) })),
                None => copy.finish(),
            }
        }
    }
    inner.call(request)
}

struct Tee {
    body: Unread,
    copy: Option<Copying>,
}

impl Body for Tee {
    type Data = Bytes;
    type Error = upstream::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, upstream::Error>>> {
        let frame = ready!(self.body.as_mut().poll_frame(cx));
        let data = match &frame {
            Some(Ok(frame)) => frame.data_ref(),
            Some(Err(_)) => {
                // A body that broke off is not recorded.
                self.copy = None;
                None
            }
            None => None,
        };
        if let Some(data) = data {
            self.copy = self.copy.take().and_then(|copy| copy.with(data));
        }
        let has_ended = data.is_none() || self.body.is_end_stream();
        if has_ended && let Some(copy) = self.copy.take() {
            copy.finish();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
