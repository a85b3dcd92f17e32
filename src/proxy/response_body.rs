//! The body that a caller gets: the service's, passed on as it arrives, or sordino's own.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRAILER};
use http::{StatusCode, Version};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use tokio::sync::oneshot;

use super::{Closing, Error, Exchange, Response, headers};
use crate::decision::protocol::envelopes::Envelopes;
use crate::decision::protocol::grpc::{Code, ResponseStatus};
use crate::decision::protocol::{Protocol, Refusal};
use crate::decision::route::AnswerCopy;
use crate::net::{Pressure, Stall};
use crate::telemetry::{Origin, Outcome};
use crate::upstream;

pub struct ResponseBody {
    source: Source,
    pub exchange: Rc<Exchange>,
}

enum Source {
    Service(Relay),
    /// The status is the one in plain HTTP.
    Refusal {
        status: StatusCode,
        code: Code,
        body: Full<Bytes>,
        hangs_up: bool,
    },
    /// The service's response broke off, and the caller is about to be told.
    Broken(StatusCode, Code),
}

struct Relay {
    body: upstream::ResponseBody,
    status: ResponseStatus,
    stall: Stall,
    /// hyper drops a `Content-Length` from a response that it knows to be empty, but in a 304
    /// that header is the length of the cached body.
    hides_length: bool,
    /// Closes when hyper has written the previous frame. It is set only while memory is short.
    written: Option<oneshot::Receiver<()>>,
    /// Present while the answer is read for `fields.decision`.
    copy: Option<Box<AnswerCopy>>,
    /// Present for a Connect stream.
    envelopes: Option<Box<Envelopes>>,
    /// All of the service's data has passed.
    has_ended: bool,
}

impl ResponseBody {
    pub fn of_service(mut response: upstream::Response, exchange: Rc<Exchange>) -> Response {
        // HTTP/2 can have both a length and trailers, and HTTP/1.1 cannot.
        if response.body().is_http2()
            && !response.body().is_end_stream()
            && exchange.version == Version::HTTP_11
            && response.headers().contains_key(TRAILER)
        {
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        let hides_length = response.status() == StatusCode::NOT_MODIFIED
            && response.headers().contains_key(CONTENT_LENGTH);
        let stall = Stall::after(exchange.config.proxy.stream_timeout).or_at(exchange.deadline());
        let status = ResponseStatus::of_head(&response, exchange.protocol() == Protocol::Grpc);
        let route = exchange.judged.get().map(|judged| judged.route(&exchange.config));
        let copy = route
            .and_then(|route| route.decision.as_ref()?.begin(response.headers()))
            .map(Box::new);
        let is_connect_stream = matches!(exchange.protocol(), Protocol::ConnectStream { .. })
            && Protocol::of(response.headers()) == exchange.protocol()
            && !response.headers().contains_key(CONTENT_LENGTH);
        let envelopes = if is_connect_stream { Some(Box::default()) } else { None };
        response.map(|body| {
            let relay = Relay {
                body,
                status,
                stall,
                hides_length,
                written: None,
                copy,
                envelopes,
                has_ended: false,
            };
            Self { source: Source::Service(relay), exchange }
        })
    }

    pub fn of_refusal(error: &Error, body: Bytes, exchange: Rc<Exchange>) -> Self {
        let Refusal { status, code, .. } = *error.refusal;
        let (body, hangs_up) = (Full::new(body), error.hangs_up);
        Self { source: Source::Refusal { status, code, body, hangs_up }, exchange }
    }

    /// How the response stands. Only its end makes that final.
    pub fn outcome(&self) -> Outcome {
        match self.source {
            Source::Service(ref relay) => {
                let (status, grpc) = (relay.status.so_far(), relay.status.code());
                Outcome { status, grpc, origin: Origin::Service }
            }
            Source::Refusal { status, code, .. } | Source::Broken(status, code) => {
                let grpc =
                    if self.exchange.protocol() == Protocol::Grpc { Some(code) } else { None };
                Outcome { status, grpc, origin: Origin::Sordino }
            }
        }
    }

    /// Whether the response is only counted, and the caller's connection or stream ends instead.
    pub fn hangs_up(&self) -> bool {
        matches!(self.source, Source::Refusal { hangs_up: true, .. })
    }
}

/// hyper drops a body as soon as it has taken its last frame, and before it writes that.
impl Drop for ResponseBody {
    fn drop(&mut self) {
        let exchange = &self.exchange;
        exchange.observation.borrow_mut().settled(
            exchange.telemetry(),
            &exchange.config,
            self.outcome(),
        );
        if let Some(judged) = exchange.judged.get() {
            let answer = match &mut self.source {
                Source::Service(relay) => relay.take_whole_copy(),
                Source::Refusal { .. } | Source::Broken(..) => None,
            };
            judged.finish(
                &exchange.observation.borrow_mut(),
                answer,
                &exchange.config,
                exchange.telemetry(),
            );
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
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        let silent = || {
            Error::timeout("the response body stalled until the deadline or limits.stream_timeout")
        };
        let frame = ready!(self.stall.watch(cx, frame)).ok_or_else(silent)?.transpose();
        let frame = frame.map_err(|error| Error::of_upstream(error, exchange))?;
        match frame.as_ref().and_then(Frame::data_ref) {
            Some(data) => self.look_at(data, exchange),
            None => self.has_ended = true,
        }
        Poll::Ready(Ok(match frame.map(Frame::into_data) {
            Some(Ok(data)) => Some(Frame::data(self.charged(data, exchange))),
            Some(Err(frame)) => {
                if let Some(trailers) = frame.trailers_ref() {
                    self.status.read_trailers(trailers);
                }
                pass_on_trailers(frame, exchange)
            }
            None => None,
        }))
    }

    fn look_at(&mut self, data: &Bytes, exchange: &Exchange) {
        if let Some(envelopes) = &mut self.envelopes {
            envelopes.pass(data);
        }
        if let Some(copy) = &mut self.copy
            && !(exchange.shared().memory.has_room_below(Pressure::High) && copy.add(data))
        {
            self.copy = None;
        }
    }

    /// Gives nothing if the caller has left before the end of a body that had to be read.
    fn take_whole_copy(&mut self) -> Option<AnswerCopy> {
        let copy = *self.copy.take()?;
        let is_whole = self.has_ended || self.body.is_end_stream() || !copy.needs_body();
        if is_whole { Some(copy) } else { None }
    }

    /// Charges the caller for data until hyper has written it.
    fn charged(&mut self, data: Bytes, exchange: &Exchange) -> Bytes {
        let account = exchange.caller.client.account();
        if !self.body.is_end_stream() && exchange.shared().memory.pressure() >= Pressure::Short {
            let (until_dropped, written) = oneshot::channel::<()>();
            self.written = Some(written);
            return account.hold(data, until_dropped);
        }
        account.hold_if_large(data)
    }
}

/// Gives the frame that hyper is to send, if any.
fn pass_on_trailers(mut frame: Frame<Bytes>, exchange: &Exchange) -> Option<Frame<Bytes>> {
    let trailers = frame.trailers_mut()?;
    headers::remove_hop_by_hop(trailers);
    if exchange.version == Version::HTTP_11 {
        exchange.caller.last_chunk.set(trailers);
    }
    if exchange.version == Version::HTTP_2 { Some(frame) } else { None }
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
            Source::Refusal { body, .. } => {
                return Pin::new(body).poll_frame(cx).map_err(|never| match never {});
            }
            // The cause stays here: hyper would turn an HTTP/2 `NO_ERROR` in it into a clean end.
            Source::Broken(..) => return Poll::Ready(Some(Err(io::Error::other("it broke off")))),
        };
        error.report(exchange);
        let Refusal { status, code, .. } = *error.refusal;
        if let Source::Service(Relay { envelopes: Some(envelopes), .. }) = source
            && envelopes.may_be_ended()
        {
            *source = Source::Refusal { status, code, body: Full::default(), hangs_up: false };
            return Poll::Ready(Some(Ok(Frame::data(error.refusal.to_end_of_stream()))));
        }
        *source = Source::Broken(status, code);
        match exchange.version {
            Version::HTTP_2 if exchange.protocol() == Protocol::Grpc => {
                return Poll::Ready(Some(Ok(Frame::trailers(error.refusal.to_grpc_trailers()))));
            }
            // This caller knows no chunks, so a plain close would look like the response's end.
            Version::HTTP_10 => {
                exchange.caller.connection().close_after_response(Closing::WithReset)
            }
            _ => {}
        }
        // One more turn lets hyper write out what came before the break.
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Service(relay) => !relay.hides_length && relay.body.is_end_stream(),
            Source::Refusal { body, .. } => body.is_end_stream(),
            Source::Broken(..) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Service(relay) if !relay.hides_length => relay.body.size_hint(),
            Source::Refusal { body, .. } => body.size_hint(),
            _ => SizeHint::default(),
        }
    }
}
