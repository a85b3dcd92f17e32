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
        let is_wanted = match config.judge.routes.is_empty() {
            true => message.head.method == Method::POST,
            false => request.stage.0.is_some(),
        };
        let copy = is_wanted.then(|| tap.begin(&message.head, config.proxy.max_body_bytes));
        match (copy.flatten(), message.body.unread.take()) {
            (copy @ Some(_), Some(body)) => {
                message.body.unread = Some(Box::pin(Tee { body, copy }))
            }
            (Some(copy), None) => copy.finish(),
            (None, unread) => message.body.unread = unread,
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
        let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        let copy = self.copy.take().filter(|_| !matches!(frame, Some(Err(_))));
        match copy.and_then(|copy| copy.with(data.map_or(&[], |data| data))) {
            Some(copy) if data.is_none() || self.body.is_end_stream() => copy.finish(),
            copy => self.copy = copy,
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
