//! The body that a caller gets: the service's, passed on as it arrives, or sordino's own.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{StatusCode, Version};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use tokio::sync::oneshot;

use super::{Error, Exchange, Response};
use crate::net::{Need, Stall};
use crate::protocol::Protocol;
use crate::upstream;

pub struct ResponseBody {
    source: Source,
    pub(super) exchange: Arc<Exchange>,
}

enum Source {
    Service(Relay),
    /// The status is the one in plain HTTP.
    Refusal(StatusCode, Full<Bytes>),
    /// The service's response broke off, and the caller is about to be told.
    Broken,
}

struct Relay {
    body: upstream::ResponseBody,
    stall: Stall,
    /// hyper drops a `Content-Length` from a response that it knows to be empty, but in a 304
    /// that header is the length of the cached body.
    hides_length: bool,
    /// Closes when hyper has written the previous frame. It is set only while memory is short.
    written: Option<oneshot::Receiver<()>>,
}

/// Data that closes a channel when the last of it is dropped.
struct Tracked {
    data: Bytes,
    _until_dropped: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl ResponseBody {
    pub(super) fn of_service(response: upstream::Response, exchange: Arc<Exchange>) -> Response {
        let hides_length = response.status() == StatusCode::NOT_MODIFIED
            && response.headers().contains_key(CONTENT_LENGTH);
        let stall = Stall::after(exchange.config.proxy.stream_timeout).or_at(exchange.deadline());
        response.map(|body| {
            let relay = Relay { body, stall, hides_length, written: None };
            Self { source: Source::Service(relay), exchange }
        })
    }

    pub(super) fn of_refusal(status: StatusCode, body: Bytes, exchange: Arc<Exchange>) -> Self {
        Self { source: Source::Refusal(status, Full::new(body)), exchange }
    }

    pub(super) fn refusal_status(&self) -> Option<StatusCode> {
        match self.source {
            Source::Refusal(status, _) => Some(status),
            _ => None,
        }
    }
}

impl Relay {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &Exchange,
    ) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        // hyper would queue many frames for a caller that does not read.
        if let Some(written) = &mut self.written {
            let _ = ready!(Pin::new(written).poll(cx));
            self.written = None;
        }
        let frame = match &mut self.body {
            http_body_util::Either::Left(body) => Pin::new(body).poll_frame(cx),
            http_body_util::Either::Right(body) => Pin::new(body).poll_frame(cx),
        };
        let silent = || Error::timeout("the response was silent until its time was up");
        let frame = ready!(self.stall.watch(cx, frame)).ok_or_else(silent)?.transpose();
        let frame = frame.map_err(|error| Error::of_upstream(error, exchange))?;
        if self.body.is_end_stream() || exchange.shared().memory.allows(Need::Speed) {
            return Poll::Ready(Ok(frame));
        }
        let track = |data| {
            let (_until_dropped, written) = oneshot::channel();
            self.written = Some(written);
            Bytes::from_owner(Tracked { data, _until_dropped })
        };
        Poll::Ready(Ok(frame.map(|frame| frame.map_data(track))))
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { source, exchange } = self.get_mut();
        let error = match source {
            Source::Service(relay) => match ready!(relay.poll_frame(cx, exchange)) {
                Ok(frame) => return Poll::Ready(frame.map(Ok)),
                Err(error) => error.within_response(),
            },
            Source::Refusal(_, body) => {
                return Pin::new(body).poll_frame(cx).map_err(|never| match never {});
            }
            // The cause stays here: hyper would turn an HTTP/2 `NO_ERROR` in it into a clean end.
            Source::Broken => return Poll::Ready(Some(Err(io::Error::other("it broke off")))),
        };
        error.report(exchange);
        *source = Source::Broken;
        match exchange.version {
            Version::HTTP_2 if exchange.protocol() == Protocol::Grpc => {
                return Poll::Ready(Some(Ok(Frame::trailers(error.refusal.to_grpc_trailers()))));
            }
            // This caller knows no chunks, so a plain close would look like the response's end.
            Version::HTTP_10 => exchange.caller.reset_on_close(),
            _ => {}
        }
        // One more turn lets hyper write out what came before the break.
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Service(relay) => !relay.hides_length && relay.body.is_end_stream(),
            Source::Refusal(_, body) => body.is_end_stream(),
            Source::Broken => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Service(relay) if !relay.hides_length => relay.body.size_hint(),
            Source::Refusal(_, body) => body.size_hint(),
            _ => SizeHint::default(),
        }
    }
}
