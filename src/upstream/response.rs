//! The body of the service's response, in either version of HTTP.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Either;

use super::{Error, Tunnel, http1, http2};

pub type Response = http::Response<ResponseBody>;

type Source = Either<http1::ResponseBody, http2::ResponseBody>;

pub struct ResponseBody {
    source: Source,
    ahead: Option<Box<ReadAhead>>,
}

/// What [`ResponseBody::read_ahead`] has taken from the source and the body has yet to give.
struct ReadAhead {
    frames: VecDeque<Result<Frame<Bytes>, Error>>,
    source_has_ended: bool,
    /// The length of the rest of the body, if the response has declared one.
    length: Option<u64>,
}

impl ResponseBody {
    pub fn new(source: Source) -> Self {
        Self { source, ahead: None }
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.source, Either::Right(_))
    }

    /// Call it after a 101.
    pub fn take_tunnel(&mut self) -> Option<Tunnel> {
        match &mut self.source {
            Either::Left(body) => body.take_tunnel(),
            Either::Right(_) => None,
        }
    }

    /// Waits for one more frame and shows it. The body still gives that frame afterwards, so it
    /// can be passed on whole. Gives nothing at the body's end, or if the body has failed.
    pub async fn read_ahead(&mut self) -> Option<&Frame<Bytes>> {
        let Self { source, ahead } = self;
        let ahead = ahead.get_or_insert_with(|| {
            let length = source.size_hint().exact();
            Box::new(ReadAhead { frames: VecDeque::new(), source_has_ended: false, length })
        });
        if ahead.source_has_ended {
            return None;
        }
        let Some(frame) = poll_fn(|cx| poll_source(source, cx)).await else {
            ahead.source_has_ended = true;
            return None;
        };
        ahead.source_has_ended = frame.is_err();
        ahead.frames.push_back(frame);
        ahead.frames.back()?.as_ref().ok()
    }
}

/// `Either` is a body too, but it would box the errors.
fn poll_source(
    source: &mut Source,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
    match source {
        Either::Left(body) => Pin::new(body).poll_frame(cx),
        Either::Right(body) => Pin::new(body).poll_frame(cx),
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { source, ahead } = self.get_mut();
        if let Some(held) = ahead {
            if let Some(frame) = held.frames.pop_front() {
                if let (Some(length), Ok(frame)) = (&mut held.length, &frame) {
                    *length -= frame.data_ref().map_or(0, |data| data.len() as u64);
                }
                return Poll::Ready(Some(frame));
            }
            if held.source_has_ended {
                return Poll::Ready(None);
            }
            *ahead = None;
        }
        poll_source(source, cx)
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.as_ref().is_none_or(|held| held.frames.is_empty()) && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        match &self.ahead {
            Some(held) => held.length.map(SizeHint::with_exact).unwrap_or_default(),
            None => self.source.size_hint(),
        }
    }
}
