//! The service's response, passed on as it arrives.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};

use super::failure::Cause;
use super::request_body::Upload;
use crate::net::stall::Stall;
use crate::server::caller::InFlight;
use crate::telemetry::{Exchange, Fault};
use crate::upstream::FromService;

/// What lasts as long as the response does.
pub struct Request {
    pub exchange: Exchange,
    pub upload: Upload,
    pub in_flight: InFlight,
    /// The caller knows no chunks, so the end of the connection may be the end of the response.
    pub is_http_10: bool,
}

pub struct ResponseBody {
    body: FromService,
    stall: Stall,
    broken: bool,
    /// hyper drops a `Content-Length` from a response that it knows to be empty, but in a 304
    /// that header is the length of the cached body.
    not_modified: bool,
    request: Box<Request>,
}

impl ResponseBody {
    pub fn wrap(
        response: Response<FromService>,
        longest_pause: Duration,
        request: Box<Request>,
    ) -> Response<Self> {
        let not_modified = response.status() == StatusCode::NOT_MODIFIED
            && response.headers().contains_key(CONTENT_LENGTH);
        let stall = Stall::after(longest_pause);
        response.map(|body| Self { body, stall, broken: false, not_modified, request })
    }

    fn break_off(&mut self, cause: Cause) {
        let Request { exchange, upload, in_flight, is_http_10 } = &mut *self.request;
        match upload.outcome() {
            Some(Err(error)) => exchange.failed_through_caller(error),
            _ => exchange.failed(Fault::Body, &*cause),
        }
        if *is_http_10 {
            in_flight.0.reset_on_close();
        }
        self.broken = true;
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if this.broken {
            // The cause stays here: hyper would turn an HTTP/2 `NO_ERROR` in it into a clean end.
            return Poll::Ready(Some(Err(io::Error::other("the response broke off"))));
        }
        let frame = Pin::new(&mut this.body).poll_frame(cx);
        match ready!(this.stall.watch(cx, frame)) {
            Some(Some(Ok(frame))) => return Poll::Ready(Some(Ok(frame))),
            Some(None) => return Poll::Ready(None),
            Some(Some(Err(error))) => this.break_off(error),
            None => this.break_off("the response was silent for limits.stream_timeout".into()),
        }
        // One more turn lets hyper write out what came before the break.
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        !self.broken && !self.not_modified && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.not_modified { SizeHint::default() } else { self.body.size_hint() }
    }
}
