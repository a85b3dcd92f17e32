//! The body that a caller sends, with a limit on its pauses and without `sordino-*` trailers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Version;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::exchange::{Exchange, Upload};
use super::headers;
use crate::net::Stall;
use crate::protocol::Protocol;
use crate::telemetry::CallerFault;
use crate::upstream::{self, ErrorKind, RequestBody};

/// It tells its exchange how it ended.
pub(super) struct CallerBody {
    incoming: Incoming,
    /// Made at the first read, by when the protocol is known.
    stall: Option<Stall>,
    exchange: Arc<Exchange>,
}

impl CallerBody {
    pub(super) fn wrap(incoming: Incoming, exchange: &Arc<Exchange>) -> RequestBody {
        if incoming.is_end_stream() {
            let _ = exchange.upload.set(Upload::Whole);
            return RequestBody::default();
        }
        let unread = Box::pin(Self { incoming, stall: None, exchange: exchange.clone() });
        RequestBody { unread: Some(unread), ..RequestBody::default() }
    }

    fn stall(&mut self) -> &mut Stall {
        self.stall.get_or_insert_with(|| {
            let settings = &self.exchange.config.proxy;
            let longest_pause = match self.exchange.protocol() {
                Protocol::Grpc => settings.stream_timeout,
                _ => settings.caller_timeout,
            };
            Stall::after(longest_pause).or_at(self.exchange.deadline())
        })
    }

    fn end(&self, upload: Upload) {
        let _ = self.exchange.upload.set(upload);
    }
}

impl Body for CallerBody {
    type Data = Bytes;
    type Error = upstream::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, upstream::Error>>> {
        let frame = Pin::new(&mut self.incoming).poll_frame(cx);
        let fault = match ready!(self.stall().watch(cx, frame)) {
            Some(Some(Ok(mut frame))) => {
                frame.trailers_mut().map(headers::remove_own);
                if self.exchange.version == Version::HTTP_2 {
                    self.exchange.caller.backlog.taken(frame.data_ref().map_or(0, Bytes::len));
                }
                if frame.is_trailers() || self.incoming.is_end_stream() {
                    self.end(Upload::Whole);
                }
                return Poll::Ready(Some(Ok(frame)));
            }
            Some(None) => {
                self.end(Upload::Whole);
                return Poll::Ready(None);
            }
            Some(Some(Err(_))) => CallerFault::BodyBroken,
            None => CallerFault::BodyTimeout,
        };
        self.end(Upload::Failed(fault));
        Poll::Ready(Some(Err(ErrorKind::RequestBody.because(<&str>::from(fault)))))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

impl Drop for CallerBody {
    fn drop(&mut self) {
        self.end(Upload::Abandoned);
    }
}
