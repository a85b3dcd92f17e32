//! The body that a caller sends, with a limit on its pauses and without the trailers that end at this hop.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::EXPECT;
use http::{Version, request};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::exchange::{Exchange, Upload};
use super::headers;
use crate::decision::protocol::lists;
use crate::net::{Account, Stall};
use crate::telemetry::CallerFault;
use crate::upstream::{self, ErrorKind, RequestBody};

/// hyper cannot send a `100 Continue` in HTTP/2. Most callers that expect one send their body after
/// a second or three in any case. The others would wait for ever, so they get a 417 after this.
const WAIT_FOR_CONTINUE: Duration = Duration::from_secs(5);

/// It tells its exchange how it ended.
pub struct CallerBody {
    incoming: Incoming,
    /// Made at the first read, by when the protocol is known.
    stall: Option<Stall>,
    /// In HTTP/2, whether data may be waiting for it.
    is_behind: bool,
    /// An HTTP/2 caller has sent `Expect: 100-continue`, and nothing of its body yet.
    may_wait_for_continue: bool,
    exchange: Rc<Exchange>,
}

impl CallerBody {
    pub fn wrap(incoming: Incoming, head: &request::Parts, exchange: &Rc<Exchange>) -> RequestBody {
        if incoming.is_end_stream() {
            let _ = exchange.upload.set(Upload::Whole);
            return RequestBody::default();
        }
        let may_wait_for_continue =
            head.version == Version::HTTP_2 && lists(&head.headers, &EXPECT, "100-continue");
        let mut body = Self {
            incoming,
            stall: None,
            is_behind: false,
            may_wait_for_continue,
            exchange: exchange.clone(),
        };
        body.set_behind(true);
        RequestBody { unread: Some(Box::pin(body)), ..RequestBody::default() }
    }

    fn set_behind(&mut self, is_behind: bool) {
        if let Some(backlog) = self.exchange.caller.backlog()
            && std::mem::replace(&mut self.is_behind, is_behind) != is_behind
        {
            backlog.set_behind(is_behind);
        }
    }

    /// In HTTP/2, moves the charge from the connection's backlog to the data itself.
    fn take(&self, data: Bytes) -> Bytes {
        let caller = &self.exchange.caller;
        let Some(backlog) = caller.backlog() else { return data };
        backlog.remove(data.len() + Account::FRAME_OVERHEAD);
        caller.client.account().hold_if_large(data)
    }

    fn stall(&mut self) -> &mut Stall {
        self.stall.get_or_insert_with(|| {
            let settings = &self.exchange.config.proxy;
            let longest_pause = if self.may_wait_for_continue {
                settings.caller_timeout.min(WAIT_FOR_CONTINUE)
            } else if self.exchange.protocol().has_streams() {
                settings.stream_timeout
            } else {
                settings.caller_timeout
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
        self.set_behind(frame.is_ready());
        let fault = match ready!(self.stall().watch(cx, frame)) {
            Some(Some(Ok(mut frame))) => {
                if std::mem::take(&mut self.may_wait_for_continue) {
                    self.stall = None;
                }
                if let Some(trailers) = frame.trailers_mut() {
                    headers::remove_own(trailers);
                    headers::remove_hop_by_hop(trailers);
                }
                let frame = frame.map_data(|data| self.take(data));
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
            None if self.may_wait_for_continue => CallerFault::ExpectContinue,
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
        self.set_behind(false);
        self.end(Upload::Abandoned);
    }
}
